"""Tweedie regression with a log link, for amounts that may be zero, such as the cost of claims.

With t = z − log y, a = 2 − p and b = p − 1, half the deviance is

    yᵃ·((eᵃᵗ − 1)/a + (e⁻ᵇᵗ − 1)/b),      or eᵃᶻ/a where y = 0.

The factor yᵃ joins the row's weight, so the curve knows only whether y is positive.
"""

from typing import Literal

import numpy as np
from pydantic import field_validator

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.components.values import Number, invalid
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.smooth import Curve, CurveSum, log_total, xlogx
from convexlearn.losses.likelihoods import Likelihood
from convexlearn.losses.log_link import Gamma, LogLink, Poisson
from convexlearn.losses.tweedie_law import TweedieLaw


class Tweedie(LogLink):
    """y^(2−p)/((1−p)(2−p)) − y·μ^(1−p)/(1−p) + μ^(2−p)/(2−p), with p the `power`. The prediction
    is μ = eᶻ. The powers 1 and 2 are `poisson` and `gamma`."""

    type: Literal["tweedie"] = "tweedie"
    power: Number = 1.5
    positional = ("power",)

    @field_validator("power")
    @classmethod
    def _convex(cls, power: float) -> float:
        if not 1 <= power <= 2:
            nearest = "2, `gamma`" if power > 2 else "1, `poisson`"
            also = " For the power 0 with no link, use `squared`." if power == 0 else ""
            raise invalid(
                f"With a log link the Tweedie loss is not convex for the power {power:g}, only "
                f"from 1 to 2. The nearest convex choice is {nearest}.{also}"
            )
        return power

    @property
    def _limit(self) -> LogLink | None:
        """The loss that this one is at either end of the powers."""
        if self.power == 1:
            return Poisson()
        return Gamma() if self.power == 2 else None

    def function(self, y: Array, weight: Entrywise) -> Function:
        if limit := self._limit:
            return limit.function(y, weight)
        positive = np.nonzero(y > 0)
        scaled = np.full(y.shape, weight, float)
        scaled[positive] *= y[positive] ** (2 - self.power)
        return CurveSum(_TweedieCurve(self.power), np.sign(y), scaled)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        observed = log_total(weight * y if y.any() else weight, (1 - self.power) * offset)
        return observed - log_total(weight, (2 - self.power) * offset)

    def target_range(self) -> tuple[float, float]:
        return (self._limit or Poisson()).target_range()

    def likelihood(self) -> Likelihood | None:
        return limit.likelihood() if (limit := self._limit) else TweedieLaw(power=self.power)

    def formula(self) -> str:
        if limit := self._limit:
            return limit.formula()
        a = 2 - self.power
        b = self.power - 1
        return f"(exp({a:g}·z)/{a:g} + y·exp(−{b:g}·z)/{b:g} − y^{a:g}/{a * b:g})"


class _TweedieCurve(Curve):
    """(eᵃᵗ − 1)/a + (e⁻ᵇᵗ − 1)/b where y is one, and eᵃᵗ/a where it is zero."""

    def __init__(self, power: float) -> None:
        self.a = 2 - power
        self.b = power - 1

    def value(self, z: Array, y: Array) -> Array:
        value, positive, t = self._rising(z, y)
        value /= self.a
        value[positive] = np.expm1(self.a * t) / self.a + np.expm1(-self.b * t) / self.b
        return value

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        slope, positive, t = self._rising(z, y)
        curvature = self.a * slope
        falling = np.exp(-self.b * t)
        slope[positive] -= falling
        curvature[positive] += self.b * falling
        return slope, curvature

    def _rising(self, z: Array, y: Array) -> tuple[Array, tuple[Indices, ...], Array]:
        """Return eᵃᵗ, and the places and scores of the positive targets, which are often few."""
        if z.shape != y.shape:
            z, y = np.broadcast_arrays(z, y)
        positive = np.nonzero(y > 0)
        rising = self.a * z
        return np.exp(rising, out=rising), positive, z[positive]

    def conjugate(self, a: Array, y: Array) -> Array:
        conjugate = (xlogx(a) - a) / self.a
        is_positive = y > 0
        conjugate[is_positive] = super().conjugate(a[is_positive], y[is_positive])
        return conjugate

    def score_near(self, a: Array, y: Array) -> Array:
        # The slope is 2·sinh(t/2) at the power 1.5, and agrees with that near zero at any other.
        return 2 * np.arcsinh(a / 2)

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return np.where(y > 0, -np.inf, 0.0), np.inf

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        # Each variable is an exponential less its tangent at zero. The tangents cancel.
        rising = form.variable(np.ones(len(y)))
        form.exponential(z * self.a, rising * self.a + (z * self.a + 1.0) * y)
        positive = np.flatnonzero(y)
        if not len(positive):
            return rising
        t = z.take(positive) * -self.b
        falling = form.variable(np.ones(len(positive)))
        form.exponential(t, falling * self.b + t + 1.0)
        return rising + falling.placed(positive, len(y))
