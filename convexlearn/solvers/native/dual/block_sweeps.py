"""The compiled inner loop of `dual_block`. Importing this loads numba."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.compiled import compiled

# What starting a pass costs.
_VISITS_PER_PASS = 50


class ClassRows(NamedTuple):
    """The data, row by row as in CSR. Dense rows have no `columns`."""

    values: Array
    columns: Indices
    starts: Indices
    # Each row's squared length, and what each of its classes scores at W = 0.
    squares: Array
    costs: Array


def sweep(
    data: ClassRows, u: Array, W: Array, in_play: Mask, goal: float, visits: int, seed: int
) -> None:
    """Pass over the rows in random order, until their gap is below `goal` or `visits` run out.

    A row may use the classes that are `in_play`. One that it does not use and that is far from
    tempting it is dropped, and so is a row with one class left. Between passes u and W carry on in
    the direction of the last one, with Nesterov's weights, until a pass turns against it.
    """
    counts = in_play.sum(axis=1)
    classes = np.zeros(u.shape, np.intp)
    classes[np.arange(len(W)) < counts[:, None]] = np.nonzero(in_play)[1]
    rows = np.flatnonzero(counts > 1)
    random = np.random.default_rng(seed)
    last_u = u.copy()
    last_W = W.copy()
    scratch = np.empty((2, len(W)))
    margin = np.inf
    age = 0
    while visits > 0 and len(rows):
        random.shuffle(rows)
        visits -= len(rows) + _VISITS_PER_PASS + W.size * len(u) // (8 * len(data.values) + 1)
        if age:
            momentum = max(age - 2, 0) / (age + 1)
            _extrapolate(u, last_u, W.ravel(), last_W.ravel(), classes, counts, rows, momentum)
        gap, margin, agreement = _visit(*data, u, last_u, W, classes, counts, rows, margin, scratch)
        if gap <= goal:
            return
        rows = rows[counts[rows] > 1]
        age = 1 if agreement < 0 else age + 1


@compiled
def _simplex_level(values: Array, count: int, size: float) -> float:
    """Return the level above which the first `count` values add up to `size` (Michelot)."""
    level = -np.inf
    kept = count + 1
    while True:
        total = 0.0
        above = 0
        for c in range(count):
            if values[c] > level:
                total += values[c]
                above += 1
        if above >= kept or above == 0:
            return level
        level = (total - size) / above
        kept = above


@compiled
def _visit(
    values: Array,
    columns: Indices,
    starts: Indices,
    squares: Array,
    costs: Array,
    u: Array,
    last_u: Array,
    W: Array,
    classes: Indices,
    counts: Indices,
    rows: Indices,
    margin: float,
    scratch: Array,
) -> tuple[float, float, float]:
    """Make one pass over the rows.

    Return the gap that it met, the worst shortfall of a class in use, and how much its steps agreed
    with the momentum.
    """
    r = scratch[0]
    moved = scratch[1]
    gap = 0.0
    worst = 0.0
    agreement = 0.0
    for i in rows:
        x = values[starts[i] : starts[i + 1]]
        places = columns[starts[i] : starts[i + 1]]
        in_play = classes[i]
        count = counts[i]
        highest = -np.inf
        lowest_used = np.inf
        for c in range(count):
            w = W[in_play[c]]
            score = costs[i, in_play[c]]
            for j in range(len(places)):
                score += x[j] * w[places[j]]
            for j in range(len(x) - len(places)):
                score += x[j] * w[j]
            r[c] = score
            highest = max(highest, score)
            if u[i, in_play[c]] != 0:
                lowest_used = min(lowest_used, score)
        size = 0.0
        for c in range(count - 1, -1, -1):
            size += u[i, in_play[c]]
            gap += abs(u[i, in_play[c]]) * (highest - r[c])
            if u[i, in_play[c]] == 0 and last_u[i, in_play[c]] == 0 and r[c] < lowest_used - margin:
                count -= 1
                in_play[c] = in_play[count]
                r[c] = r[count]
        counts[i] = count
        worst = max(worst, highest - lowest_used)
        for c in range(count):
            moved[c] = u[i, in_play[c]] + (r[c] - highest) / squares[i]
        level = _simplex_level(moved, count, size)
        for c in range(count):
            w = W[in_play[c]]
            new = max(moved[c] - level, 0.0)
            step = new - u[i, in_play[c]]
            u[i, in_play[c]] = new
            agreement += squares[i] * step * (new - last_u[i, in_play[c]])
            if step != 0:
                for j in range(len(places)):
                    w[places[j]] -= step * x[j]
                for j in range(len(x) - len(places)):
                    w[j] -= step * x[j]
    return gap, worst, agreement


@compiled
def _extrapolate(
    u: Array,
    last_u: Array,
    w: Array,
    last_w: Array,
    classes: Indices,
    counts: Indices,
    rows: Indices,
    momentum: float,
) -> None:
    """Extrapolate u and w beyond their last change, and remember where they were."""
    for i in rows:
        for c in classes[i, : counts[i]]:
            u[i, c], last_u[i, c] = u[i, c] + momentum * (u[i, c] - last_u[i, c]), u[i, c]
    for j in range(len(w)):
        w[j], last_w[j] = w[j] + momentum * (w[j] - last_w[j]), w[j]
