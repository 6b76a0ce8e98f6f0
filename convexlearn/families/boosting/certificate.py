"""The certificate of boosting, over every feature that the learner knows, in use or not.

`l1` alone needs the dual shrunk until the largest edge is within its strength. With `l2`, each edge
e costs max(0, |e| − β₁)²/2β₂.
"""

import math

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certificate
from convexlearn.families.boosting.problem import Boosting, Ensemble
from convexlearn.families.kernel.implicit_certificate import (
    ImplicitPenalty,
    PenaltyConjugate,
    certify_implicit,
)
from convexlearn.problem.terms import Solution

# With no penalty every edge must vanish. It counts as zero when this small beside its summands.
_VANISHING = 1e-12


def certify_boosting(problem: Boosting, solution: Ensemble, scores: Array) -> Certificate:
    """Judge any ensemble, whose scores without the intercept are given."""

    def conjugate(G: Array, _: float) -> PenaltyConjugate:
        sizes = np.abs(problem.edges(G))
        if problem.l2:
            return PenaltyConjugate(
                np.sum(np.maximum(sizes - problem.l1, 0.0) ** 2, axis=0) / (2 * problem.l2)
            )
        if problem.l1:
            return PenaltyConjugate(0.0, max(float(sizes.max(initial=0.0)) / problem.l1, 1.0))
        summands = np.full(sizes.shape, np.abs(G).sum(axis=0))
        summands[: problem.n_explicit] = abs(problem.explicit).T @ np.abs(G)
        vanishes = (sizes <= _VANISHING * summands).all()
        return PenaltyConjugate(np.abs(np.vecdot(G.T, scores.T)) if vanishes else math.inf)

    penalty = ImplicitPenalty(problem.penalties(solution.coef), conjugate)
    return certify_implicit(
        problem.loss_only, scores, penalty, Solution(solution.w, solution.duals)
    )
