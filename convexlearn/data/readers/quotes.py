"""Telling quotes that enclose a cell from those that are part of its text.

A cell that merely starts with a quote would swallow the rows below it, up to the next quote.
"""

import re
from collections.abc import Sequence

from convexlearn.data.readers.profiles import VALUE_KINDS, ColumnProfile, kind_of
from convexlearn.data.readers.records import SAMPLE_ROWS, CsvRecord
from convexlearn.errors import DataError


def is_well_quoted(text: bytes, separator: str) -> bool:
    """Return whether every cell that starts with a quote ends with the one that closes it."""
    ends = re.escape(separator.encode()) + rb"\n"
    quoted = rb' *"[^"]*+(?:""[^"]*+)*+" *'
    plain = rb'(?! *")[^%b]*+' % ends
    return bool(re.fullmatch(rb"(?:(?:%b|%b)[%b])*+" % (quoted, plain, ends), text))


def has_literal_quotes(data: bytes, separator: str) -> bool:
    """Return whether these are tab-separated values with no quoting, as many programs write."""
    if separator != "\t" or b'"' not in data:
        return False
    has_quoted_header = re.match(rb'(?:"[^"\n]*"[\t\n])++(?<=\n)', data)
    return not has_quoted_header and not is_well_quoted(data, separator)


def check_quotes(data: bytes, rows: Sequence[CsvRecord], separator: str, source: str) -> None:
    """Refuse a cell of several lines that may be rows between two stray quotes."""
    spanning = [row for row in rows if row.last_line > row.line]
    if not spanning:
        return
    lines = data.split(b"\n")
    width = len(spanning[0].cells)
    sample = [row.cells for row in rows[:SAMPLE_ROWS] if len(row.cells) == width]
    profiles = [ColumnProfile(column) for column in zip(*sample, strict=True)]
    for row in spanning:
        row_lines = lines[row.line - 1 : row.last_line]
        is_sound = is_well_quoted(b"\n".join(row_lines) + b"\n", separator)
        if not is_sound or _are_rows(row, row_lines, separator, profiles):
            raise DataError(
                f"{source}, line {row.line}: a quote makes one cell of the text up to line "
                f"{row.last_line}, but those lines look like rows of their own. If it is one cell, "
                "set data.quotes to true. If the quote is part of the text, remove it, or set "
                "data.quotes to false."
            )


def _are_rows(
    row: CsvRecord, lines: list[bytes], separator: str, profiles: list[ColumnProfile]
) -> bool:
    """Return whether each line has the table's columns, with cells that belong in them."""
    width = len(profiles)
    split = [line.decode().split(separator) for line in lines if line.strip()]
    if width < 2 or len(row.cells) != width or any(len(cells) < width for cells in split):
        return False
    opened = next((j for j, cell in enumerate(row.cells) if "\n" in cell), 0)
    other_profiles = profiles[:opened] + profiles[opened + 1 :]
    is_confirmed = False
    for cells in split:
        # Any further separators are taken to be in the text that has the quote.
        after = cells[len(cells) - (width - opened - 1) :]
        others = zip(cells[:opened] + after, other_profiles, strict=True)
        fits = [_fits(cell.strip(' "'), profile) for cell, profile in others]
        if False in fits:
            return False
        is_swallowed = cells is not split[-1 if opened == 0 else 0]
        is_confirmed = is_confirmed or (is_swallowed and True in fits)
    # Text often has commas and spaces, but seldom tabs, and seldom as many in three lines.
    is_regular = all(len(cells) == width for cells in split)
    return is_confirmed or (is_regular and (separator == "\t" or len(split) > 2))


def _fits(cell: str, profile: ColumnProfile) -> bool | None:
    """Return whether the cell belongs in the column, or None if nothing shows it."""
    kind = kind_of(cell)
    if kind == "missing":
        return None
    if profile.kind in VALUE_KINDS:
        return kind == profile.kind
    return True if profile.counts[cell] > 1 else None
