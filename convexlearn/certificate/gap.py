"""The violation, and  gap = (objective − lower_bound) / max(|objective|, 1e-6·s)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.dual import Bound, lower_bound
from convexlearn.certificate.residuals import bound_from_residuals
from convexlearn.functions.described import Described
from convexlearn.problem.custom import has_custom, witness_of, witnessed
from convexlearn.problem.terms import ORDERING, Problem, Solution, Term

LARGEST_VIOLATION = 1e-8
# Objectives below this fraction of the best constant's loss are compared with that instead.
FLOOR = 1e-6


@dataclass(frozen=True)
class Certificate:
    # The point that was judged, with the feasible dual behind `lower_bound`.
    solution: Solution
    objective: float
    lower_bound: float
    gap: float
    violation: float
    # The bound exceeds the objective by more than rounding and the violation explain.
    inconsistent: bool = False
    within_bounds: bool = True

    @property
    def feasible(self) -> bool:
        return self.violation <= LARGEST_VIOLATION and self.within_bounds

    def proves(self, tolerance: float) -> bool:
        return abs(self.gap) <= tolerance and self.feasible and not self.inconsistent


def certify(problem: Problem, solution: Solution, tolerance: float = 0.0) -> Certificate:
    """Judge any point and any guess at its duals. Nothing about either is trusted. The
    tolerance only says when a cheap bound is good enough."""
    w, arguments = solution.w, problem.arguments(solution.w)
    objective = problem.value(arguments)
    is_custom = has_custom(problem)
    if not math.isfinite(objective):
        return Certificate(solution, math.inf, -math.inf if is_custom else 0.0, math.inf, math.inf)
    denominator = denominator_of(problem, abs(objective))
    if is_custom:
        bound = bound_from_residuals(problem, solution, arguments, denominator)
    else:
        # Nothing is below zero, so an objective of zero needs no dual.
        guess = solution if objective > 0 else problem.zero_solution()
        enough = objective - tolerance * denominator
        bound = lower_bound(problem, w, guess.duals, denominator, enough)
    broken = violation(problem, w, arguments)
    # What breaking a custom constraint gains is not known.
    gained = math.inf if is_custom and broken else gain_of_breaking(problem, arguments, bound.duals)
    pairs = zip(problem.terms, arguments, strict=True)
    return replace(
        judged(problem, w, objective, denominator, bound, gained),
        solution=witnessed(w, bound.duals, witness_of(solution)),
        violation=broken,
        within_bounds=not any(t.is_bound and t.function.excess(z).any() for t, z in pairs),
    )


def gain_of_breaking(problem: Problem, arguments: list[Array], duals: list[Array]) -> float:
    """Breaking a constraint lowers the objective by at most the excess times its dual."""
    return sum(
        float(np.sum(np.abs(alpha) * term.function.excess(z)))
        for term, z, alpha in zip(problem.terms, arguments, duals, strict=True)
        if term.function.is_constraint and not isinstance(term.function, Described)
    )


def judged(
    problem: Problem, w: Array, objective: float, denominator: float, bound: Bound, gained: float
) -> Certificate:
    """The gap between an objective and a bound, with no regard to constraints."""
    rounding = 1e-12 * (abs(objective) + bound.magnitude)
    lower, surplus = bound.value, bound.value - objective
    inconsistent = bool(surplus > gained + rounding + 1e-12 * problem.reference)
    if 0 < surplus <= min(rounding, 1e-9 * denominator):
        lower = objective
    gap = (objective - lower) / denominator
    return Certificate(Solution(w, bound.duals), objective, lower, gap, 0.0, inconsistent)


def violation(problem: Problem, w: Array, arguments: list[Array]) -> float:
    """The most that any constraint is broken by, relative to its own scale."""
    broken = (
        term.function.breach(z, problem.score_unit * term.operator.row_norms)
        if isinstance(term.function, Described)
        else float(term.function.excess(z).max()) / _size(problem, term, w)
        for term, z in zip(problem.terms, arguments, strict=True)
        if term.function.is_constraint
    )
    return max(broken, default=0.0)


def _size(problem: Problem, term: Term, w: Array) -> float:
    """A constraint's own scale: its bound, or within reason the largest term that it adds up."""
    if term.origin in ("loss", ORDERING):
        return term.size
    natural = problem.score_unit * float(term.operator.row_norms.min())
    if term.is_bound:
        return term.size or natural
    # The cap keeps a point that has run off to infinity from looking feasible.
    largest = min(np.max(term.operator.column_norms * np.abs(w)), 1e3 * max(term.size, natural))
    return max(term.size or 1e-6 * natural, float(largest))


def denominator_of(problem: Problem, objective: float) -> float:
    # s is at most the reference, so the search for it is rarely needed.
    if objective >= FLOOR * problem.reference:
        return objective
    s = problem.best_constant() or problem.reference
    return max(objective, FLOOR * min(s, problem.reference))
