"""The Tweedie distribution of mean μ = eᶻ and variance noise·μᵖ, for 1 < p < 2.

It is the sum of a Poisson number of gamma amounts. That number has the mean
λ = μ^(2−p)/(noise·(2 − p)), and each amount the shape (2 − p)/(p − 1). So an outcome is zero with
probability exp(−λ), and everything else is a sum over the number of amounts.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from convexlearn.arrays import Array
from convexlearn.losses.likelihoods import Law, clipped_exp

# A sum over the number of amounts covers this many standard deviations on each side.
_DEVIATIONS = 7.0
# The entropy is interpolated between scores this far apart, and integrated over so many cells.
_SCORE_STEP = 0.125
_CELLS = 400


@dataclass(frozen=True)
class TweedieLaw(Law):
    """The compound Poisson distribution of gamma amounts."""

    power: float = 1.5
    name = "Tweedie"
    has_noise = True
    is_canonical = False

    def mean(self, z: Array) -> Array:
        return clipped_exp(z)

    def spread(self, z: Array) -> Array:
        return clipped_exp(z) ** (self.power / 2)

    def information(self, z: Array) -> Array:
        return clipped_exp(z) ** (2 - self.power)

    def mode(self, z: Array) -> Array:
        """Return zero where that is likelier than one amount, and else the peak that the skewness
        implies."""
        peak = self.mean(z) * (1 - self.power / (2 * (2 - self.power) * self._rate(z)))
        return np.where(self._rate(z) < 1, 0.0, np.maximum(peak, 0.0))

    @property
    def _shape(self) -> float:
        return (2 - self.power) / (self.power - 1)

    def _rate(self, z: Array) -> Array:
        """Return the expected number of amounts."""
        return self.information(z) / (self.noise * (2 - self.power))

    def _scale(self, z: Array) -> Array:
        return self.mean(z) / (self._rate(z) * self._shape)

    def _counts(self, rate: Array) -> Iterator[tuple[Array, Array]]:
        """Yield positive numbers of amounts with their probabilities, which add up to 1 − e^(−λ).

        Where many are likely, one stands for several. The summands then vary so slowly that the
        sum hardly changes.
        """
        from scipy.special import gammaln

        deviation = np.sqrt(rate)
        first = np.maximum(np.floor(rate - _DEVIATIONS * deviation), 1.0)
        stride = np.maximum(np.floor(deviation / (2 * math.sqrt(1 + self._shape))), 1.0)
        stride = np.where(first > 1, stride, 1.0)
        span = rate + _DEVIATIONS * deviation + 4 - first
        log_rate = np.log(rate)
        for step in range(int(np.max(span / stride, initial=0.0)) + 1):
            count = first + step * stride
            yield count, stride * np.exp(count * log_rate - rate - gammaln(count + 1))

    def cdf(self, y: Array, z: Array) -> Array:
        from scipy.special import gammainc

        rate = self._rate(z)
        amount = np.maximum(y, 0.0) / self._scale(z)
        below = whole = np.exp(-rate)
        for count, probability in self._counts(rate):
            below = below + probability * gammainc(count * self._shape, amount)
            whole = whole + probability
        return np.where(y < 0, 0.0, below / whole)

    def quantile(self, q: float, z: Array) -> Array:
        return self.mixed_quantile(q, z.reshape(-1, 1), np.ones(1)).reshape(z.shape)

    def mixed_quantile(self, q: float, nodes: Array, probabilities: Array) -> Array:
        """Return the mixture's quantile, which is zero wherever zero is that likely."""
        from scipy.optimize.elementwise import find_root

        def surplus(y: Array, row_numbers: Array) -> Array:
            return self.cdf(y[:, None], nodes[row_numbers.astype(np.intp)]) @ probabilities - q

        quantiles = np.zeros(len(nodes))
        rows = np.flatnonzero(np.exp(-self._rate(nodes)) @ probabilities < q)
        if len(rows):
            # By Cantelli's inequality no quantile is beyond this.
            highest = nodes[rows].max(axis=1)
            high = self.mean(highest) + self.std(highest) * math.sqrt(q / (1 - q))
            tolerances = {"fatol": 1e-6 * min(q, 1 - q)}
            root = find_root(surplus, (0 * high, high), args=(rows,), tolerances=tolerances)
            quantiles[rows] = np.where(np.isfinite(root.x), root.x, 0.0)
        return quantiles

    def entropy(self, z: Array) -> Array:
        """Return −p·log p of the probability of zero, plus −∫ f·log f of the density beyond."""
        below = np.floor(z / _SCORE_STEP)
        scores = _SCORE_STEP * np.union1d(below, below + 1)
        mean = self.mean(scores)
        std = self.std(scores)
        scale = self._scale(scores)
        first = np.maximum(mean - _DEVIATIONS * std, 1e-12 * scale)
        last = mean + 2 * _DEVIATIONS * std + (30 + 2 * self._shape) * scale
        # The cells narrow towards zero, where the density may have a pole.
        fractions = np.linspace(0.0, 1.0, _CELLS + 1) ** 4
        edges = first[:, None] + (last - first)[:, None] * fractions
        masses = np.maximum(np.diff(self.cdf(edges, scores[:, None])), 1e-300)
        rate = self._rate(scores)
        entropy = rate * np.exp(-rate) - np.sum(masses * np.log(masses / np.diff(edges)), axis=1)
        return np.interp(z, scores, entropy)
