"""The largest strength worth trying for one regularizer, and the fit there to start from."""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.errors import dotted
from convexlearn.fit.linear_fit import LinearState
from convexlearn.fit.null_fit import null_fit
from convexlearn.fit.task import Task
from convexlearn.fit.threshold import factor_for, leading, least_duals, vanishes
from convexlearn.problem.terms import Solution
from convexlearn.solvers.budget import Budget


class Largest(NamedTuple):
    strength: float
    # Whether the regularizer's argument is exactly zero from there on.
    vanishes: bool
    # The null fit, as the state of an outcome.
    start: Any = None


def largest_strength(task: Task, index: int, budget: Budget) -> Largest:
    """Where the fit does not depend on the strength, the spec's own."""
    own = task.spec.regularizer[index].strength
    found = _linear(task, index, budget)
    usable = 0 < found.strength < np.inf
    return found._replace(strength=float(np.clip(found.strength, 1e-80, 1e100)) if usable else own)


def _linear(task: Task, index: int, budget: Budget) -> Largest:
    problem, strength = task.problem, task.spec.regularizer[index].strength
    origin, n_blocks = dotted(("regularizer", index)), len(problem.blocks)
    places = [j for j, term in enumerate(problem.penalties) if term.origin == origin]
    if not places:
        return Largest(strength, False)
    if (null := null_fit(task, origin, budget)) is None:
        return Largest(strength, False)
    own, (w, duals) = (
        places[leading([problem.penalties[j].function for j in places])],
        (null.solution.w, null.solution.duals),
    )
    g = sum(b.operator.adjoint(alpha) for b, alpha in zip(problem.blocks, duals, strict=False))
    found = least_duals(problem.penalties, own, w, g, duals[n_blocks:], problem.score_unit, budget)
    function = problem.penalties[own].function
    finder = null.finder if vanishes(function) else None
    start = LinearState(Solution(w, duals[:n_blocks] + found), task.coordinates, finder=finder)
    factor = factor_for(function, found[own], null.objective)
    return Largest(strength * factor, vanishes(function), start)
