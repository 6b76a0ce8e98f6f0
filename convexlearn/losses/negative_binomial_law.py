"""Counts that vary more than Poisson's: the negative binomial distribution of mean μ = eᶻ and
variance noise·(μ + excess·μ²)."""

from dataclasses import dataclass

import numpy as np

from convexlearn.arrays import Array
from convexlearn.losses.likelihoods import PoissonLaw

# The entropy is summed over the counts below this, and integrated over the rest.
_SUMMED = 200
_INTEGRATION_NODES = 400


@dataclass(frozen=True)
class NegativeBinomial(PoissonLaw):
    """The negative binomial distribution, or Poisson's where its variance would be below μ."""

    excess: float = 0.0
    name = "negative binomial"
    is_canonical = False

    def information(self, z: Array) -> Array:
        return self.mean(z) / (1 + self.excess * self.mean(z))

    def estimate(self, y: Array, z: Array, weight: Array, freedom: float) -> float:
        # Its `spread` is Poisson's, as whoever scales residuals applies an excess to that.
        return super().estimate(y, z, weight / (1 + self.excess * self.mean(z)), freedom)

    def _overdispersion(self, z: Array) -> Array:
        """Return the variance over the mean, less one."""
        return np.maximum(self.noise * (1 + self.excess * self.mean(z)) - 1, 1e-6)

    def std(self, z: Array) -> Array:
        return np.sqrt(self.mean(z) * (1 + self._overdispersion(z)))

    def mode(self, z: Array) -> Array:
        return np.floor(np.maximum(self.mean(z) - self._overdispersion(z), 0.0))

    def cdf(self, y: Array, z: Array) -> Array:
        from scipy.special import betainc

        overdispersion = self._overdispersion(z)
        below = betainc(
            self.mean(z) / overdispersion,
            np.floor(np.maximum(y, 0.0)) + 1,
            1 / (1 + overdispersion),
        )
        return np.where(y < 0, 0.0, below)

    def _bracket(self, q: float, nodes: Array) -> tuple[Array, Array]:
        """Return counts around each row's quantile, by Cantelli's inequality."""
        highest = nodes.max(axis=1)
        above = self.mean(highest) + self.std(highest) * np.sqrt(q / (1 - q))
        return np.full(len(nodes), -1.0), np.ceil(above) + 1

    def _entropy_term(self, count: Array | int, z: Array) -> Array:
        """Return −p·log p of the count, which need not be whole."""
        from scipy.special import betaln

        overdispersion = self._overdispersion(z)
        shape = self.mean(z) / overdispersion
        log_probability = -betaln(shape, count + 1) - np.log(shape + count)
        log_probability -= shape * np.log1p(overdispersion) + count * np.log1p(1 / overdispersion)
        return -np.exp(log_probability) * log_probability

    def entropy(self, z: Array) -> Array:
        total = np.zeros(z.shape)
        for count in range(_SUMMED):
            total += self._entropy_term(count, z)
        first = np.maximum(self.mean(z) - 12 * self.std(z), _SUMMED - 0.5)
        last = first + 24 * self.std(z) + 30 * self._overdispersion(z)
        step = np.log(last / first) / _INTEGRATION_NODES
        for node in range(_INTEGRATION_NODES):
            point = first * np.exp((node + 0.5) * step)
            total += self._entropy_term(point, z) * point * step
        return total
