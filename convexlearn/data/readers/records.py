"""Splitting CSV text into rows of cells, with the standard library's reader."""

import csv
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import NamedTuple

from convexlearn.errors import DataError

# This separator stands for any run of spaces and tabs.
SPACES = " "
SAMPLE_ROWS = 100
QUOTES_REMEDY = "If the file's quotes are part of its text, set data.quotes to false."

_LONGEST_CELL = 2**31 - 1
_limit_lock = threading.Lock()


class CsvSyntax(NamedTuple):
    """What parts the cells, and whether double quotes may enclose one."""

    separator: str
    quotes: bool = True


class CsvRecord(NamedTuple):
    """One row of a file, with its first and last line."""

    line: int
    last_line: int
    cells: list[str]

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells))

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not empty."""
        return next((j for j in range(len(self.cells), 0, -1) if self.cells[j - 1].strip()), 0)


class UnclosedQuoteError(DataError):
    """A quote that swallows the rest of the file."""

    def __init__(self, message: str, above: list[CsvRecord] | None = None) -> None:
        super().__init__(message)
        self.above = above or []


def first_records(data: bytes, syntax: CsvSyntax, source: str, skip: int = 0) -> list[CsvRecord]:
    """Return the first rows that are not empty, after `skip` lines."""
    records: list[CsvRecord] = []
    with _cells_of_any_length():
        try:
            filled = (row for row in _records(data, syntax, source, skip) if not row.is_empty)
            records.extend(islice(filled, SAMPLE_ROWS))
        except UnclosedQuoteError as error:
            raise UnclosedQuoteError(str(error), records) from None
    return records


def all_records(data: bytes, syntax: CsvSyntax, source: str, skip: int = 0) -> list[CsvRecord]:
    """Return every row after `skip` lines, the empty ones too."""
    with _cells_of_any_length():
        return list(_records(data, syntax, source, skip))


def _records(data: bytes, syntax: CsvSyntax, source: str, skip: int) -> Iterator[CsvRecord]:
    lines: Iterator[str] = map(bytes.decode, islice(io.BytesIO(data), skip, None))
    if syntax.separator == SPACES:
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    # The extra line is a row of its own unless an open quote swallows it.
    reader = csv.reader(
        chain(lines, ["\0"]),
        delimiter=syntax.separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if syntax.quotes else csv.QUOTE_NONE,
    )
    line = skip + 1
    for cells in reader:
        if cells and cells[-1].endswith("\0"):
            if cells == ["\0"]:
                return
            raise UnclosedQuoteError(
                f"{source}, line {line}: a quote is opened and never closed. {QUOTES_REMEDY}"
            )
        last_line = skip + reader.line_num
        yield CsvRecord(line, last_line, cells)
        line = last_line + 1


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    """Lift the csv module's limit on a cell, which is the whole process's, and put it back."""
    with _limit_lock:
        before = csv.field_size_limit(_LONGEST_CELL)
        try:
            yield
        finally:
            csv.field_size_limit(before)
