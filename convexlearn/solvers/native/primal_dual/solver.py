"""The primal-dual hybrid gradient method (Chambolle and Pock 2011) on  min g(w) + h(Kw),  with
Halpern's anchoring, reflection and restarts (Lu and Yang 2024).

An iteration is one product with K and one with K', on a working set of rows and columns, and
nothing of the design's size is factorised. Work is counted in visits to a stored entry.
"""

import math
from collections.abc import Iterator

import numpy as np

from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers.base import ProblemSolver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.primal_dual.estimate import estimated
from convexlearn.solvers.native.primal_dual.finish import finished, simpler_solutions
from convexlearn.solvers.native.primal_dual.pace import Pace
from convexlearn.solvers.native.primal_dual.saddle import Saddle
from convexlearn.solvers.native.primal_dual.splitting import has_compiled_prox
from convexlearn.solvers.native.primal_dual.weakening import weakening

# The estimate of the gap can be a little below the certificate's.
_GOAL_FRACTION = 0.95
# After a point that is not certified, the goal tightens by what was missed, within these factors.
_TIGHTENING = 3.0, 20.0


class PrimalDual(ProblemSolver):
    """Proximal steps on the coefficients and on the duals in turn."""

    name = "primal_dual"
    rationale = "the data are sparse and too large to factorise, and it needs only their products"
    needs_polish = False

    def __init__(self, visits: float = math.inf) -> None:
        """Set it to give way once it would need more than this many visits to a stored entry."""
        self._visits = visits

    def why_unsupported(self, problem: Problem) -> str | None:
        if not isinstance(problem.loss, Piecewise):
            return "the loss is not piecewise linear-quadratic entry by entry"
        if problem.per_output is not None:
            return "there is more than one output"
        if problem.is_distributed:
            return "workers hold the rows"
        if not all(block.operator.is_sparse for block in problem.blocks):
            return "the data are dense"
        for term in problem.penalties:
            if not has_compiled_prox(term.function):
                return f"`{term.origin}` is not piecewise linear-quadratic or a norm that it takes"
        return None

    def rewrite(self, problem: Problem) -> Rewritten:
        return Rewritten(problem)

    def solutions(self, problem: Problem, tolerance: float, budget: Budget) -> Iterator[Solution]:
        # Importing this loads numba, which planning does not need.
        from convexlearn.solvers.native.primal_dual.restarts import Restarted

        saddle = Saddle(problem)
        start = self.start or problem.zero_solution()
        duals = dict(zip(problem.terms, start.duals, strict=True))
        run = Restarted(saddle, start.w, np.concatenate([duals[t] for t in saddle.terms.rows]))

        def latest() -> Solution:
            return finished(saddle, run.latest, run.vanishing_rows)

        goal = _GOAL_FRACTION * tolerance
        pace = Pace(self._visits)
        while not budget.spent and not pace.has_stalled(run.iterations):
            count = run.advance()
            budget.keep(latest)
            if budget.spent or not pace.is_time_to_measure(run.visits, run.residual, goal):
                budget.report(pace.gap, count)
                continue
            solution = latest()
            estimate = estimated(problem, solution, goal)
            pace.record(run.iterations, run.visits, run.residual, estimate.gap)
            budget.report(estimate.gap, count)
            if estimate.gap <= goal:
                simpler = simpler_solutions(saddle, run.latest, run.vanishing_rows, goal)
                good = (each for each in simpler if estimated(problem, each, goal).gap <= goal)
                yield next(good, solution)
                missed_by = np.nan_to_num(budget.certified_gap / tolerance)
                goal = estimate.gap / float(np.clip(missed_by, *_TIGHTENING))
            elif pace.is_too_slow(goal):
                return
            if (fraction := weakening(saddle, solution.w, estimate, goal)) != saddle.weakening:
                saddle.weaken(fraction)
                run.is_due = True
        yield latest()
