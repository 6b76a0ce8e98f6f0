"""Everything that a fit leaves behind, and what follows from it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.data import Table
from convexlearn.errors import DataError
from convexlearn.features.factors import Factors
from convexlearn.features.fitted import Features
from convexlearn.functions.smooth import sigmoid
from convexlearn.losses.multiclass import Softmax
from convexlearn.model.head import Head
from convexlearn.model.result import Result
from convexlearn.model.scoring import inputs_of, scores_of
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import role

# A completed matrix with more cells than this is not listed.
MOST_LISTED_CELLS = 100_000
# Singular values below this fraction of the largest do not count towards the rank.
_NEGLIGIBLE = 1e-7


@dataclass(frozen=True)
class Record:
    spec: Spec
    features: Features
    head: Head
    has_offset: bool
    # A vector, or a matrix with a row for each feature and a column for each output.
    coef: Array | Factors
    intercept: Entrywise
    # The dual point behind the lower bound, by the spec's keys.
    duals: dict[str, Array]
    result: Result

    def scores(self, table: Table, offset: Any = None) -> Array:
        inputs = inputs_of(self.features, self.head, table)
        column = role(table, offset, self.spec.data.offset, "offset")
        if column is None and self.has_offset:
            raise DataError("The model was fitted with an offset. Pass `offset=` for these rows.")
        offsets = 0.0 if column is None else column.numbers()
        return scores_of(self.head, inputs, self.coef, self.intercept, offsets)

    def predictions(self, scores: Array) -> np.ndarray:
        head, loss = self.head, self.spec.loss
        if head.kind == "classes":
            return np.array(head.names)[scores.argmax(axis=1)]
        if head.two_classes is not None:
            return np.array(head.two_classes.negative_and_positive())[(scores > 0).astype(int)]
        shares = self.probabilities(scores)
        return loss.mean(scores) if shares is None else shares

    def probabilities(self, scores: Array) -> Array | None:
        """A column for each class, or for many labels that of each one's positive class."""
        head, loss = self.head, self.spec.loss
        log_odds = loss.log_odds(scores)
        if head.kind in ("classes", "shares"):
            if loss.across_classes != "never" or log_odds is None:
                return loss.class_probabilities(scores)
            # Each class against the rest: its sigmoid, over the sum of all.
            logs = -np.logaddexp(0.0, -log_odds)
            return Softmax().class_probabilities(logs)
        if head.two_classes is None or log_odds is None:
            return None
        if head.kind == "targets":
            return sigmoid(log_odds)
        signs = (-1, 1) if head.two_classes.positive == 1 else (1, -1)
        return np.column_stack([sigmoid(sign * log_odds) for sign in signs])

    def dense_coef(self) -> Array:
        return self.coef.dense() if isinstance(self.coef, Factors) else self.coef

    def standardized_coef(self) -> Array | None:
        deviations = self.features.deviations
        return None if deviations is None else (self.dense_coef().T * deviations).T

    def singular_values(self) -> Array | None:
        """Those of W that count, as the regularizers see it; None if no norm lowers its rank."""
        balls = [getattr(constraint, "norm", None) for constraint in self.spec.constraints]
        lowering = any(getattr(n, "lowers_rank", False) for n in [*self.spec.regularizer, *balls])
        if self.head.kind == "single" or not lowering:
            return None
        if isinstance(self.coef, Factors):
            values = self.coef.svd()[1]
        else:
            seen = self.standardized_coef()
            values = np.asarray(np.linalg.svdvals(self.coef if seen is None else seen), float)
        return values[values > _NEGLIGIBLE * values.max(initial=0.0)]

    def selected(self) -> list[str]:
        """The features that some output uses."""
        rows = self.coef.left if isinstance(self.coef, Factors) else self.coef
        return [self.features.names[j] for j in np.flatnonzero(rows.any(axis=1))]

    def to_dict(self) -> dict[str, Any]:
        def named(values: Array | None) -> dict[str, Any] | None:
            names = self.features.names
            return None if values is None else dict(zip(names, values.tolist(), strict=True))

        head = self.head
        listed = head.kind != "matrix" or np.prod(self.coef.shape) <= MOST_LISTED_CELLS
        found = asdict(self.result) | {
            "coefficients": named(self.dense_coef() if listed else None),
            "standardized_coefficients": named(self.standardized_coef()),
            "intercept": np.asarray(self.intercept).tolist(),
        }
        if head.classes is not None:
            found["classes"] = head.classes
        if head.two_classes is not None:
            found["positive"] = head.two_classes.negative_and_positive()[1]
        if head.kind != "single":
            found["outputs"] = head.names
        if head.kind not in ("single", "matrix"):
            found["selected"] = self.selected()
        if (values := self.singular_values()) is not None:
            found |= {"rank": len(values), "singular_values": values.tolist()}
        return found
