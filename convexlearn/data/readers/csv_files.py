"""CSV text as a table."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.data.columns import Column, TextCells, TextColumn
from convexlearn.data.faults import NoRowsError
from convexlearn.data.numerals import infer_notation
from convexlearn.data.options import UNDIVIDED, ReadOptions, folded, rows_that_count
from convexlearn.data.readers.csv_layout import CsvLayout, find_layout
from convexlearn.data.readers.footers import without_footer
from convexlearn.data.readers.headers import named_columns, repeated_header
from convexlearn.data.readers.later_files import column_notations
from convexlearn.data.readers.quotes import check_quotes
from convexlearn.data.readers.records import QUOTES_REMEDY, CsvRecord, all_records
from convexlearn.data.table import Table
from convexlearn.errors import DataError

# Above this many bytes, importing pyarrow costs less than it saves.
LARGE_FILE = 2_000_000
_SAMPLE_CELLS = 2_000


class _Body(NamedTuple):
    """The cells below the header by column, and the line of each row."""

    cells: Sequence[TextCells]
    lines: Indices


def read_csv(source: str, data: bytes, options: ReadOptions) -> Table:
    """Return the table in this text, whose separator may be any."""
    separator = _known_separator(data, source, options)
    warnings: list[str] = []
    layout = find_layout(data, source, separator, options, warnings)
    whole_size = len(data)
    data, layout = without_footer(data, layout, source, warnings)
    if len(data) < whole_size and options.empty_rows == "all":
        options = replace(options, empty_rows="inner")  # The last ones set the footer apart.
    cells, lines = _split(data, layout, source, options, warnings)

    names = layout.header.names
    sample = [row.cells for row in layout.header.sample]
    form = layout.syntax.separator if len(names) > 1 else UNDIVIDED
    trimmed = islice((cell.strip() for row in sample for cell in row), _SAMPLE_CELLS)
    notation = infer_notation(trimmed, form or separator or ",", options.decimal)

    def first_rows() -> dict[str, Sequence[str]]:
        return dict(zip(names, zip(*sample, strict=False), strict=False))

    def is_filled(j: int) -> bool:
        return any(map(str.strip, cells[j].distinct()[0]))

    notation_for = column_notations(notation, form, first_rows, options.training_file)
    kept = named_columns(names, is_filled, source, warnings)

    def load(position: int) -> Column:
        j = kept[position]
        return TextColumn(cells[j], notation_for(names[j]), from_file=True)

    kept_names = tuple(names[j] for j in kept)
    is_positional = layout.header.is_positional
    table = Table(source, kept_names, len(lines), load, lines=lines, positional=is_positional)
    table.warnings += warnings
    table.form = form
    table.is_headerless = layout.header.row is None
    return table


def _known_separator(data: bytes, source: str, options: ReadOptions) -> str | None:
    """Return the separator that is stated, or that training's file settles; else None."""
    if options.separator is not None:
        return options.separator
    training_file = options.training_file
    if (
        training_file
        and training_file.separator
        and _fits(data, source, training_file.separator, options)
    ):
        return training_file.separator
    first_line = data[: data.index(b"\n")].decode().strip(' "')
    is_one_column = list(map(folded, options.expected)) == [folded(first_line)]
    if not is_one_column:
        return None
    # It is the one column, and no title, whatever marks its cells hold.
    trained = training_file.dialect.form if training_file and training_file.dialect else ""
    return trained if len(trained) == 1 and trained.encode() not in data else ","


def _fits(data: bytes, source: str, separator: str, options: ReadOptions) -> bool:
    """Return whether training's separator finds the columns as well as the file's own would."""
    names = {*map(folded, options.expected), *map(folded, options.wanted)}

    def score(separator: str | None) -> tuple[int, bool]:
        try:
            header_names = find_layout(data, source, separator, options, []).header.names
        except DataError:
            return -1, False
        count = len(names.intersection(map(folded, header_names)))
        return count, bool(count) or len(header_names) > 1

    return score(separator) >= score(None)


def _split(
    data: bytes, layout: CsvLayout, source: str, options: ReadOptions, warnings: list[str]
) -> _Body:
    """Return the cells below the header. A large and regular file is split by pyarrow."""
    header = layout.header
    if len(data) > LARGE_FILE and header.sample:
        from convexlearn.data.readers.large_csv import split_regular

        if regular := split_regular(data, layout, skips_empty=options.empty_rows == "none"):
            return _Body(*regular)
    width = len(header.names)
    rows = all_records(data, layout.syntax, source, layout.lines_above)
    if not layout.is_quoting_stated:
        check_quotes(data, rows, layout.syntax.separator, source)
    if repeats := {row.line for row in rows if header.is_repeated_in(row)}:
        warnings.append(repeated_header(source, min(repeats)))
        rows = [row for row in rows if row.line not in repeats]
    rows = _without_spacing(rows, width, options)
    if not rows:
        raise NoRowsError(f"{source} has a header but no rows.")
    for row in rows:
        if len(row.cells) != width and (len(row.cells) < width or row.extent > width):
            raise _wrong_width(row, layout, source)
    columns = islice(zip(*(row.cells for row in rows), strict=False), width)
    lines = np.array([row.line for row in rows], dtype=np.intp)
    return _Body([TextCells(column) for column in columns], lines)


def _without_spacing(rows: list[CsvRecord], width: int, options: ReadOptions) -> list[CsvRecord]:
    """Return the rows that count.

    A line that lacks even the separators is never one, but a file of one column has none to lack.
    """
    if options.empty_rows == "none":
        return [row for row in rows if not row.is_empty]
    while rows and not rows[-1].cells:
        rows = rows[:-1]
    if width == 1 and not _is_double_spaced(rows):
        rows = [row._replace(cells=row.cells or [""]) for row in rows]
    rows = [row for row in rows if len(row.cells) >= width or not row.is_empty]
    kept = rows_that_count([row.is_empty for row in rows], options.empty_rows)
    return [rows[i] for i in kept]


def _is_double_spaced(rows: list[CsvRecord]) -> bool:
    """Return whether an empty line is above every row, as where line ends were converted twice."""
    has_gaps_above = not any(row.cells for row in rows[::2])
    return len(rows) > 2 and has_gaps_above and all(row.cells for row in rows[1::2])


def _wrong_width(row: CsvRecord, layout: CsvLayout, source: str) -> DataError:
    header = layout.header
    names = "the table" if header.row is None else f"the header on line {header.row.line}"
    separator = layout.syntax.separator
    message = (
        f"{source}, line {row.line}: {names} has {len(header.names)} column(s), but this row has "
        f"{len(row.cells)}. Correct or remove the line, quote values that contain {separator!r}, "
        "or set data.separator."
    )
    if layout.syntax.quotes and any(separator in cell for cell in row.cells):
        message += f" {QUOTES_REMEDY}"
    return DataError(message)
