"""Numeric columns that are read as bands or as logarithms."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, dense, sums_by
from convexlearn.data import Table, label_text
from convexlearn.data.bands import Bands
from convexlearn.errors import DataError
from convexlearn.expansions.readings import Bins

# For a column and the levels of some quantiles: sorted values and weights with those quantiles.
Distribution = Callable[[str, Array], tuple[Array, Array]]


def fit_bands(
    table: Table, columns: Sequence[str], bins: Bins, distribution: Distribution
) -> dict[str, Bands]:
    """Return the bands of each of these numeric columns."""
    dates = table.dates(columns)
    bands = {}
    for column in columns:
        if bins.edges is None:
            edges = bins.edges_among(*distribution(column, bins.quantile_levels))
        else:
            edges = tuple(bins.edges)
        bands[column] = Bands(edges, bins.closed, column in dates, dates.get(column))
    return bands


def distribution_in(table: Table, column: str, weight: Array) -> tuple[Array, Array]:
    """Return a column's sorted distinct values, with the weight of each. Gaps do not count."""
    rows = np.flatnonzero(~table.missing(column))
    values, codes = np.unique(table.take(rows).numbers(column), return_inverse=True)
    return values, sums_by(codes, weight[rows])


def log_name(column: str, shift: float) -> str:
    """Return the name of the logarithm of a column plus `shift`."""
    if not shift:
        return f"log({column})"
    return f"log({column}{'+' if shift > 0 else '-'}{label_text(abs(shift))})"


def with_logarithms(
    table: Table, names: Sequence[str], numbers: Array | SparseMatrix, shifts: Mapping[str, float]
) -> Array:
    """Return a copy of the named columns' numbers, with the logarithm of those in `shifts`."""
    logged = np.array(dense(numbers), order="F")
    for j, column in enumerate(names):
        if column not in shifts:
            continue
        shifted = logged[:, j] + shifts[column]
        if shifted.min() <= 0:
            row = int(np.argmax(shifted <= 0))
            raise DataError(
                f"{table.where(row)}, column {column!r}: the value is {logged[row, j]:g}, so "
                f"{log_name(column, shifts[column])} does not exist. Correct or remove the row, or "
                f"fit with a `shift`, as in {log_name(column, np.floor(1 - logged[:, j].min()))}."
            )
        logged[:, j] = np.log(shifted)
    return logged
