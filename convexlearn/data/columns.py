"""The typing rules: what one column is, as numbers and as levels.

A column knows nothing of names or lines. It raises `ColumnFault`, and its table adds the place.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import count
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data.date_spellings import DateOrder
from convexlearn.data.dates import DateColumn, WrittenDates
from convexlearn.data.faults import (
    OR_CATEGORICAL,
    ColumnFault,
    MissingValueFault,
    RowSelection,
    Warn,
    first_row,
    quoted,
)
from convexlearn.data.labels import Label, Levels, composed, label_text
from convexlearn.data.numerals import (
    BOOLEANS,
    MISSING,
    Notation,
    is_number,
    parse,
    parse_all,
    values_of,
)

_LEADING_ZERO = re.compile(r"\s*0[0-9]+\s*")
_DECORATION = " \u00a0$€£¥₹%()'=\""

T = TypeVar("T")


class Column(Protocol):
    """A whole column. Its type never depends on the rows asked for."""

    def is_numeric(self, warn: Warn) -> bool:
        """Return whether it holds numbers, booleans or dates. Stray words among those raise."""

    def numbers(self, rows: RowSelection, warn: Warn) -> Array:
        """Return these rows as finite floats."""

    def levels(self, rows: RowSelection, warn: Warn, as_written: bool) -> Levels:
        """Return these rows as categories. Numerals become numbers unless `as_written`."""

    def texts(self, rows: RowSelection) -> list[str]:
        """Return these rows as free text."""

    def missing(self) -> Mask:
        """Return which rows have no value."""


class NumberColumn:
    """Booleans, integers or floats, with an optional mask of missing rows."""

    def __init__(self, values: NDArray[Any], missing: Mask | None = None) -> None:
        self._values = values
        self._missing = missing
        self._latest_levels: tuple[RowSelection, Levels] | None = None

    def is_numeric(self, warn: Warn) -> bool:
        return True

    def numbers(self, rows: RowSelection, warn: Warn) -> Array:
        return self._checked(rows).astype(np.float64, copy=False)

    def levels(self, rows: RowSelection, warn: Warn, as_written: bool) -> Levels:
        # A target's levels are asked for several times.
        latest = self._latest_levels
        if latest is None or latest[0] is not rows:
            latest = rows, self._levels_of(rows)
            self._latest_levels = latest
        return Levels(list(latest[1].values), latest[1].codes)

    def _levels_of(self, rows: RowSelection) -> Levels:
        checked = self._checked(rows)
        # Ordering the rows would take many times as long, as most of them tie.
        ordered = np.sort(checked)
        is_new = np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]
        values = ordered[is_new]
        if len(values) == 2:
            codes = (checked != values[0]).astype(np.intp)
        elif values.dtype.kind == "i" and len(values) and _span(values) <= len(checked):
            positions = np.zeros(_span(values), np.intp)
            positions[values.astype(np.intp) - values[0]] = np.arange(len(values))
            codes = positions.take(checked.astype(np.intp, copy=False) - values[0])
        else:
            codes = np.searchsorted(values, checked)
        if values.dtype.kind == "f" and values.itemsize != 8:  # A float32 0.1 is the level 0.1.
            values = values.astype(str).astype(np.float64)
        return Levels(values.tolist(), codes)

    def texts(self, rows: RowSelection) -> list[str]:
        pairs = zip(self._values[rows].tolist(), self.missing()[rows].tolist(), strict=True)
        return ["" if missing else label_text(value) for value, missing in pairs]

    def missing(self) -> Mask:
        return np.isnan(self._values) | (False if self._missing is None else self._missing)

    def figures(self) -> Array:
        """Return every row's number, and NaN where it has none."""
        values = self._values.astype(np.float64, copy=False)
        return values if self._missing is None else np.where(self._missing, np.nan, values)

    def _checked(self, rows: RowSelection) -> NDArray[Any]:
        if self._missing is not None and self._missing[rows].any():
            raise MissingValueFault(first_row(self._missing[rows], rows))
        values = self._values[rows]
        finite = np.isfinite(values)
        if not finite.all():
            row = first_row(~finite, rows)
            if np.isnan(self._values[row]):
                raise MissingValueFault(row, "NaN")
            raise ColumnFault(row, "the value is infinite. Correct it or remove the row.")
        return values


