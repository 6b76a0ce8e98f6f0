"""How dates and times are spelt in text. Each stands for its days since 1970-01-01, in UTC where
it has a zone.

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
_MONTHS = {n[:k]: m for m, n in enumerate(_NAMES.split(), 1) for k in (3, 9)} | {"sept": 9}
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
    """None unless it has the shape of a date, as 2024-02-30 has."""
    if not 4 < len(text) <= _LONGEST or not re.search("[0-9][0-9]", text):
        return None
    text = " ".join(text.lower().split())
    for pattern, kind in _patterns():
        if not (match := pattern.fullmatch(text)):
            continue
        found = match.groupdict()
        year = found.get("year", "1970")
        time = _microseconds(found)
        if kind != "numerals":
            days = _days(year, found.get("month", "1"), found.get("day", "1"), time)
            return ParsedDate((days,) * len(ORDERS), kind, len(year) == 2)
        a = found["a"]
        b = found["b"]
        each = _days(year, b, a, time), _days(year, a, b, time), _days(a, b, year, time)
        return ParsedDate(each, kind, len(year) == 2)
    return None


def _microseconds(found: dict[str, str]) -> int | None:
    if not found.get("hour"):
        return 0
    keys = ("hour", "minute", "second", "hours", "minutes")
    hour, minute, second, hours, minutes = (int(found[key] or 0) for key in keys)
    if hour > (12 if found["half"] else 24 - bool(minute or second)) or max(minute, second) > 59:
        return None
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"] == "p")
    minute -= (60 * hours + minutes) * (-1 if found["sign"] == "-" else 1)
    fraction = int((found["fraction"] or "")[:6].ljust(6, "0"))
    return ((60 * hour + minute) * 60 + second) * 10**6 + fraction


def _days(year: str, month: str, day: str, time: int | None) -> float:
    if time is None or len(year) == 1 or len(day) > 2:
        return math.nan
    number = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100
    try:
        date = datetime.date(number, _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return math.nan
    return ((date.toordinal() - _EPOCH) * MICROSECONDS + time) / MICROSECONDS


def evident_order(cells: Iterable[str]) -> DateOrder | None:
    """The order that some of these cells need, if none needs the other."""
    shown = set[DateOrder]()
    for cell in cells:
        if re.match(r"\d\d?[-/]\d\d?[-/]", cell) and (found := parse_date(cell)):
            fits = [o for o, days in zip(ORDERS[:2], found.days, strict=False) if days == days]
            shown.update(fits if len(fits) == 1 else ())
    return shown.pop() if len(shown) == 1 else None
