"""Linear maps A from the coefficients: a block of the design, or the view that a penalty takes.

`Operator` is what solvers may ask of one. `Dense` and `Sparse` hold a matrix and remember their
latest products, and `Selection` picks and scales entries. `coded` has a design with categories.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from convexlearn.arrays import MOST_SPARSE_DENSITY, Array, Entrywise, Indices, SparseMatrix
from convexlearn.products import divided_product, gram_by_parts

# This many numbers stay in cache.
CACHE_ENTRIES = 2**17


class Operator(ABC):
    """A linear map A from the coefficients."""

    shape: tuple[int, int]
    # Whether it leaves out its zeros, so that a product costs what it stores.
    is_sparse = False
    # Whether it holds categories as codes, so that its `matrix` is dear and its Gram matrix cheap.
    has_codes = False

    @abstractmethod
    def apply(self, w: Array) -> Array:
        """Return Aw, as a new array."""

    @abstractmethod
    def adjoint(self, alpha: Array) -> Array:
        """Return A'α."""

    @abstractmethod
    def diagonal(self, d: Entrywise) -> Array:
        """Return the diagonal of A'·diag(d)·A."""

    @abstractmethod
    def gram(self, d: Entrywise) -> Array:
        """Return A'·diag(d)·A, for d ≥ 0."""

    def bordered_gram(self, d: Array, levels: range) -> Array:
        """Return A'·diag(d)·A without the columns `levels`, and their diagonal as a last column.

        No row may have two entries among the `levels`.
        """
        from convexlearn.features import sparse_loops

        return sparse_loops.bordered_gram(self.to_sparse(), d, levels)

    def count_nonzeros(self) -> Array:
        """Return how many entries of each column are not zero."""
        return np.bincount(self.to_sparse().indices, minlength=self.shape[1]).astype(float)

    def are_indicators(self, columns: Indices) -> bool:
        """Return whether these columns are known to hold only zeros and ± one power of two each."""
        return False

    def nearest_overlaps(self) -> Indices:
        """Return for each column the nearest one before it that shares a row with it, or −1."""
        matrix = self.to_sparse()
        nearest = np.full(self.shape[1], -1)
        before = np.append(-1, matrix.indices)
        before[matrix.indptr] = -1
        np.maximum.at(nearest, matrix.indices, before[:-1])
        return nearest

    @abstractmethod
    def take(self, rows: Indices, columns: Indices) -> Array:
        """Return these rows and columns as a dense array."""

    @abstractmethod
    def rows(self, kept: Indices) -> Operator:
        """Return the operator with only these rows."""

    @abstractmethod
    def to_sparse(self) -> SparseMatrix:
        """Return A as a CSR array."""

    @property
    @abstractmethod
    def row_norms(self) -> Array:
        """The Euclidean length of each row."""

    @property
    @abstractmethod
    def n_stored(self) -> int:
        """How many numbers it holds."""

    @property
    def n_nonzero(self) -> int:
        """About how many it would hold as a sparse matrix."""
        return self.n_stored

    @property
    def is_nearly_dense(self) -> bool:
        """Whether it has codes, but so few levels that a dense copy is affordable."""
        return self.has_codes and self.n_stored >= MOST_SPARSE_DENSITY * math.prod(self.shape)

    @property
    def prototype(self) -> Operator:
        """An operator of the same kind whose rows are at hand."""
        return self

    @cached_property
    def centres(self) -> Array:
        """What was subtracted from each column. Its rounding goes by the values as they were."""
        return np.zeros(self.shape[1])

    @cached_property
    def spectra(self) -> dict[tuple[bytes, int], Any]:
        """What `problem.spectrum` has found out about sets of its columns."""
        return {}

    @cached_property
    def column_norms(self) -> Array:
        return np.sqrt(self.diagonal(1.0))

    def summands(self, alpha: Array, columns: Indices | None = None) -> Array:
        """Return |A|'|α|, or these entries of it. The rounding error of A'α grows with it."""
        return self._summands(alpha) if columns is None else self._summands(alpha)[columns]

    @abstractmethod
    def _summands(self, alpha: Array) -> Array: ...


