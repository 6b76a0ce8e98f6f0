"""The coordinates in which the weights' Newton system R + A′MA is factorised.

They go label by label, and then through the shared weights. Where the design X has more columns
than rows, the loss sees only as many directions of each column of W as there are rows. With that
column's R^(−½)X′ = QT, the system in the basis R^(−½)Q is I + TMT′ on those, and I on the others.
"""

from abc import ABC, abstractmethod

import numpy as np

from convexlearn.arrays import Array, dense
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.problem.linear_systems import Solve
from convexlearn.progress import raise_if_abandoned


class LabelBases(ABC):
    """A basis for each column of W."""

    # The design in each label's basis, and R in all of them and then on the shared weights.
    designs: Array
    diagonal: Array

    def __init__(self, problem: StructuredProblem, curvature: Array) -> None:
        self._problem = problem
        self._on_labels, self._on_shared = self._split(curvature)

    @abstractmethod
    def _to_bases(self, right: Array) -> Array:
        """Return a gradient in the bases. Both have a row for each label."""

    @abstractmethod
    def _from_bases(self, solved: Array) -> Array:
        """Return the weights that have these coordinates. Both have a row for each label."""

    def _split(self, w: Array) -> tuple[Array, Array]:
        problem = self._problem
        cells, shared = np.split(w, [problem.first_shared])
        return cells.reshape(-1, problem.k).T, shared[: problem.n_shared]

    def solve_by(self, in_bases: Solve) -> Solve:
        """Return the solve on the weights, from the one in the bases."""
        k, _, rank = self.designs.shape

        def solve(right: Array) -> Array:
            on_labels, on_shared = self._split(right)
            rotated = self._to_bases(on_labels)
            solved = in_bases(np.append(rotated[:, :rank], on_shared))
            rotated[:, :rank] = solved[: k * rank].reshape(k, rank)
            w = np.append(self._from_bases(rotated).T, solved[k * rank :])
            return np.pad(w, (0, len(right) - len(w)))

        return solve


class _Features(LabelBases):
    """The design's own columns."""

    def __init__(self, problem: StructuredProblem, curvature: Array) -> None:
        super().__init__(problem, curvature)
        self.designs = np.broadcast_to(dense(problem.design), (problem.k, *problem.design.shape))
        self.diagonal = np.append(self._on_labels, self._on_shared)

    def _to_bases(self, right: Array) -> Array:
        return right.copy()

    def _from_bases(self, solved: Array) -> Array:
        return solved


class _RowSpace(LabelBases):
    """Bases that begin with the span of the design's rows.

    Under `l1`, R spans many orders of magnitude, at which Woodbury's identity loses every digit.
    Householder reflections keep them, if the rows are sorted by size and the columns pivoted.
    """

    def __init__(self, problem: StructuredProblem, curvature: Array) -> None:
        from scipy.linalg import qr

        super().__init__(problem, curvature)
        X = dense(problem.design)
        n = len(X)
        self._scales = self._on_labels**-0.5
        self._orders = np.argsort(-self._scales * np.abs(X).max(axis=0), axis=1)
        self._reflections: list[tuple[Array, Array]] = []
        self.designs = np.empty((problem.k, n, n))
        for label, (scale, order) in enumerate(zip(self._scales, self._orders, strict=True)):
            raise_if_abandoned()
            if not label or (scale != self._scales[label - 1]).any():
                reflections, T, pivots = qr((X * scale).T[order], mode="raw", pivoting=True)
            self._reflections.append(reflections)
            self.designs[label, pivots] = T.T
        self.diagonal = np.append(np.ones(problem.k * n), self._on_shared)

    def _reflected(self, by_label: Array, transposition: str) -> Array:
        from scipy.linalg import lapack

        pairs = zip(self._reflections, by_label, strict=True)
        return np.array([lapack.dormqr("L", transposition, *Q, row, 1)[0] for Q, row in pairs])

    def _to_bases(self, right: Array) -> Array:
        return self._reflected(np.take_along_axis(right * self._scales, self._orders, 1), "T")

    def _from_bases(self, solved: Array) -> Array:
        weights = np.empty(solved.shape)
        np.put_along_axis(weights, self._orders, self._reflected(solved, "N"), 1)
        return weights * self._scales


def bases_for(problem: StructuredProblem, curvature: Array) -> LabelBases:
    """Return the bases in which the system is smallest, given the diagonal of R."""
    n, p = problem.design.shape
    return _RowSpace(problem, curvature) if p > n else _Features(problem, curvature)
