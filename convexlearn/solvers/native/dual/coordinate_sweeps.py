"""The compiled inner loop of `dual_coordinate`. Importing this loads numba.

With columns scaled so that their squares cost ½‖w‖², v = anchor − A'α and w is the prox of v.
"""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, prefetch, step

# The columns of `Rows.table`. The conjugate is as in `SeparableConjugate`.
SQUARE, LOWER, UPPER, BELOW, ABOVE, SOFTNESS, ALPHA, LAST = range(8)


class Rows(NamedTuple):
    """The data, row by row as in CSR. Dense rows have no `columns`."""

    values: Array
    columns: Any
    starts: Any
    # One cache line for each row: its squared length, its conjugate with the shift taken in, its
    # dual, and its dual a pass ago.
    table: Array


class Coefficients(NamedTuple):
    """Without `l1` or bounds, `shrinks` is false and w is v."""

    v: Array
    w: Array
    shrinks: bool
    l1: Array
    lower: Array
    upper: Array
    # The columns whose square is only a pull towards an anchor, and where that is.
    anchored: Indices
    anchor: Array


@step
def _prox(c: Coefficients, j: int) -> float:
    return min(max(c.v[j] - min(max(c.v[j], -c.l1[j]), c.l1[j]), c.lower[j]), c.upper[j])


@step
def _visit(data: Rows, c: Coefficients, rows: Indices, margin: float) -> tuple[float, ...]:
    """One step on each row. Those that rest further than `margin` from moving are dropped from the
    list. Returns how many are left, their gap, the largest violation, and whether the pass went on
    in the direction of the last (positive) or turned against it."""
    values = data.values
    columns = data.columns
    table = data.table
    w = c.w
    count = 0
    gap = 0.0
    worst = 0.0
    turn = 0.0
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
        aim = z + square * alpha
        free = (aim - min(max(aim, below), above)) / (square + softness)
        new = min(max(free, lower), upper)
        if new == alpha:
            slack = max(abs(free - new) * (square + softness), min(aim - below, above - aim))
            if slack > margin and new == table[i, LAST]:
                continue
        else:
            change = new - alpha
            violation = abs(change) * (square + softness)
            worst = max(worst, violation)
            # How far the dual would go if the score stayed where it is.
            way = min(upper - alpha if change > 0 else alpha - lower, violation / softness)
            gap += violation * (way if way < np.inf else abs(new))
            turn += square * change * (new - table[i, LAST])
            table[i, ALPHA] = new
            if len(columns):
                for e in range(first, last):
                    c.v[columns[e]] -= change * values[e]
                for e in range(first, last if c.shrinks else first):
                    w[columns[e]] = _prox(c, columns[e])
            else:
                for j in range(len(row)):
                    c.v[j] -= change * row[j]
                for j in range(len(row) if c.shrinks else 0):
                    w[j] = _prox(c, j)
        rows[count] = i
        count += 1
    return float(count), gap, worst, turn


@compiled
def ascend(
    data: Rows, c: Coefficients, rows: Indices, margin: float, goal: float, visits: float, seed: int
) -> float:
    """Passes over the rows in random order, until their gap is below `goal` or `visits` run out.

    Between passes α and v carry on in the direction of the last one, with Nesterov's weights, until
    a pass turns against it; and the anchors move to where their coefficients are. Returns the
    visits that are left.
    """
    table = data.table
    last_v = c.v.copy()
    state = np.uint64(2 * seed + 88172645463325253)
    age = 0
    for i in rows:
        table[i, LAST] = table[i, ALPHA]
    while visits > 0 and len(rows):
        visits -= len(rows) + 10 + len(c.v) * len(table) / (8 * len(data.values) + 1)
        for place in range(len(rows)):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = ((state >> np.uint64(32)) * np.uint64(place + 1)) >> np.uint64(32)
            rows[place], rows[other] = rows[other], rows[place]
        for a, j in enumerate(c.anchored):
            drift = c.w[j] - c.anchor[a]
            c.anchor[a] += drift
            c.v[j] += drift
            last_v[j] += drift
        weight = max(age - 3, 0) / (age + 2.0)
        for i in rows:
            now = table[i, ALPHA]
            table[i, ALPHA], table[i, LAST] = now + weight * (now - table[i, LAST]), now
        for j in range(len(c.v)):
            now = c.v[j]
            c.v[j], last_v[j] = now + weight * (now - last_v[j]), now
        for j in range(len(c.v) if c.shrinks else 0):
            c.w[j] = _prox(c, j)
        count, gap, worst, turn = _visit(data, c, rows, margin)
        if gap <= goal:
            break
        rows = rows[: int(count)]
        margin = 0.1 * worst
        age = 0 if turn < 0 else age + 1
    return visits
