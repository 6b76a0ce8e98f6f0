"""What stands in for missing values: weighted means, medians and commonest levels. NaN is a gap."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix
from convexlearn.data import Label, Table
from convexlearn.data.labels import KnownLevels
from convexlearn.data.numerals import MISSING

MissingPolicy: TypeAlias = Literal["error", "drop", "mean", "median", "indicator"]


def gaps_in(matrix: Array | SparseMatrix) -> tuple[Indices, Indices]:
    """Return the row and the column of each gap."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(np.isnan(matrix))
        return rows, columns
    stored = matrix.tocoo()
    absent = np.isnan(stored.data)
    return stored.row[absent], stored.col[absent]


def filled(matrix: Array | SparseMatrix, values: Array) -> Array | SparseMatrix:
    """Return a copy with each column's value in its gaps."""
    if isinstance(matrix, np.ndarray):
        return np.where(np.isnan(matrix), values, matrix)
    rows = matrix.tocsr(copy=True)
    rows.data = np.where(np.isnan(rows.data), values[rows.indices], rows.data)
    return rows.asformat(matrix.format)


def centres(matrix: Array | SparseMatrix, weight: Array, by_median: Mask) -> tuple[Array, Indices]:
    """Return each column's mean or median, or zero if it has no values, and its count of gaps."""
    n, p = matrix.shape
    rows, columns = gaps_in(matrix)
    counts = np.bincount(columns, minlength=p)
    fraction = weight / weight.sum()
    known = filled(matrix, np.zeros(p)) if len(rows) else matrix
    if isinstance(matrix, np.ndarray):
        present = fraction @ ~np.isnan(matrix)
    else:
        present = 1 - np.bincount(columns, fraction[rows], p)
        matrix = matrix.tocsc()
    values = np.divide(
        fraction @ known, present, out=np.zeros(p), where=(counts < n) & (present > 0)
    )
    # Where most values are zero, so is the median.
    needs_median = by_median
    if by_median.any():
        needs_median = by_median & (counts < n) & (fraction @ (known != 0) > 0.49 * present)
    values[by_median] = 0.0
    for j in np.flatnonzero(needs_median):
        x = matrix[:, j] if isinstance(matrix, np.ndarray) else matrix[:, [j]].toarray()[:, 0]
        values[j] = median(x[~np.isnan(x)], weight[~np.isnan(x)])
    # Rounding must not make a constant column vary.
    for j in np.flatnonzero(~by_median & (counts > 0) & (counts < n)):
        x = matrix[:, j] if isinstance(matrix, np.ndarray) else matrix[:, [j]].toarray()
        values[j] = np.clip(values[j], np.nanmin(x), np.nanmax(x))
    return values, counts


def median(x: Array, weight: Array) -> float:
    """Return the median of the values repeated by their weights.

    Where the weights part in equal halves, it is midway between the two values.
    """
    order = np.argsort(x)
    cumulative = np.cumsum(weight[order])
    around_half = cumulative[-1] * (0.5 + np.array([-1e-12, 1e-12]))
    low, high = x[order[np.searchsorted(cumulative, around_half)]]
    return float(low / 2 + high / 2)


def commonest(codes: Indices, weight: Array) -> int:
    """Return the code with the most weight, or the first of them if several tie."""
    totals = np.bincount(codes, weight)
    return int(np.argmax(totals >= totals.max() * (1 - 1e-12)))


def without_level(table: Table, column: str, known: Sequence[Label]) -> Mask:
    """Return which rows of a category are missing.

    Among words, NA and the like are missing unless training had them as levels.
    """
    levels = KnownLevels.of(known).texts
    if not levels:
        return table.missing(column)
    texts, codes = table.coded_texts(column)
    is_unknown = np.array([text not in levels for text in texts])
    is_mark = np.array([text.strip().lower() in MISSING for text in texts])
    return (table.missing(column) | is_mark.take(codes)) & is_unknown.take(codes)
