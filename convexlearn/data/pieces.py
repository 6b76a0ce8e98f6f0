"""Data on disk in pieces that are read one at a time: files, or some rows of a Parquet file."""

import math
import os
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np

from convexlearn.data.joined_table import check_joinable, with_constants
from convexlearn.data.parts import folder_values, part_files
from convexlearn.data.paths import FilePiece, FileStamp, expand_home
from convexlearn.data.table import Table
from convexlearn.errors import DataError

# Row groups are put together up to this many numbers.
PART_CELLS = 4_000_000


def is_in_pieces(path: str | os.PathLike[str], cuts_files: bool = True) -> bool:
    """Return whether it is a folder or a glob of parts, or a Parquet file worth cutting."""
    if part_files(path) is not None:
        return True
    whole = expand_home(path)
    if not cuts_files or not _is_parquet(whole):
        return False
    from convexlearn.data.readers.parquet import row_groups

    ends, width = row_groups(whole)
    return int(ends[-1]) * width > PART_CELLS


def pieces_in(
    path: str | os.PathLike[str], cuts_files: bool = True, most_cells: float = math.inf
) -> list[FilePiece]:
    """Return the pieces in the order of the rows.

    A row group is cut only if it has more than `most_cells`.
    """
    pieces = []
    source = os.fspath(path)
    for file in part_files(source) or [expand_home(source)]:
        stamp = FileStamp.of(file)
        ranges = _ranges(file, cuts_files, most_cells) if _is_parquet(file) else [None]
        pieces += [FilePiece(file, rows, folder_values(source, file), stamp) for rows in ranges]
    return pieces


def _is_parquet(path: str) -> bool:
    """Return whether it is a Parquet file. A pipe is not looked into, which would use it up."""
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            return file.read(5) == b"PAR1\x15"
    except (OSError, ValueError):
        return False


def _ranges(path: str, is_cut: bool, most_cells: float) -> list[tuple[int, int]]:
    """Return the first and the end row of each piece of a Parquet file."""
    from convexlearn.data.readers.parquet import row_groups

    ends, width = row_groups(path)
    cuts = [0]
    usual = min(PART_CELLS, most_cells)
    for start, stop in pairwise(ends.tolist()) if is_cut else ():
        if start > cuts[-1] and (stop - cuts[-1]) * width > usual:
            cuts.append(start)
        count = math.ceil((stop - start) * width / most_cells)
        if count > 1:
            cuts += np.linspace(start, stop, count + 1)[1:].astype(int).tolist()
    return list(pairwise(sorted({*cuts, int(ends[-1])})))


def read_piece(piece: FilePiece, read_file: Callable[[str], Table]) -> Table:
    """Return the piece's rows, or refuse if its file has changed since it was found."""
    if piece.stamp is not None and not piece.stamp.holds_for(piece.path):
        raise DataError(
            f"{piece.path} changed while its rows were in use. Run again once it is complete."
        )
    if piece.rows is None:
        table = read_file(piece.path)
        check_joinable(table)
    else:
        from convexlearn.data.readers.parquet import ParquetRows

        table = ParquetRows(piece.path, *piece.rows)
    return with_constants(table, piece.constants)
