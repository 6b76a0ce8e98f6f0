"""The certificate: a point's objective, a lower bound, the gap between them, and the violation.

The gap is never less than (objective − lower_bound) / max(|objective|, 1e-6·s). It is larger where
`denominator` narrows that scale, where one independent output lags behind the others, or where the
problem with its far targets pulled in is further from solved.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from convexlearn import clock
from convexlearn.arrays import Array, Entrywise, Indices, Mask, total
from convexlearn.certificate.denominator import (
    LEAST_FRACTION,
    changeable_part,
    changeable_parts,
    denominator_of,
)
from convexlearn.certificate.dual import Bound, lower_bound
from convexlearn.certificate.residuals import bound_from_residuals
from convexlearn.certificate.violation import (
    LARGEST_VIOLATION,
    gain_of_breaking,
    is_within_bounds,
    violation,
)
from convexlearn.certificate.weak_directions import (
    NOTHING_HIDDEN,
    HiddenGain,
    WeakDirections,
    hidden_gain,
    weak_directions,
)
from convexlearn.problem.custom import cone_multipliers_of, has_custom, with_cone_multipliers
from convexlearn.problem.far_targets import far_limit, pulled_in
from convexlearn.problem.outputs import Groups, Subproblem, independent_groups
from convexlearn.problem.terms import Problem, Solution

_Point = TypeVar("_Point")
# No smaller difference of an objective and a bound can be told from none.
_OBJECTIVE_ROUNDING = 1e-15
# What weak directions may hide is estimated for an optimum within one natural change in the scores.
# Beyond this fraction of the objective it may lie much further out, and no bound is known.
_MOST_HIDDEN = 1e-2


@dataclass(frozen=True)
class Certificate:
    """How far a point is from optimal and from feasible."""

    # The point that was judged, with the feasible dual behind `lower_bound`.
    solution: Solution
    objective: float
    lower_bound: float
    # Both are relative: to the size of the objective, and to the scale of the worst constraint.
    gap: float
    violation: float
    # The bound exceeds the objective by more than rounding and the violation explain.
    inconsistent: bool = False
    within_bounds: bool = True
    # The gap of each group of outputs, where nothing ties them together.
    group_gaps: Array | None = None
    # Columns that are so nearly dependent that no solver could close the gap.
    unresolved: Indices | None = None
    # How much the rounding of a kernel's values has been charged to the lower bound.
    rounding: float = 0.0
    # Whether the bound rests on a randomised estimate, and so holds only with high probability.
    is_randomised: bool = False

    @property
    def feasible(self) -> bool:
        return self.violation <= LARGEST_VIOLATION and self.within_bounds

    def proves(self, tolerance: float) -> bool:
        """Return whether the point is feasible, and optimal to this tolerance."""
        return abs(self.gap) <= tolerance and self.feasible and not self.inconsistent

    def lagging(self, tolerance: float) -> Mask | bool:
        """Return which groups of outputs may be what keeps it from being a proof."""
        if self.group_gaps is None or not self.feasible or (self.group_gaps <= tolerance).all():
            return not self.proves(tolerance)
        return ~(self.group_gaps <= tolerance)


class Certified(NamedTuple, Generic[_Point]):
    """A point of any family, with the feasible dual behind its bound, and its certificate."""

    point: _Point
    certificate: Certificate
    # The training rows' features times the coefficients, where certifying has computed them.
    products: Array | None = None


class _Effort(NamedTuple):
    """When to stop improving a bound: at this gap, or at this time on the clock."""

    tolerance: float
    deadline: float = math.inf


class GapScale:
    """One point's objective, and what its gap is measured against.

    `penalty` is the value of penalties that are not among the terms, with an entry for each output
    unless they tie them.
    """

    def __init__(
        self,
        problem: Problem,
        arguments: list[Array],
        strict: bool,
        penalty: Entrywise | None = None,
    ) -> None:
        may_be_independent = penalty is None or np.ndim(penalty) > 0
        penalty = 0.0 if penalty is None else penalty
        values = problem.values(arguments)
        self.problem = problem
        self.objective = problem.constant + sum(values) + float(np.sum(penalty))
        self.denominator = abs(self.objective)
        self.groups = None
        if not math.isfinite(self.objective):
            return
        if not strict:
            self.denominator = denominator_of(problem, abs(self.objective))
            return
        loss = sum(values[: len(problem.blocks)])
        self.denominator = changeable_part(problem, abs(self.objective), loss)
        if may_be_independent:
            self.groups = independent_groups(problem)
        if (groups := self.groups) is not None:
            pairs = enumerate(zip(problem.terms, arguments, strict=True))
            parts = [groups.sums(j, term.function.values(z)) for j, (term, z) in pairs]
            self._objectives = total(parts) + groups.of_each_output(penalty)
            self._denominators = changeable_parts(problem, groups, self._objectives, parts[0])

    def group_gaps(self, duals: list[Array], costs: Entrywise = 0.0) -> Array | None:
        """Return each independent group's gap for a feasible dual.

        `costs` are what else is to be taken off each output's bound.
        """
        if (groups := self.groups) is None:
            return None
        bounds = total(
            groups.sums(j, alpha * term.shift - term.function.conjugates(alpha))
            for j, (term, alpha) in enumerate(zip(self.problem.terms, duals, strict=True))
        )
        bounds = np.fmax(bounds - groups.of_each_output(costs), 0.0)
        return np.abs(self._objectives - bounds) / self._denominators

    def is_closed_by(self, bound: Bound, tolerance: float) -> bool:
        """Return whether this bound leaves every gap within the tolerance."""
        if bound.value < self.objective - tolerance * self.denominator:
            return False
        gaps = self.group_gaps(bound.duals)
        return gaps is None or bool(gaps.max() <= tolerance)


def certify(
    problem: Problem, solution: Solution, tolerance: float = 0.0, seconds: float = math.inf
) -> Certificate:
    """Judge any point and any guess at its duals. Nothing about either is trusted.

    The tolerance only says when a cheap bound is good enough, and `seconds` how long a better one
    may take.
    """
    effort = _Effort(tolerance, clock.now() + seconds)
    if (limit := far_limit(problem)) is None or not np.isfinite(solution.w).all():
        return _certify(problem, solution, effort, strict=True)
    scores = [block.operator.apply(solution.w) for block in problem.blocks]
    near = _certify(pulled_in(problem, limit, scores), solution, effort, strict=True)
    return stricter(_certify(problem, near.solution, effort, strict=False), near)


def stricter(stated: Certificate, near: Certificate) -> Certificate:
    """Return the certificate of the problem as stated, held to that of a nearer one too.

    `near` judges the same point with the far targets pulled in.
    """
    return replace(
        stated,
        gap=max(stated.gap, near.gap, key=abs),
        violation=max(stated.violation, near.violation),
        group_gaps=near.group_gaps,
        unresolved=near.unresolved,
    )


def certify_subproblem(problem: Problem, solution: Solution, tolerance: float) -> Certificate:
    """Return the plain gap of a solver's own subproblem, on which no claim will rest."""
    return _certify(problem, solution, _Effort(tolerance), strict=False, is_claim=False)


