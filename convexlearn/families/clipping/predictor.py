"""The predictor of a clipped fit: a linear or kernel predictor that knows its outliers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.families.clipping.outliers import KEYS, RowFigures
from convexlearn.families.kernel.predictor import KernelPredictor, scorer_from_state
from convexlearn.families.linear.predictor import LinearPredictor
from convexlearn.model.predictor import Predictor
from convexlearn.model.saved import SavedModel
from convexlearn.model.tables import SummaryTable

if TYPE_CHECKING:
    from convexlearn.model.charts import ReportSection

_MAX_SUMMARY_ROWS = 5


@dataclass(frozen=True, eq=False)
class ClippedPredictor(Predictor):
    """What clipping adds to the predictor that was fitted to the kept rows. See `over`."""

    # The arrays of `outliers.by_row`. The model file keeps them among the duals.
    row_arrays: Mapping[str, Array]

    @staticmethod
    def over(scorer: Predictor, duals: Mapping[str, Array]) -> ClippedPredictor:
        """Return a linear or kernel `scorer` with the rows' figures that are among these duals."""
        combined = _OverFeatures if scorer.expansion is None else _OverKernel
        row_arrays = {key: duals[key] for key in KEYS if key in duals}
        return combined(**scorer.as_fields(), row_arrays=row_arrays)

    @property
    def row_figures(self) -> RowFigures:
        return RowFigures.of(self.row_arrays)

    def attribute(self, name: str) -> Any:
        return self.row_figures.kept if name == "outlier_weights" else super().attribute(name)

    def training_tables(self) -> list[SummaryTable]:
        return [self.row_figures.table(lambda row: f"position {row}", _MAX_SUMMARY_ROWS)]

    def json_entries(self, is_optimal: bool) -> dict[str, Any]:
        figures = self.row_figures
        outliers = {
            "rows": np.flatnonzero(figures.kept == 0).tolist(),
            "weights": _with_nulls(figures.kept),
            "relaxed_weights": _with_nulls(figures.relaxed),
        }
        return super().json_entries(is_optimal) | {"outliers": outliers}

    def report_sections(self, training: Table) -> list[ReportSection]:
        from convexlearn.families.clipping.charts import outlier_section

        return [outlier_section(self.spec.loss, self.row_figures, training)]

    @classmethod
    def from_state(cls, saved: SavedModel) -> Any:
        return cls.over(scorer_from_state(saved), saved.duals)


@dataclass(frozen=True, eq=False)
class _OverFeatures(ClippedPredictor, LinearPredictor):
    """A clipped fit that scores rows by their features."""


@dataclass(frozen=True, eq=False)
class _OverKernel(ClippedPredictor, KernelPredictor):
    """A clipped fit that scores rows through a kernel."""


def _with_nulls(values: Array) -> list[float | None]:
    """Return the values as a list, with None for NaN."""
    return [None if math.isnan(value) else value for value in values.tolist()]
