"""The hinge on pairs, through smoothed hinges of ever smaller width.

The pairs are too many for any method that keeps a number for each. A smoothed hinge has a gradient
and a curvature that need none, so the solvers of smooth losses take it. Each starts from the last
one's answer. The smoothing costs at most μ/8 for each pair near the kink, so the gap falls as μ².
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from convexlearn.functions.comparative.pairs import WIDTHS, HingeOnPairs, SmoothedHingeOnPairs
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.subproblems import solve_by

# A smoothed problem that will not be the last is solved to this fraction of what smoothing costs.
_ROUGHNESS = 0.1
_ROUGHEST = 1e-3


def _any_smooth_route(problem: Problem) -> list[ProblemSolver]:
    names = "newton", "proximal_gradient", "augmented_lagrangian"
    return [SOLVERS[name] for name in names if SOLVERS[name].why_unsupported(problem) is None]


class Smoothing(ProblemSolver):
    """Minimises smoothed hinges in turn, each by the routes that a function chooses for it."""

    name = "smoothing"
    rationale = "the pairs are too many to write out, and a smoothed hinge needs only sorted scores"
    needs_polish = False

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
        for width in WIDTHS.tolist():
            smoothed = _smoothed(problem, width)
            solution = self._solved(smoothed, solution, min(_ROUGHNESS * cost, _ROUGHEST), budget)
            cost = _cost_of_smoothing(smoothed, solution)
            if cost <= tolerance / 2:
                solution = self._solved(smoothed, solution, tolerance / 10, budget)
                cost = max(_cost_of_smoothing(smoothed, solution), tolerance / 10)
            budget.report(cost)
            budget.keep(lambda: solution)  # noqa: B023
            if budget.spent:
                break
            if cost <= tolerance:
                yield solution
        yield solution

    def _solved(
        self, problem: Problem, start: Solution, accuracy: float, budget: Budget
    ) -> Solution:
        """Return the minimiser of a smoothed problem, with its own slope as the loss's dual."""
        for route in self._routes_for(problem):
            answer, is_accurate = solve_by(route, problem, start, accuracy, budget)
            start = answer or start
            if is_accurate or budget.spent:
                break
        slope = problem.loss.local(problem.blocks[0].at(start.w)).slope
        return Solution(start.w, [slope, *start.duals[1:]])


def _smoothed(problem: Problem, width: float) -> Problem:
    assert isinstance(problem.loss, HingeOnPairs)
    block = replace(problem.blocks[0], function=problem.loss.smoothed(width))
    return replace(problem, blocks=(block,))


def _cost_of_smoothing(smoothed: Problem, solution: Solution) -> float:
    """Return the fraction of the objective by which a tangent here may overstate the hinge."""
    arguments = smoothed.arguments(solution.w)
    assert isinstance(smoothed.loss, SmoothedHingeOnPairs)
    excess = smoothed.loss.excess_of_tangent(arguments[0])
    return excess / smoothed.size(smoothed.value(arguments))
