"""The compiled loops of `column_descent`. Importing this loads numba.

Column j is values[starts[j]:starts[j + 1]], in the rows that `rows` has there. For dense columns
`rows` is None, and numba compiles only the branch that is taken.
"""

import math
from typing import Any

from convexlearn.arrays import Array
from convexlearn.compiled import compiled

# The columns of a sweep's `table`, which has a row for each entry. The gradient is that at the
# start, and the curvature is the one that steps assume, with `l2`.
GRADIENT, ALONG_FREE, CURVATURE, L1, L2, LOWER, UPPER, PER_ALLOWANCE = range(8)


@compiled
def weigh(
    values: Array, rows: Any, starts: Any, by_row: Array, weighted: Array, sums: Array
) -> None:
    """Write the sparse columns, times the first column of `by_row`, into `weighted`.

    Each row of `sums` gets one's sum of squares, and its products with the other two columns.
    """
    for j in range(len(sums)):
        squares = 0.0
        with_second = 0.0
        with_third = 0.0
        for e in range(starts[j], starts[j + 1]):
            row = rows[e]
            value = values[e] * by_row[row, 0]
            weighted[e] = value
            squares += value * value
            with_second += value * by_row[row, 1]
            with_third += value * by_row[row, 2]
        sums[j, 0] = squares
        sums[j, 1] = with_second
        sums[j, 2] = with_third


@compiled
def sweep(
    values: Array,
    rows: Any,
    starts: Any,
    table: Array,
    visited: Any,
    x: Array,
    state: Array,
    margins: Array,
) -> float:
    """Take a step on each visited entry, and return the largest violation that was met.

    `state` is the columns' product with the change in x, and last its part along the free column.
    `margins` gets how far each entry is from leaving its kink, in units of its allowance.
    """
    worst = 0.0
    along_free = state[-1]
    for j in visited:
        slope = table[j, GRADIENT] - table[j, ALONG_FREE] * along_free
        if rows is None:
            column = values[starts[j] : starts[j + 1]]
            for i in range(len(column)):
                slope += column[i] * state[i]
        else:
            for e in range(starts[j], starts[j + 1]):
                slope += values[e] * state[rows[e]]
        l1 = table[j, L1]
        curvature = table[j, CURVATURE]
        per_curvature = 1 / curvature
        free = (curvature - table[j, L2]) * x[j] - slope
        excess = abs(free) - l1
        margins[j] = -excess * table[j, PER_ALLOWANCE]
        new = math.copysign(excess * per_curvature, free) if excess > 0 else 0.0
        new = table[j, LOWER] if new < table[j, LOWER] else new
        new = table[j, UPPER] if new > table[j, UPPER] else new
        by = new - x[j]
        if by == 0:
            continue
        x[j] = new
        along_free += by * table[j, ALONG_FREE]
        if rows is None:
            for i in range(len(column)):
                state[i] += by * column[i]
        else:
            for e in range(starts[j], starts[j + 1]):
                state[rows[e]] += by * values[e]
        violation = abs(by) * curvature * table[j, PER_ALLOWANCE]
        worst = violation if violation > worst else worst
    state[-1] = along_free
    return worst
