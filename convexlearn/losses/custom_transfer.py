"""The matching loss of a user's transfer f and potential F, with nothing else known.

F*(v) = v·z − F(z) at z = f⁻¹(v), found by bisection. The curvature is a difference quotient; it
only steers Newton's method, and the certificate does not use it.
"""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.values import invalid
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.smooth import Curve, CurveSum
from convexlearn.losses.base import Loss
from convexlearn.losses.likelihoods import Likelihood

# Scores are sought within ±2^_DOUBLINGS.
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

        An end of the range is reached where the transfer rounds to it. SciPy's `bracket_root` and
        `find_root` give the same conjugate, but their overhead doubles the time of a fit.
        """
        low = -np.ones_like(v)
        high = np.ones_like(v)
        for _ in range(_DOUBLINGS):
            too_high = self.mean(low) > v
            too_low = self.mean(high) < v
            if not (too_high.any() or too_low.any()):
                break
            low = np.where(too_high, 2 * low, low)
            high = np.where(too_low, 2 * high, high)
        for _ in range(60):
            middle = (low + high) / 2
            at_middle = self.mean(middle)
            low = np.where(at_middle <= v, middle, low)
            high = np.where(at_middle >= v, middle, high)
        return (low + high) / 2

    def dual_potential(self, v: Array) -> Array:
        """Return F*(v), the conjugate of the potential."""
        z = self.inverse(v)
        return v * z - self.potential(z)


class _MatchingCurve(Curve):
    needs = None

    def __init__(self, loss: CustomTransfer, y: Array) -> None:
        self.loss = loss
        self.at_target = loss.dual_potential(y)
        self.range = loss.target_range()

    def value(self, z: Array, y: Array) -> Array:
        return self.loss.potential(z) + self.at_target - z * y

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        f = self.loss.mean
        step = 1e-5 * (1 + np.abs(z))
        return f(z) - y, np.maximum(f(z + step) - f(z - step), 0.0) / (2 * step)

    def conjugate(self, a: Array, y: Array) -> Array:
        return self.loss.dual_potential(np.clip(a + y, *self.range)) - self.at_target

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return self.range[0] - y, self.range[1] - y

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        raise NotImplementedError("a Python transfer has no conic description")
