"""Columns as they are: a number is one feature, and a category an indicator for each level."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.coded_matrix import Block, CodedMatrix, Codes, written_out
from convexlearn.data import Label, Table, label_text
from convexlearn.data.date_spellings import DateOrder
from convexlearn.data.faults import MissingValueError
from convexlearn.data.labels import KnownLevels
from convexlearn.data.places import Places
from convexlearn.errors import DataError, listing
from convexlearn.expansions.base import Feature
from convexlearn.features.gaps import (
    filled,
    gaps_in,
    without_level,
)

if TYPE_CHECKING:
    from convexlearn.data.bands import Bands

_NO_GAPS = np.zeros(0, np.intp), np.zeros(0, np.intp)
UNSEEN = "not seen in training"


@dataclass(frozen=True)
class Columns:
    """Fitted columns with no expansion: their levels, fills, baselines and standardisation."""

    columns: list[str]
    levels: dict[str, list[Label]] = field(default_factory=dict)
    # Categorical columns whose reference level is the baseline and has no feature.
    baselines: frozenset[str] = frozenset()
    # What standardising divides each feature by and takes from it; None where none is standardised.
    deviations: Array | None = None
    means: Array | None = None
    # For a column that may have gaps, the number in them, or the level's position; −1 for none.
    fills: dict[str, float] = field(default_factory=dict)
    # Those whose last feature says that the value is missing.
    flagged: frozenset[str] = frozenset()
    # Those whose gaps cost training the row, so that filling one deserves a warning.
    dropping: frozenset[str] = frozenset()
    # Columns of dates, with the order that training settled, if it needed one.
    dates: dict[str, DateOrder | None] = field(default_factory=dict)
    # The position of each baseline that is not its column's first level. In a factor of a product,
    # that of each reference level, though it has a feature.
    references: dict[str, int] = field(default_factory=dict)
    # Levels of a stated order that training lacked, each with the position of its neighbour.
    absent: dict[str, list[tuple[Label, int]]] = field(default_factory=dict)
    # For levels that have an order, their positions from first to last. Only fitting needs it.
    orders: dict[str, Indices] = field(default_factory=dict, compare=False)
    # Numeric columns whose levels are these bands.
    bands: dict[str, Bands] = field(default_factory=dict)
    # Numeric columns whose feature is a logarithm, each with what is added to it first.
    logs: dict[str, float] = field(default_factory=dict)

    @property
    def are_as_given(self) -> bool:
        """Whether its features are the columns themselves."""
        return not (self.has_indicators or self.logs)

    def number_name(self, column: str) -> str:
        """Return the name of a numeric column's feature."""
        if column not in self.logs:
            return column
        from convexlearn.features.readings import log_name

        return log_name(column, self.logs[column])

    @property
    def has_indicators(self) -> bool:
        return bool(self.levels or self.flagged)

    def baseline(self, column: str) -> int | None:
        """Return the position of the level that has no feature, if there is one."""
        return self.references.get(column, 0) if column in self.baselines else None

    def level_names(self, column: str) -> list[str]:
        """Return the names of all of a column's levels, the baseline included."""
        return [f"{column}={label_text(level)}" for level in self.levels[column]]

    def _kept(self, column: str) -> list[Label]:
        """Return the column's levels that have a feature."""
        levels = self.levels[column]
        baseline = self.baseline(column)
        return levels if baseline is None else levels[:baseline] + levels[baseline + 1 :]

    @cached_property
    def _trained(self) -> dict[str, KnownLevels]:
        """Each category's levels, with the lookups that match new rows to them."""
        return {column: KnownLevels(levels) for column, levels in self.levels.items()}

    @cached_property
    def _known(self) -> dict[str, KnownLevels]:
        """The same, each followed by its listed levels that training lacked."""
        return self._trained | {
            column: KnownLevels([*self.levels[column], *(level for level, _ in absent)])
            for column, absent in self.absent.items()
        }

    @cached_property
    def starts(self) -> Indices:
        """The position of each column's first feature, and at the end the number of features."""
        widths = [len(self._kept(c)) if c in self.levels else 1 for c in self.columns]
        return np.cumsum([0, *np.add(widths, [c in self.flagged for c in self.columns])])

    @cached_property
    def numeric(self) -> Indices:
        """The positions of the columns that have no levels."""
        return np.flatnonzero([column not in self.levels for column in self.columns])

    @cached_property
    def features(self) -> list[Feature]:
        features = []
        for column in self.columns:
            sources = (column,)
            if column in self.levels:
                names = (f"{column}={label_text(level)}" for level in self._kept(column))
                features += [Feature(name, sources, True) for name in names]
            else:
                features.append(Feature(self.number_name(column), sources))
            if column in self.flagged:
                features.append(Feature(f"missing({column})", sources, True))
        return features

    @cached_property
    def names(self) -> list[str]:
        return self.columns if self.are_as_given else [each.name for each in self.features]

    def matrix(self, table: Table) -> Array | SparseMatrix:
        """Return the features of these rows, in the columns' own units."""
        return written_out(self.read(table))

    def read(self, table: Table, as_stored: bool = False) -> Array | SparseMatrix | CodedMatrix:
        """Return the features of these rows, with any indicators as codes.

        A sparse matrix may stay CSC if `as_stored`.
        """
        if not self.columns:
            return np.zeros((table.n_rows, 0))
        with offering_policies():
            numbers, (gap_rows, gap_columns) = self._numbers(table, as_stored)
            if self.logs:
                from convexlearn.features.readings import with_logarithms

                names = [self.columns[k] for k in self.numeric]
                numbers = with_logarithms(table, names, numbers, self.logs)
            if not self.has_indicators:
                return numbers
            if self.bands:
                self._check_banded_dates(table)
                table = banded(table, self.bands)
            coded = [k for k, c in enumerate(self.columns) if c in self.levels or c in self.flagged]
            codes = np.zeros((len(coded), table.n_rows), np.uint32)
            categories = np.full(self.starts[-1], -1)
            for category, k in enumerate(coded):
                first, end = self.starts[k : k + 2]
                if self.columns[k] in self.levels:
                    codes[category] = self._codes(table, k)
                    categories[first:end] = category
                else:
                    # A number's flag of its gaps is a category with one level.
                    codes[category, gap_rows[gap_columns == k]] = end
                    categories[end - 1] = category
        return CodedMatrix.beside_codes(numbers, self.starts[self.numeric], codes, categories)

    def _numbers(
        self, table: Table, as_stored: bool
    ) -> tuple[Array | SparseMatrix, tuple[Indices, Indices]]:
        """Return the numeric columns with gaps filled, and the row and column of each gap."""
        names = [self.columns[k] for k in self.numeric] if self.levels else self.columns
        if not names:
            return np.zeros((table.n_rows, 0)), _NO_GAPS
        if self.dates or table.dates(names):
            from convexlearn.features.date_checks import check_dates

            check_dates(table, names, self.dates)
        numbers = table.matrix(names, as_stored, bool(self.fills), self.dates)
        if not self.fills:
            return numbers, _NO_GAPS
        rows, columns = gaps_in(numbers)
        if not len(rows):
            return numbers, _NO_GAPS
        values = np.zeros(len(names))
        for j in np.unique(columns).tolist():
            if names[j] not in self.fills:
                table.numbers(names[j], self.dates.get(names[j]))  # Raises, with the place.
            values[j] = self.fills[names[j]]
            if names[j] in self.dropping:
                _warn_of_filling(table, names[j], rows[columns == j], "mean")
        return filled(numbers, values), (rows, self.numeric[columns])

    def _check_banded_dates(self, table: Table) -> None:
        from convexlearn.features.date_checks import check_dates

        names = list(filter(table.is_numeric, self.bands))
        check_dates(table, names, [name for name in names if self.bands[name].are_dates])

    def _codes(self, table: Table, k: int) -> Codes:
        """Return each row's code in column k: one more than its indicator's position, or zero."""
        column = self.columns[k]
        is_gap = np.zeros(0, bool)
        if column in self.fills:
            is_gap = without_level(table, column, self._trained[column])
        gaps = np.flatnonzero(is_gap)
        if len(gaps):
            rest = np.flatnonzero(~is_gap)
            known = np.full(table.n_rows, int(self.fills[column]))
            unseen = list[Label]()
            if len(rest):
                known[rest], unseen = self._match(table.take(rest), column)
            if column in self.dropping:
                _warn_of_filling(table, column, gaps, "commonest level")
        else:
            known, unseen = self._match(table, column)
        if unseen:
            has_reference = column in self.baselines or column in self.references
            treated = "its baseline level" if has_reference else "no level at all"
            table.warn(
                f"{table.source}: column {column!r} has levels {UNSEEN} "
                f"({listing(unseen)}). They count as {treated}."
            )
        # The last entry serves position −1, which is no level.
        by_level = np.arange(len(self.levels[column]) + 1, dtype=np.uint32)
        by_level += int(self.starts[k]) + 1
        by_level[-1] = 0
        if (baseline := self.baseline(column)) is not None:
            by_level[baseline:-1] -= 1
            by_level[baseline] = 0
        elif column in self.references:
            by_level[-1] = by_level[self.references[column]]
        codes = by_level.take(known)
        if column in self.flagged:
            codes[gaps] = self.starts[k + 1]
        return codes

    def _match(self, table: Table, column: str) -> tuple[Indices, list[Label]]:
        """Return each row's position among the levels, or −1, and the levels that have none."""
        levels = self.levels[column]
        absent = self.absent.get(column, [])
        known, unseen = table.match(column, self._known[column])
        for j in np.unique(known[known >= len(levels)]).tolist() if absent else ():
            level, neighbour = absent[j - len(levels)]
            known[known == j] = neighbour
            table.warn(
                f"{table.source}: column {column!r} has a level {UNSEEN} ({level!r}). It counts "
                f"as its neighbour {levels[neighbour]!r}."
            )
        return known, unseen

    def times(
        self, X: Array | SparseMatrix | CodedMatrix, coef: Array, places: Places | None = None
    ) -> Array:
        return X @ coef

    def standardised(self, matrix: Any) -> Any:
        """Return what was `read`, standardised. That leaves indicators as they are."""
        if not isinstance(matrix, CodedMatrix) or self.deviations is None:
            return standardised(matrix, self.means, self.deviations)
        blocks = []
        for values, columns in matrix.blocks:
            means = None if self.means is None else self.means[columns]
            blocks.append(Block(standardised(values, means, self.deviations[columns]), columns))
        return CodedMatrix(blocks[0], matrix.codes, matrix.categories, *blocks[1:])


