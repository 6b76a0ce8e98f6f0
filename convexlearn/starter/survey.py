"""What each column looks like, and so what to make of it."""

import re
from collections import Counter
from contextlib import suppress
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Levels, Table
from convexlearn.data.numerals import MISSING
from convexlearn.errors import DataError

MOST_LEVELS = 1000
# With no more values than this, numbers among words are taken for levels, such as 1, 2, 3+.
_FEW_LEVELS = 12
_SAMPLE_ROWS = 2000
_NAMES_AN_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|key)$|^id[\W_])|[a-z](Id|ID)$")
_NAMES_A_TIME = re.compile(r"(?i)^t$|year|month|week|day|hour|time|period|age$")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*(\s[^\d\s]{1,8}|[a-z°]{1,3})")
_SPLITS = {"train", "training", "test", "testing", "dev", "val", "valid", "validation"}

# `codes` would be read as numbers unless the spec says otherwise; `count` numbers the rows.
ColumnKind = Literal[
    "number", "date", "category", "codes", "words", "characters", "graph", "count", "unused"
]


class ColumnProfile(NamedTuple):
    """What one column holds, and how many of its values are missing."""

    name: str
    kind: ColumnKind
    # Why it is not used.
    reason: str = ""
    gaps: int = 0


def survey(
    table: Table, names: list[str], targets: list[str], warnings: list[str]
) -> list[ColumnProfile]:
    """Return the profile of each named column.

    A column that cannot be read as it stands is left out, and a warning is added to `warnings`.
    """
    target_texts = [table.texts(target) for target in targets]
    sample = table.take(np.unique(np.linspace(0, table.n_rows - 1, _SAMPLE_ROWS).astype(np.intp)))
    profiles = []
    for name in dict.fromkeys(names):
        try:
            profile = _profile(table, sample, name, warnings)
            if profile.kind != "unused" and _is_copy(table, name, target_texts):
                profile = ColumnProfile(name, "unused", "it is a copy of the target")
        except DataError as error:
            warnings.append(f"{error} Until then it is left out.")
            profile = ColumnProfile(
                name, "unused", str(error).removeprefix(table.source).strip(",: .")
            )
        profiles.append(profile)
    if all(each.kind in ("count", "unused") for each in profiles):
        # With nothing else to go on, it is the x of a curve.
        return [f._replace(kind="number") if f.kind == "count" else f for f in profiles]
    return [each._replace(kind="unused") if each.kind == "count" else each for each in profiles]


