"""The families of codes, k-means and exemplars, and the base classes that they share."""
