"""How the training file was written, and what that says about the numbers of a later file."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

from convexlearn.data.numerals import OTHER_MARK, Notation, is_number, marks_shown

# The form of a CSV file of one column, which shows no separator.
UNDIVIDED = ""


class Dialect(NamedTuple):
    # A CSV file's separator, or else the file's format.
    form: str
    # The decimal mark of each column of numbers in text, by its folded name; "" if it had none.
    marks: dict[str, Literal[".", ",", ""]]
    # How many columns it had, if it had no header.
    width: int | None = None


class Precedent(NamedTuple):
    """The keys that were stated for the training file, and its dialect if that is known."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    quotes: bool | None = None
    dialect: Dialect | None = None


def folded(name: str) -> str:
    """Return a name without its padding, letter case and Unicode form, by which names match."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def notations(
    own: Notation,
    form: str,
    sample: Callable[[], Mapping[str, Iterable[object]]],
    precedent: Precedent | None,
) -> Callable[[str], Notation]:
    """Each column's notation by its name, in a file whose first rows, the `sample`, show `own`.
    Training's mark decides only what the file's content and form leave open."""
    if precedent is None or own.stated:
        return lambda _: own
    own = own._replace(is_later=True)
    stated = precedent.decimal
    dialect = precedent.dialect
    marks = dialect.marks if dialect else {}
    texts = {
        folded(name): [cell.strip() for cell in cells if isinstance(cell, str)]
        for name, cells in (
            sample() if stated or own.comma or "," in marks.values() else {}
        ).items()
    }
    # A column that held no numbers in training, such as one of versions, proves no change.
    has_changed = any(
        marks_shown(cells) == {OTHER_MARK[mark]}
        for name, cells in texts.items()
        if (mark := marks.get(name, None if marks else stated))
    )
    if dialect or precedent.separator:
        is_alike = form in (UNDIVIDED, dialect.form if dialect else precedent.separator)
    else:
        has_commas = any("," in text and is_number(text) for t in texts.values() for text in t)
        is_alike = form not in (",", "jsonl") or has_commas

    def notation(name: str) -> Notation:
        mark = stated or marks.get(folded(name))
        if not mark or (has_changed and own.comma):
            return own
        if is_alike and not has_changed:
            if not stated and own.comma not in (None, mark):
                return own._replace(point=None, comma=None)
            # As in training, a quoted "1,2" is too weak to make a thousand of 1.234.
            is_weak = not stated and mark == "," == (dialect and dialect.form)
            return own._replace(point=None if is_weak else mark, comma=mark)
        if own.comma or form == ";":
            return own
        if mark == ".":
            return own._replace(point=stated, comma=stated) if stated and not has_changed else own
        return own if form in (",", "jsonl") else own._replace(point=None)

    return notation
