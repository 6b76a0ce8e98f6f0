"""From typed columns to features, and the operators that solvers see them through."""
