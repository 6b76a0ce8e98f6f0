"""A smooth loss whose mathematics a plug-in supplies in numpy.

The certificate rests on them, so the formulas are checked against each other first.
"""

from abc import abstractmethod

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.plugins import plugin_errors
from convexlearn.functions.base import Function
from convexlearn.functions.smooth import Curve, CurveSum
from convexlearn.losses.base import Loss, residual_unit

_CHECKED_ROWS = 16


class SuppliedLoss(Loss):
    """A smooth loss ℓ(z, y) ≥ 0 whose methods work entry by entry."""

    @abstractmethod
    def value(self, z: Array, y: Array) -> Array:
        """Return ℓ(z, y)."""

    @abstractmethod
    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        """Return the slope and the curvature in z."""

    def conjugate(self, a: Array, y: Array) -> Array:
        """Return the supremum over z of a·z − ℓ(z, y), for a within `slopes(y)`.

        By default it is bounded numerically. A closed form is faster.
        """
        return Curve.conjugate(_SuppliedCurve(self), a, y)

    @abstractmethod
    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        """Return the ends of the least interval that the slope lies in."""

    def function(self, y: Array, weight: Entrywise) -> Function:
        with plugin_errors("loss", self.type), np.errstate(all="ignore"):
            self._check(y[:: max(len(y) // _CHECKED_ROWS, 1)])
        return CurveSum(_SuppliedCurve(self), y, weight)

    def _check(self, targets: Array) -> None:
        """Raise ValueError if the formulas disagree on some scores around these targets."""
        offsets = np.array([-2.9, -1.3, -0.41, 0.07, 0.67, 2.3])
        y = np.repeat(targets, len(offsets))
        z = np.tile(offsets, len(targets))
        if self._aims_at_target(targets):
            z += y
        step = 1e-5 + 1e-9 * np.abs(z)
        value = self.value(z, y)
        slope, curvature = self.derivatives(z, y)
        if any(np.shape(each) != z.shape for each in (value, slope, curvature)):
            raise ValueError("`value` and `derivatives` must give a number for each row")
        quotient = (self.value(z + step, y) - self.value(z - step, y)) / (2 * step)
        steepest = np.abs(slope).max()
        lower, upper = self.slopes(y)
        size = np.abs(slope * z) + np.abs(value) + 1e-3 * np.abs(value).max()
        dual = self.conjugate(np.clip(slope, lower, upper), y)
        tolerance = 1e-4 * steepest + 1e-14 * np.abs(value) / step
        for holds, fault in (
            (value >= -1e-12 * size, "its `value` is negative; add a constant"),
            (
                np.abs(quotient - slope) <= tolerance,
                "its slope is not the derivative of its `value`",
            ),
            (curvature >= 0, "its curvature is negative, so it is not convex"),
            (
                np.abs(np.clip(slope, lower, upper) - slope) <= tolerance,
                "a slope is outside `slopes`",
            ),
            (np.abs(value + dual - slope * z) <= 1e-8 * size, "`conjugate` is not its conjugate"),
        ):
            if not np.all(holds):
                row = int(np.argmin(holds))
                raise ValueError(f"at z = {z[row]:g} and y = {y[row]:g}, {fault}")

    def _aims_at_target(self, y: Array) -> bool:
        """Return whether z = y is best, so that scores are in the target's units."""
        with plugin_errors("loss", self.type), np.errstate(all="ignore"):
            return not self.classifies and not np.any(self.derivatives(y, y)[0])

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        best_scores = y if self._aims_at_target(y) else 0.0
        return float(np.median(best_scores - offset))

    def unit(self, z: Array, y: Array) -> float:
        return residual_unit(z - y, y) if self._aims_at_target(y) else 1.0

    def formula(self) -> str:
        return f"{self.type}(z, y)"


class _SuppliedCurve(Curve):
    needs = None

    def __init__(self, loss: SuppliedLoss) -> None:
        self.loss = loss

    def value(self, z: Array, y: Array) -> Array:
        with plugin_errors("loss", self.loss.type):
            return self.loss.value(z, y)

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        with plugin_errors("loss", self.loss.type):
            return self.loss.derivatives(z, y)

    def conjugate(self, a: Array, y: Array) -> Array:
        with plugin_errors("loss", self.loss.type):
            return self.loss.conjugate(a, y)

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        with plugin_errors("loss", self.loss.type):
            return self.loss.slopes(y)

    def score_near(self, a: Array, y: Array) -> Array:
        return y if self.loss._aims_at_target(y[:_CHECKED_ROWS]) else np.zeros(len(a))
