"""The compiled inner loop of `dual_coordinate`. Importing this loads numba.

With columns scaled so that their squares cost ½‖w‖², v = anchor − A'α and w is the prox of v.
"""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, prefetch, step

# The columns of `DualRows.table`. The conjugate is as in `SeparableConjugate`.
SQUARE, LOWER, UPPER, BELOW, ABOVE, SOFTNESS, ALPHA, LAST = range(8)


class DualRows(NamedTuple):
    """The data, row by row as in CSR. Dense rows have no `columns`."""

    values: Array
    columns: Any
    starts: Any
    # One cache line for each row: its squared length, its conjugate with the shift taken in, its
    # dual, and its dual a pass ago.
    table: Array


class PrimalState(NamedTuple):
    """The coefficients w, as the prox of v. Without `l1` or bounds, w is v itself."""

    v: Array
    w: Array
    shrinks: bool
    l1: Array
    lower: Array
    upper: Array
    # The columns whose square is only a proximal term around an anchor, and where that is.
    anchored: Indices
    anchor: Array


@step
def _prox(primal: PrimalState, j: int) -> float:
    return min(
        max(primal.v[j] - min(max(primal.v[j], -primal.l1[j]), primal.l1[j]), primal.lower[j]),
        primal.upper[j],
    )


@step
def _visit(data: DualRows, primal: PrimalState, rows: Indices, margin: float) -> tuple[float, ...]:
    """Take one step on each row, and drop those that rest further than `margin` from moving.

    Return how many rows are left, their gap, the largest violation, and whether the pass went on in
    the direction of the last (positive) or turned against it.
    """
    values = data.values
    columns = data.columns
    table = data.table
    w = primal.w
    count = 0
    gap = 0.0
    worst = 0.0
    agreement = 0.0
    for place, i in enumerate(rows):
        # Rows come in random order, which the processor cannot foresee.
        soon = rows[min(place + 3, len(rows) - 1)]
        later = rows[min(place + 8, len(rows) - 1)]
        prefetch(table, 8 * later)
        prefetch(table, 8 * later + 7)
        prefetch(data.starts, later)
        begin = np.intp(data.starts[soon])
        for ahead in range(begin, min(np.intp(data.starts[soon + 1]) + 7, begin + 128), 8):
            prefetch(values, ahead)
            prefetch(columns, ahead if len(columns) else 0)
        first = data.starts[i]
        last = data.starts[i + 1]
        z = 0.0
        row = values[first:last]
        if len(columns):
            for e in range(first, last):
                z += values[e] * w[columns[e]]
        else:
            for j in range(len(row)):
                z += row[j] * w[j]
        square = table[i, SQUARE]
        alpha = table[i, ALPHA]
        softness = table[i, SOFTNESS]
        lower = table[i, LOWER]
        upper = table[i, UPPER]
        below = table[i, BELOW]
        above = table[i, ABOVE]
        target = z + square * alpha
        free = (target - min(max(target, below), above)) / (square + softness)
        new = min(max(free, lower), upper)
        if new == alpha:
            slack = max(abs(free - new) * (square + softness), min(target - below, above - target))
            if slack > margin and new == table[i, LAST]:
                continue
        else:
            change = new - alpha
            violation = abs(change) * (square + softness)
            worst = max(worst, violation)
            # How far the dual would go if the score stayed where it is.
            distance = min(upper - alpha if change > 0 else alpha - lower, violation / softness)
            gap += violation * (distance if distance < np.inf else abs(new))
            agreement += square * change * (new - table[i, LAST])
            table[i, ALPHA] = new
            if len(columns):
                for e in range(first, last):
                    primal.v[columns[e]] -= change * values[e]
                for e in range(first, last if primal.shrinks else first):
                    w[columns[e]] = _prox(primal, columns[e])
            else:
                for j in range(len(row)):
                    primal.v[j] -= change * row[j]
                for j in range(len(row) if primal.shrinks else 0):
                    w[j] = _prox(primal, j)
        rows[count] = i
        count += 1
    return float(count), gap, worst, agreement


@compiled
def ascend(
    data: DualRows,
    primal: PrimalState,
    rows: Indices,
    margin: float,
    goal: float,
    visits: float,
    seed: int,
) -> float:
    """Pass over the rows in random order, until their gap is below `goal` or `visits` run out.

    Between passes α and v carry on in the direction of the last one, with Nesterov's weights, until
    a pass turns against it; and the anchors move to where their coefficients are. Return the visits
    that are left.
    """
    table = data.table
    last_v = primal.v.copy()
    state = np.uint64(2 * seed + 88172645463325253)
    age = 0
    for i in rows:
        table[i, LAST] = table[i, ALPHA]
    while visits > 0 and len(rows):
        visits -= len(rows) + 10 + len(primal.v) * len(table) / (8 * len(data.values) + 1)
        for place in range(len(rows)):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = ((state >> np.uint64(32)) * np.uint64(place + 1)) >> np.uint64(32)
            rows[place], rows[other] = rows[other], rows[place]
        for a, j in enumerate(primal.anchored):
            drift = primal.w[j] - primal.anchor[a]
            primal.anchor[a] += drift
            primal.v[j] += drift
            last_v[j] += drift
        momentum = max(age - 3, 0) / (age + 2.0)
        for i in rows:
            now = table[i, ALPHA]
            table[i, ALPHA] = now + momentum * (now - table[i, LAST])
            table[i, LAST] = now
        for j in range(len(primal.v)):
            now = primal.v[j]
            primal.v[j] = now + momentum * (now - last_v[j])
            last_v[j] = now
        for j in range(len(primal.v) if primal.shrinks else 0):
            primal.w[j] = _prox(primal, j)
        count, gap, worst, agreement = _visit(data, primal, rows, margin)
        if gap <= goal:
            break
        rows = rows[: int(count)]
        margin = 0.1 * worst
        age = 0 if agreement < 0 else age + 1
    return visits
