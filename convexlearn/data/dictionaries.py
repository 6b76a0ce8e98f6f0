"""Columns as a dictionary of their values and a code for each row.

A frame's categories come in this form, and text is brought into it in one pass. Every typing rule
then looks at each value once, however many rows have it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexlearn.data.columns import TextCells, factorised

# Fewer rows than this are read faster as Python objects than through pyarrow.
_LEAST_ARROW_ROWS = 1000


class Dictionary(NamedTuple):
    """Row i holds `values[codes[i]]`. Some row holds each value, and None stands for a gap."""

    values: list[Any]
    codes: NDArray[np.integer[Any]]

    def first_row(self, code: int) -> int:
        """Return the first row that holds this value."""
        return int(np.argmax(self.codes == code))


class CodedCells(TextCells):
    """The text of one column, as a code for each row. Some row has each of the texts."""

    def __init__(self, texts: Sequence[str], codes: NDArray[np.integer[Any]]) -> None:
        self._distinct, positions = factorised(texts)
        self._codes = codes if len(self._distinct) == len(texts) else positions.take(codes)

    def distinct(self) -> tuple[list[str], Any]:
        return self._distinct, self._codes

    def at(self, row: int) -> str:
        return str(self._distinct[self._codes[row]])

    def may_contain(self, word: str) -> bool:
        return TextCells(self._distinct).may_contain(word)


def series_dictionary(series: Any) -> Dictionary | None:
    """Return a Narwhals series of categories or text as codes, or None if it holds objects."""
    native = series.to_native()
    if series.implementation.is_pandas():
        if native.dtype.name == "category":
            categories = native.array.categories
            used, codes = _used(native.array.codes, len(categories))
            return _with_gap(categories.take(used[used >= 0]).tolist(), used, codes)
        if getattr(native.dtype, "storage", None) != "pyarrow":
            return None
    if len(series) < _LEAST_ARROW_ROWS:
        return None
    return _arrow_dictionary(native if series.implementation.is_pyarrow() else series.to_arrow())


def _arrow_dictionary(column: Any) -> Dictionary | None:
    """Return an Arrow column of categories or plain text as codes, and None for any other."""
    import pyarrow as pa

    column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = column.dictionary_encode()
    if not pa.types.is_dictionary(column.type):
        return None
    values: list[Any] = []
    parts = []
    latest = None
    first = 0
    for chunk in filter(len, column.chunks):
        if latest is None or not chunk.dictionary.equals(latest):
            latest = chunk.dictionary
            first = len(values)
            values += latest.to_pylist()
        indices = chunk.indices.cast(pa.int32())
        # Unlike to_numpy, from_dlpack does not import pandas.
        indices = indices.fill_null(-1 - first) if indices.null_count else indices
        parts.append(np.from_dlpack(indices) + first)
    used, codes = _used(np.concatenate(parts), len(values))
    return _with_gap([values[j] for j in used[used >= 0].tolist()], used, codes)


def _used(codes: NDArray[Any], count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the codes that occur, in order, and each row's position among them.

    The codes are below `count`, and −1 is a gap, which comes last.
    """
    occurs = np.zeros(count + 1, bool)
    occurs[codes] = True
    used = np.flatnonzero(occurs)
    if len(used) == count and not occurs[-1]:
        return used, codes
    positions = np.zeros(count + 1, np.min_scalar_type(-len(used)))
    positions[used] = np.arange(len(used))
    used[used == count] = -1
    return used, positions.take(codes)


def _with_gap(values: list[Any], used: NDArray[Any], codes: NDArray[Any]) -> Dictionary:
    """Return the dictionary of these values, followed by None if some row has a gap."""
    return Dictionary([*values, None] if used[-1] < 0 else values, codes)


def text_dictionary(values: list[Any]) -> Dictionary | None:
    """Return Python objects as codes if all are text or gaps, and otherwise None.

    Other objects may be equal and yet be spelt differently, as 1 and True are.
    """
    if not isinstance(next((value for value in values if not _is_gap(value)), None), str):
        return None
    try:
        distinct, codes = factorised(values)
    except TypeError:  # Such as a list, which has no hash.
        return None
    is_text = all(isinstance(value, str) or _is_gap(value) for value in distinct)
    return Dictionary(distinct, codes) if is_text else None


def _is_gap(value: Any) -> bool:
    if isinstance(value, float):
        return value != value
    return value is None or type(value).__name__ == "NAType"
