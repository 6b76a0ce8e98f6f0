"""What labels and gaps say about which rows may be summaries, before any arithmetic."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Mask
from convexlearn.data.columns import TextCells, TextColumn
from convexlearn.data.table import Table
from convexlearn.data.totals.arithmetic import plain_column
from convexlearn.data.totals.statistics import names_a_statistic

SUM_LABEL = re.compile(r"(?:(?:grand|sub)[- ]?)?totals?|sum", re.IGNORECASE)
MEAN_LABEL = re.compile(r"average|avg|mean", re.IGNORECASE)
# As in "North Total" and "Total sales", but also in text that is no summary.
_PHRASE = re.compile(r".{1,40} (?:sub-?)?total|(?:sub-?)?totals? .{1,40}", re.IGNORECASE)
LABEL_COLUMNS = 2
# The summaries that close a file are looked for up to so many other rows from its end.
OTHER_CLOSING_ROWS = 3
# Below the last target, so many rows are searched for labels.
_MOST_REMARKS = 30


class RowMarks(NamedTuple):
    """What labels and gaps say of a table's rows, before any arithmetic."""

    # The label of each row that has one like a sum's or a mean's.
    labelled: dict[int, str]
    # The label of each closing row that has one like another statistic's.
    statistics: dict[int, str]
    # The labelled rows that no ordinary row follows in their file.
    closing: set[int]
    # Each file's last row that has a target and no such label.
    ends: list[int]
    # The rows whose target is written as zero, where the others' sum is not.
    zeros: frozenset[int] = frozenset()


def label_cells(table: Table, targets: Sequence[str]) -> list[TextCells]:
    """Return the text of the columns that a summary's label would be in."""
    names = dict.fromkeys([*table.names[:LABEL_COLUMNS], *targets[:1]])
    columns = (plain_column(table, name) for name in names if not table.is_known_numeric(name))
    return [column._cells for column in columns if isinstance(column, TextColumn)]


def row_marks(table: Table, labels: list[TextCells], has_target: Mask) -> RowMarks:
    """Return what the labels say, for which each file is read upwards from its last target."""
    marks = RowMarks(_rows_called_total(labels), {}, set(), [])
    for start, stop in pairwise(table.part_ends.tolist()):
        with_target = np.flatnonzero(has_target[start:stop])
        last = start + int(with_target[-1]) if len(with_target) else start
        seen = set[str]()
        n_others = 0
        for row in reversed(range(start, min(stop, last + 1 + _MOST_REMARKS))):
            label = _closing_label(labels, row, slice(start, stop)) or marks.labelled.get(row)
            # A label that recurs is a level, as that of a firm called Total is.
            if label is not None and label not in seen:
                seen.add(label)
                if names_a_statistic(label):
                    marks.statistics[row] = label
                else:
                    marks.labelled[row] = label
                if not n_others:
                    marks.closing.add(row)
                if not _is_closing_label(label):
                    n_others += 1
            elif row <= last:
                if not n_others and row not in marks.labelled:
                    marks.ends.append(row)
                n_others += 1
            if n_others == OTHER_CLOSING_ROWS:
                break
    return marks


def _closing_label(labels: list[TextCells], row: int, part: slice) -> str | None:
    """Return the row's label if it names a statistic and no other row of its file has it."""
    for cells in labels:
        text = _bare(cells.at(row))
        if _is_closing_label(text):
            codes = cells.distinct()[1]
            if np.count_nonzero(codes[part] == codes[row]) == 1:
                return text
    return None


def _is_closing_label(text: str) -> bool:
    return bool(SUM_LABEL.fullmatch(text) or MEAN_LABEL.fullmatch(text) or names_a_statistic(text))


def _rows_called_total(labels: list[TextCells]) -> dict[int, str]:
    """Return the label of each row that has one like a total's, wherever the row is."""
    labelled: dict[int, str] = {}
    for cells in labels:
        if cells.may_contain("total"):
            texts, codes = cells.distinct()
            texts = list(map(_bare, texts))
            is_label = np.array(
                [bool(SUM_LABEL.fullmatch(t) or _PHRASE.fullmatch(t)) for t in texts]
            )
            for row in np.flatnonzero(is_label[codes]).tolist():
                labelled.setdefault(row, texts[codes[row]])
    return labelled


def _bare(text: str) -> str:
    return text.strip(" :*")


def is_blank_at(cells: TextCells, row: int) -> bool:
    """Return whether the row's cell is empty while the one above it is not."""
    return not cells.at(row).strip() and bool(cells.at(max(row - 1, 0)).strip())


def label_recurs(cells: TextCells, row: int) -> bool:
    """Return whether the row's cell is a word that other rows have too."""
    if not any(map(str.isalpha, cells.at(row))):
        return False
    codes = cells.distinct()[1]
    return bool(np.count_nonzero(codes == codes[row]) > 1)
