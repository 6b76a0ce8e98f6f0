"""Outcomes that scatter as the training rows' residuals did, whatever the likelihood says."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from convexlearn.arrays import Array
from convexlearn.losses.base import Loss
from convexlearn.losses.families import Family, Law

RESIDUALS = 1001
_CHANCES = np.linspace(0.0, 1.0, RESIDUALS)


def spread_of(loss: Loss, z: Array) -> Array:
    """What a residual is divided by, so that all are about alike."""
    return (loss.family() or Family()).spread(z)


@dataclass(frozen=True)
class Observed(Law):
    loss: Loss = field(kw_only=True)
    # Evenly spaced quantiles of the residuals, each divided by its row's spread.
    residuals: Array = field(kw_only=True)

    @staticmethod
    def of(loss: Loss, y: Array, z: Array, weight: Array, stretch: float = 1.0) -> Observed:
        errors = stretch * (y - loss.mean(z)) / spread_of(loss, z)
        order, mean = np.argsort(errors), weight.mean()
        # Of n alike, the i-th is the quantile i/(n + 1).
        places = (np.cumsum(weight[order]) + (mean - weight[order]) / 2) / (weight.sum() + mean)
        return Observed(loss=loss, residuals=np.interp(_CHANCES, places, errors[order]))

    def spread(self, z: Array) -> Array:
        return spread_of(self.loss, z)

    def mean(self, z: Array) -> Array:
        return self.loss.mean(z)

    def std(self, z: Array) -> Array:
        return np.sqrt(np.trapezoid(self.residuals**2, _CHANCES)) * self.spread(z)

    def cdf(self, y: Array, z: Array) -> Array:
        return np.interp((y - self.mean(z)) / self.spread(z), self.residuals, _CHANCES)

    def quantile(self, q: float, z: Array) -> Array:
        return self.mean(z) + np.interp(q, _CHANCES, self.residuals) * self.spread(z)

    def mixed_quantile(self, q: float, nodes: Array, shares: Array) -> Array:
        return np.clip(super().mixed_quantile(q, nodes, shares), *self.loss.target_range())

    def entropy(self, z: Array) -> Array:
        raise NotImplementedError("residuals have no density")
