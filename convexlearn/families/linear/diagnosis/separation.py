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
from convexlearn.problem.distributed_terms import places
from convexlearn.problem.terms import Problem, Term
from convexlearn.remote import each_summed, summed
from convexlearn.solvers.budget import Budget

# What one round may add to the linear program.
_MOST_NONZEROS = 2_000_000


class _Undecided(Exception):
    """The check ended before it reached an answer."""


def is_attained(task: CompiledTask, problem: Problem, duals: list[Array], budget: Budget) -> bool:
    """Whether a minimiser is known to exist. Raises UnboundedError if none does."""
    if surely_attained(problem, duals):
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
    if task.schema.classes is None:
        cause = (
            "targets at the edge of their range, such as zero counts, are separable from the rest"
        )
    raise UnboundedError(
        f"No minimiser exists: {cause} by {listing(names)}, so the loss keeps falling as "
        "coefficients grow without bound. Add a regularizer, such as `regularizer: l2`, that "
        "covers these columns."
    )


def _free_direction(problem: Problem, is_intercept: Mask, budget: Budget) -> Array | None:
    from scipy import sparse
    from scipy.optimize import linprog

    columns = movable_columns(problem)
    terms = problem.terms
    n_blocks = len(problem.blocks)
    most = _rows_in_a_round(problem, len(columns)) // n_blocks + 1
    gains = each_summed(lambda own: own.operator.adjoint(1.0 * free_side(own)), problem.blocks)
    gain = total(gains)[columns] / problem.n_rows
    cost = np.where(is_intercept[columns], 1e-3, 1.0)
    included = [np.arange(t.operator.shape[0] * (j >= n_blocks)) for j, t in enumerate(terms)]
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
            search = partial(_most_harmed, direction, columns, included[j], most)
            found = summed(search, term, add=partial(_worse, most))
            if np.isinf(found.harm).any():
                raise _Undecided
            if len(found.harm):
                include(found.rows, found.norms, found.sides)
                included[j], grew = np.append(included[j], found.places), True
        if not grew:
            return direction
    raise _Undecided


def _rows_in_a_round(problem: Problem, width: int) -> int:
    """Return a few rows for each column, or fewer where they would hold too many nonzeros."""
    nonzeros = sum(block.operator.n_nonzero for block in problem.blocks)
    affordable = _MOST_NONZEROS * problem.n_rows // max(nonzeros, 1)
    return max(min(4 * width, affordable), 200)


class _Harmed(NamedTuple):
    """Rows that a direction breaks. The harm is infinite where one should have been heeded."""

    harm: Array
    places: Indices
    rows: SparseMatrix
    norms: Array
    sides: Array


def _most_harmed(
    direction: Array, columns: Indices, included: Indices, most: int, term: Term
) -> _Harmed:
    operator = term.operator
    side = free_side(term)
    change = operator.apply(direction)
    own = places(term)
    harm = np.where(side == 0, np.abs(change), -side * change)
    harmed = np.flatnonzero(harm > 0)
    # Harm within the rounding of a row's own sum is none. Rows that the program already has are
    # looked at first, and then the worst.
    is_heeded = np.isin(own[harmed], included)
    order = harmed[np.lexsort((-harm[harmed], ~is_heeded))]
    rows = np.zeros(0, np.intp)
    for start in range(0, len(order), most):
        some = order[start : start + most]
        sizes = abs(operator.rows(some).to_sparse()) @ np.abs(direction)
        rows = np.append(rows, some[harm[some] > 1e-9 * sizes])
        if len(rows) >= most:
            break
    rows = rows[:most]
    harm = np.where(np.isin(own[rows], included), np.inf, harm[rows])
    taken = operator.rows(rows)
    return _Harmed(harm, own[rows], taken.to_sparse()[:, columns], taken.row_norms, side[rows])


def _worse(most: int, *found: _Harmed) -> _Harmed:
    from scipy import sparse

    both = _Harmed._make(
        np.concatenate(parts) if isinstance(parts[0], np.ndarray) else sparse.vstack(parts, "csr")
        for parts in zip(*found, strict=True)
    )
    kept = np.argsort(-both.harm)[:most]
    return _Harmed._make(each[kept] for each in both)
