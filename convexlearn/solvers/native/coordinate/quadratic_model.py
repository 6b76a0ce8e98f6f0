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
    Penalty,
    Quadratic,
)
from convexlearn.solvers.native.coordinate.working_columns import TurnedColumns, WorkingColumns

WIDEST_GRAM = 4000
# The most visits before the clock is looked at, and for one model.
_STRETCH = 1e8
_MOST_VISITS = 1e10
_SWEEPS_PER_CYCLE = 8
_MOST_PIVOTS = 20
# Setting up a model and stepping along its answer take as long as this many visits.
_MODEL_COST = 1e6


def _sweep_cost(columns: WorkingColumns, by_gram: bool) -> float:
    m = len(columns.features)
    return 60 * m + (m * m if by_gram else columns.n_stored * (1.7 if columns.is_dense else 6))


def _gram_cost(columns: WorkingColumns) -> float:
    products = columns.n_stored**2 / columns.n_rows
    if columns.is_dense:
        return products / 8
    return 3 * products + 60 * columns.n_stored + 20 * len(columns.features) ** 2


def _newton_cost(penalty: Groupwise, X: Array) -> float:
    """Only groups tie the outputs together."""
    sizes = np.count_nonzero(X.reshape(1, -1) if penalty.has_groups else X, axis=1)
    if sizes.max() > WIDEST_GRAM:
        return math.inf
    return float(np.sum(sizes**3 / 40 + 12 * sizes**2 + 1e6))


@dataclass
class Work:
    """The visits that are left before another route would have been faster."""

    left: float
    budget: Budget

    @property
    def is_spent(self) -> bool:
        return self.left < 0 or self.budget.spent


def prefers_gram(columns: WorkingColumns, k: int, is_fixed: bool) -> bool:
    """Whether a Gram matrix for k outputs pays for itself. A fixed one serves later models too."""
    m = len(columns.features)
    sweeps = k * (200 if is_fixed else 25)
    saved = sweeps * (_sweep_cost(columns, False) - _sweep_cost(columns, True))
    missing = 1 - (columns.in_gram / max(m, 1)) ** 2 * is_fixed
    is_small = m <= SMALL_FACE and columns.n_stored < LEAST_COMPILED
    return is_small or (m <= WIDEST_GRAM and missing * _gram_cost(columns) < saved)


