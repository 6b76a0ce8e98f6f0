"""Restarts of Halpern's iteration, each with a new primal weight and a new working set.

An epoch ends once the fixed-point residual ‖T(z) − z‖ has fallen far enough, has begun to rise, or
has taken a fixed share of all iterations so far. The primal weight then moves towards the ratio of
the distances that α and w have gone. An entry stays out of the working set if the force on it would
have to change by several times as much as forces did in the last epoch before it moved.
"""

import math

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.solvers.native.primal_dual.metric import equilibrated
from convexlearn.solvers.native.primal_dual.restricted import Restricted
from convexlearn.solvers.native.primal_dual.saddle import Saddle, Side

# An epoch ends at the first of these fractions of its first residual, or at the second if the
# residual then rises.
_SUFFICIENT_DECAY = 0.2
_NECESSARY_DECAY = 0.6
# It also ends at this share of all iterations, so that the weight and the working set stay fresh.
_LONGEST_SHARE = 0.36
# The logarithm of the weight goes this part of the way, since one epoch's distances are noisy.
_WEIGHT_GAIN = 0.5
# The step is this fraction of its bound, which rests on an estimate from below. Each failure
# multiplies it by the second number.
_FIRST_STEP_FRACTION = 0.98
_BACKTRACKING = 0.9
# With a valid step, the residual never exceeds its first value.
_DIVERGENCE = 2.0
# The margin of the working set, in root-mean-square changes of the force over an epoch.
_MARGIN = 2.0
# A working set that holds all it must is kept until a new one would be this much smaller.
_WORTHWHILE_SHRINKAGE = 0.95
# Between two looks at the residual come at least this many iterations, or this share of all so far.
_LEAST_BATCH = 32
_BATCH_SHARE = 0.04
# But they make at most this many visits, which take about a tenth of a second.
_MOST_VISITS_IN_BATCH = 2e8
# The work of a look on each variable, in visits to a stored entry.
_VISITS_PER_VARIABLE = 40


class Restarted:
    """The restarted iteration, with its latest point (w, α) and the work that it has done."""

    def __init__(self, saddle: Saddle, w: Array, alpha: Array) -> None:
        self._saddle = saddle
        self._metric = equilibrated(saddle)
        self.w = np.clip(w, saddle.primal.lower, saddle.primal.upper)
        self.alpha = np.clip(alpha, saddle.dual.lower, saddle.dual.upper)
        self.iterations = 0
        self.visits = 0.0
        self.residual = math.inf
        self._visits_to_look = 2 * saddle.matrix.nnz + _VISITS_PER_VARIABLE * (len(w) + len(alpha))
        self._weight = self._natural_weight()
        self._step_fraction = _FIRST_STEP_FRACTION
        self._forces = saddle.forces(self.w, self.alpha)
        self._restrict(np.ones(len(w), bool), np.ones(len(alpha), bool))
        self._anchor_here()

    def advance(self) -> int:
        """Restart if that is due, take a batch of iterations, and return how many they were."""
        if self._is_due:
            self._reweigh()
            self._choose_working_set()
            self._anchor_here()
        restricted = self.restricted
        wanted = max(_LEAST_BATCH, _BATCH_SHARE * self.iterations)
        count = max(int(min(wanted, _MOST_VISITS_IN_BATCH / max(restricted.visits, 1))), 2)
        if restricted.age == 0:
            self._first_residual = restricted.iterate(1)
            previous = math.inf
            residual = restricted.iterate(count - 1)
        else:
            previous = self.residual
            residual = restricted.iterate(count)
        self.iterations += count
        self.visits += count * restricted.visits + self._visits_to_look
        if not residual <= _DIVERGENCE * self._first_residual < math.inf:
            self._step_fraction *= _BACKTRACKING
            self._anchor_here()
            return count
        self.residual = residual
        restricted.write_into(self.w, self.alpha)
        self._forces = self._saddle.forces(self.w, self.alpha)
        self._is_due = (
            residual <= _SUFFICIENT_DECAY * self._first_residual
            or previous < residual <= _NECESSARY_DECAY * self._first_residual
            or restricted.age >= _LONGEST_SHARE * self.iterations
            or self._residual_outside() > residual
        )
        return count

    def _natural_weight(self) -> float:
        """Return the ratio of the natural sizes of α and of the scores, in the metric."""
        problem = self._saddle.problem
        score_unit, dual_unit = problem.units[0]
        steps = self._metric.dual_steps[: problem.n_rows]
        return float(dual_unit / score_unit * np.sqrt(np.sum(1 / steps) / np.sum(steps)))

    def _restrict(self, columns: Mask, rows: Mask) -> None:
        self.restricted = Restricted(self._saddle, self._metric, self.w, self.alpha, columns, rows)
        self.visits += self.restricted.visits_to_build

    def _anchor_here(self) -> None:
        self._anchor = self.w.copy(), self.alpha.copy()
        self._anchor_forces = self._forces
        self._step = self._step_fraction / self.restricted.norm
        self.restricted.restart(self.w, self.alpha, self._weight, self._step)
        self._is_due = False

    def _reweigh(self) -> None:
        w, alpha = self._anchor
        primal_square, dual_square = self._metric.squared_lengths(self.w - w, self.alpha - alpha)
        if primal_square > 0 and dual_square > 0:
            ratio = math.sqrt(dual_square / primal_square)
            self._weight *= (ratio / self._weight) ** _WEIGHT_GAIN

    def _choose_working_set(self) -> None:
        saddle = self._saddle
        metric = self._metric
        now = self._forces
        before = self._anchor_forces
        columns = _may_move(saddle.primal, self.w, now[0], before[0], metric.primal_steps)
        rows = _may_move(saddle.dual, self.alpha, now[1], before[1], metric.dual_steps)
        old = self.restricted
        is_lacking = np.any(columns & ~old.has_column) or np.any(rows & ~old.has_row)
        old_size = old.has_column.sum() + old.has_row.sum()
        if is_lacking or columns.sum() + rows.sum() < _WORTHWHILE_SHRINKAGE * old_size:
            self._restrict(columns, rows)

    def _residual_outside(self) -> float:
        """Return what the entries outside the working set would add to the residual."""
        saddle = self._saddle
        metric = self._metric
        on_primal, on_dual = self._forces
        columns = np.maximum(saddle.primal.excess_force(self.w, on_primal), 0.0)
        rows = np.maximum(saddle.dual.excess_force(self.alpha, on_dual), 0.0)
        primal_square = np.sum(metric.primal_steps * columns**2, where=~self.restricted.has_column)
        dual_square = np.sum(metric.dual_steps * rows**2, where=~self.restricted.has_row)
        return math.sqrt(self._step * (primal_square / self._weight + dual_square * self._weight))


def _may_move(side: Side, x: Array, force: Array, earlier_force: Array, steps: Array) -> Mask:
    """Return the entries that are moving, or would be if their force changed by the margin."""
    change = math.sqrt(np.mean(steps * (force - earlier_force) ** 2))
    may_move = side.excess_force(x, force, _MARGIN * change / np.sqrt(steps)) >= 0
    may_move[side.norms.places] |= x[side.norms.places] != 0
    return may_move
