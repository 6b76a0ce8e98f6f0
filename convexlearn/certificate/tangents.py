"""A lower bound where the loss compares rows, and so has no conjugate in closed form.

A tangent plane of the loss lies below it, so the problem with a tangent in its place has a lower
optimum, and an ordinary dual. The slope must then cancel the penalties' duals. It is made to by
moving the point of tangency, in Newton steps, since only then is it still the slope of a tangent.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from convexlearn import clock
from convexlearn.arrays import Array
from convexlearn.certificate.absorption import absorbed
from convexlearn.certificate.dual import ROUNDING, Bound, bound_at, mobility, trivial_bound
from convexlearn.functions.base import Function
from convexlearn.functions.comparative.base import Tangent
from convexlearn.functions.comparative.pairs import HingeOnPairs, SmoothedHingeOnPairs
from convexlearn.functions.curvature import Curvature, Diagonal, General, Local
from convexlearn.problem.hessian import NewtonSystems
from convexlearn.problem.linear_systems import conjugate_gradients
from convexlearn.problem.terms import Problem, Solution

_MOST_STEPS = 12
# The error of a computed slope, as a fraction of the sizes that it is made from.
_SLOPE_ROUNDING = 16 * float(np.finfo(float).eps)
# The fraction of the objective that smoothing may cost where a solution lies on kinks.
_NEGLIGIBLE = 2e-7
# The fraction of the objective that the penalties' duals may give up for room to move.
_FRACTION = 1e-9
_ACCURACY = 1e-7
# A dual that one step shrinks to this fraction is on its way to zero.
_CANCELLED = 1e-3
# The search for the scores that have a solver's slope: its limits, and its relative accuracy.
_MOST_MATCHING_STEPS = 25
_MOST_PRODUCTS = 200
_MATCHED = 1e-7


class PointOfTangency:
    """Some scores, with the tangent there of a smooth version of the loss."""

    def __init__(self, smooth: Function, z: Array, stands_for_kinks: bool = False) -> None:
        self._smooth = smooth
        self._stands_for_kinks = stands_for_kinks
        self._z = z
        self.local: Local = smooth.local(z)
        self.tangent = self._plane(self.local.slope)

    @classmethod
    def near(cls, problem: Problem, z: Array, solution: Solution, size: float) -> Self:
        """Return the point at the loss's argument z, or if it has kinks near the solution's slope.

        `size` is that of the objective.
        """
        loss = problem.loss
        if not isinstance(loss, HingeOnPairs):
            return cls(loss, z)
        smooth = loss.smooth_version(z, solution.duals[0], _NEGLIGIBLE * size)
        return cls(smooth, _with_slope(smooth, z, solution.duals[0]), stands_for_kinks=True)

    def _plane(self, slope: Array) -> Tangent:
        excess = 0.0
        if self._stands_for_kinks:
            assert isinstance(self._smooth, SmoothedHingeOnPairs)
            excess = self._smooth.excess_of_tangent(self._z)
        return Tangent(slope, self.local.value - float(slope @ self._z) - excess)

    def move_by(self, change: Array) -> None:
        """Add to the scores.

        Their rounding would swallow the last digits of the change. So the slope is the one that the
        curvature predicts, if that is the true one up to this rounding.
        """
        curvature = self.local.curvature()
        assert isinstance(curvature, General)
        predicted = self.tangent.slope + curvature.times(change)
        self._z = self._z + change
        self.local = self._smooth.local(self._z)
        sizes = (1 + np.abs(self._z).max()) * curvature.diagonal + np.abs(predicted).max()
        is_true = np.all(np.abs(predicted - self.local.slope) <= _SLOPE_ROUNDING * sizes)
        self.tangent = self._plane(predicted if is_true else self.local.slope)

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
            of_penalties = [
                t.function.clip(_less(a, d * t.operator.apply(step))) for t, a, d in moves
            ]
        return None


def _less(duals: Array, change: Array) -> Array:
    """Return the duals less the change, and exactly zero where the two all but cancel.

    On a column that the loss cannot see, nothing else would cancel the remainder.
    """
    rest = duals - change
    return np.where(np.abs(rest) <= _CANCELLED * np.abs(duals), 0.0, rest)


def _with_slope(smooth: SmoothedHingeOnPairs, z: Array, slope: Array) -> Array:
    """Return scores near z at which a smoothed hinge has about this slope.

    At the kink itself, only a solver's slope says how the pairs that lie there share their duals.
    """
    reach = smooth.width
    for _ in range(_MOST_MATCHING_STEPS):
        local = smooth.local(z)
        residual = slope - local.slope
        if not np.abs(residual).max() > _MATCHED * np.abs(slope).max():
            break
        step = _damped_step(local.curvature(), np.linalg.norm(residual) / reach / 10, residual)
        for _ in range(_MOST_MATCHING_STEPS):
            # It is halved until it goes only a little past the least of f(z) − slope·z.
            if (slope - smooth.local(z + step).slope) @ step >= -0.5 * (residual @ step):
                break
            step /= 2
        z = z + step
        if np.abs(step).max() <= _MATCHED * reach:
            break
    return z


def _damped_step(curvature: Curvature, damping: float, residual: Array) -> Array:
    assert isinstance(curvature, General)
    return conjugate_gradients(
        lambda step: curvature.times(step) + damping * step,
        lambda r: r / (curvature.diagonal + damping),
        residual,
        1e-3,
        _MOST_PRODUCTS,
    ).x


def with_tangent(problem: Problem, tangent: Tangent) -> Problem:
    """Return the problem with a tangent in place of its loss."""
    return replace(problem, blocks=(replace(problem.blocks[0], function=tangent),))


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
    point = PointOfTangency.near(problem, z, solution, size)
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
