"""A lower bound where the loss compares rows, and so has no conjugate in closed form.

A tangent plane of the loss lies below it, so the problem with a tangent in its place has a lower
optimum, and an ordinary dual. The slope must then cancel the penalties' duals. It is made to by
moving the point of tangency, in Newton steps, since only then is it still the slope of a tangent.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from convexlearn import clock
from convexlearn.arrays import Array
from convexlearn.certificate.absorption import absorbed
from convexlearn.certificate.dual import ROUNDING, Bound, bound_at, mobility, trivial_bound
from convexlearn.functions.base import Function
from convexlearn.functions.comparative.base import Comparative, Tangent
from convexlearn.functions.curvature import Diagonal, Local
from convexlearn.problem.hessian import NewtonSystems
from convexlearn.problem.terms import Problem, Solution

_MOST_STEPS = 12
# Over this fraction of the range of its curvature, a slope is linear up to rounding.
_LINEAR_RANGE = 1e-7
# The fraction of the objective that the penalties' duals may give up for room to move.
_FRACTION = 1e-9
_ACCURACY = 1e-7


class PointOfTangency:
    """Some scores, with the tangent there of a smooth version of the loss."""

    def __init__(self, loss: Function, z: Array, guess: Array) -> None:
        """Begin at z. If the loss has kinks, the `guess` at its slope says how to smooth them."""
        assert isinstance(loss, Comparative)
        self._smooth = loss.smooth_version(z, guess)
        self._move_to(z)

    def _move_to(self, z: Array) -> None:
        self._z = z
        self.local: Local = self._smooth.local(z)
        plane = self._smooth.minorant(z, self.local)
        self.tangent = Tangent(plane.slope, plane.height - self._smooth.excess_of_tangent(z))

    def move_by(self, change: Array) -> None:
        """Add to the scores. A change that their rounding would swallow moves the slope alone."""
        if np.abs(change).max() > _LINEAR_RANGE * self._smooth.curvature_range:
            self._move_to(self._z + change)
            return
        turn = self.local.curvature().times(change)
        height = self.tangent.height - float(turn @ (self._z + change))
        self.tangent = Tangent(self.tangent.slope + turn, height)

    def cancel(
        self, problem: Problem, of_penalties: list[Array], size: float
    ) -> list[Array] | None:
        """Move until the slope and the penalties' duals add up to zero, and return those duals.

        Return None if that fails. `size` is that of the objective.
        """
        systems = NewtonSystems(problem)
        for _ in range(_MOST_STEPS):
            duals = [self.tangent.slope, *of_penalties]
            residual = problem.adjoint(duals)
            if np.all(np.abs(residual) <= ROUNDING * problem.summands(duals)):
                return of_penalties
            if not np.isfinite(residual).all():
                break
            by_term = zip(problem.penalties, of_penalties, problem.units[1:], strict=True)
            weights = [mobility(*each, _FRACTION, size) for each in by_term]
            curvatures = [self.local.curvature(), *map(Diagonal, weights)]
            ridge = 1e-13 * size / problem.score_unit**2
            try:
                step = systems.solve(curvatures, ridge, residual, _ACCURACY)
            except np.linalg.LinAlgError:
                break
            self.move_by(-problem.blocks[0].operator.apply(step))
            moves = zip(problem.penalties, of_penalties, weights, strict=True)
            of_penalties = [t.function.clip(a - d * t.operator.apply(step)) for t, a, d in moves]
        return None


def with_tangent(problem: Problem, tangent: Tangent) -> Problem:
    """Return the problem with a tangent in place of its loss."""
    return replace(problem, blocks=(replace(problem.blocks[0], function=tangent),))


def tangent_near(problem: Problem, z: Array, solution: Solution) -> Tangent:
    """Return a tangent at the loss's argument z, near the solution's guess at the slope."""
    return PointOfTangency(problem.loss, z, solution.duals[0]).tangent


def bound_by_tangent(
    problem: Problem,
    solution: Solution,
    z: Array,
    size: float,
    is_enough: Callable[[Bound], bool],
    deadline: float,
) -> Bound:
    """Return a bound from a tangent near the loss's argument z, and any guess at the other duals.

    `size` is that of the objective. A cheap bound that `is_enough` is not improved on.
    """
    best = trivial_bound(problem)
    if not all(np.isfinite(alpha).all() for alpha in solution.duals):
        return best
    point = PointOfTangency(problem.loss, z, solution.duals[0])
    for duals in _feasible_duals(problem, point, solution, size, deadline):
        bound = bound_at(with_tangent(problem, point.tangent), solution.w, duals)
        best = max(best, bound, key=lambda each: each.value)
        if is_enough(best):
            break
    return best


def _feasible_duals(
    problem: Problem, point: PointOfTangency, solution: Solution, size: float, deadline: float
) -> Iterator[list[Array]]:
    """Yield duals that are feasible with the point's present tangent, the cheaper ones first."""
    pairs = zip(problem.penalties, solution.duals[1:], strict=True)
    of_penalties = [term.function.clip(alpha) for term, alpha in pairs]

    def repair(on_free_columns: Problem, _: list[Array]) -> list[Array] | None:
        return None if point.cancel(on_free_columns, [], size) is None else [point.tangent.slope]

    if cheap := absorbed(problem, [point.tangent.slope, *of_penalties], repair):
        yield cheap[0]
    if clock.now() <= deadline and (moved := point.cancel(problem, of_penalties, size)) is not None:
        yield [point.tangent.slope, *moved]
