"""The matrix of a kernel's values between two sets of rows, computed in blocks on demand."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, Indices, dense, total
from convexlearn.progress import raise_if_abandoned

RowIndex: TypeAlias = Indices | slice
ALL = slice(None)

# A tile of this many values stays in the processor's cache from the product to the exponential.
_TILE = 2**16
_TILE_WIDTH = 1024
_LEAST_THREADED = 200_000


def _count(rows: RowIndex, size: int) -> int:
    """Return how many rows this index picks out of `size`."""
    return len(range(size)[rows]) if isinstance(rows, slice) else len(rows)


def _within(rows: RowIndex, piece: slice, size: int) -> RowIndex:
    """Return the index of a contiguous piece of these rows."""
    if not isinstance(rows, slice):
        return rows[piece]
    part = range(size)[rows][piece]
    return slice(part.start, part.stop)


class Pairs(ABC):
    """A kernel matrix that is never held whole unless `matrix` is called."""

    shape: tuple[int, int]
    # Whether a product with it costs much less than its values would.
    is_explicit = False
    # Whether computing a value takes less time than writing it to memory that was never used.
    is_quick = False

    @abstractmethod
    def block(self, i: RowIndex, j: RowIndex) -> Array:
        """Return a new array of the values between these left rows and these right rows."""

    def tiles(self, i: RowIndex, j: RowIndex, visit: Callable[[slice, slice, Array], None]) -> None:
        """Call `visit(rows, columns, tile)` for each tile of block(i, j).

        Tiles of the same rows come from one thread.
        """
        height = _count(i, self.shape[0])
        width = _count(j, self.shape[1])
        tiles_across = max(math.ceil(width / _TILE_WIDTH), 1)
        tile_width = max(math.ceil(width / tiles_across), 1)
        tile_height = max(min(_TILE // tile_width, math.ceil(height / 2)), 1)

        def strip(start: int) -> None:
            rows = slice(start, start + tile_height)
            left = _within(i, rows, self.shape[0])
            for first in range(0, width, tile_width):
                raise_if_abandoned()
                columns = slice(first, first + tile_width)
                visit(rows, columns, self.block(left, _within(j, columns, self.shape[1])))

        with parallel.team(height * width >= _LEAST_THREADED):
            parallel.each(strip, range(0, height, tile_height))

    def matrix(self, i: RowIndex = ALL, j: RowIndex = ALL, out: Array | None = None) -> Array:
        """Return the same as `block`, but computed in tiles and threads, for a large one."""
        shape = _count(i, self.shape[0]), _count(j, self.shape[1])
        whole = np.empty(shape) if out is None else out

        def store(rows: slice, columns: slice, tile: Array) -> None:
            whole[rows, columns] = tile

        self.tiles(i, j, store)
        return whole

    def compute_diagonal(self, step: int = 1) -> Array:
        """Return the diagonal of a square matrix, from blocks of `step` rows along it."""
        pieces = [slice(first, first + step) for first in range(0, self.shape[0], step)]
        return np.concatenate([np.zeros(0), *(self.block(i, i).diagonal() for i in pieces)])

    def __matmul__(self, coef: Array) -> Array:
        """Return the product with `coef`, skipping the columns whose coefficients are zero."""
        used = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1)) if coef.size else ALL
        j: RowIndex = ALL if _count(used, len(coef)) == len(coef) else used
        product = np.zeros((self.shape[0], *coef.shape[1:]))
        factors = coef[j]

        def add(rows: slice, columns: slice, tile: Array) -> None:
            product[rows] += tile @ factors[columns]

        self.tiles(ALL, j, add)
        return product


class Inner(Pairs):
    """Inner products of explicit features, dense or sparse."""

    is_explicit = True

    def __init__(self, left: Any, right: Any) -> None:
        self.left = left
        self.right = right
        self.shape = left.shape[0], right.shape[0]

    def block(self, i: RowIndex, j: RowIndex) -> Array:
        return dense(self.left[i] @ self.right[j].T)

    def __matmul__(self, coef: Array) -> Array:
        return self.left @ (self.right.T @ coef)


class Computed(Pairs):
    """A matrix whose blocks come from any function of the two sets of rows."""

    def __init__(
        self,
        shape: tuple[int, int],
        function: Callable[[RowIndex, RowIndex], Array],
        is_quick: bool = False,
    ) -> None:
        self.shape = shape
        self._function = function
        self.is_quick = is_quick

    def block(self, i: RowIndex, j: RowIndex) -> Array:
        return self._function(i, j)


def mapped(pairs: Pairs, function: Callable[[Array], Array]) -> Pairs:
    """Return the matrix with a function applied to each value. It may overwrite its argument."""
    return Computed(pairs.shape, lambda i, j: function(pairs.block(i, j)))


def product(parts: Sequence[Pairs]) -> Pairs:
    """Return the entrywise product of these matrices."""
    return Computed(
        parts[0].shape, lambda i, j: reduce(np.multiply, (part.block(i, j) for part in parts))
    )


class ScaledPairs(Pairs):
    """The matrix diag(left)·K·diag(right)."""

    def __init__(self, pairs: Pairs, left: Entrywise, right: Entrywise = 1.0) -> None:
        self.pairs = pairs
        self.shape = pairs.shape
        self.is_explicit = pairs.is_explicit
        self.left = np.broadcast_to(left, pairs.shape[0])
        self.right = np.broadcast_to(right, pairs.shape[1])

    def block(self, i: RowIndex, j: RowIndex) -> Array:
        values = self.pairs.block(i, j)
        values *= self.left[i, None]
        values *= self.right[j]
        return values

    def __matmul__(self, coef: Array) -> Array:
        return ((self.pairs @ (coef.T * self.right).T).T * self.left).T


class Sum(Pairs):
    """The sum of any number of matrices of this shape."""

    def __init__(self, parts: Sequence[Pairs], shape: tuple[int, int]) -> None:
        self.parts = parts
        self.shape = shape
        self.is_explicit = all(part.is_explicit for part in parts)

    def block(self, i: RowIndex, j: RowIndex) -> Array:
        if not self.parts:
            return np.zeros((_count(i, self.shape[0]), _count(j, self.shape[1])))
        return total(part.block(i, j) for part in self.parts)

    def __matmul__(self, coef: Array) -> Array:
        zero = np.zeros((self.shape[0], *coef.shape[1:]))
        return sum((part @ coef for part in self.parts), zero)
