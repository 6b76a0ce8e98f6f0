"""Convex functions of a vector: what losses, regularizers and constraints are made of."""