@contextmanager
def offering_policies() -> Iterator[None]:
    """Add the policies for missing values to the remedies of an error about one."""
    try:
        yield
    except MissingValueError as error:
        remedy = "Or fit with `data.missing` set to drop, mean, median or indicator."
        raise DataError(f"{error} {remedy}") from None


def _warn_of_filling(table: Table, column: str, rows: Indices, value: str) -> None:
    table.warn(
        f"{table.where(int(rows.min()))}, column {column!r}: the value is missing. Training drops "
        f"such rows, but these {len(rows):,} are predicted with the column's {value}."
    )


def standardised(
    matrix: Array | SparseMatrix, means: Array | None, deviations: Array | None
) -> Array | SparseMatrix:
    """Return the matrix less its means and over its deviations, where those are given."""
    if deviations is None:
        return matrix
    if isinstance(matrix, np.ndarray):
        return (matrix if means is None else matrix - means) / deviations
    from scipy import sparse

    if means is not None:
        ones = sparse.csr_array(np.ones((matrix.shape[0], 1)))
        matrix = matrix - ones @ sparse.csr_array([means])
    return (matrix @ sparse.diags_array(1 / deviations)).tocsr()


def banded(table: Table, bands: Mapping[str, Bands]) -> Table:
    """Return the table with these numeric columns as the categories of their bands."""
    return table.reread({name: each.column_of for name, each in bands.items()}) if bands else table


def moments_of(matrix: Array | SparseMatrix, weight: Array) -> tuple[Array, Array]:
    """Return the weighted means and population standard deviations. The weights sum to one."""
    n, p = matrix.shape
    mean = weight @ matrix
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(matrix, np.ndarray):
            moments = np.zeros((2, p))
            step = max(2**17 // p, 1)
            for start in range(0, n, step):
                centred = matrix[start : start + step] - mean
                part_weight = weight[start : start + step]
                moments += [part_weight @ centred, part_weight @ centred**2]
        else:
            matrix = matrix.tocsr()
            part_weight = np.repeat(weight, np.diff(matrix.indptr))
            column = matrix.indices
            centred = matrix.data - mean[column]
            has_zeros = np.bincount(column, minlength=p) < n
            weight_of_zeros = has_zeros * (1 - np.bincount(column, part_weight, p))
            moments = np.array(
                [
                    np.bincount(column, part_weight * centred**k, p)
                    + weight_of_zeros * (-mean) ** k
                    for k in (1, 2)
                ]
            )
        # The first moment is the rounding error of the mean.
        deviation = np.sqrt(np.maximum(moments[1] - moments[0] ** 2, 0.0))
    return mean + moments[0], deviation
