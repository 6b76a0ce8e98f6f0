"""The predictor of a linear model: scores = features·coefficients + intercept.

The coefficients are fitted in a working basis, for standardised inputs. They are reported for the
features as they are named, in the columns' own units.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, SparseMatrix
from convexlearn.errors import listing
from convexlearn.features.fitted import Unexpanded
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.classical import ClassicalErrors, Covariance, covariance_from
from convexlearn.model.column_ranges import ColumnRanges, ranges_from
from convexlearn.model.numerals import counted
from convexlearn.model.predictor import Headline, ModelSize, Predictor
from convexlearn.model.result import Result
from convexlearn.model.saved import PredictorState, SavedModel
from convexlearn.model.tables import (
    MAX_OUTPUTS,
    Cell,
    Figure,
    SummaryTable,
    TableOptions,
    Term,
    kernel_weights_table,
    largest,
    rank_notes,
)

if TYPE_CHECKING:
    from convexlearn.model.charts import Chart

# An optimal fit has found each coefficient to this fraction of the largest.
_ACCURACY = 1e-6
# The JSON result does not list a completed matrix with more cells than this.
_MAX_LISTED_CELLS = 100_000
_HEADING = Term("Coefficients", "Feature")


class FeaturePredictor(AffinePredictor):
    """What follows from having a coefficient for each feature, however those are held."""

    @property
    def is_linear(self) -> bool:
        return True

    def design(self, matrix: Any) -> Any:
        if isinstance(matrix, Unexpanded):
            # The fit may have added features since the rows were read.
            return replace(matrix, features=self.features)
        return matrix

    # The coefficients, in the units that each reader wants.

    def stated_coef(self) -> Array:
        return self.features.stated(self.dense_coef())

    def standardized_coef(self) -> Array | None:
        deviations = self.features.deviations
        return None if deviations is None else (self.stated_coef().T * deviations).T

    def _penalised_coef(self) -> Array:
        """Return the coefficients as the regularizers see them."""
        standardized = self.standardized_coef()
        return self.stated_coef() if standardized is None else standardized

    def _spectrum(self) -> Array:
        return np.asarray(np.linalg.svdvals(self._penalised_coef()), float)

    def in_own_units(self, is_optimal: bool) -> tuple[Array, Entrywise]:
        """Return the coefficients and the intercept as they are reported."""
        change = self.features.change_of_units()
        coef = self.dense_coef()
        if change is None:
            return coef, self.intercept
        reported = self.features.stated(coef, in_own_units=True)
        if is_optimal:
            reported = self._within_bounds(reported, change.matrix)
        return reported, self.intercept + change.constant @ coef

    def _within_bounds(self, reported: Array, change: SparseMatrix) -> Array:
        """Return them on any bound that they pass only by the error of a change of basis."""
        error = _ACCURACY * abs(change).sum(axis=1) * np.abs(self.dense_coef()).max(initial=0.0)
        bounded = reported.copy()
        for constraint in self.spec.constraints:
            if bounds := constraint.coefficient_bounds(self.features):
                columns, lower, upper = bounds
                values = bounded[columns].T
                clipped = np.clip(values, lower, upper)
                is_near = abs(clipped - values) <= error[columns]
                bounded[columns] = np.where(is_near, clipped, values).T
        return bounded

    def kernel_weights(self) -> Array | None:
        """Return each feature's weight, where a kernel selection is among the features."""
        kernel = self.spec.kernel
        if kernel is None or not kernel.learns_weights:
            return None
        strength = sum((each.entrywise() or (0, 0))[1] for each in self.spec.regularizer)
        standardized = self.standardized_coef()
        coef = self.dense_coef() if standardized is None else standardized
        norms = np.linalg.norm(coef.reshape(len(self.features.names), -1), axis=1)
        return kernel.selection_penalty(strength).weights(norms)

    def selected(self) -> list[str]:
        """Return the features that some output uses."""
        return [self.features.names[j] for j in np.flatnonzero(self.stated_coef().any(axis=1))]

    def attribute(self, name: str) -> Any:
        return self.kernel_weights() if name == "kernel_weights" else super().attribute(name)

    # Describing.

    def size(self) -> ModelSize:
        if (values := self.singular_values()) is not None:
            return ModelSize("rank", len(values))
        count = np.count_nonzero(self.stated_coef()) + np.count_nonzero(self.shared_weights)
        return ModelSize("nonzeros", int(count))

    def tables(self, options: TableOptions) -> list[SummaryTable]:
        if not self.features.names and not self.spec.intercept:
            return []
        if options.coefficients is not None:
            table = options.coefficients
        elif self.schema.kind == "matrix":
            table = self._table_of_matrix()
        else:
            table = self._table_of_many_outputs(options)
        tables = [table.with_notes(rank_notes(self.singular_values()))]
        if (weights := self.kernel_weights()) is not None:
            tables.append(kernel_weights_table(self.features.names, weights, options))
        return tables

    def _table_of_many_outputs(self, options: TableOptions) -> SummaryTable:
        """Return a corner of the coefficient matrix, and which rows the regularizers have kept."""
        names = self.features.names
        n_outputs = self.schema.n_outputs
        coef, intercept = self.in_own_units(options.is_optimal)
        standardized = self.standardized_coef()
        sizes = np.linalg.norm(coef if standardized is None else standardized, axis=1)
        shown = options.ordered(largest(sizes, options.max_rows))
        named = [(names[j], coef[j]) for j in shown]
        if self.spec.intercept:
            named.insert(0, ("(intercept)", np.atleast_1d(intercept)))
        rows: list[list[Cell]] = [
            [name, *map(Figure, values[:MAX_OUTPUTS])] for name, values in named
        ]
        notes = []
        if len(shown) < len(names) or n_outputs > MAX_OUTPUTS:
            notes.append(
                f"Shown: the {len(shown)} largest of {len(names):,} rows, and "
                f"{min(n_outputs, MAX_OUTPUTS)} of {n_outputs:,} outputs. "
                "The JSON result has them all."
            )
        selected = self.selected()
        which = f": {listing(selected)}" if 0 < len(selected) < len(names) else "."
        notes.append(f"Selected rows, {len(selected):,} of {len(names):,}{which}")
        return SummaryTable([_HEADING, *self.schema.texts[:MAX_OUTPUTS]], rows, notes)

    def _table_of_matrix(self) -> SummaryTable:
        n_rows = len(self.features.names)
        heading = f"A matrix of {n_rows:,} × {self.schema.n_outputs:,}, plus {self.intercept:.6g}"
        n_selected = len(self.selected())
        notes = [f"Selected rows, {n_selected:,} of {n_rows:,}."] if n_selected < n_rows else []
        return SummaryTable([heading], notes=notes)

    def json_entries(self, is_optimal: bool) -> dict[str, Any]:
        names = self.features.names
        kind = self.schema.kind
        entries = super().json_entries(is_optimal)
        if kind != "matrix" or len(names) * self.schema.n_outputs <= _MAX_LISTED_CELLS:
            coef, intercept = self.in_own_units(is_optimal)
            entries["coefficients"] = dict(zip(names, coef.tolist(), strict=True))
            entries["intercept"] = np.asarray(intercept).tolist()
        if (standardized := self.standardized_coef()) is not None:
            entries["standardized_coefficients"] = dict(
                zip(names, standardized.tolist(), strict=True)
            )
        if (weights := self.kernel_weights()) is not None:
            entries["kernel_weights"] = weights.tolist()
        if kind not in ("single", "matrix"):
            entries["selected"] = self.selected()
        return entries

    def headline(self, result: Result, n_rows: int) -> Headline:
        if (values := self.singular_values()) is not None:
            return Headline("Rank", f"{len(values):,}", "Patterns that the outputs share")
        coef = self.stated_coef()
        n_used = np.count_nonzero(coef if coef.ndim == 1 else coef.any(axis=1))
        remark = f"Out of {len(coef):,}"
        n_columns = len(self.features.columns)
        if n_columns != len(coef):
            remark += f", made from {counted(n_columns, 'column')}"
        return Headline("Features used", f"{n_used:,}", remark)

    def introduction(self) -> str:
        if self.schema.kind == "matrix" or not self.features.names:
            return ""
        text = "A coefficient is what one more unit of a feature adds to the score."
        if self.features.deviations is None:
            text += " Where features differ in units, its size is no measure of importance."
        elif self.schema.kind == "single":
            text += " A standardised one is for a standard deviation of a standardised column."
        return text


