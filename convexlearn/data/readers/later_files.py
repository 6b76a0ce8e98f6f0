"""What the way that the training file was written says about the numbers of a later file."""

from collections.abc import Callable, Iterable, Mapping

from convexlearn.data.numerals import OTHER_MARK, Notation, is_number, marks_shown
from convexlearn.data.options import UNDIVIDED, TrainingFile, folded


def column_notations(
    shown: Notation,
    form: str,
    sample: Callable[[], Mapping[str, Iterable[object]]],
    training_file: TrainingFile | None,
) -> Callable[[str], Notation]:
    """Return a function that gives each column's notation by its name.

    `shown` is what the file's first rows, the `sample`, show. Training's decimal mark decides only
    what the file's content and form leave open.
    """
    if training_file is None or shown.stated:
        return lambda _: shown
    shown = shown._replace(is_later=True)
    stated = training_file.decimal
    dialect = training_file.dialect
    marks = dialect.marks if dialect else {}
    may_have_commas = stated or shown.comma or "," in marks.values()
    first_rows = sample() if may_have_commas else {}
    texts = {
        folded(name): [cell.strip() for cell in cells if isinstance(cell, str)]
        for name, cells in first_rows.items()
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
        all_texts = (text for cells in texts.values() for text in cells)
        has_commas = any("," in text and is_number(text) for text in all_texts)
        is_alike = form not in (",", "jsonl") or has_commas

    def notation(name: str) -> Notation:
        mark = stated or marks.get(folded(name))
        if not mark or (has_changed and shown.comma):
            return shown
        if is_alike and not has_changed:
            if not stated and shown.comma not in (None, mark):
                return shown._replace(point=None, comma=None)
            # As in training, a quoted "1,2" is too weak to make a thousand of 1.234.
            is_weak = not stated and mark == "," and dialect is not None and dialect.form == ","
            return shown._replace(point=None if is_weak else mark, comma=mark)
        if shown.comma or form == ";":
            return shown
        if mark == ".":
            return (
                shown._replace(point=stated, comma=stated) if stated and not has_changed else shown
            )
        return shown if form in (",", "jsonl") else shown._replace(point=None)

    return notation
