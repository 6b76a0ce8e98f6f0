"""Regularizers and constraints: the terms that act on the coefficients alone."""
