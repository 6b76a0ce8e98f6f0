"""The interior-point method's state for a penalty that is a sum of squares of single coefficients.

Its dual is its slope and its curvature is constant, so a step needs nothing of it but w.
"""

from __future__ import annotations

import copy

import numpy as np

from convexlearn.arrays import Array
from convexlearn.features.operators import Selection
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.problem.terms import Term
from convexlearn.solvers.native.complementarity import Move, OptimalitySums


def is_ridge(term: Term) -> bool:
    """Return whether a term is ½ Σ dⱼwⱼ²."""
    square = as_quadratic(term.function)
    if square is None or not isinstance(term.operator, Selection):
        return False
    return not np.count_nonzero(square.kink) and not np.count_nonzero(term.shift)


class RidgeState:
    """The point w and the gradient d ⊙ w of such a term, with the methods of `TermState`."""

    n_products = 0

    def __init__(self, term: Term) -> None:
        square = as_quadratic(term.function)
        assert square is not None
        self.term = term
        self.diagonal = term.operator.diagonal(1 / square.softness)

    def copy(self) -> RidgeState:
        """Return a state that can take steps without changing this one."""
        return copy.copy(self)

    def _move_to(self, w: Array) -> None:
        self.w = w
        self.gradient = self.diagonal * w

    def least_squares(self) -> tuple[Array, Array]:
        return self.diagonal, np.zeros(len(self.diagonal))

    def natural_products(self, w: Array) -> float:
        self._move_to(w)
        return self.optimality_sums().value

    def start(self, mu: float, inflation: float) -> None:
        """Do nothing, since it has no slacks."""

    def complementarity_gap(self, w: Array, alpha: Array) -> float:
        self._move_to(w)
        return self.term.function.fenchel_young_gap(self.term.at(w), alpha)

    def resume(self, alpha: Array, mu: float) -> None:
        """Do nothing, since its dual follows from w."""

    def optimality_sums(self) -> OptimalitySums:
        return OptimalitySums(float(self.w @ self.gradient) / 2, 0.0, 0.0)

    def linearise(self, rigidity: float) -> tuple[Array, Array]:
        return self.diagonal, self.gradient

    def correct(self, target: float) -> Array:
        return self.gradient

    def follow(self, dw: Array) -> list[Move]:
        self.dw = dw
        return [Move(0.0, 0.0, 0.0, 0.0, 0.0)]

    def advance(self, primal: float, dual: float) -> OptimalitySums:
        self._move_to(self.w + primal * self.dw)
        return self.optimality_sums()

    def dual(self) -> Array:
        return self.term.function.derivatives(self.term.at(self.w))[0]
