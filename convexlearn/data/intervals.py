"""Levels that are intervals, such as the (20, 30] of `pandas.cut` or the [20,30) of R's `cut`."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from convexlearn.data.date_spellings import parse_date

_INTERVAL = re.compile(r"\s*([(\[])([^,]{1,40}),([^,]{1,40})([)\]])\s*")


class Interval(NamedTuple):
    """The numbers or days between two ends. Intervals sort from left to right."""

    low: float
    is_open_below: bool
    high: float
    is_closed_above: bool

    def contains(self, x: float) -> bool:
        is_above = x > self.low if self.is_open_below else x >= self.low
        return is_above and (x <= self.high if self.is_closed_above else x < self.high)


def parse_interval(label: object) -> Interval | None:
    """Return the interval that a level spells, or None if it spells none."""
    match = _INTERVAL.fullmatch(label) if isinstance(label, str) else None
    if match is None:
        return None
    low = number_or_days(match[2])
    high = number_or_days(match[3])
    if not low <= high:
        return None
    return Interval(low, match[1] == "(", high, match[4] == "]")


def number_or_days(text: str) -> float:
    """Return the number, or the days since 1970 of the date, that a text spells; else NaN."""
    try:
        return float(text)
    except ValueError:
        date = parse_date(text.strip())
        return date.days[0] if date is not None and date.kind == "plain" else math.nan


def as_intervals(levels: Sequence[object]) -> list[Interval] | None:
    """Return the interval that each level spells, or None unless they all spell one."""
    intervals = []
    for level in levels:
        if (interval := parse_interval(level)) is None:
            return None
        intervals.append(interval)
    return intervals


def interval_around(level: object, intervals: Sequence[Interval]) -> int:
    """Return the position of the only interval that contains a number or a date, or else −1."""
    x = number_or_days(str(level))
    around = [j for j, interval in enumerate(intervals) if interval.contains(x)]
    return around[0] if len(around) == 1 else -1
