"""The protocol that the fitted part of every model follows.

A predictor takes rows through three steps: `inputs` encodes a table, `scores_at` gives the scores
that the loss is on, and `decode` turns those into predictions. It also measures them, describes
itself for the summary, the JSON result and the report, and saves itself. Each family keeps its
predictor in its own folder. What only some predictors can do is in `capabilities`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.data import Label, Table
from convexlearn.features.fitted import Features
from convexlearn.functions.smooth import sigmoid
from convexlearn.losses.multiclass import Softmax
from convexlearn.model.metrics import measure
from convexlearn.model.nuisance import Nuisance, Thresholds
from convexlearn.model.result import Result
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Inputs, ScoredRows, inputs_of
from convexlearn.spec.spec import Spec

if TYPE_CHECKING:
    from convexlearn.model.charts import Chart, ReportSection
    from convexlearn.model.kernel_expansion import KernelExpansion
    from convexlearn.model.saved import PredictorState, SavedModel
    from convexlearn.model.tables import SummaryTable, TableOptions


class Decoded(NamedTuple):
    """Predictions, with any probabilities."""

    # One for each row, or a row of them for many outputs.
    predictions: np.ndarray
    # For each row, the probabilities of the classes or labels, if the loss models them.
    probabilities: Array | None = None


class ModelSize(NamedTuple):
    """How much of a model is in use, as a path shows it for each point."""

    # What is counted, as a JSON key: "nonzeros", "rank" or "support_vectors".
    key: str
    value: int


class Headline(NamedTuple):
    """A figure for the top of the report."""

    name: str
    value: str
    remark: str


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """The fitted parameters of a model, with the features and outputs that they are for."""

    spec: Spec
    features: Features
    schema: OutputSchema
    intercept: Entrywise
    # The thresholds of an ordinal model, or the baseline hazard of a survival model.
    nuisance: Nuisance | None = field(default=None, kw_only=True)

    @property
    def classes(self) -> list[Label] | None:
        """The classes or ordered levels that it predicts, or None if it predicts neither."""
        return self.schema.levels if isinstance(self.nuisance, Thresholds) else self.schema.classes

    # Scoring.

    def inputs(self, table: Table) -> Inputs:
        """Return a table's rows as the numbers that `scores_at` takes."""
        return inputs_of(self.features, self.schema, table)

    @abstractmethod
    def scores_at(self, inputs: Inputs, offset: Entrywise) -> Array:
        """Return the scores that the loss is on."""

    def training_scores(self, inputs: Inputs, offset: Entrywise) -> Array:
        """Return `scores_at` for the training rows, whose scores the fit may have kept."""
        return self.scores_at(inputs, offset)

    def decision_scores(self, inputs: Inputs, offset: Entrywise) -> Array:
        """Return the scores that `decode` takes, which are usually those of `scores_at`."""
        return self.scores_at(inputs, offset)

    @property
    def is_linear(self) -> bool:
        """Whether the scores are the named features times coefficients."""
        return False

    @property
    def expansion(self) -> KernelExpansion | None:
        """The kernel and the support vectors, if rows are scored through a nonlinear kernel."""
        return None

    @property
    def predicts_in_parts(self) -> bool:
        """Whether a prediction depends only on its own row, or on those of its own sequence."""
        return True

    # Decoding.

    def decode(self, table: Table, scores: Array) -> Decoded:
        """Return the predictions for a table's rows, and any probabilities."""
        return Decoded(self.predictions(scores), self.probabilities(scores))

    def decode_predictions(self, table: Table, scores: Array) -> np.ndarray:
        """Return the predictions of `decode`, without the cost of its probabilities."""
        return self.predictions(scores)

    def decode_probabilities(self, table: Table, scores: Array) -> Array | None:
        """Return the probabilities of `decode`, without the cost of its predictions."""
        return self.probabilities(scores)

    def predictions(self, scores: Array) -> np.ndarray:
        """Return what each row's scores predict by themselves: a class, or a value."""
        schema = self.schema
        if isinstance(self.nuisance, Thresholds):
            return np.array(schema.levels)[self.nuisance.likeliest(scores)]
        if schema.kind in ("classes", "clusters"):
            return np.array(schema.names)[scores.argmax(axis=1)]
        if schema.two_classes is not None:
            is_positive = scores > self.spec.loss.threshold
            return np.array(schema.two_classes.negative_and_positive())[is_positive.astype(int)]
        probabilities = self.probabilities(scores)
        return self.spec.loss.mean(scores) if probabilities is None else probabilities

    def probabilities(self, scores: Array) -> Array | None:
        """Return the class probabilities for these scores, or None if the loss models none.

        There is a column for each class, or for many labels one for each label's positive class.
        """
        if isinstance(self.nuisance, Thresholds):
            return self.nuisance.probabilities(scores)
        schema = self.schema
        loss = self.spec.loss
        log_odds = loss.log_odds(scores)
        if schema.kind in ("classes", "shares"):
            if loss.across_classes != "never" or log_odds is None:
                return loss.class_probabilities(scores)
            # Each class against the rest: its sigmoid, over the sum of all.
            log_sigmoids = -np.logaddexp(0.0, -log_odds)
            return Softmax().class_probabilities(log_sigmoids)
        if schema.two_classes is None or log_odds is None:
            return None
        if schema.kind == "targets":
            return sigmoid(log_odds)
        signs = (-1, 1) if schema.two_classes.positive == 1 else (1, -1)
        return np.column_stack([sigmoid(sign * log_odds) for sign in signs])

    def measure(self, rows: ScoredRows) -> dict[str, float | None]:
        """Return the metrics of these rows, with None for one that they do not define."""
        return measure(self.spec.loss, self.schema, rows.scores, rows.y, rows.weight, self.nuisance)

    # Parameters, as `Model` offers them.

    def attribute(self, name: str) -> Any:
        """Return what `Model` has under a name that only some models have, such as `support`.

        It is None for a name that means nothing to this predictor.
        """
        return None

    def editable(self, is_optimal: bool) -> tuple[Array | None, Entrywise]:
        """Return the `coef`, if one is held, and the `intercept` that a user sees and may edit."""
        return None, self.intercept

    def edited(self, coef: Array | None, intercept: Entrywise, is_optimal: bool) -> Predictor:
        """Return the predictor with these values in place of those of `editable`."""
        return replace(self, intercept=intercept)

    def copied(self) -> Self:
        """Return the predictor with arrays of its own, so that an edit reaches no other."""
        values = self.as_fields().items()
        arrays: dict[str, Any] = {k: v.copy() for k, v in values if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    def as_fields(self) -> dict[str, Any]:
        """Return the fields by name, from which to build a predictor that adds to this one."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def intercept_names(self) -> list[str] | None:
        """What each intercept is for, where that is not one of the outputs."""
        return None

    def singular_values(self) -> Array | None:
        """Return the singular values that count towards the rank, if a norm lowers that."""
        return None

    # Describing.

    @abstractmethod
    def size(self) -> ModelSize:
        """Return how much of the model is in use."""

    @abstractmethod
    def tables(self, options: TableOptions) -> list[SummaryTable]:
        """Return tables of the fitted parameters, for the summary, a notebook and the report."""

    def training_tables(self) -> list[SummaryTable]:
        """Return tables of what the fit found in its training rows, for the summary."""
        return []

    def json_entries(self, is_optimal: bool) -> dict[str, Any]:
        """Return the keys that it adds to the JSON result."""
        intercept = np.asarray(self.intercept).tolist()
        return {"coefficients": None, "standardized_coefficients": None, "intercept": intercept}

    def headline(self, result: Result, n_rows: int) -> Headline:
        """Return the model's size for the top of the report, given the number of training rows."""
        key, count = self.size()
        return Headline(key.replace("_", " ").capitalize(), f"{count:,}", "")

    def introduction(self) -> str:
        """Return a sentence on how to read its tables, for the report."""
        return ""

    def charts(self) -> list[Chart]:
        """Return charts of the fitted parameters, for the report."""
        return []

    def report_sections(self, training: Table) -> list[ReportSection]:
        """Return any sections of the report that only this kind of model has."""
        return []

    # Saving.

    @abstractmethod
    def state(self) -> PredictorState:
        """Return what the model file keeps of it, besides the fields above."""

    @classmethod
    @abstractmethod
    def from_state(cls, saved: SavedModel) -> Predictor:
        """Rebuild it from a model file. Raise ValueError if the parts do not fit together."""
