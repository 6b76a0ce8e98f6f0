"""The compiled loops of `column_descent`. Importing this loads numba.

Column j is values[starts[j]:starts[j + 1]], in the rows that `rows` has there. For dense columns
`rows` is None, and numba compiles only the branch that is taken.
"""

import math
from typing import Any

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled


@compiled
def weigh(
    values: Array, rows: Any, starts: Any, root: Array, free: Array, weighted: Array, sums: Array
) -> None:
    """Write the sparse columns times `root` into `weighted`.

    The rows of `sums` get their sums of squares, and their products with `free`.
    """
    for j in range(len(starts) - 1):
        squares = 0.0
        along = 0.0
        for e in range(starts[j], starts[j + 1]):
            value = values[e] * root[rows[e]]
            weighted[e] = value
            squares += value * value
            along += value * free[rows[e]]
        sums[0, j] = squares
        sums[1, j] = along


@compiled
def sweep(
    values: Array,
    rows: Any,
    starts: Any,
    table: Array,
    visited: Indices,
    x: Array,
    state: Array,
    margins: Array,
    relaxation: float,
) -> float:
    """Take a step on each visited entry, and return the largest violation that was met.

    `state` is the columns' product with the change in x, and last its part along the free column.
    `margins` gets how far each entry is from leaving its kink, in units of its allowance.
    """
    worst = 0.0
    for j in visited:
        slope = table[0, j] - table[1, j] * state[-1]
        if rows is None:
            column = values[starts[j] : starts[j + 1]]
            for i in range(len(column)):
                slope += column[i] * state[i]
        else:
            for e in range(starts[j], starts[j + 1]):
                slope += values[e] * state[rows[e]]
        l1 = table[3, j]
        curvature = (table[2, j] + table[4, j]) / relaxation
        free = curvature * x[j] - slope - table[4, j] * x[j]
        margins[j] = (l1 - abs(free)) / table[7, j]
        new = (free - math.copysign(l1, free)) / curvature if abs(free) > l1 else 0.0
        new = table[5, j] if new < table[5, j] else table[6, j] if new > table[6, j] else new
        by = new - x[j]
        if by == 0:
            continue
        x[j] = new
        state[-1] += by * table[1, j]
        if rows is None:
            for i in range(len(column)):
                state[i] += by * column[i]
        else:
            for e in range(starts[j], starts[j + 1]):
                state[rows[e]] += by * values[e]
        violation = abs(by) * curvature / table[7, j]
        worst = violation if violation > worst else worst
    return worst
