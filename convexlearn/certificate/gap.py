"""The violation, and  gap = (objective − lower_bound) / max(|objective|, 1e-6·s)."""

import math
from dataclasses import dataclass

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.dual import lower_bound, summands
from convexlearn.problem.build import constant_loss
from convexlearn.problem.terms import Problem, Solution, Term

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

    @property
    def feasible(self) -> bool:
        return self.violation <= LARGEST_VIOLATION

    def proves(self, tolerance: float) -> bool:
        return abs(self.gap) <= tolerance and self.feasible and not self.inconsistent


def certify(problem: Problem, solution: Solution) -> Certificate:
    """Judge any point and any guess at its duals. Nothing about either is trusted."""
    w, arguments = solution.w, problem.arguments(solution.w)
    objective = problem.value(arguments)
    if not math.isfinite(objective):
        return Certificate(solution, math.inf, 0.0, math.inf, math.inf)
    denominator = _denominator(problem, objective)
    bound = lower_bound(problem, w, solution.duals, denominator)
    # Breaking a constraint lowers the objective by at most the excess times its dual.
    gained = sum(
        float(np.sum(np.abs(alpha) * term.function.excess(z)))
        for term, z, alpha in zip(problem.terms, arguments, bound.duals, strict=True)
        if term.function.is_constraint
    )
    rounding = 1e-12 * (objective + bound.magnitude + summands(problem, bound.duals) @ np.abs(w))
    lower, surplus = bound.value, bound.value - objective
    inconsistent = bool(surplus > gained + rounding + 1e-12 * problem.reference)
    if 0 < surplus <= rounding:
        lower = objective
    gap = (objective - lower) / denominator
    broken = violation(problem, w, arguments)
    return Certificate(Solution(w, bound.duals), objective, lower, gap, broken, inconsistent)


def violation(problem: Problem, w: Array, arguments: list[Array]) -> float:
    """The most that any constraint is broken by, relative to its own scale."""
    broken = (
        float(term.function.excess(z).max()) / _size(problem, term, w)
        for term, z in zip(problem.terms, arguments, strict=True)
        if term.function.is_constraint
    )
    return max(broken, default=0.0)


def _size(problem: Problem, term: Term, w: Array) -> float:
    """A constraint's own scale: its bound, or the largest term in it where that is larger."""
    if term.origin == "loss":
        return term.size
    largest = float(np.max(term.operator.column_norms * np.abs(w)))
    # With a bound of zero and terms that vanish, only rounding is left to compare with.
    return max(term.size or 1e-6 * problem.score_unit * term.operator.row_norms.min(), largest)


def _denominator(problem: Problem, objective: float) -> float:
    # s is at most the reference, so the search for it is rarely needed.
    if objective >= FLOOR * problem.reference:
        return objective
    return max(objective, FLOOR * _best_constant_loss(problem))


def _best_constant_loss(problem: Problem) -> float:
    """s, by golden-section search; the reference where s is zero or infinite."""

    def loss(score: float) -> float:
        return constant_loss(problem.blocks, score)

    reach = problem.score_unit
    while min(loss(reach), loss(-reach)) < min(loss(reach / 2), loss(-reach / 2)) and reach < 1e150:
        reach *= 2
    low, high, golden = -reach, reach, (3 - math.sqrt(5)) / 2
    best, least = 0.0, loss(0.0)
    for _ in range(80):
        trial = best + golden * (high - best if high - best > best - low else low - best)
        value = loss(trial)
        if value < least:
            low, high = (best, high) if trial > best else (low, best)
            best, least = trial, value
        else:
            low, high = (low, trial) if trial > best else (trial, high)
    usable = 1e-14 * problem.reference < least <= problem.reference
    return least if usable else problem.reference
