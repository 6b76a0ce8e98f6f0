"""CSV text as a table."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.data.columns import Cells, Column, TextColumn
from convexlearn.data.dialects import UNDIVIDED, Precedent, folded, notations
from convexlearn.data.faults import NoRowsError
from convexlearn.data.numerals import infer_notation
from convexlearn.data.readers.csv_layout import (
    Layout,
    find_layout,
    named_columns,
    records,
    warn_of_total,
)
from convexlearn.data.readers.footers import without_footer
from convexlearn.data.table import Table
from convexlearn.errors import DataError

# Above this many bytes, importing pyarrow costs less than it saves.
LARGE_FILE = 2_000_000
_SAMPLE_CELLS = 2_000
_TAIL_BYTES = 1 << 16


def read_csv(
    source: str,
    data: bytes,
    separator: str | None,
    decimal: str | None,
    expected: Sequence[str],
    wanted: Sequence[str] = (),
    precedent: Precedent | None = None,
) -> Table:
    first_line = data[: data.index(b"\n")].decode().strip(' "')
    if separator is None and precedent and precedent.separator:
        fits = _fits(data, source, precedent.separator, [*expected, *wanted])
        separator = precedent.separator if fits else None
    usual = separator or ","
    if [name.casefold() for name in expected] == [first_line.casefold()]:
        # It is the one column, and no title, whatever marks its cells hold.
        trained = precedent.dialect.form if precedent and precedent.dialect else ""
        is_unused = len(trained) == 1 and trained.encode() not in data
        separator = separator or (trained if is_unused else ",")
    warnings: list[str] = []
    layout = find_layout(data, source, separator, warnings)
    data, layout = without_footer(data, layout, source, warnings)
    form = layout.separator if len(layout.names) > 1 else UNDIVIDED
    cells, lines = _split(data, layout, source)
    sample = (cell.strip() for row in layout.sample for cell in row.cells)
    notation = infer_notation(islice(sample, _SAMPLE_CELLS), form or usual, decimal)

    def first_rows() -> dict[str, Sequence[str]]:
        columns = zip(*(row.cells for row in layout.sample), strict=False)
        return dict(zip(layout.names, columns, strict=False))

    notation_for = notations(notation, form, first_rows, precedent)
    kept = named_columns(
        layout.names, lambda j: any(map(str.strip, cells[j].distinct()[0])), source, warnings
    )
    last = data[-_TAIL_BYTES:].rstrip(b"\n\t ,;|").rpartition(b"\n")[2]
    warn_of_total(last, f"{source}, line {lines[-1]}", warnings)

    def load(position: int) -> Column:
        j = kept[position]
        return TextColumn(cells[j], notation_for(layout.names[j]), from_file=True)

    table = Table(source, tuple(layout.names[j] for j in kept), len(lines), load, lines=lines)
    table.warnings += warnings
    table.form = form
    return table


def _fits(data: bytes, source: str, separator: str, names: Sequence[str]) -> bool:
    """Whether training's separator finds these columns as well as the file's own would."""

    def merit(separator: str | None) -> tuple[int, bool]:
        try:
            found = find_layout(data, source, separator, []).names
        except DataError:
            return -1, False
        count = len({*map(folded, found)} & {*map(folded, names)})
        return count, bool(count) or len(found) > 1

    return merit(separator) >= merit(None)


def _split(data: bytes, layout: Layout, source: str) -> tuple[Sequence[Cells], Indices]:
    """The cells below the header by column, and the line of each row."""
    if not layout.sample:
        raise NoRowsError(f"{source} has a header but no rows.")
    if len(data) > LARGE_FILE:
        from convexlearn.data.readers.large_csv import split_regular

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
