"""What `logistic`, `probit` and `cloglog` have in common:  −y·log P − (1 − y)·log(1 − P).

P is the probability that the link gives the score. The target y is a class, or the share of a
row's trials that succeeded. With the trials as its weight, a row of shares then costs exactly what
its trials would as rows of their own.
"""

from abc import abstractmethod

import numpy as np

from convexlearn.arrays import Array, Entrywise, Mask
from convexlearn.functions.smooth import Curve, xlogx
from convexlearn.losses.base import Loss
from convexlearn.losses.likelihoods import Bernoulli


class BinomialLoss(Loss):
    """The negative log likelihood of two classes, or of shares. It predicts the probability."""

    classifies = True
    takes_shares = True

    @abstractmethod
    def likelihood(self) -> Bernoulli:
        """Return the distribution of one trial, which knows the link."""

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        return average_score(self.likelihood(), shares_of(y), weight) - float(np.mean(offset))

    def target_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    def class_codes(self) -> tuple[float, float]:
        return 0.0, 1.0

    def saturated(self, y: Array) -> Array:
        share = shares_of(y)
        return -xlogx(share) - xlogx(1 - share)

    def mean(self, z: Array) -> Array:
        return self.likelihood().mean(z)

    def log_odds(self, z: Array) -> Array:
        return self.likelihood().log_odds(z)


def shares_of(y: Array) -> Array:
    """Return targets as shares. The code of the negative class may be −1."""
    return np.maximum(y, 0.0)


def average_score(trial: Bernoulli, shares: Array, weight: Array) -> float:
    """Return the score of the weighted mean of these shares, or zero if that score is infinite."""
    successes = float(weight @ shares)
    failures = float(weight @ (1 - shares))
    return trial.score_of(successes, failures) if successes > 0 and failures > 0 else 0.0


class BinomialCurve(Curve):
    """y·s(z) + (1 − y)·f(z), where s is the cost of a success and f that of a failure."""

    needs = None

    @abstractmethod
    def cost(self, z: Array, is_success: Mask) -> Array:
        """Return s(z) or f(z) for each entry."""

    @abstractmethod
    def cost_derivatives(self, z: Array, is_success: Mask) -> tuple[Array, Array]:
        """Return the slope and the curvature of `cost`."""

    # Each entry is evaluated for its commoner outcome, and only a share for the other as well.

    def value(self, z: Array, y: Array) -> Array:
        z, y = np.broadcast_arrays(z, y)
        value = self.cost(z, y > 0.5)
        if (mixed := (y > 0) & (y < 1)).any():
            rarer = np.minimum(y, 1 - y)[mixed]
            value[mixed] = (1 - rarer) * value[mixed] + rarer * self.cost(z[mixed], y[mixed] <= 0.5)
        return value

    def derivatives(self, z: Array, y: Array) -> tuple[Array, Array]:
        z, y = np.broadcast_arrays(z, y)
        both = self.cost_derivatives(z, y > 0.5)
        if (mixed := (y > 0) & (y < 1)).any():
            rarer = np.minimum(y, 1 - y)[mixed]
            of_rarer = self.cost_derivatives(z[mixed], y[mixed] <= 0.5)
            for whole, part in zip(both, of_rarer, strict=True):
                whole[mixed] = (1 - rarer) * whole[mixed] + rarer * part
        return both
