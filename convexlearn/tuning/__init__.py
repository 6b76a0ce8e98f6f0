"""Regularization paths, and choosing parameters by cross-validation."""
