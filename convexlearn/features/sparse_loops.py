"""Compiled passes over large sparse matrices, each of which does what takes scipy several.

The matrices are CSR unless a function says otherwise. Importing this module loads numba.
"""

from typing import Any

import numpy as np
from scipy import sparse

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.compiled import compiled, unsigned

# An entry of a sparse product takes as long as this many of a dense one.
_VISITS_PER_ENTRY = 3


def stored(matrix: SparseMatrix) -> tuple[Array, Any, Any]:
    """Return the values, indices and starts, in the one layout that loops are compiled for."""
    parts = matrix.data, unsigned(matrix.indices), unsigned(matrix.indptr)
    values, indices, starts = (part if part.flags.carray else part.copy() for part in parts)
    return values, indices, starts


def gram(matrix: SparseMatrix, d: Array) -> Array:
    """Return M'·diag(d)·M, for rows whose columns are sorted."""
    out = np.zeros((matrix.shape[1],) * 2)
    _add_rows(*stored(matrix), np.array(d), out)
    return out


@compiled
def _add_rows(values: Array, columns: Any, starts: Any, d: Array, gram: Array) -> None:
    for i in range(len(d)):
        if d[i] != 0:
            for a in range(starts[i], starts[i + 1]):
                j = columns[a]
                weighted = d[i] * values[a]
                for b in range(np.uint64(a), np.uint64(starts[i + 1])):
                    gram[j, columns[b]] += weighted * values[b]
    for j in range(len(gram)):
        for other in range(j):
            gram[j, other] = gram[other, j]


def column_sums(matrix: SparseMatrix) -> tuple[Array, Indices]:
    """Return each column's sum of squares, and how many entries it has."""
    sums = np.zeros((matrix.shape[1], 2))
    _add_squares(*stored(matrix)[:2], sums)
    return sums[:, 0], sums[:, 1].astype(np.intp)


@compiled
def _add_squares(values: Array, columns: Any, sums: Array) -> None:
    for e in range(len(values)):
        sums[columns[e], 0] += values[e] * values[e]
        sums[columns[e], 1] += 1.0


def scaled(matrix: SparseMatrix, factors: Array, with_ones: bool) -> SparseMatrix:
    """Return a copy with its columns multiplied, and perhaps a last column of ones."""
    n, p = matrix.shape
    extra = int(with_ones)
    index = sparse.get_index_dtype(maxval=max(matrix.nnz + n, p + 1))
    values = np.empty(matrix.nnz + extra * n)
    columns = np.empty(matrix.nnz + extra * n, index)
    _copy_rows(*stored(matrix), factors, extra, values, unsigned(columns))
    starts = matrix.indptr.astype(index) + extra * np.arange(n + 1, dtype=index)
    return sparse.csr_array((values, columns, starts), shape=(n, p + extra))


@compiled
def _copy_rows(
    values: Array, columns: Any, starts: Any, factors: Array, extra: int, new: Array, places: Any
) -> None:
    for i in range(len(starts) - 1):
        ahead = np.uint64(i * extra)
        for e in range(starts[i], starts[i + 1]):
            column = columns[e]
            new[e + ahead] = values[e] * factors[column]
            places[e + ahead] = column
        if extra:
            last = starts[i + 1] + ahead
            new[last] = 1.0
            places[last] = len(factors)


def columns_of(matrix: SparseMatrix, kept: Indices, counts: Indices) -> SparseMatrix:
    """Return these distinct columns, as CSC. `counts` is how many entries each has."""
    index = matrix.indices.dtype
    starts = np.append(0, np.cumsum(counts)).astype(index)
    # For each column, where its next entry goes, counted from one; zero if it is not wanted.
    cursor = np.zeros(matrix.shape[1], index)
    cursor[kept] = starts[:-1] + 1
    values = np.empty(starts[-1])
    rows = np.empty(starts[-1], index)
    scratch = np.empty(np.diff(matrix.indptr).max() + 1, np.uint64)
    _pick(*stored(matrix), unsigned(cursor), scratch, values, unsigned(rows))
    return sparse.csc_array((values, rows, starts), shape=(matrix.shape[0], len(kept)))


@compiled
def _pick(
    values: Array, columns: Any, starts: Any, cursor: Any, hits: Any, new: Array, rows: Any
) -> None:
    for i in range(len(starts) - 1):
        # Listing a row's wanted entries first leaves no branch to mispredict.
        count = np.uint64(0)
        for e in range(starts[i], starts[i + 1]):
            hits[count] = e
            count += np.uint64(cursor[columns[e]] != 0)
        for e in hits[:count]:
            place = cursor[columns[e]] - np.uint64(1)
            new[place] = values[e]
            rows[place] = i
            cursor[columns[e]] += 1


def row_squares(matrix: SparseMatrix) -> Array:
    """Return each row's sum of squares."""
    values, _, starts = stored(matrix)
    sums = np.zeros(matrix.shape[0])
    _add_row_squares(values, starts, sums)
    return sums


