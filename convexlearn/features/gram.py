"""A kernel's matrix on the training rows, with as many of its rows kept as a budget allows."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, total
from convexlearn.kernels.pairs import ALL, Pairs, RowIndex
from convexlearn.products import divided_product

# Rows that are not kept are computed in batches of about this many values.
_BATCH = 2**22
# Most support vectors reach their bound at once and stay there, so a long row that is quick to
# compute is kept only when it has been needed this often. Nor are all kept for one product.
_TIMES_ASKED = 4
_LONG_ROW = 10_000


class Gram(Pairs):
    """A kernel matrix with a cache of rows, in which those used longest ago give way."""

    def __init__(self, pairs: Pairs, diagonal: Array, memory_budget: float) -> None:
        self.pairs = pairs
        self.diagonal = diagonal
        self.memory_budget = memory_budget
        self.shape = pairs.shape
        self.is_explicit = pairs.is_explicit
        n = len(diagonal)
        self.capacity = 0 if pairs.is_explicit else min(n, int(memory_budget // (8 * n)))
        # A better way to a factor than from the values, where there is one.
        self.factor: Callable[[], GramFactor] | None = None
        self._store: Array | None = None
        self._slot = np.full(n, -1)
        # For each slot, its row and when that was last used.
        self._holder = np.full(self.capacity, -1)
        self._used = np.zeros(self.capacity, np.intp)
        self._filled = 0
        self._clock = 0
        self._asked = np.zeros(n, np.intp)

    def release(self) -> None:
        """Give back the store's memory."""
        self._store = None
        self._filled = 0
        self._slot[:] = self._holder[:] = -1

    def keep(self, rows: Indices) -> None:
        """Put these rows in the store, as far as they fit."""
        self._clock += 1
        slots = self._slot[rows]
        self._used[slots[slots >= 0]] = self._clock
        missing = rows[slots < 0]
        if not len(missing) or not self.capacity:
            return
        if self._store is None:
            self._store = np.empty((self.capacity, self.shape[0]))
        fresh = np.arange(self._filled, min(self._filled + len(missing), self.capacity))
        stale = np.flatnonzero(self._used[: self._filled] < self._clock)
        stale = stale[np.argsort(self._used[stale], kind="stable")[: len(missing) - len(fresh)]]
        self._slot[self._holder[stale]] = -1
        slots = np.concatenate([fresh, stale])
        store = self._store
        missing = missing[: len(slots)]

        def put(i: slice, j: slice, tile: Array) -> None:
            store[slots[i], j] = tile

        self.pairs.tiles(missing, ALL, put)
        self._slot[missing] = slots
        self._holder[slots] = missing
        self._used[slots] = self._clock
        self._filled += len(fresh)

    def block(self, i: RowIndex, j: RowIndex) -> Array:
        slots = self._slot[i]
        if self._store is None or (slots < 0).any():
            return self.pairs.block(i, j)
        if isinstance(j, slice):
            return self._store[slots, j]
        return self._store.take(slots[:, None] * self.shape[0] + j)

    def __matmul__(self, coef: Array) -> Array:
        if not self.capacity:
            return self.pairs @ coef
        by_row = coef.reshape(len(coef), -1)
        used = np.flatnonzero(by_row.any(axis=1))
        self._asked[used] += 1
        times = _TIMES_ASKED if len(coef) >= _LONG_ROW else 1
        if len(used) == len(coef):
            times = 2
        self.keep(used[self._asked[used] >= times] if self.pairs.is_quick else used)
        kept = used[self._slot[used] >= 0]
        rest = by_row.copy()
        rest[kept] = 0.0
        product = self._of_kept(self._slot[kept], by_row[kept])
        if len(kept) < len(used):
            product = product + self.pairs @ rest
        return product.reshape(coef.shape)

    def _of_kept(self, slots: Indices, by_row: Array) -> Array:
        """Return the product with coefficients that are zero but for the rows in these slots."""
        if self._store is None or not len(slots):
            return np.zeros((self.shape[0], by_row.shape[1]))
        store = self._store[: self._filled]
        weights = np.zeros((by_row.shape[1], self._filled))
        weights[:, slots] = by_row.T
        if 2 * np.count_nonzero(weights) >= self._filled:
            return divided_product(weights, store).T
        from scipy import sparse

        # A sparse product reads just the rows in use, and copies none.
        halves = np.array_split(np.arange(self._filled), 2)
        spans = [slice(half[0], half[-1] + 1) for half in halves if len(half)]
        return total(parallel.each(lambda s: sparse.csr_array(weights[:, s]) @ store[s], spans)).T


