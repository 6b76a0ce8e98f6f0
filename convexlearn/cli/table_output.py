"""Writing a table as Parquet, or as CSV in which users' text stays text."""

import csv
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO, TypeAlias

from convexlearn.atomic import has_content, replacing
from convexlearn.cli.destination import would_be_lost
from convexlearn.cli.terminal import warn
from convexlearn.errors import ConvexLearnError
from convexlearn.printable import spreadsheet_text

_Rows: TypeAlias = Iterable[Iterable[object]]


def is_parquet(out: Path | None) -> bool:
    """Return whether the path's ending asks for Parquet."""
    return out is not None and out.suffix.lower() in (".parquet", ".pq")


def write_table(
    out: Path | None,
    names: list[str],
    rows: _Rows,
    escape: Callable[[str], str] = str,
) -> None:
    """Write a table to a file, whole or not at all, or else to standard output.

    `escape` is applied to the headings on standard output.
    """
    write_batches(out, names, [rows], escape)


def write_batches(
    out: Path | None,
    names: list[str],
    batches: Iterable[_Rows],
    escape: Callable[[str], str] = str,
) -> None:
    """Write a table as `write_table` does, holding one batch of rows at a time."""
    if out is None:
        _write_csv(sys.stdout, names, batches, escape)
        return
    with _writing(out) as raw:
        _write_file(raw, out, names, batches)


def write_reconstruction(
    out: Path | None, names: list[str], rows: list[list[float]], escape: Callable[[str], str]
) -> None:
    """Write reconstructed features, but never over a file with other content.

    Their headings are those of a data file, so an earlier reconstruction cannot be told from one.
    """
    if out is None or not has_content(out):
        write_table(out, names, rows, escape)
        return
    content = io.BytesIO()
    _write_file(content, out, names, [rows])
    if out.stat().st_size != len(content.getvalue()) or out.read_bytes() != content.getvalue():
        raise would_be_lost(out, "this reconstruction")


def _write_file(raw: BinaryIO, out: Path, names: list[str], batches: Iterable[_Rows]) -> None:
    if is_parquet(out):
        _write_parquet(raw, _distinct(names), batches)
        return
    text = io.TextIOWrapper(raw, "utf-8", newline="")
    _write_csv(text, names, batches, str)
    text.detach()


def _write_csv(
    stream: TextIO,
    names: list[str],
    batches: Iterable[_Rows],
    escape: Callable[[str], str],
) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow([escape(spreadsheet_text(name)) for name in _distinct(names)])
    writer.writerows(chain.from_iterable(batches))


def _write_parquet(raw: BinaryIO, names: list[str], batches: Iterable[_Rows]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    def typed(values: tuple[object, ...]) -> object:
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowException):  # Classes that are very long integers.
            return pa.array(map(str, values))

    tables = (pa.table(list(map(typed, zip(*rows, strict=True))), names=names) for rows in batches)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(raw, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


@contextmanager
def _writing(out: Path) -> Iterator[BinaryIO]:
    try:
        with replacing(out) as raw:
            yield raw
    except OSError as error:
        raise ConvexLearnError(f"{out}: cannot write: {error.strerror}. Check the path.") from None


def _distinct(names: list[str]) -> list[str]:
    """Return the headings, with underscores added to any that repeats an earlier one.

    A target called score_a would otherwise share its heading with the score of a.
    """
    taken: dict[str, None] = {}
    for name in names:
        unique = name
        while unique in taken or (unique != name and unique in names):
            unique += "_"
        if unique != name:
            warn([f"Two columns would be called {name!r}, so the later one is {unique!r}."])
        taken[unique] = None
    return list(taken)
