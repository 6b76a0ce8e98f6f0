"""The certificate of a matrix completion, from factors and a dual on the observed cells.

The trace norm's dual is minus the loss's, spread over the cells. So the loss's dual is first made
feasible for the intercept, and then shrunk until its spectral norm is within the strength.
"""

import math
from typing import NamedTuple

import numpy as np

from convexlearn.certificate.dual import bound_at, feasible_dual
from convexlearn.certificate.gap import Certificate, denominator_of, judged
from convexlearn.certificate.spectral_bound import spectral_bound
from convexlearn.features.factors import Factors
from convexlearn.problem.completion import Completion, LowRankSolution
from convexlearn.problem.terms import Solution


class CompletionCertificate(NamedTuple):
    factors: Factors
    # Its solution holds the intercept and the loss's dual.
    certificate: Certificate
    probabilistic: bool


def certify_completion(problem: Completion, solution: LowRankSolution) -> CompletionCertificate:
    factors, w, dual = solution
    left, values, right = factors.svd()
    fitted, scalar = problem.given(factors), problem.scalar
    objective = fitted.value(fitted.arguments(w)) + problem.strength * float(values.sum())
    if not math.isfinite(objective):
        failed = Certificate(Solution(w, [dual]), math.inf, 0.0, math.inf, math.inf)
        return CompletionCertificate(factors, failed, False)
    denominator = denominator_of(scalar, objective)
    feasible = (
        feasible_dual(scalar, [dual], denominator) if scalar.width else [scalar.loss.clip(dual)]
    )
    alpha = np.zeros_like(dual) if feasible is None or not np.isfinite(dual).all() else feasible[0]
    norm = spectral_bound(problem.spread(alpha), left, right, problem.strength)
    bound = bound_at(scalar, w, [alpha / max(norm.value / problem.strength, 1.0)])
    found = judged(scalar, w, objective, denominator, bound, gained=0.0)
    return CompletionCertificate(factors, found, norm.probabilistic)
