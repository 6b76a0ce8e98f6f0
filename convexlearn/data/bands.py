"""A column of numbers or dates, read as the ordered category of the bands that they fall in."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data.columns import CategoryColumn, Column, TextColumn
from convexlearn.data.date_spellings import DateOrder
from convexlearn.data.faults import RowSelection, Warn
from convexlearn.data.intervals import parse_interval
from convexlearn.data.labels import Levels, label_text

# A name shows an edge exactly if that takes no more characters than this.
_LONGEST_EDGE = 12
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class Bands:
    """The line cut at rising `edges`. The first and the last band have no outer end."""

    edges: tuple[float, ...]
    # The side on which a band includes its edge.
    closed: Literal["left", "right"] = "right"
    # Whether the edges are days since 1970, and the order of dates that do not show their own.
    are_dates: bool = False
    date_order: DateOrder | None = None

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The bands from first to last, as pandas writes intervals."""
        texts = _date_texts(self.edges) if self.are_dates else _number_texts(self.edges)
        if self.closed == "right":
            starts = ["(-inf", *(f"({text}" for text in texts)]
            ends = [*(f"{text}]" for text in texts), "inf)"]
        else:
            starts = ["(-inf", *(f"[{text}" for text in texts)]
            ends = [*(f"{text})" for text in texts), "inf)"]
        return tuple(f"{start}, {end}" for start, end in zip(starts, ends, strict=True))

    def positions(self, values: Array) -> Indices:
        """Return the band that each value is in."""
        return np.searchsorted(self.edges, values, "left" if self.closed == "right" else "right")

    def column_of(self, column: Column) -> Column:
        """Return the column as bands. One that names intervals already stays as it is."""
        if _names_intervals(column):
            return column
        return CategoryColumn(_BandColumn(column, self), self.names)


def _number_texts(edges: tuple[float, ...]) -> list[str]:
    """Return the edges as text: exactly where that is short, and always so that they differ."""
    exact = list(map(label_text, edges))
    pairs = zip(edges, exact, strict=True)
    short = [text if len(text) <= _LONGEST_EDGE else f"{edge:.6g}" for edge, text in pairs]
    are_apart = all(float(before) < float(after) for before, after in pairwise(short))
    return short if are_apart else list(map(repr, edges))


def _date_texts(edges: tuple[float, ...]) -> list[str]:
    seconds = np.rint(np.multiply(edges, _SECONDS_A_DAY))
    if not (np.abs(seconds) < 1e12).all() or not np.diff(seconds).all():
        return _number_texts(edges)
    moments = seconds.astype(np.int64).astype("datetime64[s]")
    return [str(moment).removesuffix("T00:00:00") for moment in moments]


def _ignore(warning: str) -> None:
    """Pass over a warning, which reading the column's values gives again."""


def _names_intervals(column: Column) -> bool:
    if column.is_numeric(_ignore):
        return False
    present = np.flatnonzero(~column.missing())[:1]
    return any(map(parse_interval, column.texts(present)))


class _BandColumn:
    """The name of each row's band."""

    def __init__(self, values: Column, bands: Bands) -> None:
        self._values = values
        self._bands = bands

    def is_numeric(self, warn: Warn) -> bool:
        return False

    def numbers(self, rows: RowSelection, warn: Warn) -> Array:
        values = self._values
        order = self._bands.date_order
        if order and isinstance(values, TextColumn) and values.dates:
            return values.dates.numbers(rows, warn, order)
        return values.numbers(rows, warn)

    def levels(self, rows: RowSelection, warn: Warn, as_written: bool) -> Levels:
        names = self._bands.names
        positions = self._bands.positions(self.numbers(rows, warn))
        present = sorted(np.flatnonzero(np.bincount(positions)).tolist(), key=names.__getitem__)
        codes = np.zeros(len(names), np.intp)
        codes[present] = np.arange(len(present))
        return Levels([names[j] for j in present], codes.take(positions))

    def texts(self, rows: RowSelection) -> list[str]:
        missing = self.missing()
        chosen = np.arange(len(missing))[rows]
        is_present = ~missing[chosen]
        positions = np.full(len(chosen), -1)
        positions[is_present] = self._bands.positions(self.numbers(chosen[is_present], _ignore))
        texts: list[str] = np.array([*self._bands.names, ""], object)[positions].tolist()
        return texts

    def missing(self) -> Mask:
        return self._values.missing()
