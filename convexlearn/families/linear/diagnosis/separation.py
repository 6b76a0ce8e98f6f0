"""Finding a direction along which the objective falls for ever, and naming its columns.

It is the shortest direction in the l1 norm, so it uses few columns. Rows join the linear program
only when a trial direction breaks them, and the final direction is checked against all of them.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix, total
from convexlearn.certificate.existence import free_side, movable_columns, surely_attained
from convexlearn.compiler.family import CompiledTask
from convexlearn.errors import UnboundedError, listing
from convexlearn.features.operators import Operator, Sparse
from convexlearn.functions.comparative.base import Comparative
from convexlearn.losses.comparative import ComparativeLoss
from convexlearn.problem.distributed_terms import places
from convexlearn.problem.terms import Problem, Term
from convexlearn.remote import each_summed, summed
from convexlearn.solvers.budget import Budget

# What one round may add to the linear program.
_MOST_NONZEROS = 2_000_000


class _Undecided(Exception):
    """The check ended before it reached an answer."""


def is_attained(
    task: CompiledTask, problem: Problem, duals: list[Array], budget: Budget, w: Array | None = None
) -> bool:
    """Return whether a minimiser is known to exist. Raise UnboundedError if none does.

    The duals, and any point w, only make the answer quicker to find if they are near the optimum.
    """
    if surely_attained(problem, duals, w):
        return True
    is_intercept = task.features_of(np.arange(problem.width)) < 0
    try:
        direction = _free_direction(problem, is_intercept, budget)
    except _Undecided:
        return False
    if direction is None:
        return True
    slopes = np.abs(direction) * ~is_intercept
    order = np.argsort(-slopes, kind="stable")
    names = task.names_of(order[slopes[order] > 1e-9 * np.abs(direction).max()])
    if not names:
        outputs = task.schema.names if len(task.schema.names) == is_intercept.sum() else []
        moving = [name for name, d in zip(outputs, direction[is_intercept], strict=False) if d]
        of = f" of {listing(moving)}" if moving and task.schema.kind != "shares" else ""
        raise UnboundedError(
            f"No minimiser exists: every target{of} is at the edge of what the loss can predict, "
            "so the intercept grows without bound. Check the target column."
        )
    cause = "the classes are separable, wholly or in part,"
    if isinstance(task.spec.loss, ComparativeLoss):
        cause = task.spec.loss.why_unbounded
    elif task.schema.classes is None:
        cause = (
            "targets at the edge of their range, such as zero counts, are separable from the rest"
        )
    raise UnboundedError(
        f"No minimiser exists: {cause} by {listing(names)}, so the loss keeps falling as "
        "coefficients grow without bound. Add a regularizer, such as `regularizer: l2`, that "
        "covers these columns."
    )


def _free_direction(problem: Problem, is_intercept: Mask, budget: Budget) -> Array | None:
    """Return a direction along which the loss falls for ever, or None if there is none.

    Raise `_Undecided` if that cannot be settled.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    columns = movable_columns(problem)
    terms = problem.terms
    n_blocks = len(problem.blocks)
    most = _rows_in_a_round(problem, len(columns)) // n_blocks + 1
    gains = each_summed(gains_of, problem.blocks)
    gain = total(gains)[columns] / problem.n_rows
    cost = np.where(is_intercept[columns], 1e-3, 1.0)
    included = [np.arange(0) for _ in problem.blocks]
    included += [np.arange(term.operator.shape[0]) for term in problem.penalties]
    # Rows of Gd ≤ 0, beginning with the demand that rows gain one on average.
    limits = [sparse.csr_array(-gain[None, :])]

    def include(taken: SparseMatrix, norms: Array, side: Array) -> None:
        taken = sparse.diags_array(1 / np.maximum(norms, 1e-300)) @ taken
        limits.extend([-taken[side >= 0], taken[side <= 0]])

    for term in problem.penalties:
        include(term.operator.to_sparse()[:, columns], term.operator.row_norms, free_side(term))
    while not budget.spent:
        matrix = sparse.vstack(limits, format="csr")
        bound = np.append(-1.0, np.zeros(matrix.shape[0] - 1))
        options = {"time_limit": budget.seconds_allowed, "primal_feasibility_tolerance": 1e-10}
        result = linprog(np.tile(cost, 2), sparse.hstack([matrix, -matrix]), bound, options=options)
        if result.status == 2:
            return None
        if result.status != 0:
            break
        direction = np.zeros(problem.width)
        direction[columns] = result.x[: len(columns)] - result.x[len(columns) :]
        direction[np.abs(direction) < 1e-12 * np.abs(direction).max()] = 0.0
        grew = False
        for j, term in enumerate(terms):
            of_term = _most_misordered if term.function.compares_rows else _most_violated
            search = partial(of_term, direction, columns, included[j], most)
            broken = summed(search, term, add=partial(_worst_of, most))
            if np.isinf(broken.violation).any():
                raise _Undecided
            if len(broken.violation):
                include(broken.rows, broken.norms, broken.sides)
                included[j] = np.append(included[j], broken.places)
                grew = True
        if not grew:
            return direction
    raise _Undecided