def _span(ordered: NDArray[Any]) -> int:
    """Return how many integers lie from the first of these to the last."""
    return int(ordered[-1]) - int(ordered[0]) + 1


def factorised(values: Sequence[T]) -> tuple[list[T], Indices]:
    """Return the distinct values as they first occur, and each one's position among them."""
    positions = defaultdict[T, int](count().__next__)
    codes = np.fromiter(map(positions.__getitem__, values), np.intp, len(values))
    return list(positions), codes


class TextCells:
    """The text of one column. Another store overrides every method."""

    # Whether some of its distinct texts may be in no row.
    has_idle_texts = False

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts

    def distinct(self) -> tuple[list[str], Indices]:
        """Return the distinct texts, and each row's position among them."""
        return factorised(self._texts)

    def floats(self, mark: str) -> Array | None:
        """Return every row's number, if all are plain numerals and there is a shortcut to them."""
        return None

    def at(self, row: int) -> str:
        """Return one row's text."""
        return self._texts[row]

    def may_contain(self, word: str) -> bool:
        """Return whether any cell may have this lower-case word in it, in any case."""
        return word in "\n".join(self._texts).lower()


class _Emptied(TextCells):
    """Cells of which some count as empty, so that they have no say in the column's type."""

    def __init__(self, cells: TextCells, rows: Indices) -> None:
        self._cells = cells
        self._rows = rows

    def distinct(self) -> tuple[list[str], Indices]:
        texts, codes = self._cells.distinct()
        codes = codes.astype(np.intp)
        codes[self._rows] = texts.index("") if "" in texts else len(texts)
        used, codes = np.unique(codes, return_inverse=True)
        return [texts[i] if i < len(texts) else "" for i in used.tolist()], codes

    def floats(self, mark: str) -> Array | None:
        return self._cells.floats(mark)

    def at(self, row: int) -> str:
        return "" if row in self._rows else self._cells.at(row)

    def may_contain(self, word: str) -> bool:
        return self._cells.may_contain(word)


class _Reading(NamedTuple):
    """What each distinct text of a column spells. Row i holds `texts[codes[i]]`."""

    codes: Indices
    texts: list[str]
    # These four have an entry for each text. A word is any that is no number and not missing.
    numbers: Array
    missing: Mask
    ambiguous: Mask
    words: Mask
    # Whether the numbers are spelt as true and false.
    boolean: bool

    def count_rows(self, is_chosen: Mask) -> int:
        """Return how many rows hold one of the chosen texts."""
        if is_chosen.all():
            return len(self.codes)
        return int(np.count_nonzero(is_chosen.take(self.codes))) if is_chosen.any() else 0


