"""The expectile loss: squared error that weighs the two signs of the residual differently."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.values import Fraction
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.functions.smooth import Curve, CurveSum
from convexlearn.losses.base import ResidualLoss, starting_constant
from convexlearn.losses.likelihoods import Gaussian, Likelihood
from convexlearn.losses.squared import Squared


class Expectile(ResidualLoss):
    """τr² where r < 0, and else (1 − τ)r², whose minimiser is the expectile `tau` of the target."""

    type: Literal["expectile"] = "expectile"
    tau: Fraction = 0.5
    positional = ("tau",)

    @classmethod
    def other_meaning_of_list(cls, key: str, given: Mapping[str, Any]) -> str | None:
        return "For several expectiles, fit each on its own." if key == "tau" else None

    def function(self, y: Array, weight: Entrywise) -> Function:
        if self.tau == 0.5:
            return Squared().function(y, weight)
        return CurveSum(_ExpectileCurve(self.tau), y, weight)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        return starting_constant(y - offset, weight, self.tau)

    def likelihood(self) -> Likelihood | None:
        return Gaussian() if self.tau == 0.5 else super().likelihood()

    def formula(self) -> str:
        return f"({self.tau:g}·r² if r < 0, else {1 - self.tau:g}·r²)"


class _ExpectileCurve(Curve):
    """It is no `Piecewise`, since the dual solvers take the two sides of one to be curved alike."""

    needs = frozenset({"quadratic"})
    attains_minimum = True
    twice_differentiable = False

    def __init__(self, tau: float) -> None:
        self.tau = tau
        self.largest_curvature = 2 * max(tau, 1 - tau)

    def _factor(self, r: Array) -> Array:
        return np.where(r < 0, self.tau, 1 - self.tau)

    def value(self, z: Array, y: Array) -> Array:
        return self._factor(z) * z * z

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        curvature = 2 * self._factor(z)
        return curvature * z, curvature

    def conjugate(self, a: Array, y: Array) -> Array:
        return a * a / (4 * self._factor(a))

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return -np.inf, np.inf

    def describe(self, form: ConicForm, z: Affine, y: Array, weight: Entrywise) -> None:
        above = Piece(lower=0.0, softness=0.5 / (1 - self.tau))
        below = Piece(lower=0.0, softness=0.5 / self.tau, sign=-1.0)
        Piecewise(above, below, weight=weight).describe(form, z)