class Explicit(Operator):
    """An operator held as a matrix."""

    matrix: Any
    # Not a cached_property, whose lock in Python 3.11 would make the blocks wait for each other.
    _plain_gram: Array | None = None
    _latest: tuple[Array, Array] | None = None
    _latest_adjoint: tuple[Array, Array] | None = None

    def apply(self, w: Array) -> Array:
        return self.matrix @ w

    def adjoint(self, alpha: Array) -> Array:
        """Return A'α, and remember it: the certificate starts with a solver's last gradient."""
        if self.n_stored < 10 * len(alpha) or self.n_stored < CACHE_ENTRIES:
            return self._adjoint(alpha)
        latest = self._latest_adjoint
        if latest is None or not np.array_equal(latest[0], alpha):
            latest = alpha.copy(), self._adjoint(alpha)
            self._latest_adjoint = latest
        return latest[1].copy()

    @abstractmethod
    def _adjoint(self, alpha: Array) -> Array: ...

    def apply_many(self, W: Array, used: Indices) -> Array:
        """Return Aw for each row w of W, which is zero outside the columns `used`."""
        return np.array([self.apply(w) for w in W])

    def adjoint_many(self, alphas: Array) -> Array:
        """Return A'α for each row α."""
        return np.array([self._adjoint(alpha) for alpha in alphas])

    @abstractmethod
    def outer(self, e: Array) -> Array:
        """Return A·diag(e)·A', for e ≥ 0."""

    @abstractmethod
    def rows(self, kept: Indices) -> Explicit: ...

    def columns(self, kept: Indices) -> Array | SparseMatrix:
        """Return these distinct columns, as a matrix that is stored column by column."""
        return self.to_sparse().tocsc()[:, kept]

    def on_columns(self, kept: Indices) -> Explicit:
        """Return the operator with only these distinct columns, in this order."""
        return as_operator(self.columns(kept))

    @abstractmethod
    def _gram(self, d: Array | None) -> Array: ...

    def gram(self, d: Entrywise) -> Array:
        """Return A'·diag(d)·A. If few weights differ from the last call's, visit just those."""
        if isinstance(d, np.ndarray) and len(d) and d[0] == d[-1] and (d == d[0]).all():
            d = float(d[0])
        if not isinstance(d, np.ndarray):
            if self._plain_gram is None:
                self._plain_gram = self._gram(None)
            return d * self._plain_gram
        if self._latest is None or self.n_stored < CACHE_ENTRIES:
            gram = self._gram(d)
        else:
            gram = self._updated_gram(d, *self._latest)
        self._latest = d, gram
        return gram

    def _updated_gram(self, d: Array, old_d: Array, old_gram: Array) -> Array:
        if np.count_nonzero(d != old_d) > len(d) / 4:
            return self._gram(d)
        up = np.flatnonzero(d > old_d)
        down = np.flatnonzero(d < old_d)
        removed = self.rows(down)._gram(old_d[down] - d[down])
        gram = old_gram + self.rows(up)._gram(d[up] - old_d[up]) - removed
        # Taking away most of a diagonal entry would leave mostly rounding error.
        return gram if np.all(removed.diagonal() <= gram.diagonal()) else self._gram(d)