class TextColumn:
    """Text that may spell numbers. Only text from a file is trimmed and retyped as levels."""

    def __init__(self, cells: TextCells, notation: Notation, from_file: bool) -> None:
        self._cells = cells
        self._notation = notation
        self._from_file = from_file

    def is_numeric(self, warn: Warn) -> bool:
        if self._measurements is not None or not self._reading.words.any():
            return True
        if self.dates is not None:
            self.dates.check()
            return True
        read = self._reading
        if 2 * self.count_numerals() >= read.count_rows(~read.missing):
            raise self._fault(int(read.words[read.codes].argmax()))
        return False

    @property
    def holds_codes(self) -> bool:
        """Whether it has whole numbers with leading zeros, as postcodes do and amounts do not."""
        return self._measurements is None and self._padded_code is not None and not self.dates

    @property
    def has_fractions(self) -> bool:
        return bool((np.modf(self._reading.numbers)[0] ** 2 > 0).any())

    def figures(self) -> Array:
        """Return every row's number, and NaN where it has none."""
        if self._measurements is not None:
            return self._measurements
        return self._reading.numbers.take(self._reading.codes)

    def count_numerals(self) -> int:
        """Return how many rows are meant as numbers, as $12 and 5% are too."""
        read = self._reading
        numeric = ~read.missing & ~read.words
        for i in np.flatnonzero(read.words):
            numeric[i] = is_number(read.texts[i].strip(_DECORATION))
        return read.count_rows(numeric)

    def numbers(self, rows: RowSelection, warn: Warn) -> Array:
        if self._measurements is not None:
            return self._measurements[rows]
        if self.dates is not None:
            return self.dates.numbers(rows, warn)
        values = self._reading.numbers[self._reading.codes[rows]]
        finite = np.isfinite(values)
        if not finite.all():
            raise self._fault(first_row(~finite, rows))
        return values

    def levels(self, rows: RowSelection, warn: Warn, as_written: bool) -> Levels:
        read = self._reading
        labels = read.texts if as_written else self._labels()
        if as_written or read.words.any() or read.missing.all():
            bad = np.array([not text.strip() for text in read.texts])
        else:
            bad = read.missing | np.isinf(read.numbers)
        codes = read.codes[rows]
        has_every_text = isinstance(rows, slice) and not self._cells.has_idle_texts
        present = np.arange(len(labels)) if has_every_text else np.flatnonzero(np.bincount(codes))
        if bad[present].any():
            raise self._fault(first_row(bad[codes], rows))
        for i in present[read.missing[present]].tolist():
            warn(
                f"has {labels[i]!r}, which is kept as a level. If it means missing, list it in "
                "`data.missing_values`."
            )
        spellings = {labels[i]: read.texts[i] for i in present.tolist()}
        for i in present.tolist():
            # 1 and 1.0 are one number spelt twice, but 1.1 and 1.10 may be two codes.
            other = spellings[labels[i]]
            if other != read.texts[i] and read.numbers[i] % 1:
                warn(
                    f"has {read.texts[i]!r} and {other!r}, which are one number and so one "
                    "level. To keep them apart, set `data.merge_levels: false`."
                )
                break
        values = sorted(spellings)
        positions = {label: position for position, label in enumerate(values)}
        recode = np.array([positions.get(label, -1) for label in labels], dtype=np.intp)
        return Levels(values, recode.take(codes))

    def texts(self, rows: RowSelection) -> list[str]:
        texts, codes = self.coded_texts()
        return [texts[code] for code in codes[rows].tolist()]

    def coded_texts(self) -> tuple[list[str], Indices]:
        """Return some texts, and the position among them of each row's."""
        if self._from_file or self._notation.absent:
            return self._reading.texts, self._reading.codes
        # They stand as they were given, so nothing needs parsing.
        return self._cells.distinct()

    def missing(self) -> Mask:
        if self._measurements is not None:
            return np.zeros(len(self._measurements), bool)
        read = self._reading
        if self.dates is not None:
            return self.dates.missing()
        if not read.words.any():
            return read.missing[read.codes]
        # Among words, only an empty cell is missing: NA may be a country.
        return np.array([not text.strip() for text in read.texts]).take(read.codes)

    @cached_property
    def dates(self) -> WrittenDates | None:
        """The column as dates, if that is what its words are."""
        if self._measurements is not None or not self._reading.words.any():
            return None
        read = self._reading
        return WrittenDates.among(read.texts, read.codes, read.words, read.missing, self._notation)

    @cached_property
    def decimal_mark(self) -> Literal[".", ",", ""] | None:
        """The mark that its numbers are read with: "" if nothing shows one, None for other text."""
        notation = self._notation
        if self._measurements is not None:
            mark: str | None = notation.plain_marks()[0]
        else:
            read = self._reading
            if read.words.any():
                return None
            for text, number in zip(read.texts, read.numbers, strict=True):
                if ("." in text or "," in text) and not math.isnan(number):
                    return "." if parse(text, ".") == number else ","
            mark = notation.stated or (notation.comma if notation.point else None)
        if not mark:
            return ""
        return "." if mark == "." else ","

    def _labels(self) -> Sequence[Label]:
        """Return each text as a level, which is a number or boolean where that loses nothing."""
        read = self._reading
        numbers = np.where(np.isfinite(read.numbers), read.numbers, 0.0)
        as_text = read.words.any() or read.ambiguous.any() or read.missing.all()
        if as_text or not self._from_file or self._padded_code:
            return read.texts
        if read.boolean:
            return numbers.astype(bool).tolist()
        if (numbers != np.rint(numbers)).any():
            return numbers.tolist()
        # Long identifiers have more digits than a float holds.
        pairs = zip(read.texts, numbers.tolist(), strict=True)
        return [
            int(text if number and text.removeprefix("-").isdecimal() else number)
            for text, number in pairs
        ]

    @cached_property
    def _measurements(self) -> Array | None:
        """Every row's number, if all are finite and some have fractions.

        No other rule concerns such a column, so its distinct texts need not be found.
        """
        if self._notation.absent:
            return None
        for mark in self._notation.plain_marks():
            values = self._cells.floats(mark)
            if values is not None:
                usable = np.isfinite(values).all() and (values != np.rint(values)).any()
                return values if usable else None
        return None

    @cached_property
    def _reading(self) -> _Reading:
        texts, codes = self._cells.distinct()
        if absent := self._notation.absent:
            texts = ["" if composed(text.strip()) in absent else text for text in texts]
        trimmed = [text.strip() for text in texts]
        numbers, doubtful = parse_all(trimmed, self._notation)
        if absent:
            for i in np.flatnonzero(np.isin(numbers, values_of(absent))):
                texts[i] = trimmed[i] = ""
                numbers[i] = np.nan
        missing, ambiguous = np.zeros((2, len(texts)), dtype=bool)
        ambiguous[doubtful] = True
        unread = np.flatnonzero(np.isnan(numbers))
        missing[unread] = [trimmed[i].lower() in MISSING for i in unread]
        words = np.isnan(numbers) & ~missing & ~ambiguous
        boolean = bool(words.any()) and all(
            trimmed[i].lower() in BOOLEANS for i in np.flatnonzero(~missing)
        )
        if boolean:
            numbers[words] = [BOOLEANS[trimmed[i].lower()] for i in np.flatnonzero(words)]
            words[:] = False
        texts = trimmed if self._from_file else texts
        return _Reading(codes, texts, numbers, missing, ambiguous, words, boolean)

    @cached_property
    def _padded_code(self) -> str | None:
        """A value such as `010`, if the column holds one and no fractions."""
        if self.has_fractions:
            return None
        return next(filter(_LEADING_ZERO.fullmatch, self._reading.texts), None)

    def _fault(self, row: int) -> ColumnFault:
        """Return the fault that says why this row is no usable number."""
        read = self._reading
        code = read.codes[row]
        text = read.texts[code]
        shown = quoted(text)
        if read.missing[code]:
            return MissingValueFault(row, shown if text else "")
        if np.isinf(read.numbers[code]):
            return ColumnFault(row, f"{shown} is infinite. Correct it or remove the row.")
        if read.ambiguous[code]:
            remedy = 'Set data.decimal to "." or ",".' if self._from_file else "Pass numbers."
            if self._notation.is_later:
                remedy = "Write the file as the training file is written, or s" + remedy[1:]
            cause = "is ambiguous: the mark may be a decimal mark or a thousands separator."
            return ColumnFault(row, f"{shown} {cause} {remedy}")
        if is_number(text) and self._from_file:
            cause = "does not have the decimal mark in use. Correct it, or set data.decimal."
            return ColumnFault(row, f"{shown} {cause}")
        remedy = f"Write a plain number{OR_CATEGORICAL}."
        remedy += " If it means missing, list it in `data.missing_values`."
        return ColumnFault(row, f"{shown} is not a number. {remedy}")


