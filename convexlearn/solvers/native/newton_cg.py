"""Newton's method with conjugate gradients, where every term has a gradient.

It never forms the Hessian unless that is cheap, so it suits the softmax, whose Hessian couples all
the classes.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from convexlearn.problem.hessian import NewtonSystems
from convexlearn.problem.terms import Problem, Solution
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.second_order import Smoothed

_MOST_ITERATIONS = 300


class NewtonCG(ProblemSolver):
    """Truncated Newton, whose systems are solved more accurately as the gains shrink."""

    name = "newton_cg"
    rationale = "every term is smooth, so Newton steps need only products with the data"

    def why_unsupported(self, problem: Problem) -> str | None:
        nonsmooth = (term.origin for term in problem.terms if not term.function.has_gradient)
        return next((f"`{origin}` is not smooth" for origin in nonsmooth), None)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        start = np.zeros(problem.width) if self.start is None else self.start.w
        systems = NewtonSystems(problem, steady=True)
        objective = Smoothed(problem, [term.function.local for term in problem.terms], start, 0.0)
        point = objective.at(start)
        goal = tolerance
        gain = 1.0
        for _ in range(_MOST_ITERATIONS):
            if budget.spent:
                break
            value = objective.value(point)
            gradient = objective.gradient(point)
            size = problem.size(value + problem.constant)
            # Levenberg's damping, which fades with the gradient, keeps flat directions in check.
            ridge = 1e-4 * float(np.linalg.norm(gradient)) / problem.score_unit
            ridge += 1e-13 * size / problem.score_unit**2
            accuracy = min(max(gain**0.25, 0.02), 0.3)
            next_point = None
            with budget.abandoning():
                next_point = objective.step(point, gradient, systems, accuracy, ridge)
            if next_point is None:
                break
            point = next_point
            gain = abs(value - objective.value(next_point)) / size
            budget.report(gain)
            budget.keep(partial(Solution, point.w, point.slopes))
            if gain <= goal:
                if goal < 1e-17:
                    break
                goal = min(gain, goal) * 1e-2
                yield Solution(point.w, point.slopes)
        yield Solution(point.w, point.slopes)
