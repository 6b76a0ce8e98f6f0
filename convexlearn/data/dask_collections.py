"""The size and the row blocks of Dask's frames, series and arrays, without importing Dask."""

import math
from typing import Any

import numpy as np

from convexlearn.errors import DataError


def bytes_of(data: Any) -> int:
    """Return what a collection would take in memory. For a frame, that costs a pass over it."""
    if hasattr(type(data), "chunks"):
        if math.isnan(data.size):
            data = data.copy().compute_chunk_sizes()
        return int(data.nbytes)
    return int(np.sum(data.memory_usage(deep=True).compute()))


def row_pieces(data: Any, as_given: bool = False) -> list[Any]:
    """Return a collection as delayed values, each with whole rows.

    Unless a frame stays `as_given`, Dask may read fewer of its columns, and join partitions.
    """
    if not hasattr(type(data), "chunks"):
        return list(data.to_delayed(optimize_graph=not as_given))
    if data.ndim not in (1, 2):
        raise DataError(f"A Dask array must have one or two dimensions, not shape {data.shape}.")
    if data.ndim == 2 and len(data.chunks[1]) > 1:
        data = data.rechunk({1: -1})
    return list(data.to_delayed().ravel())
