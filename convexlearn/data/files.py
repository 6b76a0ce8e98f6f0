"""A CSV file as a table."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.data.columns import Cells, Column, TextColumn
from convexlearn.data.corpora import Format, format_of, read_corpus
from convexlearn.data.decoding import read_text
from convexlearn.data.graph_folder import is_graph_folder, read_graph_folder
from convexlearn.data.layout import Layout, find_layout, records
from convexlearn.data.numerals import infer_notation
from convexlearn.data.table import Table
from convexlearn.errors import DataError

# Above this many bytes, importing pyarrow costs less than it saves.
LARGE_FILE = 2_000_000
_SAMPLE_CELLS = 2_000
_TAIL_BYTES = 1 << 16
_TOTAL = re.compile(rb'[\t ",;|]*((grand )?totals?|sum)[ ":]*[\t,;|]', re.IGNORECASE)
_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|"}


def read_table(
    path: str | Path,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    expected: Sequence[str] = (),
    kind: Format | None = "csv",
    columns: Sequence[str] | None = None,
) -> Table:
    """Read a CSV file, plain or gzipped. Options that are not given are found from its content.
    With no `kind`, it may be annotated text instead."""
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator, separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
            raise DataError(f'data.separator must be one character such as ";", not {separator!r}.')
    if decimal not in (None, ".", ","):
        raise DataError(f'data.decimal must be "." or ",", not {decimal!r}.')
    source = os.fspath(path)
    if is_graph_folder(source):
        return read_graph_folder(source)
    warnings: list[str] = []
    data = read_text(source, encoding, warnings)
    if (kind := kind or format_of(source, data, expected)) != "csv":
        table = read_corpus(source, data, kind, columns)
        table.warnings += warnings
        return table
    first_line = data[: data.index(b"\n")].decode().strip(' "')
    if [name.casefold() for name in expected] == [first_line.casefold()]:
        # It is the one column, and no title, whatever marks its cells hold.
        separator = separator or ","
    layout = find_layout(data, source, separator, warnings)
    cells, lines = _split(data, layout, source)
    sample = (cell.strip() for row in layout.sample for cell in row.cells)
    notation = infer_notation(islice(sample, _SAMPLE_CELLS), layout.separator, decimal)

    kept = []
    for j, name in enumerate(layout.names):
        if name and (j, name) != (0, "Unnamed: 0"):
            kept.append(j)
        elif any(map(str.strip, cells[j].distinct()[0])):
            warnings.append(
                f"{source}: column {j + 1} has no name and is left out. Name it to use it."
            )

    if total := _TOTAL.match(data[-_TAIL_BYTES:].rstrip(b"\n\t ,;|").rpartition(b"\n")[2]):
        label = total[1].decode()
        warnings.append(
            f"{source}, line {lines[-1]}: {label!r} is read as a row. Remove it if it is a summary."
        )

    def load(position: int) -> Column:
        return TextColumn(cells[kept[position]], notation, from_file=True)

    table = Table(source, tuple(layout.names[j] for j in kept), len(lines), load, lines=lines)
    table.warnings += warnings
    return table


def _split(data: bytes, layout: Layout, source: str) -> tuple[Sequence[Cells], Indices]:
    """The cells below the header by column, and the line of each row."""
    if not layout.sample:
        raise DataError(f"{source} has a header but no rows.")
    if len(data) > LARGE_FILE:
        from convexlearn.data.large import split_regular

        if regular := split_regular(data, layout):
            return regular
    width = len(layout.names)
    rows, lines = [], []
    for line, _, cells in records(data, layout.separator, source, layout.header.last_line):
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            raise DataError(
                f"{source}, line {line}: the header on line {layout.header.line} has {width} "
                f"column(s), but this row has {len(cells)}. Correct or remove the line, "
                f"quote values that contain {layout.separator!r}, or set data.separator."
            )
        rows.append(cells)
        lines.append(line)
    columns = islice(zip(*rows, strict=False), width)
    return [Cells(column) for column in columns], np.array(lines, dtype=np.intp)
