"""Sequential minimal optimisation, for every loss whose dual is a box or a simplex in each row."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array
from convexlearn.families.kernel.problem import KernelProblem, KernelSolution
from convexlearn.families.kernel.solvers.base import KernelSolver
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.choices import Highest
from convexlearn.solvers.budget import Budget

# It stops after this many rounds without a better gap.
_PATIENCE = 150


class SMO(KernelSolver):
    """Solves the dual by pair steps. It gives up after `steps_per_row` for each dual variable."""

    name = "smo"
    forms = ("dual", "kernel")
    rationale = (
        "the dual is simple in each row, and needs only the kernel's rows for support vectors"
    )

    def __init__(self, steps_per_row: float = 1e5) -> None:
        self.steps_per_row = steps_per_row

    def why_unsupported(self, problem: KernelProblem) -> str | None:
        loss = problem.loss_only.loss.function
        design = problem.loss_only.problem.per_output
        plain = not isinstance(design, Contrasts) and loss.separable_conjugate() is not None
        if not plain and not isinstance(loss, Highest):
            return "the loss's dual is not a quadratic on a box or a simplex"
        return super().why_unsupported(problem)

    def solutions(
        self, problem: KernelProblem, tolerance: float, budget: Budget
    ) -> Iterator[KernelSolution]:
        start = self.start or problem.zero_solution()
        is_multiclass = isinstance(problem.loss_only.loss.function, Highest)
        rounds_of = _rounds_on_simplices if is_multiclass else _rounds_on_boxes
        goal = 0.5 * tolerance
        # The slope that is expected to meet the goal. Each round asks for the latest.
        flat_enough = tolerance * problem.loss_only.problem.score_unit
        steps_left = self.steps_per_row * len(start.duals[0])
        best = np.inf
        waited = 0
        rounds = rounds_of(problem, start, lambda: flat_enough, budget)
        solution = start
        while True:
            latest = None
            with budget.abandoning(), parallel.team(len(start.coef) > 1000):
                latest = next(rounds)
            if latest is None:
                break
            solution = latest.solution
            gap = _gap(problem, latest)
            budget.report(gap, latest.steps)
            budget.keep(lambda: solution)  # noqa: B023
            waited = 0 if gap < 0.98 * best else waited + 1
            best = min(gap, best)
            steps_left -= latest.steps
            if budget.spent or steps_left < 0 or waited > _PATIENCE or not gap > 1e-15:
                break
            # The gap falls about in proportion to the steepest slope.
            flat_enough = 0.5 * latest.steepest * min(goal / gap, 1.0)
            if gap <= goal:
                goal = gap / 10
                yield solution
        yield solution


class _Round(NamedTuple):
    """Where the dual stands after a round."""

    solution: KernelSolution
    scores: Array
    steepest: float
    # The cost of its infeasibility.
    missed: float
    steps: int


def _gap(problem: KernelProblem, latest: _Round) -> float:
    """Return an estimate of the certificate's relative gap."""
    solution, scores, steepest, missed, _ = latest
    assert problem.strength is not None
    loss_only = problem.loss_only
    alpha = solution.duals[0]
    z = loss_only.given(scores).blocks[0].at(solution.w)
    loss = loss_only.loss.function
    value = loss.value(z)
    size = loss_only.problem.size(value + problem.strength * np.vdot(solution.coef, scores) / 2)
    gap = (abs(value + loss.conjugate(alpha) - float(alpha @ z)) + missed) / size
    # A constraint must hold about a hundred times more closely than the usual gap.
    return max(gap, 200 * steepest / loss_only.loss.size) if loss.is_constraint else gap


def _rounds_on_boxes(
    problem: KernelProblem, start: KernelSolution, flat_enough: Callable[[], float], budget: Budget
) -> Iterator[_Round]:
    """Yield after each round on the outputs' own duals.

    Under `l2` nothing ties the outputs together, but they share the kernel's rows.
    """
    from convexlearn.families.kernel.solvers.box_dual import BoxDual

    loss_only = problem.loss_only
    n, k = problem.loss_only.shape
    conjugate = loss_only.loss.function.separable_conjugate()
    shift = loss_only.loss.shift
    assert conjugate is not None and problem.strength is not None
    tilted = conjugate._replace(below=conjugate.below - shift, above=conjugate.above - shift)
    costs = np.column_stack(np.broadcast_arrays(*tilted))
    cells = loss_only.dual_of(np.arange(float(n * k)).reshape(k, n).T)
    outputs, rows = np.divmod(cells.astype(np.intp), n)
    alpha = loss_only.loss.function.clip(start.duals[0])
    entries = [outputs == c for c in range(k)]
    duals = [BoxDual(problem, rows[e], costs[e], alpha[e], budget) for e in entries]
    while True:
        before = sum(dual.steps for dual in duals)
        scores = np.zeros((n, k))
        steepest = max(dual.steepest for dual in duals)
        for c, dual in enumerate(duals):
            if dual.steepest >= steepest / 4 and not budget.spent:
                dual.round(flat_enough())
                if k > 1:
                    dual.forget()
            alpha[entries[c]] = dual.alpha
            scores[dual.rows, c] = -dual.f
        w = np.array([dual.intercept for dual in duals])[: loss_only.problem.width]
        solution = KernelSolution(
            loss_only.on_scores([alpha]) / -problem.strength, w, [alpha.copy()]
        )
        steps = sum(dual.steps for dual in duals) - before
        yield _Round(solution, scores, max(dual.steepest for dual in duals), 0.0, steps)


def _rounds_on_simplices(
    problem: KernelProblem, start: KernelSolution, flat_enough: Callable[[], float], budget: Budget
) -> Iterator[_Round]:
    """Yield after each round on the dual of the multiclass hinge."""
    from convexlearn.families.kernel.solvers.simplex_dual import SimplexDual

    dual = SimplexDual(problem, start)
    while True:
        before = dual.steps
        dual.round(flat_enough())
        solution = dual.solution()
        steepest = dual.steepest
        missed = dual.move_anchor() if problem.loss_only.has_intercept else 0.0
        yield _Round(solution, dual.KA.T, steepest, missed, dual.steps - before)
