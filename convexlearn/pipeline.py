"""The way from a spec and its data to a model: compile, tune, solve, and measure."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.forms import check_form
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.compiler.inputs.loading import with_names
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.solve_run import model_state_of, solve_conditions, with_caveats
from convexlearn.compiler.task import load_split
from convexlearn.evaluation.information import classical_errors
from convexlearn.evaluation.measures import (
    has_few_rows,
    measured,
    measurer,
    scores_of,
    with_metrics,
)
from convexlearn.families.compiling import pose
from convexlearn.families.linear.predictor import LinearPredictor
from convexlearn.model.column_ranges import ranges_in
from convexlearn.model.predictor import Predictor
from convexlearn.model.result import Evaluation
from convexlearn.model.state import ModelState
from convexlearn.progress import FitCounter, Listener
from convexlearn.sensitivity.analysis import duals_of
from convexlearn.solvers.budget import Budget
from convexlearn.spec.sections import Data
from convexlearn.spec.spec import Spec, is_tuned

if TYPE_CHECKING:
    from convexlearn.checkpoints.checkpointer import Checkpointer
    from convexlearn.tuning.folds import Fold
    from convexlearn.tuning.search import RemoteFolds
    from convexlearn.uncertainty.estimation.stages import UncertaintyStages

# The seconds between checkpoints, unless the user says otherwise.
CHECKPOINT_SECONDS = 30.0


class Observers(NamedTuple):
    """Who follows a fit while it runs."""

    # Hears each iteration of the final solve.
    listener: Listener | None = None
    # Opens a context that lasts as long as cross-validation, and gives the counter of its fits.
    counting_tuning: Callable[[], AbstractContextManager[FitCounter | None]] = nullcontext
    # The caller closes it, once the model is safe.
    checkpointer: Checkpointer | None = None
    # After this many seconds, Ctrl-C keeps the best model so far. Before, it raises.
    keep_after: float = 0.0


class Fitted(NamedTuple):
    """A model, and the task that it solves."""

    # The task that was solved in the end, on the rows and at the parameters that were chosen.
    task: CompiledTask
    record: ModelState


def compile_task(spec: Spec, given: FitArguments) -> CompiledTask:
    """Read the data, and pose the spec on them as a problem of its family."""
    started = time.perf_counter()
    spec, given = with_names(spec, given)
    check_form(spec)
    if spec.solve.on_dask and is_tuned(spec):
        from convexlearn.distributed.memory_check import check_source_fits_workers

        # The workers get whole folds, so the rows are read here as usual.
        check_source_fits_workers(spec, given.data)
    elif spec.solve.on_dask:
        from convexlearn.distributed.task import distributed_task

        return distributed_task(spec, given)
    data = load_split(spec, given)
    return pose(spec, data, time.perf_counter() - started)


def fit(task: CompiledTask, observers: Observers = Observers()) -> Fitted:  # noqa: B008
    """Choose what the spec leaves open, solve and certify, and measure the model."""
    checkpointer = observers.checkpointer
    with checkpointer.following(task) if checkpointer else nullcontext():
        uncertainty = _uncertainty_stages(task, observers)
        task = _with_parameters_chosen(task, uncertainty, observers)
        budget = _budget_to_solve(task, observers.listener)
        with solve_conditions(task, budget, observers.keep_after):
            started = time.perf_counter()
            start = checkpointer.attach(task, budget) if checkpointer else None
            outcome = task.solve(budget, start)
            if checkpointer:
                checkpointer.detach(task, budget, outcome)
            outcome_with_caveats = with_caveats(task, outcome)
            record = model_state_of(
                task, outcome_with_caveats, budget, time.perf_counter() - started
            )
            record = _with_metrics_and_duals(task, outcome, record)
        if uncertainty:
            record = uncertainty.measure(task, record)
    if checkpointer:
        notes = record.result.notes + checkpointer.notes()
        record = replace(record, result=replace(record.result, notes=notes))
    return Fitted(task, record)


def _uncertainty_stages(task: CompiledTask, observers: Observers) -> UncertaintyStages | None:
    if task.spec.uncertainty is None:
        return None
    from convexlearn.uncertainty.estimation.stages import UncertaintyStages

    return UncertaintyStages(task, observers.listener, observers.keep_after)


def _with_parameters_chosen(
    task: CompiledTask, uncertainty: UncertaintyStages | None, observers: Observers
) -> CompiledTask:
    """Return the task at the values that cross-validation, then any marginal likelihood, choose."""
    if uncertainty:
        task = uncertainty.on_fitted_rows
    if is_tuned(task.spec):
        from convexlearn.tuning.search import tuned

        open_remote = _folds_on_cluster if task.spec.solve.on_dask else None
        with observers.counting_tuning() as counter:
            task = tuned(task, counter, observers.keep_after, observers.checkpointer, open_remote)
    return uncertainty.choose_parameters(task) if uncertainty else task


@contextmanager
def _folds_on_cluster(
    task: CompiledTask, folds: list[Fold], budget: Budget
) -> Iterator[RemoteFolds]:
    """Connect to the spec's Dask cluster, and yield what fits these folds on its workers."""
    from convexlearn.distributed.cluster.connection import connected
    from convexlearn.distributed.tuning import DistributedFolds

    with (
        connected(task.spec.solve) as client,
        closing(DistributedFolds(client, task, folds, budget)) as remote,
    ):
        yield remote


