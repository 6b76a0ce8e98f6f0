"""The compiled loop of `active_set`. Importing this loads numba.

The face is the entries that are neither at a kink nor at a bound. Its Hessian is U'U, where U is
the upper triangle in the corner of `factor`, and `order` lists its entries. `ridge` has the `l2` at
which each entry was factorised, and −1 for those that are not.

Slices, `min` and `max` would double the time that compiling takes, so there are none. Unsigned
indices let the inner loops run on vectors.
"""

import math

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, step
from convexlearn.solvers.native.coordinate.face_factor import (
    PAUSED,
    SOLVED,
    STALLED,
    WANTS_FACTOR,
)
from convexlearn.solvers.native.coordinate.face_newton import JITTER

# A factor serves while each `l2` is within this ratio of the one that it was made for.
_STALE = 1.3
_MOST_NEWTON_STEPS = 60
# A Newton step is taken if bringing the factor up to date costs at most this many further sweeps.
_SWEEPS_AHEAD = 6
# Looking at one entry takes as long as this many visits.
_LOOK = 40.0
# From this many visits on, LAPACK's factorisation is worth leaving the loop for.
_LEAST_LAPACK = 5e6


@step
def _remove(factor: Array, order: Indices, size: int, place: int, spare: Array) -> None:
    """Take an entry out of the factor, by Givens rotations. `size` does not count it."""
    one = np.uint64(1)
    first = np.uint64(place)
    end = np.uint64(size)
    for i in range(first, end):
        order[i] = order[i + one]
        spare[i] = factor[first, i + one]
    for row in range(first):
        for i in range(first, end):
            factor[row, i] = factor[row, i + one]
    for row in range(first, end):
        pivot = factor[row + one, row + one]
        length = math.sqrt(pivot * pivot + spare[row] * spare[row])
        cosine = pivot / length
        sine = spare[row] / length
        for i in range(row, end):
            old = factor[row + one, i + one]
            factor[row, i] = cosine * old + sine * spare[i]
            spare[i] = cosine * spare[i] - sine * old


@step
def _solve_transposed(factor: Array, size: int, y: Array) -> float:
    """Replace y by the solution of U'·solution = y, and return its sum of squares."""
    squares = 0.0
    for row in range(np.uint64(size)):
        entry = y[row] / factor[row, row]
        for i in range(row, np.uint64(size)):
            y[i] -= entry * factor[row, i]
        y[row] = entry
        squares += entry * entry
    return squares


@step
def _solve(factor: Array, size: int, y: Array) -> None:
    """Replace y by the solution of U·solution = y."""
    for done in range(size):
        row = np.uint64(size - 1 - done)
        known = 0.0
        for i in range(row + np.uint64(1), np.uint64(size)):
            known += y[i] * factor[row, i]
        y[row] = (y[row] - known) / factor[row, row]


@step
def _add_row(gradient: Array, gram: Array, row: int, multiple: float) -> None:
    for i in range(len(gradient)):
        gradient[i] += multiple * gram[row, i]


