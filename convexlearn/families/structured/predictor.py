"""The predictor of structured outputs, which decodes the scores of a linear or kernel predictor."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise
from convexlearn.data import Table
from convexlearn.families.kernel.predictor import KernelPredictor, scorer_from_state
from convexlearn.families.linear.predictor import LinearPredictor
from convexlearn.families.structured.layouts.base import StructureLayout
from convexlearn.families.structured.layouts.choice import layout_from
from convexlearn.model.capabilities import AffinePredictor, StructureDecoder, Truth
from convexlearn.model.metrics import defined
from convexlearn.model.predictor import Decoded, Headline, Predictor
from convexlearn.model.result import Result
from convexlearn.model.saved import PredictorState, SavedModel
from convexlearn.model.scoring import ScoredRows
from convexlearn.model.tables import Cell, Figure, SummaryTable, TableOptions

if TYPE_CHECKING:
    from convexlearn.model.charts import Chart

# Marks an array among a user's outputs in the model file.
_VALUES = "$values"


@dataclass(frozen=True, eq=False)
class StructuredPredictor(StructureDecoder):
    """What a structure adds to the predictor that scores its rows. See `over`."""

    layout: StructureLayout
    # The weights on pairs of labels or on rules.
    shared: Array
    # For a user's own structure, the outputs of the dual point. Only `verify` needs them.
    dual_outputs: list[Any] | None

    @staticmethod
    def over(
        scorer: AffinePredictor,
        layout: StructureLayout,
        shared: Array,
        dual_outputs: list[Any] | None = None,
    ) -> StructuredPredictor:
        """Return the predictor that decodes the scores of a linear or kernel `scorer`."""
        combined = _OverFeatures if scorer.expansion is None else _OverKernel
        return combined(
            **scorer.as_fields(), layout=layout, shared=shared, dual_outputs=dual_outputs
        )

    # Decoding.

    @property
    def predicts_in_parts(self) -> bool:
        return self.spec.structure == "sequence" and super().predicts_in_parts

    def decode(self, table: Table, scores: Array) -> Decoded:
        with parallel.team(_has_several_examples(table)):
            return self.layout.decode(table, scores, self.shared)

    def decode_predictions(self, table: Table, scores: Array) -> np.ndarray:
        with parallel.team(_has_several_examples(table)):
            return self.layout.predictions(table, scores, self.shared)

    def decode_probabilities(self, table: Table, scores: Array) -> Array | None:
        with parallel.team(_has_several_examples(table)):
            return self.layout.probabilities(table, scores, self.shared)

    def measure(self, rows: ScoredRows) -> dict[str, float | None]:
        decoded = self.decode(rows.table, rows.scores)
        truth = Truth(rows.targets, rows.y)
        return defined(self.measure_decoded(rows.table, truth, decoded, rows.weight))

    def measure_decoded(
        self, table: Table, truth: Truth, decoded: Decoded, weight: Array
    ) -> dict[str, Any]:
        return self.layout.measure(table, truth, decoded, weight)

    @property
    def distance(self) -> str | None:
        return self.layout.distance

    def distances(self, table: Table, truth: Truth, decoded: Decoded) -> Array:
        return self.layout.distances(table, truth, decoded)

    # Parameters.

    @property
    def shared_weights(self) -> Array:
        return self.shared

    def named_shared_weights(self) -> dict[str, Any]:
        return self.layout.named(self.shared)

    def with_shared_weights(self, weights: Array) -> Self:
        return replace(self, shared=weights)

    def attribute(self, name: str) -> Any:
        if name == "structure_weights":
            return self.named_shared_weights()
        return super().attribute(name)

    @property
    def _shares_all_weights(self) -> bool:
        """Whether `coef` is the shared weights, as under a user's own feature map."""
        return self.spec.structure == "custom" and self.is_linear

    def editable(self, is_optimal: bool) -> tuple[Array | None, Entrywise]:
        if self._shares_all_weights:
            return self.shared, self.intercept
        return super().editable(is_optimal)

    def edited(self, coef: Array | None, intercept: Entrywise, is_optimal: bool) -> Predictor:
        if self._shares_all_weights:
            return replace(self, shared=np.full_like(self.shared, coef), intercept=intercept)
        return super().edited(coef, intercept, is_optimal)

    # Describing.

    def _shared_weights_tables(self, options: TableOptions) -> list[SummaryTable]:
        """Return a table of the largest weights on pairs or rules, if there are any."""
        shared = self.shared
        if not len(shared):
            return []
        named = self.named_shared_weights()
        names = list(named)
        labels = self.schema.texts
        shape = (len(names), *np.shape(named[names[0]]))
        leading = np.argsort(-np.abs(shared), kind="stable")[: options.max_rows]
        shown = leading[shared[leading] != 0]
        rows: list[list[Cell]] = []
        for j in shown.tolist():
            which, *pair = np.unravel_index(j, shape)
            transition = " → ".join(labels[label] for label in pair)
            rows.append([f"{names[which]} {transition}", Figure(shared[j])])
        heading = ["Structure weights", f"{np.count_nonzero(shared):,} of {len(shared):,} nonzero"]
        return [SummaryTable(heading, rows, bars=shared[shown].tolist())]

    def tables(self, options: TableOptions) -> list[SummaryTable]:
        return super().tables(options) + self._shared_weights_tables(options)  # type: ignore[safe-super]

    def json_entries(self, is_optimal: bool) -> dict[str, Any]:
        named = self.named_shared_weights()
        weights = {name: np.asarray(values).tolist() for name, values in named.items()}
        return super().json_entries(is_optimal) | {"structure_weights": weights}

    def headline(self, result: Result, n_rows: int) -> Headline:
        if self.features.names or not self.is_linear:
            return super().headline(result, n_rows)
        n_used = np.count_nonzero(self.shared)
        return Headline("Weights used", f"{n_used:,}", f"Of {len(self.shared):,}")

    def charts(self) -> list[Chart]:
        from convexlearn.families.structured.charts import transition_charts

        return super().charts() + transition_charts(self)

    def prediction_charts(self, rows: ScoredRows) -> list[Chart]:
        from convexlearn.families.structured.charts import decoding_charts

        return decoding_charts(self, rows)

    # Saving.

    def state(self) -> PredictorState:
        try:
            # As text, since there may be thousands of small arrays.
            outputs = json.dumps(self.dual_outputs, allow_nan=False, default=_tagged)
        except (TypeError, ValueError):
            # A model predicts without them.
            outputs = "null"
        section = {"state": self.layout.state(), "shared": self.shared, "seen": outputs}
        return super().state().with_section("structure", section)  # type: ignore[safe-super]

    @classmethod
    def from_state(cls, saved: SavedModel) -> Any:
        section = saved.section("structure")
        layout = layout_from(saved.spec, saved.schema, section["state"])
        shared = section["shared"]
        if shared.shape != (layout.n_shared,) or layout.schema != saved.schema:
            raise ValueError("the weights do not match the structure")
        outputs = json.loads(section["seen"], object_hook=_untagged)
        return cls.over(scorer_from_state(saved), layout, shared, outputs)


@dataclass(frozen=True, eq=False)
class _OverFeatures(StructuredPredictor, LinearPredictor):
    """A structure whose rows are scored by their features."""


@dataclass(frozen=True, eq=False)
class _OverKernel(StructuredPredictor, KernelPredictor):
    """A structure whose rows are scored through a kernel."""


def _has_several_examples(table: Table) -> bool:
    """Return whether there are examples to divide among threads."""
    return table.n_rows > 1 if table.places is None else len(table.places.ends) > 2


def _tagged(value: Any) -> Any:
    """Return an array or a NumPy scalar as JSON can hold it."""
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind not in "biufU":
        raise TypeError("not plain data")
    return {_VALUES: value.tolist()} if value.ndim else value.item()


def _untagged(mapping: dict[str, Any]) -> Any:
    return np.array(mapping[_VALUES]) if _VALUES in mapping else mapping
