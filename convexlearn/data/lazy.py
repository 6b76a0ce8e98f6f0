"""Dask's frames, series and arrays, which are recognised without importing Dask."""

from typing import Any

from convexlearn.errors import DataError


def is_lazy(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "to_delayed")


def row_pieces(data: Any, as_given: bool = False) -> list[Any]:
    """Delayed values, each with whole rows. Unless a frame stays `as_given`, Dask may read fewer of
    its columns, and join partitions."""
    if not hasattr(type(data), "chunks"):
        return list(data.to_delayed(optimize_graph=not as_given))
    if data.ndim not in (1, 2):
        raise DataError(f"A Dask array must have one or two dimensions, not shape {data.shape}.")
    if data.ndim == 2 and len(data.chunks[1]) > 1:
        data = data.rechunk({1: -1})
    return list(data.to_delayed().ravel())
