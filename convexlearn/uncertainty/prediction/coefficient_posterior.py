"""The posterior of the coefficients, and so of the scores.

The sampling distributions of `standard_errors` and `bootstrap` are held in the same classes.
A *move* is a change of all the coefficients, laid out as `model.moves` says.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.data import Table
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.moves import in_own_units, parameters_of
from convexlearn.uncertainty.prediction.base import Interval, scores_in_a_row
from convexlearn.uncertainty.prediction.scores import NODES, GaussianScores, SampledScores
from convexlearn.uncertainty.prediction.student import (
    Freedom,
    Satterthwaite,
    central_interval,
    critical_value,
)

if TYPE_CHECKING:
    from convexlearn.model.state import ModelState

# A Gaussian is sampled, always alike, where a probability depends on several scores.
_JOINT_DRAWS = 2000


class Posterior(ABC):
    """A distribution of models, which gives each row's scores a distribution."""

    @abstractmethod
    def score_distribution(self, record: ModelState, table: Table, scores: Array) -> SampledScores:
        """Return the distribution of these rows' scores, given the fit's by row and score."""

    @abstractmethod
    def size(self, record: ModelState) -> int:
        """Return about how many numbers that distribution takes for each row."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return plain data and arrays, for the model file."""


@dataclass(frozen=True)
class KernelBasis:
    """A kernel's features: its values with some training rows, times `whitening` if any."""

    expansion: KernelExpansion
    whitening: Array | None = None
    # For each output, the prior variance of the weights on what those features leave out.
    prior: Array | None = None

    @property
    def width(self) -> int:
        return len(self.expansion.support) if self.whitening is None else self.whitening.shape[1]

    def of(self, record: ModelState, table: Table) -> tuple[Array, Array | None]:
        """Return these rows' features, and what they leave of k(x, x)."""
        points = record.inputs(table).matrix
        values = self.expansion.pairs(points).matrix()
        if self.whitening is None:
            return values, None
        features = values @ self.whitening
        return features, np.maximum(
            self.expansion.mixed.diagonal(points) - row_squares(features), 0
        )

    def state(self) -> dict[str, Any]:
        arrays = {"whitening": self.whitening, "prior": self.prior}
        return {"machine": self.expansion.state(), **arrays}


def score_changes(
    record: ModelState, table: Table, moves: Array, basis: KernelBasis | None
) -> tuple[Array, Array | None]:
    """Return the change of the scores by row, score and move, and the variance that moves omit."""
    k = record.schema.n_outputs
    count = len(moves)
    width = len(record.features.names) if basis is None else basis.width
    by_feature = np.ascontiguousarray(moves[:, : (width + 1) * k].T).reshape(width + 1, k, count)
    inputs = record.inputs(table)
    design, remainder = (inputs.matrix, None) if basis is None else basis.of(record, table)
    prior = None
    if basis is not None and basis.prior is not None and remainder is not None:
        prior = remainder[:, None] * basis.prior
    if inputs.output is None:
        products = design @ by_feature[1:].reshape(width, k * count)
        return products.reshape(-1, k, count) + by_feature[0], prior
    changes = np.empty((table.n_rows, 1, count))
    for task in np.unique(inputs.output).tolist():
        rows = np.flatnonzero(inputs.output == task)
        of_task = by_feature.mean(axis=1) if task < 0 else by_feature[:, task]
        part = design[rows] if basis else record.inputs(table.take(rows)).matrix
        changes[rows, 0] = part @ of_task[1:] + of_task[0]
    return changes, None if prior is None else prior[:, :1]


class CoefficientPosterior(Posterior):
    """A distribution of moves from the fitted coefficients."""

    basis: KernelBasis | None
    # For Student's intervals: the degrees of freedom of each of a row's scores, or by direction.
    freedom: list[float] | Satterthwaite | None
    # The places in a move whose limits are withheld, because they would not cover.
    unbounded: tuple[int, ...]

    @property
    @abstractmethod
    def mean_move(self) -> Array:
        """The move from the fit to the posterior's mean."""

    @abstractmethod
    def draw_moves(self, count: int) -> Array:
        """Return about so many moves that are drawn from it, always the same ones."""

    @abstractmethod
    def summary(self, record: ModelState, level: float) -> tuple[Array, Interval]:
        """Return the mean and the interval of every coefficient, in its own units."""

    @abstractmethod
    def covariance(self, record: ModelState) -> Array:
        """Return the covariance of the coefficients, in their own units."""

    def _sampled(
        self, record: ModelState, table: Table, scores: Array, moves: Array
    ) -> SampledScores:
        changes, omitted_variance = score_changes(record, table, moves, self.basis)
        if omitted_variance is not None:
            changes = (
                changes
                + np.sqrt(omitted_variance)[..., None]
                * _normals(len(moves), omitted_variance.shape[1]).T
            )
        return SampledScores(scores[..., None] + changes, self._freedom_of_scores(record, table))

    def freedom_of_coefficients(self, count: int) -> Freedom:
        """Return the degrees of freedom of each of a move's `count` entries."""
        if isinstance(self.freedom, Satterthwaite):
            return self.freedom.of_coefficients
        return None if self.freedom is None else np.resize(self.freedom, count)

    def _freedom_of_scores(self, record: ModelState, table: Table) -> Freedom:
        if not isinstance(self.freedom, Satterthwaite):
            return self.freedom
        return self.freedom.of_scores(
            score_changes(record, table, self.freedom.directions, self.basis)[0]
        )

    def _interval(self, std: Array, lower: Array, upper: Array) -> Interval:
        is_unbounded = np.isin(np.arange(len(std)), self.unbounded)
        return Interval(
            std, np.where(is_unbounded, -np.inf, lower), np.where(is_unbounded, np.inf, upper)
        )

    def _shared_state(self) -> dict[str, Any]:
        freedom = vars(self.freedom) if isinstance(self.freedom, Satterthwaite) else self.freedom
        return {
            "basis": self.basis and self.basis.state(),
            "freedom": freedom,
            "unbounded": list(self.unbounded),
        }


