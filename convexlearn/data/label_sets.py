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
    having: dict[str, set[int]] = {}
    for row, text in enumerate(lists):
        for label in filter(None, text.split(",")):
            having.setdefault(_plain(label), set()).add(row)
    return having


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
    having = rows_by_label(table.label_lists)
    numbers = _numbers_of(names, having, table.source)
    if unknown := [label for label in having if label not in numbers]:
        table.warn(
            f"{table.source} has labels not seen in training ({listing(unknown)}). The model "
            "never predicts them, and they are left out of the metrics."
        )
    kept = [j for j, name in enumerate(table.names) if name not in table.targets]

    def load(j: int) -> Column:
        if j < len(kept):
            return table._load(kept[j])
        return indicator(having.get(numbers[j - len(kept)], set()), table.n_all_rows)

    other = table.renamed([*(table.names[j] for j in kept), *names])
    other._load = load
    other._columns = {}
    other.array_width = table.array_width
    other.first_index = table.first_index
    other.targets = tuple(names)
    other.reserved = (*(name for name in table.reserved if name not in table.targets), *names)
    return other


def _numbers_of(names: Sequence[str], having: dict[str, set[int]], source: str) -> list[str]:
    """Return each label's number: the one in its name, or else its position."""
    found = [match[1] for name in names if (match := _NUMBERED.fullmatch(name))]
    if len(found) == len(names):
        return list(map(_plain, found))
    for first in (0, 1):
        positions = [str(first + j) for j in range(len(names))]
        if having.keys() <= set(positions):
            return positions
    raise DataError(
        f"{source} has the labels {listing(list(having))}, but the model's are {listing(names)}. "
        f"Number them in that order, from 0 to {len(names) - 1}."
    )
