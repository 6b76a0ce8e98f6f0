"""The Gram matrix of a working set's columns, which grows and shrinks with the set."""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.features.operators import CACHE_ENTRIES
from convexlearn.solvers.native.coordinate.face_factor import FaceFactor


def without_free(squares: Array, along_free: Array) -> Array:
    """Return the columns' sums of squares, less the part of each that lies along the free one.

    A multiple of the free column is left with a curvature above its rounding error.
    """
    return np.maximum(squares - along_free, 1e-12 * squares + 1e-300)


class WorkingGram:
    """The Gram matrix under the rows' weights h, with any free column minimised out.

    It is the corner of `matrix`, of side `size`. Each block's h is a matrix of one row.
    """

    def __init__(self, h: Sequence[Array]) -> None:
        self.h = h
        self.size = 0
        self.matrix = np.zeros((0, 0))
        # The columns' regressions on the free one, and that one's own curvature.
        self.centre = np.zeros(0)
        self.free_curvature = 1.0
        self.factor = FaceFactor()

    @property
    def corner(self) -> Array:
        return self.matrix[: self.size, : self.size]

    def reweight(self, h: Sequence[Array]) -> None:
        """Change to weights that are a multiple of the present ones."""
        ratio = float(h[0][0, 0] / self.h[0][0, 0])
        if ratio != 1 and 0 < ratio < np.inf:
            self.h = h
            self.corner[:] *= ratio
            self.free_curvature *= ratio
            self.factor.multiply(ratio)

    def keep(self, places: Indices) -> None:
        """Drop all but the columns at these places, which are in order."""
        known = places[places < self.size]
        self.matrix[: len(known), : len(known)] = self.corner[known].take(known, axis=1)
        self.size = len(known)
        self.centre = self.centre[known]
        self.factor.keep(places)

    def extend(self, rows: Array, centres: Array, free_curvature: float) -> None:
        """Take in the last rows of the plain Gram matrix, with those columns' regressions."""
        m = rows.shape[1]
        known = m - len(rows)
        self.centre = np.append(self.centre[:known], centres)
        self.free_curvature = free_curvature
        new = self._downdated(rows, known)
        if not known:
            self.matrix = new
        else:
            if len(self.matrix) < m:
                old = self.corner
                self.matrix = np.empty((m + m // 2,) * 2)
                self.matrix[:known, :known] = old
            self.matrix[known:m, :m] = new
            self.matrix[:known, known:m] = new[:, :known].T
        self.size = m

    def _downdated(self, rows: Array, first: int) -> Array:
        """Return the rows from `first` on with the free column minimised out. They are spent."""
        rows = np.ascontiguousarray(rows)
        along = self.centre * np.sqrt(self.free_curvature)
        diagonal = without_free(rows.diagonal(first), along[first:] ** 2)
        step = max(CACHE_ENTRIES // (4 * len(along) + 1), 1)
        for start in range(0, len(rows) if along.any() else 0, step):
            rows[start : start + step] -= along[first + start : first + start + step, None] * along
        np.fill_diagonal(rows[:, first:], diagonal)
        return rows
