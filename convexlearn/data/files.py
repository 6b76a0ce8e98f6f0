"""A file of any format as a table."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from convexlearn.data.faults import NoRowsError, read_as
from convexlearn.data.options import ReadOptions
from convexlearn.data.parts import part_files
from convexlearn.data.paths import FilePiece
from convexlearn.data.readers.corpora import format_of, read_corpus
from convexlearn.data.readers.csv_files import read_csv
from convexlearn.data.readers.file_content import as_text, read_bytes
from convexlearn.data.readers.formats import (
    BINARY,
    CORPORA,
    binary_format,
    is_zipped_table,
    text_format,
)
from convexlearn.data.readers.graph_folder import is_graph_folder, read_graph_folder
from convexlearn.data.table import Table
from convexlearn.errors import DataError

_SEPARATOR_NAMES = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "bar": "|",
    "space": " ",
}


def read_table(path: str | Path | FilePiece, **how: Any) -> Table:
    """Return a file, a piece of one, or the parts that a folder or a glob stands for, as a table.

    The keywords are the fields of `ReadOptions`.
    """
    if isinstance(path, FilePiece):
        from convexlearn.data.pieces import read_piece

        return read_piece(path, partial(read_table, **how))
    read = partial(read_file, options=_checked(ReadOptions(**how)))
    files = part_files(path)
    if files is None:
        return read(os.fspath(path))
    from convexlearn.data.joined_table import read_parts

    return read_parts(os.fspath(path), files, read)


def _checked(options: ReadOptions) -> ReadOptions:
    """Return the options with each separator as its character."""
    if options.decimal not in (None, ".", ","):
        raise DataError(f'data.decimal must be "." or ",", not {options.decimal!r}.')
    if options.separator is not None:
        separator = _SEPARATOR_NAMES.get(options.separator, options.separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
            raise DataError(f'data.separator must be one character such as ";", not {separator!r}.')
        options = replace(options, separator=separator)
    if (training_file := options.training_file) and training_file.separator:
        trained = _SEPARATOR_NAMES.get(training_file.separator, training_file.separator)
        options = replace(options, training_file=training_file._replace(separator=trained))
    return options


def read_file(source: str, options: ReadOptions) -> Table:
    """Return the table in one file, plain or compressed."""
    encoding = options.encoding or (
        options.training_file.encoding if options.training_file else None
    )
    if is_graph_folder(source):
        return read_graph_folder(source, encoding)
    data = read_bytes(source)
    stated = options.kind if options.needs_kind and options.kind != "table" else None
    binary = binary_format(data)
    if stated and binary != stated and (binary or stated in BINARY):
        what = f"is {BINARY[binary]}" if binary else f"is not {BINARY[stated]}"
        raise DataError(
            f"{source} {what}, but data.format is {stated}. Correct or remove that key."
        )
    if binary == "xlsx" and is_zipped_table(data):
        raise DataError(
            f"{source} is a zip archive, and only gzip, bzip2 and xz are read. Unpack it first."
        )
    if binary == "xlsx":
        from convexlearn.data.readers.workbooks import read_workbook

        return read_workbook(source, data, options)
    if binary == "parquet":
        from convexlearn.data.readers.parquet import read_parquet

        return read_parquet(source, data)
    if binary == "npz":
        from convexlearn.data.readers.npz import read_npz

        return read_npz(source, data)
    assumed = None if options.encoding else encoding
    try:
        table = _read_text(source, as_text(data, source, encoding), stated, options)
    except NoRowsError as error:
        raise NoRowsError(f"{error}{read_as(assumed)}") from None
    table.assumed_encoding = assumed
    return table


def _read_text(source: str, data: bytes, kind: str | None, options: ReadOptions) -> Table:
    """Return the table in this text, which has the format `kind` if that is stated."""
    kind = kind or text_format(source, data)
    if kind is None and options.kind is None:
        kind = format_of(source, data, [*options.expected, *options.wanted])
    elif kind is None:
        kind = options.kind if options.kind in CORPORA else "csv"
    if kind == "csv":
        return read_csv(source, data, options)
    if kind == "jsonl":
        from convexlearn.data.readers.json_lines import read_json_lines

        return read_json_lines(source, data, options.decimal, options.training_file)
    if kind == "libsvm":
        from convexlearn.data.readers.libsvm import read_libsvm

        return read_libsvm(source, data, options)
    return read_corpus(source, data, str(kind), options.columns)
