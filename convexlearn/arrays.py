"""The array types used throughout, and a few operations on them."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
# One number for every entry, or one number each.
Entrywise: TypeAlias = float | Array
# A scipy.sparse array. Importing scipy costs more than a small solve, so it is not named here.
SparseMatrix: TypeAlias = Any

# Features are held sparse once their matrix would be both this large and mostly zeros.
LEAST_SPARSE_ENTRIES = 2_000_000
MOST_SPARSE_DENSITY = 0.1
# A batch of rows that is written out densely has about this many numbers.
_DENSE_AT_ONCE = 4_000_000
# Up to this many entries, filling an array takes less time than making a view of one number.
_QUICKLY_FILLED = 4096


def total(parts: Iterable[Any]) -> Array:
    """Return the sum of one or more arrays, with no copy of a single one."""
    return reduce(operator.add, parts)


def for_each(values: Entrywise, count: int) -> Array:
    """Return one number for each of `count` entries, to be read and not written."""
    if isinstance(values, np.ndarray) and values.shape == (count,):
        return values
    return np.full(count, values) if count <= _QUICKLY_FILLED else np.broadcast_to(values, count)


def least(values: Entrywise) -> float:
    """Return the least of one or many numbers. For one, NumPy would take twenty times as long."""
    return float(values.min() if isinstance(values, np.ndarray) else values)


def greatest(values: Entrywise) -> float:
    """Return the greatest of one or many numbers."""
    return float(values.max() if isinstance(values, np.ndarray) else values)


def dense(matrix: Any) -> Array:
    """Return a dense or sparse matrix as a NumPy array."""
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def dense_batches(rows: Array | SparseMatrix) -> Iterator[Array]:
    """Yield the rows of a matrix densely, a few at a time."""
    step = max(_DENSE_AT_ONCE // rows.shape[1], 1)
    for start in range(0, rows.shape[0], step):
        yield dense(rows[start : start + step])


def sums_by(codes: Indices, values: Array, count: int = 0) -> Array:
    """Return the sum of the values that have each code, for at least `count` codes."""
    return np.bincount(codes, values, count).astype(float, copy=False)


def ends_of(lengths: Any) -> Indices:
    """Return where each of some consecutive runs begins, and where the last one ends."""
    return np.append(0, np.cumsum(lengths, dtype=np.intp))


def runs(ends: Indices, chosen: Indices) -> tuple[Indices, Indices]:
    """Return the positions in the chosen runs, one run after another, and the runs' new `ends`."""
    lengths = ends[chosen + 1] - ends[chosen]
    new_ends = ends_of(lengths)
    return np.arange(new_ends[-1]) + np.repeat(ends[chosen] - new_ends[:-1], lengths), new_ends


def row_squares(matrix: Array | SparseMatrix) -> Array:
    """Return the squared Euclidean norm of each row."""
    if isinstance(matrix, np.ndarray):
        return np.einsum("ij,ij->i", matrix, matrix)
    return matrix.power(2) @ np.ones(matrix.shape[1])


def is_large_and_sparse(stored: int, entries: int) -> bool:
    """Return whether a matrix that stores so many of its entries should not be written out."""
    return entries > LEAST_SPARSE_ENTRIES and stored < MOST_SPARSE_DENSITY * entries


def side_by_side(blocks: Sequence[Array | SparseMatrix]) -> Array | SparseMatrix:
    """Return these blocks of columns as one matrix, sparse if it is large and mostly zeros."""
    entries = sum(block.shape[0] * block.shape[1] for block in blocks)
    stored = sum(block.size for block in blocks)
    if not is_large_and_sparse(stored, entries):
        return dense(blocks[0]) if len(blocks) == 1 else np.hstack(list(map(dense, blocks)))
    from scipy import sparse

    return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