@compiled
def _add_row_squares(values: Array, starts: Any, sums: Array) -> None:
    for i in range(len(sums)):
        total = 0.0
        for e in range(starts[i], starts[i + 1]):
            total += values[e] * values[e]
        sums[i] = total


def combined(matrix: SparseMatrix, kept: Indices, weights: Array) -> Array:
    """Return the weighted sum of these columns of a CSC matrix."""
    out = np.zeros(matrix.shape[0])
    _add_columns(*stored(matrix), kept, weights, out)
    return out


@compiled
def _add_columns(
    values: Array, rows: Any, starts: Any, kept: Indices, weights: Array, out: Array
) -> None:
    for place in range(len(kept)):
        weight = weights[place]
        for e in range(starts[kept[place]], starts[kept[place] + 1]):
            out[rows[e]] += values[e] * weight


def column_spans(matrix: SparseMatrix) -> list[slice]:
    """Return a CSC matrix's columns in runs with about as many entries each, for threads."""
    shares = parallel.shares(range(matrix.nnz), _VISITS_PER_ENTRY * matrix.nnz)
    cuts = np.searchsorted(matrix.indptr, [share.start for share in shares[1:]]).tolist()
    return list(map(slice, [0, *cuts], [*cuts, matrix.shape[1]]))


def adjoint(matrix: SparseMatrix, alpha: Array) -> Array:
    """Return M'α for a CSC matrix."""
    values, rows, starts = stored(matrix)
    alpha = np.require(alpha, np.float64, ["C", "W"])
    out = np.empty(matrix.shape[1])

    def of_span(span: slice) -> None:
        _column_products(values, rows, starts[span.start :], alpha, out[span])

    with parallel.team():
        parallel.each(of_span, column_spans(matrix))
    return out


@compiled
def _column_products(values: Array, rows: Any, starts: Any, alpha: Array, out: Array) -> None:
    for j in range(len(out)):
        total = 0.0
        for e in range(starts[j], starts[j + 1]):
            total += values[e] * alpha[rows[e]]
        out[j] = total


def summands(matrix: SparseMatrix, kept: Indices, sizes: Array) -> Array:
    """Return |M|'·sizes on these columns of a CSC matrix."""
    out = np.empty(len(kept))
    _add_sizes(*stored(matrix), np.array(kept, np.intp), sizes, out)
    return out


@compiled
def _add_sizes(
    values: Array, rows: Any, starts: Any, kept: Indices, sizes: Array, out: Array
) -> None:
    for place in range(len(kept)):
        total = 0.0
        for e in range(starts[kept[place]], starts[kept[place] + 1]):
            total += abs(values[e]) * sizes[rows[e]]
        out[place] = total


def gram_rows(
    part: SparseMatrix, first: int, d: Array, whole: SparseMatrix, features: Indices
) -> Array:
    """Return the rows of part'·diag(d)·part from `first` on.

    `part` is CSC, and holds the columns `features` of `whole`, which is CSR. So only the examples
    that those rows depend on are visited.
    """
    product = np.empty((len(features) - first, len(features)))
    sums = np.zeros(whole.shape[1])
    values, rows, starts = stored(part)
    _fill_gram_rows(
        values, rows, starts[first:], np.array(d), *stored(whole), features, sums, product
    )
    return product


@compiled
def _fill_gram_rows(
    values: Array,
    rows: Any,
    starts: Any,
    d: Array,
    by_row: Array,
    columns: Any,
    row_starts: Any,
    features: Indices,
    sums: Array,
    product: Array,
) -> None:
    for j in range(len(product)):
        for e in range(starts[j], starts[j + 1]):
            i = rows[e]
            weighted = d[i] * values[e]
            for other in range(row_starts[i], row_starts[i + 1]):
                sums[columns[other]] += weighted * by_row[other]
        # The other columns' sums are never read.
        for place in range(len(features)):
            feature = features[place]
            product[j, place] = sums[feature]
            sums[feature] = 0.0


def bordered_gram(matrix: SparseMatrix, d: Array, levels: range) -> Array:
    """Return what `Operator.bordered_gram` describes."""
    p = matrix.shape[1]
    out = np.zeros((p, p - len(levels) + 1))
    _add_bordered_rows(*stored(matrix), np.array(d), levels.start, levels.stop, out)
    return out


@compiled
def _add_bordered_rows(
    values: Array, columns: Any, starts: Any, d: Array, first: int, end: int, out: Array
) -> None:
    for i in range(len(d)):
        for b in range(starts[i], starts[i + 1]):
            other = np.int64(columns[b])
            weighted = d[i] * values[b]
            if first <= other < end:
                out[other, -1] += weighted * values[b]
                continue
            place = other if other < first else other - (end - first)
            for a in range(starts[i], starts[i + 1]):
                out[columns[a], place] += weighted * values[a]
