"""The gap that the certificate will find for a solution, foreseen without a large linear system.

Where the penalties can absorb what is left of Σ Aⱼ'αⱼ, the bound is the certificate's own.
Elsewhere that remainder r is charged at |r|'|w|, and at the shrinking that its repair will need.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.absorption import absorbed
from convexlearn.certificate.dual import bound_at, feasible_dual
from convexlearn.certificate.violation import LARGEST_VIOLATION, gain_of_breaking, violation
from convexlearn.problem.terms import Problem, Solution


class Estimate(NamedTuple):
    """About the relative gap, what it is relative to, and whether absorption gave the bound."""

    gap: float
    size: float
    is_absorbed: bool


def estimated(problem: Problem, solution: Solution, goal: float) -> Estimate:
    """Return the estimate, whose gap exceeds `goal` while a constraint is broken too far."""
    w = solution.w
    arguments = problem.arguments(w)
    objective = problem.value(arguments)
    size = problem.size(objective)
    pairs = zip(problem.terms, solution.duals, strict=True)
    duals = [term.function.clip(alpha) for term, alpha in pairs]
    feasible = absorbed(problem, duals, lambda part, guess: feasible_dual(part, guess, size))
    if feasible is None:
        distance = _distance_before_repair(problem, w, duals, objective)
    else:
        distance = abs(objective - bound_at(problem, w, *feasible).value)
    # No term is negative, so the zero dual proves that much.
    distance = min(distance, objective - problem.constant)
    distance += gain_of_breaking(problem, arguments, duals)
    broken = violation(problem, w, arguments) / LARGEST_VIOLATION
    gap = max(distance / size, goal * broken if broken > 1 else 0.0)
    return Estimate(gap, size, feasible is not None)


def _distance_before_repair(
    problem: Problem, w: Array, duals: list[Array], objective: float
) -> float:
    dual_value = problem.constant + sum(
        float(np.sum(alpha * term.shift)) - term.function.conjugate(alpha)
        for term, alpha in zip(problem.terms, duals, strict=True)
    )
    remainder = np.abs(problem.adjoint(duals))
    # Spread over a column's rows, its remainder changes each dual by about this fraction.
    summands = problem.summands(duals)
    shrinking = np.max(remainder / (summands + summands.mean() + 1e-300))
    return abs(objective - dual_value) + float(remainder @ np.abs(w) + shrinking * objective)
