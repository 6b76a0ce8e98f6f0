"""The problems that are contested, and the one objective on which all are scored."""
