"""Newton's method on a sum of differentiable terms, with conjugate gradients and a line search.

It needs values, slopes and products with curvatures, and no second derivative to be continuous. A
term that has no gradient stands in through its Moreau envelope.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array
from convexlearn.functions.curvature import Local
from convexlearn.problem.hessian import NewtonSystems
from convexlearn.problem.terms import Problem


class EvaluatedPoint(NamedTuple):
    """A point w, with each term's argument and its value, slope and curvature there."""

    w: Array
    arguments: list[Array]
    locals: list[Local]

    @property
    def slopes(self) -> list[Array]:
        return [local.slope for local in self.locals]


class Smoothed:
    """The objective Σ gⱼ(Aⱼw + shiftⱼ) + ½·proximal_weight·‖w − anchor‖².

    Each gⱼ is given by a function that returns its `Local`.
    """

    def __init__(
        self,
        problem: Problem,
        parts: Sequence[Callable[[Array], Local]],
        anchor: Array,
        proximal_weight: float,
    ) -> None:
        self.problem = problem
        self.parts = parts
        self.anchor = anchor
        self.proximal_weight = proximal_weight

    def at(self, w: Array, arguments: list[Array] | None = None) -> EvaluatedPoint:
        """Evaluate every term at w, whose arguments may be known already."""
        arguments = arguments or self.problem.arguments(w)
        return EvaluatedPoint(w, arguments, parallel.each(lambda g, z: g(z), self.parts, arguments))

    def value(self, point: EvaluatedPoint) -> float:
        away = point.w - self.anchor
        return (
            sum(local.value for local in point.locals)
            + self.proximal_weight * float(away @ away) / 2
        )

    def gradient(self, point: EvaluatedPoint) -> Array:
        return self.problem.adjoint(point.slopes) + self.proximal_weight * (point.w - self.anchor)

    def step(
        self,
        point: EvaluatedPoint,
        gradient: Array,
        systems: NewtonSystems,
        accuracy: float,
        ridge: float = 0.0,
    ) -> EvaluatedPoint | None:
        """Return the point after a Newton step, or None if no lower one can be found."""
        curvatures = [local.curvature() for local in point.locals]
        try:
            dw = -systems.solve(curvatures, self.proximal_weight + ridge, gradient, accuracy)
            return self._line_search(point, dw, float(gradient @ dw))
        except np.linalg.LinAlgError:
            return None

    def _line_search(
        self, start: EvaluatedPoint, dw: Array, descent: float
    ) -> EvaluatedPoint | None:
        """Return a point along dw at which most of the descent is gone.

        Slopes decide, since near the optimum they keep digits that values have lost.
        """
        if not descent < 0:
            return None
        changes = parallel.each(lambda term: term.operator.apply(dw), self.problem.terms)
        value = self.value(start)
        rounding = 1e-13 * sum(abs(local.value) for local in start.locals)
        low = 0.0
        low_slope = descent
        high = high_slope = np.inf
        length = 1.0
        best = None
        for _ in range(50):
            moved = [z + length * dz for z, dz in zip(start.arguments, changes, strict=True)]
            point = self.at(start.w + length * dw, moved)
            slope = sum(float(g @ dz) for g, dz in zip(point.slopes, changes, strict=True))
            slope += self.proximal_weight * float((point.w - self.anchor) @ dw)
            if slope <= 0 or self.value(point) <= value + 1e-3 * length * descent + rounding:
                if slope <= 0 or best is None:
                    best = point
                if abs(slope) <= -0.25 * descent:
                    return point
            if slope <= 0:
                low = length
                low_slope = slope
            else:
                high = length
                high_slope = slope if np.isfinite(slope) else np.inf
            if high == np.inf:
                if length >= 8:
                    break
                length *= 2
            elif low > 0.9 * high:
                break
            else:
                fraction = min(max(low_slope / (low_slope - high_slope), 0.1), 0.7)
                length = low + (high - low) * (max(fraction, 0.3) if low else fraction)
        return best
