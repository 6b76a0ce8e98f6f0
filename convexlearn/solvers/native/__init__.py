"""Our own solvers, one file for each algorithm."""
