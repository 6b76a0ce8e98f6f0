"""What solvers may ask of a linear map A from the coefficients, and what those held as a matrix
remember."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix

# This many numbers stay in cache.
CACHE_ENTRIES = 2**17


class Operator(ABC):
    shape: tuple[int, int]

    @abstractmethod
    def apply(self, w: Array) -> Array:
        """Return Aw, as a new array."""

    @abstractmethod
    def adjoint(self, alpha: Array) -> Array:
        """A'α."""

    @abstractmethod
    def diagonal(self, d: Entrywise) -> Array:
        """The diagonal of A'·diag(d)·A."""

    @abstractmethod
    def gram(self, d: Entrywise) -> Array:
        """A'·diag(d)·A, for d ≥ 0."""

    @abstractmethod
    def take(self, rows: Indices, columns: Indices) -> Array:
        """These rows and columns, dense."""

    @abstractmethod
    def rows(self, kept: Indices) -> Operator: ...

    @abstractmethod
    def to_sparse(self) -> SparseMatrix:
        """A as a CSR array."""

    @property
    @abstractmethod
    def row_norms(self) -> Array: ...

    @property
    @abstractmethod
    def n_stored(self) -> int:
        """How many numbers it holds."""

    @property
    def n_nonzero(self) -> int:
        """About how many it would hold as a sparse matrix."""
        return self.n_stored

    @property
    def prototype(self) -> Operator:
        """An operator of the same kind whose rows are at hand."""
        return self

    @cached_property
    def centres(self) -> Array:
        """What was subtracted from each column. Its rounding goes by the values as they were."""
        return np.zeros(self.shape[1])

    @cached_property
    def spectra(self) -> dict[bytes, Any]:
        """What `problem.spectrum` has found out about sets of its columns."""
        return {}

    @cached_property
    def column_norms(self) -> Array:
        return np.sqrt(self.diagonal(1.0))

    def summands(self, alpha: Array, columns: Indices | None = None) -> Array:
        """|A|'|α|, which the rounding error of A'α is proportional to; or these entries of it."""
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
        """The latest is remembered: a solver's last gradient is the certificate's first product."""
        if self.n_stored < 10 * len(alpha) or self.n_stored < CACHE_ENTRIES:
            return self._adjoint(alpha)
        latest = self._latest_adjoint
        if latest is None or not np.array_equal(latest[0], alpha):
            latest = self._latest_adjoint = alpha.copy(), self._adjoint(alpha)
        return latest[1].copy()

    @abstractmethod
    def _adjoint(self, alpha: Array) -> Array: ...

    @abstractmethod
    def outer(self, e: Array) -> Array:
        """A·diag(e)·A', for e ≥ 0."""

    @abstractmethod
    def rows(self, kept: Indices) -> Explicit: ...

    def _few(self, w: Array) -> Indices | None:
        """The entries that are not zero, if it pays to multiply by those alone."""
        if self.n_stored < CACHE_ENTRIES or w.ndim > 1:
            return None
        used = np.flatnonzero(w != 0)
        return used if 6 * len(used) < len(w) else None

    def columns(self, kept: Indices) -> Array | SparseMatrix:
        """These distinct columns, as a matrix that is stored column by column."""
        return self.to_sparse().tocsc()[:, kept]

    @abstractmethod
    def _gram(self, d: Array | None) -> Array: ...

    def gram(self, d: Entrywise) -> Array:
        """Where few weights differ from the last call's, only their rows are visited."""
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