def _certify(
    problem: Problem, solution: Solution, effort: _Effort, strict: bool, is_claim: bool = True
) -> Certificate:
    w = solution.w
    arguments = problem.arguments(solution.w)
    is_custom = has_custom(problem)
    scale = GapScale(problem, arguments, strict)
    floor = -math.inf if is_custom else min(problem.constant, 0.0)
    if not math.isfinite(scale.objective):
        return Certificate(solution, math.inf, floor, math.inf, math.inf)
    weak = weak_directions(problem) if is_claim else []
    bound = _bound(problem, solution, arguments, scale, weak, effort)
    hidden = hidden_gain(problem, weak, bound.duals) if weak else NOTHING_HIDDEN
    lost = float(np.sum(hidden.by_output))
    if lost > _MOST_HIDDEN * scale.denominator:
        bound = bound._replace(value=floor)
    elif lost:
        bound = bound._replace(value=max(bound.value - lost, floor))
    broken = violation(problem, w, arguments)
    # What breaking a custom constraint gains is not known.
    gained = math.inf if is_custom and broken else gain_of_breaking(problem, arguments, bound.duals)
    certificate = judged(problem, w, scale.objective, scale.denominator, bound, gained, broken)
    if is_custom and scale.groups is not None:
        gaps: Array | None = _gaps_apart(problem, scale.groups, solution, effort)
    else:
        gaps = scale.group_gaps(bound.duals, hidden.by_output)
    certificate = with_group_gaps(certificate, gaps)
    return replace(
        certificate,
        solution=with_cone_multipliers(w, bound.duals, cone_multipliers_of(solution)),
        within_bounds=is_within_bounds(problem, arguments),
        unresolved=_unresolved(hidden, effort.tolerance * scale.denominator),
    )


