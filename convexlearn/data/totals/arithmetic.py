"""A table's figures, and how closely one row's agree with the sums of other rows."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.data.columns import Column, NumberColumn, TextColumn, undeclared
from convexlearn.data.table import Table
from convexlearn.errors import DataError

# How closely a figure with no label must agree with a sum of figures rounded for the file.
UNLABELLED_TOLERANCE = 1e-3


class Agreement(NamedTuple):
    """How a row's figures compare with the sums of some other rows, counted in columns."""

    figures: int
    equal: int
    # Those that are equal, and would hardly be so by chance.
    telling: int
    # Those among them that have more than one digit, as a small count has not.
    precise: int


def plain_column(table: Table, name: str) -> Column | None:
    """Return a column as its values alone would type it, or None if it cannot be read."""
    with suppress(DataError), table._using(table._position(name)) as (column, _):
        return undeclared(column)
    return None


def numbers_in(table: Table, names: Sequence[str]) -> Array:
    """Return a column for each of these that has numbers, with NaN for any other cell."""
    columns = (plain_column(table, name) for name in names)
    by_column = [each.figures() for each in columns if isinstance(each, NumberColumn | TextColumn)]
    return np.array(by_column).reshape(len(by_column), table.n_rows).T


def as_terms(numbers: Array) -> Array:
    """Return the numbers as terms of a sum, with zero where there is none."""
    return np.where(np.isfinite(numbers), numbers, 0.0)


def has_a_number(numbers: Array) -> Mask:
    """Return which rows have any number."""
    return np.asarray(np.isfinite(numbers).any(axis=1))


def has_digits(figures: Array) -> Mask:
    """Return which figures have more than one digit, as a small count has not."""
    return (np.abs(figures) >= 10) | (figures % 1 != 0)


def is_sum_of_the_rest(figures: Array) -> Mask:
    """Return which figures are about the sum of the others in their column."""
    with np.errstate(all="ignore"):
        return np.abs(figures.sum(axis=0) - 2 * figures) < UNLABELLED_TOLERANCE * np.abs(figures)


def agreement_of(
    row_figures: Array, terms: Array, tolerance: float, least_terms: int, is_mean: bool = False
) -> Agreement:
    """Compare a row's figures with the sums, or the means, of these terms."""
    with np.errstate(all="ignore"):
        summary = terms.sum(axis=0) / (max(len(terms), 1) if is_mean else 1)
        error = np.abs(summary - row_figures)
    is_equal = error < tolerance * np.abs(row_figures)
    is_largest = np.abs(row_figures) > np.abs(terms).max(axis=0, initial=0.0)
    is_exact_fraction = (row_figures % 1 != 0) & (error < 1e-9 * np.abs(row_figures))
    has_terms = np.count_nonzero(terms, axis=0) >= least_terms
    is_telling = is_equal & has_terms & (is_largest | is_exact_fraction | is_mean)
    is_precise = is_telling & (is_largest | is_mean) & has_digits(row_figures)
    counts = (
        int(np.count_nonzero(each)) for each in (row_figures, is_equal, is_telling, is_precise)
    )
    return Agreement(*counts)


def file_spans(table: Table) -> list[slice]:
    """Return the rows of each file and, if there are several, those of all."""
    parts = [slice(*ends) for ends in pairwise(table.part_ends.tolist())]
    return parts if len(parts) == 1 else [*parts, slice(0, table.n_rows)]


def file_of_row(table: Table, row: int) -> slice:
    """Return the rows of the file that this row is in."""
    k = int(np.searchsorted(table.part_ends, row, "right"))
    return slice(table.part_ends[k - 1], table.part_ends[k])


def check_not_larger(table: Table, row_figures: Array, others: Array, row: int) -> None:
    """Refuse a closing row whose figures mostly dwarf the others', though it is not their sum."""
    is_larger = np.abs(row_figures) > 2 * np.abs(others).max(axis=0, initial=0.0)
    if len(others) and 2 * is_larger.sum() > np.count_nonzero(row_figures):
        raise DataError(
            f"{table.where(row)}: this last row looks like a total, but is not the sum of the rows "
            "above it. Remove it or, if it is an ordinary row, set `data.keep_totals: true`."
        )


def doubtful_row(table: Table, row: int, cause: str) -> DataError:
    """Return the error for a row that may be a summary or an ordinary row."""
    return DataError(
        f"{table.where(row)}: this row {cause}. Remove it or, if it is an ordinary row, set "
        "`data.keep_totals: true`."
    )
