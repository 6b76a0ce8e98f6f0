"""Solving a compiled task: try the routes, let the certificate decide, and build the model."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from convexlearn import parallel
from convexlearn.checkpoints.checkpointer import kept
from convexlearn.compiler.family import Bespoke
from convexlearn.compiler.outcome import Outcome, verdict
from convexlearn.compiler.samples import threaded_shape
from convexlearn.compiler.task import Task
from convexlearn.evaluation.measures import measured, scores_of, with_metrics
from convexlearn.families.boosting.problem import Boosting
from convexlearn.families.completion.problem import Completion
from convexlearn.families.kernel.problem import KernelProblem
from convexlearn.families.linear.family import LinearFit, with_identification
from convexlearn.families.structured.problem import StructuredProblem
from convexlearn.features.curves import caveat
from convexlearn.functions.conic import program_class
from convexlearn.model.record import Record
from convexlearn.model.result import Result
from convexlearn.penalties.monotone import Monotone
from convexlearn.progress import Progress
from convexlearn.sensitivity.reading import with_duals
from convexlearn.solvers.budget import Budget


def solve_task(
    task: Task, listener: Callable[[Progress], None] | None = None, keep_after: float = 0.0
) -> Record:
    """Ctrl-C keeps the best model so far once the solve has run for `keep_after` seconds."""
    limit, started = task.spec.solve.time_limit, time.perf_counter()
    budget = Budget(limit and max(limit - task.timings.get("tune", 0.0), limit / 4), listener)
    with solving(task, budget, keep_after):
        outcome = with_identification(task, kept(task, budget, Fitter(budget).outcome))
        record = record_of(task, outcome, budget, time.perf_counter() - started)
        if task.parts is not None:
            return measured(task, record, {})
        scores = scores_of(task, record, {"train": outcome.products})
        return with_duals(task, outcome, with_metrics(task, record, scores), scores["train"])


@contextmanager
def solving(task: Task | None, budget: Budget, keep_after: float) -> Iterator[None]:
    """The threads, the handling of Ctrl-C and the floating-point rules that solvers run under."""
    is_here = task is not None and task.parts is None
    shape = threaded_shape(task.head, task.samples["train"].inputs) if task and is_here else (0, 0)
    # Iterates of an infeasible problem overflow. What comes of them is judged, not trusted.
    with (
        budget.catching_interrupts(keep_after),
        parallel.threads(*shape),
        np.errstate(all="ignore"),
    ):
        yield


class Fitter:
    """Solves a task, or if `warm` a row of them that differ in a positive strength alone."""

    def __init__(self, budget: Budget, warm: bool = False) -> None:
        self.budget, self.warm = budget, warm
        self._linear: LinearFit | None = None

    def outcome(self, task: Task, start: Any = None) -> Outcome:
        """`start` is the state of an earlier outcome."""
        posed, budget = task.posed, self.budget
        if isinstance(posed, Bespoke):
            return posed.outcome(task, budget, start)
        if isinstance(posed, Completion):
            from convexlearn.families.completion.family import complete

            return complete(task, posed, budget, start)
        if isinstance(posed, KernelProblem):
            from convexlearn.families.kernel.family import solve_kernel

            return solve_kernel(task, posed, budget, start)
        if isinstance(posed, Boosting):
            from convexlearn.families.boosting.family import boost

            return boost(task, posed, budget, start)
        if isinstance(posed, StructuredProblem):
            from convexlearn.families.structured.family import solve_structured

            return solve_structured(task, posed, budget, start)
        self._linear = self._linear or LinearFit(task, self.warm)
        return self._linear.outcome(task, budget, start)


def record_of(task: Task, outcome: Outcome, budget: Budget, seconds: float) -> Record:
    """With no metrics yet."""
    spec, best, asked = task.spec, outcome.certificate, task.spec.solve.form
    status, warnings = verdict(outcome, spec.solve, budget)
    status = "limit" if task.tuning and not task.tuning.complete else status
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
        tuning=task.tuning,
        relaxation=outcome.relaxation,
    )
    return Record(
        spec,
        outcome.features or task.features,
        outcome.head or task.head,
        task.training.offset is not None,
        outcome.coef,
        outcome.intercept,
        outcome.duals,
        result,
        outcome.machine,
        outcome.structured,
        dialect=task.training.dialect(task.features.columns),
        latent=outcome.latent,
    )
