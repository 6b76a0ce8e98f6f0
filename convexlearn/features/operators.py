"""Linear maps A from the coefficients: a block of the design, or the view a penalty takes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix
from convexlearn.features.linear_maps import CACHE_ENTRIES, Explicit, Operator
from convexlearn.features.sparse import Sparse

__all__ = ["Dense", "Explicit", "Operator", "Selection", "Sparse", "held", "relocated", "stacked"]


class Dense(Explicit):
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self.shape = matrix.shape[0], matrix.shape[1]
        self._latest_columns: tuple[Indices, Array] | None = None

    def _support(self, used: Indices) -> Array:
        """These columns, remembered: the certificate asks for the same ones twice."""
        latest = self._latest_columns
        if latest is None or not np.array_equal(latest[0], used):
            latest = self._latest_columns = used, self.columns(used)
        return latest[1]

    def _adjoint(self, alpha: Array) -> Array:
        return alpha @ self.matrix

    def apply(self, w: Array) -> Array:
        if self.matrix.flags.f_contiguous and (used := self._few(w)) is not None:
            return self._support(used) @ w[used]
        return self.matrix @ w

    def summands(self, alpha: Array, columns: Indices | None = None) -> Array:
        if columns is not None and 4 * len(columns) < self.shape[1]:
            return Dense(self._support(columns))._summands(alpha)
        return super().summands(alpha, columns)

    def _summands(self, alpha: Array) -> Array:
        size = np.abs(alpha)
        step = max(CACHE_ENTRIES // max(len(alpha), 1), 1)
        pieces = (self.matrix[:, k : k + step] for k in range(0, self.shape[1], step))
        return np.concatenate([np.zeros(0), *(size @ np.abs(piece) for piece in pieces)])

    def diagonal(self, d: Entrywise) -> Array:
        if isinstance(d, np.ndarray):
            return np.einsum("ij,ij,i->j", self.matrix, self.matrix, d)
        return d * np.einsum("ij,ij->j", self.matrix, self.matrix)

    def _gram(self, d: Array | None) -> Array:
        return self.matrix.T @ self.matrix if d is None else _scaled_gram(self.matrix, d)

    def outer(self, e: Array) -> Array:
        return _scaled_gram(self.matrix.T, e)

    def columns(self, kept: Indices) -> Array:
        return np.asfortranarray(self.matrix.T[kept].T)

    def rows(self, kept: Indices) -> Dense:
        return Dense(self.matrix.T.take(kept, axis=1).T)

    def take(self, rows: Indices, columns: Indices) -> Array:
        return self.matrix[rows[:, None], columns]

    def to_sparse(self) -> SparseMatrix:
        from scipy import sparse

        n, p = self.shape
        index = sparse.get_index_dtype(maxval=n * p)
        columns = np.tile(np.arange(p, dtype=index), n)
        starts = np.arange(n + 1, dtype=index) * p
        matrix = sparse.csr_array((self.matrix.flatten(), columns, starts), shape=self.shape)
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def row_norms(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", self.matrix, self.matrix))

    @property
    def n_stored(self) -> int:
        return self.matrix.size


def _scaled_gram(matrix: Array, d: Array) -> Array:
    """M'·diag(d)·M. numpy sends the product of an array with its own transpose to BLAS syrk."""
    n, p = matrix.shape
    step = max(CACHE_ENTRIES // max(p, 1), 4 * p)
    root = np.sqrt(d)[:, None]
    buffer = np.empty_like(matrix[:step])
    total = np.zeros((p, p))
    for start in range(0, n, step):
        rows = slice(start, start + step)
        scaled = np.multiply(matrix[rows], root[rows], out=buffer[: min(step, n - start)])
        total += scaled.T @ scaled
    return total


class Selection(Operator):
    """Entry i is scale[i]·w[columns[i]], with scale > 0. Its Gram matrix is diagonal."""

    def __init__(self, columns: Indices, scale: Array, width: int) -> None:
        self.columns = columns
        self.scale = scale
        self.shape = len(columns), width

    def apply(self, w: Array) -> Array:
        return self.scale * w[self.places]

    @cached_property
    def places(self) -> Indices | slice:
        """Its columns; as a slice, which is much faster, where they are the first ones in order."""
        is_run = np.array_equal(self.columns, np.arange(len(self.columns)))
        return slice(len(self.columns)) if is_run else self.columns

    @cached_property
    def divisors(self) -> Array:
        """Dividing a vector's entries by these gives an α whose A'α is that vector, on its
        columns."""
        return np.bincount(self.columns)[self.columns] * self.scale

    def adjoint(self, alpha: Array) -> Array:
        if not isinstance(self.places, slice):
            return np.bincount(self.columns, self.scale * alpha, self.shape[1]).view(np.float64)
        found = np.empty(self.shape[1])
        np.multiply(self.scale, alpha, out=found[self.places])
        found[len(self.columns) :] = 0.0
        return found

    def summands(self, alpha: Array, columns: Indices | None = None) -> Array:
        if columns is None or not isinstance(self.places, slice):
            return super().summands(alpha, columns)
        own = np.minimum(columns, len(alpha) - 1)
        return np.abs(alpha[own]) * self.scale[own] * (own == columns)

    def diagonal(self, d: Entrywise) -> Array:
        return self.adjoint(self.scale * d)

    def gram(self, d: Entrywise) -> Array:
        return np.diag(self.diagonal(d))

    def _summands(self, alpha: Array) -> Array:
        return self.adjoint(np.abs(alpha))

    def rows(self, kept: Indices) -> Selection:
        return Selection(self.columns[kept], self.scale[kept], self.shape[1])

    def take(self, rows: Indices, columns: Indices) -> Array:
        return (self.columns[rows, None] == columns) * self.scale[rows, None]

    def to_sparse(self) -> SparseMatrix:
        from scipy import sparse

        starts = np.arange(len(self.columns) + 1)
        return sparse.csr_array((self.scale, self.columns, starts), shape=self.shape)

    @property
    def row_norms(self) -> Array:
        return self.scale

    @property
    def n_stored(self) -> int:
        return len(self.columns)


def held(matrix: Array | SparseMatrix) -> Explicit:
    return Dense(matrix) if isinstance(matrix, np.ndarray) else Sparse(matrix)


def stacked(operators: Sequence[Operator]) -> Explicit:
    """One operator with the rows of all of these."""
    if len(operators) == 1 and isinstance(operators[0], Explicit):
        return operators[0]
    dense = [operator.matrix for operator in operators if isinstance(operator, Dense)]
    if len(dense) == len(operators):
        return Dense(np.vstack(dense))
    from scipy import sparse

    return Sparse(sparse.vstack([operator.to_sparse() for operator in operators], format="csr"))


def relocated(operator: Operator, positions: Indices, width: int) -> Operator:
    """The same map on `width` coefficients, with column k moved to positions[k]. A position of
    −1 drops the column, which must be empty."""
    if isinstance(operator, Selection):
        return Selection(positions[operator.columns], operator.scale, width)
    if isinstance(operator, Dense):
        matrix = np.zeros((operator.shape[0], width), order="F")
        matrix[:, positions[positions >= 0]] = operator.matrix[:, positions >= 0]
        return Dense(matrix)
    from scipy import sparse

    old = operator.to_sparse()
    parts = old.data, positions[old.indices], old.indptr
    return Sparse(sparse.csr_array(parts, shape=(operator.shape[0], width)))
