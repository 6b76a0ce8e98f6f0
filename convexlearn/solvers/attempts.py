"""Searching an explicit problem: the rewritten forms that a solver gets in turn, and the polish."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certified, certify
from convexlearn.problem.custom import cone_multipliers_of, with_cone_multipliers
from convexlearn.problem.outputs import Groups, Subproblem, independent_groups
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.rewrite.orthogonalise import orthogonalise
from convexlearn.rewrite.outliers import with_outliers_pulled_in
from convexlearn.rewrite.rescale import rescaled
from convexlearn.solvers.base import ProblemSolver, Solver
from convexlearn.solvers.polish.candidates import candidates as polished
from convexlearn.solvers.search import Incumbent, Searchable, WarmStart, search

_MOST_RESCALINGS = 2
# Up to this side, the factorisation behind the best bound costs about as much as a solver's step.
_QUICKLY_FACTORISED = 200


def prepare(problem: Problem) -> Rewritten:
    """Apply the rewrites that every solver gets."""
    return Rewritten(problem).then(orthogonalise)


def first_attempt(prepared: Rewritten) -> Rewritten:
    """Add the rewrites that rest on a guess, which the certificate then checks."""
    return prepared.then(lambda problem: next(with_outliers_pulled_in(problem)))


class ExplicitSearch(Searchable[Problem, Solution]):
    """The search's view of a problem whose coefficients are all written out."""

    @cached_property
    def prepared(self) -> Rewritten:
        """The problem after the rewrites that every solver gets."""
        return prepare(self.problem)

    @property
    def has_dear_certificate(self) -> bool:
        problem = self.problem
        return (
            min(problem.n_rows, problem.width) > _QUICKLY_FACTORISED and not problem.is_distributed
        )

    def as_returned(self, w: Array) -> Array:
        """Round a point the way that handing it to the user will."""
        return w

    def certify(
        self, point: Solution, tolerance: float, seconds: float = math.inf
    ) -> Certified[Solution]:
        certificate = certify(self.problem, point, tolerance, seconds)
        return Certified(replace(point, duals=certificate.solution.duals), certificate)

    def with_duals_of(self, point: Solution, other: Solution) -> Solution:
        return replace(other, w=point.w)

    def fallback(self, incumbent: Incumbent[Solution]) -> Solution | None:
        leader = incumbent.leader
        if leader is not None and incumbent.budget.spent and not leader.point.w.any():
            return None
        return self.as_it_stands(self.prepared, self.prepared.problem.zero_solution())

    def as_it_stands(self, form: Rewritten, solution: Solution) -> Solution:
        """Return a solution of a rewritten form as a candidate, within its bounds, unpolished."""
        *_, last = self._restored(form, solution, skip_polish=True)
        return last

    def candidates(
        self, solver: Solver[Problem, Solution], incumbent: Incumbent[Solution]
    ) -> Generator[Solution]:
        assert isinstance(solver, ProblemSolver)
        budget = incumbent.budget
        # If the first route failed, that may be the start's fault, so the others do without.
        start = None if incumbent.routes_tried else solver.start
        groups = independent_groups(self.problem)
        is_solved_whole = groups is None or groups.are_of_like_size
        for attempt in self._attempts(incumbent) if is_solved_whole else ():
            rewritten = solver.rewrite(attempt.problem)
            warmed = solver.warmed(start and rewritten.map_start(attempt.map_start(start)))
            start = None
            with budget.keeping(attempt.then(lambda _: rewritten).postsolve):  # noqa: B023
                for solution in warmed.solutions(rewritten.problem, incumbent.tolerance, budget):
                    skip_polish = budget.spent or not solver.needs_polish
                    multipliers = cone_multipliers_of(solution)
                    yield from self._restored(
                        attempt, rewritten.postsolve(solution), skip_polish, multipliers
                    )
                    if budget.spent:
                        return
            if budget.spent:
                return
        if groups is not None:
            yield self._output_by_output(solver.warmed(None), groups, incumbent, start)

    def _attempts(self, incumbent: Incumbent[Solution]) -> Iterator[Rewritten]:
        """Yield the forms of the problem that a solver gets in turn."""
        prepared = self.prepared
        for guess in with_outliers_pulled_in(prepared.problem):
            yield prepared.then(lambda _: guess)  # noqa: B023
        if incumbent.leader is None:
            return
        # Solvers scale everything by a guess at its size. If that was far off, they go again.
        for _ in range(_MOST_RESCALINGS):
            point, certificate, _products = incumbent.best
            objective = certificate.objective if certificate.feasible else certificate.lower_bound
            resized = rescaled(prepared.problem, prepared.map_start(point).w, objective)
            if resized is None:
                return
            yield prepared.then(lambda _: resized)  # noqa: B023

    def _restored(
        self,
        form: Rewritten,
        solution: Solution,
        skip_polish: bool,
        multipliers: Array | None = None,
    ) -> Iterator[Solution]:
        """Yield a solution of a rewritten form as points of the problem, polished ones first."""
        for candidate in polished(form.problem, solution, skip_polish):
            restored = form.postsolve(candidate)
            yield with_cone_multipliers(self.as_returned(restored.w), restored.duals, multipliers)

    def _output_by_output(
        self,
        solver: ProblemSolver,
        groups: Groups,
        incumbent: Incumbent[Solution],
        start: Solution | None,
    ) -> Solution:
        """Solve the independent outputs that are not yet proved, those of like size together."""
        budget = incumbent.budget
        point = start or self.problem.zero_solution()
        lagging = np.ones(len(groups.references), bool)
        if incumbent.leader is not None:
            point = incumbent.latest_merged or incumbent.leader.point
            lagging &= incumbent.certify(point).certificate.lagging(incumbent.tolerance)
        for chosen in groups.to_solve_apart(lagging) if lagging.any() else ():
            part = Subproblem(self.problem, groups, chosen)
            begin = None if start is None else WarmStart(part.taken_from(point))
            earlier_iterations = budget.iterations
            with budget.keeping(partial(part.put_into, point)):
                space = BareProblem(part.problem)
                inner = search(space, [solver], incumbent.tolerance / 2, budget, begin)
            budget.credit(budget.info._replace(iterations=earlier_iterations + budget.iterations))
            point = part.put_into(point, inner.best.point)
        incumbent.latest_merged = point
        return replace(point, w=self.as_returned(point.w))


@dataclass(frozen=True, eq=False)
class BareProblem(ExplicitSearch):
    """An explicit problem that belongs to no task, such as a null fit or one output's part."""

    problem: Problem
