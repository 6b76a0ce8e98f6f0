"""Solving a part of a problem, for solvers that work through such parts."""

from collections.abc import Sequence

from convexlearn.certificate.gap import Certificate, certify_subproblem
from convexlearn.problem.terms import Problem, Rewritten, Solution
from convexlearn.rewrite.orthogonalise import orthogonalise
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.polish.candidates import candidates


def first_able(solvers: Sequence[Solver], problem: Problem) -> Solver:
    return next(solver for solver in solvers if solver.obstacle(problem) is None)


def solve_part(
    solvers: Sequence[Solver],
    problem: Problem,
    start: Solution | None,
    tolerance: float,
    budget: Budget,
) -> Certificate | None:
    """The first polished point that is certified, or else the one with the least gap. None if the
    solver offers nothing."""
    prepared, best = Rewritten(problem).then(orthogonalise), None
    solver = first_able(solvers, prepared.problem)
    rewritten = solver.rewrite(prepared.problem)
    solver = solver.warmed(start and rewritten.carry(prepared.carry(start)))
    with budget.nested():
        for solution in solver.solutions(rewritten.problem, tolerance, budget):
            as_it_is = budget.spent or not solver.needs_polish
            for candidate in candidates(prepared.problem, rewritten.restore(solution), as_it_is):
                found = certify_subproblem(problem, prepared.restore(candidate), tolerance)
                if found.proves(tolerance):
                    return found
                best = min(best or found, found, key=lambda c: (not c.feasible, c.gap))
            if budget.spent:
                break
    return best


def solve_roughly(
    solvers: Sequence[Solver],
    problem: Problem,
    start: Solution | None,
    accuracy: float,
    budget: Budget,
) -> Solution | None:
    """To about this gap, with no polish and no proof."""
    solver = first_able(solvers, problem)
    rewritten = solver.rewrite(problem)
    solver = solver.warmed(start and rewritten.carry(start))
    with budget.nested():
        found = next(
            solver.solutions(rewritten.problem, solver.tolerance_for(accuracy), budget), None
        )
    return found and rewritten.restore(found)