class CategoryColumn:
    """A column that its data frame declares categorical, whatever its values.

    `order` lists its categories, if the frame says that they are ordered.
    """

    def __init__(self, values: Column, order: tuple[Label, ...] | None = None) -> None:
        self._values = values
        self.order = order

    def is_numeric(self, warn: Warn) -> bool:
        return False

    def numbers(self, rows: RowSelection, warn: Warn) -> Array:
        return self._values.numbers(rows, warn)

    def levels(self, rows: RowSelection, warn: Warn, as_written: bool) -> Levels:
        return self._values.levels(rows, warn, as_written)

    def texts(self, rows: RowSelection) -> list[str]:
        return self._values.texts(rows)

    def missing(self) -> Mask:
        return self._values.missing()


def undeclared(column: Column) -> Column:
    """Return the column as its values alone would type it."""
    return column._values if isinstance(column, CategoryColumn) else column


class TagColumn:
    """Words or tags, of which none is a number, and only `absent` says that there is none."""

    def __init__(self, texts: Sequence[str], absent: str | None = None) -> None:
        self._absent = absent
        self._texts, self._codes = TextCells(texts).distinct()

    def is_numeric(self, warn: Warn) -> bool:
        return False

    def numbers(self, rows: RowSelection, warn: Warn) -> Array:
        raise ColumnFault(None, "it holds words or tags, where numbers are needed. Name another.")

    def levels(self, rows: RowSelection, warn: Warn, as_written: bool) -> Levels:
        present = sorted(np.unique(self._codes[rows]).tolist(), key=self._texts.__getitem__)
        recode = np.zeros(len(self._texts), np.intp)
        recode[present] = np.arange(len(present))
        return Levels([self._texts[i] for i in present], recode[self._codes[rows]])

    def texts(self, rows: RowSelection) -> list[str]:
        return [self._texts[code] for code in self._codes[rows].tolist()]

    def missing(self) -> Mask:
        return np.array([text == self._absent for text in self._texts])[self._codes]