def _budget_to_solve(task: CompiledTask, listener: Listener | None) -> Budget:
    """Return what tuning has left of the time limit, but at least a quarter of it."""
    limit = task.spec.solve.time_limit
    if limit:
        limit = max(limit - task.timings.get("tune", 0.0), limit / 4)
    return Budget(limit, listener)


def _with_metrics_and_duals(
    task: CompiledTask, outcome: SolveResult, record: ModelState
) -> ModelState:
    """Return the model with its metrics and, if its rows are in memory, what its duals tell."""
    if task.distributed_rows is not None:
        return measured(task, record, {})
    scores = scores_of(task, record, {"train": outcome.products})
    is_single = task.explicit is not None and task.schema.kind == "single"
    may_wait = is_single and has_few_rows(task)
    duals = duals_of(task, outcome, scores["train"], may_wait) if record.is_optimal else None
    if may_wait:
        nuisance = record.predictor.nuisance
        metrics = measurer(task)(scores, lambda: nuisance)
        result = replace(record.result, metrics=metrics, duals=duals)
    else:
        result = replace(with_metrics(task, record, scores).result, duals=duals)
    return replace(record, predictor=_described(task, record, scores["train"]), result=result)


def _described(task: CompiledTask, record: ModelState, scores: Array) -> Predictor:
    """Return the predictor with what a linear model keeps for its table and its curves."""
    predictor = record.predictor
    if type(predictor) is not LinearPredictor or task.schema.kind == "matrix":
        return predictor
    wants_errors = record.is_optimal and task.spec.uncertainty is None
    errors = classical_errors(task, record, scores) if wants_errors else None
    ranges = ranges_in(predictor.features, task.training.table, task.samples["train"].inputs.matrix)
    return replace(predictor, errors=errors, ranges=ranges)


def evaluate(model: ModelState, given: FitArguments, stated: Data | None = None) -> Evaluation:
    """Return a model's metrics on labelled rows. `stated` has any options for reading them."""
    from convexlearn.distributed.evaluation import evaluate_by_partition, is_evaluated_by_partition
    from convexlearn.evaluation.saved_model import evaluate_in_memory
    from convexlearn.uncertainty.estimation.metrics import uncertainty_metrics

    spec, given = with_names(model.spec, given)
    model = model.with_predictor(spec=spec)
    if is_evaluated_by_partition(model, given.data):
        return evaluate_by_partition(model, given, stated)
    return evaluate_in_memory(model, given, stated, uncertainty_metrics)


def on_fitted_rows(task: CompiledTask) -> CompiledTask:
    """Return the task without any rows that its uncertainty method keeps out of the fit."""
    if task.spec.uncertainty is None:
        return task
    from convexlearn.uncertainty.estimation.conformal import split_calibration_rows

    return split_calibration_rows(task)[0]


def as_fitted(model: ModelState, task: CompiledTask) -> CompiledTask:
    """Return the task on the rows, and at the parameters, that its uncertainty method settled."""
    if model.result.uncertainty is None:
        return task
    from convexlearn.uncertainty.estimation.search_space import at_chosen

    is_searched = getattr(task.spec.uncertainty, "searched", ())
    chosen = model.result.uncertainty.chosen if is_searched else None
    return at_chosen(on_fitted_rows(task), chosen or {})
