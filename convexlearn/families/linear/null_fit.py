"""The null fit of a linear problem: its optimum with one regularizer's argument held at zero.

Where that holds single coefficients at zero, and the other penalties can do without them, their
columns are left out, so it costs no more than the columns that remain.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Indices, Mask
from convexlearn.certificate.violation import LARGEST_VIOLATION, violation
from convexlearn.compiler.family import CompiledTask, ExplicitTask
from convexlearn.errors import InfeasibleError
from convexlearn.families.linear.diagnosis.infeasibility import check_feasible
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.features.operators import (
    Dense,
    Explicit,
    Operator,
    Selection,
    as_array,
    relocated,
)
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.piecewise import Piecewise, equal_to
from convexlearn.problem.terms import Problem, Solution, Term
from convexlearn.solvers.attempts import BareProblem
from convexlearn.solvers.budget import Budget, SolverInfo
from convexlearn.solvers.preferences import preferred_solvers
from convexlearn.solvers.search import WarmStart, search

# The gradient is known only to about the root of the gap.
_TOLERANCE = 1e-11
# A fit within this is not handed on to further routes.
_BEARABLE = 1e-7


class NullFit(NamedTuple):
    """A null fit, with its objective and the solver that found it."""

    # Of the whole problem. Only the duals of the loss and of terms that were kept mean anything.
    solution: Solution
    objective: float
    found_by: SolverInfo


def null_fit(task: ExplicitTask, origin: str, budget: Budget) -> NullFit | None:
    """Return the fit with the terms of this origin held at zero, or None if there is none."""
    problem = task.problem
    terms = [term for term in problem.penalties if term.origin == origin]
    whole = replace(
        problem,
        penalties=tuple(
            replace(term, function=Piecewise(equal_to(0.0))) if term in terms else term
            for term in problem.penalties
        ),
    )
    kept = np.all([term.operator.column_norms == 0 for term in terms], axis=0)
    restricted = _Restricted(whole)
    if not problem.is_distributed and all(isinstance(t.operator, Selection) for t in terms):
        restricted = _without_columns(problem, kept) or restricted

    def diagnose() -> None:
        is_attained(task, problem, problem.zero_solution().duals, budget)
        check_feasible(task, restricted.problem, budget)

    try:
        solution, found_by = _solved(problem, restricted, budget, diagnose)
    except InfeasibleError:
        return None
    arguments = problem.arguments(solution.w)
    if violation(problem, solution.w, arguments) > LARGEST_VIOLATION:
        return None
    return NullFit(solution, problem.value(arguments), found_by)


def constant_fit(task: CompiledTask, problem: Problem, budget: Budget) -> NullFit:
    """Return the optimum of a problem in the intercepts alone, whose loss is no constraint."""
    is_attained(task, problem, problem.zero_solution().duals, budget)
    restricted = None if problem.width else _without_columns(problem, np.zeros(0, bool))
    solution, found_by = _solved(problem, restricted or _Restricted(problem), budget, lambda: None)
    return NullFit(solution, problem.value(problem.arguments(solution.w)), found_by)


class _Restricted(NamedTuple):
    """The problem whose optimum is the null fit."""

    problem: Problem
    # If it has only some columns: which, and the term and rows that each of its terms comes from.
    columns: Indices | None = None
    places: Sequence[tuple[int, Indices | slice]] = ()


def _solved(
    problem: Problem, restricted: _Restricted, budget: Budget, diagnose: Callable[[], None]
) -> tuple[Solution, SolverInfo]:
    """Solve the restricted problem, and return its point in the variables of the whole."""
    space = BareProblem(restricted.problem)
    routes = preferred_solvers(restricted.problem)
    incumbent = search(space, routes[:1], _TOLERANCE, budget)
    if not budget.spent and not incumbent.best.certificate.proves(_BEARABLE):
        diagnose()
        so_far = WarmStart(incumbent.best.point, incumbent.found_by)
        incumbent = search(space, routes[1:], _BEARABLE, budget, so_far)
    point = incumbent.best.point
    if restricted.columns is None:
        return point, incumbent.found_by
    wide = problem.zero_solution()
    wide.w[restricted.columns] = point.w[: len(restricted.columns)]
    for (j, rows), alpha in zip(restricted.places, point.duals, strict=True):
        wide.duals[j][rows] = alpha
    return wide, incumbent.found_by


def _without_columns(problem: Problem, kept: Mask) -> _Restricted | None:
    """Return the problem on the kept columns, or None if some term cannot do without the others."""
    columns = np.flatnonzero(kept)
    blocks = tuple(replace(b, operator=_on_columns(b.operator, columns)) for b in problem.blocks)
    width = blocks[0].operator.shape[1]
    positions = np.where(kept, np.cumsum(kept) - 1, -1)
    places: list[tuple[int, Indices | slice]] = [(j, slice(None)) for j in range(len(blocks))]
    penalties: list[Term] = []
    for j, term in enumerate(problem.penalties, len(blocks)):
        operator = term.operator
        function = term.function
        seen = term.operator.column_norms > 0
        if not (seen & kept).any():
            continue
        if isinstance(operator, Selection) and isinstance(function, Piecewise):
            rows = np.flatnonzero(kept[operator.columns])
            function = Piecewise(*(piece.rows(rows) for piece in function.pieces))
            operator = Selection(operator.columns[rows], operator.scale[rows], problem.width)
            places.append((j, rows))
        elif (seen & ~kept).any():
            return None
        else:
            places.append((j, slice(None)))
        moved = relocated(operator, positions, width)
        penalties.append(replace(term, function=function, operator=moved))
    return _Restricted(replace(problem, blocks=blocks, penalties=tuple(penalties)), columns, places)


def _on_columns(operator: Operator, columns: Indices) -> Explicit:
    """Return a block's operator on these columns alone."""
    if isinstance(operator, PerOutput):
        return operator.on(_on_columns(operator.base, columns[columns < operator.p]))
    assert isinstance(operator, Explicit)
    if not len(columns):
        # Solvers need a column, and one of zeros changes nothing.
        return Dense(np.zeros((operator.shape[0], 1)))
    narrow = operator.on_columns(columns)
    if 2 * narrow.n_stored < narrow.shape[0] * narrow.shape[1]:
        return narrow
    return Dense(np.asfortranarray(as_array(narrow)))
