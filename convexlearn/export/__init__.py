"""A task as a conic program for other solvers: in a standard file format, or in CVXPY."""
