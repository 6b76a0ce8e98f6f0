"""The compiled inner loop of `dual_block`. Importing this loads numba."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from convexlearn.arrays import Array, Indices, Mask


def _compiled(function: Callable[..., Any]) -> Any:
    options: dict[str, Any] = {
        "fastmath": {"reassoc", "contract"},
        "nogil": True,
        "error_model": "numpy",
    }
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder can be written to.
        return numba.njit(**options)(function)


@_compiled
def _dot(x: Array, columns: Indices, W: Array, c: int) -> float:
    """A dense row has no `columns`."""
    total = 0.0
    if len(columns):
        for j in range(len(x)):
            total += x[j] * W[c, columns[j]]
    else:
        for j in range(len(x)):
            total += x[j] * W[c, j]
    return total


@_compiled
def _add(x: Array, columns: Indices, factor: float, W: Array, c: int) -> None:
    if len(columns):
        for j in range(len(x)):
            W[c, columns[j]] += factor * x[j]
    else:
        for j in range(len(x)):
            W[c, j] += factor * x[j]


@_compiled
def _simplex_level(values: Array, count: int, size: float) -> float:
    """The level above which the first `count` values add up to `size` (Michelot's method)."""
    level, kept = -np.inf, count + 1
    while True:
        total, above = 0.0, 0
        for c in range(count):
            if values[c] > level:
                total += values[c]
                above += 1
        if above >= kept or above == 0:
            return level
        level, kept = (total - size) / above, above


@_compiled
def _shuffle(rows: Indices, state: np.uint64) -> np.uint64:
    for position in range(len(rows) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> np.uint64(32)) * np.uint64(position + 1)) >> np.uint64(32)
        rows[position], rows[other] = rows[other], rows[position]
    return state


@_compiled
def sweep(
    values: Array,
    columns: Indices,
    starts: Indices,
    squares: Array,
    costs: Array,
    u: Array,
    W: Array,
    in_play: Mask,
    goal: float,
    visits: int,
    seed: int,
) -> None:
    """Passes over the rows in random order, until their gap is below `goal` or `visits` run out.

    A row may use the classes that are `in_play`. One that it does not use and that is far
    from tempting it is dropped, and so is a row with one class left. Between passes u and W carry
    on in the direction of the last one, with Nesterov's weights, until a pass turns against it.
    """
    classes, counts = np.empty(u.shape, np.intp), np.zeros(len(u), np.intp)
    for i in range(len(u)):
        for c in range(len(W)):
            classes[i, counts[i]] = c
            counts[i] += in_play[c, i]
    rows = np.flatnonzero(counts > 1)
    left, margin, state, age = len(rows), np.inf, np.uint64(2 * seed + 1), 0
    r, moved = np.empty(len(W)), np.empty(len(W))
    last_u, last_W, ahead = u.copy(), W.copy(), u.copy()
    while True:
        state = _shuffle(rows[:left], state)
        gap, worst, turn = 0.0, 0.0, 0.0
        visits -= left + W.size * len(u) // (8 * len(values) + 1)
        for i in rows[:left]:
            x, its_columns = values[starts[i] : starts[i + 1]], columns[starts[i] : starts[i + 1]]
            own, count, highest, lowest_used = classes[i], counts[i], -np.inf, np.inf
            for c in range(count):
                r[c] = costs[i, own[c]] + _dot(x, its_columns, W, own[c])
                highest = max(highest, r[c])
                if u[i, own[c]] != 0:
                    lowest_used = min(lowest_used, r[c])
            size = 0.0
            for c in range(count - 1, -1, -1):
                size += u[i, own[c]]
                gap += abs(u[i, own[c]]) * (highest - r[c])
                if u[i, own[c]] == 0 and last_u[i, own[c]] == 0 and r[c] < lowest_used - margin:
                    count -= 1
                    own[c], own[count], r[c] = own[count], own[c], r[count]
            counts[i], worst = count, max(worst, highest - lowest_used)
            for c in range(count):
                moved[c] = u[i, own[c]] + (r[c] - highest) / squares[i]
            level = _simplex_level(moved, count, size)
            for c in range(count):
                new = max(moved[c] - level, 0.0)
                if new != u[i, own[c]]:
                    _add(x, its_columns, u[i, own[c]] - new, W, own[c])
                    u[i, own[c]] = new
        margin, kept = worst, 0
        for i in rows[:left]:
            if counts[i] > 1:
                rows[kept] = i
                kept += 1
                for c in classes[i, : counts[i]]:
                    turn += squares[i] * (u[i, c] - ahead[i, c]) * (u[i, c] - last_u[i, c])
        left = kept
        if gap <= goal or visits <= 0 or left == 0:
            return
        age = 0 if turn < 0 else age + 1
        carry = max(age - 1, 0) / (age + 2)
        for i in rows[:left]:
            for c in classes[i, : counts[i]]:
                now = u[i, c]
                ahead[i, c] = u[i, c] = now + carry * (now - last_u[i, c])
                last_u[i, c] = now
        flat, last = W.ravel(), last_W.ravel()
        for j in range(len(flat)):
            now = flat[j]
            flat[j] = now + carry * (now - last[j])
            last[j] = now
