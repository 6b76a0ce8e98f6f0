"""Solving and verifying a matrix completion that is held as factors."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexlearn.compiler.outcome import Outcome
from convexlearn.compiler.task import Task
from convexlearn.families.completion import solvers as low_rank
from convexlearn.families.completion.certificate import CompletionCertificate, certify_completion
from convexlearn.families.completion.problem import LOW_RANK, Completion, LowRankSolution
from convexlearn.families.completion.spectral_bound import FAILURE
from convexlearn.families.linear.diagnosis.separation import is_attained
from convexlearn.features.factors import Factors
from convexlearn.model.record import Record
from convexlearn.rewrite.outliers import with_outliers_pulled_in
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import Finder

_NOTE = (
    "The lower bound rests on a randomised bound of a spectral norm, which fails with a chance of "
    f"at most {FAILURE:g}."
)


def complete(
    task: Task, problem: Completion, budget: Budget, start: LowRankSolution | None
) -> Outcome:
    tolerance, seconds, best = task.spec.solve.tolerance, 0.0, None
    # The trace norm keeps W finite, so only the intercept could run off.
    attained = is_attained(task, problem.scalar.zero_solution().duals, budget, problem.scalar)
    budget.begin(LOW_RANK)
    for solution in _solutions(task, problem, budget, start):
        started = time.perf_counter()
        found = certify_completion(problem, _as_returned(task, solution))
        seconds += time.perf_counter() - started
        if best is None or found.certificate.gap < best.certificate.gap:
            best = found
        if best.certificate.proves(tolerance) or budget.spent:
            break
    assert best is not None
    solution_found = best.certificate.solution
    return Outcome(
        best.certificate,
        attained,
        best.factors,
        task.coordinates.to_user(solution_found.w)[1],
        {"loss": solution_found.duals[0]},
        Finder(LOW_RANK, budget.iterations, "primal"),
        seconds,
        notes=[_NOTE] * best.probabilistic,
        state=LowRankSolution(best.factors, solution_found.w, solution_found.duals[0]),
    )


def _solutions(
    task: Task, problem: Completion, budget: Budget, start: LowRankSolution | None
) -> Iterator[LowRankSolution]:
    """Yield the solver's points, first with any far targets pulled in."""
    spec = task.spec
    for guess in with_outliers_pulled_in(problem.scalar):
        nearer = (
            problem if guess.problem is problem.scalar else replace(problem, scalar=guess.problem)
        )
        yield from low_rank.solutions(nearer, spec.solve.tolerance, budget, spec.seed, start)


def _as_returned(task: Task, solution: LowRankSolution) -> LowRankSolution:
    return solution._replace(w=task.coordinates.from_user(*task.coordinates.to_user(solution.w)))


def recertify(model: Record, task: Task, problem: Completion) -> CompletionCertificate:
    factors = model.coef if isinstance(model.coef, Factors) else Factors.of(model.coef)
    dual = model.duals.get("loss", np.zeros(0))
    if len(dual) != len(problem.rows):
        dual = np.zeros(len(problem.rows))
    w = task.coordinates.from_user(np.zeros(0), model.intercept)
    return certify_completion(problem, LowRankSolution(factors, w, dual))
