"""The certificate where the coefficients are not written out.

The loss's dual α is first made feasible for the intercept. The penalties' dual is then fixed as
−Φ′α, and all that they need to say is what their conjugate is there.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.certificate.dual import bound_at, feasible_dual, trivial_bound
from convexlearn.certificate.gap import Certificate, GapScale, judged, stricter, with_group_gaps
from convexlearn.certificate.violation import gain_of_breaking, violation
from convexlearn.families.kernel.loss_only import LossOnlyProblem
from convexlearn.problem.far_targets import far_limit, pulled_in
from convexlearn.problem.terms import Solution


class PenaltyConjugate(NamedTuple):
    """The penalties' conjugate, once the dual is divided by `shrink` to enter its domain."""

    # For each output, unless the penalties tie them together.
    costs: Entrywise
    shrink: float = 1.0
    # What the bound may gain from a constraint on the coefficients being broken.
    gained: float = 0.0

    @property
    def cost(self) -> float:
        return float(np.sum(self.costs))


class ImplicitPenalty(NamedTuple):
    """The penalties at one point."""

    # For each output, unless the penalties tie them together.
    values: Entrywise
    # Takes the loss's dual on the scores, and the size of the objective.
    conjugate: Callable[[Array, float], PenaltyConjugate]
    violation: float = 0.0


def certify_implicit(
    loss_only: LossOnlyProblem, scores: Array, penalty: ImplicitPenalty, solution: Solution
) -> Certificate:
    """Judge a point by its scores without the intercept, and by what its penalties say."""
    problem = loss_only.problem
    limit = far_limit(problem)
    if limit is None or not np.isfinite(scores).all():
        return _certify(loss_only, scores, penalty, solution, strict=True)
    # Far targets would swamp the gap of the other rows, so it must also hold with those pulled in.
    fitted = loss_only.entries(loss_only.loss, scores) + loss_only.loss.operator.apply(solution.w)
    nearer = loss_only.with_problem(pulled_in(problem, limit, [fitted]))
    near = _certify(nearer, scores, penalty, solution, strict=True)
    return stricter(_certify(loss_only, scores, penalty, solution, strict=False), near)


def _certify(
    loss_only: LossOnlyProblem,
    scores: Array,
    penalty: ImplicitPenalty,
    solution: Solution,
    strict: bool,
) -> Certificate:
    problem = loss_only.problem
    fitted = loss_only.given(scores)
    w = solution.w
    arguments = fitted.arguments(w)
    scale = GapScale(problem, arguments, strict, penalty.values)
    objective = scale.objective
    denominator = scale.denominator
    if not math.isfinite(objective):
        return Certificate(solution, math.inf, problem.constant, math.inf, math.inf)
    duals = None
    if problem.loss.compares_rows:
        from convexlearn.certificate.tangents import PointOfTangency, with_tangent

        # It has no intercept, so the slope of any tangent is a feasible dual.
        tangent = PointOfTangency.near(problem, arguments[0], solution, denominator).tangent
        problem = with_tangent(problem, tangent)
        duals = [tangent.slope]
    elif objective > 0 and all(np.isfinite(alpha).all() for alpha in solution.duals):
        duals = feasible_dual(problem, solution.duals, denominator)
    conjugate = PenaltyConjugate(math.inf)
    if duals is not None:
        conjugate = penalty.conjugate(loss_only.on_scores(duals), denominator)
    bound = trivial_bound(problem)
    gained = 0.0
    if duals is not None and conjugate.cost < math.inf:
        of_loss = bound_at(problem, w, [alpha / conjugate.shrink for alpha in duals])
        value = of_loss.value - conjugate.cost
        magnitude = of_loss.magnitude + conjugate.cost
        # Even where the trivial bound is better, this dual is the one to go on from.
        bound = of_loss._replace(value=max(value, bound.value), magnitude=magnitude)
        gained = conjugate.gained + gain_of_breaking(fitted, arguments, bound.duals)
    broken = max(violation(fitted, w, arguments), penalty.violation)
    certificate = judged(problem, w, objective, denominator, bound, gained, broken)
    return with_group_gaps(certificate, scale.group_gaps(bound.duals, conjugate.costs))
