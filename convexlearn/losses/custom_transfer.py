"""The matching loss of a user's transfer f and potential F, with nothing else known.

F*(v) = v·z − F(z) at z = f⁻¹(v), which is found numerically. The curvature is a difference
quotient; it only steers Newton's method, and the certificate does not rest on it.
"""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.components.values import invalid
from convexlearn.functions.base import Function
from convexlearn.functions.numerical_conjugate import supremum
from convexlearn.functions.smooth import Curve, CurveSum
from convexlearn.losses.base import Loss
from convexlearn.losses.likelihoods import Likelihood

# The transfer's range is that on the scores within ±2^_DOUBLINGS.
_DOUBLINGS = 60


class CustomTransfer(Loss):
    """The matching loss of a transfer and its potential, both given as Python functions."""

    type: str = "matching"
    transfer: Callable[[Array], Array]
    potential: Callable[[Array], Array]

    def check(self) -> None:
        """Refuse a pair that, on a grid, is not an increasing function and its integral."""
        z = np.linspace(-8, 8, 161) + 0.0123
        step = 1e-5
        f = self.mean(z)
        if np.shape(f) != z.shape or not np.all(np.diff(f) >= 0) or f[0] == f[-1]:
            raise invalid(
                "The transfer must map an array of scores to finite, increasing values; "
                "otherwise its matching loss is not convex.",
                "transfer",
            )
        slope = (self.potential(z + step) - self.potential(z - step)) / (2 * step)
        if not np.allclose(slope, f, rtol=1e-5, atol=1e-7 * np.abs(f).max()):
            raise invalid("The derivative of the potential must be the transfer.", "potential")

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(_MatchingCurve(self, y), y, weight)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        average = np.array([np.average(y, weights=weight)])
        return float(self.inverse(average)[0] - np.mean(offset))

    def target_range(self) -> tuple[float, float]:
        scores = np.logspace(0, _DOUBLINGS, _DOUBLINGS + 1, base=2, dtype=np.float64)
        return float(np.nanmin(self.mean(-scores))), float(np.nanmax(self.mean(scores)))

    def class_codes(self) -> None:
        return None

    def mean(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.transfer(z)

    def likelihood(self) -> Likelihood:
        return Likelihood()

    def inverse(self, v: Array) -> Array:
        """Return scores at which the transfer is v, which must lie in `target_range`.

        An end of the range is reached where the transfer rounds to it.
        """

        def evaluate(z: Array, _: Indices) -> tuple[Array, Array, Array]:
            return self.potential(z), self.mean(z), self.curvature(z)

        found = supremum(evaluate, v.ravel(), self.target_range(), np.zeros(v.size))
        return found.score.reshape(v.shape)

    def curvature(self, z: Array) -> Array:
        """Return the transfer's slope, as a difference quotient."""
        step = 1e-5 * (1 + np.abs(z))
        return np.maximum(self.mean(z + step) - self.mean(z - step), 0.0) / (2 * step)

    def dual_potential(self, v: Array) -> Array:
        """Return F*(v), the conjugate of the potential."""
        z = self.inverse(v)
        return v * z - self.potential(z)


class _MatchingCurve(Curve):
    """F(z) + F*(y) − z·y. Any part of the targets that it is built for may be asked about."""

    needs = None

    def __init__(self, loss: CustomTransfer, y: Array) -> None:
        self.loss = loss
        self.targets = np.unique(y)
        self.at_targets = loss.dual_potential(self.targets)
        self.range = loss.target_range()

    def value(self, z: Array, y: Array) -> Array:
        at_target = self.at_targets[np.searchsorted(self.targets, y)]
        return self.loss.potential(z) + at_target - z * y

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        return self.loss.mean(z) - y, self.loss.curvature(z)

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return self.range[0] - y, self.range[1] - y
