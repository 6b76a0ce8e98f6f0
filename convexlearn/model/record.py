"""Everything that a fit leaves behind, and what follows from it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.errors import DataError
from convexlearn.features.fitted import Features
from convexlearn.functions.smooth import sigmoid
from convexlearn.model.classes import Classes
from convexlearn.model.result import Result
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import role


@dataclass(frozen=True)
class Record:
    spec: Spec
    features: Features
    classes: Classes | None
    has_offset: bool
    coef: Array
    intercept: float
    # The dual point behind the lower bound, by the spec's keys.
    duals: dict[str, Array]
    result: Result

    def scores(self, table: Table, offset: Any = None) -> Array:
        scores = self.features.matrix(table) @ self.coef + self.intercept
        column = role(table, offset, self.spec.data.offset, "offset")
        if column is None and self.has_offset:
            raise DataError("The model was fitted with an offset. Pass `offset=` for these rows.")
        return scores if column is None else scores + column.numbers()

    def predictions(self, scores: Array) -> np.ndarray:
        if self.classes is None:
            return self.spec.loss.mean(scores)
        return np.array(self.classes.negative_and_positive())[(scores > 0).astype(int)]

    def probabilities(self, scores: Array) -> Array | None:
        log_odds = self.spec.loss.log_odds(scores)
        if self.classes is None or log_odds is None:
            return None
        signs = (-1, 1) if self.classes.positive == 1 else (1, -1)
        return np.column_stack([sigmoid(sign * log_odds) for sign in signs])

    def standardized_coef(self) -> Array | None:
        deviations = self.features.deviations
        return None if deviations is None else self.coef * deviations

    def to_dict(self) -> dict[str, Any]:
        def named(values: Array | None) -> dict[str, float] | None:
            names = self.features.names
            return None if values is None else dict(zip(names, values.tolist(), strict=True))

        found = asdict(self.result) | {
            "coefficients": named(self.coef),
            "standardized_coefficients": named(self.standardized_coef()),
            "intercept": self.intercept,
        }
        if self.classes is not None:
            positive = self.classes.negative_and_positive()[1]
            found |= {"classes": self.classes.labels, "positive": positive}
        return found
