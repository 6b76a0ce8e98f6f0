"""The constraint that a column's fitted curve only rises, or only falls."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from convexlearn.components.values import Name
from convexlearn.functions.piecewise import Piecewise, at_least, at_most
from convexlearn.penalties.base import CoefficientSelector, Constraint, Part, View


class Monotone(Constraint):
    """The sum of all the features made from `column` is `increasing` or `decreasing` in it, over
    its training range or along its ordered levels."""

    type: Literal["monotone"] = "monotone"
    column: Name
    direction: Literal["increasing", "decreasing"] = "increasing"
    positional = ("column", "direction")
    in_own_units = False
    numbers: ClassVar[Mapping[str, str]] = {"lower": "least step", "upper": "largest step"}

    def covered(self) -> list[str] | None:
        return [self.column]

    def monotone_columns(self) -> list[str]:
        return [self.column]

    @property
    def sees_shifts(self) -> bool:
        return False

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        rises = coefficients.rises(self.column)
        used = np.unique(rises.indices)
        side = at_least if self.direction == "increasing" else at_most
        # Where each row picks out one coefficient, the constraint is a bound on those.
        if len(used) == rises.nnz == rises.shape[0] and (rises.data > 0).all():
            return [Part(Piecewise(side(0.0)), View(used))] if len(used) else []
        return [Part(Piecewise(side(0.0)), View(used, matrix=rises[:, used]))]

    def formula(self) -> str:
        return f"the curve of {self.column} is {self.direction}"
