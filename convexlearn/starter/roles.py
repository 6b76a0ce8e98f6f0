"""Columns that are no ordinary features: an exposure, the follow-up of a time, and a calendar."""

import re
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table, label_text
from convexlearn.errors import DataError
from convexlearn.starter.survey import ColumnProfile, rows_with_value

_NAMES_AN_EXPOSURE = re.compile(
    r"(?i)exposure|^expo$|(person|policy|patient|car).?(years?|months|days|time)$|^pyears$|at.?risk$"
)
_NAMES_A_DURATION = re.compile(
    r"(?i)time|duration|surviv|follow|tenure|(^|[\W_])(t|t?stop|exit|days?|weeks?|months?|years)$"
)
_NAMES_AN_EVENT = re.compile(
    r"(?i)(^|[\W_])(event|f?status|fustat|death|dead|died|fail(ed|ure)?|churn(ed)?|relapse)$"
)
_NAMES_A_START = re.compile(r"(?i)^(t_?)?(start|entry)(_?time)?$")
_NAMES_A_SUBJECT = re.compile(r"(?i)^((subject|patient)_?)?id$|^(subject|patient)$")
_NAMES_A_BIRTH = re.compile(r"(?i)birth|born|(^|[\W_])dob$")
# The pairs of values that mean a censored time and an event. The last is R's other coding.
_EVENT_CODES = [["0", "1"], ["false", "true"], ["no", "yes"], ["1", "2"]]
# With fewer events or dates than this, some fold would have too few.
_LEAST_EVENTS = 10
_LEAST_DATES = 20
# A column is taken to record the same events as the target if both are zero on this many rows.
_LEAST_SHARED_ZEROS = 20


def _numbers(table: Table, name: str) -> Array | None:
    """Return a column's values if every row has a plain number."""
    try:
        if table.missing(name).any() or not table.is_numeric(name) or table.dates([name]):
            return None
        return table.numbers(name)
    except DataError:
        return None


def exposure_among(rows: Table, columns: list[str]) -> str | None:
    """Return the first column that is named like an exposure, and holds positive amounts."""
    for name in filter(_NAMES_AN_EXPOSURE.search, columns):
        values = _numbers(rows, name)
        if values is not None and values.min() > 0 and len(np.unique(values)) > 2:
            return name
    return None


def survival_outputs(table: Table, targets: list[str], columns: list[str]) -> dict[str, Any] | None:
    """Return the keys of `outputs` if the target is a time that a column of events may censor.

    That column is among the others, or is a second target.
    """
    times = [name for name in targets if _NAMES_A_DURATION.search(name)]
    if len(times) != 1 or len(targets) > 2:
        return None
    rows = rows_with_value(table, times[0])
    stop = _numbers(rows, times[0]) if rows.n_rows else None
    if stop is None or stop.min() < 0 or len(np.unique(stop)) <= 2:
        return None
    candidates = [name for name in targets if name not in times] or columns
    for name in filter(_NAMES_AN_EVENT.search, candidates):
        if (keys := _event_keys(rows, name)) is not None:
            return (
                {"type": "survival", "target": times[0]} | keys | _start_keys(rows, columns, stop)
            )
    return None


def _event_keys(rows: Table, name: str) -> dict[str, Any] | None:
    """Return the keys that make this the column of events, or None if it cannot be that."""
    try:
        if rows.missing(name).any():
            return None
        labels, codes = rows.levels(name)
    except DataError:
        return None
    words = [label_text(label).strip().lower() for label in labels]
    if sorted(words) not in _EVENT_CODES:
        return None
    if np.count_nonzero(codes == words.index(max(words))) < _LEAST_EVENTS:
        return None
    return {"event": name} | ({"positive": 2} if "2" in words else {})


def _start_keys(rows: Table, columns: list[str], stop: Array) -> dict[str, str]:
    for name in filter(_NAMES_A_START.search, columns):
        if (start := _numbers(rows, name)) is not None and (start < stop).all():
            return {"start": name}
    return {}


def subject_among(rows: Table, columns: list[str]) -> str | None:
    """Return the column that names whom each row is about, if some have several rows."""
    for name in filter(_NAMES_A_SUBJECT.search, columns):
        count = 0 if rows.missing(name).any() else len(rows.levels(name).values)
        if 2 * _LEAST_EVENTS <= count < rows.n_rows:
            return name
    return None


def without_twins(rows: Table, target: str, profiles: list[ColumnProfile]) -> list[ColumnProfile]:
    """Leave out the numbers that are zero on just the rows on which the target is.

    So the cost of claims is no feature for their number, nor their number for their cost.
    """
    is_zero = rows.numbers(target) == 0
    if min(is_zero.sum(), (~is_zero).sum()) < _LEAST_SHARED_ZEROS:
        return profiles
    reason = "it is zero just where the target is, and so gives it away"

    def is_twin(profile: ColumnProfile) -> bool:
        values = _numbers(rows, profile.name) if profile.kind == "number" else None
        return values is not None and np.array_equal(values == 0, is_zero)

    return [
        ColumnProfile(each.name, "unused", reason) if is_twin(each) else each for each in profiles
    ]


def calendar_among(
    rows: Table, targets: list[str], profiles: list[ColumnProfile], has_classes: bool
) -> str | None:
    """Return the first column of dates by which the rows can be held out and cut into folds."""
    for name, kind, _, gaps in profiles:
        if kind != "date" or gaps or _NAMES_A_BIRTH.search(name):
            continue
        times = rows.numbers(name)
        distinct, counts = np.unique(times, return_counts=True)
        # A date that has many of the rows would make the holdout or a fold lopsided.
        if len(distinct) < _LEAST_DATES or counts.max() > len(times) / 10:
            continue
        # Every fold trains on at least these, so they must have something to learn.
        earliest = rows.take(np.flatnonzero(times <= distinct[len(distinct) // 10]))
        if all(_is_varied_like(earliest, rows, target, has_classes) for target in targets):
            return name
    return None


def _is_varied_like(some: Table, rows: Table, target: str, has_classes: bool) -> bool:
    """Return whether some of the rows have every class of the target, or else two of its values."""
    some = rows_with_value(some, target)
    needed = len(rows_with_value(rows, target).levels(target).values) if has_classes else 2
    return some.n_rows > 0 and len(some.levels(target).values) >= needed
