"""The distribution of an outcome y given its score z, for a loss that is a negative log
likelihood:  p(y | z) ∝ exp(−loss(z, y)/noise)."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.smooth import sigmoid, xlogx


@dataclass(frozen=True)
class Likelihood:
    """A likelihood. Only a `Law` is also known as a distribution of real outcomes."""

    noise: float = 1.0

    name: ClassVar[str] = "matching"
    # Whether `noise` is a parameter. Otherwise it is one, unless the outcomes are overdispersed.
    has_noise: ClassVar[bool] = False
    is_exponential: ClassVar[bool] = True
    # Whether the loss's curvature is the same for every y, and so is Fisher's information.
    is_canonical: ClassVar[bool] = True
    of_classes: ClassVar[bool] = False

    def at(self, noise: float) -> Self:
        """Return the same likelihood with this noise."""
        return replace(self, noise=noise)

    def spread(self, z: Array) -> Array:
        """Return what the standard deviation is proportional to, at these scores."""
        return np.ones_like(z)

    # What a link that is not canonical has to say. These defaults are the gamma's, with a log link.

    def information(self, z: Array) -> Array:
        """Return the loss's expected curvature at these scores, which is Fisher's information."""
        return np.ones_like(z)

    def mean_skew(self, z: Array) -> Array:
        """Return μ″/μ′, of the mean μ as a function of the score."""
        return np.ones_like(z)


class Categorical(Likelihood):
    """The distribution of one class among several."""

    name = "categorical"
    of_classes = True


class Law(Likelihood, ABC):
    """A likelihood whose distribution of a real outcome is known, given the score z."""

    @abstractmethod
    def mean(self, z: Array) -> Array:
        """Return the outcome's mean."""

    @abstractmethod
    def cdf(self, y: Array, z: Array) -> Array:
        """Return the probability of an outcome of at most y."""

    @abstractmethod
    def quantile(self, q: float, z: Array) -> Array:
        """Return the least outcome whose cumulative probability reaches q."""

    @abstractmethod
    def entropy(self, z: Array) -> Array:
        """Return the outcome's entropy in nats."""

    def std(self, z: Array) -> Array:
        return math.sqrt(self.noise) * self.spread(z)

    def median(self, z: Array) -> Array:
        return self.quantile(0.5, z)

    def mode(self, z: Array) -> Array:
        return z

    def estimate(self, y: Array, z: Array, weight: Array, freedom: float) -> float:
        """Return Pearson's estimate of the noise, given the residual degrees of freedom."""
        return float(weight @ ((y - self.mean(z)) / self.spread(z)) ** 2 / freedom)

    def mixed_quantile(self, q: float, nodes: Array, probabilities: Array) -> Array:
        """Return a mixture's quantile: each row's score is one of its `nodes`, with these
        probabilities."""
        return self.scaled_quantile(q, nodes, probabilities, None)

    def scaled_quantile(
        self, q: float, nodes: Array, probabilities: Array, scale: Array | None
    ) -> Array:
        """Return `mixed_quantile`, with each row's deviations from the mean times its `scale`."""
        node_quantiles = self.quantile(q, nodes)
        means = self.mean(nodes)
        if scale is not None:
            node_quantiles = means + (node_quantiles - means) * scale[:, None]
        if nodes.shape[1] == 1:
            return node_quantiles[:, 0]
        from scipy.optimize.elementwise import find_root

        def surplus(y: Array, row_numbers: Array) -> Array:
            rows = row_numbers.astype(np.intp)
            y = y[:, None]
            if scale is not None:
                y = means[rows] + (y - means[rows]) / scale[rows, None]
            return self.cdf(y, nodes[rows]) @ probabilities - q

        low = node_quantiles.min(axis=1)
        high = node_quantiles.max(axis=1)
        root = find_root(
            surplus,
            (low, high),
            args=(np.arange(len(nodes)),),
            tolerances={"fatol": 1e-6 * min(q, 1 - q)},
            maxiter=200,
        )
        return np.where(np.isfinite(root.x), root.x, low if q < 0.5 else high)


class Gaussian(Law):
    """The normal distribution of mean z and variance `noise`."""

    name = "Gaussian"
    has_noise = True

    def mean(self, z: Array) -> Array:
        return z

    def cdf(self, y: Array, z: Array) -> Array:
        from scipy.special import ndtr

        return ndtr((y - z) / math.sqrt(self.noise))

    def quantile(self, q: float, z: Array) -> Array:
        return z + math.sqrt(self.noise) * standard_quantile(q)

    def entropy(self, z: Array) -> Array:
        return np.full(z.shape, math.log(2 * math.pi * math.e * self.noise) / 2)


def standard_quantile(q: float) -> float:
    """Return the standard normal distribution's quantile."""
    from scipy.special import ndtri

    return float(ndtri(q))


def clipped_exp(z: Array) -> Array:
    """Return eᶻ, within a range where its square is still a positive finite number."""
    return np.exp(np.clip(z, -300.0, 300.0))


