"""Relaxed clipping: a loss that is capped, so that outliers stop counting, and its relaxation.

The capped objective is not convex. `problem` is its semidefinite relaxation, `certificate` bounds
that from below, and `solvers` solve it and round it to a convex fit of the rows that are kept. That
fit is a linear or kernel model, so the family has no predictor of its own, and `outliers` says
which rows it set aside. Start at `family.ClippingFamily.solve`.
"""
