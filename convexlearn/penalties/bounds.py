"""Bounds on single coefficients: one number for all of them, or a number for each name."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, TypeAdapter, WrapValidator, model_validator

from convexlearn.arrays import Array, Indices
from convexlearn.components.choices import is_range
from convexlearn.components.values import Name, invalid
from convexlearn.errors import SpecError
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.penalties.base import (
    CoefficientSelector,
    Constraint,
    FeatureNames,
    FeatureSelector,
    Part,
    View,
    subscript,
)
from convexlearn.penalties.polyhedral import Lower, Upper, between, interval_formula

_MOST_SHOWN = 6
_adapter = cache(TypeAdapter)


def _number_or_mapping(number: Any) -> WrapValidator:
    """Return a validator for the one shape that was meant, so that errors speak of it alone."""
    by_name = Annotated[dict[Name, number], Field(min_length=1)]

    def validate(given: Any, _: Any) -> Any:
        # A pandas Series is a mapping from its index.
        given = given.to_dict() if hasattr(given, "to_dict") else given
        if is_range(given):
            raise invalid("A range is a choice of values, and not a value itself.")
        shape = by_name if isinstance(given, Mapping) else number
        return _adapter(shape).validate_python(given)

    return WrapValidator(validate)


class Bounds(Constraint):
    """Each coefficient lies between `lower` and `upper`. Either is one number for all `features`,
    or a mapping from features or columns to their own, which leaves the others free."""

    type: Literal["bounds"] = "bounds"
    lower: Annotated[Lower | dict[Name, Lower], _number_or_mapping(Lower)] = None
    upper: Annotated[Upper | dict[Name, Upper], _number_or_mapping(Upper)] = None
    features: FeatureNames | None = None
    positional = ("lower", "upper")
    numbers: ClassVar[Mapping[str, str]] = {"lower": "lower", "upper": "upper", "equal": "both"}

    @classmethod
    def other_meaning_of_list(cls, key: str, given: Mapping[str, Any]) -> str | None:
        if key not in ("lower", "upper"):
            return None
        return f"For a bound on each feature, write a mapping, as in `{key}: {{x0: 1, x1: 2}}`."

    @model_validator(mode="after")
    def _has_a_side(self) -> Self:
        if not _inequalities(self.lower, "") and not _inequalities(self.upper, ""):
            raise invalid("Bounds need a finite `lower`, `upper` or both.")
        lower = self.lower
        upper = self.upper
        if isinstance(lower, float) and isinstance(upper, float) and lower > upper:
            raise invalid(f"`lower` is above `upper` ({upper:g}). Swap them.", "lower")
        return self

    def covered(self) -> list[str] | None:
        if isinstance(self.lower, float) or isinstance(self.upper, float):
            return self.features
        return [*(self.lower or ()), *(self.upper or ())]

    def parts(self, coefficients: CoefficientSelector) -> list[Part]:
        columns = coefficients.select(self.features)
        if not isinstance(self.lower, dict) and not isinstance(self.upper, dict):
            return between(View(columns), self.lower, self.upper)
        _, lower, upper = self.coefficient_bounds(coefficients)
        crossed = lower > upper
        if crossed.any():
            low = lower[crossed][0]
            high = upper[crossed][0]
            raise SpecError(
                f"A coefficient's `lower` ({low:g}) is above its `upper` ({high:g}). Swap them."
            )
        is_fixed = lower == upper
        sides = [
            (is_fixed, lower, Piece()),
            (np.isfinite(lower) & ~is_fixed, lower, Piece(lower=0.0, sign=-1.0)),
            (np.isfinite(upper) & ~is_fixed, upper, Piece(lower=0.0)),
        ]
        return [
            _part(side, columns[bounded], bounds[bounded], coefficients.n_outputs)
            for bounded, bounds, side in sides
            if bounded.any()
        ]

    def coefficient_bounds(self, selector: FeatureSelector) -> tuple[Indices, Array, Array]:
        """Return the coefficients that it covers, and the lower and upper bound of each."""
        columns = selector.select(self.features)
        lower = self._side_for_each("lower", -math.inf, columns, selector)
        upper = self._side_for_each("upper", math.inf, columns, selector)
        return columns, lower, upper

    def _side_for_each(
        self, key: str, infinity: float, columns: Indices, selector: FeatureSelector
    ) -> Array:
        """Return the bound on one side of each of these coefficients."""
        side = getattr(self, key)
        if not isinstance(side, dict):
            return np.full(len(columns), infinity if side is None else side)
        named = {}
        for name in side:
            try:
                named[name] = selector.select([name], narrow=True)
            except SpecError:
                # A fold may lack a level.
                if not selector.is_fold:
                    raise
        positions = {column: j for j, column in enumerate(columns.tolist())}
        bounds = np.full(len(columns), infinity)
        # A feature's own bound goes last, and so overrides that of its column.
        for name in sorted(named, key=lambda name: -len(named[name])):
            covered = [positions[j] for j in named[name].tolist() if j in positions]
            if not covered and not selector.is_fold:
                raise SpecError(f"`{key}` names {name!r}, which `features` leaves out.")
            bounds[covered] = infinity if side[name] is None else side[name]
        return bounds

    def formula(self) -> str:
        if not isinstance(self.lower, dict) and not isinstance(self.upper, dict):
            return interval_formula("w", self.lower, self.upper) + subscript(self.features)
        limits = [*_inequalities(self.lower, "≥"), *_inequalities(self.upper, "≤")]
        if len(limits) > _MOST_SHOWN:
            limits[_MOST_SHOWN - 1 :] = [f"{len(limits) - _MOST_SHOWN + 1:,} more bounds"]
        return " and ".join(limits) + subscript(self.features)


def _inequalities(side: Any, relation: str) -> list[str]:
    """Return the inequalities that one side stands for, in mathematics."""
    if not isinstance(side, dict):
        return [] if side is None else [f"w {relation} {side:g}"]
    return [f"w[{name}] {relation} {bound:g}" for name, bound in side.items() if bound is not None]


def _part(side: Piece, columns: Indices, bounds: Array, n_outputs: int) -> Part:
    """Return the constraint with each coefficient's kink at its bound, for every output."""
    kink = side.sign * np.repeat(bounds, n_outputs)
    piece = Piece(lower=side.lower, kink=kink, sign=side.sign)
    return Part(Piecewise(piece), View(columns), float(np.abs(bounds).max()))
