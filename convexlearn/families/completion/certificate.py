"""The certificate of a matrix completion, from factors and a dual on the observed cells.

The trace norm's dual is minus the loss's, spread over the cells. So the loss's dual is first made
feasible for the intercept, and then shrunk until its spectral norm is within the strength.
"""

from dataclasses import replace

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certified
from convexlearn.families.completion.problem import Completion, LowRankSolution
from convexlearn.families.completion.spectral_bound import spectral_bound
from convexlearn.families.kernel.implicit_certificate import (
    ImplicitPenalty,
    PenaltyConjugate,
    certify_implicit,
)
from convexlearn.problem.terms import Solution


def certify_completion(
    problem: Completion, solution: LowRankSolution
) -> Certified[LowRankSolution]:
    """Judge any factors, and any guess at the dual."""
    factors, w, dual = solution
    left, values, right = factors.svd()
    probabilistic = False

    def conjugate(G: Array, _: float) -> PenaltyConjugate:
        nonlocal probabilistic
        norm = spectral_bound(problem.spread(G[:, 0]), left, right, problem.strength)
        probabilistic = norm.probabilistic
        return PenaltyConjugate(0.0, max(norm.value / problem.strength, 1.0))

    scores = factors.at(problem.rows, problem.columns)[:, None]
    penalty = ImplicitPenalty(problem.strength * float(values.sum()), conjugate)
    certificate = certify_implicit(problem.loss_only, scores, penalty, Solution(w, [dual]))
    point = solution._replace(dual=certificate.solution.duals[0])
    return Certified(point, replace(certificate, is_randomised=probabilistic))
