"""The certificate where the coefficients are not written out.

The loss's dual α is first made feasible for the intercept. The penalties' dual is then fixed as
−Φ′α, and all that they need to say is what their conjugate is there.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.dual import bound_at, feasible_dual
from convexlearn.certificate.gap import (
    Certificate,
    denominator_of,
    gain_of_breaking,
    judged,
    violation,
)
from convexlearn.problem.skeleton import Skeleton
from convexlearn.problem.terms import Solution


class Price(NamedTuple):
    """The penalties' conjugate, once the dual is divided by `shrink` to enter its domain."""

    cost: float
    shrink: float = 1.0
    # What the bound may gain from a constraint on the coefficients being broken.
    gained: float = 0.0


def certify_implicit(
    skeleton: Skeleton,
    scores: Array,
    penalty: float,
    solution: Solution,
    price: Callable[[Array, float], Price],
) -> Certificate:
    """`price` takes the loss's dual on the scores, and the size of the objective."""
    problem, fitted, w = skeleton.problem, skeleton.given(scores), solution.w
    arguments = fitted.arguments(w)
    objective = fitted.value(arguments) + penalty
    if not math.isfinite(objective):
        return Certificate(solution, math.inf, 0.0, math.inf, math.inf)
    denominator, bound, gained = denominator_of(problem, objective), bound_at(problem, w, None), 0.0
    duals = None
    if objective > 0 and all(np.isfinite(alpha).all() for alpha in solution.duals):
        duals = feasible_dual(problem, solution.duals, denominator)
    if (
        duals is not None
        and (found := price(skeleton.on_scores(duals), denominator)).cost < math.inf
    ):
        plain = bound_at(problem, w, [alpha / found.shrink for alpha in duals])
        value, magnitude = plain.value - found.cost, plain.magnitude + found.cost
        # Even where the trivial bound is better, this dual is the one to go on from.
        bound = plain._replace(value=max(value, bound.value), magnitude=magnitude)
        gained = found.gained + gain_of_breaking(fitted, arguments, bound.duals)
    certificate = judged(problem, w, objective, denominator, bound, gained)
    return replace(certificate, violation=violation(fitted, w, arguments))
