"""Solvers whose unknowns are a coefficient for each example, and those of boosting."""