def _normals(count: int, width: int, seed: int = 0) -> Array:
    """Return normal draws in opposite pairs, scaled to a variance of exactly one."""
    half = np.random.default_rng([seed, width]).normal(size=(-(-count // 2), width))
    half /= np.sqrt(np.mean(half**2, axis=0))
    return np.vstack([half, -half])[:count]


@dataclass(frozen=True)
class GaussianPosterior(CoefficientPosterior):
    """A Gaussian: the fit plus `shift`, plus each row of `factor` times a standard normal."""

    factor: Array
    shift: Array
    basis: KernelBasis | None = None
    freedom: list[float] | Satterthwaite | None = None
    unbounded: tuple[int, ...] = ()

    @property
    def mean_move(self) -> Array:
        return self.shift

    def draw_moves(self, count: int) -> Array:
        return self.shift + _normals(count, len(self.factor), seed=1) @ self.factor

    @cached_property
    def _joint(self) -> Array:
        return self.draw_moves(_JOINT_DRAWS)

    def size(self, record: ModelState) -> int:
        n_nodes = _JOINT_DRAWS if record.schema.kind in ("classes", "shares") else NODES
        return scores_in_a_row(record) * max(len(self.factor), n_nodes)

    def score_distribution(self, record: ModelState, table: Table, scores: Array) -> SampledScores:
        if record.schema.kind in ("classes", "shares"):
            return self._sampled(record, table, scores, self._joint)
        changes, omitted = score_changes(
            record, table, np.vstack([self.shift, self.factor]), self.basis
        )
        variance = np.sum(changes[..., 1:] ** 2, axis=2) + (0.0 if omitted is None else omitted)
        freedom = self._freedom_of_scores(record, table)
        return GaussianScores(scores + changes[..., 0], np.sqrt(variance), freedom)

    def summary(self, record: ModelState, level: float) -> tuple[Array, Interval]:
        mean = in_own_units(record, (parameters_of(record) + self.shift)[None])[0]
        std = np.linalg.norm(in_own_units(record, self.factor), axis=0)
        half_width = std * critical_value(level, self.freedom_of_coefficients(len(std)))
        return mean, self._interval(std, mean - half_width, mean + half_width)

    def covariance(self, record: ModelState) -> Array:
        factor = in_own_units(record, self.factor)
        return factor.T @ factor

    def state(self) -> dict[str, Any]:
        return {
            "kind": "gaussian",
            "factor": self.factor,
            "shift": self.shift,
        } | self._shared_state()


@dataclass(frozen=True)
class SampledPosterior(CoefficientPosterior):
    """Draws of the coefficients, with a row for each, chain after chain.

    `values` are in the columns' own units, and `fitted` in the fit's, where `centre` is the fit
    itself.
    """

    values: Array
    fitted: Array
    centre: Array
    chains: int
    basis: KernelBasis | None = None
    freedom: list[float] | Satterthwaite | None = None
    unbounded: tuple[int, ...] = ()

    @staticmethod
    def of(
        record: ModelState, centre: Array, moves: Array, chains: int, basis: KernelBasis | None
    ) -> SampledPosterior:
        """Return the draws that these moves from the `centre` lead to."""
        fitted = centre + moves
        return SampledPosterior(in_own_units(record, fitted), fitted, centre, chains, basis)

    @cached_property
    def _moves(self) -> Array:
        return np.asfortranarray(self.fitted - self.centre)

    @property
    def mean_move(self) -> Array:
        return self._moves.mean(axis=0)

    def draw_moves(self, count: int) -> Array:
        return self._moves[:: max(len(self.values) // count, 1)]

    def size(self, record: ModelState) -> int:
        return max(
            scores_in_a_row(record) * len(self.values), self.basis.width if self.basis else 0
        )

    def score_distribution(self, record: ModelState, table: Table, scores: Array) -> SampledScores:
        return self._sampled(record, table, scores, self._moves)

    def summary(self, record: ModelState, level: float) -> tuple[Array, Interval]:
        mean = self.values.mean(axis=0)
        std = self.values.std(axis=0, ddof=1)
        lower, upper = central_interval(
            self.values.T, level, self.freedom_of_coefficients(len(std))
        )
        return mean, self._interval(std, lower, upper)

    def covariance(self, record: ModelState) -> Array:
        return np.atleast_2d(np.cov(self.values.T))

    def state(self) -> dict[str, Any]:
        fitted = None if self.fitted is self.values else self.fitted
        draws = {
            "draws": self.values,
            "fitted": fitted,
            "centre": self.centre,
            "chains": self.chains,
        }
        return {"kind": "draws", **draws} | self._shared_state()
