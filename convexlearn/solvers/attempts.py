"""Run a solver, polish what it offers, and keep the best that the certificate has seen."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certificate, certify
from convexlearn.problem.custom import witness_of, witnessed
from convexlearn.problem.outputs import Groups, Subproblem, independent_groups
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.rewrite.orthogonalise import orthogonalise
from convexlearn.rewrite.outliers import with_outliers_pulled_in
from convexlearn.rewrite.rescale import rescaled
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.polish.candidates import candidates
from convexlearn.solvers.search import BestSeen, Finder

_MOST_RESCALINGS = 2


def prepare(problem: Problem) -> Rewritten:
    """The rewrites that every solver gets."""
    return Rewritten(problem).then(orthogonalise)


def first_attempt(prepared: Rewritten) -> Rewritten:
    """With the rewrites that rest on a guess, which the certificate then checks."""
    return prepared.then(lambda problem: next(with_outliers_pulled_in(problem)))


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
        # The latest point that was put together from the solutions of independent outputs.
        self._merged: Solution | None = None

    @cached_property
    def _prepared(self) -> Rewritten:
        return self._preparing(self.problem)

    def run(self, solver: Solver) -> None:
        """Run a solver until the certificate is met, or it has nothing more to offer."""
        self.budget.begin(solver.name)
        self._try(solver)
        best = self.best
        self._is_hopeless = best is not None and best.feasible and best.unresolved is not None

    def _try(self, solver: Solver) -> None:
        self.form = solver.forms[0]
        groups = independent_groups(self.problem)
        if groups is None or groups.are_of_like_size:
            for attempt in self._attempts():
                self._exhaust(solver, attempt)
                if self.over:
                    return
        if groups is not None:
            self._by_outputs(solver, groups)

    def _attempts(self) -> Iterator[Rewritten]:
        """Yield the forms of the problem that a solver gets in turn."""
        prepared = self._prepared
        for guess in with_outliers_pulled_in(prepared.problem):
            yield prepared.then(lambda _: guess)  # noqa: B023
        # Solvers scale everything by a guess at its size. If that was far off, they go again.
        for _ in range(_MOST_RESCALINGS if self.best is not None else 0):
            assert self.best is not None
            objective = self.best.objective if self.best.feasible else self.best.lower_bound
            w = prepared.carry(self.best.solution).w
            if (resized := rescaled(prepared.problem, w, objective)) is None:
                return
            yield prepared.then(lambda _: resized)

    def _by_outputs(self, solver: Solver, groups: Groups) -> None:
        """Solve the independent outputs that are not yet proved, those of like size together."""
        start, self._start = self._start, None
        point = self._merged or (self.best.solution if self.best else start)
        is_warm, point = start is not None, point or self.problem.zero_solution()
        lagging = np.ones(len(groups.references), bool)
        if self.best is not None:
            lagging = self._certify(point).lagging(self.tolerance) | ~lagging
        for chosen in groups.to_solve_apart(lagging) if lagging.any() else ():
            part = Subproblem(self.problem, groups, chosen)
            begin = part.taken_from(point) if is_warm else None
            inner = Search(part.problem, self.tolerance / 2, self.budget, start=begin)
            with self.budget.keeping(partial(part.put_into, point)):
                inner._try(solver)
            point = self._merged = part.put_into(point, inner.conclude().solution)
        self.judge(replace(point, w=self._as_returned(point.w)))

    def _exhaust(self, solver: Solver, prepared: Rewritten) -> None:
        rewritten = solver.rewrite(prepared.problem)
        if self._start is not None:
            solver, self._start = solver.warmed(rewritten.carry(prepared.carry(self._start))), None
        with self.budget.keeping(lambda found: prepared.restore(rewritten.restore(found))):
            for solution in solver.solutions(rewritten.problem, self.tolerance, self.budget):
                as_it_is = self.budget.spent or not solver.needs_polish
                self._offer(prepared, rewritten.restore(solution), as_it_is, witness_of(solution))
                if self.over:
                    return

    def adopt(self, solution: Solution, finder: Finder) -> None:
        """Judge what was found on another form of the problem."""
        self.budget.credit(finder.solver, finder.iterations)
        self.form = finder.form
        self._offer(Rewritten(self.problem), solution, hurried=True)

    def conclude(self) -> Certificate:
        """The best point; the constant model if no solver did better."""
        is_constant = self.best is not None and not self.best.solution.w.any()
        if not self.proved and not (is_constant and self.budget.spent):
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
        return certify(self.problem, solution, self.tolerance, self.budget.seconds_to_certify)

    def _joined(self, best: Certificate, bound: Certificate) -> Solution:
        return replace(bound.solution, w=best.solution.w)
