"""Columns from files whose every cell has a type of its own: workbooks and JSON."""

import datetime
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from convexlearn.data.columns import Column, NumberColumn, TextCells, TextColumn
from convexlearn.data.faults import ColumnFault
from convexlearn.data.numerals import Notation, infer_notation, is_number

_SAMPLE_CELLS = 2_000


def cell_text(value: Any, mark: str = ".") -> str:
    """Return a typed value as a CSV file would hold it."""
    if isinstance(value, datetime.timedelta):
        value = value / datetime.timedelta(days=1)
    if isinstance(value, float):
        whole = value.is_integer() and abs(value) < 1e16
        return str(int(value)) if whole else repr(value).replace(".", mark)
    return "" if value is None else str(value)


def notation_of(values: Iterable[Any], decimal: str | None, is_local: bool) -> Notation:
    """Return the notation of the cells that are text.

    In a file that `is_local`, 1.234 may be a thousand.
    """
    written = (value.strip() for value in islice(values, _SAMPLE_CELLS) if isinstance(value, str))
    return infer_notation(written, ";" if is_local else "\t", decimal)


def column_of(values: Sequence[Any], notation: Notation) -> Column:
    """Return the column of these values, in which None is an empty cell.

    Text follows the rules of CSV, and `notation` is for that alone.
    """
    kinds = set(map(type, values)) - {type(None)}
    if kinds & {list, dict}:
        row = next(i for i, value in enumerate(values) if isinstance(value, list | dict))
        raise ColumnFault(row, "a list cannot be used. Give each of its values a key of its own.")
    if kinds <= {float, int} and all(abs(value) < 2**53 for value in values if type(value) is int):
        numbers = np.array(values, np.float64)
        missing = np.isnan(numbers)
        numbers[missing] = 0
        is_whole = np.abs(numbers).max() < 2**53 and (numbers == np.rint(numbers)).all()
        return NumberColumn(numbers.astype(np.int64) if is_whole else numbers, missing)
    mark = notation.stated or notation.point or "."
    if float in kinds and not any(isinstance(v, str) and is_number(v.strip()) for v in values):
        notation = notation._replace(stated=mark)
    return TextColumn(
        TextCells([cell_text(value, mark) for value in values]), notation, from_file=True
    )
