"""Any cost ρ of the residual as a likelihood:  p(y | z) ∝ exp(−ρ(z − y)/noise). `absolute` gives
Laplace's distribution, and `quantile` its asymmetric form. The density is tabulated."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.piecewise import Piecewise
from convexlearn.functions.smooth import CurveSum
from convexlearn.losses.likelihoods import Law

if TYPE_CHECKING:
    from convexlearn.losses.base import Loss

# The table ends where the density has fallen by e to this power.
_LOG_DENSITY_DROP = 30.0
_CELLS = 8000


class _DensityTable(NamedTuple):
    """The density of y − z on a grid, and its summaries."""

    # Values of y − z, and the probability of each cell between them.
    edges: Array
    probabilities: Array
    mean: float
    std: float
    mean_cost: float
    # The logarithm of the normalising constant.
    log_total: float


@dataclass(frozen=True)
class ResidualLaw(Law):
    """The distribution whose negative log density is a loss of the residual over `noise`."""

    loss: Loss = field(kw_only=True)
    name = "exp(−loss/noise)"
    has_noise = True
    is_exponential = False

    def cost(self, errors: Array) -> Array:
        """Return the loss at each of these values of y − z."""
        function = self.loss.function(np.zeros(len(errors)), 1.0)
        if isinstance(function, CurveSum):
            with np.errstate(over="ignore"):
                return function.curve.value(-errors, function.y)
        assert isinstance(function, Piecewise)
        total = np.zeros(len(errors))
        for piece in function.pieces:
            r = piece.residual(-errors)
            u = piece.clip(r / (piece.softness if piece.curved else 1e-150))
            total += u * (r - 0.5 * piece.softness * u)
        return total

    @cached_property
    def _table(self) -> _DensityTable:
        distances = np.exp2(np.arange(-400.0, 400.0))
        sides = []
        for sign in (-1.0, 1.0):
            end = distances[np.argmax(self.cost(sign * distances) > _LOG_DENSITY_DROP * self.noise)]
            sides.append(np.linspace(0.0, sign * end, _CELLS + 1))
        edges = np.append(sides[0][:0:-1], sides[1])
        middles = (edges[1:] + edges[:-1]) / 2
        costs = np.minimum(self.cost(middles), 700 * self.noise)
        mass = np.exp(-costs / self.noise) * np.diff(edges)
        probabilities = mass / mass.sum()
        mean = float(probabilities @ middles)
        std = math.sqrt(probabilities @ (middles - mean) ** 2)
        return _DensityTable(
            edges, probabilities, mean, std, float(probabilities @ costs), math.log(mass.sum())
        )

    @cached_property
    def _cumulative(self) -> Array:
        return np.append(0.0, np.cumsum(self._table.probabilities))

    def mean(self, z: Array) -> Array:
        return z + self._table.mean

    def std(self, z: Array) -> Array:
        return np.full(z.shape, self._table.std)

    def cdf(self, y: Array, z: Array) -> Array:
        return np.interp(y - z, self._table.edges, self._cumulative)

    def quantile(self, q: float, z: Array) -> Array:
        return z + np.interp(q, self._cumulative, self._table.edges)

    def entropy(self, z: Array) -> Array:
        return np.full(z.shape, self._table.mean_cost / self.noise + self._table.log_total)

    def mean_curvature(self) -> float:
        """Return about how curved the cost is, on average over the residuals.

        That is the curvature of the parabola whose likelihood is as wide, or more where a flat
        floor sets the width: then it is the second difference over three standard deviations.
        """
        std = self._table.std
        second_difference = float(self.cost(np.array([-3 * std, 3 * std])).sum()) / (3 * std) ** 2
        return max(self.noise / std**2, second_difference)

    def estimate(self, y: Array, z: Array, weight: Array, freedom: float) -> float:
        """Return the likeliest noise, at which the expected cost is the observed one.

        For a convex cost that is zero at zero, the expected cost is at most the noise. So the
        observed cost is where the iteration starts.
        """
        observed = float(weight @ self.cost(y - z) / freedom)
        if not observed > 0:
            return observed
        noise = observed
        for _ in range(60):
            factor = observed / max(self.at(noise)._table.mean_cost, 1e-8 * observed)
            noise *= math.sqrt(factor) if abs(math.log(factor)) > 1 else factor**0.8
            if abs(factor - 1) < 1e-6:
                break
        return noise
