"""Solving a compiled task: try the routes, let the certificate decide, and build the model."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexlearn import parallel
from convexlearn.certificate.gap import Certificate
from convexlearn.errors import listing
from convexlearn.features.curves import caveat
from convexlearn.fit.identification import unidentified
from convexlearn.fit.linear import run_routes, search_for
from convexlearn.fit.linear_kernel import linear_kernel, solve_through_kernel
from convexlearn.fit.outcome import Outcome, duals_by_origin, verdict
from convexlearn.fit.separation import is_attained
from convexlearn.fit.task import Task, threaded_shape
from convexlearn.functions.conic import program_class
from convexlearn.model.layouts.base import Truth
from convexlearn.model.metrics import defined, measure
from convexlearn.model.record import Record
from convexlearn.model.result import Result
from convexlearn.model.scoring import from_products
from convexlearn.penalties.monotone import Monotone
from convexlearn.problem.boosting import Boosting
from convexlearn.problem.completion import Completion
from convexlearn.problem.kernel import KernelProblem
from convexlearn.problem.structured import StructuredProblem
from convexlearn.progress import Progress
from convexlearn.solvers.budget import Budget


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
        outcome = _outcome(task, budget)
        return _record(task, outcome, budget, time.perf_counter() - started)


def _outcome(task: Task, budget: Budget) -> Outcome:
    if isinstance(task.posed, Completion):
        from convexlearn.fit.completion import complete

        return complete(task, task.posed, budget)
    if isinstance(task.posed, KernelProblem):
        from convexlearn.fit.kernel_fit import solve_kernel

        return solve_kernel(task, task.posed, budget)
    if isinstance(task.posed, Boosting):
        from convexlearn.fit.boosting import boost

        return boost(task, task.posed, budget)
    if isinstance(task.posed, StructuredProblem):
        from convexlearn.fit.structured.solving import solve_structured

        return solve_structured(task, task.posed, budget)
    return _linear(task, budget)


def _linear(task: Task, budget: Budget) -> Outcome:
    search, form = search_for(task, task.spec.solve.tolerance, budget), linear_kernel(task)
    if form is not None:
        solve_through_kernel(task, form, search)
    if form is not None and (form.is_required or search.proved or budget.spent):
        attained = is_attained(task, search.conclude().solution.duals, budget)
    else:
        attained = run_routes(task, search)
    best = search.conclude()
    return Outcome(
        best,
        attained,
        *task.coordinates.to_user(best.solution.w),
        duals_by_origin(task.problem, best.solution.duals),
        search.finder,
        search.certify_seconds,
        _identification_warnings(task, best) if search.proved and attained else [],
    )


def _record(task: Task, outcome: Outcome, budget: Budget, seconds: float) -> Record:
    spec, best, asked = task.spec, outcome.certificate, task.spec.solve.form
    status, warnings = verdict(outcome, spec.solve, budget)
    timings = {"solve": seconds - outcome.certify_seconds, "certify": outcome.certify_seconds}
    curves = (caveat(task.features, c.column) for c in spec.constraints if isinstance(c, Monotone))
    result = Result(
        status=status,
        objective=best.objective,
        lower_bound=best.lower_bound if outcome.has_bound else None,
        gap=best.gap if outcome.has_bound else None,
        violation=best.violation,
        tolerance=spec.solve.tolerance,
        solver=outcome.finder.solver,
        form=outcome.finder.form if asked == "auto" else asked,
        program=program_class(task.posed.needs),
        iterations=outcome.finder.iterations,
        metrics={},
        timings=task.timings | timings,
        warnings=task.warnings + warnings,
        notes=outcome.notes + [note for note in curves if note],
    )
    record = Record(
        spec,
        outcome.features or task.features,
        task.head,
        task.training.offset is not None,
        outcome.coef,
        outcome.intercept,
        outcome.duals,
        result,
        outcome.machine,
        outcome.structured,
    )
    metrics = {}
    for name, rows in task.samples.items():
        if name == "train" and outcome.products is not None:
            products = outcome.products[:, 0] if task.head.kind == "single" else outcome.products
            scores = from_products(products, rows.inputs.output, outcome.intercept, rows.offset)
        else:
            scores = record.scores_at(rows.inputs, rows.offset)
        if record.structured is None:
            metrics[name] = measure(spec.loss, task.head, scores, rows.y, rows.weight)
        else:
            examples = task.test if name == "test" and task.test else task.training
            table, truth = examples.table, Truth(examples.targets, rows.y)
            found = record.decode(table, scores)
            metrics[name] = defined(
                record.structured.layout.measure(table, truth, found, rows.weight)
            )
            result.warnings.extend(each for each in table.warnings if each not in result.warnings)
    return replace(record, result=replace(result, metrics=metrics))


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
