"""A Gaussian process in kernel form, with variances in units of the noise σ².

With C = K/β + diag(1/weight), and a flat prior on an intercept b (Rasmussen and Williams, 2.7):

    b = 1′C⁻¹y / 1′C⁻¹1,       mean = b + k′C⁻¹(y − b)/β,
    variance = κ/β − k′C⁻¹k/β² + (1 − 1′C⁻¹k/β)² / 1′C⁻¹1.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.scoring import inputs_of
from convexlearn.uncertainty.prediction.coefficient_posterior import Posterior
from convexlearn.uncertainty.prediction.scores import GaussianScores, SampledScores

if TYPE_CHECKING:
    from convexlearn.model.state import ModelState


class ConditionedProcess:
    """The process given the rows of positive weight, for all the outputs that have these weights.

    `prior` is K/β, and y has a row for each of `outputs`. LinAlgError is raised if C is singular to
    rounding.
    """

    def __init__(
        self, prior: Array, weight: Array, y: Array, outputs: list[int], has_intercept: bool
    ) -> None:
        from scipy.linalg import cho_solve, cholesky

        self.rows = np.flatnonzero(weight)
        self.outputs = outputs
        self.weight = weight[self.rows]
        y = y[:, self.rows].T
        n = len(self.rows)
        C = prior[np.ix_(self.rows, self.rows)]
        C.flat[:: n + 1] += 1 / self.weight
        self.root = cholesky(C.T, lower=True, overwrite_a=True, check_finite=False)
        # C⁻¹1 and 1′C⁻¹1, at values that make the intercept zero where there is none.
        self.ones = cho_solve((self.root, True), np.ones(n)) if has_intercept else np.zeros(n)
        self.mass = float(self.ones.sum()) if has_intercept else np.inf
        level = y.mean(axis=0) if has_intercept else np.zeros(y.shape[1])
        self.intercept = level + self.ones @ (y - level) / self.mass
        self.alpha = cho_solve((self.root, True), y - self.intercept)
        # Twice the least objective, and the logarithm of the determinant in the evidence.
        self.squares = np.sum((y - self.intercept) * self.alpha, axis=0)
        self.log_volume = 2 * np.log(self.root.diagonal()).sum() + np.log(self.weight).sum()
        self.log_volume += np.log(self.mass) if has_intercept else 0.0

    def precision(self) -> Array:
        """Return P, with alpha = Py."""
        from scipy.linalg import lapack

        lower = np.tril(lapack.dpotri(self.root, lower=True)[0])
        lower += np.tril(lower, -1).T
        lower -= np.outer(self.ones, self.ones / self.mass)
        return lower

    def at(self, prior: Array, diagonal: Array) -> tuple[Array, Array]:
        """Return the means and the variance of new rows, from their k/β and κ/β."""
        from scipy.linalg import solve_triangular

        prior = prior[:, self.rows]
        explained = solve_triangular(self.root, prior.T, lower=True, check_finite=False)
        variance = (
            diagonal - np.sum(explained**2, axis=0) + (1 - prior @ self.ones) ** 2 / self.mass
        )
        return prior @ self.alpha + self.intercept, np.maximum(variance, 0.0)


def condition_on_rows(
    prior: Array, weight: Array, y: Array, has_intercept: bool
) -> list[ConditionedProcess]:
    """Return a process for each pattern of weights. The arrays have a row for each output."""
    alike: dict[bytes, list[int]] = {}
    for output, of_output in enumerate(weight):
        alike.setdefault(of_output.tobytes(), []).append(output)
    return [
        ConditionedProcess(prior, weight[outputs[0]], y[outputs], outputs, has_intercept)
        for outputs in alike.values()
    ]


@dataclass(frozen=True)
class ProcessPosterior(Posterior):
    """The posterior of a Gaussian process.

    It keeps all the training rows, and factorises their matrix when it is first used.
    """

    expansion: KernelExpansion
    # A row for each output. Where the weight is zero, the row has no such target.
    weight: Array
    y: Array
    strength: float
    has_intercept: bool
    noise: list[float]
    # The degrees of freedom of the noise, where it is an estimate.
    freedom: list[float] | None = None

    @staticmethod
    def bytes_for(weight: Array) -> float:
        """Return the size of the kernel's matrix, with a factor for each pattern of weights."""
        sides = [weight.shape[1], *np.count_nonzero(np.unique(weight, axis=0), axis=1)]
        return 8.0 * float(np.sum(np.square(sides, dtype=float)))

    @cached_property
    def parts(self) -> list[ConditionedProcess]:
        prior = self.expansion.pairs(self.expansion.support).matrix()
        prior /= self.strength
        return condition_on_rows(prior, self.weight, self.y, self.has_intercept)

    def size(self, record: ModelState) -> int:
        return max(self.y.shape)

    def score_distribution(self, record: ModelState, table: Table, scores: Array) -> SampledScores:
        points, task = inputs_of(record.features, record.schema, table, self.expansion.kernel)
        prior = self.expansion.pairs(points).matrix() / self.strength
        diagonal = self.expansion.mixed.diagonal(points) / self.strength
        mean, variance = np.empty((2, table.n_rows, len(self.y)))
        for part in self.parts:
            mean[:, part.outputs], of_part = part.at(prior, diagonal)
            variance[:, part.outputs] = of_part[:, None]
        if task is not None:
            # A task that training did not have is the mean of all, and goes last.
            places = (np.arange(len(task))[:, None], task[:, None])
            k = len(self.y)
            mean = np.column_stack([mean, mean.mean(axis=1)])[places]
            variance = np.column_stack([variance, variance.mean(axis=1) / k])[places]
        offset = scores - record.scores_at(record.inputs(table), 0.0).reshape(scores.shape)
        return GaussianScores(mean + offset, np.sqrt(variance * self.noise), self.freedom)

    def state(self) -> dict[str, Any]:
        data = {"weight": self.weight, "y": self.y, "strength": self.strength, "noise": self.noise}
        data["freedom"] = self.freedom
        return {"kind": "process", "machine": self.expansion.state(), **data}
