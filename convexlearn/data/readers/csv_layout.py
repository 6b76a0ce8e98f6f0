"""Where the table is in a CSV file: its separator and its header, judged from the first rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from convexlearn.data.faults import NoRowsError
from convexlearn.data.numerals import is_number
from convexlearn.errors import DataError

# In order of preference: a comma is the likeliest to be part of a value.
_SEPARATORS = "\t;|,"
SAMPLE_ROWS = 100
_TOTAL = re.compile(rb'[\t ",;|]*((grand )?totals?|sum)[ ":]*[\t,;|]', re.IGNORECASE)


class Record(NamedTuple):
    """One row of a file, with its first and last line."""

    line: int
    last_line: int
    cells: list[str]


class Layout(NamedTuple):
    """`names` has "" for an unnamed column. `sample` holds the first rows below the header."""

    separator: str
    names: list[str]
    header: Record
    sample: list[Record]


def records(data: bytes, separator: str, source: str, skip: int = 0) -> Iterator[Record]:
    """The rows that are not empty, after `skip` lines."""
    lines = map(bytes.decode, islice(io.BytesIO(data), skip, None))
    # The extra line is a row of its own unless an open quote swallows it.
    reader = csv.reader(chain(lines, ["\0"]), delimiter=separator, skipinitialspace=True)
    line = skip + 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith("\0"):
                if cells == ["\0"]:
                    return
                raise DataError(f"{source}, line {line}: a quote is opened and never closed.")
            if any(map(str.strip, cells)):
                yield Record(line, skip + reader.line_num, cells)
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{source}, line {line}: {error}. Is a quote left open?") from None


def find_layout(data: bytes, source: str, separator: str | None, warnings: list[str]) -> Layout:
    """Find the separator, unless it is given, and the header."""
    declared = re.match(rb'"?sep=([\t -~])"?[\t ;,]*\n', data, re.IGNORECASE)
    skip = 1 if declared else 0
    separator = separator or (declared[1].decode() if declared else _find_separator(data, source))
    rows = list(islice(records(data, separator, source, skip), SAMPLE_ROWS))
    if not rows:
        raise NoRowsError(f"{source} is empty.")
    position, names = find_header(rows, source, warnings)
    header, sample = rows[position], rows[position + 1 :]
    if _has_row_names(data, len(names), sample):
        names.insert(0, "")
    return Layout(separator, names, header, sample)


def find_header(rows: list[Record], source: str, warnings: list[str]) -> tuple[int, list[str]]:
    """Its position among the first rows, and its names."""
    header = rows[position := _header_position(rows)]
    names = [cell.strip() for cell in header.cells[: _extent(header)]]
    _check_header(names, f"{source}, line {header.line}", warnings)
    if position:
        warnings.append(f"{source}: line {header.line} is the header; the text above is skipped.")
    return position, names


def named_columns(
    names: list[str], is_filled: Callable[[int], bool], source: str, warnings: list[str]
) -> list[int]:
    kept = []
    for j, name in enumerate(names):
        if name and (j, name) != (0, "Unnamed: 0"):
            kept.append(j)
        elif is_filled(j):
            warnings.append(
                f"{source}: column {j + 1} has no name and is left out. Name it to use it."
            )
    return kept


def warn_of_total(last_row: bytes, place: str, warnings: list[str]) -> None:
    if total := _TOTAL.match(last_row):
        label = total[1].decode()
        warnings.append(f"{place}: {label!r} is read as a row. Remove it if it is a summary.")


def _find_separator(data: bytes, source: str) -> str:
    """The separator that splits the most rows into the same number of cells."""

    def agreement(separator: str) -> int:
        if data.find(separator.encode(), 0, 1 << 16) < 0:
            return 0
        widths: Counter[int] = Counter()
        try:
            for row in islice(records(data, separator, source), SAMPLE_ROWS):
                widths[len(row.cells)] += 1
        except DataError:  # Reported when the file is read with the chosen separator.
            pass
        undivided = widths.pop(1, 0)
        divided = max(widths.values(), default=0)
        return divided if 2 * divided >= undivided else 0

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def _extent(row: Record) -> int:
    """The number of cells up to the last that is not empty."""
    return next(j for j in range(len(row.cells), 0, -1) if row.cells[j - 1].strip())


def _has_number(row: Record) -> bool:
    return any(is_number(cell.strip()) for cell in row.cells)


def _header_position(rows: list[Record]) -> int:
    """The first row as wide as the table. Narrower rows above it are titles."""
    extents = [_extent(row) for row in rows]
    width = max(Counter(extents).items(), key=lambda item: item[::-1])[0]
    position = next(i for i, extent in enumerate(extents) if extent >= width)
    # A wide row with numbers is more likely data under a header that is too short.
    if position and _has_number(rows[position]):
        filled = [cell.strip() for cell in rows[position].cells if cell.strip()]
        if extents[position - 1] > 1 or all(map(is_number, filled)):
            return next((i for i in range(position) if extents[i] > 1), position - 1)
    # A title with commas can be as wide as the table, but a blank line sets it apart.
    if len(rows) > position + 2:
        title, header, first = rows[position : position + 3]
        apart = header.line > title.last_line + 1 and first.line == header.last_line + 1
        if apart and not _has_number(header) and _has_number(first):
            return position + 1
    return position


def _check_header(names: list[str], place: str, warnings: list[str]) -> None:
    named = [name for name in names if name]
    if not all(map(is_number, named)):
        return
    # Counting up, as 0, 1, 2 from pandas or as years or wavelengths, they may well be names.
    values = [int(name) for name in named if name.isdecimal()]
    if len(values) < len(named) or values != sorted(set(values)):
        raise DataError(f"{place} holds numbers, not names. Add a header line above it.")
    warnings.append(f"{place} holds only numbers, and is taken as the header.")


def _has_row_names(data: bytes, n_names: int, sample: list[Record]) -> bool:
    """Whether rows start with a quoted name that the header has no cell for, as R writes them."""
    if not sample or any(_extent(row) != n_names + 1 for row in sample):
        return False
    first_line = next(islice(io.BytesIO(data), sample[0].line - 1, None))
    return first_line.startswith(b'"') and len({row.cells[0] for row in sample}) == len(sample)
