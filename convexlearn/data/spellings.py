"""Levels that are one text spelt in several ways.

Canonically equivalent Unicode texts, such as é in one code point or in two, are always one level.
So are those that differ in whether a space may break, which no reader can see.
Texts that differ in case, width, spacing or a final full stop are one only if the user says so.
"""

import unicodedata
from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Indices


def composed(text: str) -> str:
    """Return the text in its composed Unicode form, with plain spaces for no-break ones."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def loosely(text: str) -> str:
    """Return the text without its case, width, padding and final full stop."""
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if plain.endswith((".", "。")) and plain.strip(".。"):
        return plain[:-1].rstrip()
    return plain


def unified(texts: Sequence[str], merges: bool) -> tuple[list[str], Indices]:
    """Return one spelling of each level, in order, and the position of each text among those.

    The choice depends on no counts, so parts of a table come to the same one as the whole.
    """
    keys = list(map(loosely if merges else composed, texts))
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
    """Return the pairs of these distinct texts that `loosely` would merge."""
    first: dict[str, str] = {}
    pairs = []
    for text in texts:
        if (other := first.setdefault(loosely(text), text)) != text:
            pairs.append((other, text))
    return pairs