@dataclass(frozen=True, eq=False)
class LinearPredictor(FeaturePredictor):
    """A linear model whose coefficients are written out."""

    # A vector, or a matrix with a row for each feature and a column for each output.
    coef: Array
    # What a fit keeps for its table and its curves. No prediction depends on them.
    errors: ClassicalErrors | None = field(default=None, kw_only=True)
    ranges: ColumnRanges | None = field(default=None, kw_only=True)

    def covariance(self) -> Covariance | None:
        """Return the classical covariance, if the fit kept one and nothing has been edited."""
        return None if self.errors is None else self.errors.at(self.coef, self.intercept)

    def dense_coef(self) -> Array:
        return self.coef

    def editable(self, is_optimal: bool) -> tuple[Array | None, Entrywise]:
        return self.in_own_units(is_optimal)

    def edited(self, coef: Array | None, intercept: Entrywise, is_optimal: bool) -> Predictor:
        assert coef is not None
        reported_coef, reported_intercept = self.in_own_units(is_optimal)
        if reported_coef is self.coef:
            # They are reported as they were fitted.
            return replace(self, coef=coef, intercept=intercept)
        # Only the difference goes the way back, which would cost the whole many digits.
        step = coef - reported_coef
        intercept = self.intercept + (intercept - reported_intercept)
        if not step.any():
            return replace(self, intercept=intercept)
        back = self.features.change_of_units(back=True)
        assert back is not None
        intercept = intercept + back.constant @ step
        return replace(self, coef=self.coef + back.matrix @ step, intercept=intercept)

    def charts(self) -> list[Chart]:
        from convexlearn.families.linear.charts import coefficient_charts

        # No eye sees whether a coefficient was moved onto its bound.
        coef, _ = self.in_own_units(is_optimal=False)
        return coefficient_charts(self, coef)

    def state(self) -> PredictorState:
        kept = {"covariance": self.covariance(), "ranges": self.ranges}
        sections = {key: each._asdict() for key, each in kept.items() if each is not None}
        return PredictorState({"coef": self.coef}, sections)

    @classmethod
    def from_state(cls, saved: SavedModel) -> LinearPredictor:
        coef = saved.coefficients(len(saved.features.names))
        schema = saved.schema
        predictor = LinearPredictor(saved.spec, saved.features, schema, saved.intercept(), coef)
        if "covariance" in saved.header:
            n_thresholds = len(schema.levels) - 1 if saved.spec.loss.type == "ordinal" else 0
            width = schema.n_outputs + coef.size + n_thresholds
            covariance = covariance_from(saved.section("covariance"), width, schema.n_outputs)
            errors = ClassicalErrors(coef.copy(), np.array(predictor.intercept), covariance)
            predictor = replace(predictor, errors=errors)
        if "ranges" in saved.header:
            predictor = replace(predictor, ranges=ranges_from(saved.section("ranges")))
        return predictor
