"""Which coefficients the problem leaves undetermined.

A combination of columns that changes no score can be added to a solution freely, unless it moves an
entry that a penalty pins: by its curvature, or by holding it at a kink.
"""

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.features.operators import Operator, Selection, Sparse
from convexlearn.functions.norms import MaxNorm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.normal import LARGEST_FACTOR
from convexlearn.problem.spectrum import row_space
from convexlearn.problem.terms import ORDERING, Problem, Solution, Term


def _pinned(term: Term, w: Array, alpha: Array) -> Mask:
    function, z = term.function, term.at(w)
    if isinstance(function, OfNorm):
        if function.is_constraint and function.norm.value(z) < (1 - 1e-6) * term.size:
            return np.zeros(len(z), bool)
        if isinstance(function.norm, MaxNorm):
            return np.abs(z) >= (1 - 1e-6) * np.abs(z).max()
    if not isinstance(function, Piecewise) or function.smooth:
        return np.ones(len(z), bool)
    lower, upper = function.dual_box()
    rounding = 0.0 if isinstance(term.operator, Selection) else 1e-9 * np.abs(w).max()
    residuals = [np.abs(piece.residual(z)) for piece in function.pieces]
    at_kink = np.min(residuals, axis=0) <= rounding * term.operator.row_norms
    on_edge = np.isclose(alpha, lower, 1e-9, 0) | np.isclose(alpha, upper, 1e-9, 0)
    return at_kink & (function.is_constraint | ~on_edge)


def unidentified(problem: Problem, solution: Solution) -> Indices:
    loose, rows = np.ones(problem.width, bool), [block.operator for block in problem.blocks]
    duals = solution.duals[len(problem.blocks) :]
    for term, alpha in zip(problem.penalties, duals, strict=True):
        operator, pinned = term.operator, np.flatnonzero(_pinned(term, solution.w, alpha))
        if isinstance(operator, Selection):
            loose[operator.columns[pinned]] = False
        elif problem.per_output is not None:
            loose &= (operator.column_norms == 0) | (term.origin == ORDERING)
        elif len(pinned):
            unit_rows = operator.to_sparse()[pinned].multiply(1 / operator.row_norms[pinned, None])
            rows.append(Sparse(unit_rows))
    if (design := problem.per_output) is None:
        return _dependent(rows, np.flatnonzero(loose))
    lines = loose.reshape(design.k, design.p)
    if design.plus is None or design.minus is not None:
        # Classes share their rows. That all of them may shift together is no ambiguity.
        distinct = np.unique(lines, axis=0) if design.plus is None else [lines.all(axis=0)]
        found = [_dependent([design.base], np.flatnonzero(line)) for line in distinct]
    else:
        found = [_dependent([own], np.flatnonzero(lines[c])) for c, _, own in design.by_output()]
    return np.unique(np.concatenate(found))


def _dependent(rows: list[Operator], columns: Indices) -> Indices:
    n_rows = sum(operator.shape[0] for operator in rows)
    if len(columns) * min(len(columns), n_rows) > LARGEST_FACTOR**2:
        # Too large to factorise; more columns than rows settles it all the same.
        return columns if len(columns) > n_rows else columns[:0]
    seen = row_space(rows, columns)
    if seen is None:
        return columns[:0]
    return columns[1 - np.sum(seen[1] ** 2, axis=0) > 1e-9]
