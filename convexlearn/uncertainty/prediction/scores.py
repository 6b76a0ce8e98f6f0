"""The distribution of some rows' scores, as a few values that each may take."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array
from convexlearn.uncertainty.prediction.student import Freedom, central, multiples

NODES = 49
# Evenly spaced, since Gauss's nodes lie too far apart for a function with a sharp step.
_GRID = np.linspace(-4.8, 4.8, NODES)
_BELL = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()


class SampledScores:
    """Draws, by row, score and draw."""

    def __init__(self, nodes: Array, freedom: Freedom = None) -> None:
        self.nodes = nodes
        self.freedom = freedom

    @property
    def n_rows(self) -> int:
        return len(self.nodes)

    @property
    def shares(self) -> Array:
        return np.full(self.nodes.shape[2], 1 / self.nodes.shape[2])

    def moments(self, transfer: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The mean and standard deviation of a function of the scores."""
        values = transfer(self.nodes)
        mean = values @ self.shares
        return mean, np.sqrt((values - mean[..., None]) ** 2 @ self.shares)

    def between(self, transfer: Callable[[Array], Array], level: float) -> Array:
        """Its lower and upper limits."""
        return central(transfer(self.nodes), level, self.freedom)

    def coarse(self) -> tuple[Array, Array]:
        """Few nodes with the same mean and variance, and their chances."""
        if (count := self.nodes.shape[2]) <= NODES:
            return self.nodes, self.shares
        ends = np.linspace(0, count, NODES + 1).astype(np.intp)
        mean = self.nodes.mean(axis=2, keepdims=True)
        shares = np.diff(ends) / count
        moves = np.sort(self.nodes, axis=2) - mean
        means = np.add.reduceat(moves, ends[:-1], axis=2) / np.diff(ends)
        stretch = np.sqrt(np.mean(moves**2, axis=2) / (means**2 @ shares + 1e-300))
        return mean + means * stretch[..., None], shares


class GaussianScores(SampledScores):
    """Each score is normal. Only rising functions of one score may be taken."""

    def __init__(self, mean: Array, std: Array, freedom: Freedom = None) -> None:
        self.mean = mean
        self.std = std
        self.freedom = freedom

    @cached_property
    def nodes(self) -> Array:  # type: ignore[override]
        return self.mean[..., None] + self.std[..., None] * _GRID

    @property
    def n_rows(self) -> int:
        return len(self.mean)

    @property
    def shares(self) -> Array:
        return _BELL

    def moments(self, transfer: Callable[[Array], Array]) -> tuple[Array, Array]:
        probe = self.mean[..., None]
        return (self.mean, self.std) if transfer(probe) is probe else super().moments(transfer)

    def between(self, transfer: Callable[[Array], Array], level: float) -> Array:
        reach = (self.std * multiples(level, self.freedom))[..., None] * [-1.0, 1.0]
        return np.moveaxis(transfer(self.mean[..., None] + reach), 2, 0)

    def coarse(self) -> tuple[Array, Array]:
        return self.nodes, self.shares
