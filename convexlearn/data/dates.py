"""Columns of dates, typed or written, as days since 1970-01-01."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data.date_spellings import MICROSECONDS, ORDERS, DateOrder, parse_date
from convexlearn.data.faults import (
    OR_CATEGORICAL,
    ColumnFault,
    MissingValueFault,
    RowSelection,
    Warn,
    first_row,
    quoted,
)
from convexlearn.data.labels import Levels
from convexlearn.data.numerals import Notation

_FIRST = {"dmy": "day", "mdy": "month", "ymd": "year"}
# If none of this many different words is a date, the rest are not looked at.
DATE_PROBES = 50


class DateColumn:
    """Numpy's dates, or its durations, which are so many days."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.is_duration = values.dtype.kind == "m"
        self._values = values.astype(f"{values.dtype.kind}8[us]")

    def is_numeric(self, warn: Warn) -> bool:
        return True

    def numbers(self, rows: RowSelection, warn: Warn) -> Array:
        return self._checked(rows).astype(np.int64) / MICROSECONDS

    def levels(self, rows: RowSelection, warn: Warn, as_written: bool) -> Levels:
        values, codes = np.unique(self._checked(rows), return_inverse=True)
        return Levels([*self._as_texts(values)], codes)

    def texts(self, rows: RowSelection) -> list[str]:
        return self._as_texts(self._values[rows])

    def missing(self) -> Mask:
        return np.isnat(self._values)

    def without(self, marks: Iterable[str]) -> "DateColumn":
        """Return the column with a gap wherever it has a date that one of these texts spells."""
        days = [date.days[0] for date in map(parse_date, marks) if date and date.kind == "plain"]
        if self.is_duration or not days:
            return self
        is_marked = np.isin(self._values.astype(np.int64) / MICROSECONDS, days)
        return DateColumn(np.where(is_marked, np.datetime64("NaT"), self._values))

    def _as_texts(self, values: NDArray[Any]) -> list[str]:
        texts = map(str, values.tolist())
        return ["" if text == "None" else text.removesuffix(" 00:00:00") for text in texts]

    def _checked(self, rows: RowSelection) -> NDArray[Any]:
        if (absent := np.isnat(self._values[rows])).any():
            raise MissingValueFault(first_row(absent, rows))
        return self._values[rows]


class WrittenDates:
    """A column whose row i holds `texts[codes[i]]`, where most of those are dates."""

    def __init__(
        self,
        texts: Sequence[str],
        codes: Indices,
        missing: Mask,
        parsed: list[Any],
        notation: Notation,
    ) -> None:
        self._texts = texts
        self._codes = codes
        self._missing = missing
        self._notation = notation
        no_days = (np.nan,) * len(ORDERS)
        days = np.array([date.days if date else no_days for date in parsed]).T
        self._days = dict(zip(ORDERS, days, strict=True))
        self._numerals = [i for i, date in enumerate(parsed) if date and date.kind == "numerals"]
        with_short_year = (i for i, date in enumerate(parsed) if date and date.has_short_year)
        self._first_short_year = next(with_short_year, None)
        self._is_stray = ~missing & np.isnan(days).all(axis=0)
        # The orders in which the most rows are dates. The year goes first only if it must.
        counts = np.bincount(codes, minlength=len(texts))
        n_valid = {order: counts @ ~np.isnan(days) for order, days in self._days.items()}
        best = [order for order in ORDERS if n_valid[order] == max(n_valid.values())]
        self._possible = [order for order in best if order != "ymd"] or best

    @classmethod
    def among(
        cls, texts: Sequence[str], codes: Indices, words: Mask, missing: Mask, notation: Notation
    ) -> "WrittenDates | None":
        """Return the column as dates if half or more of its values are, and otherwise None.

        Months and times count only if all the values are dates.
        """
        if not any(parse_date(texts[i].strip()) for i in np.flatnonzero(words)[:DATE_PROBES]):
            return None
        missing = missing | np.array([text.strip() == "NaT" for text in texts])
        parsed = [parse_date(text.strip()) for text in texts]
        valid = np.array([bool(date and not all(map(math.isnan, date.days))) for date in parsed])
        whole = valid & np.array([bool(date and date.kind != "part") for date in parsed])
        if (valid | missing).all() or 2 * whole[codes].sum() >= (~missing)[codes].sum():
            return cls(texts, codes, missing, parsed, notation)
        return None

    def missing(self) -> Mask:
        return self._missing[self._codes]

    def check(self) -> None:
        """Refuse the first value that is no date in any order."""
        if self._is_stray.any():
            raise self._fault(int(self._is_stray[self._codes].argmax()), None)

    def order(self, trained: DateOrder | None = None) -> DateOrder | None:
        """Return the order of day, month and year, or None if it is open or does not matter.

        The user's word counts first, then the column, then training, then the rest of the file.
        """
        if not self._numerals:
            return None
        if self._notation.date_order or len(self._possible) == 1:
            return self._notation.date_order or self._possible[0]
        # Nobody writes the month first with dots.
        dotted = self._texts[self._numerals[0]].split(":")[0].count(".") == 2
        return trained or ("dmy" if dotted else self._notation.usual_order)

    def numbers(self, rows: RowSelection, warn: Warn, trained: DateOrder | None = None) -> Array:
        """Return these rows as days. `trained` is the order that the column had in training."""
        order = self.order(trained)
        codes = self._codes[rows]
        values = self._days[order or "dmy"][codes]
        if np.isnan(values).any():
            raise self._fault(first_row(np.isnan(values), rows), order)
        if order is None and (differs := values != self._days["mdy"][codes]).any():
            row = first_row(differs, rows)
            raise ColumnFault(
                row,
                f"{quoted(self._texts[self._codes[row]])} is ambiguous: the day or the month may "
                "come first. Set data.date_order to dmy or mdy, or write dates as in 2024-12-31.",
            )
        if order and trained and order != trained:
            warn(
                f"has the {_FIRST[order]} first in its dates, and is read so, although training "
                f"had the {_FIRST[trained]} first."
            )
        if self._first_short_year is not None:
            shown = quoted(self._texts[self._first_short_year])
            warn(
                f"has years of two digits, as in {shown}, which are "
                "taken to be from 1969 to 2068. If they are not, write all four digits."
            )
        return values

    def _fault(self, row: int, order: DateOrder | None) -> ColumnFault:
        code = self._codes[row]
        shown = quoted(self._texts[code])
        if self._missing[code]:
            return MissingValueFault(row, shown if self._texts[code] else "")
        if self._is_stray[code]:
            remedy = f"Correct it{OR_CATEGORICAL}."
            remedy += " If it means missing, list it in `data.missing_values`."
            return ColumnFault(row, f"{shown} is not a date, as most of the column is. {remedy}")
        cause = f"is not a date with the {_FIRST[order or 'dmy']} first"
        return ColumnFault(row, f"{shown} {cause}. Write all dates alike, or set data.date_order.")
