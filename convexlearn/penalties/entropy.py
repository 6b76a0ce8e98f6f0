"""The regularizer of maximum entropy discrimination Markov networks (Zhu and Xing 2008): the least
relative entropy from a prior of a distribution over the weights that has the mean w.

Its conjugate is the prior's log moment-generating function, whose second derivative is the
posterior's variance. For the Laplace prior ∝ exp(−√β·|w|) that is −log(1 − a²/β).
"""

from typing import Literal

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.affine import Affine
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.smooth import Curve, CurveSum
from convexlearn.penalties.base import CoefficientSelector, Part, Regularizer, View, subscript
from convexlearn.penalties.entrywise import L2


class RelativeEntropy(Regularizer):
    """Maximum entropy discrimination's prior, which gives the weights a posterior. `gaussian` is
    `l2`. `laplace` is Σ (t − 1 − log((1 + t)/2)) at t = √(1 + βw²), which shrinks weights as `l1`
    does."""

    type: Literal["relative_entropy"] = "relative_entropy"
    prior: Literal["gaussian", "laplace"] = "gaussian"

    def _as_l2(self) -> L2:
        return L2(strength=self.strength, features=self.features)

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        columns = coefficients.select(self.features)
        if self.prior == "gaussian" or not self.strength or not len(columns):
            return self._as_l2().parts(coefficients)
        rates = np.full(len(columns) * coefficients.n_outputs, self.strength**0.5)
        return [Part(CurveSum(LaplacePrior(), rates, 1.0), View(columns))]

    def entrywise(self) -> tuple[float, float] | None:
        return self._as_l2().entrywise() if self.prior == "gaussian" else super().entrywise()

    @property
    def is_rotation_invariant(self) -> bool:
        return self.prior == "gaussian"

    def variances(self, w: Array) -> Entrywise:
        """Return the posterior variances of the weights, given their posterior mean."""
        if self.prior == "gaussian":
            return 1 / self.strength
        return 1 / LaplacePrior().derivatives(w, np.sqrt(self.strength))[1]

    def formula(self) -> str:
        if self.prior == "gaussian":
            return self._as_l2().formula()
        return (
            "Σ (t − 1 − log((1 + t)/2), at t = √(1 + "
            f"{self.strength:g}·w²)){subscript(self.features)}"
        )


class LaplacePrior(Curve):
    """The penalty on one weight z under the Laplace prior, whose rate √β is passed as y."""

    attains_minimum = True

    def value(self, z: Array, y: Array) -> Array:
        above_one = (y * z) ** 2 / (1 + np.hypot(1.0, y * z))
        return above_one - np.log1p(above_one / 2)

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        t = np.hypot(1.0, y * z)
        return y * y * z / (1 + t), y * y / (t * (1 + t))

    def conjugate(self, a: Array, y: Array) -> Array:
        return -np.log1p(-((a / y) ** 2))

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        # The domain is open; stop a rounding error short of its ends.
        return -y * (1 - 1e-15), y * (1 - 1e-15)

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        # The least of Σ (v − 1 − log v) over two numbers v that differ by yz.
        low, first, second = (form.variable(np.ones(len(y))) for _ in range(3))
        for v, cost in ((low, first), (low + z * y, second)):
            form.exponential(v - cost - 1.0, v)
        return first + second
