"""Which coefficients the problem leaves undetermined.

A combination of columns that changes no score can be added to a solution freely, unless a penalty
pins one of them: by its curvature, by holding it at a kink, or by tying it to others.
"""

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.features.operators import Selection
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.normal import LARGEST_FACTOR
from convexlearn.problem.spectrum import row_space
from convexlearn.problem.terms import Problem, Solution


def unidentified(problem: Problem, solution: Solution) -> Indices:
    loose = np.ones(problem.width, bool)
    duals = solution.duals[len(problem.blocks) :]
    for term, alpha in zip(problem.penalties, duals, strict=True):
        function, operator = term.function, term.operator
        if (
            isinstance(operator, Selection)
            and isinstance(function, Piecewise)
            and not function.smooth
        ):
            z, (lower, upper) = term.at(solution.w), function.dual_box()
            at_kink = np.any([piece.residual(z) == 0 for piece in function.pieces], axis=0)
            on_edge = np.isclose(alpha, lower, 1e-9, 0) | np.isclose(alpha, upper, 1e-9, 0)
            loose[operator.columns[at_kink & (function.is_constraint | ~on_edge)]] = False
        else:
            loose &= operator.column_norms == 0
    columns = np.flatnonzero(loose)
    if len(columns) * min(len(columns), problem.n_rows) > LARGEST_FACTOR**2:
        # Too large to factorise; more columns than rows settles it all the same.
        return columns if len(columns) > problem.n_rows else columns[:0]
    seen = row_space([block.operator for block in problem.blocks], columns)
    if seen is None:
        return columns[:0]
    return columns[1 - np.sum(seen[1] ** 2, axis=0) > 1e-9]
