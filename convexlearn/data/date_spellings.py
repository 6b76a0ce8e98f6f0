"""How dates and times are spelt in text.

Each stands for its days since 1970-01-01, in UTC where it has a zone.

General parsers find a date in nearly anything, such as "3" or "may", and choose an order for each
value alone. These patterns do neither.
"""

import datetime
import math
import re
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]
ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
MICROSECONDS = 86_400_000_000

_EPOCH = datetime.date(1970, 1, 1).toordinal()
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: month for month, name in enumerate(_NAMES.split(), 1) for spelling in (name[:3], name)
} | {"sept": 9}
_LONGEST = 64


class ParsedDate(NamedTuple):
    """One text's days in each of `ORDERS`; NaN where it is then no date."""

    days: tuple[float, ...]
    # "numerals" if the order matters. A "part" is a month or a time, which codes also look like.
    kind: Literal["plain", "numerals", "part"]
    has_short_year: bool = False


@cache
def _patterns() -> list[tuple[re.Pattern[str], Literal["plain", "numerals", "part"]]]:
    clock = (
        r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
        r"(?: ?(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?"
        r"(?:(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?"
    )
    time = rf"(?:(?:t|,? | at |:){clock})?"
    weekday = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    day = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
    name = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
    year = r"(?P<year>\d{4}|\d\d)"
    full = r"(?P<year>\d{4})"
    plain = [
        rf"(?P<year>\d{{4}})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?){time}",
        rf"{weekday}{day}\.?[-/ ]?{name},?[-/ ]?{year}{time}",
        rf"{weekday}{name}[-/ ]{day}(?:, ?|[-/ ]){year}{time}",
        rf"{weekday}{name} {day} {clock} {full}",
        rf"{full}[-/ ]{name}[-/ ]{day}{time}",
    ]
    # 1.2.10 is likelier to be a version.
    numerals = rf"(?!(?:\d\.\d\d?|\d\d\.\d)\.\d\d$){weekday}"
    numerals += rf"(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)(?P=mark){year}{time}"
    parts = [
        rf"{full}[-/](?P<month>\d\d)",
        rf"{full}[- ]?m(?P<month>\d\d?)",
        rf"(?P<month>\d\d?)/{full}",
        rf"{name},?[- ]{full}",
        rf"{full}[- ]{name}",
        rf"(?=\d\d:|\d:\d\d(?::| ?[ap])){clock}",
    ]
    return [
        *((re.compile(each, re.ASCII), "plain") for each in plain),
        (re.compile(numerals, re.ASCII), "numerals"),
        *((re.compile(each, re.ASCII), "part") for each in parts),
    ]


def parse_date(text: str) -> ParsedDate | None:
    """Return what date a text spells, or None unless it has the shape of one, as 2024-02-30 has."""
    if not 4 < len(text) <= _LONGEST or not re.search("[0-9][0-9]", text):
        return None
    text = " ".join(text.lower().split())
    for pattern, kind in _patterns():
        if not (match := pattern.fullmatch(text)):
            continue
        fields = match.groupdict()
        year = fields.get("year", "1970")
        time = _microseconds(fields)
        if kind != "numerals":
            days = _days(year, fields.get("month", "1"), fields.get("day", "1"), time)
            return ParsedDate((days,) * len(ORDERS), kind, len(year) == 2)
        first = fields["a"]
        second = fields["b"]
        day_first = _days(year, second, first, time)
        month_first = _days(year, first, second, time)
        year_first = _days(first, second, year, time)
        return ParsedDate((day_first, month_first, year_first), kind, len(year) == 2)
    return None


def _microseconds(fields: dict[str, str]) -> int | None:
    """Return a matched time of day from midnight in UTC, or None if there is no such time."""
    if not fields.get("hour"):
        return 0
    hour, minute, second = (int(fields[key] or 0) for key in ("hour", "minute", "second"))
    last_hour = 23 if minute or second else 24
    if fields["half"]:
        last_hour = 12
    if hour > last_hour or max(minute, second) > 59:
        return None
    if fields["half"]:
        hour = hour % 12 + (12 if fields["half"] == "p" else 0)
    zone_minutes = 60 * int(fields["hours"] or 0) + int(fields["minutes"] or 0)
    minute -= -zone_minutes if fields["sign"] == "-" else zone_minutes
    fraction = int((fields["fraction"] or "")[:6].ljust(6, "0"))
    return ((60 * hour + minute) * 60 + second) * 10**6 + fraction


def _days(year: str, month: str, day: str, time: int | None) -> float:
    """Return the days since 1970-01-01, or NaN if there is no such date."""
    if time is None or len(year) == 1 or len(day) > 2:
        return math.nan
    number = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100
    try:
        date = datetime.date(number, _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return math.nan
    return ((date.toordinal() - _EPOCH) * MICROSECONDS + time) / MICROSECONDS


def evident_order(cells: Iterable[str]) -> DateOrder | None:
    """Return the order, day or month first, that some of these cells need and none rules out."""
    needed = set[DateOrder]()
    for cell in cells:
        date = parse_date(cell) if re.match(r"\d\d?[-/]\d\d?[-/]", cell) else None
        if date is None:
            continue
        readings = zip(ORDERS[:2], date.days, strict=False)
        possible = [order for order, days in readings if not math.isnan(days)]
        if len(possible) == 1:
            needed.add(possible[0])
    return needed.pop() if len(needed) == 1 else None
