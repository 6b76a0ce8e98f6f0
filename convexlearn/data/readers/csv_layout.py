"""Where the table is in a CSV file: its syntax and its header, judged from the first rows."""

import io
import re
from itertools import islice
from typing import NamedTuple

from convexlearn.data.faults import NoRowsError
from convexlearn.data.numerals import is_number
from convexlearn.data.options import UNDIVIDED, ReadOptions
from convexlearn.data.readers.headers import TableHeader, find_header
from convexlearn.data.readers.quotes import has_literal_quotes
from convexlearn.data.readers.records import SPACES, CsvRecord, CsvSyntax, first_records
from convexlearn.data.readers.separators import find_separator


class CsvLayout(NamedTuple):
    """How a CSV file is split, what its columns are called, and how many lines are above them."""

    syntax: CsvSyntax
    header: TableHeader
    lines_above: int
    is_quoting_stated: bool


def find_layout(
    data: bytes, source: str, separator: str | None, options: ReadOptions, warnings: list[str]
) -> CsvLayout:
    """Find the separator, unless it is given, the meaning of quotes, and the header."""
    declared = re.match(rb'"?sep=([\t -~])"?[\t ;,]*\n', data, re.IGNORECASE)
    skip = 1 if declared else 0
    if not separator:
        separator = declared[1].decode() if declared else find_separator(data, options)
    stated = _stated_quotes(separator, options)
    quotes = not has_literal_quotes(data, separator) if stated is None else stated
    syntax = CsvSyntax(separator, quotes)
    rows = first_records(data, syntax, source, skip)
    if not rows:
        raise NoRowsError(f"{source} is empty.")
    if separator == SPACES and rows[0].cells[0] == "#" and len(rows[0].cells) > len(rows[-1].cells):
        rows[0] = rows[0]._replace(cells=rows[0].cells[1:])
    # With row names, the header must be moved over its columns before it is compared with them.
    is_data_below = len(rows) > 1 and any(is_number(cell.strip()) for cell in rows[1].cells[1:])
    if is_data_below and rows[0].extent > 1 and _has_row_names(data, syntax, rows[0], rows[1:]):
        rows[0] = rows[0]._replace(cells=["", *rows[0].cells])
    header = find_header(rows, source, options, warnings)
    if header.row is None:
        return CsvLayout(syntax, header, skip, stated is not None)
    lines_above = header.row.last_line
    if _has_row_names(data, syntax, header.row, header.sample):
        header = header._replace(names=["", *header.names])
    return CsvLayout(syntax, header, lines_above, stated is not None)


def _stated_quotes(separator: str, options: ReadOptions) -> bool | None:
    """Return `data.quotes`: this file's own, or training's if the two have one separator."""
    training_file = options.training_file
    if options.quotes is not None or training_file is None:
        return options.quotes
    is_alike = training_file.dialect is None or training_file.dialect.form in (separator, UNDIVIDED)
    return training_file.quotes if is_alike else None


def _has_row_names(
    data: bytes, syntax: CsvSyntax, header: CsvRecord, sample: list[CsvRecord]
) -> bool:
    """Return whether rows start with a name that the header has no cell for, as R writes them."""
    if not sample or any(row.extent != header.extent + 1 for row in sample):
        return False
    if len({row.cells[0] for row in sample}) < len(sample):
        return False
    if syntax.separator == SPACES and header.extent > 1:
        return True
    return next(islice(io.BytesIO(data), sample[0].line - 1, None)).startswith(b'"')
