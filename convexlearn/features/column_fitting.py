"""Fitting columns on the training rows: their levels, baselines, fills and standardisation."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.coded_matrix import CodedMatrix
from convexlearn.data import Label, Table
from convexlearn.errors import listing
from convexlearn.features.columns import Columns, banded, moments_of, offering_policies
from convexlearn.features.gaps import (
    MissingPolicy,
    centres,
    commonest,
)

if TYPE_CHECKING:
    from convexlearn.data.bands import Bands


@dataclass(frozen=True)
class ColumnSettings:
    """A block's columns, and how it asks for them to be treated."""

    columns: list[str]
    standardize: bool = False
    categorical: bool = False
    missing: MissingPolicy = "error"
    # Whether whole numbers with leading zeros are numbers or codes; None if the spec does not say.
    numeric: bool | None = None
    # For its categories: the order of their levels, and the one to leave out where one is.
    levels: list[str] | None = None
    reference: str | None = None
    # The columns whose levels `total_variation` or `monotone` compares with their neighbours.
    compared: frozenset[str] = frozenset()
    # Whether the rows are one fold's, which may lack the reference level.
    is_fold: bool = False
    # The numeric columns that are read as bands, and those read as logarithms, with their shifts.
    bands: Mapping[str, Bands] = field(default_factory=dict)
    logs: Mapping[str, float] = field(default_factory=dict)
    # Whether a reference level that has a feature still stands for levels not seen in training.
    keeps_reference: bool = False

    @property
    def states_kind(self) -> bool:
        """Whether the spec says if these columns are numbers or categories."""
        return self.categorical or self.numeric is not None or self.levels is not None

    def is_category(self, table: Table, column: str) -> bool:
        """Return whether one of its columns gets a feature for each level."""
        if self.categorical or column in self.bands:
            return True
        return not table.is_numeric(column) if self.numeric else table.is_categorical(column)


def fit_columns(
    table: Table,
    sources: Sequence[ColumnSettings],
    weight: Array,
    has_baseline: Callable[[str], bool],
    centred: bool,
    as_stored: bool = False,
) -> tuple[Columns, Array | SparseMatrix | CodedMatrix]:
    """Fit the columns, and return them with what they `read` from the training rows."""
    policies = policies_of(sources)
    bands, logs = readings_of(sources)
    in_bands = banded(table, bands)
    with offering_policies():
        levels = {
            column: _levels_of(in_bands, source, column, column in policies)
            for source in sources
            if source.categorical or source.bands or not table.is_in_one_array(source.columns)
            for column in source.columns
            if source.is_category(table, column)
        }
    columns = list(chain.from_iterable(source.columns for source in sources))
    dates = table.dates([c for c in columns if c not in levels] if levels else columns)
    fitted = Columns(columns, levels, dates=dates, bands=bands, logs=logs)
    if policies:
        fills, n_gaps = _fills(fitted, in_bands, policies, weight)
        fitted = with_fills(fitted, table, policies, fills, n_gaps)
    fitted = arranged(fitted, in_bands, sources, has_baseline)
    matrix = fitted.read(table, as_stored)
    moments = partial(_moments_of_numbers, matrix, weight)
    return with_moments(fitted, sources, moments, centred), matrix


def arranged(
    fitted: Columns,
    table: Table,
    sources: Sequence[ColumnSettings],
    has_baseline: Callable[[str], bool],
) -> Columns:
    """Return the columns with their sorted levels put in order, and their baselines left out."""
    if not fitted.levels:
        return fitted
    from convexlearn.features.level_order import (
        absent_levels,
        natural_order,
        reference_among,
        stated_order,
    )

    levels = fitted.levels.copy()
    fills = fitted.fills.copy()
    baselines = set()
    references = {}
    absent = {}
    orders = {}
    categories = ((s, column) for s in sources for column in s.columns if levels.get(column))
    for source, column in categories:
        order = stated_order(table, column, levels[column], source.levels)
        if order is None:
            order = natural_order(levels[column])
        elif not table.is_of_format_2:
            levels[column] = [levels[column][j] for j in order.tolist()]
            if column in fills:
                fills[column] = order.tolist().index(fills[column])
            order = np.arange(len(order))
            if column in source.compared or column in source.bands:
                absent[column] = absent_levels(table, column, levels[column], source.levels)
        if order is not None:
            orders[column] = order
        reference = reference_among(table, column, levels[column], source.reference, source.is_fold)
        if has_baseline(column):
            baselines.add(column)
            if reference:
                references[column] = reference
        elif source.keeps_reference:
            references[column] = reference
    return replace(
        fitted,
        levels=levels,
        fills=fills,
        baselines=frozenset(baselines),
        references=references,
        absent={column: neighbours for column, neighbours in absent.items() if neighbours},
        orders=orders,
    )


