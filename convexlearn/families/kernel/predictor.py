"""The predictor of a model with a nonlinear kernel: a row's score is Σ aᵢ·k(x, xᵢ) + intercept."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.families.linear.predictor import LinearPredictor
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.numerals import counted
from convexlearn.model.predictor import Headline, ModelSize
from convexlearn.model.result import Result
from convexlearn.model.saved import PredictorState, SavedModel
from convexlearn.model.scoring import Inputs, inputs_of
from convexlearn.model.tables import (
    MAX_OUTPUTS,
    SummaryTable,
    TableOptions,
    first_figures,
    kernel_weights_table,
    rank_notes,
)

if TYPE_CHECKING:
    from convexlearn.model.charts import Chart


@dataclass(frozen=True, eq=False)
class KernelPredictor(AffinePredictor):
    """A coefficient for each support vector."""

    # A vector, or a matrix with a row for each support vector and a column for each output.
    dual_coef: Array
    kernel_expansion: KernelExpansion

    @property
    def expansion(self) -> KernelExpansion:
        return self.kernel_expansion

    @property
    def predicts_in_parts(self) -> bool:
        return not self.expansion.is_precomputed

    def inputs(self, table: Table) -> Inputs:
        return inputs_of(self.features, self.schema, table, self.expansion.kernel)

    def design(self, matrix: Any) -> Any:
        return self.expansion.pairs(matrix)

    def dense_coef(self) -> Array:
        return self.dual_coef

    def _spectrum(self) -> Array:
        return self.expansion.spectrum

    def attribute(self, name: str) -> Any:
        match name:
            case "support":
                return self.expansion.support.rows
            case "dual_coef":
                return self.dual_coef
            case "kernel_weights":
                return self.expansion.weights
        return super().attribute(name)

    def size(self) -> ModelSize:
        if (values := self.singular_values()) is not None:
            return ModelSize("rank", len(values))
        return ModelSize("support_vectors", len(self.dual_coef))

    def tables(self, options: TableOptions) -> list[SummaryTable]:
        expansion = self.expansion
        support = f"{len(expansion.support):,} support vectors"
        if self.spec.intercept:
            support += f"; intercept {first_figures(np.atleast_1d(self.intercept), MAX_OUTPUTS)}"
        notes = [support, *rank_notes(self.singular_values())]
        tables = [SummaryTable([f"Kernel  {expansion.kernel.formula()}"], notes=notes)]
        if (weights := expansion.weights) is not None:
            names = [f"μ{j + 1}" for j in range(len(weights))]
            tables.append(kernel_weights_table(names, weights, options))
        return tables

    def json_entries(self, is_optimal: bool) -> dict[str, Any]:
        entries = super().json_entries(is_optimal)
        entries["kernel"] = self.expansion.kernel.to_dict()
        entries["support_vectors"] = len(self.dual_coef)
        if self.expansion.weights is not None:
            entries["kernel_weights"] = self.expansion.weights.tolist()
        return entries

    def headline(self, result: Result, n_rows: int) -> Headline:
        if (values := self.singular_values()) is not None:
            return Headline("Rank", f"{len(values):,}", "Patterns that the outputs share")
        remark = f"Of {counted(n_rows, 'training row')}"
        return Headline("Support vectors", f"{len(self.dual_coef):,}", remark)

    def introduction(self) -> str:
        return (
            "A kernel model has no coefficients for features. It scores a row by its likeness to "
            "some training rows, the support vectors."
        )

    def charts(self) -> list[Chart]:
        from convexlearn.model.charts import rank_charts

        return rank_charts(self.singular_values())

    def state(self) -> PredictorState:
        return PredictorState({"coef": self.dual_coef}, {"machine": self.expansion.state()})

    @classmethod
    def from_state(cls, saved: SavedModel) -> KernelPredictor:
        spec = saved.spec
        features = saved.features
        expansion = KernelExpansion.from_state(saved.section("machine"), spec, features)
        dual_coef = saved.coefficients(len(expansion.support))
        return KernelPredictor(
            spec, features, saved.schema, saved.intercept(), dual_coef, expansion
        )


def scorer_from_state(saved: SavedModel) -> AffinePredictor:
    """Rebuild the linear or kernel predictor that another family's predictor adds to."""
    if saved.has_nonlinear_kernel:
        return KernelPredictor.from_state(saved)
    return LinearPredictor.from_state(saved)
