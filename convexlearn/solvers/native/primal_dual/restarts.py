"""Restarts of Halpern's iteration, each with a new primal weight and a new working set.

An epoch ends once the fixed-point residual ‖T(z) − z‖ has fallen far enough, has begun to rise, is
mostly outside the working set, or has taken a fixed share of all iterations so far. The primal
weight then moves towards the ratio of the distances that α and w have gone.

A batch of iterations is undone if it leaves the residual above that at the restart. Either the step
was too long, or the restricted problem has run off for want of some rows or columns.
"""

import math

import numpy as np

from convexlearn.arrays import Array
from convexlearn.solvers.native.primal_dual.generation import Entries, near_moving, residual_outside
from convexlearn.solvers.native.primal_dual.metric import PASSES_TO_EQUILIBRATE, equilibrated
from convexlearn.solvers.native.primal_dual.restricted import Restricted
from convexlearn.solvers.native.primal_dual.saddle import Saddle

# An epoch ends at the first of these fractions of its first residual, or at the second if the
# residual then rises.
_SUFFICIENT_DECAY = 0.2
_NECESSARY_DECAY = 0.6
# It also ends at this share of all iterations, so that the weight and the working set stay fresh.
_LONGEST_SHARE = 0.36
# The logarithm of the weight goes this part of the way, since one epoch's distances are noisy.
_WEIGHT_GAIN = 0.4
# The ratio counts as within this factor of the weight, as one side may not have moved at all.
_LARGEST_CORRECTION = 100.0
# The weight stays within this factor of its first value, also where an iterate runs off.
_WEIGHT_RANGE = 1e8
# The step is this fraction of its bound, which rests on an estimate from below. Each failure
# multiplies it by the second number.
_FIRST_STEP_FRACTION = 0.98
_BACKTRACKING = 0.9
# With a valid step the residual never exceeds its first value, so this multiple shows a failure.
_DIVERGENCE = 2.0
# The working set's margin grows whenever it has proved too small, and shrinks at each restart.
_LEAST_MARGIN = 2.0
_MARGIN_GROWTH = 2.5
_MARGIN_DECAY = 0.8
# A working set that holds all it must is kept until a new one would be this much smaller.
_WORTHWHILE_SHRINKAGE = 0.95
# A batch has at least this many iterations, or this share of all so far.
_LEAST_BATCH = 32
_BATCH_SHARE = 0.04
# But it makes at most this many visits, which take about a tenth of a second.
_MOST_VISITS_IN_BATCH = 2e8
# The work on each variable after a batch, in visits to a stored entry.
_VISITS_PER_VARIABLE = 40


