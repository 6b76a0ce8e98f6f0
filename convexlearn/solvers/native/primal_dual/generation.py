"""Generating rows and columns together: which entries of w and α the iteration must include.

An entry stays out if the force on it would have to change by a margin before it left its kink or
bound. The margin is a multiple of how much the forces on its side have lately changed.
"""

import math
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.solvers.native.primal_dual.metric import Metric
from convexlearn.solvers.native.primal_dual.saddle import Iterate, Saddle, Side


class Entries(NamedTuple):
    """A working set of columns and rows."""

    columns: Mask
    rows: Mask

    @property
    def size(self) -> int:
        return int(self.columns.sum() + self.rows.sum())

    def joined(self, other: "Entries") -> "Entries":
        """Return the union of the two."""
        return Entries(self.columns | other.columns, self.rows | other.rows)


def near_moving(
    saddle: Saddle, metric: Metric, now: Iterate, earlier: Iterate, margin: float
) -> Entries:
    """Return the entries that would move if their forces changed by `margin` times as much as
    forces have since the earlier iterate, in the root mean square."""

    def on_side(side: Side, x: Array, force: Array, earlier_force: Array, steps: Array) -> Mask:
        change = math.sqrt(np.mean(steps * (force - earlier_force) ** 2))
        is_near = side.excess_force(x, force, margin * change / np.sqrt(steps)) >= 0
        # An entry under a norm counts in the others' prox unless it is zero.
        is_near[side.norms.places] |= x[side.norms.places] != 0
        return is_near

    return Entries(
        on_side(saddle.primal, now.w, now.on_primal, earlier.on_primal, metric.primal_steps),
        on_side(saddle.dual, now.alpha, now.on_dual, earlier.on_dual, metric.dual_steps),
    )


def residual_outside(saddle: Saddle, steps: Metric, entries: Entries, now: Iterate) -> float:
    """Return the fixed-point residual that these steps would have outside the working set."""
    on_columns = np.maximum(saddle.primal.excess_force(now.w, now.on_primal), 0.0)
    on_rows = np.maximum(saddle.dual.excess_force(now.alpha, now.on_dual), 0.0)
    primal_square = (steps.primal_steps * on_columns**2) @ ~entries.columns
    dual_square = (steps.dual_steps * on_rows**2) @ ~entries.rows
    return math.sqrt(primal_square + dual_square)
