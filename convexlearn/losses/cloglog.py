"""The complementary log-log link: the probability of a success is 1 − e⁻ʰ, with the hazard h = eᶻ.

A failure costs h. A success costs −log(1 − e⁻ʰ), whose slope is −q with q = h/(eʰ − 1), and whose
curvature is q·(q + h − 1).
"""

import math
from typing import Literal

import numpy as np

from convexlearn.arrays import Array, Entrywise, Mask
from convexlearn.functions.base import Function
from convexlearn.functions.smooth import CurveSum
from convexlearn.losses.binomial import BinomialCurve, BinomialLoss, shares_of
from convexlearn.losses.likelihoods import Bernoulli

# Between these scores neither the hazard nor its exponential leaves floating point.
_LOWEST = -700.0
_HIGHEST = math.log(709.0)
# Below this hazard q + h − 1 has cancelled to fewer digits than its series gives.
_SMALL_HAZARD = 1e-2


class Cloglog(BinomialLoss):
    """−y·log P − (1 − y)·log(1 − P) with P = 1 − exp(−eᶻ), for two classes or shares. The score is
    the logarithm of a hazard."""

    type: Literal["cloglog"] = "cloglog"
    threshold = math.log(math.log(2))

    def function(self, y: Array, weight: Entrywise) -> Function:
        return CurveSum(_CloglogCurve(), shares_of(y), weight)

    def likelihood(self) -> Bernoulli:
        return _CloglogTrial()

    def formula(self) -> str:
        return "(−y·log(1 − exp(−exp(z))) + (1 − y)·exp(z))"


class _CloglogTrial(Bernoulli):
    is_canonical = False

    def log_odds(self, z: Array) -> Array:
        return np.exp(np.minimum(z, -_LOWEST)) - _cost_of_success(z)

    def score_of(self, successes: float, failures: float) -> float:
        return math.log(math.log1p(successes / failures))

    def information(self, z: Array) -> Array:
        hazard = _hazard(z)
        return hazard * (hazard / np.expm1(hazard))

    def mean_skew(self, z: Array) -> Array:
        return 1 - _hazard(z)


def _hazard(z: Array) -> Array:
    return np.exp(np.clip(z, _LOWEST, _HIGHEST))


def _cost_of_success(z: Array) -> Array:
    """Return −log(1 − e⁻ʰ), as log(1 + 1/(eʰ − 1)), which keeps its digits in both tails."""
    return np.log1p((z < _HIGHEST) / np.expm1(_hazard(z))) + np.maximum(_LOWEST - z, 0.0)


class _CloglogCurve(BinomialCurve):
    def cost(self, z: Array, is_success: Mask) -> Array:
        return np.where(is_success, _cost_of_success(z), np.exp(z))

    def cost_derivatives(self, z: Array, is_success: Mask) -> tuple[Array, Array]:
        h = _hazard(z)
        q = h * (z < _HIGHEST) / np.expm1(h)
        excess = np.where(h < _SMALL_HAZARD, h * (1 / 2 + h * (1 / 12 - h * h / 720)), q + h - 1)
        with np.errstate(over="ignore"):
            of_failure = np.exp(z)
        return np.where(is_success, -q, of_failure), np.where(is_success, q * excess, of_failure)

    def slopes(self, y: Array) -> tuple[Entrywise, Entrywise]:
        return -y, np.where(y < 1, np.inf, 0.0)
