"""Models of the features themselves: codes on a dictionary, transduction, and clusters.

There are three families. Codes and transduction reconstruct the matrix of cells under a norm, and
k-means and exemplars are convex relaxations from which clusters are rounded. `problem` states them,
`certificate` bounds them, `solvers` solve and round them, and `predictor` applies the result to new
rows. Start at `family/base.py`, and then `family/codes.py`.
"""
