"""Levels of a categorical column: how they are spelt, and how two sets of them are matched."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.data.date_spellings import spelt
from convexlearn.data.numerals import BOOLEANS, parse

Label: TypeAlias = str | int | float | bool


class Levels(NamedTuple):
    """The sorted distinct values of some rows; `values[codes[i]]` is row i."""

    values: list[Label]
    codes: Indices


def label_text(label: Label) -> str:
    """How a level is spelt in names: 3.0 and 3 as "3", True as "True", text unchanged."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def match_levels(found: Sequence[Label], known: Sequence[Label]) -> Indices:
    """The position in `known` of each found level, or -1.

    The same text matches first, then the same value ("1" and 1.0, "TRUE" and True, one date
    in two spellings) provided that only one known level has it.
    """
    by_text = {label_text(label): position for position, label in enumerate(known)}
    positions = np.array([by_text.get(label_text(label), -1) for label in found], dtype=np.intp)
    unmatched = np.flatnonzero(positions < 0)
    if unmatched.size:
        by_value: dict[Label, int] = {}
        for position, value in enumerate(map(_value, known)):
            by_value[value] = -1 if value in by_value else position
        positions[unmatched] = [by_value.get(_value(found[i]), -1) for i in unmatched.tolist()]
    return positions


def _value(label: Label) -> Label:
    if not isinstance(label, str):
        return label
    text = label.strip()
    if text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    number = parse(text, ".")
    if not np.isfinite(number):
        date = spelt(text)
        is_date = date is not None and date.kind == "plain" and np.isfinite(date.days[0])
        return f"\0{date.days[0]!r}" if date and is_date else text
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 400 else number
