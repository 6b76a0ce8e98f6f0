"""Solving a compiled task: try the routes, let the certificate decide, and build the model."""

import time
from collections.abc import Callable

import numpy as np

from convexlearn import parallel
from convexlearn.certificate.gap import Certificate
from convexlearn.errors import listing
from convexlearn.fit.identification import unidentified
from convexlearn.fit.infeasibility import check_feasible
from convexlearn.fit.outcome import Outcome, verdict
from convexlearn.fit.planner import Plan, plan
from convexlearn.fit.search import Search
from convexlearn.fit.separation import is_attained
from convexlearn.fit.task import Task, threaded_shape
from convexlearn.fit.verification import duals_by_origin
from convexlearn.functions.conic import program_class
from convexlearn.model.metrics import measure
from convexlearn.model.record import Record
from convexlearn.model.result import Result
from convexlearn.model.scoring import scores_of
from convexlearn.problem.completion import Completion
from convexlearn.progress import Progress
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import blaming


def plan_for(task: Task) -> Plan:
    options = task.spec.solve
    with blaming(task.spec, "solve", "solver"):
        return plan(task.problem, options.solver, options.time_limit is not None)


def solve_task(
    task: Task, listener: Callable[[Progress], None] | None = None, keep_after: float = 0.0
) -> Record:
    """Ctrl-C keeps the best model so far once the solve has run for `keep_after` seconds."""
    budget, started = Budget(task.spec.solve.time_limit, listener), time.perf_counter()
    # Iterates of an infeasible problem overflow. What comes of them is judged, not trusted.
    with (
        budget.catching_interrupts(keep_after),
        parallel.threads(*threaded_shape(task.head, task.samples["train"].inputs)),
        np.errstate(all="ignore"),
    ):
        if isinstance(task.posed, Completion):
            from convexlearn.fit.completion import complete

            outcome = complete(task, task.posed, budget)
        else:
            outcome = _search(task, budget)
        return _record(task, outcome, budget, time.perf_counter() - started)


def _search(task: Task, budget: Budget) -> Outcome:
    problem, coordinates, tolerance = task.problem, task.coordinates, task.spec.solve.tolerance
    routes = plan_for(task).routes
    search = Search(
        problem, tolerance, budget, lambda v: coordinates.from_user(*coordinates.to_user(v))
    )
    attained = False
    for solver in routes:
        search.run(solver)
        if solver is routes[0] and not budget.spent and not search.proved:
            check_feasible(task, budget)
        latest = search.best.solution if search.best else problem.zero_solution()
        attained = attained or is_attained(task, latest.duals, budget)
        if search.proved or budget.spent:
            break
    best = search.conclude()
    return Outcome(
        best,
        attained,
        *coordinates.to_user(best.solution.w),
        duals_by_origin(problem, best.solution.duals),
        search.finder,
        search.certify_seconds,
        _identification_warnings(task, best) if search.proved and attained else [],
    )


def _record(task: Task, outcome: Outcome, budget: Budget, seconds: float) -> Record:
    spec, best, coef, intercept = task.spec, outcome.certificate, outcome.coef, outcome.intercept
    status, warnings = verdict(outcome, spec.solve, budget)
    metrics = {}
    for name, rows in task.samples.items():
        scores = scores_of(task.head, rows.inputs, coef, intercept, rows.offset)
        metrics[name] = measure(spec.loss, task.head, scores, rows.y, rows.weight)
    timings = {"solve": seconds - outcome.certify_seconds, "certify": outcome.certify_seconds}
    result = Result(
        status=status,
        objective=best.objective,
        lower_bound=best.lower_bound,
        gap=best.gap,
        violation=best.violation,
        tolerance=spec.solve.tolerance,
        solver=outcome.finder[0],
        form="primal",
        program=program_class(task.posed.needs),
        iterations=outcome.finder[1],
        metrics=metrics,
        timings=task.timings | timings,
        warnings=task.warnings + warnings,
        notes=outcome.notes,
    )
    has_offset = task.training.offset is not None
    return Record(
        spec, task.features, task.head, has_offset, coef, intercept, outcome.duals, result
    )


def _identification_warnings(task: Task, best: Certificate) -> list[str]:
    # Cells that nobody observed are what a completion is for.
    if task.head.kind == "matrix" or not len(columns := unidentified(task.problem, best.solution)):
        return []
    rows = "some task's rows" if task.head.kind == "tasks" else "these rows"
    return [
        f"The coefficients of {listing(task.names_of(columns))} are not identified: they are "
        f"constant or depend on each other in {rows}, so the solution is not unique. Remove "
        "redundant columns, or add an `l2` regularizer."
    ]