class ObjectColumn(TagColumn):
    """Python objects, which only the user's own functions look into."""

    def __init__(self, values: Sequence[Any]) -> None:
        super().__init__([""] * len(values))
        self.values = values


def with_meanings(column: Column, order: DateOrder | None, absent: frozenset[str]) -> Column:
    """Return the column with the user's word on the order in dates and on missing values."""
    if isinstance(column, TextColumn):
        notation = column._notation._replace(date_order=order, absent=absent)
        return TextColumn(column._cells, notation, column._from_file)
    if isinstance(column, NumberColumn) and absent:
        values = column._values
        return NumberColumn(values, column.missing() | is_among(values, absent))
    if isinstance(column, CategoryColumn):
        return CategoryColumn(with_meanings(column._values, order, absent), column.order)
    if isinstance(column, DateColumn) and absent:
        return column.without(absent)
    return column


def emptied(column: Column, rows: Indices) -> Column:
    """Return the column with these rows' text taken out, where that would decide its type."""
    if type(column) is TextColumn:
        return TextColumn(_Emptied(column._cells, rows), column._notation, column._from_file)
    return column


def is_among(values: NDArray[Any], texts: frozenset[str]) -> Mask:
    """Return which values one of these texts spells. A float32 −99.9 is spelt "-99.9"."""
    numbers = values_of(texts)
    with np.errstate(over="ignore"):
        if values.dtype.kind == "f":
            numbers = numbers.astype(values.dtype)
        return np.isin(values, numbers)
