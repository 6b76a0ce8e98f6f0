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


class Point(NamedTuple):
    w: Array
    arguments: list[Array]
    locals: list[Local]

    @property
    def slopes(self) -> list[Array]:
        return [local.slope for local in self.locals]


class Smoothed:
    """Σ gⱼ(Aⱼw + shiftⱼ) + ½·pull·‖w − anchor‖², with each gⱼ given by its `Local`."""

    def __init__(
        self,
        problem: Problem,
        parts: Sequence[Callable[[Array], Local]],
        anchor: Array,
        pull: float,
    ) -> None:
        self.problem = problem
        self.parts = parts
        self.anchor = anchor
        self.pull = pull

    def at(self, w: Array, arguments: list[Array] | None = None) -> Point:
        arguments = arguments or self.problem.arguments(w)
        return Point(w, arguments, parallel.each(lambda g, z: g(z), self.parts, arguments))

    def value(self, point: Point) -> float:
        away = point.w - self.anchor
        return sum(local.value for local in point.locals) + self.pull * float(away @ away) / 2

    def gradient(self, point: Point) -> Array:
        return self.problem.adjoint(point.slopes) + self.pull * (point.w - self.anchor)

    def step(
        self,
        point: Point,
        gradient: Array,
        systems: NewtonSystems,
        accuracy: float,
        ridge: float = 0.0,
    ) -> Point | None:
        """The next point, or None if no lower one can be found."""
        curvatures = [local.curvature() for local in point.locals]
        try:
            dw = -systems.solve(curvatures, self.pull + ridge, gradient, accuracy)
            return self._search(point, dw, float(gradient @ dw))
        except np.linalg.LinAlgError:
            return None

    def _search(self, start: Point, dw: Array, descent: float) -> Point | None:
        """A step at whose end most of the descent is gone. Slopes decide, since near the optimum
        they keep digits that values have lost."""
        if not descent < 0:
            return None
        changes = parallel.each(lambda term: term.operator.apply(dw), self.problem.terms)
        value = self.value(start)
        rounding = 1e-13 * sum(abs(local.value) for local in start.locals)
        (low, low_slope) = (0.0, descent)
        (high, high_slope) = (np.inf, np.inf)
        length = 1.0
        best = None
        for _ in range(50):
            moved = [z + length * dz for z, dz in zip(start.arguments, changes, strict=True)]
            point = self.at(start.w + length * dw, moved)
            slope = sum(float(g @ dz) for g, dz in zip(point.slopes, changes, strict=True))
            slope += self.pull * float((point.w - self.anchor) @ dw)
            if slope <= 0 or self.value(point) <= value + 1e-3 * length * descent + rounding:
                best = point if slope <= 0 or best is None else best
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
                share = min(max(low_slope / (low_slope - high_slope), 0.1), 0.7)
                length = low + (high - low) * (max(share, 0.3) if low else share)
        return best
