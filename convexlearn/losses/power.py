"""The power loss |r|ᵖ/p, whose conjugate is |a|^q/q with 1/p + 1/q = 1."""

from typing import Literal

import numpy as np
from pydantic import field_validator

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.values import Number, invalid
from convexlearn.errors import DataError
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.smooth import Curve, CurveSum
from convexlearn.losses.base import ResidualLoss
from convexlearn.losses.likelihoods import Gaussian, Likelihood
from convexlearn.losses.pinball import Absolute
from convexlearn.losses.squared import Squared


class Power(ResidualLoss):
    """|r|ᵖ/p, for p ≥ 1."""

    type: Literal["power"] = "power"
    p: Number
    positional = ("p",)

    @field_validator("p")
    @classmethod
    def _convex(cls, p: float) -> float:
        if p < 1:
            raise invalid(
                f"|r|^p is not convex for p = {p:g}: it has a local minimum wherever the fit "
                "passes through enough points. The nearest convex choice is p = 1, `absolute`."
            )
        return p

    def function(self, y: Array, weight: Entrywise) -> Function:
        if self.p == 1:
            return Absolute().function(y, weight)
        if self.p == 2:
            return Squared().function(y, weight)
        return CurveSum(_PowerCurve(self.p), y, weight)

    def unit(self, z: Array, y: Array) -> float:
        unit = super().unit(z, y)
        if abs(self.p * np.log10(unit)) > 200:
            raise DataError(
                f"Residuals near {unit:.2g} to the power {self.p:g} are beyond floating point. "
                "Change the target's units, or use the loss `minimax`."
            )
        return unit

    def likelihood(self) -> Likelihood | None:
        return Gaussian() if self.p == 2 else super().likelihood()

    def formula(self) -> str:
        return f"|r|^{self.p:g} / {self.p:g}"


class _PowerCurve(Curve):
    needs = frozenset({"power"})
    attains_minimum = True

    def __init__(self, p: float) -> None:
        self.p = p
        self.exponent = 1 / p
        self.twice_differentiable = p >= 2

    def value(self, z: Array, y: Array) -> Array:
        return np.abs(z) ** self.p / self.p

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        size = np.abs(z)
        # Below p = 2 the curvature at zero is infinite; it is taken a rounding error away.
        floored = np.maximum(size, 1e-14 * size.max() or 1.0)
        return np.sign(z) * size ** (self.p - 1), (self.p - 1) * floored ** (self.p - 2)

    def conjugate(self, a: Array, y: Array) -> Array:
        q = self.p / (self.p - 1)
        return np.abs(a) ** q / q

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return -np.inf, np.inf

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        unit = z.magnitude()
        t = form.variable(unit)
        form.power(t, Affine.of_constants(unit), z, 1 / self.p)
        return t * (unit ** (self.p - 1) / self.p)
