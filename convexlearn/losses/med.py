"""Maximum entropy discrimination: with u = c(1 − m), u − 1 − log u if u > 1, else 0.

Its conjugate at v = −y·a in [0, c) is −v − log(1 − v/c).
"""

from typing import Literal

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.values import Positive
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function, SeparableConjugate
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.smooth import Curve, CurveSum
from convexlearn.losses.base import MarginLoss


class MED(MarginLoss):
    """With u = c(1 − m): u − 1 − log u if u > 1, else 0. Maximum entropy discrimination. It
    learns only for c > 1. With `l2` it has a posterior over the weights."""

    type: Literal["med"] = "med"
    c: Positive = 1.0
    positional = ("c",)
    has_posterior = True

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(_MEDCurve(self.c), y, weight)

    def cautions(self) -> list[str]:
        if self.c > 1:
            return []
        return [
            f"The med loss has c = {self.c:g}, so zero coefficients already have no loss. "
            "Raise `c` above 1, say to 5."
        ]

    def formula(self) -> str:
        return f"(u − 1 − log u, at u = max(1, {self.c:g}·(1 − m)))"


class _MEDCurve(Curve):
    attains_minimum = True
    twice_differentiable = False

    def __init__(self, c: float) -> None:
        self.c = c

    def _above_one(self, z: Array, y: Array) -> Array:
        """Return max(u − 1, 0)."""
        return np.maximum(self.c - 1 - self.c * y * z, 0.0)

    def value(self, z: Array, y: Array) -> Array:
        above = self._above_one(z, y)
        return above - np.log1p(above)

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        above = self._above_one(z, y)
        ratio = self.c / (1 + above)
        return -y * above * ratio, (above > 0) * ratio**2

    def conjugate(self, a: Array, y: Array) -> Array:
        return y * a - np.log1p(y * a / self.c)

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        # The domain is open at c; stop a rounding error short of it.
        end = -y * self.c * (1 - 1e-15)
        return np.minimum(end, 0.0), np.maximum(end, 0.0)

    def separable_conjugate(self, y: Array) -> SeparableConjugate:
        return SeparableConjugate(*self.slopes(y), below=y, above=y, barrier=1.0)

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        # The loss is the least v − 1 − log v over v ≥ u.
        v = form.variable(np.ones(len(y)))
        loss = form.variable(np.ones(len(y)))
        form.nonnegative(v + z * (self.c * y) - self.c)
        form.exponential(v - loss - 1.0, v)
        return loss
