"""Least squares on a few columns under entrywise penalties, straight from the whole Gram matrix.

That matrix costs less than choosing a working set would, and pivoting on it is exact.
"""

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem import spectrum
from convexlearn.problem.groupwise import Groupwise, groupwise, penalty_duals
from convexlearn.problem.terms import Problem, Solution
from convexlearn.rewrite.compress import squares_of
from convexlearn.solvers.native.coordinate.penalty_rows import Penalties
from convexlearn.solvers.native.coordinate.pivots import pivoted

_WIDEST = 64
# The optimality conditions are met to this fraction of the largest gradient at zero.
_ACCURACY = 2e-14


def by_pivoting(problem: Problem, start: Array | None) -> Solution | None:
    """Return the minimiser, or None if the problem is of another kind or the pivots fail."""
    penalty = groupwise(problem)
    assert isinstance(penalty, Groupwise)
    is_narrow = problem.width <= min(_WIDEST, problem.n_rows) and problem.per_output is None
    is_quadratic = all(as_quadratic(block.function) for block in problem.blocks)
    if not is_narrow or not is_quadratic or penalty.has_groups:
        return None
    operators = [block.operator for block in problem.blocks]
    weights, targets = zip(*map(squares_of, problem.blocks), strict=True)
    rows = list(zip(operators, weights, targets, strict=True))
    gram = spectrum.gram(operators, weights)
    if not gram.diagonal().all():
        return None
    moments = total(operator.adjoint(weight * target) for operator, weight, target in rows)
    allowed = np.full((1, problem.width), _ACCURACY * np.abs(moments).max())
    penalties = Penalties(penalty.l1[None], penalty.l2[None], allowed, penalty.lower, penalty.upper)
    w = np.zeros(problem.width) if start is None else start
    w = np.clip(w, penalty.lower, penalty.upper)
    minimisers = pivoted(gram, problem.n_rows, penalties, w, gram @ w - moments)
    if not len(minimisers):
        return None
    w = minimisers[0]
    slopes = [weight * (operator.apply(w) - target) for operator, weight, target in rows]
    return Solution(w, slopes + penalty_duals(problem.penalties, w, gram @ w - moments))
