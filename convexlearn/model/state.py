"""Everything that a fit leaves behind."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.data import Table
from convexlearn.data.options import Dialect
from convexlearn.errors import DataError, SpecError
from convexlearn.features.fitted import Features
from convexlearn.memory import shortage
from convexlearn.model.capabilities import AffinePredictor, Reconstructor, StructureDecoder
from convexlearn.model.predictor import Decoded, Predictor
from convexlearn.model.result import Result
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Inputs
from convexlearn.spec.arrangement import arranged, groups_in
from convexlearn.spec.sections import Data
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import exposure_in, open_table, role, total_offset

# A prediction holds each score, and two more numbers on the way to its probability.
_BYTES_PER_SCORE = 24.0


class UncertaintyState(Protocol):
    """What prediction and the model file need of the model that an uncertainty method fits."""

    @property
    def changes_predictions(self) -> bool:
        """Whether its predictions differ from those of the fitted coefficients."""

    def decoded(self, model: ModelState, table: Table, scores: Array, plain: Decoded, /) -> Decoded:
        """Return the predictions, given those of the fitted coefficients alone."""

    def state(self) -> dict[str, Any]:
        """Return plain data and arrays, for the model file."""


@dataclass(frozen=True)
class ModelState:
    """A predictor with the proof of its fit, and with what it needs to read new rows."""

    predictor: Predictor
    result: Result
    # The dual point behind the lower bound, by the spec's keys.
    duals: dict[str, Array]
    has_offset: bool
    # How the training file was written.
    dialect: Dialect | None = None
    uncertainty_model: UncertaintyState | None = None

    @property
    def spec(self) -> Spec:
        return self.predictor.spec

    @property
    def features(self) -> Features:
        return self.predictor.features

    @property
    def schema(self) -> OutputSchema:
        return self.predictor.schema

    @property
    def intercept(self) -> Entrywise:
        return self.predictor.intercept

    @property
    def is_optimal(self) -> bool:
        return self.result.status == "optimal"

    @property
    def may_have_uncertainty(self) -> bool:
        """False where the `uncertainty` package would have nothing to say, and need not be loaded.

        Maximum entropy discrimination has a posterior without any method.
        """
        has_prior = any(each.type == "relative_entropy" for each in self.spec.regularizer)
        return self.uncertainty_model is not None or self.spec.loss.has_posterior or has_prior

    @property
    def affine(self) -> AffinePredictor:
        """The predictor, for code that is reached only by models with coefficients."""
        assert isinstance(self.predictor, AffinePredictor)
        return self.predictor

    @property
    def decoder(self) -> StructureDecoder:
        """The predictor, for code that is reached only where the spec has a structure."""
        assert isinstance(self.predictor, StructureDecoder)
        return self.predictor

    def with_predictor(self, **changes: Any) -> ModelState:
        """Return the model with these fields of its predictor replaced."""
        return replace(self, predictor=replace(self.predictor, **changes))

    # From data to scores.

    def open(self, data: Any, groups: Any = None, stated: Data | None = None) -> Table:
        """Return rows to predict as a table. `stated` has any options for reading their file."""
        table = open_table(
            self.spec, data, self.features.columns, dialect=self.dialect, stated=stated
        )
        return arranged(self.spec, table, groups_in(self.spec, table, groups))

    def offsets(self, table: Table, offset: Any = None) -> Entrywise:
        """Return the rows' offsets: those given or else the spec's column, plus log exposures."""
        column = role(table, offset, self.spec.data.offset, "offset")
        if column is None and self.has_offset:
            raise DataError("The model was fitted with an offset. Pass `offset=` for these rows.")
        return total_offset(column, exposure_in(self.spec, table))

    def inputs(self, table: Table) -> Inputs:
        return self.predictor.inputs(table)

    def scores_at(self, inputs: Inputs, offset: Entrywise) -> Array:
        return self.predictor.scores_at(inputs, offset)

    def scores(self, table: Table, offset: Any = None) -> Array:
        """Return the scores that predictions follow from. Refuse a row whose score overflows."""
        self._require_memory(table)
        inputs = self.inputs(table)
        offsets = self.offsets(table, offset)
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self.predictor.decision_scores(inputs, offsets)
        overflowed = np.nonzero(np.isnan(scores))[0]
        if len(overflowed):
            raise DataError(
                f"{table.where(int(overflowed[0]))}: its values are so large that the score "
                "overflows. Correct or remove the row."
            )
        return scores

    def _require_memory(self, table: Table) -> None:
        count = self.schema.n_outputs if self.schema.key is None else 1
        if lack := shortage(_BYTES_PER_SCORE * count * table.n_rows):
            raise DataError(
                f"{table.source}: {count:,} scores for each of {table.n_rows:,} rows would take "
                f"{lack}. Predict the rows in batches, or from a folder of parts."
            )

    def reconstruct(self, table: Table | None, offset: Any = None) -> Array:
        """Return the features of a table's rows from their codes, or those of the training rows."""
        predictor = self.predictor
        if not isinstance(predictor, Reconstructor):
            raise SpecError(
                "This model reconstructs nothing. That needs `outputs.type: codes`, or "
                "`outputs.transductive: true`."
            )
        if table is None:
            return predictor.reconstruct_training()
        return predictor.reconstruct(self.inputs(table), self.offsets(table, offset))

    # From scores to predictions. Unlike the predictor's, these heed any uncertainty.

    def decode(self, table: Table, scores: Array) -> Decoded:
        """Return the predictions for a table's rows, and any probabilities."""
        decoded = self.predictor.decode(table, scores)
        if self.uncertainty_model is None:
            return decoded
        return self.uncertainty_model.decoded(self, table, scores, decoded)

    def decode_predictions(self, table: Table, scores: Array) -> np.ndarray:
        """Return the predictions of `decode`, without the cost of its probabilities."""
        if self.uncertainty_model is None:
            return self.predictor.decode_predictions(table, scores)
        return self.decode(table, scores).predictions

    def decode_probabilities(self, table: Table, scores: Array) -> Array | None:
        """Return the probabilities of `decode`, without the cost of its predictions."""
        if self.uncertainty_model is None:
            return self.predictor.decode_probabilities(table, scores)
        return self.decode(table, scores).probabilities
