"""Run a solver, polish what it offers, and keep the best that the certificate has seen."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certificate, certify
from convexlearn.fit.search.best_seen import BestSeen, Finder
from convexlearn.functions.described import Described, share_in_use
from convexlearn.problem.custom import witness_of, witnessed
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.rewrite.orthogonalise import orthogonalise
from convexlearn.rewrite.outliers import pull_in_outliers
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.polish.candidates import candidates


def prepare(problem: Problem) -> Rewritten:
    """The rewrites that every solver gets."""
    return Rewritten(problem).then(orthogonalise)


def first_attempt(prepared: Rewritten) -> Rewritten:
    """With the rewrites that rest on a guess, which the certificate then checks."""
    return prepared.then(pull_in_outliers)


class Search(BestSeen[Solution, Certificate]):
    """`as_returned` rounds a point the way that handing it to the user will. The first solver
    begins at `start`; if that fails, it may be the start's fault, so others do not."""

    _rebounds = True

    def __init__(
        self,
        problem: Problem,
        tolerance: float,
        budget: Budget,
        as_returned: Callable[[Array], Array] = lambda w: w,
        start: Solution | None = None,
        preparing: Callable[[Problem], Rewritten] = prepare,
    ) -> None:
        super().__init__(tolerance, budget, "primal")
        self.problem = problem
        self._as_returned, self._start, self._preparing = as_returned, start, preparing

    @cached_property
    def _prepared(self) -> Rewritten:
        return self._preparing(self.problem)

    def run(self, solver: Solver) -> None:
        """Until the certificate is met, or the solver has nothing more to offer."""
        self.budget.begin(solver.name)
        self.form = solver.forms[0]
        prepared, problem = self._prepared, self._prepared.problem
        if (guess := first_attempt(prepared)) is not prepared:
            self._exhaust(solver, guess)
        if not self.proved and not self.budget.spent:
            self._exhaust(solver, prepared)
        if self.proved or self.budget.spent or self.best is None:
            return
        # Solvers scale the objective by a guess at its size. If that was far off, go again.
        found = problem.size(self.best.objective if self.best.feasible else self.best.lower_bound)
        off, share = max(found / problem.objective_unit, problem.objective_unit / found), 1.0
        if isinstance(problem.loss, Described) and math.isfinite(self.best.objective):
            share = share_in_use(
                self.problem.blocks[0].at(self.best.solution.w), problem.score_unit
            )
        if (off > 1e2 or share < 0.5) and off < 1e15:
            resized = replace(problem, objective_unit=found, score_unit=share * problem.score_unit)
            self._exhaust(solver, replace(prepared, problem=resized))

    def _exhaust(self, solver: Solver, prepared: Rewritten) -> None:
        rewritten = solver.rewrite(prepared.problem)
        if self._start is not None:
            solver, self._start = solver.warmed(rewritten.carry(prepared.carry(self._start))), None
        with self.budget.keeping(lambda found: prepared.restore(rewritten.restore(found))):
            for solution in solver.solutions(rewritten.problem, self.tolerance, self.budget):
                as_it_is = self.budget.spent or not solver.needs_polish
                self._offer(prepared, rewritten.restore(solution), as_it_is, witness_of(solution))
                if self.proved or self.budget.spent:
                    return

    def adopt(self, solution: Solution, finder: Finder) -> None:
        """Judge what was found on another form of the problem."""
        self.budget.credit(finder.solver, finder.iterations)
        self.form = finder.form
        self._offer(Rewritten(self.problem), solution, hurried=True)

    def conclude(self) -> Certificate:
        """The best point; the constant model if no solver did better."""
        if not self.proved:
            self._offer(self._prepared, self._prepared.problem.zero_solution(), hurried=True)
        assert self.best is not None
        return self.best

    def _offer(
        self, prepared: Rewritten, solution: Solution, hurried: bool, witness: Array | None = None
    ) -> None:
        for candidate in candidates(prepared.problem, solution, hurried):
            restored = prepared.restore(candidate)
            self.judge(witnessed(self._as_returned(restored.w), restored.duals, witness))
            if self.proved:
                return

    def _certify(self, solution: Solution) -> Certificate:
        return certify(self.problem, solution, self.tolerance)

    def _joined(self, best: Certificate, bound: Certificate) -> Solution:
        return replace(bound.solution, w=best.solution.w)
