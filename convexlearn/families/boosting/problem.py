"""Boosting:  minimise  loss(Fv + Hw + b) + Σ β₁|c| + ½β₂c²  over all the coefficients c of both.

F is the explicit features, and H those that a learner supplies on demand. A feature's *edge* is its
product with the loss's dual on the scores.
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
    """A point of boosting. The fields' names are keys in checkpoints."""

    # The learner's features that are in use, in order.
    chosen: Indices
    # A row for each explicit feature, and then for each of those.
    coef: Array
    # The variables of the loss-only problem, and a dual for each of its terms.
    w: Array
    duals: list[Array]
    # Where it was found in the kernel form, the coefficients per example.
    per_example: Array | None = None
    # Without a penalty, whether the problem on the chosen features is known to have a minimiser.
    has_minimiser: bool = False


@dataclass(frozen=True, eq=False)
class Boosting:
    """A loss with `l1` and `l2` on the explicit features and on all those of a learner."""

    loss_only: LossOnlyProblem
    # Divided by their standard deviations, where they are standardised.
    explicit: Array | SparseMatrix
    learner: Learner
    l1: float
    l2: float
    rounds: int | None
    # The memory budget, in bytes.
    memory_budget: float
    # The kernel of all the features, once it has been made. It serves every strength.
    grams: list[Gram] = field(default_factory=list)

    @property
    def n_explicit(self) -> int:
        return int(self.explicit.shape[1])

    @property
    def needs(self) -> frozenset[Need] | None:
        """What its conic form needs beyond a linear program, or None if it has no such form."""
        needs = self.loss_only.problem.needs
        return needs | {"quadratic"} if needs is not None and self.l2 else needs

    def at_strengths(self, l1: float, l2: float) -> "Boosting":
        """Return the problem with these strengths."""
        unit = self.loss_only.problem.score_unit
        loss_only = self.loss_only.sized((l1 + l2 * unit / 2) * unit)
        return replace(self, loss_only=loss_only, l1=l1, l2=l2)

    def design(self, chosen: Indices) -> Array | SparseMatrix:
        """Return the explicit features, and then the chosen ones of the learner."""
        return side_by_side([self.explicit, self.learner.columns(chosen)])

    def scores(self, ensemble: Ensemble) -> Array:
        """Return the training rows' scores without the intercept."""
        if ensemble.per_example is not None and self.grams:
            return self.grams[0] @ ensemble.per_example
        return self.design(ensemble.chosen) @ ensemble.coef

    def edges(self, G: Array) -> Array:
        """Return the edges of the explicit features, and then of all that the learner knows."""
        return np.vstack([self.explicit.T @ G, self.learner.edges(G)])

    def penalties(self, coef: Array) -> Array:
        """Return the penalty on each output's coefficients."""
        coef = coef.reshape(-1, self.loss_only.shape[1])
        return np.sum(self.l1 * np.abs(coef) + self.l2 * coef**2 / 2, axis=0)

    def zero_solution(self) -> Ensemble:
        zero = self.loss_only.problem.zero_solution()
        coef = np.zeros((self.n_explicit, self.loss_only.shape[1]))
        return Ensemble(np.zeros(0, np.intp), coef, zero.w, zero.duals)
