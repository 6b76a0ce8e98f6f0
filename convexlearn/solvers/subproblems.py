"""Solving a part of a problem, for solvers that work through such parts."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

from convexlearn.certificate.gap import Certificate, Certified, certify_subproblem
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.solvers.attempts import prepare
from convexlearn.solvers.base import ProblemSolver, Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.polish.candidates import candidates
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.search import Incumbent, Searchable, search, start_at

# Between them these take any subproblem. They are in order of preference.
GENERAL_SOLVERS = "interior_point", "clarabel", "augmented_lagrangian"


def first_able(problem: Problem, names: Sequence[str] = GENERAL_SOLVERS) -> ProblemSolver:
    """Return the first of these solvers that can take the problem."""
    solvers = (SOLVERS[name] for name in names)
    return next(solver for solver in solvers if solver.why_unsupported(problem) is None)


@dataclass(frozen=True, eq=False)
class _Part(Searchable[Problem, Solution]):
    """A solver's own subproblem. No claim will rest on it, so its plain gap is enough."""

    problem: Problem
    prepared: Rewritten

    def certify(
        self, point: Solution, tolerance: float, seconds: float = math.inf
    ) -> Certified[Solution]:
        found = certify_subproblem(self.problem, point, tolerance)
        return Certified(found.solution, found)

    def with_duals_of(self, point: Solution, other: Solution) -> Solution:
        return replace(other, w=point.w)

    def fallback(self, incumbent: Incumbent[Solution]) -> None:
        return None

    def candidates(
        self, solver: Solver[Problem, Solution], incumbent: Incumbent[Solution]
    ) -> Generator[Solution]:
        assert isinstance(solver, ProblemSolver)
        prepared = self.prepared
        budget = incumbent.budget
        own = solver.rewrite(prepared.problem)
        warmed = solver.warmed(solver.start and own.map_start(prepared.map_start(solver.start)))
        for solution in warmed.solutions(own.problem, incumbent.tolerance, budget):
            skip_polish = budget.spent or not solver.needs_polish
            polished = candidates(prepared.problem, own.postsolve(solution), skip_polish)
            yield from map(prepared.postsolve, polished)
            if budget.spent:
                return


def solve_part(
    problem: Problem, start: Solution | None, tolerance: float, budget: Budget
) -> Certificate | None:
    """Return the best polished point of the first able solver, or None if it offers nothing."""
    part = _Part(problem, prepare(problem))
    solver = first_able(part.prepared.problem)
    with budget.nested():
        found = search(part, [solver], tolerance, budget, start_at(start)).leader
    return found and found.certificate


def solve_roughly(
    problem: Problem, start: Solution | None, accuracy: float, budget: Budget
) -> Solution | None:
    """To about this gap, with no polish and no proof."""
    solver = first_able(problem)
    rewritten = solver.rewrite(problem)
    solver = solver.warmed(start and rewritten.map_start(start))
    with budget.nested():
        found = next(
            solver.solutions(rewritten.problem, solver.tolerance_for(accuracy), budget), None
        )
    return found and rewritten.postsolve(found)
