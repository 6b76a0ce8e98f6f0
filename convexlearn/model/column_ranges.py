"""Where the numeric columns lay in training, which is all that a model keeps to draw its curves."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Label, Table
from convexlearn.data.bands import Bands
from convexlearn.features.columns import Columns
from convexlearn.features.crossed import Crossed, encoder_of
from convexlearn.features.fitted import FeaturePart, Features
from convexlearn.model.packing import checked

# A model of more numeric columns than this keeps the ranges of expanded ones alone, up to as many.
_MOST_COLUMNS = 100
# Only evenly spaced rows are looked at beyond so many cells of an array, or rows of a table.
_MOST_CELLS = 20_000
_MOST_ROWS = 100_000
# An expanded column is stood for by the middles of so many equal shares of its rows.
_SHARES = 100


class ColumnRanges(NamedTuple):
    """For each column, a row with its least value, its greatest, and values that stand for it.

    Those are its mean, or quantiles of a model that bends its columns.
    """

    columns: list[str]
    values: Array

    def of(self, column: str) -> Array | None:
        return self.values[self.columns.index(column)] if column in self.columns else None


def categories_of(features: Features) -> dict[str, list[Label]]:
    """Return the levels of each column whose every value is one of them.

    A column that is cut into bands stays a number if another part reads it so, or cuts elsewhere.
    """
    factors = (part.factors if isinstance(part, Crossed) else [part] for part in features.parts)
    encoders = [encoder_of(factor) for each in factors for factor in each]
    # A reading is the column's bands, or None for the number itself.
    readings: dict[str, set[Bands | None]] = {}
    banded: dict[str, list[Label]] = {}
    categories: dict[str, list[Label]] = {}
    for encoder in encoders:
        for column in encoder.columns:
            readings.setdefault(column, set()).add(encoder.bands.get(column))
        for column, levels in encoder.levels.items():
            (banded if column in encoder.bands else categories)[column] = levels
    return {c: levels for c, levels in banded.items() if len(readings[c]) == 1} | categories


def present_numbers(features: Features, table: Table, column: str) -> Array:
    """Return a numeric column of an aligned table, with NaN where a value is missing."""
    orders = (encoder_of(part).dates.get(column) for part in features.parts)
    order = next(filter(None, orders), None)
    is_missing = table.missing(column)
    if not is_missing.any():
        return table.numbers(column, order)
    values = np.full(table.n_rows, np.nan)
    if len(present := np.flatnonzero(~is_missing)):
        values[present] = table.take(present).numbers(column, order)
    return values


def ranges_in(features: Features, table: Table, matrix: Any) -> ColumnRanges | None:
    """Return the ranges in the training rows, whose features are `matrix`."""
    if not features.are_columns:
        return _ranges_in_table(features, features.aligned(table))
    if not isinstance(matrix, np.ndarray) or not 0 < matrix.shape[1] <= _MOST_COLUMNS:
        return None
    return ranges_of_rows(features.names, matrix)


def ranges_of_rows(columns: list[str], matrix: Array) -> ColumnRanges:
    """Return the ranges and means of the columns of a dense matrix."""
    by_column = np.ascontiguousarray(matrix[:: matrix.size // _MOST_CELLS + 1].T)
    means = by_column.sum(axis=1) / by_column.shape[1]
    return ColumnRanges(columns, np.array([by_column.min(axis=1), by_column.max(axis=1), means]).T)


def reads_text(part: FeaturePart) -> bool:
    """Return whether a part's columns are free text."""
    if isinstance(part, Crossed):
        return any(map(reads_text, part.factors))
    return not isinstance(part, Columns) and part.steps[0].takes_text


def _ranges_in_table(features: Features, table: Table) -> ColumnRanges | None:
    parts = [part for part in features.parts if not reads_text(part)]
    categories = categories_of(features)
    numeric = dict.fromkeys(c for part in parts for c in part.columns if c not in categories)
    expanded = {c for part in parts if not isinstance(part, Columns) for c in part.columns}
    columns = [c for c in numeric if len(numeric) <= _MOST_COLUMNS or c in expanded]
    if not 0 < len(columns) <= _MOST_COLUMNS:
        return None
    ranges = np.zeros((len(columns), 2 + (_SHARES if expanded else 1)))
    for row, column in zip(ranges, columns, strict=True):
        values = present_numbers(features, table, column)[:: table.n_rows // _MOST_ROWS + 1]
        if not len(values := values[~np.isnan(values)]):
            continue
        row[:2] = values.min(), values.max()
        if column in expanded:
            middles = (np.arange(_SHARES) + 0.5) * len(values) / _SHARES
            row[2:] = np.sort(values)[middles.astype(np.intp)]
        else:
            row[2:] = values.mean()
    return ColumnRanges(columns, ranges)


def ranges_from(state: dict[str, Any]) -> ColumnRanges:
    """Rebuild them from a model file. Raise ValueError if they are unsound."""
    ranges = ColumnRanges(checked(list[str], state["columns"]), np.asarray(state["values"], float))
    n_rows, width = ranges.values.shape
    if n_rows != len(ranges.columns) or width < 3:
        raise ValueError("the ranges do not match the columns")
    return ranges
