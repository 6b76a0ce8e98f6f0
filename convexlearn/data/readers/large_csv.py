"""Splitting a large CSV file with pyarrow. Anything irregular is left to the plain reader."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data.columns import TextCells
from convexlearn.data.readers.csv_layout import CsvLayout
from convexlearn.data.readers.records import SPACES


class ArrowCells(TextCells):
    """The text of one column, without a Python object for each cell."""

    def __init__(self, column: Any) -> None:
        self._column = column

    def distinct(self) -> tuple[list[str], Indices]:
        encoded = self._column.dictionary_encode().combine_chunks()
        return encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices).astype(np.intp)

    def at(self, row: int) -> str:
        return str(self._column[row].as_py())

    def may_contain(self, word: str) -> bool:
        return bool(pc.any(pc.match_substring(pc.ascii_lower(self._column), word)).as_py())

    def floats(self, mark: str) -> Array | None:
        # Failing on a whole column is slow, so a few rows go first.
        return None if _floats(self._column[:20], mark) is None else _floats(self._column, mark)


def _floats(column: Any, mark: str) -> Array | None:
    if mark == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    try:
        chunks = pc.ascii_trim_whitespace(column).cast(pa.float64()).chunks
    except pa.ArrowInvalid:
        return None
    # Unlike to_numpy, from_dlpack does not import pandas.
    return np.concatenate([np.from_dlpack(chunk) for chunk in chunks if len(chunk)])


def split_regular(
    data: bytes, layout: CsvLayout, skips_empty: bool = True
) -> tuple[list[ArrowCells], Indices] | None:
    """Return the columns and each row's line, or None if the file is irregular.

    In a regular file, every row is one line with the same number of cells. Unless it `skips_empty`
    rows, there must be none.
    """
    first = layout.header.sample[0]
    width = len(layout.header.names)
    separator, quotes = layout.syntax
    if len(first.cells) < width or separator == SPACES:
        return None
    if quotes and _has_padded_quotes(data, separator):
        return None
    if not skips_empty and first.line > layout.lines_above + 1:
        return None
    start = 0
    for _ in range(first.line - 1):
        start = data.index(b"\n", start) + 1
    names = [str(j) for j in range(len(first.cells))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(1 << 22, 2048 * width)),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quotes else False,
                ignore_empty_lines=False,
                newlines_in_values=quotes and b'"' in data,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != data.count(b"\n", start):
        return None
    if any(_filled(column).any() for column in table.columns[width:]):
        return None
    if "\n" in table.columns[-1][-1].as_py():  # An open quote.
        return None
    if _may_repeat_header(table, layout):
        return None
    filled = np.zeros(table.num_rows, dtype=bool)
    for column in table.columns:
        filled |= _filled(column)
        if filled.all():
            break
    if not skips_empty and not filled.all():
        return None
    rows = np.flatnonzero(filled)
    if rows[-1] >= len(rows):
        table = table.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))
    return [ArrowCells(column[: len(rows)]) for column in table.columns[:width]], rows + first.line


def _has_padded_quotes(data: bytes, separator: str) -> bool:
    """Return whether a cell has spaces before its quote, which pyarrow does not skip."""
    padded_quote = rb"[\n" + re.escape(separator.encode()) + rb'] +"'
    return b'"' in data and b' "' in data and bool(re.search(padded_quote, data))


def _may_repeat_header(table: Any, layout: CsvLayout) -> bool:
    row = layout.header.row
    if row is None or len(layout.header.names) < 2 or row.extent > table.num_columns:
        return False
    last = row.extent - 1
    name = row.cells[last].strip()
    return bool(pc.any(pc.match_like(table.column(last), _as_pattern(name))).as_py())


def _as_pattern(text: str) -> str:
    """Return the LIKE pattern for just this text. Comparing with a scalar would import pandas."""
    return re.sub(r"[%_\\]", r"\\\g<0>", text)


def _filled(column: Any) -> Mask:
    lengths = pc.binary_length(pc.utf8_trim_whitespace(column)).combine_chunks()
    return np.from_dlpack(lengths) > 0
