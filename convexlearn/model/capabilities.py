"""What only some predictors can do. Each feature that needs one asks with `isinstance`."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.data import Table
from convexlearn.model.predictor import Decoded, Predictor
from convexlearn.model.scoring import Inputs, ScoredRows, scores_of
from convexlearn.spec.tables import Role

if TYPE_CHECKING:
    from convexlearn.model.charts import Chart

# Singular values below this fraction of the largest do not count towards the rank.
_NEGLIGIBLE = 1e-7


class AffinePredictor(Predictor):
    """A predictor whose scores are design·coefficients + intercept.

    The design of some rows is their features, or their kernel values with the support vectors.
    """

    @abstractmethod
    def design(self, matrix: Any) -> Any:
        """Return what the coefficients are multiplied by, for the `matrix` of some inputs."""

    @abstractmethod
    def dense_coef(self) -> Array:
        """Return the coefficients, with a row for each column of the design."""

    @abstractmethod
    def _spectrum(self) -> Array:
        """Return all the singular values of the weights, as the regularizers see them."""

    def scores_at(self, inputs: Inputs, offset: Entrywise) -> Array:
        inputs = inputs._replace(matrix=self.design(inputs.matrix))
        return scores_of(self.schema, inputs, self.dense_coef(), self.intercept, offset)

    def stated_coef(self) -> Array:
        """Return the coefficients of the features as they are named, out of any working basis."""
        return self.dense_coef()

    def standardized_coef(self) -> Array | None:
        """Return the coefficients of the standardised features, if any features are."""
        return None

    def singular_values(self) -> Array | None:
        balls = [getattr(constraint, "norm", None) for constraint in self.spec.constraints]
        norms = [*self.spec.regularizer, *balls]
        if self.schema.kind == "single" or not any(getattr(n, "lowers_rank", False) for n in norms):
            return None
        values = self._spectrum()
        return values[values > _NEGLIGIBLE * values.max(initial=0.0)]

    @property
    def shared_weights(self) -> Array:
        """The weights that belong to no row's score, such as those of a chain's transitions."""
        return np.zeros(0)

    def named_shared_weights(self) -> dict[str, Any]:
        """Return `shared_weights` as numbers or arrays by name."""
        return {}


class Truth(NamedTuple):
    """The true outputs of some rows."""

    targets: list[Role]
    # As numbers: a column for each class, or signs.
    y: Array


class StructureDecoder(AffinePredictor):
    """A predictor that decodes whole outputs, such as sequences, from the scores of their rows."""

    @property
    @abstractmethod
    def distance(self) -> str | None:
        """In words, what `distances` measures. None where each row has a class of its own."""

    @abstractmethod
    def distances(self, table: Table, truth: Truth, decoded: Decoded) -> Array:
        """Return for each row how far its example's predicted output is from the true one."""

    @abstractmethod
    def measure_decoded(
        self, table: Table, truth: Truth, decoded: Decoded, weight: Array
    ) -> dict[str, Any]:
        """Return the metrics of outputs that are decoded already. Each row has a `weight`."""

    @abstractmethod
    def with_shared_weights(self, weights: Array) -> Self:
        """Return the predictor with other `shared_weights`."""

    @abstractmethod
    def prediction_charts(self, rows: ScoredRows) -> list[Chart]:
        """Return charts of the decoded outputs against the true ones."""


class Reconstructor(Predictor):
    """A predictor that models the features themselves."""

    @abstractmethod
    def reconstruct(self, inputs: Inputs, offset: Entrywise) -> Array:
        """Return these rows' features as the model has them, in the columns' own units."""

    @abstractmethod
    def reconstruct_training(self) -> Array:
        """Return the same for the rows that took part in the fit."""
