"""Damped Newton for a smooth loss with any regularizers and constraints.

Each step replaces the loss by its quadratic model, a weighted least squares, and leaves the other
terms as they are. The model is compressed to p rows by one weighted Gram matrix and handed to the
first inner solver that takes it, so the rows are visited a few times per step whatever the
penalties. The model's duals are feasible for the problem itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array
from convexlearn.certificate.gap import violation
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget

_MOST_ITERATIONS = 200
_TIGHTEST = 1e-16


class Newton(Solver):
    name = "newton"
    merit = "the loss is smooth, so a few weighted least-squares steps reach the optimum"

    def __init__(self, inner: Sequence[Solver]) -> None:
        self._candidates = inner

    def inner(self, problem: Problem) -> Solver:
        """The solver for the quadratic models of this problem."""
        square = Piecewise(Piece(softness=1.0))
        model = replace(problem, blocks=tuple(replace(b, function=square) for b in problem.blocks))
        return next(solver for solver in self._candidates if solver.obstacle(model) is None)

    def obstacle(self, problem: Problem) -> str | None:
        return None if problem.loss.smooth else "the loss is not smooth"

    def rewrite(self, problem: Problem) -> Rewritten:
        step = (
            f"Minimise a quadratic model of the loss at each step, by {self.inner(problem).name}."
        )
        return Rewritten(problem, steps=[step])

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        inner = self.inner(problem)
        latest = problem.zero_solution()
        w, arguments = latest.w, problem.arguments(latest.w)
        feasible = violation(problem, w, arguments) == 0
        value, damping, goal = problem.value(arguments), 1e-3, tolerance * 1e-3
        for _ in range(_MOST_ITERATIONS):
            if budget.spent:
                break
            size = max(value, 1e-7 * problem.objective_unit)
            model = _model(problem, arguments, damping, size, sloped=feasible)
            proposal = _minimise(model, inner, min(goal, 1e-8), budget)
            if proposal is None or budget.spent:
                break
            proposed = problem.arguments(proposal.w)
            if not feasible:
                # A model with no slope leads to the nearest point that meets the constraints.
                latest, w, arguments, feasible = proposal, proposal.w, proposed, True
                value = problem.value(arguments)
                if violation(problem, w, arguments) < 1e-4:
                    continue
                break
            promised = value - model.value(proposed)
            budget.report(max(promised, 0.0) / size)
            close = promised <= goal * size
            length, arguments, value = _search(problem, arguments, proposed, value, promised, size)
            w = proposal.w if length == 1 else w + length * (proposal.w - w)
            latest = Solution(w, proposal.duals)
            damping = max(damping * (0.03 if length == 1 else 5.0), 1e-10)
            if close:
                goal = min(goal, max(promised / size, 0.0)) * 1e-2
                if goal < _TIGHTEST and damping > 1e-3:
                    break
                yield latest
                if goal < _TIGHTEST:
                    return
            if damping > 1e6:
                break
        yield latest


def _model(
    problem: Problem, arguments: list[Array], damping: float, size: float, sloped: bool
) -> Problem:
    """The problem with ½h(z − z₀ + g/h)² + constant for its loss."""
    least = 1e-12 * size / (problem.n_rows * problem.score_unit**2)

    def quadratic(block: Term, z: Array) -> tuple[Term, float]:
        slope, curvature = block.function.derivatives(z)
        # Levenberg's damping, row by row: no row asks to move more than 1/damping score units.
        floor = np.abs(slope) * (damping / problem.score_unit) + least
        softness = 1 / np.maximum(curvature, floor)
        pull = slope * softness * sloped
        model = replace(block, function=Piecewise(Piece(softness=softness, kink=z - pull)))
        return model, block.function.value(z) - float(slope @ pull) / 2

    made = parallel.each(quadratic, problem.blocks, arguments[: len(problem.blocks)])
    blocks, constants = zip(*made, strict=True)
    unit = size if np.isfinite(size) else problem.objective_unit
    return replace(problem, blocks=blocks, constant=sum(constants), objective_unit=unit)


def _minimise(model: Problem, inner: Solver, tolerance: float, budget: Budget) -> Solution | None:
    rewritten = inner.rewrite(model)
    with budget.nested():
        found = next(inner.solutions(rewritten.problem, max(tolerance, 1e-11), budget), None)
    return None if found is None else rewritten.restore(found)


def _search(
    problem: Problem,
    start: list[Array],
    end: list[Array],
    value: float,
    promised: float,
    size: float,
) -> tuple[float, list[Array], float]:
    """Backtrack until the objective falls by a share of what the model promised."""
    length, trial = 1.0, end
    for _ in range(40):
        reached = problem.value(trial)
        if reached <= value - 0.1 * length * promised + 1e-13 * size:
            return length, trial, reached
        length /= 2
        trial = [z + length * (further - z) for z, further in zip(start, end, strict=True)]
    return 0.0, start, value
