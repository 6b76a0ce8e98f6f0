"""The type of a column that lies in several partitions, found without joining them.

The type of text follows from which kinds of spelling it has, and from two counts. So each partition
reports those, with a text of each kind, and is then read with the others' texts beside its own.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data.columns import (
    CategoryColumn,
    Column,
    NumberColumn,
    TagColumn,
    TextCells,
    TextColumn,
    undeclared,
)
from convexlearn.data.date_spellings import parse_date
from convexlearn.data.dates import DATE_PROBES, DateColumn, WrittenDates
from convexlearn.data.faults import ColumnFault, Warn
from convexlearn.data.joined_table import cells_of, common_notation
from convexlearn.data.labels import Label, common_order
from convexlearn.data.numerals import BOOLEANS, Notation, marks_shown
from convexlearn.data.table import Table
from convexlearn.errors import DataError, listing

_PROTOTYPES: dict[str, Callable[[], Column]] = {
    "numbers": lambda: NumberColumn(np.zeros(1)),
    "dates": lambda: DateColumn(np.zeros(1, "M8[us]")),
    "durations": lambda: DateColumn(np.zeros(1, "m8[us]")),
    "tags": lambda: TagColumn([""]),
}


class ColumnProfile(NamedTuple):
    """What decides the type of a column, in one partition or in all."""

    # One of `_PROTOTYPES`, or "text".
    kind: str
    is_category: bool = False
    # One text of each kind that it has.
    spellings: tuple[str, ...] = ()
    # How many rows have a value, how many of those look like numbers, and how many like dates.
    n_present: int = 0
    n_numerals: int = 0
    n_dates: int = 0
    # Its first value that does not belong, should the column hold numbers or dates.
    stray_error: DataError | None = None
    notation: Notation | None = None
    from_file: bool = False
    # Its categories, if its frame says that they are ordered.
    order: tuple[Label, ...] | None = None

    @property
    def has_dates(self) -> bool:
        """Whether at least half of its values look like dates."""
        return 0 < self.n_present <= 2 * self.n_dates


def profile_column(table: Table, name: str) -> ColumnProfile:
    """Return the profile of a column in a table that still has all its rows."""
    with table._using(table._position(name)) as (whole, _):
        column = undeclared(whole)
        is_category = isinstance(whole, CategoryColumn)
    order = table.declared_order(name)
    if isinstance(column, TextColumn):
        return _profile_text(table, name, column)._replace(is_category=is_category, order=order)
    kind = "tags" if isinstance(column, TagColumn) else "numbers"
    if isinstance(column, DateColumn):
        kind = "durations" if column.is_duration else "dates"
    rows = np.flatnonzero(~column.missing())
    n_numerals = len(rows) if kind == "numbers" else 0
    spellings = tuple(column.texts(rows[:1]))
    n_dates = len(rows) if kind == "dates" else 0
    return ColumnProfile(kind, is_category, spellings, len(rows), n_numerals, n_dates, order=order)


def _profile_text(table: Table, name: str, column: TextColumn) -> ColumnProfile:
    profile = ColumnProfile("text", notation=column._notation, from_file=column._from_file)
    if column._measurements is not None:
        n = table.n_rows
        spelling = f"0{column.decimal_mark}5"
        return profile._replace(spellings=(spelling,), n_present=n, n_numerals=n)
    reading = column._reading
    dates = column.dates
    # Each mask sorts the distinct texts in one way. A text is kept for each combination of them.
    kinds = [reading.missing, reading.words, reading.ambiguous, reading.numbers % 1 > 0]
    kinds.append(np.array([text.strip().lower() in BOOLEANS for text in reading.texts]))
    for mark in ".,":
        kinds.append(np.array([mark in t and marks_shown([t]) == {mark} for t in reading.texts]))
    if dates:
        kinds += [np.isnan(days) for days in dates._days.values()]
    firsts = np.unique(2 ** np.arange(len(kinds)) @ kinds, return_index=True)[1]
    spellings = [reading.texts[i] for i in np.sort(firsts)] + [column._padded_code or ""]
    words = (~reading.missing if reading.boolean else reading.words)[reading.codes]
    stray_error = None
    try:
        with table._using(table._position(name)):
            if dates is not None:
                dates.check()
            if words.any():
                raise column._fault(int(words.argmax()))
    except DataError as error:
        stray_error = error.with_traceback(None)
    return profile._replace(
        spellings=tuple(filter(None, spellings)),
        n_present=int((~reading.missing)[reading.codes].sum()),
        n_numerals=0 if reading.boolean else column.count_numerals(),
        n_dates=_count_dates(column),
        stray_error=stray_error,
    )


def _count_dates(column: TextColumn) -> int:
    """Return how many rows of a text column look like dates."""
    reading = column._reading
    if column.dates is not None:
        is_date = ~reading.missing & ~column.dates._is_stray
        return int(is_date[reading.codes].sum())
    probes = np.flatnonzero(reading.words)[:DATE_PROBES]
    if not any(parse_date(reading.texts[i].strip()) for i in probes):
        return 0
    parsed = (parse_date(text.strip()) for text in reading.texts)
    is_date = np.array([bool(date and date.kind != "part") for date in parsed])
    return int(is_date[reading.codes].sum())


def pool_profiles(partitions: Sequence[ColumnProfile]) -> ColumnProfile:
    """Return the profile of a whole column, from those of its partitions."""
    kinds = {each.kind for each in partitions}
    n_present = sum(each.n_present for each in partitions)
    is_category = any(each.is_category for each in partitions)
    order = common_order([each.order for each in partitions if each.is_category] or [None])
    if len(kinds) == 1 and "text" not in kinds:
        return ColumnProfile(kinds.pop(), is_category, order=order)
    notation = common_notation([each.notation for each in partitions if each.notation])
    mark = notation.stated or notation.comma or "."
    spellings = dict.fromkeys(
        text.replace(".", mark) if each.kind == "numbers" else text
        for each in partitions
        for text in each.spellings
    )
    n_dates = sum(each.n_dates for each in partitions)
    # Where most values are dates, a partition of nothing but dates has no stray value.
    are_most_dates = 2 * n_dates >= n_present
    strays = (
        each.stray_error
        for each in partitions
        if not are_most_dates or each.n_dates < each.n_present
    )
    return ColumnProfile(
        "text",
        is_category,
        tuple(spellings),
        n_present,
        sum(each.n_numerals for each in partitions),
        n_dates,
        next(filter(None, strays), None),
        notation,
        any(each.from_file for each in partitions),
        order,
    )


def prototype_column(whole: ColumnProfile) -> Column:
    """Return a column of the profile's type, with a few values."""
    blank = _PROTOTYPES.get(whole.kind)
    cells = TextCells([*whole.spellings, ""])
    return _with_type(blank() if blank else TextColumn(cells, Notation(), False), whole)


