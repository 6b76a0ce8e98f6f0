"""The diagonal metric in which gradient steps are taken."""

import numpy as np

from convexlearn.arrays import Array, Entrywise, total
from convexlearn.problem.terms import Problem


def column_means(problem: Problem) -> Array:
    """Return what a free intercept could take over of each sparse column, which is not centred."""
    means = np.zeros(problem.width)
    if problem.blocks[0].operator.is_sparse and problem.free_columns[-1]:
        last = np.append(means[:-1], 1.0)
        products = total(b.operator.adjoint(b.operator.apply(last)) for b in problem.blocks)
        means[:-1] = products[:-1] / (products[-1] or np.inf)
    return means


def natural_metric(problem: Problem, means: Entrywise = 0.0) -> Array:
    """Return the loss's typical curvature along each coefficient, with its column less its mean."""
    squares = total(block.operator.column_norms**2 for block in problem.blocks)
    centred = squares - squares[-1] * means**2
    return centred * problem.objective_unit / problem.n_rows / problem.score_unit**2
