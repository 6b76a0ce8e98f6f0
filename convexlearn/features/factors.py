"""A matrix of low rank, which is never formed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices

# Entries are computed a few at a time, from about this many numbers, which stay in cache.
_CACHE_ENTRIES = 2**15


class Factors(NamedTuple):
    """The matrix left·right'."""

    left: Array
    right: Array

    @staticmethod
    def of(matrix: Array) -> Factors:
        """Return balanced factors of a dense matrix."""
        return Factors(matrix, np.eye(matrix.shape[1])).balanced()

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    def dense(self) -> Array:
        return self.left @ self.right.T

    def at(self, rows: Indices, columns: Indices) -> Array:
        """Return the entries at these pairs of a row and a column."""
        values = np.empty(len(rows))
        step = _CACHE_ENTRIES // max(self.left.shape[1], 1) + 64
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            pair = self.left.take(rows[part], axis=0), self.right.take(columns[part], axis=0)
            np.einsum("ij,ij->i", *pair, out=values[part])
        return values

    def svd(self) -> tuple[Array, Array, Array]:
        """Return U, σ and V, without the singular values that are rounding error."""
        left, r_left = np.linalg.qr(self.left)
        right, r_right = np.linalg.qr(self.right)
        u, values, vt = np.linalg.svd(r_left @ r_right.T, full_matrices=False)
        kept = values > 1e-15 * values.max(initial=0.0)
        return left @ u[:, kept], values[kept], right @ vt[kept].T

    def balanced(self) -> Factors:
        """Return the factors U√σ and V√σ, whose mean squared length is the trace norm."""
        left, values, right = self.svd()
        return Factors(left * np.sqrt(values), right * np.sqrt(values))
