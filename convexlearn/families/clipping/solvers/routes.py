"""Solving the relaxation: by its own method, or on a conic solver while it is small."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from convexlearn.families.clipping.problem import ClippedRelaxation, Minorants, ParameterMoments
from convexlearn.families.clipping.solvers import moment_newton
from convexlearn.families.clipping.solvers.conic_form import LiftedObjective
from convexlearn.solvers.base import Adapter, ProblemSolver, Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import MOMENT_NEWTON

# The products of pairs of features, over all rows, that a conic program may hold.
MOST_PRODUCTS = 2_000_000
MOST_IN_RESERVE = 100_000


class RelaxedPoint(NamedTuple):
    """A point of the relaxation, with the parabolas that bound it from below."""

    moments: ParameterMoments
    dual: Minorants


class MomentNewton(Solver[ClippedRelaxation, RelaxedPoint]):
    """An interior-point method on the weights' moments, with each row's ρ minimised out."""

    name = MOMENT_NEWTON
    rationale = moment_newton.RATIONALE
    forms = ("primal", "dual")

    def rewrites(self, problem: ClippedRelaxation) -> list[str]:
        return ["Minimise over each row's ρ in turn."]

    def solutions(
        self, problem: ClippedRelaxation, tolerance: float, budget: Budget
    ) -> Iterator[RelaxedPoint]:
        for moments, dual in moment_newton.solutions(problem, tolerance, budget):
            yield RelaxedPoint(_narrowed(problem, moments, tolerance), dual)


class OnCones(Adapter[ClippedRelaxation, RelaxedPoint]):
    """A conic solver on the semidefinite program, written out."""

    inner: ProblemSolver

    def why_unsupported(self, problem: ClippedRelaxation) -> str | None:
        if self.inner.is_native:
            return "it has no semidefinite cones, though it may fit the kept rows"
        too_large = obstacle_to_cones(*problem.X.shape)
        return too_large or self.inner.why_unsupported(LiftedObjective(problem).as_problem())

    def rewrites(self, problem: ClippedRelaxation) -> list[str]:
        return ["Lower to a conic program."]

    def solutions(
        self, problem: ClippedRelaxation, tolerance: float, budget: Budget
    ) -> Iterator[RelaxedPoint]:
        lifted = LiftedObjective(problem)
        for solution in self.inner.solutions(lifted.as_problem(), tolerance, budget):
            moments, dual = lifted.read(solution)
            yield RelaxedPoint(_narrowed(problem, moments, tolerance), dual)


def products_in(n: int, width: int) -> int:
    """Return how many products of pairs of features the conic form holds."""
    return n * width * (width + 1) // 2


def obstacle_to_cones(n: int, width: int) -> str | None:
    """Return why the conic form is too large to write, or None if it is not."""
    if (count := products_in(n, width)) <= MOST_PRODUCTS:
        return None
    return (
        f"its conic form would hold {count:,} products of features, and the limit is "
        f"{MOST_PRODUCTS:,}"
    )


@contextmanager
def reserving_time(budget: Budget, seconds: float) -> Iterator[None]:
    """Bring the time limit forward within the block, by at most a quarter of what is left."""
    seconds = min(seconds, max(budget.seconds_left, 0.0) / 4)
    if (limit := budget.time_limit) is not None:
        budget.time_limit = limit - seconds
    try:
        yield
    finally:
        budget.time_limit = limit


def _narrowed(
    problem: ClippedRelaxation, point: ParameterMoments, tolerance: float
) -> ParameterMoments:
    """Return the point with as few columns in its factor as cost next to nothing.

    An optimum has few.
    """
    if problem.width <= 32 or not np.isfinite(point.factor).all():
        return point
    p = problem.n_features
    value = problem.value(point)
    # b counts as the weights that would let it be so large.
    sizes = np.sqrt(np.repeat(problem.squares(point), [p, problem.width - p]))
    scaled = point.factor / sizes[:, None]
    if not np.isfinite(scaled).all():
        return point
    factor = point.factor @ np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1]
    rank = 4
    while rank < problem.width:
        narrow = problem.confined(ParameterMoments(point.mean, factor[:, :rank]))
        if problem.value(narrow) <= value + tolerance * problem.size(value) / 20:
            return narrow
        rank *= 2
    return point
