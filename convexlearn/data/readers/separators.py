"""Which separator a CSV file has, judged from its first rows."""

from collections import Counter

from convexlearn.data.numerals import is_number
from convexlearn.data.options import ReadOptions, folded
from convexlearn.data.readers.records import (
    SPACES,
    CsvRecord,
    CsvSyntax,
    UnclosedQuoteError,
    first_records,
)

# In order of preference: a comma is the likeliest to be part of a value.
_SEPARATORS = "\t;|,"
_HEAD_BYTES = 1 << 16


def find_separator(data: bytes, options: ReadOptions) -> str:
    """Return the separator that splits the most rows into the same number of cells."""
    scores = {separator: _agreement(data, separator, options) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__) if any(scores.values()) else None
    if _is_spaced(data, best, options):
        return SPACES
    return best or ","


def _first_rows(data: bytes, separator: str, quotes: bool) -> list[CsvRecord]:
    try:
        return first_records(data, CsvSyntax(separator, quotes), "")
    except UnclosedQuoteError as error:  # Reported when the file is read with its own separator.
        return error.above


def _agreement(data: bytes, separator: str, options: ReadOptions) -> int:
    """Return how many of the first rows have the commonest width above one, or 0 if too few do."""
    if data.find(separator.encode(), 0, _HEAD_BYTES) < 0:
        return 0
    widths: Counter[int] = Counter()
    for row in _first_rows(data, separator, options.quotes is not False):
        # The rows that a stray quote swallows must not count against the file's own separator.
        spanned = row.last_line - row.line
        swallowed = sum(cell.count(separator) for cell in row.cells if "\n" in cell)
        is_rows = separator == "\t" and swallowed >= spanned
        widths[len(row.cells)] += 1 + spanned if is_rows else 1
    undivided = widths.pop(1, 0)
    divided = max(widths.values(), default=0)
    return divided if 2 * divided >= undivided else 0


def _is_spaced(data: bytes, rival: str | None, options: ReadOptions) -> bool:
    """Return whether runs of spaces part the columns, and are not just within cells of text."""
    first_line = data[:_HEAD_BYTES].lstrip().partition(b"\n")[0]
    if rival is not None and rival.encode() in first_line:
        n_named = len(options.columns or ())
        # Some files have spaces between their numbers, and a tab before a last column of text.
        if rival != "\t" or first_line.count(b"\t") + 1 >= n_named:
            return False
    rows = _first_rows(data, SPACES, options.quotes is not False)
    if not rows:
        return False
    width, count = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0]
    if width < 2:
        return False
    names = set(map(folded, [*options.expected, *options.wanted]))
    # A header may be one short, over row names, or begin with the # that numpy puts there.
    if abs(len(rows[0].cells) - width) == 1 and (len(rows[0].cells) > 1 or rival is None):
        count += 1
    if rival is not None:
        return count == len(rows)
    if 2 * count <= len(rows):
        return False
    if options.columns is not None and len(options.columns) == width:
        return True
    if any(len(row.cells) > 1 and names & set(map(folded, row.cells)) for row in rows[:5]):
        return True
    has_numbers = any(is_number(cell) for cell in rows[-1].cells)
    return has_numbers and (len(rows[0].cells) > 1 or not _has_number(rows[1]))


def _has_number(row: CsvRecord) -> bool:
    return any(map(is_number, row.cells))
