"""What stands in for missing values: weighted means, medians and commonest levels. NaN is a gap."""

from typing import Literal, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix
from convexlearn.data import Label, Table
from convexlearn.data.numerals import MISSING

MissingPolicy: TypeAlias = Literal["error", "drop", "mean", "median", "indicator"]


def gaps_in(matrix: Array | SparseMatrix) -> tuple[Indices, Indices]:
    """The row and the column of each."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(np.isnan(matrix))
        return rows, columns
    stored = matrix.tocoo()
    absent = np.isnan(stored.data)
    return stored.row[absent], stored.col[absent]


def filled(matrix: Array | SparseMatrix, values: Array) -> Array | SparseMatrix:
    """A copy with each column's value in its gaps."""
    if isinstance(matrix, np.ndarray):
        return np.where(np.isnan(matrix), values, matrix)
    rows = matrix.tocsr(copy=True)
    rows.data = np.where(np.isnan(rows.data), values[rows.indices], rows.data)
    return rows.asformat(matrix.format)


def centres(matrix: Array | SparseMatrix, weight: Array, by_median: Mask) -> tuple[Array, Indices]:
    """Each column's mean or median, or zero if it has no values, and how many gaps it has."""
    (n, p) = matrix.shape
    (rows, columns) = gaps_in(matrix)
    counts = np.bincount(columns, minlength=p)
    share = weight / weight.sum()
    known = filled(matrix, np.zeros(p)) if len(rows) else matrix
    if isinstance(matrix, np.ndarray):
        present = share @ ~np.isnan(matrix)
    else:
        present = 1 - np.bincount(columns, share[rows], p)
        matrix = matrix.tocsc()
    found = np.divide(share @ known, present, out=np.zeros(p), where=(counts < n) & (present > 0))
    # Where most values are zero, so is the median.
    is_open = (counts < n) & (share @ (known != 0) > 0.49 * present) if by_median.any() else False
    found[by_median] = 0.0
    for j in np.flatnonzero(by_median & is_open):
        x = matrix[:, j] if isinstance(matrix, np.ndarray) else matrix[:, [j]].toarray()[:, 0]
        found[j] = median(x[~np.isnan(x)], weight[~np.isnan(x)])
    # Rounding must not make a constant column vary.
    for j in np.flatnonzero(~by_median & (counts > 0) & (counts < n)):
        x = matrix[:, j] if isinstance(matrix, np.ndarray) else matrix[:, [j]].toarray()
        found[j] = np.clip(found[j], np.nanmin(x), np.nanmax(x))
    return found, counts


def median(x: Array, weight: Array) -> float:
    """That of the rows repeated by their weights: midway where these part in equal halves."""
    order = np.argsort(x)
    reached = np.cumsum(weight[order])
    low, high = x[order[np.searchsorted(reached, reached[-1] * (0.5 + np.array([-1e-12, 1e-12])))]]
    return float(low / 2 + high / 2)


def commonest(codes: Indices, weight: Array) -> int:
    """The first of them, if several tie."""
    totals = np.bincount(codes, weight)
    return int(np.argmax(totals >= totals.max() * (1 - 1e-12)))


def without_level(table: Table, column: str, known: list[Label]) -> Mask:
    """Among words, NA and the like are missing unless training had them as levels."""
    if not any(isinstance(label, str) for label in known):
        return table.missing(column)
    texts = table.texts(column)
    marks = {text for text in set(texts).difference(known) if text.strip().lower() in MISSING}
    absent = table.missing(column)
    if not marks and not absent.any():
        return absent
    own = set(known)
    return (absent | [text in marks for text in texts]) & [text not in own for text in texts]
