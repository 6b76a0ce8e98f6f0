"""Linear constraints on the coefficients: one equation or inequality, and the simplex."""

import math
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, model_validator

from convexlearn.components.values import Name, Number, absent_at, invalid
from convexlearn.functions.piecewise import Piece, Piecewise, at_least, at_most, equal_to
from convexlearn.penalties.base import (
    CoefficientSelector,
    Constraint,
    FeatureNames,
    Part,
    View,
    subscript,
)

Lower = Annotated[Number | None, absent_at(-math.inf)]
Upper = Annotated[Number | None, absent_at(math.inf)]


def between(view: View, lower: float | None, upper: float | None) -> list[Part]:
    """Return the constraints that keep every entry of a view between two numbers."""
    sides: list[tuple[Piece, float]] = []
    if lower is not None:
        sides.append((equal_to(lower) if lower == upper else at_least(lower), lower))
    if upper is not None and upper != lower:
        sides.append((at_most(upper), upper))
    return [Part(Piecewise(piece), view, abs(bound)) for piece, bound in sides]


def interval_formula(middle: str, lower: float | None, upper: float | None) -> str:
    """Return the formula that keeps `middle` between two limits, of which one may be absent."""
    if lower is None:
        return f"{middle} ≤ {upper:g}"
    if upper is None:
        return f"{middle} ≥ {lower:g}"
    if lower == upper:
        return f"{middle} = {lower:g}"
    return f"{lower:g} ≤ {middle} ≤ {upper:g}"


class Linear(Constraint):
    """The sum of each named coefficient times its number `equals` a value, or is `at_least` or
    `at_most` one."""

    type: Literal["linear"] = "linear"
    terms: Annotated[dict[Name, Number], Field(min_length=1)]
    equals: Number | None = None
    at_least: Lower = None
    at_most: Upper = None
    positional = ("terms",)
    numbers: ClassVar[Mapping[str, str]] = {
        "lower": "at_least",
        "upper": "at_most",
        "equal": "equals",
    }

    @model_validator(mode="after")
    def _has_one_relation(self) -> "Linear":
        if (self.equals is None) == (self.at_least is None and self.at_most is None):
            raise invalid("Give either `equals`, or `at_least`, `at_most` or both of those.")
        if not any(self.terms.values()):
            raise invalid("Every term is zero, so nothing is constrained.", "terms")
        return self

    def covered(self) -> list[str] | None:
        return list(self.terms)

    def _sides(self) -> tuple[float | None, float | None]:
        return (self.at_least, self.at_most) if self.equals is None else (self.equals, self.equals)

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        chosen = [coefficients.select([name], narrow=True) for name in self.terms]
        row = np.repeat(list(self.terms.values()), [len(columns) for columns in chosen])
        return between(View(np.concatenate(chosen), matrix=row[None, :]), *self._sides())

    def formula(self) -> str:
        total = " + ".join(f"{factor:g}·w[{name}]" for name, factor in self.terms.items())
        return interval_formula(total.replace("+ -", "− "), *self._sides())


class Simplex(Constraint):
    """The coefficients are nonnegative and sum to one."""

    type: Literal["simplex"] = "simplex"
    features: FeatureNames | None = None
    positional = ("features",)
    numbers: ClassVar[Mapping[str, str]] = {"lower": "floor", "equal": "total"}

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        columns = coefficients.select(self.features)
        total = View(columns, matrix=np.ones((1, len(columns))))
        return between(View(columns), 0.0, None) + between(total, 1.0, 1.0)

    def formula(self) -> str:
        return "w ≥ 0 and Σw = 1" + subscript(self.features)