def readings_of(sources: Sequence[ColumnSettings]) -> tuple[dict[str, Bands], dict[str, float]]:
    """Return the bands of the columns that have some, and the shifts of those in logarithms."""
    bands = {column: each for source in sources for column, each in source.bands.items()}
    return bands, {column: shift for source in sources for column, shift in source.logs.items()}


def policies_of(sources: Sequence[ColumnSettings]) -> dict[str, MissingPolicy]:
    """Return the policy of each column that may have gaps."""
    return {c: s.missing for s in sources if s.missing != "error" for c in s.columns}


def with_moments(
    fitted: Columns,
    sources: Sequence[ColumnSettings],
    moments: Callable[[], Iterable[Array]],
    centred: bool,
) -> Columns:
    """Return the columns standardised where their settings ask for it.

    A constant column is divided by one.
    """
    chosen = np.repeat([s.standardize for s in sources], [len(s.columns) for s in sources])
    if fitted.has_indicators:
        chosen_numeric = chosen[fitted.numeric]
        chosen = np.zeros(len(fitted.names), bool)
        chosen[fitted.starts[fitted.numeric]] = chosen_numeric
    if not chosen.any():
        return fitted
    means, deviations = moments()
    deviations = np.where(chosen & (deviations > 1e-17 * np.abs(means)), deviations, 1.0)
    shifts = np.where(chosen, means, 0.0) if centred else None
    return replace(fitted, deviations=deviations, means=shifts)


def _levels_of(
    table: Table, source: ColumnSettings, column: str, may_have_gaps: bool
) -> list[Label]:
    from convexlearn.features.level_checks import check_category

    rows = table.take(np.flatnonzero(~table.missing(column))) if may_have_gaps else table
    values = rows.levels(column).values if rows.n_rows else []
    check_category(table, column, values, rows.n_rows, source.states_kind)
    return named_levels(values)


def named_levels(values: list[Label]) -> list[Label]:
    """Return the levels as features are named after them, in one Unicode form."""
    return [
        unicodedata.normalize("NFC", value) if isinstance(value, str) else value for value in values
    ]


def _fills(
    fitted: Columns, table: Table, policies: dict[str, MissingPolicy], weight: Array
) -> tuple[dict[str, float], dict[str, int]]:
    """Return what fills each column's gaps, and how many gaps each has."""
    fills = dict[str, float]()
    n_gaps = dict[str, int]()
    if numeric := [column for column in policies if column not in fitted.levels]:
        by_median = np.array([policies[column] == "median" for column in numeric])
        values, counts = centres(table.matrix(numeric, gaps=True), weight, by_median)
        fills |= zip(numeric, values.tolist(), strict=True)
        n_gaps |= zip(numeric, counts.tolist(), strict=True)
    for column in filter(policies.__contains__, fitted.levels):
        rows = np.flatnonzero(~table.missing(column))
        n_gaps[column] = table.n_rows - len(rows)
        fills[column] = -1
        if len(rows):
            fills[column] = commonest(table.take(rows).levels(column).codes, weight[rows])
    return fills, n_gaps


def with_fills(
    fitted: Columns,
    table: Table,
    policies: dict[str, MissingPolicy],
    fills: dict[str, float],
    n_gaps: dict[str, int],
) -> Columns:
    """Return the columns with these fills, and with an indicator of gaps where one is asked for."""
    if empty := [column for column, count in n_gaps.items() if count == table.n_rows]:
        table.warn(
            f"{table.source}: column {listing(empty)} has no value in any training row, so nothing "
            "is learnt from it. Leave it out with `exclude`."
        )
    flagged = frozenset(c for c, policy in policies.items() if policy == "indicator" and n_gaps[c])
    dropping = frozenset(c for c, policy in policies.items() if policy == "drop")
    return replace(fitted, fills=fills, flagged=flagged, dropping=dropping)


def _moments_of_numbers(matrix: Array | SparseMatrix | CodedMatrix, weight: Array) -> Array:
    """Return the `moments_of` the columns, but zeros for indicators that are held as codes."""
    weight = weight / weight.sum()
    if not isinstance(matrix, CodedMatrix):
        return np.array(moments_of(matrix, weight))
    moments = np.zeros((2, matrix.shape[1]))
    for values, columns in matrix.blocks:
        if len(columns):
            moments[:, columns] = moments_of(values, weight)
    return moments