class Restarted:
    """The restarted iteration, with its latest iterate and the work that it has done."""

    def __init__(self, saddle: Saddle, w: Array, alpha: Array) -> None:
        self._saddle = saddle
        w = np.clip(w, saddle.primal.lower, saddle.primal.upper)
        self.latest = saddle.iterate_at(w, np.clip(alpha, saddle.dual.lower, saddle.dual.upper))
        # The rows under a norm whose argument belongs at zero.
        self.vanishing_rows = np.zeros(0, np.intp)
        self.iterations = 0
        self.visits = 0.0
        self.residual = math.inf
        # Whether the next batch begins with a restart.
        self.is_due = False
        self._visits_per_look = 2 * saddle.matrix.nnz + _VISITS_PER_VARIABLE * (len(w) + len(alpha))
        self._entries = Entries(np.ones(len(w), bool), np.ones(len(alpha), bool))
        self._whole_metric = equilibrated(saddle, *self._entries)
        self._metric = self._whole_metric
        self._first_weight = self._natural_weight()
        self._weight = self._first_weight
        self._step_fraction = _FIRST_STEP_FRACTION
        self._margin = _LEAST_MARGIN
        self._restrict()
        self._anchor_here()

    def advance(self) -> int:
        """Restart if that is due, take a batch of iterations, and return how many they were."""
        if self.is_due:
            self._reweigh()
            self._renew_working_set()
            self._anchor_here()
        restricted = self.restricted
        wanted = max(_LEAST_BATCH, _BATCH_SHARE * self.iterations)
        count = max(int(min(wanted, _MOST_VISITS_IN_BATCH / max(restricted.visits, 1))), 2)
        self.iterations += count
        self.visits += count * restricted.visits + self._visits_per_look
        if restricted.age == 0:
            self._first_residual = restricted.iterate(1)
            self._judge(restricted.iterate(count - 1), math.inf)
        else:
            self._judge(restricted.iterate(count), self.residual)
        return count

    def _judge(self, residual: float, previous: float) -> None:
        """Accept or undo a batch that has ended at this residual, and see if a restart is due."""
        first = self._first_residual
        if not residual <= _DIVERGENCE * first < math.inf:
            self._step_fraction *= _BACKTRACKING
            self._anchor_here()
            return
        saddle = self._saddle
        reached = saddle.iterate_at(*self.restricted.image())
        outside = residual_outside(saddle, self._steps, self._entries, reached)
        if outside > min(residual, first):
            self._margin *= _MARGIN_GROWTH
        if outside > first:
            wanted = near_moving(saddle, self._metric, reached, self._anchor, self._margin)
            self._move_to(wanted.joined(self._entries))
            self._anchor_here()
            return
        self.latest = reached
        self.vanishing_rows = self.restricted.vanishing_rows()
        self.residual = residual
        self.is_due = (
            residual <= _SUFFICIENT_DECAY * first
            or previous < residual <= _NECESSARY_DECAY * first
            or outside > residual
            or self.restricted.age >= _LONGEST_SHARE * self.iterations
        )

    def _natural_weight(self) -> float:
        """Return the ratio of the natural sizes of α and of the scores, in the metric."""
        problem = self._saddle.problem
        score_unit, dual_unit = problem.units[0]
        steps = self._metric.dual_steps[: problem.n_rows]
        return float(dual_unit / score_unit * np.sqrt(np.sum(1 / steps) / np.sum(steps)))

    def _reweigh(self) -> None:
        of_primal = self.latest.w - self._anchor.w
        of_dual = self.latest.alpha - self._anchor.alpha
        primal_length, dual_length = np.sqrt(self._metric.squared_lengths(of_primal, of_dual))
        primal_length *= self._weight
        least = max(primal_length, dual_length) / _LARGEST_CORRECTION
        if least > 0:
            correction = max(dual_length, least) / max(primal_length, least)
            relative = self._weight / self._first_weight * correction**_WEIGHT_GAIN
            self._weight = self._first_weight * min(max(relative, 1 / _WEIGHT_RANGE), _WEIGHT_RANGE)

    def _renew_working_set(self) -> None:
        self._margin = max(self._margin * _MARGIN_DECAY, _LEAST_MARGIN)
        wanted = near_moving(self._saddle, self._metric, self.latest, self._anchor, self._margin)
        size = self._entries.size
        if wanted.joined(self._entries).size > size or wanted.size < _WORTHWHILE_SHRINKAGE * size:
            self._move_to(wanted)

    def _move_to(self, entries: Entries) -> None:
        """Take another working set, in the metric that suits it."""
        self._entries = entries
        metric = equilibrated(self._saddle, *entries)
        self._metric = metric.balanced_like(self._whole_metric, *entries)
        self._restrict()

    def _restrict(self) -> None:
        saddle = self._saddle
        self.restricted = Restricted(saddle, self._metric, self.latest, self._entries)
        self.visits += self.restricted.visits_to_build + PASSES_TO_EQUILIBRATE * saddle.matrix.nnz

    def _anchor_here(self) -> None:
        self._anchor = self.latest
        step = self._step_fraction / self.restricted.norm
        self._steps = self._metric.times(step / self._weight, step * self._weight)
        self.restricted.restart(self.latest, self._steps)
        self.is_due = False