def singular_values(A: Array, KA: Array, doubt: Callable[[Array], float] = lambda a: 0.0) -> Array:
    """Return the singular values of Φ′A, largest first.

    Rotating A first keeps a zero from becoming the root of a rounding error. For each column a,
    `doubt` gives a bound on the error of a′Ka, which is added to it.
    """
    if A.shape[1] > 1 and np.isfinite(KA).all():
        rotation = np.linalg.eigh(A.T @ KA + KA.T @ A)[1]
        A = A @ rotation
        KA = KA @ rotation
    squares = np.maximum(np.einsum("ij,ij->j", A, KA), 0.0) + [doubt(a[:, None]) for a in A.T]
    return np.sort(np.sqrt(squares))[::-1]


class GramFactor(NamedTuple):
    """A factor L of a kernel matrix, with K ≈ LL′."""

    matrix: Array
    # From V to some A with L′A = V.
    preimage: Callable[[Array], Array]
    # Whether what it leaves of K is only rounding error.
    is_whole: bool


def factor_bytes(n_rows: int, rank: int = 1) -> int:
    """Return the memory that solving on a factor takes. Solvers hold it about four times over."""
    return 8 * 4 * n_rows * rank


def pivoted_cholesky(gram: Gram, most: int) -> GramFactor:
    """Return a Cholesky factor of rank at most `most`.

    Candidates for pivots are taken a batch at a time, drawn in proportion to what is left of the
    diagonal (Chen, Epperly, Tropp and Webber 2022).
    """
    from scipy.linalg import lapack, solve_triangular

    n = gram.shape[0]
    random = np.random.default_rng(0)
    # On a unit diagonal, rounding error has one size in every row.
    root = np.sqrt(np.maximum(gram.diagonal, 0.0))
    inverse_root = 1 / np.where(root > 0, root, np.inf)
    floor = 2e-15 * max(np.sqrt(n), 10)
    most = min(most, n)
    upper = np.empty((most, n))
    residual = (root > 0) * 1.0
    pivots = np.zeros(0, np.intp)
    while len(pivots) < most:
        candidates = np.flatnonzero(residual > floor)
        if not len(candidates):
            break
        rank = len(pivots)
        size = n if n <= 600 else min(max(rank, 64), max(_BATCH // n, 32), 512)
        # Small pivots beside large remainders would let errors grow.
        candidates = candidates[residual[candidates] >= (residual.max() / 20 if size < n else 0.0)]
        order = np.argsort(random.exponential(size=len(candidates)) / residual[candidates])
        batch = np.sort(candidates[order[:size]])
        corner = gram.matrix(batch, batch) * inverse_root[batch, None] * inverse_root[batch]
        corner -= upper[:rank, batch].T @ upper[:rank, batch]
        least = floor if size == n else max(floor, residual.max() / 100)
        if corner.diagonal().max() <= least:
            residual[batch] = np.minimum(corner.diagonal(), residual[batch] / 2)
            continue
        triangle, places, n_new, _ = lapack.dpstrf(corner, least, lower=True)
        n_new = min(n_new, most - rank)
        batch = batch[places[:n_new] - 1]
        rows = gram.matrix(batch) * inverse_root[batch, None] * inverse_root
        rows -= divided_product(upper[:rank, batch].T, upper[:rank])
        new = solve_triangular(triangle[:n_new, :n_new], rows, lower=True, check_finite=False)
        new[:, pivots] = 0.0
        new[:, batch] = np.tril(triangle[:n_new, :n_new]).T
        upper[rank : rank + n_new] = new
        pivots = np.append(pivots, batch)
        residual -= np.einsum("ij,ij->j", new, new)
        residual[pivots] = 0.0
    upper = upper[: len(pivots)]
    upper *= root

    def preimage(V: Array) -> Array:
        A = np.zeros((n, V.shape[1]))
        A[pivots] = solve_triangular(upper[:, pivots], V, check_finite=False)
        return A

    return GramFactor(upper.T, preimage, not (residual > floor).any())


def singular_factor(X: Array) -> GramFactor:
    """Return a factor of XX′ from the SVD of X, which does not square the condition number."""
    left, values, _ = np.linalg.svd(X, full_matrices=False)
    kept = values > 1e-14 * values.max(initial=0.0)
    return GramFactor(
        left[:, kept] * values[kept], lambda V: left[:, kept] / values[kept] @ V, True
    )
