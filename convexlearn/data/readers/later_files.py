"""How the training file was written, and what that says about the numbers of a later file."""

from collections.abc import Callable, Iterable, Mapping

from convexlearn.data.numerals import OTHER_MARK, Notation, is_number, marks_shown
from convexlearn.data.options import UNDIVIDED, TrainingFile, folded


def column_notations(
    own: Notation,
    form: str,
    sample: Callable[[], Mapping[str, Iterable[object]]],
    training_file: TrainingFile | None,
) -> Callable[[str], Notation]:
    """Each column's notation by its name, in a file whose first rows, the `sample`, show `own`.
    Training's mark decides only what the file's content and form leave open."""
    if training_file is None or own.stated:
        return lambda _: own
    own = own._replace(is_later=True)
    stated = training_file.decimal
    dialect = training_file.dialect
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
    if dialect or training_file.separator:
        is_alike = form in (UNDIVIDED, dialect.form if dialect else training_file.separator)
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