@compiled
def follow(
    gram: Array,
    l1: Array,
    l2: Array,
    allowed: Array,
    lower: Array,
    upper: Array,
    x: Array,
    gradient: Array,
    path: Array,
    factor: Array,
    order: Indices,
    ridge: Array,
    y: Array,
    descent: Array,
    start: Array,
    size: int,
    credit: float,
    most_visits: float,
) -> tuple[int, int, int, float, float]:
    """Minimise under each row of penalties in turn, and write the minimisers into `path`.

    x and its gradient move along, and `y`, `descent` and `start` are for scratch. Sweeps earn
    `credit`, which pays for the factor of a Newton step. Return why it ended, how many rows are
    done, the factor's size, the credit and the visits.
    """
    m = len(x)
    visits = 0.0
    point = 0
    newton_steps = 0
    reason = SOLVED
    while point < len(path):
        if visits > most_visits or newton_steps > _MOST_NEWTON_STEPS:
            reason = PAUSED if visits > most_visits else STALLED
            break

        # Find the face, with the steepest descent on it and NaN elsewhere.
        k = 0.0
        changes = 0.0
        is_stale = False
        for j in range(m):
            entry = x[j]
            is_smooth = (entry != 0) | (l1[point, j] == 0)
            is_on_face = is_smooth & (lower[j] < entry) & (entry < upper[j])
            is_in_factor = ridge[j] >= 0
            k += is_on_face
            changes += is_on_face != is_in_factor
            square = l2[point, j]
            is_stale |= is_in_factor & ((ridge[j] < square) | (ridge[j] > _STALE * square))
            slope = gradient[j] + square * entry + math.copysign(l1[point, j], entry)
            descent[j] = -slope if is_on_face else math.nan
            start[j] = entry
        is_stale |= k < 3 * changes
        cost = k * k * (k / 6 if is_stale else changes / 2)
        by_lapack = k * k * (k / 40 + 20)
        if (cost > _LEAST_LAPACK) & (by_lapack < cost) & (by_lapack < credit):
            reason = WANTS_FACTOR
            credit = 0.0
            visits += by_lapack
            break

        takes_newton_step = (k > 0) & (cost <= credit + _SWEEPS_AHEAD * k * m)
        if takes_newton_step:
            newton_steps += 1
            credit = 0.0
            visits += cost + k * m
            if is_stale:
                size = 0
                for j in range(m):
                    ridge[j] = -1.0
        # Each turn adds the next entry to the factor, or after the last moves along the face.
        entering = 0
        has_leavers = True
        while takes_newton_step:
            place = size if has_leavers else 0
            while place > 0:
                place -= 1
                if math.isnan(descent[order[place]]):
                    ridge[order[place]] = -1.0
                    size -= 1
                    _remove(factor, order, size, place, y)
            has_leavers = False
            if entering < m and ((ridge[entering] >= 0) | math.isnan(descent[entering])):
                entering += 1
                continue
            for a in range(size):
                y[a] = gram[entering, order[a]] if entering < m else descent[order[a]]
            squares = _solve_transposed(factor, size, y)
            if entering < m:
                diagonal = gram[entering, entering] + l2[point, entering]
                left = diagonal - squares if diagonal > squares else 0.0
                y[size] = math.sqrt(left + JITTER * diagonal)
                for a in range(size + 1):
                    factor[a, size] = y[a]
                order[size] = entering
                ridge[entering] = l2[point, entering]
                size += 1
                continue
            # The step ends where an entry meets a kink or a bound, and goes on without that one.
            _solve(factor, size, y)
            length = 1.0
            blocker = -1
            blocked_at = 0.0
            for a in range(size):
                j = order[a]
                side = upper[j] if y[a] > 0 else lower[j]
                if (l1[point, j] > 0) & (x[j] * y[a] < 0) & (side * x[j] < 0):
                    side = 0.0
                if abs(side - x[j]) < length * abs(y[a]):
                    length = abs((side - x[j]) / y[a])
                    blocker = j
                    blocked_at = side
            for a in range(size):
                j = order[a]
                x[j] = blocked_at if j == blocker else x[j] + length * y[a]
                descent[j] *= math.nan if j == blocker else 1 - length
            visits += 1.5 * size * size
            has_leavers = True
            if (blocker < 0) | (visits > 2 * most_visits):
                for j in range(m):
                    if x[j] != start[j]:
                        _add_row(gradient, gram, j, x[j] - start[j])
                break

        # Sweep over the entries whose violation is more than is allowed.
        is_settled = True
        cost = _LOOK * m
        for j in range(m):
            curvature = gram[j, j] + l2[point, j]
            free = gram[j, j] * x[j] - gradient[j]
            excess = abs(free) - l1[point, j]
            new = math.copysign(excess / curvature, free) if excess > 0 else 0.0
            new = lower[j] if new < lower[j] else upper[j] if new > upper[j] else new
            is_off = abs(new - x[j]) * curvature > allowed[point, j]
            # However near an entry is to a kink or a bound, only there is its violation gone.
            is_held = (new == 0) | (new == lower[j]) | (new == upper[j])
            if is_off | (is_held & (new != x[j])):
                is_settled = False
                # After a Newton step, the next one moves the face better.
                if not (takes_newton_step & (ridge[j] >= 0) & ~is_held):
                    _add_row(gradient, gram, j, new - x[j])
                    x[j] = new
                    cost += m
            path[point, j] = x[j]
        credit += cost
        visits += cost
        if is_settled:
            point += 1
            newton_steps = 0
    return reason, point, size, credit, visits
