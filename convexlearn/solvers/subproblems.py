"""Solving a subproblem, for the solvers that work through a sequence of them."""

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certificate, Certified, certify_subproblem
from convexlearn.problem.terms import Problem, Rewritten, Solution, Term
from convexlearn.solvers.attempts import prepare
from convexlearn.solvers.base import ProblemSolver, Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.polish.candidates import candidates
from convexlearn.solvers.polish.confinement import confined
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.search import Incumbent, Searchable, search, start_at

# Between them these take any subproblem. They are in order of preference.
GENERAL_SOLVERS = "interior_point", "clarabel", "augmented_lagrangian"
# An answer that may have a larger gap than this counts as rough.
_ROUGH = 1e-6


def find_able(problem: Problem, names: Sequence[str]) -> ProblemSolver | None:
    """Return the first of these solvers that can take the problem, or None if none can."""
    solvers = (SOLVERS[name] for name in names)
    return next((solver for solver in solvers if solver.why_unsupported(problem) is None), None)


def first_able(problem: Problem, names: Sequence[str] = GENERAL_SOLVERS) -> ProblemSolver:
    """Return the first of these solvers that can take the problem. One of them must."""
    solver = find_able(problem, names)
    assert solver is not None
    return solver


@dataclass(frozen=True, eq=False)
class _Subproblem(Searchable[Problem, Solution]):
    """A solver's own subproblem. No claim will rest on it, so its plain gap is enough."""

    problem: Problem
    prepared: Rewritten

    def certify(
        self, point: Solution, tolerance: float, seconds: float = math.inf
    ) -> Certified[Solution]:
        certificate = certify_subproblem(self.problem, point, tolerance)
        return Certified(certificate.solution, certificate)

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
        rewritten = solver.rewrite(prepared.problem)
        warmed = solver.warmed(
            solver.start and rewritten.map_start(prepared.map_start(solver.start))
        )
        for solution in warmed.solutions(rewritten.problem, incumbent.tolerance, budget):
            skip_polish = budget.spent or not solver.needs_polish
            polished = candidates(prepared.problem, rewritten.postsolve(solution), skip_polish)
            yield from map(prepared.postsolve, polished)
            if budget.spent:
                return


def solve_subproblem(
    problem: Problem,
    start: Solution | None,
    tolerance: float,
    budget: Budget,
    names: Sequence[str] = GENERAL_SOLVERS,
) -> Certificate | None:
    """Return the best polished point of the first able solver, or None if it offers nothing."""
    space = _Subproblem(problem, prepare(problem))
    solver = first_able(space.prepared.problem, names)
    with budget.nested():
        best = search(space, [solver], tolerance, budget, start_at(start)).leader
    return best and best.certificate


def solve_roughly(
    problem: Problem,
    start: Solution | None,
    accuracy: float,
    budget: Budget,
    names: Sequence[str] = GENERAL_SOLVERS,
) -> Solution | None:
    """Return a point with about this gap, unpolished and unproved, or None if there is none."""
    solver = first_able(problem, names)
    rewritten = solver.rewrite(problem)
    solver = solver.warmed(start and rewritten.map_start(start))
    with budget.nested():
        solution = next(
            solver.solutions(rewritten.problem, solver.tolerance_for(accuracy), budget), None
        )
    return solution and rewritten.postsolve(solution)


def solve_by(
    solver: ProblemSolver, problem: Problem, start: Solution | None, accuracy: float, budget: Budget
) -> tuple[Solution | None, bool]:
    """Return a solver's answer, unpolished, and whether its plain gap is about this small.

    A rough answer is taken on trust, since checking it may cost more than finding it.
    """
    rewritten = solver.rewrite(problem)
    solver = solver.warmed(start and rewritten.map_start(start))
    answer = None
    with budget.nested():
        tolerance = solver.tolerance_for(accuracy / 10) if solver.needs_polish else accuracy
        for solution in solver.solutions(rewritten.problem, tolerance, budget):
            answer = rewritten.postsolve(solution)
            answer = replace(answer, w=confined(problem, answer.w))
            if budget.spent:
                break
            if accuracy > _ROUGH:
                return answer, True
            if certify_subproblem(problem, answer, 2 * accuracy).gap <= 2 * accuracy:
                return answer, True
    return answer, False


def some_slope(block: Term, unit: float) -> Array:
    """Return about a subgradient of the loss, where all coefficients are zero."""
    z = np.array(np.broadcast_to(block.shift, block.operator.shape[0]))
    function = block.function
    if function.has_gradient:
        return function.local(z).slope
    steepest = max(float(np.max(np.abs(end))) for end in function.dual_box())
    return function.envelope(z, 100 * steepest / unit).slope
