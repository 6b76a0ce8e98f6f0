"""How numbers, booleans and missing values are spelt in text."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data.date_spellings import DateOrder, evident_order

BOOLEANS = {"true": True, "false": False}
MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "nil", "missing"}
    | {"\\n", "?", ".", "..", "-", "--", "–", "—"}
)
OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " \u00a0\u202f\u2009'’"
_PATTERNS = {
    mark: re.compile(
        rf"[-+−]?(?:(?:\d++\{mark}?\d*+|\{mark}\d+)(?:e[-+−]?\d+)?|inf(?:inity)?"
        rf"|[1-9](?:\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+|\d?(?:,\d\d)+,\d{{3}})(?:\{mark}\d*)?)",
        re.ASCII | re.IGNORECASE,
    )
    for mark, other in OTHER_MARK.items()
}
_TO_PLAIN = {
    mark: str.maketrans(mark + "−", ".-", other + _SPACERS) for mark, other in OTHER_MARK.items()
}


class Notation(NamedTuple):
    """What is known about a source's spelling before looking at one column.

    `stated` is the user's word. `point` and `comma` are the decimal marks to assume for `1.234`
    and for `1,234` where their own column does not settle it; None where nothing does.
    """

    stated: str | None = None
    point: str | None = "."
    comma: str | None = None
    # The order in dates: the user's word, and what the source's first rows show.
    date_order: DateOrder | None = None
    usual_order: DateOrder | None = None
    # What the user says is missing.
    absent: frozenset[str] = frozenset()
    # Whether the source is read after a training file, whose dialect it need not have.
    is_later: bool = False

    def plain_marks(self) -> list[str]:
        """Return the marks that are decimal marks in a column that has no other punctuation."""
        if self.stated:
            return [self.stated]
        return [mark for mark, meant in ((".", self.point), (",", self.comma)) if meant == mark]


def parse(text: str, mark: str) -> float:
    """Return the number that `text` spells with this decimal mark, or NaN."""
    if not _PATTERNS[mark].fullmatch(text):
        return math.nan
    try:
        return float(text.translate(_TO_PLAIN[mark]))
    except ValueError:
        return math.nan


def is_number(text: str) -> bool:
    """Return whether `text` spells a number with either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in _PATTERNS.values())


def values_of(texts: Iterable[str]) -> Array:
    """Return the numbers that a spec's texts spell, and NaN for the others."""
    return np.array([parse(text, ".") for text in texts])


def marks_shown(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks of those cells that are numbers with only one of the two."""
    return {marks[0] for marks in map(_possible_marks, cells) if len(marks) == 1}


def _possible_marks(cell: str) -> list[str]:
    """Return the decimal marks with which the cell is a number."""
    return [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell)]


def infer_notation(cells: Iterable[str], separator: str, stated: str | None) -> Notation:
    """Return the notation of a file, from a sample of its cells."""
    shown = set()
    words = set()
    for cell in cells:
        marks = _possible_marks(cell)
        if len(marks) == 1:
            shown.add(marks[0])
        elif not marks:
            words.add(cell)
    known = Notation(stated, usual_order=evident_order(words))
    mark = shown.pop() if len(shown) == 1 else None
    if separator == ";":  # The separator of places that write 1.234 for a thousand and more.
        return known._replace(point=mark, comma=mark)
    if separator == "," and mark == ",":  # A quoted "1,2" may be a list; too weak to overrule.
        return known._replace(point=None, comma=mark)
    return known._replace(point=mark or ".", comma=mark)


def parse_all(texts: Sequence[str], notation: Notation) -> tuple[Array, list[int]]:
    """Return one column's numbers, with NaN for other text, and the positions of ambiguous ones."""
    joined = "\0".join(texts)
    for mark in notation.plain_marks():
        if re.fullmatch(rf"[-+0-9eE\0{mark}]*", joined):
            try:
                return np.array(joined.replace(",", ".").split("\0"), dtype=np.float64), []
            except ValueError:
                break
    if notation.stated:
        return np.array([parse(text, notation.stated) for text in texts]), []
    point, comma = (np.array([parse(text, mark) for text in texts]) for mark in ".,")
    only_point = np.isnan(comma) & ~np.isnan(point)
    only_comma = np.isnan(point) & ~np.isnan(comma)
    if only_point.any() or only_comma.any():
        return (point if only_point.sum() >= only_comma.sum() else comma), []
    doubtful = np.flatnonzero(~np.isnan(point) & (point != comma)).tolist()
    meant = {notation.comma if "," in texts[i] else notation.point for i in doubtful}
    if None in meant or len(meant) > 1:
        point[doubtful] = np.nan
        return point, doubtful
    return (comma if meant == {","} else point), []
