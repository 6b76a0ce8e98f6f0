"""A quadratic model of the loss on a working set of features, and its minimiser under `Groupwise`
penalties.

Coordinate steps run on the model's Gram matrix where that is cheaper, and else on the columns
themselves. Where they crawl, as on correlated features, Newton steps take over. Costs are counted
in visits to an entry of a dense matrix, not by a clock, so results repeat.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from convexlearn.arrays import Array, total
from convexlearn.features.operators import LEAST_COMPILED
from convexlearn.problem.groupwise import Groupwise
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.coordinate.face_newton import SMALL_FACE, newton_point
from convexlearn.solvers.native.coordinate.sweep_state import (
    DENSE,
    GRAM,
    SPARSE,
    Quadratic,
    SweepPenalty,
)
from convexlearn.solvers.native.coordinate.working_columns import RotatedColumns, WorkingColumns

WIDEST_GRAM = 4000
# The most visits before the clock is looked at, and for one model.
_STRETCH = 1e8
_MOST_VISITS = 1e10
_SWEEPS_PER_CYCLE = 8
_MOST_PIVOTS = 20
# Setting up a model and stepping along its answer take as long as this many visits.
_MODEL_COST = 1e6


def _sweep_cost(columns: WorkingColumns, by_gram: bool) -> float:
    """Return the cost of one sweep for one output."""
    m = len(columns.features)
    return 60 * m + (m * m if by_gram else columns.n_stored * (1.7 if columns.is_dense else 6))


def _gram_cost(columns: WorkingColumns) -> float:
    """Return the cost of forming the Gram matrix."""
    products = columns.n_stored**2 / columns.n_rows
    if columns.is_dense:
        return products / 8
    return 3 * products + 60 * columns.n_stored + 20 * len(columns.features) ** 2


def _newton_cost(penalty: Groupwise, X: Array) -> float:
    """Return the cost of a Newton step on the face. Only groups tie the outputs together."""
    sizes = np.count_nonzero(X.reshape(1, -1) if penalty.has_groups else X, axis=1)
    if sizes.max() > WIDEST_GRAM:
        return math.inf
    return float(np.sum(sizes**3 / 40 + 12 * sizes**2 + 1e6))


@dataclass
class Work:
    """The visits that are left before another route would have been faster."""

    visits_left: float
    budget: Budget

    @property
    def is_spent(self) -> bool:
        return self.visits_left < 0 or self.budget.spent


def prefers_gram(columns: WorkingColumns, k: int, has_fixed_curvature: bool) -> bool:
    """Return whether a Gram matrix for k outputs pays for itself.

    While the curvature is fixed, it serves later models too.
    """
    m = len(columns.features)
    sweeps = k * (200 if has_fixed_curvature else 25)
    saved = sweeps * (_sweep_cost(columns, False) - _sweep_cost(columns, True))
    missing = 1 - (columns.in_gram / max(m, 1)) ** 2 if has_fixed_curvature else 1.0
    is_small = m <= SMALL_FACE and columns.n_stored < LEAST_COMPILED
    return is_small or (m <= WIDEST_GRAM and missing * _gram_cost(columns) < saved)


class QuadraticModel:
    """A quadratic in the working set's coefficients X, with any free column minimised out.

    Its slope in the scores is `slopes`, and its curvature `h`. Both are given block by block, with
    a row for each output. `gradient` is the slope in X.
    """

    def __init__(
        self,
        columns: WorkingColumns,
        slopes: Sequence[Array],
        gradient: Array,
        h: Sequence[Array],
        *,
        is_coupled: bool,
        has_fixed_curvature: bool,
        by_gram: bool,
    ) -> None:
        n_curvatures = len(h[0])
        m = len(columns.features)
        centre = np.zeros((n_curvatures, m))
        free_curvature = np.ones(n_curvatures)
        T = np.zeros(len(gradient))
        if columns.free is not None:
            centre, free_curvature = columns.centres(h, has_fixed_curvature)
            T = total(map(np.matmul, slopes, columns.free))
        self.gram = None
        rows = np.zeros(0, np.uint32)
        weights = np.zeros((0, 0))
        coupling = 1 / (h[0].sum(axis=0) + 1e-300) if is_coupled else np.zeros(0)
        if by_gram:
            self.gram = columns.gram(h, has_fixed_curvature)
            kind = GRAM
            values = self.gram.ravel()
            starts = np.arange(m) * len(self.gram)
            squares = self.gram.diagonal()[None, :m]
            R = np.array(gradient, order="C")
        else:
            parts = columns.parts
            weights, R = (np.array(np.hstack(each), order="C") for each in (h, slopes))
            diagonal_weights = (
                weights * np.maximum(1 - weights * coupling, 1e-9) if is_coupled else weights
            )
            squares = columns.squares(diagonal_weights)
            if columns.is_dense:
                matrix = parts[0].T if len(parts) == 1 else np.hstack([part.T for part in parts])
                kind = DENSE
                values = matrix.ravel()
                starts = np.arange(m) * R.shape[1]
            else:
                from scipy import sparse

                matrix = parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csc")
                kind = SPARSE
                values = matrix.data
                starts = matrix.indptr.astype(np.intp)
                rows = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        # A column that is a multiple of the free one has no curvature but rounding error.
        diagonal = np.maximum(
            squares - centre**2 * free_curvature[:, None], 1e-12 * squares + 1e-300
        )
        self.columns = columns
        # Set where sweeps gave up, because they were too slow.
        self.has_stalled = False
        is_rotated = isinstance(columns, RotatedColumns) and has_fixed_curvature
        self.is_orthogonal = is_rotated and all(d.min() == d.max() == h[0][0, 0] for d in h)
        self.q = Quadratic(
            kind=kind,
            values=values,
            rows=rows,
            starts=starts,
            h=weights,
            coupling=coupling,
            diagonal=np.ascontiguousarray(diagonal),
            centre=centre,
            free_curvature=free_curvature,
            R=R,
            T=T,
            M=np.zeros(len(coupling)),
        )

    def minimise(
        self, penalty: Groupwise, level: Array, X: Array, goal: float, size: float, work: Work
    ) -> tuple[Array, Array]:
        """Descend from X until the violations are within goal·level.

        Return the new X, and the step in the free column. `size` is that of the objective.
        """
        X = np.array(X, order="C")
        is_small = self.gram is not None and len(X) == 1 and X.size <= SMALL_FACE
        if not (is_small and not penalty.has_groups and self._pivot(penalty, level, X, goal)):
            work.visits_left -= _MODEL_COST
            if not work.is_spent:
                self._sweep(penalty, level, X, goal, size, work)
        return X, -self.q.T / self.q.free_curvature

    def _gradient(self) -> Array:
        return self.q.R - self.q.centre * self.q.T[:, None]

    def _pivot(self, penalty: Groupwise, level: Array, X: Array, goal: float) -> bool:
        """Take Newton steps alone, as an active-set method does, and return whether that solved it.

        A small model then needs no numba.
        """
        for _ in range(_MOST_PIVOTS):
            slope = penalty.violation(X, self._gradient())
            if np.all(np.abs(slope) <= goal * level):
                return True
            if not self._newton_step(penalty, X, slope, entering=True):
                break
        return False

    def _sweep(
        self, penalty: Groupwise, level: Array, X: Array, goal: float, size: float, work: Work
    ) -> None:
        """Move X by cycles of coordinate steps, with Newton steps where those are cheaper."""
        from convexlearn.solvers.native.coordinate.sweeps import descend

        m = X.shape[1]
        ends = np.append(np.flatnonzero(penalty.group_head == np.arange(m)), m)
        sweep_penalty = SweepPenalty(
            penalty.l1, penalty.l2, penalty.lower, penalty.upper, penalty.weight, ends, level
        )
        overlaps = self.columns.overlaps[ends[:-1]]
        nudge = 1e-3 * size**0.5
        if self.is_orthogonal:
            overlaps[:] = 1.0
        cycle_cost = (
            _SWEEPS_PER_CYCLE * len(X) * _sweep_cost(self.columns, self.gram is not None) + 1
        )
        visited = 0.0
        cycles = 1
        before = math.inf
        least = math.inf
        idle_checks = 0
        rate = 2.0
        while (
            violation := descend(self.q, sweep_penalty, X, overlaps, goal, cycles, nudge)
        ) > goal:
            visited += cycles * cycle_cost
            work.visits_left -= cycles * cycle_cost
            idle_checks += 1
            if violation < 0.7 * least:
                least = violation
                idle_checks = 0
            if work.is_spent or visited > _MOST_VISITS or idle_checks > 8:
                self.has_stalled = True
                break
            # What the rest would cost at the latest rate, or until one is known at a good one.
            if before < math.inf:
                rate = math.log(before / violation) / cycles
            cost_ahead = cycle_cost * math.log(violation / goal) / max(rate, 1e-3)
            newton_cost = _newton_cost(penalty, X) if len(self.q.centre) == 1 else math.inf
            if self.gram is None and m <= WIDEST_GRAM:
                self.has_stalled = (
                    min(6 * visited, cost_ahead) > _gram_cost(self.columns) + 3 * newton_cost
                )
                if self.has_stalled:
                    break
            cycles = min(2 * cycles, int(_STRETCH // cycle_cost) + 1)
            before = violation
            if self.gram is not None and max(cost_ahead, visited) > 1.5 * newton_cost:
                work.visits_left -= newton_cost
                is_whole = self._newton_step(penalty, X, penalty.violation(X, self._gradient()))
                if is_whole:
                    cycles = 1
                before = math.inf
        self.columns.overlaps[ends[:-1]] = overlaps

    def _newton_step(
        self, penalty: Groupwise, X: Array, slope: Array, entering: bool = False
    ) -> bool:
        """Move X along a Newton step as far as helps, and return whether that was all the way."""
        assert self.gram is not None
        q = self.q
        gram = self.gram[: X.shape[1], : X.shape[1]]
        gradient = self._gradient()
        centre = q.centre[0]
        free_curvature = q.free_curvature[0]
        target = newton_point(penalty, gram, centre * np.sqrt(free_curvature), X, slope, entering)
        if target is None:
            return False
        step = target - X
        gradient_change = step @ gram
        along = step @ centre
        before = penalty.value(X)
        derivative = np.vdot(gradient, step)
        curvature = np.vdot(gradient_change, step) - free_curvature * (along @ along)
        for length in (1.0, 0.5, 0.25, 0.1, 0.01):
            trial = target if length == 1 else X + length * step
            change = length * derivative + length**2 * curvature / 2 + penalty.value(trial) - before
            if change <= 1e-15 * before:
                X[:] = trial
                q.R[:] += length * gradient_change
                q.T[:] += length * along * free_curvature
                return length == 1
        return False