class Dense(Explicit):
    """An operator held as a dense array."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self.shape = matrix.shape[0], matrix.shape[1]
        self._latest_columns: tuple[Indices, Array] | None = None
        self._latest_used = np.zeros(0, np.intp)

    def _support(self, used: Indices) -> Array:
        """Return these columns, and remember them: the certificate asks for the same ones twice."""
        latest = self._latest_columns
        if latest is None or not np.array_equal(latest[0], used):
            latest = used, self.columns(used)
            self._latest_columns = latest
        return latest[1]

    def _adjoint(self, alpha: Array) -> Array:
        return divided_product(alpha, self.matrix)

    def apply_many(self, W: Array, used: Indices) -> Array:
        if self.matrix.flags.f_contiguous and 3 * len(used) < self.shape[1]:
            return divided_product(W[:, used], self.matrix.T[used])
        return divided_product(W, self.matrix.T)

    def adjoint_many(self, alphas: Array) -> Array:
        return divided_product(alphas, self.matrix)

    def apply(self, w: Array) -> Array:
        if (gathered := self._gathered_for(w)) is not None:
            used, columns = gathered
            return columns @ w[used]
        return divided_product(self.matrix, w)

    def _gathered_for(self, w: Array) -> tuple[Indices, Array] | None:
        """Return some columns and their matrix, if it pays to multiply w by those alone.

        Few columns are gathered at once. More are only when a solver's support has stopped growing,
        since the copy then serves its further steps.
        """
        if self.n_stored < CACHE_ENTRIES or w.ndim > 1 or not self.matrix.flags.f_contiguous:
            return None
        used = np.flatnonzero(w != 0)

        def covers(columns: Indices) -> bool:
            return np.count_nonzero(w[columns]) == len(used)

        latest = self._latest_columns
        if latest is not None and len(latest[0]) <= 2 * len(used) and covers(latest[0]):
            return latest
        has_settled = 5 * len(used) < 2 * len(w) and covers(self._latest_used)
        self._latest_used = used
        return (used, self._support(used)) if has_settled or 6 * len(used) < len(w) else None

    def summands(self, alpha: Array, columns: Indices | None = None) -> Array:
        if columns is not None and 4 * len(columns) < self.shape[1]:
            return Dense(self._support(columns))._summands(alpha)
        return super().summands(alpha, columns)

    def _summands(self, alpha: Array) -> Array:
        size = np.abs(alpha)
        if self.n_stored <= CACHE_ENTRIES:
            return size @ np.abs(self.matrix)
        step = max(CACHE_ENTRIES // max(len(alpha), 1), 1)
        pieces = (self.matrix[:, k : k + step] for k in range(0, self.shape[1], step))
        return np.concatenate([np.zeros(0), *(size @ np.abs(piece) for piece in pieces)])

    def diagonal(self, d: Entrywise) -> Array:
        if isinstance(d, np.ndarray):
            return np.einsum("ij,ij,i->j", self.matrix, self.matrix, d)
        return d * np.einsum("ij,ij->j", self.matrix, self.matrix)

    def _gram(self, d: Array | None) -> Array:
        return _dense_gram(self.matrix, d)

    def outer(self, e: Array) -> Array:
        return _dense_gram(self.matrix.T, e)

    def columns(self, kept: Indices) -> Array:
        return np.asfortranarray(self.matrix.T[kept].T)

    def are_indicators(self, columns: Indices) -> bool:
        for j in columns.tolist():
            sizes = np.abs(self.matrix[:, j])
            height = sizes.max()
            if np.frexp(height)[0] not in (0.0, 0.5) or np.any((sizes != 0) & (sizes != height)):
                return False
        return True

    def count_nonzeros(self) -> Array:
        return np.asarray(np.count_nonzero(self.matrix, axis=0), float)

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


def _dense_gram(matrix: Array, d: Array | None) -> Array:
    """Return M'·diag(d)·M, or without weights M'M."""

    def of_rows(rows: slice) -> Array:
        part = matrix[rows]
        return part.T @ part if d is None else _scaled_gram(part, d[rows])

    return gram_by_parts(of_rows, *matrix.shape)


def _scaled_gram(matrix: Array, d: Array) -> Array:
    """Return M'·diag(d)·M. numpy sends an array times its own transpose to BLAS syrk."""
    n, p = matrix.shape
    step = max(CACHE_ENTRIES // max(p, 1), 4 * p)
    root = np.sqrt(d)[:, None]
    if n <= step:
        scaled = matrix * root
        return scaled.T @ scaled
    buffer = np.empty_like(matrix[:step])
    total = np.zeros((p, p))
    for start in range(0, n, step):
        rows = slice(start, start + step)
        scaled = np.multiply(matrix[rows], root[rows], out=buffer[: min(step, n - start)])
        total += scaled.T @ scaled
    return total


class Selection(Operator):
    """A map that picks entries: entry i is scale[i]·w[columns[i]], with scale > 0.

    Its Gram matrix is diagonal.
    """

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
        """The numbers by which to divide a vector's entries to get an α with A'α equal to it.

        That holds on the selected columns.
        """
        return np.bincount(self.columns)[self.columns] * self.scale

    def adjoint(self, alpha: Array) -> Array:
        if not isinstance(self.places, slice):
            return np.bincount(self.columns, self.scale * alpha, self.shape[1]).view(np.float64)
        product = np.empty(self.shape[1])
        np.multiply(self.scale, alpha, out=product[self.places])
        product[len(self.columns) :] = 0.0
        return product

    def summands(self, alpha: Array, columns: Indices | None = None) -> Array:
        if columns is None or not isinstance(self.places, slice):
            return super().summands(alpha, columns)
        entries = np.minimum(columns, len(alpha) - 1)
        return np.abs(alpha[entries]) * self.scale[entries] * (entries == columns)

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


def as_operator(matrix: Array | SparseMatrix) -> Explicit:
    """Return a dense or sparse matrix as an operator."""
    return Dense(matrix) if isinstance(matrix, np.ndarray) else Sparse(matrix)


def as_array(operator: Operator) -> Array:
    """Return an operator's matrix as a dense array, which may be its own."""
    return operator.matrix if isinstance(operator, Dense) else operator.to_sparse().toarray()


def stacked(operators: Sequence[Operator]) -> Explicit:
    """Return one operator with the rows of all of these, dense if most of them are."""
    if len(operators) == 1 and isinstance(operators[0], Explicit):
        return operators[0]
    dense = [operator for operator in operators if isinstance(operator, Dense)]
    if 2 * sum(each.shape[0] for each in dense) >= sum(each.shape[0] for each in operators):
        return Dense(np.vstack([as_array(operator) for operator in operators]))
    from scipy import sparse

    return Sparse(sparse.vstack([operator.to_sparse() for operator in operators], format="csr"))


def relocated(operator: Operator, positions: Indices, width: int) -> Operator:
    """Return the same map on `width` coefficients, with column k moved to positions[k].

    A position of −1 drops the column, which must be empty.
    """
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


# Sparse work of this many steps is worth loading numba for.
LEAST_COMPILED = 200_000
# Picking columns out of rows this many times costs as much as a copy stored by column.
_GATHERINGS_PER_COPY = 8


class Sparse(Explicit):
    """An operator held as a sparse matrix.

    It stays stored as it came, by rows or by columns, and makes the other copy only when a solver
    needs it. `ones` is a column that is known to hold nothing else.
    """

    is_sparse = True

    def __init__(self, matrix: SparseMatrix, ones: int | None = None) -> None:
        self._stored = matrix if matrix.format == "csc" else matrix.tocsr()
        # Some scipy operations sort in place, which would corrupt a matrix that shares this data.
        self._stored.sum_duplicates()
        self.shape = matrix.shape
        self.ones = ones
        self._transpose = self._stored.T
        self._by_column = matrix if matrix.format == "csc" else None
        self._by_row = None if matrix.format == "csc" else self._stored
        self._gatherings = 0
        self._spared = 0
        # How many entries each column has, where that is known.
        self.counts: Indices | None = None

    @property
    def matrix(self) -> SparseMatrix:
        """The matrix stored by rows."""
        if self._by_row is None:
            self._by_row = self._stored.tocsr()
        return self._by_row

    def is_worth_rows(self, spared: int) -> bool:
        """Return whether to use `matrix` for a job that would otherwise visit `spared` entries.

        The copy is made once such jobs have cost as much as it does.
        """
        self._spared += spared
        return self._by_row is not None or self._spared > self.n_stored

    def _adjoint(self, alpha: Array) -> Array:
        if self._by_column is None or self.n_stored < 2 * LEAST_COMPILED or alpha.ndim > 1:
            return self._transpose @ alpha
        from convexlearn.features import sparse_loops

        return sparse_loops.adjoint(self._by_column, alpha)

    def apply_many(self, W: Array, used: Indices) -> Array:
        if self._by_column is not None and 3 * len(used) < self.shape[1]:
            return np.ascontiguousarray((self._by_column[:, used] @ W.T[used]).T)
        return np.ascontiguousarray((self._stored @ W.T).T)

    def adjoint_many(self, alphas: Array) -> Array:
        return np.ascontiguousarray((self._transpose @ alphas.T).T)

    def _few_nonzeros(self, w: Array) -> Indices | None:
        """Return the positions of w's nonzero entries, if it pays to multiply by those alone."""
        if self.n_stored < CACHE_ENTRIES or w.ndim > 1:
            return None
        used = np.flatnonzero(w != 0)
        return used if 6 * len(used) < len(w) else None

    def apply(self, w: Array) -> Array:
        used = self._few_nonzeros(w)
        if used is not None and not len(used):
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
        if not self._is_signed:
            return self._transpose
        return self._with_values(np.abs(self._stored.data)).T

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
        """Return the operator with its columns divided in place. This one is spent."""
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
