"""The exponential loss e⁻ᵐ, whose conjugate is v·log v − v at v = −y·a ≥ 0."""

from typing import Literal

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.smooth import Curve, CurveSum, log_total, xlogx
from convexlearn.losses.base import MarginLoss


class Exponential(MarginLoss):
    """e⁻ᵐ, the loss that AdaBoost minimises."""

    type: Literal["exponential"] = "exponential"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(_ExponentialCurve(), y, weight)

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        offset = np.broadcast_to(offset, len(y))
        positive = log_total(weight[y == 1], -offset[y == 1])
        negative = log_total(weight[y == -1], offset[y == -1])
        return (positive - negative) / 2

    def formula(self) -> str:
        return "exp(−m)"


class _ExponentialCurve(Curve):
    def value(self, z: Array, y: Array) -> Array:
        return np.exp(-y * z)

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        value = self.value(z, y)
        return -y * value, value

    def conjugate(self, a: Array, y: Array) -> Array:
        return xlogx(-y * a) + y * a

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return np.where(y > 0, -np.inf, 0.0), np.where(y > 0, 0.0, np.inf)

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        t = form.variable(np.ones(len(y)))
        form.exponential(z * -y, t)
        return t
