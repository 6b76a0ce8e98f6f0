"""A file of any format as a table."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from convexlearn.data.dialects import Precedent
from convexlearn.data.formats import BINARY, CORPORA, Format, binary_format, text_format
from convexlearn.data.memory import from_memory
from convexlearn.data.parts import part_files
from convexlearn.data.readers.corpora import format_of, read_corpus
from convexlearn.data.readers.csv_files import read_csv
from convexlearn.data.readers.decoding import as_text, fitting_encoding, read_bytes
from convexlearn.data.readers.graph_folder import is_graph_folder, read_graph_folder
from convexlearn.data.table import Table
from convexlearn.errors import DataError

_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "bar": "|"}


def as_table(data: Any, source: str = "X") -> Table:
    """A table from a path, or from data in memory."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        return read_table(os.fspath(data))
    return from_memory(data, source)


def read_table(path: str | Path, **how: Any) -> Table:
    """A file, or the parts that a folder or a glob stands for, joined. See `read_file`."""
    if (files := part_files(path)) is None:
        return read_file(path, **how)
    from convexlearn.data.joining import read_parts

    return read_parts(os.fspath(path), files, partial(read_file, **how))


def read_file(
    path: str | Path,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    expected: Sequence[str] = (),
    kind: Format | Literal["table"] | None = "table",
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    wanted: Sequence[str] = (),
    precedent: Precedent | None = None,
    needs_kind: bool = True,
    needs_sheet: bool = True,
) -> Table:
    """Read a file, plain or gzipped. Options that are not given are found from its content. With
    no `kind`, it may be annotated text as well as a table.

    It must have the `expected` columns, and the `wanted` ones help to choose a sheet. The
    `precedent` is used where it fits, and so are a `kind` and a `sheet` that it does not need.
    """
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator, separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
            raise DataError(f'data.separator must be one character such as ";", not {separator!r}.')
    if precedent and precedent.separator:
        trained = precedent.separator
        precedent = precedent._replace(separator=_SEPARATOR_NAMES.get(trained, trained))
    if decimal not in (None, ".", ","):
        raise DataError(f'data.decimal must be "." or ",", not {decimal!r}.')
    source = os.fspath(path)
    if is_graph_folder(source):
        return read_graph_folder(source)
    data, is_stated = read_bytes(source), needs_kind and kind not in (None, "table")
    found = binary_format(data)
    if is_stated and found != kind and (found or kind in BINARY):
        what = f"is {BINARY[found]}" if found else f"is not {BINARY[kind or '']}"
        raise DataError(f"{source} {what}, but data.format is {kind}. Correct or remove that key.")
    if found == "xlsx":
        from convexlearn.data.readers.workbooks import read_workbook

        return read_workbook(
            source, data, sheet, needs_sheet, decimal, [*expected, *wanted], precedent
        )
    if found == "parquet":
        from convexlearn.data.readers.parquet import read_parquet

        return read_parquet(source, data)
    if found == "npz":
        from convexlearn.data.readers.npz import read_npz

        return read_npz(source, data)

    warnings: list[str] = []
    if not encoding and precedent and precedent.encoding:
        encoding = fitting_encoding(data, precedent.encoding)
    data = as_text(data, source, encoding, warnings)
    if not is_stated:
        usual = kind if kind in CORPORA else "csv" if kind else None
        kind = text_format(source, data) or usual or format_of(source, data, expected)
    if kind == "csv":
        table = read_csv(source, data, separator, decimal, expected, wanted, precedent)
    elif kind == "jsonl":
        from convexlearn.data.readers.json_lines import read_json_lines

        table = read_json_lines(source, data, decimal, precedent)
    elif kind == "libsvm":
        from convexlearn.data.readers.libsvm import read_libsvm

        table = read_libsvm(source, data)
    else:
        table = read_corpus(source, data, str(kind), columns)
    table.warnings[:0] = warnings
    return table
