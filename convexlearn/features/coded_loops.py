"""Compiled passes over the codes of categories. Importing this module loads numba.

`codes` has a row for each category. The other arrays are indexed by code, so their first entry
takes what belongs to no level, and no loop needs a branch. A pass takes one category or one pair at
a time, so that the sums it adds to stay in cache.
"""

from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from convexlearn.arrays import Array, Indices
from convexlearn.coded_matrix import Codes
from convexlearn.compiled import LANES, add_lanes, compiled

# Loops are compiled for arrays that are contiguous and writeable, and for no others.
LAYOUT: Final = "C", "W"
# The columns that are made symmetric together.
_STRIP = 16
# So many weighted rows are laid out at a time, which stay in the first cache.
_RUN = 256
# The floats in a cache line.
_LINE = 8


@compiled
def add_lookups(codes: Codes, by_code: Array, out: Array) -> None:
    """Add to each row the values of its levels."""
    for category in range(len(codes)):
        for i in range(len(out)):
            out[i] += by_code[codes[category, i]]


def level_sums(codes: Codes, weights: Array, width: int) -> Array:
    """Return for each of `width` columns the sum of the weights of the rows that have its code."""
    sums = np.zeros((4 if 100 * width < len(weights) else 1, width + 1))
    _add_by_level(codes, weights, sums)
    return np.asarray(sums[:, 1:].sum(axis=0))


@compiled
def _add_by_level(codes: Codes, weights: Array, out: Array) -> None:
    """Add each row's weight to its levels, in each row of `out` by turns.

    With a power of two of those, an addition need not wait for the last one to the same level.
    """
    last = np.uint64(len(out) - 1)
    for category in range(len(codes)):
        for i in range(len(weights)):
            out[np.uint64(i) & last, codes[category, i]] += weights[i]


@compiled
def add_by_pair(first: Codes, codes: Codes, weights: Array, out: Array) -> None:
    """Add each row's weight to the pairs of its level in `first`, one category, and its others."""
    for category in range(len(codes)):
        for i in range(len(weights)):
            out[first[i], codes[category, i]] += weights[i]


@compiled
def symmetrise(by_pair: Array, heights: Array) -> None:
    """Turn the sums for pairs in either order into the products of indicators of these heights."""
    # Narrow strips keep the transpose in cache.
    for start in range(0, len(heights), _STRIP):
        for i in range(start, len(heights)):
            for j in range(start, min(start + _STRIP, i)):
                product = (by_pair[i, j] + by_pair[j, i]) * (heights[i] * heights[j])
                by_pair[i, j] = by_pair[j, i] = product


def dense_sums(codes: Codes, matrix: Array, weights: Array, width: int) -> Array:
    """Return for each of `width` columns the weighted sum of a matrix's rows that have its code."""
    transpose = np.require(matrix.T, requirements=LAYOUT)
    sums = np.empty((width, len(transpose)))
    for first in range(0, len(transpose), _LINE):
        some = transpose[first : first + _LINE]
        by_code = _cache_lines(width + 1)
        _add_dense_rows(codes, some, weights, _cache_lines(_RUN), by_code)
        sums[:, first : first + _LINE] = by_code[1:, : len(some)]
    return sums


def _cache_lines(count: int) -> Array:
    """Return a matrix of zeros in which each row is one cache line."""
    memory = np.zeros((count + 1) * _LINE)
    start = -(memory.ctypes.data // memory.itemsize) % _LINE
    return memory[start : start + count * _LINE].reshape(count, _LINE)


@compiled
def _add_dense_rows(codes: Codes, transpose: Array, weights: Array, run: Array, out: Array) -> None:
    last = len(transpose) - 1
    for start in range(0, len(weights), _RUN):
        some = weights[start : start + _RUN]
        for i in range(len(some)):
            # A fixed count lets the loop unroll, so the last column fills any spare places.
            for j in range(_LINE):
                run[i, j] = some[i] * transpose[min(j, last), np.uint64(start + i)]
        for category in range(len(codes)):
            levels = codes[category, start : start + _RUN]
            for i in range(len(some)):
                for j in range(0, _LINE, LANES):
                    add_lanes(out, _LINE * levels[i] + j, run, _LINE * i + j)


@compiled
def add_sparse_rows(
    codes: Codes, values: Array, columns: Codes, starts: Codes, weights: Array, out: Array
) -> None:
    """Add each weighted row of a CSR matrix to its levels."""
    for category in range(len(codes)):
        for i in range(len(weights)):
            code = codes[category, i]
            for e in range(starts[i], starts[i + 1]):
                out[code, columns[e]] += weights[i] * values[e]


@compiled
def list_rows(codes: Codes, cursor: Indices, rows: NDArray[Any]) -> None:
    """Write each row's number where the `cursor` of each of its levels points, and move that on."""
    for category in range(len(codes)):
        for i in range(codes.shape[1]):
            code = codes[category, i]
            rows[np.uint64(cursor[code])] = i
            cursor[code] += code > 0
