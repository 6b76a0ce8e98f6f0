"""Solving the relaxation, tightening its bound on slices, and rounding it to a model."""
