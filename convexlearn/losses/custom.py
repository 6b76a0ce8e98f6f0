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
from convexlearn.functions.cvxpy_function import CostByOutput
from convexlearn.losses.base import Loss, residual_unit

if TYPE_CHECKING:
    from convexlearn.functions.from_cvxpy import CvxpyCost


class _Properties(NamedTuple):
    """What trying a loss on a few made-up rows shows about it."""

    # Whether it has a value for each row, which depends on that row alone.
    is_rowwise: bool = False
    # Whether z = y is best, so that scores are in the target's units.
    aims_at_target: bool = False


class WrittenLoss(Loss):
    """A loss in CVXPY: define `expression`."""

    is_written_in_cvxpy = True

    @abstractmethod
    def expression(self, z: Any, y: Array) -> Any:
        """Return each row's loss, or one number for all rows.

        z is a CVXPY vector of the scores, and y the targets, with −1 and +1 for classes.
        """

    def _cost(self, y: Array, weight: Entrywise, anchor: Entrywise) -> CvxpyCost:
        """Return the CVXPY-defined cost of these rows, as a function of z − anchor."""
        from convexlearn.functions.custom_loss import RowCost

        def write(z: Any) -> Any:
            return self.expression(z + anchor if np.ndim(anchor) else z, y.copy())

        return RowCost(write, len(y), f"loss: {self.formula()}", weight)

    @cached_property
    def _properties(self) -> _Properties:
        """The results of a trial. A loss that fails on the trial's rows is taken as a whole."""
        if self.classifies:
            y = np.array([1.0, -1, 1, 1, -1, -1, 1])
        else:
            y = np.array([0.13, 0.31, 0.47, 0.59, 0.71, 0.83, 0.97])
        z = np.abs(y[::-1]) * 0.9 + 0.02
        try:
            of_all = self._cost(y, 1.0, 0.0)
            of_three = self._cost(y[:3], 1.0, 0.0)
            all_costs = of_all.entries(z)
            three_costs = of_three.entries(z[:3])
            nearby = min(of_all.value(y * factor) for factor in (0.5, 0.999, 1.001, 2))
            aims_at_target = not self.classifies and of_all.value(y) <= nearby < np.inf
        except SpecError:
            return _Properties()
        is_rowwise = (
            all_costs.shape == (7,)
            and three_costs.shape == (3,)
            and np.isfinite(all_costs).all()
            and np.allclose(all_costs[:3], three_costs, rtol=1e-12, atol=0)
        )
        return _Properties(bool(is_rowwise), aims_at_target)

    @property
    def sums_over_rows(self) -> bool:  # type: ignore[override]
        return self._properties.is_rowwise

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
        costs = [
            self._cost(output_y, output_weight, self.anchor(output_y)).compiled()
            for output_y, output_weight in zip(targets, weights, strict=True)
        ]
        return CostByOutput(costs)

    def anchor(self, y: Array) -> Entrywise:
        return y if self._properties.aims_at_target else 0.0

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        if self._properties.aims_at_target:
            return float(np.median(y - offset))
        cost = self._cost(y, weight, 0.0)
        steps = np.outer(np.exp2(range(-1, 5)), [1, -1]).ravel()
        origin = -float(np.mean(offset))
        candidates = [origin, *(origin + steps)]
        return float(min(candidates, key=lambda b: cost.value(np.full(len(y), b) + offset)))

    def unit(self, z: Array, y: Array) -> float:
        return residual_unit(z, y) if self._properties.aims_at_target else 1.0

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
