"""Simulated data sets whose true coefficients are known, for measuring coverage."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from solvers_bench.problems.base import Array

NEW_ROWS = 100
Indices = NDArray[np.intp]
Random = np.random.Generator
# From the true scores, the features and the rows' precisions to their outcomes.
OutcomeModel = Callable[[Array, Array, Array, Random], Array]


def gaussian(z: Array, X: Array, precision: Array, random: Random) -> Array:
    """Return the scores plus normal noise of these precisions."""
    return z + random.normal(size=len(z)) / np.sqrt(precision)


def uneven(z: Array, X: Array, precision: Array, random: Random) -> Array:
    """Return the scores plus normal noise that grows with the first feature's size."""
    return z + (0.5 + np.abs(X[:, 0])) * random.normal(size=len(z))


def laplace(z: Array, X: Array, precision: Array, random: Random) -> Array:
    """Return the scores plus Laplace noise, scaled by the precisions."""
    return z + random.laplace(size=len(z)) / np.sqrt(precision)


def amounts(z: Array, X: Array, precision: Array, random: Random) -> Array:
    """Return gamma amounts whose mean is the exponential of the score."""
    return np.exp(z) * random.gamma(4 * precision, 0.25 / precision)


def classes(z: Array, X: Array, precision: Array, random: Random) -> Array:
    """Return labels of 0 and 1 from the logistic model."""
    return (z + random.logistic(size=len(z)) > 0).astype(float)


def counts(z: Array, X: Array, precision: Array, random: Random) -> Array:
    """Return negative binomial counts of shape two, each divided by its exposure."""
    return random.poisson(precision * np.exp(z + 2) * random.gamma(2, 0.5, len(z))) / precision


def shares(z: Array, X: Array, precision: Array, random: Random) -> Array:
    """Return beta-binomial shares of about twenty trials for each unit of precision."""
    chance = 1 / (1 + np.exp(-z))
    trials = np.ceil(20 * precision).astype(int)
    return random.binomial(trials, random.beta(5 * chance, 5 * (1 - chance))) / trials


class SimulatedRows(NamedTuple):
    """One simulated data set."""

    X: Array
    y: Array
    weight: Array | None
    groups: Indices | None


class Design(NamedTuple):
    """Gaussian features, of which the first three have coefficients drawn from N(0, effect²)."""

    name: str
    outcome: OutcomeModel
    rows: int = 300
    features: int = 3
    effect: float = 1.0
    # Survey weights are whole numbers near a thousand that rise with the first feature's size.
    # Precisions are log-normal.
    weights: Literal["survey", "precision"] | None = None
    # The sizes of groups that share most of the first feature, and a shift of their scores.
    groups: tuple[int, ...] = ()
    shift: float = 1.0

    def coefficients(self, random: Random) -> Array:
        """Draw the true coefficients."""
        coefficients = np.zeros(self.features)
        coefficients[:3] = self.effect * random.normal(size=min(self.features, 3))
        return coefficients

    def training(self, coefficients: Array, random: Random) -> SimulatedRows:
        """Draw the training rows."""
        groups = np.repeat(np.arange(len(self.groups)), self.groups) if self.groups else None
        return self._draw(coefficients, sum(self.groups) or self.rows, groups, random)

    def new(self, coefficients: Array, random: Random) -> SimulatedRows:
        """Return rows like those in training, each from a new group."""
        groups = np.arange(NEW_ROWS) if self.groups else None
        return self._draw(coefficients, NEW_ROWS, groups, random)

    def _draw(
        self, coefficients: Array, count: int, groups: Indices | None, random: Random
    ) -> SimulatedRows:
        X = random.normal(size=(count, self.features))
        shifts = np.zeros(count)
        if groups is not None:
            X[:, 0] = 0.3 * X[:, 0] + random.normal(size=groups.max() + 1)[groups]
            shifts = self.shift * random.normal(size=groups.max() + 1)[groups]
        weight = None
        precision = np.ones(count)
        if self.weights == "survey":
            weight = np.ceil(500 * (0.5 + np.abs(X[:, 0])) * random.lognormal(0, 0.7, count))
        elif self.weights == "precision":
            weight = precision = random.lognormal(0, 1, count)
        y = self.outcome(X @ coefficients + shifts, X, precision, random)
        return SimulatedRows(X, y, weight, groups)