def missing_markers(table: Table, targets: list[str]) -> list[str]:
    """Return the words, such as NA, that text columns would keep as levels but that mean missing.

    That shows where the file's numbers use them too, or they stand beside a target's two classes.
    """
    if table.is_in_one_array([name for name in table.names if name not in table.reserved]):
        return []
    in_text: set[str] = set()
    as_gaps: set[str] = set()
    for name in table.names:
        with suppress(DataError):
            if table.is_numeric(name):
                rows = np.flatnonzero(table.missing(name))
                if len(rows):
                    as_gaps.update(table.take(rows).texts(name))
                continue
            levels = set(table.texts(name)) - {""}
            markers = {text for text in levels if text.lower() in MISSING}
            in_text |= markers
            if name in targets and len(levels - markers) == 2:
                as_gaps |= markers & {"NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "?"}
    return sorted(in_text & as_gaps)


def _is_copy(table: Table, name: str, columns: list[list[str]]) -> bool:
    """Return whether a column has the same texts as one of these."""
    first = table.take(np.arange(min(table.n_rows, 20))).texts(name)
    return any(first == each[:20] and table.texts(name) == each for each in columns)


def rows_with_value(table: Table, name: str) -> Table:
    """Return the rows in which this column is not missing."""
    missing = table.missing(name)
    return table.take(np.flatnonzero(~missing)) if missing.any() else table


def has_few_levels(rows: Table, name: str) -> bool:
    """Return whether a column's values recur as classes do, which a slip of the pen does not."""
    counts = np.bincount(rows.levels(name).codes)
    return len(counts) <= _FEW_LEVELS and counts.min() > 1


def _profile(table: Table, sample: Table, name: str, warnings: list[str]) -> ColumnProfile:
    rows = rows_with_value(table, name)
    if rows.n_rows == 0:
        return ColumnProfile(name, "unused", "it has no values")
    kind, reason = _kind_and_reason(rows, sample, name, warnings)
    gaps = table.n_rows - rows.n_rows if kind in ("number", "date", "category", "codes") else 0
    return ColumnProfile(name, kind, reason, gaps)


def _kind_and_reason(
    rows: Table, sample: Table, name: str, warnings: list[str]
) -> tuple[ColumnKind, str]:
    """Return a column's kind, and why it is not used if it is not."""
    try:
        is_numeric = rows.is_numeric(name)
    except DataError as error:
        if not has_few_levels(rows, name):
            raise
        warnings.append(f"{error} It has few values, so the spec takes them as categories.")
        return "codes", ""
    if not is_numeric:
        texts = [text for text in sample.texts(name) if text.strip()]
        if len(set(texts)) > _FEW_LEVELS and all(map(_WITH_UNIT.fullmatch, texts)):
            raise DataError(
                f"{rows.source}, column {name!r}: its numbers have units, as in {texts[0]!r}. "
                "Write plain numbers."
            )
        return _kind_of_text(rows.levels(name), texts)
    values = rows.numbers(name)
    if values.min() == values.max():
        return "unused", "it has one value only"
    if rows.dates([name]):
        return "date", ""
    if (values % 1).any():
        return "number", ""
    return _kind_of_whole_numbers(name, values, sample.texts(name), rows.n_all_rows)


def _kind_of_whole_numbers(
    name: str, values: Array, texts: list[str], n: int
) -> tuple[ColumnKind, str]:
    """Return whether whole numbers are codes, row numbers or amounts, with any reason.

    `n` also counts the rows that have no value, or no target.
    """
    if _NAMES_AN_ID.search(name) or any(re.fullmatch(r"0\d+", text) for text in texts):
        return _kind_of_levels(len(np.unique(values)), len(values), "codes")
    is_a_run = len(values) >= max(10, n / 2) and np.ptp(values) < n
    if is_a_run and len(np.unique(values)) == len(values) and not _NAMES_A_TIME.search(name):
        return "count", "it numbers the rows"
    return "number", ""


def _kind_of_levels(count: int, n: int, kind: ColumnKind) -> tuple[ColumnKind, str]:
    """Return `kind` for `count` levels in `n` rows, unless they are too few or too many."""
    if count == 1:
        return "unused", "it has one value only"
    if count > max(n / 2, _FEW_LEVELS) or count == n > 4:
        return "unused", f"with {count:,} different values in {n:,} rows, it is like an identifier"
    if count > MOST_LEVELS:
        return "unused", f"it has {count:,} levels, each of which would be a feature"
    return kind, ""


def _kind_of_text(levels: Levels, texts: list[str]) -> tuple[ColumnKind, str]:
    """Return whether text holds graphs, free text, strings or categories, with any reason."""
    count = len(levels.values)
    n = len(levels.codes)
    if 1 < count <= 3 and {str(value).lower() for value in levels.values} <= _SPLITS:
        return "unused", "it marks training and test rows"
    if count > min(max(n / 5, _FEW_LEVELS), MOST_LEVELS) and texts:
        distinct = list(dict.fromkeys(texts))
        if all(re.fullmatch(r"[^;]+;( \d+-\d+)* ?", text) for text in distinct):
            return "graph", ""
        words = [set(re.findall(r"[^\W\d]{2,}", text.lower())) for text in distinct]
        commonest = max(Counter(chain.from_iterable(words)).values(), default=0)
        if np.mean([len(text.split()) for text in distinct]) >= 2.5 and commonest >= 5:
            return "words", ""
        # A sequence, or a script that has no spaces.
        is_unbroken = [
            t.isalpha() and len(t) >= 20 if t.isascii() else _is_unspaced(t) for t in distinct
        ]
        if np.mean(is_unbroken) > 0.8:
            return "characters", ""
    return _kind_of_levels(count, n, "category")


def _is_unspaced(text: str) -> bool:
    """Return whether the text seems to be in a script with no spaces, such as Thai or Chinese."""
    return sum(character >= "\u0e00" for character in text) >= 6
