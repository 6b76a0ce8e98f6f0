"""From an iterate (w, α) to a solution of the problem, with exact zeros and a dual for every term.

The primal prox leaves w exactly at the kinks of g. A penalty among the rows of K only has its
argument near a kink, where its dual says that it belongs, so w is projected onto that face. Where
penalties overlap their duals are not unique, and may not say so. The argument's size then does.
"""

from collections.abc import Iterator

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix, row_squares
from convexlearn.features.operators import Selection
from convexlearn.problem.groupwise import penalty_duals
from convexlearn.problem.terms import Solution
from convexlearn.solvers.native.primal_dual.saddle import Iterate, Saddle
from convexlearn.solvers.polish.confinement import confined

# The held rows may be dependent, so their Gram matrix gets this relative ridge. The further rounds
# of the projection undo its bias.
_RIDGE = 1e-12
_ROUNDS = 3
# A coefficient of which the projection leaves less than this fraction was sent to zero.
_TRACE = 1e-9
# A coefficient's error is about the gap times its natural size. These multiples of that are tried.
_NEGLIGIBLE = 1.0, 0.03, 0.001


def finished(
    saddle: Saddle, iterate: Iterate, vanishing_rows: Indices, negligible: float = 0.0
) -> Solution:
    """Return the solution for an iterate, whose `vanishing_rows` belong at zero under a norm.

    A penalty's row is also held if a `negligible` change of w would take it to its kink.
    """
    problem = saddle.problem
    w, alpha, force, _ = iterate
    duals = dict(zip(saddle.terms.rows, np.split(alpha.copy(), saddle.ends[1:-1]), strict=True))
    beyond_entrywise = force - np.clip(force, *saddle.primal.subgradients(w))
    for term in saddle.terms.norms:
        operator = term.operator
        assert isinstance(operator, Selection)
        duals[term] = term.function.clip(beyond_entrywise[operator.places] / operator.scale)
        force = force - operator.adjoint(duals[term])
    entrywise = penalty_duals(saddle.entrywise_problem.penalties, w, -force)
    duals.update(zip(saddle.terms.entrywise, entrywise, strict=True))
    if saddle.has_penalty_rows:
        w = _on_face(
            saddle, w, *_held_rows(saddle, iterate, vanishing_rows, negligible), negligible
        )
    return Solution(confined(problem, w), [duals[term] for term in problem.terms])


def simpler_solutions(
    saddle: Saddle, iterate: Iterate, vanishing_rows: Indices, gap: float
) -> Iterator[Solution]:
    """Yield solutions that also hold what is near a kink at this gap, the simplest first."""
    for multiple in _NEGLIGIBLE if saddle.has_penalty_rows else ():
        yield finished(saddle, iterate, vanishing_rows, multiple * gap * saddle.problem.score_unit)


def _held_rows(
    saddle: Saddle, iterate: Iterate, vanishing_rows: Indices, negligible: float
) -> tuple[Indices, Array]:
    """Return the penalties' rows that belong at a kink, and where those kinks are."""
    dual = saddle.dual
    norms = dual.norms
    z = iterate.on_dual
    least, greatest = dual.subgradients(iterate.alpha)
    is_inside = least == greatest
    kinks = np.where(
        is_inside, least, np.where(2 * z < dual.below + dual.above, dual.below, dual.above)
    )
    reach = negligible * np.sqrt(saddle.squares @ np.ones(len(iterate.w)))
    is_held = (is_inside | (np.abs(z - kinks) < reach)) & (dual.softness == 0)
    is_held[: saddle.problem.n_rows] = False
    is_short = norms.lengths(z[norms.places]) < norms.lengths(reach[norms.places])
    is_held[norms.places] = is_short[norms.groups]
    is_held[vanishing_rows] = True
    return np.flatnonzero(is_held), kinks[is_held]


def _on_face(saddle: Saddle, w: Array, held: Indices, kinks: Array, negligible: float) -> Array:
    """Return the nearest point at which the held rows are exactly at their kinks."""
    primal = saddle.primal
    rows = saddle.matrix[held]
    w = np.where((np.abs(w) < negligible) & (primal.below < primal.above), 0.0, w)
    is_single_zero = (np.diff(rows.indptr) == 1) & (kinks == 0)
    w[rows[np.flatnonzero(is_single_zero)].indices] = 0.0
    least, greatest = primal.subgradients(w)
    return _projected(w, rows, kinks, (w != 0) & (least == greatest))


def _projected(w: Array, rows: SparseMatrix, targets: Array, is_movable: Mask) -> Array:
    """Return the nearest point with rows·w = targets, as far as the movable entries can do that.

    The rows of penalties are banded or few, so their Gram matrix has a sparse factor.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    movable = np.flatnonzero(is_movable)
    narrow = rows[:, movable]
    squares = row_squares(narrow)
    used = np.flatnonzero(squares)
    if not len(used):
        return w
    narrow = narrow[used]
    gram = sparse.csc_matrix(narrow @ narrow.T + sparse.diags_array(_RIDGE * squares[used]))
    factor = splu(gram, diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    moved = w.copy()
    for _ in range(_ROUNDS):
        moved[movable] += factor.solve((targets - rows @ moved)[used]) @ narrow
    return np.where(np.abs(moved) <= _TRACE * np.abs(w), 0.0, moved)
