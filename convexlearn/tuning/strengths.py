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
class Grid:
    index: int
    # Descending. Without them, `count` fall evenly on a log scale from the largest useful one.
    strengths: list[float] | None
    count: int
    ratio: float | None

    def check(self, spec: Spec) -> None:
        if not spec.regularizer:
            raise SpecError(
                "A path varies the strength of a regularizer, and the spec has none. Add one, "
                "such as `regularizer: l1`."
            )
        if not 0 <= self.index < len(spec.regularizer):
            named = ", ".join(f"{j} for `{each.type}`" for j, each in enumerate(spec.regularizer))
            raise SpecError(f"The spec has no regularizer number {self.index}. Use {named}.")

    def below(self, largest: float, default_ratio: float) -> list[float]:
        least = max(largest * (self.ratio or default_ratio), _WEAKEST)
        return np.geomspace(largest, least, self.count).tolist()


def grid_of(strengths: Any, count: Any, ratio: Any, regularizer: Any) -> Grid:
    """From what a user gives."""
    if not _is(regularizer, Integral):
        raise SpecError(
            f"`regularizer` is a position in the spec's list, such as 0, not {regularizer!r}."
        )
    if not _is(count, Integral) or not 1 <= count <= _MOST_POINTS:
        raise SpecError(f"`count` is a whole number from 1 to {_MOST_POINTS:,}, not {count!r}.")
    if ratio is not None and not (_is(ratio, Real) and 0 < ratio < 1):
        raise SpecError(
            f"`ratio` is the last strength over the first, between 0 and 1, not {ratio!r}."
        )
    if strengths is not None and ratio is not None:
        raise SpecError("`strengths` already says where the path ends. Leave `ratio` out.")
    given = None if strengths is None else _descending(strengths)
    return Grid(int(regularizer), given, int(count), ratio and float(ratio))


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _descending(strengths: Any) -> list[float]:
    try:
        values = list(strengths)
    except TypeError:
        values = []
    if not values or isinstance(strengths, str | bytes):
        raise SpecError(f"`strengths` is a list of one or more numbers, not {strengths!r}.")
    for value in values:
        if not _is(value, Real) or not _WEAKEST <= value <= _STRONGEST:
            shown = f"{value:g}" if isinstance(value, float) else repr(value)
            raise SpecError(
                f"`strengths` holds {shown}. Use numbers from {_WEAKEST:g} to {_STRONGEST:g}; "
                "for no regularizer at all, use `solve`."
            )
    return sorted(map(float, values), reverse=True)
