"""The logistic loss log(1 + e⁻ᵐ), as the cross-entropy of a sigmoid with targets 0 and 1."""

from typing import Literal

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.smooth import Curve, CurveSum, xlogx
from convexlearn.losses.binomial import BinomialLoss, shares_of
from convexlearn.losses.likelihoods import Bernoulli


class Logistic(BinomialLoss):
    """log(1 + e⁻ᵐ). The score is the log odds of the positive class. For a share y, it is
    y·log(1 + e⁻ᶻ) + (1 − y)·log(1 + eᶻ)."""

    type: Literal["logistic"] = "logistic"
    matches = "sigmoid"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(CrossEntropy(), shares_of(y), weight)

    def class_codes(self) -> tuple[float, float]:
        return -1.0, 1.0

    def log_odds(self, z: Array) -> Array:
        return z

    def likelihood(self) -> Bernoulli:
        return Bernoulli()

    def formula(self) -> str:
        return "log(1 + exp(−m))"

    def formula_of_shares(self) -> str:
        return "(log(1 + exp(z)) − y·z)"


class CrossEntropy(Curve):
    """log(1 + eᵗ) − y·t, with t = gain·z and y in [0, 1]. If `soft`, y's entropy is taken off."""

    def __init__(self, gain: float = 1.0, soft: bool = False) -> None:
        self.gain = gain
        self.soft = soft
        self.largest_curvature = gain**2 / 4

    def _entropy(self, y: Array) -> Entrywise:
        """Return what is taken off: the entropy of the targets if they are `soft`."""
        return -xlogx(y) - xlogx(1 - y) if self.soft else 0.0

    def value(self, z: Array, y: Array) -> Array:
        t = self.gain * z
        return np.log1p(np.exp(-np.abs(t))) + ((t > 0) - y) * t - self._entropy(y)

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        # Built on the smaller of the two probabilities, so that tiny slopes keep their digits.
        odds = np.exp(-self.gain * np.abs(z))
        smaller = odds / (1 + odds)
        slope = (~np.signbit(z) - y) - np.copysign(smaller, z)
        return self.gain * slope, self.gain**2 * smaller * (1 - smaller)

    def conjugate(self, a: Array, y: Array) -> Array:
        a = a / self.gain
        return xlogx(y + a) + xlogx(1 - y - a) + self._entropy(y)

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return -self.gain * y, self.gain * (1 - y)

    def epigraph(self, form: ConicForm, z: Affine, y: Array) -> Affine:
        # log(1 + eˢ) ≤ b is e⁻ᵇ + eˢ⁻ᵇ ≤ 1. Take s = ±t, whichever a good fit makes negative.
        side = np.where(y > 0.5, -1.0, 1.0)
        s = z * (self.gain * side)
        bound = form.variable(np.ones(len(y)))
        first_term = form.variable(np.ones(len(y)))
        form.exponential(-bound, first_term)
        form.exponential(s - bound, 1.0 - first_term)
        return bound - s * np.minimum(y, 1 - y) - self._entropy(y)
