"""Rows that list their labels by number, as in a multi-label LIBSVM file.

Such a file shows only the labels that its rows have, so a later one is given the model's.
"""

import re
from collections.abc import Sequence

import numpy as np

from convexlearn.data.columns import Column, NumberColumn
from convexlearn.data.table import Table
from convexlearn.errors import DataError, listing

_NUMBERED = re.compile(r"label(\d+)")


def rows_by_label(lists: Sequence[str]) -> dict[str, set[int]]:
    """Return the rows that have each label, from texts such as "0,3"."""
    label_rows: dict[str, set[int]] = {}
    for row, text in enumerate(lists):
        for label in filter(None, text.split(",")):
            label_rows.setdefault(_plain(label), set()).add(row)
    return label_rows


def _plain(label: str) -> str:
    return (label.lstrip("+0") or "0") if label.lstrip("+").isdecimal() else label


def indicator(rows: set[int], n_rows: int) -> Column:
    """Return the column that is 1 in these rows, and 0 in the others."""
    values = np.zeros(n_rows, np.int8)
    values[list(rows)] = 1
    return NumberColumn(values)


def with_labels(table: Table, names: Sequence[str]) -> Table:
    """Return the table with a 0/1 column for each of a model's labels, in place of its own."""
    assert table.label_lists is not None
    label_rows = rows_by_label(table.label_lists)
    numbers = _numbers_of(names, label_rows, table.source)
    if unknown := [label for label in label_rows if label not in numbers]:
        table.warn(
            f"{table.source} has labels not seen in training ({listing(unknown)}). The model "
            "never predicts them, and they are left out of the metrics."
        )
    kept = [j for j, name in enumerate(table.names) if name not in table.targets]

    def load(j: int) -> Column:
        if j < len(kept):
            return table._load(kept[j])
        return indicator(label_rows.get(numbers[j - len(kept)], set()), table.n_all_rows)

    other = table.renamed([*(table.names[j] for j in kept), *names])
    other._load = load
    other._columns = {}
    other.array_width = table.array_width
    other.first_index = table.first_index
    other.targets = tuple(names)
    other.reserved = (*(name for name in table.reserved if name not in table.targets), *names)
    return other


def _numbers_of(names: Sequence[str], label_rows: dict[str, set[int]], source: str) -> list[str]:
    """Return each label's number: the one in its name, or else its position."""
    numbers = [match[1] for name in names if (match := _NUMBERED.fullmatch(name))]
    if len(numbers) == len(names):
        return list(map(_plain, numbers))
    for first in (0, 1):
        positions = [str(first + j) for j in range(len(names))]
        if label_rows.keys() <= set(positions):
            return positions
    raise DataError(
        f"{source} has the labels {listing(list(label_rows))}, but the model's are "
        f"{listing(names)}. Number them in that order, from 0 to {len(names) - 1}."
    )
