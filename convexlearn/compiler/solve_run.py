"""One run of a task's solve: the conditions that it runs under, and the model that it ends in."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from convexlearn import blas_threads, parallel
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import SolveResult, verdict
from convexlearn.compiler.task import Task, threaded_shape
from convexlearn.functions.conic import program_class
from convexlearn.model.nuisance import Nuisance, fit_nuisance
from convexlearn.model.result import Result
from convexlearn.model.state import ModelState
from convexlearn.solvers.budget import Budget


@contextmanager
def solve_conditions(
    task: CompiledTask | None, budget: Budget, keep_after: float
) -> Iterator[None]:
    """Set the threads, the handling of Ctrl-C and the floating-point rules for solvers."""
    shape = (0, 0)
    if task is not None and task.distributed_rows is None:
        shape = threaded_shape(task.schema, task.samples["train"].inputs)
    # Iterates of an infeasible problem overflow. What comes of them is judged, not trusted.
    with (
        budget.catching_interrupts(keep_after),
        nullcontext() if task is not None and _is_tiny(task) else parallel.own_threads(),
        parallel.threads(*shape),
        np.errstate(all="ignore"),
    ):
        yield


def _is_tiny(task: CompiledTask) -> bool:
    """Return whether even its Gram matrix is too small for BLAS to start threads."""
    if task.explicit is None:
        return False
    problem = task.explicit.problem
    return problem.n_rows * max(problem.width, 5) ** 2 < blas_threads.LEAST_THREADED


def model_state_of(
    task: CompiledTask, outcome: SolveResult, budget: Budget, seconds: float
) -> ModelState:
    """Return the model of an outcome, with no metrics yet."""
    spec = task.spec
    best = outcome.certificate
    asked = task.spec.solve.form
    status, warnings = verdict(outcome, spec.solve, budget, task.has_bound)
    if task.tuning and not task.tuning.complete:
        status = "limit"
    timings = {"solve": seconds - outcome.certify_seconds, "certify": outcome.certify_seconds}
    result = Result(
        status=status,
        objective=best.objective,
        lower_bound=best.lower_bound if task.has_bound else None,
        gap=best.gap if task.has_bound else None,
        violation=best.violation,
        tolerance=spec.solve.tolerance,
        solver=outcome.found_by.solver,
        form=outcome.found_by.form if asked == "auto" else asked,
        program=program_class(task.needs),
        iterations=outcome.found_by.iterations,
        metrics={},
        timings=task.timings | timings,
        warnings=task.warnings + warnings,
        notes=outcome.notes + _notes_on_curves(task),
        tuning=task.tuning,
        relaxation=outcome.relaxation,
    )
    predictor = outcome.predictor
    if predictor.spec is not spec:
        # It was solved as part of another problem, or at another tolerance.
        predictor = replace(predictor, spec=spec)
    if spec.loss.compares_rows:
        predictor = replace(predictor, nuisance=_nuisance_of(task, outcome))
    has_offset = task.training.offset is not None
    dialect = task.training.dialect(task.features.columns)
    return ModelState(predictor, result, outcome.duals, has_offset, dialect)


def _nuisance_of(task: CompiledTask, outcome: SolveResult) -> Nuisance | None:
    """Return the thresholds or the baseline hazard that go with the fitted scores."""
    rows = task.samples["train"]
    if outcome.products is None:
        scores = outcome.predictor.training_scores(rows.inputs, rows.offset)
    else:
        scores = outcome.products[:, 0] + rows.offset
    if task.explicit is not None:
        return fit_nuisance(task.explicit.problem.loss, task.schema, scores)
    return fit_nuisance(task.spec.loss.function(rows.y, rows.weight), task.schema, scores)


def with_caveats(task: CompiledTask, outcome: SolveResult) -> SolveResult:
    """Return the outcome with the costlier warnings that apply if it is proved."""
    if not (outcome.attained and outcome.certificate.proves(task.spec.solve.tolerance)):
        return outcome
    caveats = task.caveats(outcome)
    return replace(outcome, caveats=outcome.caveats + caveats) if caveats else outcome


def _notes_on_curves(task: Task) -> list[str]:
    """Return a note for each `monotone` constraint that is not imposed exactly."""
    columns = [name for each in task.spec.constraints for name in each.monotone_columns()]
    if not columns:
        return []
    from convexlearn.features.curves import monotonicity_note

    notes = (monotonicity_note(task.features, column) for column in columns)
    return [note for note in notes if note]