def _bound(
    problem: Problem,
    solution: Solution,
    arguments: list[Array],
    scale: GapScale,
    weak: list[WeakDirections],
    effort: _Effort,
) -> Bound:
    """Return a lower bound, in the way that the problem's terms allow."""
    size = scale.denominator
    is_enough = partial(scale.is_closed_by, tolerance=effort.tolerance)
    if problem.loss.compares_rows:
        from convexlearn.certificate.tangents import PointOfTangency, bound_by_tangent, with_tangent

        z = arguments[0]
        if not has_custom(problem):
            return bound_by_tangent(problem, solution, z, size, is_enough, effort.deadline)
        problem = with_tangent(problem, PointOfTangency.near(problem, z, solution, size).tangent)
    if has_custom(problem):
        return bound_from_residuals(problem, solution, arguments, size)
    # Nothing is below zero, so an objective of zero needs no dual.
    duals = (solution if scale.objective > 0 else problem.zero_solution()).duals
    return lower_bound(problem, solution.w, duals, size, is_enough, weak, effort.deadline)


def _gaps_apart(problem: Problem, groups: Groups, solution: Solution, effort: _Effort) -> Array:
    """Return each group's gap as a problem of its own, for terms that have no conjugate to sum."""
    gaps = []
    for chosen in np.eye(len(groups.references), dtype=bool):
        part = Subproblem(problem, groups, chosen)
        gaps.append(_certify(part.problem, part.taken_from(solution), effort, strict=True).gap)
    return np.abs(gaps)


def _unresolved(hidden: HiddenGain, allowed: float) -> Indices | None:
    return hidden.columns if hidden.unavoidable > allowed else None


def with_group_gaps(certificate: Certificate, gaps: Array | None) -> Certificate:
    """Return the certificate with a gap that is at least that of each independent group."""
    if gaps is None:
        return certificate
    return replace(
        certificate, gap=max(certificate.gap, float(gaps.max()), key=abs), group_gaps=gaps
    )


def judged(
    problem: Problem,
    w: Array,
    objective: float,
    denominator: float,
    bound: Bound,
    gained: float = 0.0,
    broken: float = 0.0,
) -> Certificate:
    """Return the certificate of a point with this objective and this bound.

    `broken` is the point's violation, and `gained` what that may have taken off the objective.
    """
    rounding = 1e-12 * (abs(objective) + bound.magnitude)
    lower = bound.value
    surplus = bound.value - objective
    inconsistent = bool(surplus > gained + rounding + 1e-12 * problem.reference)
    distance = -surplus
    if 0 < surplus <= min(rounding, 1e-9 * denominator):
        lower = objective
        distance = 0.0
    elif broken <= LARGEST_VIOLATION and not inconsistent:
        lower = min(lower, objective)
        distance = max(surplus, distance + (gained if math.isfinite(gained) else 0.0))
    if denominator < LEAST_FRACTION * abs(objective):
        distance = max(distance, _OBJECTIVE_ROUNDING * abs(objective), key=abs)
    point = Solution(w, bound.duals)
    return Certificate(point, objective, lower, distance / denominator, broken, inconsistent)
