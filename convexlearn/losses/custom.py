"""Losses that are written in CVXPY.

Nothing is declared about them. What the compiler needs to know is found by trying the expression.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.components.values import AS_SAVED, PYTHON_FUNCTION, name_of
from convexlearn.errors import SpecError
from convexlearn.functions.base import Function
from convexlearn.functions.cost_by_output import CostByOutput
from convexlearn.losses.base import Loss, ResidualLoss

if TYPE_CHECKING:
    from convexlearn.functions.from_cvxpy import Cost


class _Habits(NamedTuple):
    # Whether it has a value for each row, which depends on that row alone.
    by_row: bool = False
    # Whether z = y is best, so that scores are in the target's units.
    aims_at_target: bool = False


class WrittenLoss(Loss):
    """A loss in CVXPY: define `expression`."""

    is_written_in_cvxpy = True

    @abstractmethod
    def expression(self, z: Any, y: Array) -> Any:
        """Each row's loss, or one number for all rows. z is a CVXPY vector of the scores, and y
        the targets, with −1 and +1 for classes."""

    def _cost(self, y: Array, weight: Entrywise, anchor: Entrywise) -> Cost:
        from convexlearn.functions.custom_loss import RowCost

        def write(z: Any) -> Any:
            return self.expression(z + anchor if np.ndim(anchor) else z, y.copy())

        return RowCost(write, len(y), f"loss: {self.formula()}", weight)

    @cached_property
    def _habits(self) -> _Habits:
        """One that cannot be tried on other rows is taken as a whole."""
        y = np.array([0.13, 0.31, 0.47, 0.59, 0.71, 0.83, 0.97])
        y = np.array([1.0, -1, 1, 1, -1, -1, 1]) if self.classifies else y
        z = np.abs(y[::-1]) * 0.9 + 0.02
        try:
            whole = self._cost(y, 1.0, 0.0)
            part = self._cost(y[:3], 1.0, 0.0)
            each = whole.entries(z)
            first = part.entries(z[:3])
            least = min(whole.value(y * factor) for factor in (0.5, 0.999, 1.001, 2))
            aims = not self.classifies and whole.value(y) <= least < np.inf
        except SpecError:
            return _Habits()
        by_row = each.shape == (7,) and first.shape == (3,) and np.isfinite(each).all()
        return _Habits(bool(by_row and np.allclose(each[:3], first, rtol=1e-12, atol=0)), aims)

    @property
    def sums_over_rows(self) -> bool:  # type: ignore[override]
        return self._habits.by_row

    @property
    def is_constraint(self) -> bool:
        return False

    def function(self, y: Array, weight: Entrywise) -> Function:
        return self._cost(y, weight, self.anchor(y)).compiled()

    def function_of_outputs(self, y: Array, weight: Entrywise, output: Indices) -> Function:
        if not self.sums_over_rows:
            return self.function(y, weight)
        starts = np.flatnonzero(np.diff(output)) + 1
        targets = np.split(y, starts)
        weights = np.split(np.broadcast_to(weight, len(y)), starts)
        pairs = zip(targets, weights, strict=True)
        return CostByOutput([self._cost(own, w, self.anchor(own)).compiled() for own, w in pairs])

    def anchor(self, y: Array) -> Entrywise:
        return y if self._habits.aims_at_target else 0.0

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        if self._habits.aims_at_target:
            return float(np.median(y - offset))
        cost = self._cost(y, weight, 0.0)
        scores = np.outer(np.exp2(range(-1, 5)), [1, -1]).ravel()
        level = -float(np.mean(offset))
        return float(min([level, *scores + level], key=lambda b: cost.value(0 * y + b + offset)))

    def unit(self, z: Array, y: Array) -> float:
        aims = self._habits.aims_at_target
        return ResidualLoss.unit(self, z, y) if aims else 1.0  # type: ignore[arg-type]

    def formula(self) -> str:
        return f"{self.type}(z, y)"


class CustomLoss(WrittenLoss):
    """`of` is a Python function from a CVXPY vector of scores and an array of targets to the loss.
    `transfer` maps an array of scores to predictions."""

    type: Literal["custom"] = "custom"
    of: Annotated[Callable[[Any, Array], Any], *PYTHON_FUNCTION]
    transfer: Annotated[Callable[[Array], Array] | None, AS_SAVED] = None
    name: Annotated[str, Field(min_length=1)] | None = None
    positional = ("of",)

    def expression(self, z: Any, y: Array) -> Any:
        return self.of(z, y)

    def mean(self, z: Array) -> Array:
        return z if self.transfer is None else np.asarray(self.transfer(z), float)

    def formula(self) -> str:
        return f"{self.name or name_of(self.of, 'loss')}(z, y)"
