"""A loss written in CVXPY, and the directions in which its rows' scores can run off."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Mask
from convexlearn.functions.from_cvxpy import CvxpyCost

_STEPS = np.exp2([*range(9), 12, 20, 40, 80])


class RowCost(CvxpyCost):
    """A custom loss on n rows, whose behaviour far out is found by probing its values."""

    def __init__(self, write: Callable[[Any], Any], n: int, title: str, weight: Entrywise) -> None:
        is_even = np.min(weight) == np.max(weight)
        super().__init__(write, (n,), title, float(np.min(weight)) if is_even else weight)
        self._by_row = self.shape == (n,)
        if not self._by_row and not (self.is_total and is_even):
            wanted = ", or one number" if is_even else ""
            raise self.fault(
                f"has the shape {self.shape} on {n:,} {'' if is_even else 'weighted '}rows. Return "
                f"a vector with each row's loss{wanted}."
            )

    @cached_property
    def _sides(self) -> list[tuple[Mask, Mask]]:
        """For growing and then falling scores, the rows whose loss never rises, and never stops.

        The latter are those of the former whose loss fades away or falls for ever, where that of a
        hinge would stop.
        """
        sides = []
        for sign in (1.0, -1.0) if self._by_row else ():
            values = np.array([self.entries(np.full(self.size, sign * s)) for s in (0, *_STEPS)])
            with np.errstate(invalid="ignore"):
                falls = -np.diff(values, axis=0)
                # An expression may lose digits to cancellation as its argument grows.
                noise = 1e-15 * (np.abs(values[1:]) + np.abs(falls[0]) * _STEPS[:, None])
                free = np.all(falls >= -noise, axis=0) & np.isfinite(values).all(axis=0)
                fades = (falls > noise) & (falls < 1e-3 * falls[:9].max(axis=0))
                sides.append((free, free & (fades.any(axis=0) | (falls[-1] > noise[-1]))))
        return sides

    @cached_property
    def attains_minimum(self) -> bool:  # type: ignore[override]
        """Whether no row's loss falls for ever. A bounded LP or QP has a minimiser."""
        return self.needs <= {"quadratic"} or not any(endless.any() for _, endless in self._sides)

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        """Return a box of which only the sides at zero are known."""
        if self.attains_minimum:
            return super().dual_box()
        (_, up), (_, down) = self._sides
        lower: Array = np.where(down, 0.0, -np.inf)
        return lower, np.where(up, 0.0, np.inf)