class PoissonLaw(Law):
    """The Poisson distribution of mean eᶻ."""

    name = "Poisson"

    def mean(self, z: Array) -> Array:
        return clipped_exp(z)

    def spread(self, z: Array) -> Array:
        return np.sqrt(clipped_exp(z))

    def mode(self, z: Array) -> Array:
        return np.floor(clipped_exp(z))

    def cdf(self, y: Array, z: Array) -> Array:
        from scipy.special import pdtr

        return np.where(y < 0, 0.0, pdtr(np.maximum(y, 0.0), clipped_exp(z)))

    def quantile(self, q: float, z: Array) -> Array:
        return self.mixed_quantile(q, z.reshape(-1, 1), np.ones(1)).reshape(z.shape)

    def _bracket(self, q: float, nodes: Array) -> tuple[Array, Array]:
        """Return, for each row, a count below the quantile and one that is not."""
        least = clipped_exp(nodes.min(axis=1))
        most = clipped_exp(nodes.max(axis=1))
        deviations = abs(standard_quantile(q)) + 1
        low = np.maximum(np.floor(least - deviations * np.sqrt(least)) - 1, -1.0)
        return low, np.ceil(most + deviations * np.sqrt(most) + deviations**2)

    def mixed_quantile(self, q: float, nodes: Array, probabilities: Array) -> Array:
        """Return the mixture's quantile, by bisection over the counts on a logarithmic scale."""
        low, high = self._bracket(q, nodes)
        while True:
            rows = np.flatnonzero(high - low > np.maximum(1.0, 1e-12 * high))
            if not len(rows):
                return high
            below = low[rows]
            above = high[rows]
            middle = np.clip(np.floor(np.sqrt((below + 2) * (above + 2))) - 2, below + 1, above - 1)
            is_enough = self.cdf(middle[:, None], nodes[rows]) @ probabilities >= q
            low[rows] = np.where(is_enough, below, middle)
            high[rows] = np.where(is_enough, middle, above)

    def entropy(self, z: Array) -> Array:
        """Return the entropy, as a sum for means up to 100 and by its asymptotic series beyond."""
        from scipy.special import gammaln

        mean = clipped_exp(z)
        summed = np.zeros(z.shape)
        small = np.minimum(mean, 100.0)
        large = np.maximum(mean, 100.0)
        for count in range(200):
            summed -= xlogx(np.exp(count * np.log(small) - small - gammaln(count + 1)))
        series = np.log(2 * np.pi * np.e * large) / 2 - (1 + 0.5 / large) / (12 * large)
        return np.where(mean <= 100, summed, series)


class GammaLaw(Law):
    """The gamma distribution of mean eᶻ and shape 1/noise."""

    name = "gamma"
    has_noise = True
    is_canonical = False

    def mean(self, z: Array) -> Array:
        return clipped_exp(z)

    def spread(self, z: Array) -> Array:
        return clipped_exp(z)

    def mode(self, z: Array) -> Array:
        return clipped_exp(z) * max(1 - self.noise, 0.0)

    def cdf(self, y: Array, z: Array) -> Array:
        from scipy.special import gammainc

        return gammainc(1 / self.noise, np.maximum(y, 0.0) / (self.noise * clipped_exp(z)))

    def quantile(self, q: float, z: Array) -> Array:
        from scipy.special import gammaincinv

        return clipped_exp(z) * self.noise * gammaincinv(1 / self.noise, q)

    def entropy(self, z: Array) -> Array:
        from scipy.special import digamma

        shape = 1 / self.noise
        return z + shape - math.log(shape) + math.lgamma(shape) + (1 - shape) * digamma(shape)


@dataclass(frozen=True)
class Bernoulli(Law):
    """The outcome is `low` or one. A subclass may have another link than the logit."""

    low: float = 0.0
    name = "Bernoulli"
    of_classes = True

    def log_odds(self, z: Array) -> Array:
        """Return the log odds of the outcome one."""
        return (1 - self.low) * z

    def score_of(self, successes: float, failures: float) -> float:
        """Return the score at which the odds of the outcome one are those of these totals."""
        return math.log(successes / failures) / (1 - self.low)

    def _probability(self, z: Array) -> Array:
        return sigmoid(self.log_odds(z))

    def _complement(self, z: Array) -> Array:
        return sigmoid(-self.log_odds(z))

    def mean(self, z: Array) -> Array:
        return self.low + (1 - self.low) * self._probability(z)

    def spread(self, z: Array) -> Array:
        return (1 - self.low) * np.sqrt(
            np.maximum(self._probability(z) * self._complement(z), 1e-300)
        )

    def mode(self, z: Array) -> Array:
        return self.median(z)

    def cdf(self, y: Array, z: Array) -> Array:
        return np.where(y >= 1, 1.0, (y >= self.low) * self._complement(z))

    def quantile(self, q: float, z: Array) -> Array:
        return np.where(self._complement(z) >= q, self.low, 1.0)

    def entropy(self, z: Array) -> Array:
        return -xlogx(self._probability(z)) - xlogx(self._complement(z))
