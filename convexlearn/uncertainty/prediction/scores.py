"""The distribution of some rows' scores, as a few values that each may take."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array
from convexlearn.uncertainty.prediction.student import Freedom, central_interval, critical_value

NODES = 49
# Evenly spaced, since Gauss's nodes lie too far apart for a function with a sharp step.
_GRID = np.linspace(-4.8, 4.8, NODES)
_NORMAL_PROBABILITIES = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()


class SampledScores:
    """Equally likely draws of the scores, by row, score and draw."""

    def __init__(self, nodes: Array, freedom: Freedom = None) -> None:
        self.nodes = nodes
        self.freedom = freedom

    @property
    def n_rows(self) -> int:
        return len(self.nodes)

    @property
    def probabilities(self) -> Array:
        """The probability of each node."""
        return np.full(self.nodes.shape[2], 1 / self.nodes.shape[2])

    def moments(self, transfer: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Return the mean and standard deviation of a function of the scores."""
        values = transfer(self.nodes)
        mean = values @ self.probabilities
        return mean, np.sqrt((values - mean[..., None]) ** 2 @ self.probabilities)

    def interval(self, transfer: Callable[[Array], Array], level: float) -> Array:
        """Return the lower and upper limits of a function of the scores."""
        return central_interval(transfer(self.nodes), level, self.freedom)

    def coarsened(self) -> tuple[Array, Array]:
        """Return a few nodes with the same mean and variance, and their probabilities."""
        if (count := self.nodes.shape[2]) <= NODES:
            return self.nodes, self.probabilities
        ends = np.linspace(0, count, NODES + 1).astype(np.intp)
        mean = self.nodes.mean(axis=2, keepdims=True)
        probabilities = np.diff(ends) / count
        deviations = np.sort(self.nodes, axis=2) - mean
        means = np.add.reduceat(deviations, ends[:-1], axis=2) / np.diff(ends)
        correction = np.sqrt(np.mean(deviations**2, axis=2) / (means**2 @ probabilities + 1e-300))
        return mean + means * correction[..., None], probabilities


class GaussianScores(SampledScores):
    """Scores that are each normal. Only rising functions of one score may be taken."""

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
    def probabilities(self) -> Array:
        return _NORMAL_PROBABILITIES

    def moments(self, transfer: Callable[[Array], Array]) -> tuple[Array, Array]:
        probe = self.mean[..., None]
        return (self.mean, self.std) if transfer(probe) is probe else super().moments(transfer)

    def interval(self, transfer: Callable[[Array], Array], level: float) -> Array:
        half_widths = (self.std * critical_value(level, self.freedom))[..., None] * [-1.0, 1.0]
        return np.moveaxis(transfer(self.mean[..., None] + half_widths), 2, 0)

    def coarsened(self) -> tuple[Array, Array]:
        return self.nodes, self.probabilities
