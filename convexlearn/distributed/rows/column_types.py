"""Typing a column that lies in several parts as if it were one, without joining them.

The type of text follows from which kinds of spelling it has, and from two counts. So each part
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

_BLANKS: dict[str, Callable[[], Column]] = {
    "numbers": lambda: NumberColumn(np.zeros(1)),
    "dates": lambda: DateColumn(np.zeros(1, "M8[us]")),
    "durations": lambda: DateColumn(np.zeros(1, "m8[us]")),
    "tags": lambda: TagColumn([""]),
}


class Evidence(NamedTuple):
    """What one part shows of a column."""

    # One of `_BLANKS`, or "text".
    kind: str
    is_category: bool = False
    spellings: tuple[str, ...] = ()
    # How many rows have a value, how many of those look like numbers, and how many like dates.
    present: int = 0
    numerals: int = 0
    dated: int = 0
    # Its first value that does not belong, should the column hold numbers or dates.
    stray: DataError | None = None
    notation: Notation | None = None
    from_file: bool = False
    # Its categories, if its frame says that they are ordered.
    order: tuple[Label, ...] | None = None

    @property
    def has_dates(self) -> bool:
        return 0 < self.present <= 2 * self.dated


def evidence_of(table: Table, name: str) -> Evidence:
    """Of a table with all its rows."""
    with table._using(table._position(name)) as (whole, _):
        column = undeclared(whole)
        is_category = isinstance(whole, CategoryColumn)
    order = table.declared_order(name)
    if isinstance(column, TextColumn):
        return _of_text(table, name, column)._replace(is_category=is_category, order=order)
    kind = "tags" if isinstance(column, TagColumn) else "numbers"
    if isinstance(column, DateColumn):
        kind = "durations" if column.is_duration else "dates"
    rows = np.flatnonzero(~column.missing())
    numerals = len(rows) * (kind == "numbers")
    spellings = tuple(column.texts(rows[:1]))
    dated = len(rows) if kind == "dates" else 0
    return Evidence(kind, is_category, spellings, len(rows), numerals, dated, order=order)


def _of_text(table: Table, name: str, column: TextColumn) -> Evidence:
    found = Evidence("text", notation=column._notation, from_file=column._from_file)
    if column._measurements is not None:
        n = table.n_rows
        spelling = f"0{column.decimal_mark}5"
        return found._replace(spellings=(spelling,), present=n, numerals=n)
    read = column._reading
    dates = column.dates
    stray = None
    kinds = [read.missing, read.words, read.ambiguous, read.numbers % 1 > 0]
    kinds.append(np.array([text.strip().lower() in BOOLEANS for text in read.texts]))
    for mark in ".,":
        kinds.append(np.array([mark in t and marks_shown([t]) == {mark} for t in read.texts]))
    kinds += [np.isnan(days) for days in dates._days.values()] if dates else []
    firsts = np.unique(2 ** np.arange(len(kinds)) @ kinds, return_index=True)[1]
    spellings = [read.texts[i] for i in np.sort(firsts)] + [column._padded_code or ""]
    words = (~read.missing if read.boolean else read.words)[read.codes]
    try:
        with table._using(table._position(name)):
            if dates is not None:
                dates.check()
            if words.any():
                raise column._fault(int(words.argmax()))
    except DataError as error:
        stray = error.with_traceback(None)
    return found._replace(
        spellings=tuple(filter(None, spellings)),
        present=int((~read.missing)[read.codes].sum()),
        numerals=0 if read.boolean else column.count_numerals(),
        dated=_count_dates(column),
        stray=stray,
    )


def _count_dates(column: TextColumn) -> int:
    read = column._reading
    if column.dates is not None:
        return int((~read.missing & ~column.dates._is_stray)[read.codes].sum())
    if not any(parse_date(read.texts[i].strip()) for i in np.flatnonzero(read.words)[:DATE_PROBES]):
        return 0
    found = (parse_date(text.strip()) for text in read.texts)
    return int(np.array([bool(each and each.kind != "part") for each in found])[read.codes].sum())


def pooled(parts: Sequence[Evidence]) -> Evidence:
    """That of the whole column."""
    kinds = {each.kind for each in parts}
    present = sum(each.present for each in parts)
    is_category = any(each.is_category for each in parts)
    order = common_order([each.order for each in parts if each.is_category] or [None])
    if len(kinds) == 1 and "text" not in kinds:
        return Evidence(kinds.pop(), is_category, order=order)
    notation = common_notation([each.notation for each in parts if each.notation])
    mark = notation.stated or notation.comma or "."
    spellings = dict.fromkeys(
        text.replace(".", mark) if each.kind == "numbers" else text
        for each in parts
        for text in each.spellings
    )
    dated = sum(each.dated for each in parts)
    # Where most values are dates, a part of nothing else has none astray.
    strays = (e.stray for e in parts if 2 * dated < present or e.dated < e.present)
    return Evidence(
        "text",
        is_category,
        tuple(spellings),
        present,
        sum(each.numerals for each in parts),
        dated,
        next(filter(None, strays), None),
        notation,
        any(each.from_file for each in parts),
        order,
    )


def prototype(whole: Evidence) -> Column:
    """A column of the same type, with a few values."""
    blank = _BLANKS.get(whole.kind)
    cells = TextCells([*whole.spellings, ""])
    return _typed(blank() if blank else TextColumn(cells, Notation(), False), whole)


def typed(table: Table, wholes: Mapping[str, Evidence]) -> Table:
    """The part, with these of its columns typed as they are in the whole."""
    if not wholes:
        return table

    def load(j: int) -> Column:
        whole = wholes.get(table.names[j])
        return table._load(j) if whole is None else _typed(table._load(j), whole)

    other = copy.copy(table)
    other._load = load
    other._columns = {}
    other._block = None
    return other


def _typed(column: Column, whole: Evidence) -> Column:
    column = undeclared(column)
    if whole.notation is not None:
        column = _Agreed(cells_of(column, whole.notation), whole)
    return CategoryColumn(column, whole.order) if whole.is_category else column


class _Beside(TextCells):
    """With more texts, which no row has."""

    def __init__(self, own: TextCells, others: Sequence[str], has_shortcut: bool) -> None:
        self._own = own
        self._others = others
        self._has_shortcut = has_shortcut

    def distinct(self) -> tuple[list[str], Indices]:
        texts, codes = self._own.distinct()
        return list(dict.fromkeys([*texts, *self._others])), codes

    def floats(self, mark: str) -> Array | None:
        return self._own.floats(mark) if self._has_shortcut else None

    def at(self, row: int) -> str:
        return self._own.at(row)

    def may_contain(self, word: str) -> bool:
        return self._own.may_contain(word)


class _Agreed(TextColumn):
    def __init__(self, own: TextCells, whole: Evidence) -> None:
        assert whole.notation is not None
        cells = _Beside(own, whole.spellings, whole.numerals == whole.present and not whole.stray)
        super().__init__(cells, whole.notation, whole.from_file)
        self._whole = whole

    def is_numeric(self, warn: Warn) -> bool:
        whole = self._whole
        if self._measurements is not None or not self._reading.words.any():
            return True
        if not whole.has_dates and 2 * whole.numerals < whole.present:
            return False
        if whole.stray is not None:
            raise whole.stray
        if whole.has_dates:
            return True
        # No part has a stray value by itself, so they differ from each other.
        raise ColumnFault(
            None,
            f"its parts are not written alike, as in {listing(whole.spellings)}. Give all of them "
            "numbers with one decimal mark, or all dates.",
        )

    @cached_property
    def dates(self) -> WrittenDates | None:
        return super().dates if self._whole.has_dates else None
