"""Data on disk in pieces that are read one at a time: files, or some rows of a Parquet file."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

import numpy as np

from convexlearn.data.joining import with_constants
from convexlearn.data.parts import check_joinable, folder_values, part_files
from convexlearn.data.paths import located
from convexlearn.data.table import Table
from convexlearn.errors import DataError

# Row groups are put together up to this many numbers.
PART_CELLS = 4_000_000


class Stamp(NamedTuple):
    """A file's size and time of change, and when it was seen to have them."""

    size: int
    modified: float
    seen: float

    @staticmethod
    def of(path: str) -> "Stamp | None":
        """Return None for a pipe, and for a file whose reader will say what is wrong with it."""
        try:
            found = Path(path).stat()
        except OSError:
            return None
        return Stamp(found.st_size, found.st_mtime, time.time()) if S_ISREG(found.st_mode) else None

    def holds_for(self, path: str) -> bool:
        """A worker may have its own copy of the file, which was made earlier at another time."""
        now = Stamp.of(path)
        if now is None:
            return True
        return now.size == self.size and (now.modified == self.modified or now.modified < self.seen)


@dataclass(frozen=True)
class Piece:
    path: str
    # Of a Parquet file; None for all of any file.
    rows: tuple[int, int] | None = None
    # The columns that its folders' names give.
    constants: dict[str, str] = field(default_factory=dict)
    # Pieces are read many times, and must have the same rows each time.
    stamp: Stamp | None = None

    def table(self, read_file: Callable[[str], Table]) -> Table:
        if self.stamp is not None and not self.stamp.holds_for(self.path):
            raise DataError(
                f"{self.path} changed while its rows were in use. Run again once it is complete."
            )
        if self.rows is None:
            check_joinable(table := read_file(self.path))
        else:
            from convexlearn.data.readers.parquet import ParquetRows

            table = ParquetRows(self.path, *self.rows)
        return with_constants(table, self.constants)


def is_in_pieces(path: str | os.PathLike[str], cuts_files: bool = True) -> bool:
    """Whether it is a folder or a glob of parts, or else a Parquet file that is worth cutting."""
    if part_files(path) is not None:
        return True
    if not cuts_files or not _is_parquet(whole := located(path)):
        return False
    from convexlearn.data.readers.parquet import row_groups

    ends, width = row_groups(whole)
    return int(ends[-1]) * width > PART_CELLS


def pieces_in(
    path: str | os.PathLike[str], cuts_files: bool = True, most_cells: float = math.inf
) -> list[Piece]:
    """In the order of the rows. A row group is cut only if it has more than `most_cells`."""
    pieces = []
    source = os.fspath(path)
    for file in part_files(source) or [located(source)]:
        stamp = Stamp.of(file)
        ranges = _ranges(file, cuts_files, most_cells) if _is_parquet(file) else [None]
        pieces += [Piece(file, rows, folder_values(source, file), stamp) for rows in ranges]
    return pieces


def _is_parquet(path: str) -> bool:
    """Looking into a pipe would use it up."""
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            return file.read(5) == b"PAR1\x15"
    except (OSError, ValueError):
        return False


def _ranges(path: str, is_cut: bool, most_cells: float) -> list[tuple[int, int]]:
    from convexlearn.data.readers.parquet import row_groups

    ends, width = row_groups(path)
    cuts = [0]
    usual = min(PART_CELLS, most_cells)
    for start, stop in pairwise(ends.tolist()) if is_cut else ():
        if start > cuts[-1] and (stop - cuts[-1]) * width > usual:
            cuts.append(start)
        if (count := math.ceil((stop - start) * width / most_cells)) > 1:
            cuts += np.linspace(start, stop, count + 1)[1:].astype(int).tolist()
    return list(pairwise(sorted({*cuts, int(ends[-1])})))