def gains_of(block: Term) -> Array:
    """Return a vector whose product with a free direction is positive if that lowers the loss."""
    if not block.function.compares_rows:
        return block.operator.adjoint(1.0 * free_side(block))
    slope = block.function.local(np.zeros(block.operator.shape[0])).slope
    return block.operator.adjoint(-slope / (np.abs(slope).mean() or 1.0))


def _rows_in_a_round(problem: Problem, width: int) -> int:
    """Return a few rows for each column, or fewer where they would hold too many nonzeros."""
    nonzeros = sum(block.operator.n_nonzero for block in problem.blocks)
    affordable = _MOST_NONZEROS * problem.n_rows // max(nonzeros, 1)
    return max(min(4 * width, affordable), 200)


class _ViolatedRows(NamedTuple):
    """Rows that a direction breaks. The violation is infinite if the program had the row."""

    violation: Array
    places: Indices
    rows: SparseMatrix
    norms: Array
    sides: Array


def _most_violated(
    direction: Array, columns: Indices, included: Indices, most: int, term: Term
) -> _ViolatedRows:
    """Return up to `most` rows of a term that the direction breaks, the worst first."""
    rows = term.operator, free_side(term), places(term)
    return _worst_rows(direction, columns, included, most, *rows)


def _most_misordered(
    direction: Array, columns: Indices, included: Indices, most: int, term: Term
) -> _ViolatedRows:
    """Return what `_most_violated` does for a loss that compares rows, with a row for each pair."""
    operator = term.operator
    assert isinstance(term.function, Comparative)
    change = operator.apply(direction)
    higher, lower = term.function.misordered(change)
    worst = np.argsort(change[higher] - change[lower])[:most]
    higher, lower = higher[worst], lower[worst]
    differences = Sparse(operator.rows(higher).to_sparse() - operator.rows(lower).to_sparse())
    pairs = differences, np.ones(len(worst)), higher * len(change) + lower
    return _worst_rows(direction, columns, included, most, *pairs)


def _worst_rows(
    direction: Array,
    columns: Indices,
    included: Indices,
    most: int,
    operator: Operator,
    side: Array,
    numbers: Indices,
) -> _ViolatedRows:
    """Return the worst rows of an operator, each of which has a free side and a number."""
    change = operator.apply(direction)
    violation = np.where(side == 0, np.abs(change), -side * change)
    violated = np.flatnonzero(violation > 0)
    # A violation within the rounding of a row's own sum is none. Rows that the program already has
    # are looked at first, and then the worst.
    is_included = np.isin(numbers[violated], included)
    order = violated[np.lexsort((-violation[violated], ~is_included))]
    rows = np.zeros(0, np.intp)
    for start in range(0, len(order), most):
        some = order[start : start + most]
        sizes = abs(operator.rows(some).to_sparse()) @ np.abs(direction)
        rows = np.append(rows, some[violation[some] > 1e-9 * sizes])
        if len(rows) >= most:
            break
    rows = rows[:most]
    violation = np.where(np.isin(numbers[rows], included), np.inf, violation[rows])
    taken = operator.rows(rows)
    return _ViolatedRows(
        violation, numbers[rows], taken.to_sparse()[:, columns], taken.row_norms, side[rows]
    )


def _worst_of(most: int, *pieces: _ViolatedRows) -> _ViolatedRows:
    """Return the `most` violated rows among those of several parts of the data."""
    from scipy import sparse

    both = _ViolatedRows._make(
        np.concatenate(parts) if isinstance(parts[0], np.ndarray) else sparse.vstack(parts, "csr")
        for parts in zip(*pieces, strict=True)
    )
    kept = np.argsort(-both.violation)[:most]
    return _ViolatedRows._make(each[kept] for each in both)
