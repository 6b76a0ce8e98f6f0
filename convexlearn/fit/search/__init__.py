"""Choosing solvers for a problem, running them, and keeping the best that is certified."""
