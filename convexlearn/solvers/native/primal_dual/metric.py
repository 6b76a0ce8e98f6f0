"""The metric in which the method steps: diagonal scaling, after centring against a free column.

With c a column that no penalty sees, such as the intercept's, the steps are those for K − c·μ',
where μ holds the weighted regressions of the other columns on c. That removes the dominant singular
direction of nonnegative data, and the matrix is never formed. Steps τ for the columns and σ for the
rows then give the rows and columns of  √σ·(K − c·μ')·√τ  about unit length.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.solvers.native.primal_dual.saddle import Saddle

_ROUNDS = 2
# Centring leaves at least this fraction of a squared length, since a column may be a multiple of c.
_LEAST_LEFT = 1e-2
# From a random start, this many steps of Lanczos's method find a norm to about a percent.
LANCZOS_STEPS = 16


class Metric(NamedTuple):
    """The steps τ and σ, the column c by its place or else None, and μ, which is zero on c."""

    primal_steps: Array
    dual_steps: Array
    pivot: int | None
    means: Array

    def centred(self, change: Array) -> Array:
        """Return a change of w in the coordinates that go with the centred matrix."""
        centred = change.copy()
        if self.pivot is not None:
            centred[self.pivot] += self.means @ change
        return centred

    def squared_lengths(self, of_primal: Array, of_dual: Array) -> tuple[float, float]:
        """Return the squared lengths of a change of w and of a change of α."""
        primal = np.sum(self.centred(of_primal) ** 2 / self.primal_steps)
        return float(primal), float(np.sum(of_dual**2 / self.dual_steps))


def equilibrated(saddle: Saddle) -> Metric:
    """Return the metric that some rounds of scaling the columns and rows in turn arrive at."""
    matrix = saddle.matrix
    n, p = matrix.shape
    squares = matrix.power(2)
    counts = np.bincount(matrix.indices[matrix.data != 0], minlength=p)
    counts *= saddle.problem.free_columns
    pivot = int(counts.argmax()) if counts.any() else None
    column = np.zeros(n) if pivot is None else matrix @ (1.0 * (np.arange(p) == pivot))
    means = np.zeros(p)
    dual_steps = _inverse(squares @ _inverse(np.ones(n) @ squares))
    for _ in range(_ROUNDS):
        pivot_square = float(dual_steps @ column**2)
        if pivot is not None:
            means = (dual_steps * column) @ matrix / pivot_square
            means[pivot] = 0.0
        plain = dual_steps @ squares
        centred = np.maximum(plain - pivot_square * means**2, _LEAST_LEFT * plain)
        primal_steps = saddle.primal.norms.levelled(_inverse(centred))
        plain = squares @ primal_steps
        pulled = primal_steps * means
        centred = plain - 2 * column * (matrix @ pulled) + column**2 * (pulled @ means)
        dual_steps = saddle.dual.norms.levelled(_inverse(np.maximum(centred, _LEAST_LEFT * plain)))
    return Metric(primal_steps, dual_steps, pivot, means)


def _inverse(squares: Array) -> Array:
    """Return one over each squared length. An empty row or column counts as a typical one."""
    is_empty = squares <= 0
    typical = 1.0 if is_empty.all() else np.median(squares[~is_empty])
    return 1 / np.where(is_empty, typical, squares)


def operator_norm(matrix: SparseMatrix, metric: Metric) -> float:
    """Return Lanczos's estimate, which is from below, of the scaled and centred matrix's norm."""
    root = np.sqrt(metric.primal_steps)
    transpose = matrix.T

    def times(v: Array) -> Array:
        w = root * v
        if metric.pivot is not None:
            w[metric.pivot] -= metric.means @ w
        back = transpose @ (metric.dual_steps * (matrix @ w))
        if metric.pivot is not None:
            back -= metric.means * back[metric.pivot]
        return root * back

    if not matrix.nnz:
        return 0.0
    vector = np.random.default_rng(0).standard_normal(len(root))
    vector /= np.linalg.norm(vector)
    previous = np.zeros_like(vector)
    tridiagonal = np.zeros((LANCZOS_STEPS + 1, LANCZOS_STEPS + 1))
    length = 0.0
    for k in range(LANCZOS_STEPS):
        product = times(vector) - length * previous
        tridiagonal[k, k] = product @ vector
        product -= tridiagonal[k, k] * vector
        length = float(np.linalg.norm(product))
        if length <= 1e-12 * tridiagonal[0, 0]:
            break
        tridiagonal[k + 1, k] = length
        previous = vector
        vector = product / length
    return float(np.sqrt(np.linalg.eigvalsh(tridiagonal[:-1, :-1])[-1]))
