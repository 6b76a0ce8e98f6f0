"""Where each part's rows come from: a file, some rows of one, or a piece of a Dask collection."""

import math
import os
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.data.lazy import is_lazy, row_pieces
from convexlearn.data.parts import part_files
from convexlearn.errors import DataError
from convexlearn.spec.spec import Spec

# Row groups are put together up to this many numbers. A smaller file alone is read by the client.
PART_CELLS = 4_000_000
# A row group is cut only if its numbers would take more than this share of a worker's memory.
_LARGEST_SHARE = 1 / 12


@dataclass(frozen=True)
class FilePiece:
    path: str
    # Of a Parquet file; None for all of any file.
    rows: tuple[int, int] | None = None


def is_parted(spec: Spec, data: Any) -> bool:
    """Whether the workers read it. They would cut a structure's examples apart in one file."""
    if not isinstance(data, str | os.PathLike):
        return is_lazy(data)
    if part_files(data) is not None:
        return True
    path = os.path.expanduser(data)  # noqa: PTH111
    if spec.structure or not _is_parquet(spec, path):
        return False
    from convexlearn.data.parquet import row_groups

    ends, width = row_groups(path)
    return int(ends[-1]) * width > PART_CELLS


def pieces_of(spec: Spec, client: Any, data: Any) -> list[Any]:
    """`FilePiece`s or futures, in the order of the rows."""
    if is_lazy(data):
        return list(client.compute(row_pieces(data)))
    workers = client.scheduler_info()["workers"].values()
    limits = [w["memory_limit"] / w["nthreads"] for w in workers if w["memory_limit"]]
    most = min(limits, default=math.inf) * _LARGEST_SHARE / 8
    pieces = []
    for file in part_files(data) or [os.fspath(data)]:
        # A worker has a working folder of its own.
        path = str(Path(os.path.expanduser(file)).absolute())  # noqa: PTH111
        if _is_parquet(spec, path):
            pieces += [FilePiece(path, rows) for rows in _ranges(path, most, bool(spec.structure))]
        else:
            pieces.append(FilePiece(path))
    return pieces


def _is_parquet(spec: Spec, path: str) -> bool:
    if spec.data.format not in (None, "parquet") or not os.path.isfile(path):  # noqa: PTH113
        return False
    try:
        with Path(path).open("rb") as file:
            return file.read(5) == b"PAR1\x15"
    except OSError:
        return False


def _ranges(path: str, most_cells: float, is_whole: bool) -> list[tuple[int, int]]:
    from convexlearn.data.parquet import row_groups

    ends, width = row_groups(path)
    if is_whole:
        return [(0, int(ends[-1]))]
    cuts, usual = [0], min(PART_CELLS, most_cells)
    for start, stop in pairwise(ends.tolist()):
        if start > cuts[-1] and (stop - cuts[-1]) * width > usual:
            cuts.append(start)
        count = math.ceil((stop - start) * width / most_cells)
        if count > 1:
            cuts += np.linspace(start, stop, count + 1)[1:].astype(int).tolist()
    return list(pairwise(sorted({*cuts, int(ends[-1])})))


def alongside(client: Any, values: Any, sizes: list[int], what: str) -> list[Any]:
    """A value for each row, such as `y`, cut like rows in parts of these sizes."""
    if values is None or isinstance(values, str):
        return [values] * len(sizes)
    if is_lazy(values) and (not hasattr(values, "chunks") or math.isnan(values.shape[0])):
        if len(pieces := row_pieces(values)) != len(sizes):
            raise DataError(
                f"{what} has {len(pieces):,} partition(s), and the data {len(sizes):,}. Make it a "
                "column of the data, and pass its name."
            )
        return list(client.compute(pieces))
    if isinstance(values, list | tuple):
        values = np.array(values, object)
    if not getattr(values, "shape", ()):
        raise DataError(f"{what} must be an array or a column's name, beside data in parts.")
    if values.shape[0] != sum(sizes):
        raise DataError(
            f"{what} has {values.shape[0]:,} rows, but the data have {sum(sizes):,}. "
            "Give one value for each row."
        )
    if is_lazy(values):
        return list(client.compute(row_pieces(values.rechunk({0: tuple(sizes)}))))
    rows = getattr(values, "iloc", values)
    return [rows[start:stop] for start, stop in pairwise(np.cumsum([0, *sizes]).tolist())]
