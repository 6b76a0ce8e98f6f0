"""Outcomes that scatter as the training rows' residuals did, whatever the likelihood says."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from convexlearn.arrays import Array
from convexlearn.losses.base import Loss
from convexlearn.losses.likelihoods import Law, Likelihood

RESIDUALS = 1001
CHANCES = np.linspace(0.0, 1.0, RESIDUALS)
# The density is a histogram of so many cells of equal chance.
_CELLS = 50


def spread_of(loss: Loss, z: Array, excess: float = 0.0) -> Array:
    """Return what a residual is divided by, so that all are about alike."""
    spread = (loss.likelihood() or Likelihood()).spread(z)
    return spread * np.sqrt(1 + excess * spread**2) if excess else spread


@dataclass(frozen=True)
class EmpiricalLaw(Law):
    """The distribution of an outcome, as its mean plus a scaled residual of the training rows."""

    loss: Loss = field(kw_only=True)
    # Evenly spaced quantiles of the residuals, each divided by its row's spread.
    residuals: Array = field(kw_only=True)
    # The variance of counts is proportional to μ + excess·μ².
    excess: float = field(default=0.0, kw_only=True)
    # Whether outcomes are whole numbers.
    is_whole: bool = field(default=False, kw_only=True)

    def spread(self, z: Array) -> Array:
        return spread_of(self.loss, z, self.excess)

    def mean(self, z: Array) -> Array:
        return self.loss.mean(z)

    def std(self, z: Array) -> Array:
        return np.sqrt(np.trapezoid(self.residuals**2, CHANCES)) * self.spread(z)

    def cdf(self, y: Array, z: Array) -> Array:
        return np.interp((y - self.mean(z)) / self.spread(z), self.residuals, CHANCES)

    def quantile(self, q: float, z: Array) -> Array:
        return self.mean(z) + np.interp(q, CHANCES, self.residuals) * self.spread(z)

    def scaled_quantile(self, q: float, nodes: Array, shares: Array, scale: Array | None) -> Array:
        return np.clip(super().scaled_quantile(q, nodes, shares, scale), *self.loss.target_range())

    def median(self, z: Array) -> Array:
        return np.clip(super().median(z), *self.loss.target_range())

    def _cell_widths(self) -> Array:
        widths = np.diff(self.residuals[:: (RESIDUALS - 1) // _CELLS])
        return np.maximum(widths, 1e-6 * widths.mean() + 1e-300)

    def mode(self, z: Array) -> Array:
        densest = (float(self._cell_widths().argmin()) + 0.5) / _CELLS
        return np.clip(self.quantile(densest, z), *self.loss.target_range())

    def entropy(self, z: Array) -> Array:
        return np.log(_CELLS * self._cell_widths()).mean() + np.log(self.spread(z))
