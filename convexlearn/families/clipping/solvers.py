"""Solving the relaxation: by its own method, or on a conic solver while it is small."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from convexlearn.certificate.gap import Certificate
from convexlearn.errors import suggest
from convexlearn.families.clipping import moment_newton
from convexlearn.families.clipping.certificate import certify_clipped
from convexlearn.families.clipping.conic_form import Lifted
from convexlearn.families.clipping.problem import Clipped, Minorants, Moments
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.conic.base import ConicSolver
from convexlearn.solvers.conic.bridge import Bridge
from convexlearn.solvers.registry import SOLVERS, SPECIALISED, plugged
from convexlearn.solvers.search import Finder
from convexlearn.spec.spec import Spec, error_in

NATIVE = moment_newton.NAME
# The products of pairs of features, over all rows, that a conic program may hold.
MOST_PRODUCTS = 2_000_000
_MOST_IN_RESERVE = 100_000
_CHOICES = ("auto", "native", NATIVE, "clarabel", "scs")


def products_in(n: int, width: int) -> int:
    return n * width * (width + 1) // 2


def obstacle_to_cones(n: int, width: int) -> str | None:
    if (count := products_in(n, width)) <= MOST_PRODUCTS:
        return None
    return (
        f"its conic form would hold {count:,} products of features, and the limit is "
        f"{MOST_PRODUCTS:,}"
    )


def obstacle(solver: ConicSolver, problem: Clipped) -> str | None:
    return obstacle_to_cones(*problem.X.shape) or solver.obstacle(Lifted(problem).as_problem())


def routes_for(spec: Spec, problem: Clipped) -> list[ConicSolver | None]:
    """None is the native one. Each is taken only if those before it were not certified."""
    choice, name = spec.solve.solver, spec.solve.solver.lower()
    if name in _CHOICES[:3]:
        reserve, is_small = SOLVERS["clarabel"], products_in(*problem.X.shape) <= _MOST_IN_RESERVE
        assert isinstance(reserve, ConicSolver)
        return [None, *[reserve] * (name == "auto" and is_small and not obstacle(reserve, problem))]
    is_bridged = name.startswith("cvxpy:")
    solver = Bridge(choice.partition(":")[2]) if is_bridged else SOLVERS.get(name) or plugged(name)
    if solver is None and name not in SPECIALISED:
        message = f"Unknown solver {choice!r}. {suggest(choice, _CHOICES)}"
        raise error_in(spec, message, "solve", "solver")
    why: str | None = "it has no semidefinite cones"
    if isinstance(solver, ConicSolver) and not (why := obstacle(solver, problem)):
        able = solver.in_form(spec.solve.form)
        if spec.solve.time_limit is not None and not solver.honours_time_limit:
            why = "there is no known way to give it the `time_limit`"
        elif isinstance(able, ConicSolver):
            return [able]
    why = why or f"it has no {spec.solve.form} form"
    message = f"{choice} cannot solve the relaxation: {why}. Leave it to `auto`."
    raise error_in(spec, message, "solve", "solver")


@contextmanager
def sparing(budget: Budget, seconds: float) -> Iterator[None]:
    """The time limit comes so much sooner within, but by at most a quarter of what is left."""
    seconds = min(seconds, max(budget.seconds_left, 0.0) / 4)
    if (limit := budget.time_limit) is not None:
        budget.time_limit = limit - seconds
    try:
        yield
    finally:
        budget.time_limit = limit


class Solved(NamedTuple):
    certificate: Certificate
    point: Moments
    dual: Minorants
    finder: Finder
    certify_seconds: float = 0.0


def _solutions(
    solver: ConicSolver | None, problem: Clipped, tolerance: float, budget: Budget
) -> Iterator[tuple[Moments, Minorants]]:
    if solver is None:
        return moment_newton.solutions(problem, tolerance, budget)
    lifted = Lifted(problem)
    return map(lifted.read, solver.solutions(lifted.as_problem(), tolerance, budget))


def solve_relaxation(
    problem: Clipped,
    routes: list[ConicSolver | None],
    tolerance: float,
    budget: Budget,
    level: float,
    as_saved: Callable[[Moments], Moments],
) -> Solved:
    """`level` is the b of a constant that may be optimal as it is. `as_saved` rounds a point the
    way that the model file will."""
    point, dual = problem.nothing()
    point.mean[problem.n_features :] = level
    finder, seconds = Finder(routes[0].name if routes[0] else NATIVE, 0, "primal"), 0.0
    best = Solved(certify_clipped(problem, as_saved(point), dual), point, dual, finder)
    for solver in routes:
        if best.certificate.proves(tolerance) or budget.spent:
            break
        budget.begin(solver.name if solver else NATIVE)
        for point, dual in _solutions(solver, problem, tolerance, budget):
            started = time.perf_counter()
            point = _narrowed(problem, point, tolerance)
            found = certify_clipped(problem, as_saved(point), dual)
            seconds += time.perf_counter() - started
            if (found.gap, found.objective) < (best.certificate.gap, best.certificate.objective):
                finder = Finder(budget.solver, budget.iterations, "primal")
                best = Solved(found, point, dual, finder)
            if found.proves(tolerance):
                break
    return best._replace(certify_seconds=seconds)


def _narrowed(problem: Clipped, point: Moments, tolerance: float) -> Moments:
    """With as few columns of spread as cost next to nothing. An optimum has few."""
    if problem.width <= 32 or not np.isfinite(point.spread).all():
        return point
    p, value = problem.n_features, problem.value(point)
    # b counts as the weights that would let it be so large.
    sizes = np.sqrt(np.repeat(problem.squares(point), [p, problem.width - p]))
    lines = point.spread / sizes[:, None]
    if not np.isfinite(lines).all():
        return point
    spread, rank = point.spread @ np.linalg.eigh(lines.T @ lines)[1][:, ::-1], 4
    while rank < problem.width:
        narrow = problem.confined(Moments(point.mean, spread[:, :rank]))
        if problem.value(narrow) <= value + tolerance * problem.size(value) / 20:
            return narrow
        rank *= 2
    return point
