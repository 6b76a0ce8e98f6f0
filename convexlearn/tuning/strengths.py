"""Which regularizer a path varies, and the strengths that it visits."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from convexlearn.errors import SpecError
from convexlearn.spec.spec import Spec

_WEAKEST = 1e-100
_STRONGEST = 1e100
_MOST_POINTS = 100_000


@dataclass(frozen=True)
class StrengthGrid:
    """The strengths that a user asks a path to visit."""

    # The regularizer's position in the spec's list.
    index: int
    # Descending. Without them, `count` fall evenly on a log scale from the largest useful one.
    strengths: list[float] | None
    count: int
    ratio: float | None

    def check(self, spec: Spec) -> None:
        """Refuse a spec that lacks this regularizer."""
        if not spec.regularizer:
            raise SpecError(
                "A path varies the strength of a regularizer, and the spec has none. Add one, "
                "such as `regularizer: l1`."
            )
        if not 0 <= self.index < len(spec.regularizer):
            named = ", ".join(f"{j} for `{each.type}`" for j, each in enumerate(spec.regularizer))
            raise SpecError(f"The spec has no regularizer number {self.index}. Use {named}.")

    def below(self, largest: float, default_ratio: float) -> list[float]:
        """Return `count` strengths that fall evenly on a log scale from the largest."""
        least = max(largest * (self.ratio or default_ratio), _WEAKEST)
        return np.geomspace(largest, least, self.count).tolist()


def grid_of(strengths: Any, count: Any, ratio: Any, regularizer: Any) -> StrengthGrid:
    """Return the grid that the arguments of `solve_path` ask for, or say what is wrong."""
    if not _is_number(regularizer, Integral):
        raise SpecError(
            f"`regularizer` is a position in the spec's list, such as 0, not {regularizer!r}."
        )
    if not _is_number(count, Integral) or not 1 <= count <= _MOST_POINTS:
        raise SpecError(f"`count` is a whole number from 1 to {_MOST_POINTS:,}, not {count!r}.")
    if ratio is not None and not (_is_number(ratio, Real) and 0 < ratio < 1):
        raise SpecError(
            f"`ratio` is the last strength over the first, between 0 and 1, not {ratio!r}."
        )
    if strengths is not None and ratio is not None:
        raise SpecError("`strengths` already says where the path ends. Leave `ratio` out.")
    given = None if strengths is None else _descending(strengths)
    return StrengthGrid(int(regularizer), given, int(count), ratio and float(ratio))


def _is_number(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _descending(strengths: Any) -> list[float]:
    """Check the strengths that a user lists, and return them from the largest down."""
    try:
        values = list(strengths)
    except TypeError:
        values = []
    if not values or isinstance(strengths, str | bytes):
        raise SpecError(f"`strengths` is a list of one or more numbers, not {strengths!r}.")
    for value in values:
        if not _is_number(value, Real) or not _WEAKEST <= value <= _STRONGEST:
            shown = f"{value:g}" if isinstance(value, float) else repr(value)
            raise SpecError(
                f"`strengths` holds {shown}. Use numbers from {_WEAKEST:g} to {_STRONGEST:g}; "
                "for no regularizer at all, use `solve`."
            )
    return sorted(map(float, values), reverse=True)
