"""Solving a compiled task: try the routes, let the certificate decide, and build the model."""

import math
import time
from collections.abc import Callable

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array
from convexlearn.certificate.gap import Certificate
from convexlearn.errors import listing
from convexlearn.fit.identification import unidentified
from convexlearn.fit.infeasibility import check_feasible
from convexlearn.fit.planner import Plan, plan
from convexlearn.fit.search import Search
from convexlearn.fit.separation import is_attained
from convexlearn.fit.task import Sample, Task
from convexlearn.fit.verification import duals_by_origin
from convexlearn.functions.conic import program_class
from convexlearn.model.metrics import measure
from convexlearn.model.record import Record
from convexlearn.model.result import Result, Status
from convexlearn.progress import Progress
from convexlearn.solvers.base import Solver
from convexlearn.solvers.budget import Budget
from convexlearn.spec.sections import Solve
from convexlearn.spec.spec import blaming


def plan_for(task: Task) -> Plan:
    options = task.spec.solve
    with blaming(task.spec, "solve", "solver"):
        return plan(task.problem, options.solver, options.time_limit is not None)


def solve_task(
    task: Task, listener: Callable[[Progress], None] | None = None, keep_after: float = 0.0
) -> Record:
    """Ctrl-C keeps the best model so far once the solve has run for `keep_after` seconds."""
    routes = plan_for(task).routes
    budget = Budget(task.spec.solve.time_limit, listener)
    # Iterates of an infeasible problem overflow. What comes of them is judged, not trusted.
    with (
        budget.catching_interrupts(keep_after),
        parallel.threads(*task.samples["train"].matrix.shape),
        np.errstate(all="ignore"),
    ):
        return _solve(task, routes, budget)


def _solve(task: Task, routes: list[Solver], budget: Budget) -> Record:
    started = time.perf_counter()
    problem, coordinates, tolerance = task.problem, task.coordinates, task.spec.solve.tolerance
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
    status, warnings = _verdict(best, attained, task.spec.solve, budget)
    if status == "optimal":
        warnings += _identification_warnings(task, best)
    solving = time.perf_counter() - started - search.certify_seconds

    coef, intercept = coordinates.to_user(best.solution.w)
    result = Result(
        status=status,
        objective=best.objective,
        lower_bound=best.lower_bound,
        gap=best.gap,
        violation=best.violation,
        tolerance=tolerance,
        solver=search.finder[0],
        form="primal",
        program=program_class(problem.needs),
        iterations=search.finder[1],
        metrics={name: _metrics(task, s, coef, intercept) for name, s in task.samples.items()},
        timings={**task.timings, "solve": solving, "certify": search.certify_seconds},
        warnings=task.warnings + warnings,
    )
    duals = duals_by_origin(problem, best.solution.duals)
    has_offset = task.training.offset is not None
    return Record(
        task.spec, task.features, task.classes, has_offset, coef, intercept, duals, result
    )


def _metrics(task: Task, rows: Sample, coef: Array, intercept: float) -> dict[str, float | None]:
    scores = rows.matrix @ coef + intercept + rows.offset
    return measure(task.spec.loss, task.classes, scores, rows.y, rows.weight)


def _verdict(
    best: Certificate, attained: bool, options: Solve, budget: Budget
) -> tuple[Status, list[str]]:
    tolerance = options.tolerance
    if best.proves(tolerance) and attained:
        return "optimal", []
    standing = f"The gap is {best.gap:.2g}, for a tolerance of {tolerance:g}"
    if not math.isfinite(best.objective):
        standing = "No point with a finite objective was found"
    elif not best.feasible:
        standing += f", and a constraint is broken by {best.violation:.2g} of its scale"
    if best.inconsistent:
        return "inaccurate", [
            f"The lower bound {best.lower_bound!r} is above the objective {best.objective!r}. "
            "This is a bug in convexlearn: please report it."
        ]
    if budget.spent:
        cause = "Interrupted" if budget.interrupted else "Stopped at the time limit"
        return "limit", [f"{cause}; this is the best model so far. {standing}."]
    if best.proves(tolerance):
        return "inaccurate", [
            "The data are within rounding of separable, so a minimiser may not exist. "
            "Add a regularizer."
        ]
    first = "standardised columns" if options.solver.lower() == "auto" else "`solver: auto`"
    return "inaccurate", [
        f"Not proved optimal. {standing}. Try {first}, a looser tolerance, or a regularizer."
    ]


def _identification_warnings(task: Task, best: Certificate) -> list[str]:
    columns = unidentified(task.problem, best.solution)
    if len(columns) == 0:
        return []
    names = task.coefficient_names
    return [
        f"The coefficients of {listing([names[k] for k in columns])} are not identified: they are "
        "constant or depend on each other in these rows, so the solution is not unique. Remove "
        "redundant columns, or add an `l2` regularizer."
    ]
