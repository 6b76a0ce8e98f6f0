"""The predictor of a completed matrix that is held as two narrow factors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.families.linear.predictor import FeaturePredictor, LinearPredictor
from convexlearn.features.factors import Factors
from convexlearn.model.predictor import Predictor
from convexlearn.model.saved import PredictorState, SavedModel
from convexlearn.model.scoring import Inputs, scores_of

if TYPE_CHECKING:
    from convexlearn.model.charts import Chart


@dataclass(frozen=True, eq=False)
class CompletionPredictor(FeaturePredictor):
    """Each row's score is one cell of the matrix, which is formed only when a user asks for it."""

    factors: Factors

    def dense_coef(self) -> Array:
        return self.factors.dense()

    def scores_at(self, inputs: Inputs, offset: Entrywise) -> Array:
        return scores_of(self.schema, inputs, self.factors, self.intercept, offset)

    def _spectrum(self) -> Array:
        return self.factors.svd()[1]

    def selected(self) -> list[str]:
        return [self.features.names[j] for j in np.flatnonzero(self.factors.left.any(axis=1))]

    def attribute(self, name: str) -> Any:
        if name == "coef":
            return self.factors.dense()
        return self.factors if name == "factors" else super().attribute(name)

    def edited(self, coef: Array | None, intercept: Entrywise, is_optimal: bool) -> Predictor:
        if coef is None:
            return replace(self, intercept=intercept)
        return LinearPredictor(self.spec, self.features, self.schema, intercept, coef)

    def charts(self) -> list[Chart]:
        from convexlearn.model.charts import rank_charts

        return rank_charts(self.singular_values())

    def state(self) -> PredictorState:
        return PredictorState(self.factors._asdict(), {})

    @classmethod
    def from_state(cls, saved: SavedModel) -> CompletionPredictor:
        factors = Factors(saved.arrays["left"], saved.arrays["right"])
        if factors.left.ndim != 2 or factors.left.shape[1:] != factors.right.shape[1:]:
            raise ValueError("not the factors of a matrix")
        if factors.shape != (len(saved.features.names), len(saved.schema.names)):
            raise ValueError("the factors do not match the rows and columns")
        if not all(np.isfinite(factor).all() for factor in factors):
            raise ValueError("the factors are not finite")
        return cls(saved.spec, saved.features, saved.schema, saved.intercept(), factors)
