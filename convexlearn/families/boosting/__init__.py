"""Boosting: a linear model on features that a weak learner supplies on demand.

Start with `problem.py` and `family.py`. `certificate.py` judges a point over every feature that the
learner knows, in use or not. `solvers/` has column generation, greedy steps, and under `l2` the
kernel of all the stumps. The predictor is the linear family's, on the features that were found.
"""
