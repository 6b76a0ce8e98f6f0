"""Columns of numbers as one matrix, with no copy where a frame holds them as one already."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from convexlearn.arrays import Array


def stacked_columns(columns: Iterable[Array], shape: tuple[int, int]) -> Array:
    """Return the columns side by side, as a read-only view if they follow each other in memory.

    Otherwise each is copied as it comes, so a reader need not hold them all.
    """
    adjacent: list[Array] = []
    matrix = None
    for j, column in enumerate(columns):
        if matrix is None and (not adjacent or _follows(column, adjacent[-1])):
            adjacent.append(column)
            continue
        if matrix is None:
            matrix = np.empty(shape, order="F")
            while adjacent:
                earlier = adjacent.pop()
                matrix[:, len(adjacent)] = earlier
        matrix[:, j] = column
    if len(adjacent) > 1:
        first = adjacent[0]
        return as_strided(first, shape, (first.itemsize, first.nbytes), writeable=False)
    return np.array(adjacent).reshape(shape) if matrix is None else matrix


def _follows(column: Array, last: Array) -> bool:
    """Return whether a column begins where the last one ends, within the same array."""
    is_same_array = column.base is not None and column.base is last.base
    is_contiguous = column.flags.c_contiguous and last.flags.c_contiguous
    return is_same_array and is_contiguous and column.ctypes.data == last.ctypes.data + last.nbytes
