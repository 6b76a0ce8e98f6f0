"""The metric in which the method steps: diagonal scaling, after centring against a free column.

With c a column that no penalty sees, such as the intercept's, the steps are those for K − c·μ',
where μ holds the weighted regressions of the other columns on c. That removes the dominant singular
direction of nonnegative data, and the matrix is never formed. Steps τ for the columns and σ for the
rows then give the rows and columns of  √σ·(K − c·μ')·√τ  about unit length.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix
from convexlearn.solvers.native.primal_dual.saddle import Saddle

# The scaling costs this many products with the matrix. Further rounds do not save iterations.
PASSES_TO_EQUILIBRATE = 6
# A row or column outside the working set counts this much, so that no step is unbounded.
_OUTSIDE_SHARE = 0.01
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

    def times(self, primal_factor: float, dual_factor: float) -> "Metric":
        """Return it with each side's steps multiplied."""
        return self._replace(
            primal_steps=self.primal_steps * primal_factor, dual_steps=self.dual_steps * dual_factor
        )

    def on(self, columns: Indices, rows: Indices) -> "Metric":
        """Return it for these columns, which include c, and these rows."""
        pivot = None if self.pivot is None else int(np.argmax(columns == self.pivot))
        return Metric(self.primal_steps[columns], self.dual_steps[rows], pivot, self.means[columns])

    def balanced_like(self, other: "Metric", columns: Mask, rows: Mask) -> "Metric":
        """Return it with the same products τ·σ, and on these entries the other's mean ratio τ/σ.

        A primal weight then has the same meaning in both.
        """
        if not columns.any() or not rows.any():
            return other
        primal = np.log(self.primal_steps[columns] / other.primal_steps[columns]).mean()
        dual = np.log(self.dual_steps[rows] / other.dual_steps[rows]).mean()
        factor = float(np.exp((primal - dual) / 2))
        return self.times(1 / factor, factor)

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


def equilibrated(saddle: Saddle, columns: Mask, rows: Mask) -> Metric:
    """Return the metric for a working set, by scaling the rows, the columns and the rows again."""
    matrix = saddle.matrix
    squares = saddle.squares
    pivot, column = saddle.pivot
    column_shares = np.where(columns, 1.0, _OUTSIDE_SHARE)
    row_shares = np.where(rows, 1.0, _OUTSIDE_SHARE)
    means = np.zeros(len(columns))
    dual_steps = _inverse(squares @ (column_shares * _inverse(row_shares @ squares)))
    weights = row_shares * dual_steps
    pivot_square = float(weights @ column**2)
    if pivot is not None:
        means = (weights * column) @ matrix / pivot_square
        means[pivot] = 0.0
    plain = weights @ squares
    centred = np.maximum(plain - pivot_square * means**2, _LEAST_LEFT * plain)
    primal_steps = saddle.primal.norms.levelled(_inverse(centred))
    weights = column_shares * primal_steps
    plain = squares @ weights
    pulled = weights * means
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
