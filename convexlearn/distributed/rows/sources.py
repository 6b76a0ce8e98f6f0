"""Where a partition's rows come from: a file, rows of one, or a piece of a Dask collection."""

import math
import os
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.data.dask_collections import row_pieces
from convexlearn.data.memory import is_lazy
from convexlearn.data.pieces import is_in_pieces, pieces_in
from convexlearn.errors import DataError
from convexlearn.spec.spec import Spec

# A row group is cut only if its numbers would take more than this much of a worker's memory.
_LARGEST_FRACTION = 1 / 12


def is_read_by_workers(spec: Spec, data: Any) -> bool:
    """Return whether the workers read these data, and not this process.

    They do not read a structure from a single file, since they would cut its examples apart.
    """
    if not isinstance(data, str | os.PathLike):
        return is_lazy(data)
    return is_in_pieces(data, spec.structure is None)


def partition_sources(spec: Spec, client: Any, data: Any, has_lazy_arguments: bool) -> list[Any]:
    """Return a `FilePiece` or a future for each partition, in the order of the rows.

    `has_lazy_arguments` says that the targets, weights, offsets or groups are Dask collections too.
    """
    if is_lazy(data):
        return list(client.compute(row_pieces(data, has_lazy_arguments)))
    workers = client.scheduler_info()["workers"].values()
    limits = [w["memory_limit"] / w["nthreads"] for w in workers if w["memory_limit"]]
    most_cells = min(limits, default=math.inf) * _LARGEST_FRACTION / 8
    # A worker has a working folder of its own.
    pieces = pieces_in(data, spec.structure is None, most_cells)
    return [replace(piece, path=str(Path(piece.path).absolute())) for piece in pieces]


def cut_like_partitions(client: Any, values: Any, sizes: list[int], name: str) -> list[Any]:
    """Cut an argument with a value for each row, such as `y`, into partitions of these sizes."""
    if values is None or isinstance(values, str):
        return [values] * len(sizes)
    if is_lazy(values) and (not hasattr(values, "chunks") or math.isnan(values.shape[0])):
        pieces = row_pieces(values, True)
        if len(pieces) != len(sizes):
            raise DataError(
                f"{name} has {len(pieces):,} partition(s), and the data {len(sizes):,}. Make it a "
                "column of the data, and pass its name."
            )
        return list(client.compute(pieces))
    if isinstance(values, list | tuple):
        values = np.array(values, object)
    if not getattr(values, "shape", ()):
        raise DataError(f"{name} must be an array or a column's name, beside data in parts.")
    if values.shape[0] != sum(sizes):
        raise DataError(
            f"{name} has {values.shape[0]:,} rows, but the data have {sum(sizes):,}. "
            "Give one value for each row."
        )
    if is_lazy(values):
        return list(client.compute(row_pieces(values.rechunk({0: tuple(sizes)}))))
    rows = getattr(values, "iloc", values)
    return [rows[start:stop] for start, stop in pairwise(np.cumsum([0, *sizes]).tolist())]
