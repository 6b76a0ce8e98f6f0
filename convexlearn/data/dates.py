"""Columns of dates, typed or written, as days since 1970-01-01."""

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
        return Levels([*self._spelt(values)], codes)

    def texts(self, rows: RowSelection) -> list[str]:
        return self._spelt(self._values[rows])

    def missing(self) -> Mask:
        return np.isnat(self._values)

    def without(self, marks: Iterable[str]) -> "DateColumn":
        """Return the column with a gap wherever it has a date that one of these texts spells."""
        days = [date.days[0] for date in map(parse_date, marks) if date and date.kind == "plain"]
        if self.is_duration or not days:
            return self
        is_marked = np.isin(self._values.astype(np.int64) / MICROSECONDS, days)
        return DateColumn(np.where(is_marked, np.datetime64("NaT"), self._values))

    def _spelt(self, values: NDArray[Any]) -> list[str]:
        texts = map(str, values.tolist())
        return ["" if text == "None" else text.removesuffix(" 00:00:00") for text in texts]

    def _checked(self, rows: RowSelection) -> NDArray[Any]:
        if (absent := np.isnat(self._values[rows])).any():
            raise MissingValueFault(first_row(absent, rows))
        return self._values[rows]


class WrittenDates:
    """A column whose row i holds `texts[codes[i]]`, where most of those are dates."""

    def __init__(
        self, texts: Sequence[str], codes: Indices, missing: Mask, found: list[Any], how: Notation
    ) -> None:
        self._texts = texts
        self._codes = codes
        self._missing = missing
        self._notation = how
        nothing = (np.nan,) * len(ORDERS)
        days = np.array([each.days if each else nothing for each in found]).T
        self._days = dict(zip(ORDERS, days, strict=True))
        self._numerals = [i for i, each in enumerate(found) if each and each.kind == "numerals"]
        self._short = next((i for i, e in enumerate(found) if e and e.has_short_year), None)
        self._is_stray = ~missing & np.isnan(days).all(axis=0)
        # The orders in which the most rows are dates. The year goes first only if it must.
        counts = np.bincount(codes, minlength=len(texts))
        read = {order: counts @ ~np.isnan(days) for order, days in self._days.items()}
        best = [order for order in ORDERS if read[order] == max(read.values())]
        self._possible = [order for order in best if order != "ymd"] or best

    @classmethod
    def among(
        cls, texts: Sequence[str], codes: Indices, words: Mask, missing: Mask, how: Notation
    ) -> "WrittenDates | None":
        """If half or more of the values are dates. Months and times count only if all are."""
        if not any(parse_date(texts[i].strip()) for i in np.flatnonzero(words)[:DATE_PROBES]):
            return None
        missing = missing | np.array([text.strip() == "NaT" for text in texts])
        found = [parse_date(text.strip()) for text in texts]
        valid = np.array([bool(e and any(days == days for days in e.days)) for e in found])
        whole = valid & np.array([bool(each and each.kind != "part") for each in found])
        if (valid | missing).all() or 2 * whole[codes].sum() >= (~missing)[codes].sum():
            return cls(texts, codes, missing, found, how)
        return None

    def missing(self) -> Mask:
        return self._missing[self._codes]

    def check(self) -> None:
        if self._is_stray.any():
            raise self._fault(int(self._is_stray[self._codes].argmax()), None)

    def order(self, trained: DateOrder | None = None) -> DateOrder | None:
        """What the user says, else the column, else training, else the rest of the file."""
        if not self._numerals:
            return None
        if self._notation.date_order or len(self._possible) == 1:
            return self._notation.date_order or self._possible[0]
        # Nobody writes the month first with dots.
        dotted = self._texts[self._numerals[0]].split(":")[0].count(".") == 2
        return trained or ("dmy" if dotted else self._notation.usual_order)

    def numbers(self, rows: RowSelection, warn: Warn, trained: DateOrder | None = None) -> Array:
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
        if self._short is not None:
            warn(
                f"has years of two digits, as in {quoted(self._texts[self._short])}, which are "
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
