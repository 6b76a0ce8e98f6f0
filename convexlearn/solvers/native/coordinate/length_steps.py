"""Longer steps for the loss β‖z‖, which along z has less curvature than the parabola above it.

Each model is a least squares under the penalty times ‖z‖/β. While the face stays the same, the
minimisers of two models lie on one line with the optimum, and a search along it finds that.
"""

import math
from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.base import Function
from convexlearn.problem.groupwise import Groupwise
from convexlearn.solvers.native.coordinate.step import Step

# The search goes at most this many times as far as the two minimisers are apart.
_FURTHEST = 10.0


class LengthSteps:
    """The steps of one solve, on one working set and under one penalty."""

    def __init__(
        self, loss: Function, penalty: Groupwise, change: Callable[[Array, Array], list[Array]]
    ) -> None:
        """`change` tells how changes in X and in the free coefficients change z."""
        self._loss = loss
        self._change = change
        self._penalty = penalty
        # The latest model's minimiser: its X, its free coefficients and its z.
        self._latest: tuple[Array, Array, Array] | None = None

    def extended(self, X: Array, free: Array, z: Array, step: Step) -> Step:
        """Return the step from X, or a better one on the line through the last two minimisers.

        `free` is the free column's coefficient at X.
        """
        penalty = self._penalty
        (dz,) = step.dz or self._change(step.X - X, step.on_free)
        plain = step._replace(dz=[dz])
        earlier = self._latest
        self._latest = latest = step.X, free + step.on_free, z + dz
        if earlier is None:
            return plain
        in_x, in_free, in_z = (new - old for new, old in zip(latest, earlier, strict=True))
        loss = self._loss.value(latest[2])
        value = penalty.value(step.X)
        rise = (penalty.value(step.X + 0.01 * in_x * (step.X != 0)) - value) / 0.01
        length = _least_along(latest[2], in_z, rise / (loss + 1e-300))
        further = step.X + length * in_x
        further = np.clip(further * (further * step.X > 0), penalty.lower, penalty.upper)
        on_free = step.on_free + length * in_free
        (dz,) = self._change(further - X, on_free)
        if self._loss.value(z + dz) + penalty.value(further) < loss + value:
            return step._replace(X=further, on_free=on_free, dz=[dz])
        return plain


def _least_along(z: Array, direction: Array, rise: float) -> float:
    """Return the t at which ‖z + t·direction‖/‖z‖ + rise·t is least, or zero if there is none."""
    squares = float(z @ z)
    across = float(z @ direction)
    of_direction = float(direction @ direction)
    slope = rise * math.sqrt(squares)
    if not of_direction > slope**2:
        return 0.0
    aside = max(squares * of_direction - across**2, 0.0) / (of_direction - slope**2)
    return float(np.clip(-(across + slope * math.sqrt(aside)) / of_direction, -1.0, _FURTHEST))
