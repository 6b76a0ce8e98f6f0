"""A working set on a design whose categories stay codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, total
from convexlearn.features.operators import Explicit
from convexlearn.solvers.native.coordinate.costs import WIDEST_GRAM
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns


class CodedColumns(WorkingColumns):
    """The columns of a working set for one output, which are gathered only for sweeps on them.

    A pass over codes costs the same for some levels as for all. So products are the design's own,
    and the set takes all the features while their Gram matrix is small beside the data.
    """

    def __init__(self, designs: Sequence[Explicit], free: list[Array] | None) -> None:
        super().__init__(designs, free)
        self._width = designs[0].shape[1]
        self.takes_all = 4 * self._width**2 <= min(designs[0].n_stored, 4 * WIDEST_GRAM**2)
        self._narrowed: list[Explicit] = []
        # The weights of the latest whole Gram matrix, and its row for the free column.
        self._last_row: tuple[Sequence[Array], Array] | None = None

    def stacked(self) -> Any:
        if not self.parts:
            self.parts = self._gathered(self.features)
        return super().stacked()

    def _set(self, features: Indices, overlaps: Array) -> None:
        if not np.array_equal(features, self.features):
            self.parts = []
            self._narrowed = []
            self.gram = None
        self.features = features
        self.overlaps = overlaps

    def keep(self, places: Indices) -> None:
        self._set(self.features[places], self.overlaps[places])

    def extend(self, features: Indices) -> None:
        overlaps = np.append(self.overlaps, np.zeros(len(features)))
        self._set(np.append(self.features, features), overlaps)

    def take_first(self, count: int) -> None:
        self.extend(np.arange(count))

    @property
    def n_stored(self) -> int:
        return sum(design.n_stored for design in self.designs)

    @property
    def is_dense(self) -> bool:
        return False

    def scores(self, X: Array, on_free: Array) -> list[Array]:
        w = np.zeros(self._width)
        w[self.features] = X[0]
        if self.free is not None:
            w[-1] = on_free[0]
        return parallel.each(lambda design: design.apply(w)[None], self.designs)

    def adjoint(self, by_output: Sequence[Array]) -> Array:
        products = parallel.each(lambda design, a: design.adjoint(a[0]), self.designs, by_output)
        return total(products)[None, self.features]

    def squares(self, weights: Array) -> Array:
        ends = np.cumsum([design.shape[0] for design in self.designs])[:-1]
        pairs = zip(self.designs, np.split(weights[0], ends), strict=True)
        return total(design.diagonal(d) for design, d in pairs)[None, self.features]

    def centres(self, h: Sequence[Array], first: int = 0) -> tuple[Array, Array]:
        if self.free is None or self._last_row is None or self._last_row[0] is not h:
            return super().centres(h, first)
        products = self._last_row[1]
        free_curvature = products[-1:] + 1e-300
        return products[None, self.features[first:]] / free_curvature, free_curvature

    def gram_rows(self, h: Sequence[Array], first: int) -> Array:
        if self.takes_all:
            whole = total(parallel.each(_gram, self.designs, h))
            self._last_row = h, whole[-1].copy()
            m = len(self.features)
            if np.array_equal(self.features, np.arange(m)):
                return whole[:m, :m].copy()
            return whole[self.features].take(self.features, axis=1)
        if not self._narrowed:
            self._narrowed = [design.on_columns(self.features) for design in self.designs]
        # The operators remember their Gram matrices, and the caller overwrites this one.
        return np.array(total(parallel.each(_gram, self._narrowed, h)))


def _gram(design: Explicit, h: Array) -> Array:
    return design.gram(h[0])