def with_column_types(table: Table, profiles: Mapping[str, ColumnProfile]) -> Table:
    """Return a partition's table with these columns typed as they are in the whole."""
    if not profiles:
        return table

    def load(j: int) -> Column:
        whole = profiles.get(table.names[j])
        return table._load(j) if whole is None else _with_type(table._load(j), whole)

    typed = copy.copy(table)
    typed._load = load
    typed._columns = {}
    typed._block = None
    return typed


def _with_type(column: Column, whole: ColumnProfile) -> Column:
    column = undeclared(column)
    if whole.notation is not None:
        column = _PartitionText(cells_of(column, whole.notation), whole)
    return CategoryColumn(column, whole.order) if whole.is_category else column


class _CellsWithSpellings(TextCells):
    """A partition's cells, whose distinct texts include spellings that no row of it has."""

    has_idle_texts = True

    def __init__(self, cells: TextCells, spellings: Sequence[str], are_all_numerals: bool) -> None:
        self._cells = cells
        self._spellings = spellings
        self._are_all_numerals = are_all_numerals

    def distinct(self) -> tuple[list[str], Indices]:
        texts, codes = self._cells.distinct()
        return list(dict.fromkeys([*texts, *self._spellings])), codes

    def floats(self, mark: str) -> Array | None:
        return self._cells.floats(mark) if self._are_all_numerals else None

    def at(self, row: int) -> str:
        return self._cells.at(row)

    def may_contain(self, word: str) -> bool:
        return self._cells.may_contain(word)


class _PartitionText(TextColumn):
    """A partition's text column, which decides its type by the profile of the whole."""

    def __init__(self, cells: TextCells, whole: ColumnProfile) -> None:
        assert whole.notation is not None
        are_all_numerals = whole.n_numerals == whole.n_present and not whole.stray_error
        extended = _CellsWithSpellings(cells, whole.spellings, are_all_numerals)
        super().__init__(extended, whole.notation, whole.from_file)
        self._whole = whole

    def is_numeric(self, warn: Warn) -> bool:
        whole = self._whole
        if self._measurements is not None or not self._reading.words.any():
            return True
        if not whole.has_dates and 2 * whole.n_numerals < whole.n_present:
            return False
        if whole.stray_error is not None:
            raise whole.stray_error
        if whole.has_dates:
            return True
        # No partition has a stray value by itself, so they differ from each other.
        raise ColumnFault(
            None,
            f"its parts are not written alike, as in {listing(whole.spellings)}. Give all of them "
            "numbers with one decimal mark, or all dates.",
        )

    @cached_property
    def dates(self) -> WrittenDates | None:
        return super().dates if self._whole.has_dates else None
