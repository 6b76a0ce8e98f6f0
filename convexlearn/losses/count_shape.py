"""The maximum likelihood estimate of the negative binomial's θ, for counts of known means μ.

With d = (y − μ)/(μ + θ) and D(x) = ψ(x) − log x, a count's log likelihood has the slope
log(1 + d) − d + D(y + θ) − D(θ) in θ. Written so, it keeps its digits as θ grows.
"""

import math

import numpy as np

from convexlearn.arrays import Array
from convexlearn.losses.likelihoods import clipped_exp

LEAST_THETA = 1e-12
LARGEST_THETA = 1e12
# At this many times the largest count, θ leaves every variance Poisson's to as many digits.
_AS_POISSON = 1e6
# Beyond this θ, the series of D is accurate to rounding, and the difference of two ψ is not.
_SERIES_FROM = 500.0


class CountShape:
    """Some weighted counts, whose θ is sought at one set of scores after another."""

    def __init__(self, y: Array, weight: Array) -> None:
        self._y = y
        self._weight = weight
        self._counts, codes = np.unique(y, return_inverse=True)
        self._totals = np.bincount(codes, weight)
        digits = math.ceil(math.log10(_AS_POISSON * max(self._counts[-1], 1.0)))
        self._largest = min(10.0**digits, LARGEST_THETA)

    def likeliest(self, scores: Array, start: float) -> float:
        """Return the nearest θ uphill of `start` at which the likelihood peaks, or else a limit."""
        from scipy.optimize import brentq

        mean = clipped_exp(scores)

        def slope(log_theta: float) -> float:
            return self._slope(math.exp(log_theta), mean)

        here = math.log(start)
        is_rising = slope(here) > 0
        limit = self._largest if is_rising else LEAST_THETA
        step = 0.1
        while (room := math.log(limit) - here) * (1 if is_rising else -1) > 0:
            there = here + math.copysign(step, room) if step < abs(room) else math.log(limit)
            if (slope(there) > 0) != is_rising:
                root = math.exp(brentq(slope, here, there, xtol=1e-11))
                return min(max(root, LEAST_THETA), self._largest)
            here = there
            step *= 3
        return limit

    def _slope(self, theta: float, mean: Array) -> float:
        """Return the slope of the log likelihood in θ."""
        from scipy.special import digamma

        d = (self._y - mean) / (mean + theta)
        logs = np.log1p(np.maximum(d, -0.5))
        is_far_below = d < -0.5
        logs[is_far_below] = np.log((self._y[is_far_below] + theta) / (mean[is_far_below] + theta))
        shifted = self._counts + theta
        if theta < _SERIES_FROM:
            differences = digamma(shifted) - digamma(theta) - np.log1p(self._counts / theta)
        else:
            differences = self._counts / (2 * theta * shifted)
            differences *= 1 + (1 / theta + 1 / shifted) / 6
            differences -= (theta**-4 - shifted**-4) / 120
        return float(self._weight @ (logs - d) + self._totals @ differences)

    def cautions(self, theta: float) -> list[str]:
        """Return warnings about this estimate."""
        warnings = []
        if theta >= self._largest:
            warnings.append(
                "The counts are not overdispersed: they vary no more around this fit than "
                "Poisson's would, so the likelihood rises with theta for ever. It is left at "
                f"{theta:g}, where the fit is Poisson's. Use the loss `poisson`, or if the fit "
                "follows the noise, a stronger regularizer."
            )
        if (self._counts % 1).any():
            warnings.append(
                "Some targets are not whole numbers, and theta is estimated as if they were "
                "counts. For rates, fit the counts with `data.exposure`; for amounts use `tweedie`."
            )
        return warnings
