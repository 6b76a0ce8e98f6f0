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
    """Where that variance is below μ, the distribution is Poisson's."""

    excess: float = 0.0
    name = "negative binomial"

    def _odds(self, z: Array) -> Array:
        """Return the variance over the mean, less one."""
        return np.maximum(self.noise * (1 + self.excess * self.mean(z)) - 1, 1e-6)

    def std(self, z: Array) -> Array:
        return np.sqrt(self.mean(z) * (1 + self._odds(z)))

    def mode(self, z: Array) -> Array:
        return np.floor(np.maximum(self.mean(z) - self._odds(z), 0.0))

    def cdf(self, y: Array, z: Array) -> Array:
        from scipy.special import betainc

        odds = self._odds(z)
        below = betainc(self.mean(z) / odds, np.floor(np.maximum(y, 0.0)) + 1, 1 / (1 + odds))
        return np.where(y < 0, 0.0, below)

    def _bracket(self, q: float, nodes: Array) -> tuple[Array, Array]:
        """Cantelli's inequality bounds the quantile of any distribution."""
        highest = nodes.max(axis=1)
        above = self.mean(highest) + self.std(highest) * np.sqrt(q / (1 - q))
        return np.full(len(nodes), -1.0), np.ceil(above) + 1

    def _surprise(self, count: Array | int, z: Array) -> Array:
        """Return −p·log p of the count, which need not be whole."""
        from scipy.special import betaln

        odds = self._odds(z)
        shape = self.mean(z) / odds
        log_chance = -betaln(shape, count + 1) - np.log(shape + count)
        log_chance -= shape * np.log1p(odds) + count * np.log1p(1 / odds)
        return -np.exp(log_chance) * log_chance

    def entropy(self, z: Array) -> Array:
        found = np.zeros(z.shape)
        for count in range(_SUMMED):
            found += self._surprise(count, z)
        first = np.maximum(self.mean(z) - 12 * self.std(z), _SUMMED - 0.5)
        last = first + 24 * self.std(z) + 30 * self._odds(z)
        step = np.log(last / first) / _INTEGRATION_NODES
        for node in range(_INTEGRATION_NODES):
            place = first * np.exp((node + 0.5) * step)
            found += self._surprise(place, z) * place * step
        return found
