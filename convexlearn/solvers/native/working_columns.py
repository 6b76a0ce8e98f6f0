"""The columns of a working set, gathered from the design, and their Gram matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, total
from convexlearn.features.operators import Explicit, held


class WorkingColumns:
    """`parts` holds them for each block of rows. `free` is one more column, to be minimised out."""

    def __init__(self, designs: Sequence[Explicit], free: list[Array] | None) -> None:
        self.designs, self.free = designs, free
        self.n_rows = sum(design.shape[0] for design in designs)
        self.features: Indices = np.zeros(0, np.intp)
        self.parts: list[Any] = []
        # At each group's first feature, the largest eigenvalue of its correlations, once known.
        self.overlaps, self._weight = np.zeros(0), 1.0
        self._squared: list[Any] | None = None
        self._gram, self.in_gram = np.zeros((0, 0)), 0

    def keep(self, places: Indices) -> None:
        """Drop all but these, which are in order."""
        self.features, self.overlaps = self.features[places], self.overlaps[places]
        self._squared = None
        self.parts = [part[:, places] for part in self.parts]
        known = places[places < self.in_gram]
        self._gram[: len(known), : len(known)] = self._gram.take(known, 0).take(known, 1)
        self.in_gram = len(known)

    def extend(self, features: Indices) -> None:
        if len(features) or not self.parts:
            new = parallel.each(lambda design: design.columns(features), self.designs)
            self.parts = list(map(_beside, self.parts, new)) if len(self.features) else new
            self._squared = None
        self.features = np.append(self.features, features)
        self.overlaps = np.append(self.overlaps, np.zeros(len(features)))

    @property
    def n_stored(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def is_dense(self) -> bool:
        return isinstance(self.parts[0], np.ndarray)

    def scores(self, X: Array, on_free: Array) -> list[Array]:
        """With a line for each output, as are the arguments."""
        found = parallel.each(lambda part: (part @ X.T).T, self.parts)
        if self.free is None:
            return found
        return [z + on_free[:, None] * v for z, v in zip(found, self.free, strict=True)]

    def adjoint(self, lines: Sequence[Array]) -> Array:
        return total(parallel.each(lambda part, each: (part.T @ each.T).T, self.parts, lines))

    def squares(self, weights: Array) -> Array:
        """Each column's sum of squares, for each line of weights on all the rows."""
        if weights.min() == weights.max():
            own = total(design.column_norms[self.features] ** 2 for design in self.designs)
            return weights[:, :1] * own
        if self._squared is None:
            self._squared = [p * p if self.is_dense else _squared(p) for p in self.parts]
        ends = np.cumsum([part.shape[0] for part in self.parts])[:-1]
        pairs = zip(self._squared, np.split(weights, ends, axis=1), strict=True)
        return total((part.T @ each.T).T for part, each in pairs)

    def gram(self, h: Sequence[Array], is_fixed: bool) -> Array:
        """In the corner of a square that may be larger. While the rows' weights h are fixed but for
        a factor, only the lines of new columns are computed."""
        m, known = len(self.features), self.in_gram * is_fixed
        if known and h[0][0, 0] != self._weight and min(h[0][0, 0], self._weight) > 0:
            self._gram[:known, :known] *= h[0][0, 0] / self._weight
        self._weight = h[0][0, 0]

        def new_lines(design: Explicit, part: Any, d: Array) -> Array:
            if isinstance(part, np.ndarray):
                return (part[:, known:].T * d) @ part
            # The design is stored by rows, so this visits only those that the new columns touch.
            new = part[:, known:].T
            new.data = new.data * d[0, new.indices]
            return (new @ design.matrix)[:, self.features].toarray()

        if 2 * known < m or (not self.is_dense and 10 * known < 9 * m):
            self._gram = np.ascontiguousarray(total(parallel.each(_gram, self.parts, h)))
        elif known < m:
            if len(self._gram) < m:
                old, self._gram = self._gram, np.empty((m + m // 2,) * 2)
                self._gram[:known, :known] = old[:known, :known]
            new = total(parallel.each(new_lines, self.designs, self.parts, h))
            self._gram[known:m, :m], self._gram[:m, known:m] = new, new.T
        self.in_gram = m
        return self._gram


def _beside(old: Any, new: Any) -> Any:
    """Dense columns grow into spare room, so that a few more do not cost a copy of all."""
    if not isinstance(old, np.ndarray):
        from scipy import sparse

        return sparse.hstack([old, new], format="csc")
    (n, known), m, room = old.shape, old.shape[1] + new.shape[1], old.base
    if room is None or room.shape[1] < m or room.strides != (8, 8 * n) or len(room) != n:
        room = np.empty((n, 2 * m), order="F")
        room[:, :known] = old
    room[:, known:m] = new
    return room[:, :m]


def _squared(part: Any) -> Any:
    return type(part)((part.data**2, part.indices, part.indptr), part.shape)


def _gram(part: Any, h: Array) -> Array:
    return held(part).gram(h[0])
