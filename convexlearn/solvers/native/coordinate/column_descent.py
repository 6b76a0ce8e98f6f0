"""Minimising a quadratic model in one output by coordinate steps on the columns themselves.

That is for entrywise penalties, where the working set is too large for its Gram matrix to pay. The
columns are weighted by the root of the rows' curvatures, so the model is a plain least squares.
After each sweep, Anderson's mixture of the latest ones is taken if it is better.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array
from convexlearn.problem.groupwise import Groupwise
from convexlearn.solvers.native.coordinate import costs
from convexlearn.solvers.native.coordinate.work import MET_PER_LEFT, Pace, Work
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns
from convexlearn.solvers.native.coordinate.working_gram import without_free

_MEMORY = 5
# Each step goes this far, as a multiple of the step to the least value along its entry.
_RELAXATION = 1.2
# The pace is judged after this many sweeps, and then after twice as many each time.
_FIRST_CHECK = 8
# An entry at its kink is passed over while it is this many times the violation from leaving it.
_SAFE_MARGIN = 0.5


class ColumnDescent:
    """The weighted columns of a working set, and the descent on them."""

    def __init__(
        self, columns: WorkingColumns, h: Sequence[Array], slopes: Sequence[Array]
    ) -> None:
        """The loss has these curvatures and slopes in the scores, each a row for each block."""
        self.h = h
        self._columns = columns
        self._root = np.sqrt(np.hstack(h)[0])
        n = len(self._root)
        free = np.zeros(n) if columns.free is None else np.hstack(columns.free) * self._root
        residual = np.hstack(slopes)[0] / self._root
        matrix = columns.stacked()
        weighted = columns.scratch(matrix.size)
        self._stored: tuple[Array, Any, Any]
        if columns.is_dense:
            weighted = np.multiply(matrix.T, self._root, out=weighted.reshape(matrix.T.shape))
            self._stored = weighted.ravel(), None, n * np.arange(len(weighted) + 1)
            squares = np.vecdot(weighted, weighted)
            along = weighted @ free
            gradient = weighted @ residual
        else:
            from convexlearn.features.sparse_loops import column_spans, stored
            from convexlearn.solvers.native.coordinate.column_loop import weigh

            values, rows, starts = stored(matrix)
            self._stored = weighted, rows, starts
            sums = np.empty((matrix.shape[1], 3))
            by_row = np.column_stack([self._root, free, residual])

            def of_span(span: slice) -> None:
                weigh(values, rows, starts[span.start :], by_row, weighted, sums[span])

            with parallel.team():
                parallel.each(of_span, column_spans(matrix))
            squares, along, gradient = sums.T.copy()
        # The loss's gradient in the columns, as a row.
        self.gradient: Array = gradient[None]
        self.free_curvature = float(free @ free) or 1.0
        self.centre = along / self.free_curvature
        self._along = along / np.sqrt(self.free_curvature)
        self._diagonal = without_free(squares, self._along**2)

    def minimise(
        self, penalty: Groupwise, allowed: Array, start: Array, gradient: Array, work: Work
    ) -> tuple[Array, Array, bool]:
        """Descend until each violation is within what is `allowed`, or the sweeps stall.

        `gradient` has the free column minimised out. Return the new point, the columns' product
        with the step to it, and whether the sweeps stalled.
        """
        from convexlearn.solvers.native.coordinate.column_loop import sweep

        m = len(start)
        curvature = (self._diagonal + penalty.l2) / _RELAXATION
        of_penalty = penalty.l1, penalty.l2, penalty.lower, penalty.upper
        per_allowance = 1 / (MET_PER_LEFT * allowed)
        table = np.column_stack([gradient, self._along, curvature, *of_penalty, per_allowance])
        mixer = _Anderson(penalty, start, gradient, self._diagonal, len(self._root))
        margins = np.empty(m)
        every = np.arange(m)
        visited = every
        cost = costs.sweep_cost(self._columns, by_gram=False)
        pace = Pace(work)
        n_sweeps = 0
        n_between_checks = _FIRST_CHECK
        has_stalled = False
        while True:
            x, state = mixer.next_start()
            violation = sweep(*self._stored, table, visited.view(np.uintp), x, state, margins)
            is_whole = len(visited) == m
            if not violation > 1 and is_whole:
                break
            n_sweeps += 1
            if n_sweeps == n_between_checks and violation > 1:
                pace.note(violation, n_sweeps * cost)
                rival = costs.cost_by_gram(self._columns, penalty, x[None])
                has_stalled = pace.has_stalled or pace.is_slower_than(rival)
                n_between_checks = 2 * n_sweeps
                n_sweeps = 0
            if has_stalled or work.is_spent:
                break
            is_near = (x != 0) | (margins < _SAFE_MARGIN * violation)
            visited = np.flatnonzero(is_near) if violation > 3 and n_sweeps % 10 else every
            n_between_checks = max(n_between_checks, n_sweeps + 1)
        return x, state[:-1] / self._root, has_stalled


class _Anderson:
    """The points at which the latest sweeps ended, each followed by its state, and their steps."""

    def __init__(
        self, penalty: Groupwise, start: Array, gradient: Array, diagonal: Array, n_rows: int
    ) -> None:
        self._penalty = penalty
        self._start = start
        self._gradient = gradient
        self._lengths = np.sqrt(diagonal + penalty.l2)
        self._ends = np.empty((_MEMORY, len(start) + n_rows + 1))
        self._steps = np.empty((_MEMORY, len(start)))
        self._products = np.empty((_MEMORY, _MEMORY))
        self._has_ridge = bool(penalty.l2.any())
        self._count = 0

    def next_start(self) -> tuple[Array, Array]:
        """Return the point and the state that the next sweep is to move in place."""
        m = len(self._start)
        if self._count:
            point = self._mixed()
        else:
            point = np.append(self._start, np.zeros(self._ends.shape[1] - m))
        slot = self._count % _MEMORY
        self._ends[slot] = point
        self._steps[slot] = point[:m]
        self._count += 1
        return self._ends[slot, :m], self._ends[slot, m:]

    def _mixed(self) -> Array:
        """Return the mixture whose step is least, or the latest end if that is no better."""
        m = len(self._start)
        slot = (self._count - 1) % _MEMORY
        size = min(self._count, _MEMORY)
        latest = self._ends[slot]
        step = self._steps[slot]
        step -= latest[:m]
        step *= self._lengths
        self._products[slot, :size] = self._products[:size, slot] = self._steps[:size] @ step
        if size == 1:
            return latest
        system = self._products[:size, :size].copy()
        system.flat[:: size + 1] = system.diagonal() * (1 + 1e-10) + 1e-300
        weights = np.linalg.solve(system, np.ones(size))
        mixture = (weights / weights.sum()) @ self._ends[:size]
        return mixture if self._value(mixture) < self._value(latest) else latest

    def _value(self, point: Array) -> float:
        """Return the model's value up to a constant, which is infinite out of bounds."""
        penalty = self._penalty
        x = point[: len(self._start)]
        product = point[len(x) : -1]
        if penalty.has_bounds and np.any((x < penalty.lower) | (x > penalty.upper)):
            return np.inf
        squares = product @ product - point[-1] ** 2
        if self._has_ridge:
            squares += (x * x) @ penalty.l2
        return float(self._gradient @ x + penalty.l1 @ np.abs(x) + squares / 2)
