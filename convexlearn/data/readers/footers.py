"""Remarks below a table, such as its source."""

import re
from collections.abc import Sequence
from itertools import pairwise

from convexlearn.data.date_spellings import parse_date
from convexlearn.data.numerals import is_number
from convexlearn.data.readers.csv_layout import CsvLayout
from convexlearn.data.readers.records import CsvRecord, UnclosedQuoteError, all_records

MOST_FOOTER_LINES = 30
_PROSE = re.compile(r"[^\W\d]{2}[.,]?[ :]")
_LABEL = re.compile(r"((data )?sources?|(foot)?notes?|quelle|fuente|fonte) ?:|©", re.IGNORECASE)


def footer_line(last: Sequence[CsvRecord], sample: Sequence[CsvRecord], width: int) -> int | None:
    """Return the line at which remarks begin among the `last` rows, if they do.

    Remarks follow an empty line, and have no data below them.
    """
    first_line = None
    for above, row in reversed(list(pairwise(last))):
        if not _is_remark(row, sample, width):
            break
        if row.line > above.last_line + 1 and row.line > sample[0].line:
            first_line = row.line
    return first_line


def _is_remark(row: CsvRecord, sample: Sequence[CsvRecord], width: int) -> bool:
    """Return whether a row is prose that does not belong among the `sample` of the table's rows."""
    first = row.cells[0].strip()
    if not (_PROSE.search(first) or _LABEL.match(first)) or parse_date(first):
        return False
    is_alone = not any(map(str.strip, row.cells[1:]))
    if len(row.cells) < width and is_alone:
        return True
    # It could be a row with gaps, or one that was cut short, unless the first column rules it out.
    above = [each.cells[0].strip() for each in sample if each.line < row.line]
    values = sum(bool(is_number(text) or parse_date(text)) for text in above)
    is_labelled = bool(_LABEL.match(first)) and not _LABEL.match(sample[0].cells[0].strip())
    if len(row.cells) != width or (is_alone and width > 1):
        return is_labelled or 2 * values > len(above)
    return is_labelled and 2 * values > len(above)


def footer_warning(source: str, line: int) -> str:
    """Return the warning that the text from this line on is skipped."""
    return f"{source}: the text from line {line} on is below the table, and is skipped."


def without_footer(
    data: bytes, layout: CsvLayout, source: str, warnings: list[str]
) -> tuple[bytes, CsvLayout]:
    """Return CSV text and its layout without any remarks. Only the end is looked at."""
    lines = data[-(1 << 16) :].split(b"\n")[1:-1][-MOST_FOOTER_LINES:]
    sample = layout.header.sample
    if not sample or all(line.strip(b' \t",;|') for line in lines):
        return data, layout
    start = data.count(b"\n") - len(lines) + 1
    last: list[CsvRecord] = []
    for number, line in enumerate(lines, start):
        if line.count(b'"') % 2:  # Part of a cell of several lines, so no remark.
            last.append(CsvRecord(number, number, [""]))
            continue
        try:
            (row,) = all_records(line + b"\n", layout.syntax, source)
        except UnclosedQuoteError:
            row = CsvRecord(number, number, [line.decode()])
        if not row.is_empty:
            last.append(CsvRecord(number, number, row.cells))
    footer = footer_line(last, sample, len(layout.header.names))
    if footer is None:
        return data, layout
    warnings.append(footer_warning(source, footer))
    size = sum(len(line) + 1 for line in lines[footer - start :])
    header = layout.header._replace(sample=[row for row in sample if row.line < footer])
    return data[:-size], layout._replace(header=header)
