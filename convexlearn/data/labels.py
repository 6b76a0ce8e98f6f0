"""Levels of a categorical column: how they are spelt, and how two sets of them are matched.

Canonically equivalent Unicode texts, such as é in one code point or in two, are always one level.
So are those that differ in whether a space may break, which no reader can see. Texts that differ in
case, width, spacing or a final full stop are one only if the user says so.
"""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.data.date_spellings import parse_date
from convexlearn.data.numerals import BOOLEANS, parse

Label: TypeAlias = str | int | float | bool


class Levels(NamedTuple):
    """The sorted distinct values of some rows; `values[codes[i]]` is row i."""

    values: list[Label]
    codes: Indices


def label_text(label: Label) -> str:
    """Return how a level is spelt in names: 3.0 and 3 as "3", True as "True", text unchanged."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def distinct_levels(levels: Levels, merges: bool) -> Levels:
    """Return the levels with each text spelt in one way, as `unified` chooses."""
    texts = [label for label in levels.values if isinstance(label, str)]
    if not texts or (not merges and "".join(texts).isascii()):
        return levels
    values, positions = unified(texts, merges)
    return Levels([*values], positions[levels.codes])


class KnownLevels(tuple[Label, ...]):
    """Levels that others are matched to. Each lookup is built once, when it is first needed."""

    @staticmethod
    def of(labels: Iterable[Label]) -> "KnownLevels":
        """Return the labels as known levels, with their lookups if they are such already."""
        return labels if isinstance(labels, KnownLevels) else KnownLevels(labels)

    @cached_property
    def texts(self) -> frozenset[str]:
        """The levels that are text."""
        return frozenset(label for label in self if isinstance(label, str))

    @cached_property
    def are_texts(self) -> bool:
        return all(isinstance(label, str) for label in self)

    @cached_property
    def by_text(self) -> dict[str, int]:
        return {label_text(label): position for position, label in enumerate(self)}

    @cached_property
    def _by_key(self) -> dict[Callable[[Label], Label], dict[Label, int]]:
        return {}

    def by_key(self, key_of: Callable[[Label], Label]) -> dict[Label, int]:
        """Return the position of the level that has each key, or −1 where several have it."""
        if key_of not in self._by_key:
            positions: dict[Label, int] = {}
            for position, key in enumerate(map(key_of, self)):
                positions[key] = -1 if key in positions else position
            self._by_key[key_of] = positions
        return self._by_key[key_of]


def match_levels(levels: Sequence[Label], known: Sequence[Label], merges: bool = False) -> Indices:
    """Return the position in `known` of each level, or -1.

    The same text matches first. Then the same value does ("1" and 1.0, "TRUE" and True, one date
    or one Unicode text in two spellings), provided that only one known level has it. If it
    `merges`, so does a text that differs in case, width or a final full stop.
    """
    known = KnownLevels.of(known)
    by_text = known.by_text
    positions = np.array([by_text.get(label_text(label), -1) for label in levels], dtype=np.intp)
    for key_of in (_value, _loose_text) if merges else (_value,):
        unmatched = np.flatnonzero(positions < 0).tolist()
        if not unmatched:
            break
        by_key = known.by_key(key_of)
        positions[unmatched] = [by_key.get(key_of(levels[i]), -1) for i in unmatched]
    return positions


def match_or_place(levels: Sequence[Label], known: Sequence[Label], merges: bool) -> Indices:
    """Return what `match_levels` does, but with a number among intervals in the one around it."""
    positions = match_levels(levels, known, merges)
    unmatched = np.flatnonzero(positions < 0).tolist()
    if not unmatched:
        return positions
    from convexlearn.data.intervals import as_intervals, interval_around

    if intervals := as_intervals(known):
        positions[unmatched] = [interval_around(levels[i], intervals) for i in unmatched]
    return positions


def common_order(orders: Sequence[tuple[Label, ...] | None]) -> tuple[Label, ...] | None:
    """Return the one order of categories that all parts agree with, or None if there is none."""
    distinct = set(orders)
    if len(distinct) == 1 or None in distinct:
        return distinct.pop() if len(distinct) == 1 else None
    graph = TopologicalSorter[Label]()
    for order in filter(None, distinct):
        graph.add(order[0])
        for before, after in pairwise(order):
            graph.add(after, before)
    try:
        merged = tuple(graph.static_order())
    except CycleError:
        return None
    stated = {pair for order in filter(None, distinct) for pair in pairwise(order)}
    return merged if stated.issuperset(pairwise(merged)) else None


def magnitude_of(label: Label) -> float | None:
    """Return the number, or the days of the date, that a level spells; None for other text."""
    value = _value(label)
    if not isinstance(value, str):
        return float(value)
    date = parse_date(str(label).strip())
    if date is None or date.kind == "numerals" or np.isnan(date.days[0]):
        return None
    return date.days[0]


def _loose_text(label: Label) -> Label:
    return loose_form(label_text(label))


def _value(label: Label) -> Label:
    """Return a key that is equal for all the spellings of one number, date, interval or text."""
    if not isinstance(label, str):
        return label
    text = label.strip()
    if text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    number = parse(text, ".")
    if not np.isfinite(number):
        date = parse_date(text)
        if date is not None and date.kind == "plain" and np.isfinite(date.days[0]):
            return f"\0{date.days[0]!r}"
        if text.startswith(("(", "[")):
            from convexlearn.data.intervals import parse_interval

            if interval := parse_interval(text):
                return f"\0{interval!r}"
        return composed(text)
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 400 else number


def composed(text: str) -> str:
    """Return the text in its composed Unicode form, with plain spaces for no-break ones."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def loose_form(text: str) -> str:
    """Return the text without its case, width, padding and final full stop."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if plain.endswith((".", "。")) and plain.strip(".。"):
        return plain[:-1].rstrip()
    return plain


def unified(texts: Sequence[str], merges: bool) -> tuple[list[str], Indices]:
    """Return one spelling of each level, in order, and the position of each text among those.

    The choice depends on no counts, so parts of a table come to the same one as the whole.
    """
    keys = list(map(loose_form if merges else composed, texts))
    chosen: dict[str, str] = {}
    for key, text in zip(keys, texts, strict=True):
        chosen[key] = min(chosen[key], text, key=_oddness) if key in chosen else text
    order = sorted(chosen)
    positions = {key: position for position, key in enumerate(order)}
    return [chosen[key] for key in order], np.array([positions[key] for key in keys], np.intp)


def _oddness(text: str) -> tuple[bool, bool, bool, int, bool, bool, str]:
    """Rank spellings so that Lyon comes before LYON, lyon and Lyon with a full stop."""
    is_wide = not unicodedata.is_normalized("NFKC", text)
    is_decomposed = not unicodedata.is_normalized("NFC", text)
    has_stop = text.endswith((".", "。"))
    return is_wide, is_decomposed, has_stop, len(text), text.isupper(), text.islower(), text


def lookalikes(texts: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of these distinct texts that have the same `loose_form`."""
    first: dict[str, str] = {}
    pairs = []
    for text in texts:
        other = first.setdefault(loose_form(text), text)
        if other != text:
            pairs.append((other, text))
    return pairs
