"""Boosting:  minimise  loss(Fv + Hw + b) + Σ β₁|c| + ½β₂c²  over all the coefficients c of both.

F is the features that are written out, and H those that a learner supplies on demand.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix, side_by_side
from convexlearn.expansions.base import Learner
from convexlearn.families.kernel.loss_only import LossOnlyProblem
from convexlearn.features.gram import Gram
from convexlearn.functions.conic import Need


class Ensemble(NamedTuple):
    # The learner's features that are in use, in order.
    chosen: Indices
    # A row for each written feature, and then for each of those.
    coef: Array
    w: Array
    duals: list[Array]
    # Where it was found in the kernel form, the coefficients per example.
    per_example: Array | None = None
    # Whether the problem on the chosen features is known to have a minimiser.
    has_minimiser: bool = False


@dataclass(frozen=True, eq=False)
class Boosting:
    loss_only: LossOnlyProblem
    # Divided by their standard deviations, where they are standardised.
    written: Array | SparseMatrix
    learner: Learner
    l1: float
    l2: float
    rounds: int | None
    # The memory budget, in bytes.
    memory_budget: float
    # The kernel of all the features, once it has been made. It serves every strength.
    grams: list[Gram] = field(default_factory=list)

    @property
    def needs(self) -> frozenset[Need] | None:
        needs = self.loss_only.problem.needs
        return needs | {"quadratic"} if needs is not None and self.l2 else needs

    def at_strengths(self, l1: float, l2: float) -> "Boosting":
        unit = self.loss_only.problem.score_unit
        loss_only = self.loss_only.sized((l1 + l2 * unit / 2) * unit)
        return replace(self, loss_only=loss_only, l1=l1, l2=l2)

    def design(self, chosen: Indices) -> Array | SparseMatrix:
        return side_by_side([self.written, self.learner.columns(chosen)])

    def scores(self, ensemble: Ensemble) -> Array:
        """Return the training rows' scores without the intercept."""
        if ensemble.per_example is not None and self.grams:
            return self.grams[0] @ ensemble.per_example
        return self.design(ensemble.chosen) @ ensemble.coef

    def edges(self, G: Array) -> Array:
        """Those of the written features, and then of all that the learner knows."""
        return np.vstack([self.written.T @ G, self.learner.edges(G)])

    def penalties(self, coef: Array) -> Array:
        """Return the penalty on each output's coefficients."""
        coef = coef.reshape(-1, self.loss_only.shape[1])
        return np.sum(self.l1 * np.abs(coef) + self.l2 * coef**2 / 2, axis=0)

    def zero_solution(self) -> Ensemble:
        zero = self.loss_only.problem.zero_solution()
        coef = np.zeros((self.written.shape[1], self.loss_only.shape[1]))
        return Ensemble(np.zeros(0, np.intp), coef, zero.w, zero.duals)
