"""Solvers for reconstructions and clusterings, their rounding, and the codes of new rows."""
