"""The hinge on pairs, through smoothed hinges of ever smaller width.

The pairs are too many for any method that keeps a number for each. A smoothed hinge has a gradient
and a curvature that need none, so the solvers of smooth losses take it. Each starts from the last
ones' answers. The smoothing costs at most μ/8 for each pair near the kink, so the gap falls as μ².
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from convexlearn.functions.comparative.pairs import WIDTHS, HingeOnPairs, SmoothedHingeOnPairs
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.polish.confinement import confined
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.subproblems import solve_by

# A smoothed problem that will not be the last is solved to this fraction of what smoothing costs.
_ROUGHNESS = 1e-3
# After this many widths in a row that could not be solved, a narrower one would be no better.
_MOST_FAILURES = 2


def _any_smooth_route(problem: Problem) -> list[ProblemSolver]:
    names = "newton", "proximal_gradient", "augmented_lagrangian"
    return [SOLVERS[name] for name in names if SOLVERS[name].why_unsupported(problem) is None]


class Smoothing(ProblemSolver):
    """Minimises smoothed hinges in turn, each by the routes that a function chooses for it."""

    name = "smoothing"
    rationale = "the pairs are too many to write out, and a smoothed hinge needs only sorted scores"

    def __init__(
        self, routes_for: Callable[[Problem], list[ProblemSolver]] = _any_smooth_route
    ) -> None:
        self._routes_for = routes_for

    def why_unsupported(self, problem: Problem) -> str | None:
        return None if isinstance(problem.loss, HingeOnPairs) else "it is for the hinge on pairs"

    def rewrite(self, problem: Problem) -> Rewritten:
        inner = self._routes_for(_smoothed(problem, 1.0))[0].name
        step = f"Round the hinge's kink ever less, and solve each smooth problem by {inner}."
        return Rewritten(problem, steps=[step])

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        solution = self.start or problem.zero_solution()
        cost = 1.0
        earlier = None
        n_failures = 0
        for width in WIDTHS.tolist():
            smoothed = _smoothed(problem, width)
            start = solution if earlier is None else _extrapolated(smoothed, earlier, solution)
            earlier = solution if width < WIDTHS[0] else None
            accuracy = max(_ROUGHNESS * cost, tolerance / 10)
            solution, is_solved = self._solved(smoothed, start, accuracy, budget)
            cost = _cost_of_smoothing(smoothed, solution)
            if cost <= tolerance and accuracy > tolerance / 10:
                solution, is_solved = self._solved(smoothed, solution, tolerance / 10, budget)
                cost = _cost_of_smoothing(smoothed, solution)
            budget.report(cost)
            budget.keep(lambda: solution)  # noqa: B023
            n_failures = 0 if is_solved else n_failures + 1
            if budget.spent or n_failures == _MOST_FAILURES:
                break
            if cost <= tolerance:
                yield solution
        yield solution

    def _solved(
        self, problem: Problem, start: Solution, accuracy: float, budget: Budget
    ) -> tuple[Solution, bool]:
        """Return the minimiser of a smoothed problem, and whether it is as accurate as asked.

        The loss's dual is its own slope there, from which the certificate can tell the width.
        """
        for route in self._routes_for(problem):
            answer, is_accurate = solve_by(route, problem, start, accuracy, budget)
            start = answer or start
            if is_accurate or budget.spent:
                break
        slope = problem.loss.local(problem.blocks[0].at(start.w)).slope
        return Solution(start.w, [slope, *start.duals[1:]]), is_accurate


def _smoothed(problem: Problem, width: float) -> Problem:
    assert isinstance(problem.loss, HingeOnPairs)
    block = replace(problem.blocks[0], function=problem.loss.smoothed(width))
    return replace(problem, blocks=(block,))


def _extrapolated(smoothed: Problem, earlier: Solution, latest: Solution) -> Solution:
    """Return the next point on the line through the last two minimisers, if that is a better start.

    The minimiser is piecewise linear in μ. On that line, the pairs near the kink stay near it.
    """
    w = latest.w + (latest.w - earlier.w) * (WIDTHS[1] / WIDTHS[0])
    w = confined(smoothed, np.where(w * latest.w > 0, w, 0.0))
    ahead, here = (smoothed.value(smoothed.arguments(each)) for each in (w, latest.w))
    return replace(latest, w=w) if ahead < here else latest


def _cost_of_smoothing(smoothed: Problem, solution: Solution) -> float:
    """Return the fraction of the objective by which a tangent here may overstate the hinge."""
    arguments = smoothed.arguments(solution.w)
    assert isinstance(smoothed.loss, SmoothedHingeOnPairs)
    excess = smoothed.loss.excess_of_tangent(arguments[0])
    return excess / smoothed.size(smoothed.value(arguments))
