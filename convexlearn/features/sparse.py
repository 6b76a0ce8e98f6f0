"""A sparse linear map. It stays stored as it came, by rows or by columns, and makes the other copy
only when a solver needs it."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix
from convexlearn.features.linear_maps import CACHE_ENTRIES, Explicit

# Sparse work of this many steps is worth loading numba for.
LEAST_COMPILED = 200_000
# Picking columns out of rows this many times costs as much as a copy stored by column.
_GATHERINGS_PER_COPY = 8


class Sparse(Explicit):
    def __init__(self, matrix: SparseMatrix, ones: int | None = None) -> None:
        """`ones` is a column that is known to hold nothing else."""
        self._stored = matrix if matrix.format == "csc" else matrix.tocsr()
        # Some scipy operations sort in place, which would corrupt a matrix that shares this data.
        self._stored.sum_duplicates()
        self.shape, self.ones, self._transpose = matrix.shape, ones, self._stored.T
        self._by_column = matrix if matrix.format == "csc" else None
        self._by_row = None if matrix.format == "csc" else self._stored
        self._gatherings = self._spared = 0
        # How many entries each column has, where that is known.
        self.counts: Indices | None = None

    @property
    def matrix(self) -> SparseMatrix:
        """By rows."""
        if self._by_row is None:
            self._by_row = self._stored.tocsr()
        return self._by_row

    def is_worth_rows(self, spared: int) -> bool:
        """Whether to use `matrix` for a job that would otherwise visit this many entries. The copy
        is made once such jobs have cost as much as it does."""
        self._spared += spared
        return self._by_row is not None or self._spared > self.n_stored

    def _adjoint(self, alpha: Array) -> Array:
        return self._transpose @ alpha

    def apply(self, w: Array) -> Array:
        if (used := self._few(w)) is not None and not len(used):
            return np.zeros(self.shape[0])
        if used is not None and self._by_column is not None:
            from convexlearn.features import sparse_loops

            return sparse_loops.combined(self._by_column, used, w[used])
        return self._stored @ w

    def summands(self, alpha: Array, columns: Indices | None = None) -> Array:
        if columns is None or self._by_column is None or self.n_stored < CACHE_ENTRIES:
            return super().summands(alpha, columns)
        from convexlearn.features import sparse_loops

        return sparse_loops.summands(self._by_column, columns, np.abs(alpha))

    def _summands(self, alpha: Array) -> Array:
        return self._magnitudes @ np.abs(alpha)

    @cached_property
    def _magnitudes(self) -> SparseMatrix:
        return (
            self._with_values(np.abs(self._stored.data)).T if self._is_signed else self._transpose
        )

    @cached_property
    def _is_signed(self) -> bool:
        return bool(self._stored.data.min(initial=0.0) < 0)

    def _with_values(self, values: Array) -> SparseMatrix:
        return type(self._stored)((values, self._stored.indices, self._stored.indptr), self.shape)

    @cached_property
    def _squares(self) -> SparseMatrix:
        return self._with_values(self._stored.data**2)

    def diagonal(self, d: Entrywise) -> Array:
        return self._squares.T @ np.broadcast_to(d, self.shape[0])

    def _gram(self, d: Array | None) -> Array:
        if self.n_stored**2 >= LEAST_COMPILED * self.shape[0]:
            from convexlearn.features import sparse_loops

            return sparse_loops.gram(self.matrix, np.ones(self.shape[0]) if d is None else d)
        scaled = self.matrix if d is None else self.matrix.multiply(d[:, None])
        return (self._transpose @ scaled).toarray()

    def outer(self, e: Array) -> Array:
        return (self.matrix.multiply(e) @ self._transpose).toarray()

    def divided(self, by: Array) -> Sparse:
        """With its columns divided. This one is spent."""
        stored = self._stored
        is_by_row = stored.format == "csr"
        stored.data /= by[stored.indices] if is_by_row else by.repeat(np.diff(stored.indptr))
        shrunk = Sparse(stored, self.ones)
        shrunk.counts = self.counts
        return shrunk

    def columns(self, kept: Indices) -> SparseMatrix:
        self._gatherings += 1
        if self._by_column is None and self._gatherings > _GATHERINGS_PER_COPY:
            self._by_column = self.matrix.tocsc()
        if self._by_column is not None:
            return self._by_column[:, kept]
        if self.counts is None:
            return self.matrix[:, kept].tocsc()
        from convexlearn.features import sparse_loops

        return sparse_loops.columns_of(self.matrix, kept, self.counts[kept])

    def rows(self, kept: Indices) -> Sparse:
        return Sparse(self.matrix[kept], self.ones)

    def take(self, rows: Indices, columns: Indices) -> Array:
        if len(columns) == 1 and columns[0] == self.ones:
            return np.ones((len(rows), 1))
        if len(columns) == 1 and 2 * len(rows) > self.shape[0]:
            return self.apply(1.0 * (np.arange(self.shape[1]) == columns[0]))[rows, None]
        return self.matrix[rows][:, columns].toarray()

    def to_sparse(self) -> SparseMatrix:
        return self.matrix

    @cached_property
    def row_norms(self) -> Array:
        return np.sqrt(self._squares @ np.ones(self.shape[1]))

    @property
    def n_stored(self) -> int:
        return self._stored.nnz
