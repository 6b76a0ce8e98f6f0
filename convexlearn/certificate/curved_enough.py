"""A proof that a minimiser exists, for a loss that compares rows.

Its slope is a weighted sum over pairs of rows, none of which a free direction d puts in the wrong
order. So its curvature along d is at most its slope there times the range of Ad. Where the slope
and the penalties' duals nearly cancel, a curvature that is safely positive rules d out.
"""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.certificate.dual import ROUNDING
from convexlearn.certificate.tangents import PointOfTangency
from convexlearn.features.operators import Explicit
from convexlearn.functions.comparative.base import Comparative, centred
from convexlearn.functions.curvature import General, Local
from convexlearn.problem import spectrum
from convexlearn.problem.hessian import gram_of
from convexlearn.problem.spaces import LARGEST_FACTOR
from convexlearn.problem.terms import Problem

# An eigenvalue must be this many times what a free direction could have.
_MARGIN = 10.0
# An eigenvalue below this fraction of the matrix's size may be rounding error.
_LOST_IN_ROUNDING = 1e-13
# A unit direction that moves no entry by over this fraction of its row's norm moves it by rounding.
_UNSEEN = 1e-12


def is_curved_enough(
    problem: Problem, of_penalties: list[Array], sides: list[Array], w: Array, columns: Indices
) -> bool:
    """Return whether the curvature near w rules out a free direction among these columns.

    Each penalty comes with its duals and its entries' free sides.
    """
    if len(columns) > min(LARGEST_FACTOR, problem.n_rows):
        return False
    point = PointOfTangency(problem.loss, problem.blocks[0].at(w))
    # A solver that stops at its tolerance leaves far more of the slope than rounding does.
    moved = point.cancel(problem, of_penalties, problem.size(point.local.value))
    return moved is not None and _rules_out(problem, point.local, moved, sides, columns)


def _rules_out(
    problem: Problem, local: Local, of_penalties: list[Array], sides: list[Array], columns: Indices
) -> bool:
    design = problem.blocks[0].operator
    assert isinstance(design, Explicit)
    duals = [local.slope, *of_penalties]
    left_over = np.abs(problem.adjoint(duals))[columns]
    noise = np.linalg.norm(left_over + ROUNDING * problem.summands(duals, columns))
    movable = design.on_columns(columns)
    curvature = local.curvature()
    assert isinstance(curvature, General)
    matrix = gram_of(movable, curvature)
    # An entry with no free side does not move along a free direction, so it may take any weight.
    weight = matrix.diagonal().max()
    for term, side in zip(problem.penalties, sides, strict=True):
        if (side == 0).any() and term.operator.column_norms[columns].any():
            squares = np.where(term.operator.row_norms > 0, term.operator.row_norms**2, np.inf)
            held = spectrum.gram([term.operator], [weight * (side == 0) / squares])
            matrix += held[np.ix_(columns, columns)]
    if not np.isfinite(matrix).all():
        return False
    eigenvalues, directions = np.linalg.eigh(matrix)
    largest_range = 2 * movable.row_norms.max()
    # The curvature is its diagonal less another part, which may cancel all of it.
    size = max(eigenvalues[-1], curvature.diagonal @ movable.row_norms**2 / len(columns))
    least = max(_MARGIN * largest_range * noise, _LOST_IN_ROUNDING * size)
    return all(_is_unseen(problem, columns, d) for d in directions.T[eigenvalues <= least])


def _is_unseen(problem: Problem, columns: Indices, of_columns: Array) -> bool:
    """Return whether no term changes along a unit direction, as where columns are dependent."""
    assert isinstance(problem.loss, Comparative)
    direction = np.zeros(problem.width)
    direction[columns] = of_columns
    design = problem.blocks[0].operator
    differences = centred(design.apply(direction), problem.loss.components)
    return bool(np.abs(differences).max() <= _UNSEEN * design.row_norms.max()) and all(
        np.all(np.abs(term.operator.apply(direction)) <= _UNSEEN * term.operator.row_norms)
        for term in problem.penalties
    )
