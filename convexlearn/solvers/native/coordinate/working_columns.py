"""The columns of a working set, gathered from the design."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, total
from convexlearn.features.operators import Explicit, Sparse, as_operator
from convexlearn.functions.curvature import Local
from convexlearn.products import divided_product
from convexlearn.solvers.native.coordinate.working_gram import WorkingGram


class WorkingColumns:
    """The columns of the features in a working set.

    `parts` holds them for each block of rows. `free` is one more column, to be minimised out.
    """

    # Whether all the features cost no more than some, so that none is to be left out.
    takes_all = False

    def __init__(self, designs: Sequence[Explicit], free: list[Array] | None) -> None:
        self.designs = designs
        self.free = free
        self.n_rows = sum(design.shape[0] for design in designs)
        self.features: Indices = np.zeros(0, np.intp)
        self._parts: list[Any] = []
        self._transposes: list[Any] = []
        # At each group's first feature, the largest eigenvalue of its correlations, once known.
        self.overlaps = np.zeros(0)
        self._squared: list[Any] | None = None
        # The latest Gram matrix. It may lack the newest columns.
        self.gram: WorkingGram | None = None
        self._is_whole = False
        self._scratch = np.zeros(0)

    @property
    def parts(self) -> list[Any]:
        return self._parts

    @parts.setter
    def parts(self, parts: list[Any]) -> None:
        self._parts = parts
        self._transposes = [part.T for part in parts]
        self._squared = None

    def keep(self, places: Indices) -> None:
        """Drop all but the columns at these places, which are in order."""
        self.features = self.features[places]
        self.overlaps = self.overlaps[places]
        self.parts = [part[:, places] for part in self.parts]
        if self.gram is not None:
            self.gram.keep(places)

    def extend(self, features: Indices) -> None:
        """Add these features' columns at the end."""
        if len(features) or not self.parts:
            new = self._gathered(features)
            self.parts = list(map(_appended, self.parts, new)) if len(self.features) else new
        self.features = np.append(self.features, features)
        self.overlaps = np.append(self.overlaps, np.zeros(len(features)))

    def take_first(self, count: int) -> None:
        """Make the set the first features for good, with their columns as they are stored."""
        self.features = np.arange(count)
        self.overlaps = np.zeros(count)
        self.parts = [design.matrix[:, :count] for design in self.designs]
        self._is_whole = True

    def _gathered(self, features: Indices) -> list[Any]:
        return parallel.each(lambda design: design.columns(features), self.designs)

    def follow(self, locals_: Sequence[Local]) -> None:
        """Take note of the loss at the present point, if a Gram matrix needs more than weights."""

    def inward(self, X: Array) -> Array:
        """Return the features' coefficients as those of `parts`, which a subclass may mix."""
        return X

    def outward(self, Y: Array) -> Array:
        """Return the coefficients of `parts` as those of the features."""
        return Y

    def slopes(self, G: Array) -> Array:
        """Return a gradient in the features' coefficients as one in those of `parts`."""
        return G

    @property
    def penalised_as(self) -> Indices:
        """For each column of `parts`, the feature whose penalties it has."""
        return self.features

    def _plain_squares(self) -> Array:
        return total(design.column_norms[self.features] ** 2 for design in self.designs)

    @property
    def n_stored(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.parts[0], np.ndarray)

    def scores(self, X: Array, on_free: Array) -> list[Array]:
        """Return each block's scores, which like the arguments have a row for each output."""
        products = parallel.each(lambda part: (part @ X.T).T, self.parts)
        if self.free is None:
            return products
        return [z + on_free[:, None] * v for z, v in zip(products, self.free, strict=True)]

    def adjoint(self, by_output: Sequence[Array]) -> Array:
        """Return the columns' products with each output's row, added up over the blocks."""
        return total(
            parallel.each(lambda part, each: (part @ each.T).T, self._transposes, by_output)
        )

    def scratch(self, size: int) -> Array:
        """Return room for so many numbers. It is the same each time, as fresh memory is slow."""
        if len(self._scratch) < size:
            self._scratch = np.empty(2 * size)
        return self._scratch[:size]

    def along_free(self, by_output: Sequence[Array]) -> Array:
        """Return the free column's product with each output's row, or zeros if there is none."""
        if self.free is None:
            return np.zeros(len(by_output[0]))
        return total(map(np.matmul, by_output, self.free))

    def stacked(self) -> Any:
        """Return the columns with the rows of all blocks, as one matrix."""
        if self.is_dense:
            return self.parts[0] if len(self.parts) == 1 else np.hstack(self._transposes).T
        if len(self.parts) == 1:
            return self.parts[0].tocsc()
        from scipy import sparse

        return sparse.vstack(self.parts, format="csc")

    def centres(self, h: Sequence[Array], first: int = 0) -> tuple[Array, Array]:
        """Return the regressions on the free column from `first` on, and its sum of squares.

        There are some for each row of weights h. With no free column they are zeros, and one.
        """
        if self.free is None:
            return np.zeros((len(h[0]), len(self.features) - first)), np.ones(len(h[0]))
        weighted = [d * v for d, v in zip(h, self.free, strict=True)]
        free_curvature = self.along_free(weighted) + 1e-300
        if first:
            products = total(d @ p[:, first:] for d, p in zip(weighted, self.parts, strict=True))
        else:
            products = self.adjoint(weighted)
        return np.ascontiguousarray(products / free_curvature[:, None]), free_curvature

    def gram_rows(self, h: Sequence[Array], first: int) -> Array:
        """Return the rows of the Gram matrix from `first` on, or all of them if that is cheaper."""
        m = len(self.features)
        if self._is_whole:
            whole = total(parallel.each(lambda each, d: each.gram(d[0]), self.designs, h))
            return whole[:m, :m].copy()
        if 2 * first < m or not first or not self._has_cheap_rows(first):
            return total(parallel.each(_gram, self.parts, h))

        def of_block(design: Explicit, part: Any, d: Array) -> Array:
            if isinstance(part, np.ndarray):
                return divided_product(part[:, first:].T * d, part)
            from convexlearn.features import sparse_loops

            return sparse_loops.gram_rows(part, first, d[0], design.matrix, self.features)

        return total(parallel.each(of_block, self.designs, self.parts, h))

    def _has_cheap_rows(self, known: int) -> bool:
        """Return whether adding rows to a sparse Gram matrix beats computing it anew."""
        for design, part in zip(self.designs, self.parts, strict=True):
            if not isinstance(design, Sparse):
                continue
            n_new = part.nnz - int(part.indptr[known])
            is_wide = part.shape[1] ** 2 > design.n_stored
            is_cheaper = is_wide or n_new * design.n_stored < part.nnz**2
            if not (is_cheaper and design.is_worth_rows(part.nnz + part.shape[1] ** 2)):
                return False
        return True

    def current_gram(self, h: Sequence[Array] | None) -> WorkingGram:
        """Return the Gram matrix of all the columns: under new weights h, or else the latest."""
        if h is not None:
            self.gram = WorkingGram(h)
        gram = self.gram
        assert gram is not None
        m = len(self.features)
        if gram.size < m or not m:
            rows = self.gram_rows(gram.h, gram.size)
            centres, free_curvatures = self.centres(gram.h, m - len(rows))
            gram.extend(rows, centres[0], float(free_curvatures[0]))
        return gram

    def squares(self, weights: Array) -> Array:
        """Return each column's sum of squares, for each row of weights on all the examples."""
        if weights.min() == weights.max():
            return weights[:, :1] * self._plain_squares()
        if self._squared is None:
            self._squared = [p * p if self.is_dense else _squared(p) for p in self._transposes]
        ends = np.cumsum([part.shape[0] for part in self.parts])[:-1]
        pairs = zip(self._squared, np.split(weights, ends, axis=1), strict=True)
        return total((part @ each.T).T for part, each in pairs)


def _appended(old: Any, new: Any) -> Any:
    """Return the old columns followed by the new.

    Dense columns grow into a spare buffer, so that a few more do not cost a copy of all.
    """
    if not isinstance(old, np.ndarray):
        values = np.append(old.data, new.data)
        rows = np.append(old.indices, new.indices)
        index = rows.dtype if len(rows) < 2**31 else np.int64
        starts = np.append(old.indptr, new.indptr[1:].astype(index) + old.nnz).astype(index)
        return type(old)((values, rows, starts), (old.shape[0], len(starts) - 1))
    n, known = old.shape
    m = old.shape[1] + new.shape[1]
    buffer = old.base
    if buffer is None or buffer.shape[1] < m or buffer.strides != (8, 8 * n) or len(buffer) != n:
        buffer = np.empty((n, 3 * m), order="F")
        buffer[:, :known] = old
    buffer[:, known:m] = new
    return buffer[:, :m]


def _squared(part: Any) -> Any:
    return type(part)((part.data**2, part.indices, part.indptr), part.shape)


def _gram(part: Any, h: Array) -> Array:
    # An operator remembers its latest Gram matrix, so this one is not kept.
    return as_operator(part).gram(h[0])
