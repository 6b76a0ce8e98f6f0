"""Newton's step for a loss that couples each row's classes, by conjugate gradients on the weights.

A row's curvature is a multiple of diag(p) − pp′. A preconditioner that treats each class alone is
good only among the weights, where it can take that matrix's own diagonal p(1 − p). In the system
per example it must take p, which is far too much for every row that the model is sure of.

The weights are Φ′A, so their inner product goes through K. The preconditioner has that diagonal
curvature on the span of a Nyström factor's pivots, and only the penalty's elsewhere.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.features.gram import Gram, GramFactor
from convexlearn.problem.linear_systems import Solve, cholesky, conjugate_gradients
from convexlearn.progress import raise_if_abandoned

# A class's preconditioner is built from a sample of about this many rows for each of its columns.
_ROWS_PER_COLUMN = 4


class Weights(NamedTuple):
    """The weights Φ′A with the product KA, and the weights b of the constant feature."""

    A: Array
    KA: Array
    b: Array

    @staticmethod
    def of(stacked: Array) -> Weights:
        """Return the parts of a `stacked` array, without copying them."""
        n = len(stacked) // 2
        return Weights(stacked[:n], stacked[n:-1], stacked[-1])

    def stacked(self) -> Array:
        """Return the parts one above another, with a column for each class."""
        return np.vstack(self)


def _inner(first: Array, second: Array) -> float:
    """Return the inner product of two stacked weights."""
    x = Weights.of(first)
    y = Weights.of(second)
    return float(np.vdot(x.A, y.KA) + x.b @ y.b)


def _centred(stacked: Array) -> Array:
    """Return stacked weights less their mean over the classes, which the loss does not see."""
    return stacked - stacked.mean(axis=1, keepdims=True)


class ClassSystem:
    """The Newton system where each row's weight times its probabilities is a row of D."""

    def __init__(self, gram: Gram, factor: GramFactor, beta: float, D: Array, rho: float) -> None:
        """Take the square of the intercept's constant feature as `rho`."""
        self._gram = gram
        self._factor = factor
        self._beta = beta
        self._D = D
        self._p = D / (D.sum(axis=1, keepdims=True) + 1e-300)
        self._constant = np.sqrt(rho)
        random = np.random.default_rng(0)
        self._solves = [self._of_class(each, random) for each in (D * (1 - self._p)).T]

    def _of_class(self, curvature: Array, random: np.random.Generator) -> Solve:
        """Return the solve for one class, on rows that are drawn in proportion to their traces."""
        raise_if_abandoned()
        L = self._factor.matrix
        wanted = _ROWS_PER_COLUMN * (L.shape[1] + 1)
        traces = curvature * (self._gram.diagonal + 1e-3 * self._gram.diagonal.mean() + 1e-300)
        chances = np.minimum(wanted * traces / (traces.sum() + 1e-300), 1.0)
        if len(L) <= wanted:
            chances[:] = 1.0
        rows = np.flatnonzero(random.random(len(L)) < chances)
        scaled = np.column_stack([L[rows], np.full(len(rows), self._constant)])
        scaled *= np.sqrt(curvature[rows] / chances[rows])[:, None]
        matrix = scaled.T @ scaled
        matrix.flat[:: len(matrix) + 1] += self._beta
        return cholesky(matrix)

    def _times(self, stacked: Array) -> Array:
        x = Weights.of(stacked)
        scores = x.KA + self._constant * x.b
        slopes = self._D * (scores - np.sum(self._p * scores, axis=1, keepdims=True))
        of_loss = Weights(slopes, self._gram @ slopes, self._constant * slopes.sum(axis=0))
        return of_loss.stacked() + self._beta * stacked

    def _preconditioned(self, residual: Array) -> Array:
        r = Weights.of(residual)
        L, preimage, _ = self._factor
        projected = np.vstack([L.T @ r.A, r.b])
        pairs = zip(self._solves, projected.T, strict=True)
        solved = np.column_stack([solve(column) for solve, column in pairs])
        V = solved[:-1] - projected[:-1] / self._beta
        A = r.A / self._beta + preimage(V)
        return _centred(Weights(A, r.KA / self._beta + L @ V, solved[-1]).stacked())

    def step(
        self, e: Array, on_intercepts: Array, accuracy: float, most_products: int
    ) -> tuple[Array, Array, bool]:
        """Return the changes of A and of the intercepts, and whether they have this accuracy.

        The objective's slopes are Φ′e and `on_intercepts`.
        """
        whole = Weights(-e, -(self._gram @ e), -self._constant * on_intercepts).stacked()
        centred = _centred(whole)
        found = conjugate_gradients(
            self._times, self._preconditioned, centred, accuracy, most_products, inner=_inner
        )
        # Only the penalty curves along the classes' mean.
        x = Weights.of(found.x + (whole - centred) / self._beta)
        return x.A, self._constant * (x.b - x.b.mean()), found.has_converged
