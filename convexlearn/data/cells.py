"""Columns from files whose every cell has a type of its own: workbooks and JSON."""

import datetime
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from convexlearn.data.columns import Cells, Column, NumberColumn, TextColumn
from convexlearn.data.faults import Fault
from convexlearn.data.numerals import infer_notation

_SAMPLE_CELLS = 2_000


def cell_text(value: Any, mark: str = ".") -> str:
    """As a CSV file would hold it."""
    if isinstance(value, datetime.timedelta):
        value = value / datetime.timedelta(days=1)
    if isinstance(value, float):
        whole = value.is_integer() and abs(value) < 1e16
        return str(int(value)) if whole else repr(value).replace(".", mark)
    return "" if value is None else str(value)


def column_of(values: Sequence[Any], decimal: str | None) -> Column:
    """Text follows the rules of CSV, and `decimal` is for that alone. None is an empty cell."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds & {list, dict}:
        row = next(i for i, value in enumerate(values) if isinstance(value, list | dict))
        raise Fault(row, "a list cannot be used. Give each of its values a key of its own.")
    if kinds <= {float, int} and all(abs(value) < 2**53 for value in values if type(value) is int):
        numbers = np.array(values, np.float64)
        missing = np.isnan(numbers)
        numbers[missing] = 0
        is_whole = np.abs(numbers).max() < 2**53 and (numbers == np.rint(numbers)).all()
        return NumberColumn(numbers.astype(np.int64) if is_whole else numbers, missing)
    written = (value.strip() for value in values if isinstance(value, str))
    notation = infer_notation(islice(written, _SAMPLE_CELLS), "\t", decimal)
    mark = decimal or notation.point or "."
    return TextColumn(Cells([cell_text(value, mark) for value in values]), notation, from_file=True)
