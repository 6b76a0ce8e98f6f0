"""A solver's iterate as named arrays for a checkpoint, and checked arrays on the way back.

Each reader raises KeyError or ValueError if the arrays are not what it expects.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.problem.terms import Problem, Solution


def named_arrays(value: Any, prefix: str = "") -> dict[str, Array]:
    """Return the arrays within a point, by their paths. A bare array is the coefficients, `w`."""
    if isinstance(value, np.ndarray):
        return {prefix.rstrip("/") or "w": value}
    parts: Mapping[Any, Any] = {}
    if isinstance(value, Solution):
        parts = {"w": value.w, "duals": value.duals}
    elif isinstance(value, list):
        parts = dict(enumerate(value))
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        parts = value._asdict()
    arrays: dict[str, Array] = {}
    for key, part in parts.items():
        arrays |= named_arrays(part, f"{prefix}{key}/")
    return arrays


def floats_in(arrays: Mapping[str, Array], name: str, *shape: int | None) -> Array:
    """Return a finite array of this shape, in which a size of None is any."""
    array = arrays[name]
    fits = all(size in (None, actual) for size, actual in zip(shape, array.shape, strict=True))
    if not fits or array.dtype.kind not in "fiu" or not np.isfinite(array).all():
        raise ValueError(name)
    return np.asarray(array, float)


def indices_in(
    arrays: Mapping[str, Array], name: str, count: int, length: int | None = None
) -> Indices:
    """Return an array of positions below `count`."""
    positions = floats_in(arrays, name, length)
    if ((positions < 0) | (positions >= count)).any():
        raise ValueError(name)
    return positions.astype(np.intp)


def solution_in(arrays: Mapping[str, Array], problem: Problem, prefix: str = "") -> Solution:
    """Return a point of this problem, with its duals."""
    sizes: Sequence[int] = [term.operator.shape[0] for term in problem.terms]
    duals = [floats_in(arrays, f"{prefix}duals/{j}", size) for j, size in enumerate(sizes)]
    return Solution(floats_in(arrays, f"{prefix}w", problem.width), duals)