class Model:
    """Its slope in the scores is `slopes`, and its curvature `h`; both are given block by block,
    with a line for each output. `gradient` is the slope in X."""

    def __init__(
        self,
        columns: WorkingColumns,
        slopes: Sequence[Array],
        gradient: Array,
        h: Sequence[Array],
        *,
        is_coupled: bool,
        is_fixed: bool,
        by_gram: bool,
    ) -> None:
        lines = len(h[0])
        m = len(columns.features)
        parts = columns.parts
        centre = np.zeros((lines, m))
        mass = np.ones(lines)
        T = np.zeros(len(gradient))
        if columns.free is not None:
            centre, mass = columns.centres(h, is_fixed)
            T = total(map(np.matmul, slopes, columns.free))
        self.gram = None
        rows = np.zeros(0, np.uint32)
        weights = np.zeros((0, 0))
        coupling = 1 / (h[0].sum(axis=0) + 1e-300) if is_coupled else np.zeros(0)
        if by_gram:
            self.gram = columns.gram(h, is_fixed)
            kind = GRAM
            values = self.gram.ravel()
            starts = np.arange(m) * len(self.gram)
            squares = self.gram.diagonal()[None, :m]
            R = np.array(gradient, order="C")
        else:
            weights, R = (np.array(np.hstack(each), order="C") for each in (h, slopes))
            own = weights * np.maximum(1 - weights * coupling, 1e-9) if is_coupled else weights
            squares = columns.squares(own)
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
        diagonal = np.maximum(squares - centre**2 * mass[:, None], 1e-12 * squares + 1e-300)
        # Set where sweeps gave up, because they were too slow.
        self.columns = columns
        self.crawled = False
        is_turned = isinstance(columns, TurnedColumns) and is_fixed
        self.is_orthogonal = is_turned and all(d.min() == d.max() == h[0][0, 0] for d in h)
        self.q = Quadratic(
            *(kind, values, rows, starts, weights, coupling, np.ascontiguousarray(diagonal)),
            *(centre, mass, R, T, np.zeros(len(coupling))),
        )

    def minimise(
        self, penalty: Groupwise, level: Array, X: Array, goal: float, size: float, work: Work
    ) -> tuple[Array, Array]:
        """From X, until violations are within goal·level. Returns the new X, and the step in the
        free column. `size` is that of the objective."""
        X = np.array(X, order="C")
        is_small = self.gram is not None and len(X) == 1 and X.size <= SMALL_FACE
        if not (is_small and not penalty.has_groups and self._pivot(penalty, level, X, goal)):
            work.left -= _MODEL_COST
            if not work.is_spent:
                self._sweep(penalty, level, X, goal, size, work)
        return X, -self.q.T / self.q.mass

    def _gradient(self) -> Array:
        return self.q.R - self.q.centre * self.q.T[:, None]

    def _pivot(self, penalty: Groupwise, level: Array, X: Array, goal: float) -> bool:
        """Newton steps alone, as in an active-set method. A small model then needs no numba."""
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
        from convexlearn.solvers.native.coordinate.sweeps import descend

        m = X.shape[1]
        ends = np.append(np.flatnonzero(penalty.leader == np.arange(m)), m)
        pen = Penalty(
            penalty.l1, penalty.l2, penalty.lower, penalty.upper, penalty.weight, ends, level
        )
        overlaps = self.columns.overlaps[ends[:-1]]
        nudge = 1e-3 * size**0.5
        if self.is_orthogonal:
            overlaps[:] = 1.0
        cycle = _SWEEPS_PER_CYCLE * len(X) * _sweep_cost(self.columns, self.gram is not None) + 1
        visited = 0.0
        cycles = 1
        before = math.inf
        least = math.inf
        waited = 0
        rate = 2.0
        while (left := descend(self.q, pen, X, overlaps, goal, cycles, nudge)) > goal:
            visited += cycles * cycle
            work.left -= cycles * cycle
            least, waited = (left, 0) if left < 0.7 * least else (least, waited + 1)
            if work.is_spent or visited > _MOST_VISITS or waited > 8:
                self.crawled = True
                break
            # What the rest would cost at the latest rate, or until one is known at a good one.
            rate = math.log(before / left) / cycles if before < math.inf else rate
            ahead = cycle * math.log(left / goal) / max(rate, 1e-3)
            newton = _newton_cost(penalty, X) if len(self.q.centre) == 1 else math.inf
            if self.gram is None and m <= WIDEST_GRAM:
                self.crawled = min(6 * visited, ahead) > _gram_cost(self.columns) + 3 * newton
                if self.crawled:
                    break
            cycles = min(2 * cycles, int(_STRETCH // cycle) + 1)
            before = left
            if self.gram is not None and max(ahead, visited) > 1.5 * newton:
                work.left -= newton
                is_whole = self._newton_step(penalty, X, penalty.violation(X, self._gradient()))
                cycles = 1 if is_whole else cycles
                before = math.inf
        self.columns.overlaps[ends[:-1]] = overlaps

    def _newton_step(
        self, penalty: Groupwise, X: Array, slope: Array, entering: bool = False
    ) -> bool:
        """Move X, as far as that helps. Returns whether that was all the way."""
        assert self.gram is not None
        q = self.q
        gram = self.gram[: X.shape[1], : X.shape[1]]
        gradient = self._gradient()
        centre = q.centre[0]
        mass = q.mass[0]
        aim = newton_point(penalty, gram, centre * np.sqrt(mass), X, slope, entering)
        if aim is None:
            return False
        step = aim - X
        pushed = step @ gram
        along = step @ centre
        before = penalty.value(X)
        rise = np.vdot(gradient, step)
        bend = np.vdot(pushed, step) - mass * (along @ along)
        for length in (1.0, 0.5, 0.25, 0.1, 0.01):
            trial = aim if length == 1 else X + length * step
            change = length * rise + length**2 * bend / 2 + penalty.value(trial) - before
            if change <= 1e-15 * before:
                X[:] = trial
                q.R[:] += length * pushed
                q.T[:] += length * along * mass
                return length == 1
        return False
