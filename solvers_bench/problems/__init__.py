"""The problems of the benchmark, and the one objective on which all methods are scored."""
