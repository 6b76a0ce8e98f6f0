"""Probit regression: the probability of a success is Φ(z), the normal distribution function.

A success costs −log Φ(m) at m = z, and a failure at m = −z. The slope in m is −λ(m), with the
inverse Mills ratio λ = φ/Φ, and the curvature is λ·(λ + m), which lies between zero and one.
"""

import math
from typing import Literal

import numpy as np

from convexlearn.arrays import Array, Entrywise, Mask
from convexlearn.functions.base import Function
from convexlearn.functions.smooth import CurveSum
from convexlearn.losses.binomial import BinomialCurve, BinomialLoss, shares_of
from convexlearn.losses.likelihoods import Bernoulli, standard_quantile

# Below this margin λ + m has cancelled to fewer digits than its asymptotic series gives.
_FAR_WRONG = -100.0


class Probit(BinomialLoss):
    """−y·log P − (1 − y)·log(1 − P) with P = Φ(z), for two classes or shares."""

    type: Literal["probit"] = "probit"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(_ProbitCurve(), shares_of(y), weight)

    def likelihood(self) -> Bernoulli:
        return _ProbitTrial()

    def formula(self) -> str:
        return "(−y·log Φ(z) − (1 − y)·log(1 − Φ(z)))"


class _ProbitTrial(Bernoulli):
    is_canonical = False

    def log_odds(self, z: Array) -> Array:
        from scipy.special import log_ndtr

        return log_ndtr(z) - log_ndtr(-z)

    def score_of(self, successes: float, failures: float) -> float:
        rarer = standard_quantile(min(successes, failures) / (successes + failures))
        return rarer if successes < failures else -rarer

    def information(self, z: Array) -> Array:
        return _mills_ratio(z) * _mills_ratio(-z)

    def mean_skew(self, z: Array) -> Array:
        return -z


def _mills_ratio(m: Array) -> Array:
    """Return φ(m)/Φ(m), which neither tail makes 0/0."""
    from scipy.special import erfcx

    return math.sqrt(2 / math.pi) / erfcx(m * -math.sqrt(0.5))


class _ProbitCurve(BinomialCurve):
    largest_curvature = 1.0

    def cost(self, z: Array, is_success: Mask) -> Array:
        from scipy.special import log_ndtr

        return -log_ndtr(z * (2.0 * is_success - 1))

    def cost_derivatives(self, z: Array, is_success: Mask) -> tuple[Array, Array]:
        sign = 2.0 * is_success - 1
        m = sign * z
        ratio = _mills_ratio(m)
        curvature = ratio * (ratio + m)
        if (is_far := m < _FAR_WRONG).any():
            x = m[is_far] ** -2.0
            curvature[is_far] = 1 - x * (1 - x * (6 - 50 * x))
        return -sign * ratio, curvature

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return np.where(y > 0, -np.inf, 0.0), np.where(y < 1, np.inf, 0.0)
