"""A fitted model's scores and metrics on its task's rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.task import EncodedRows, Task
from convexlearn.evaluation.sample_metrics import (
    SampleMetrics,
    are_dear,
    is_maximum_likelihood,
    with_aic,
)
from convexlearn.model.deferred import MOST_WAITING_ROWS, deferred
from convexlearn.model.nuisance import Nuisance
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Observations, ScoredRows, from_products
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import Spec

# Metrics that are dear to work out wait while what they keep is at most 256 MiB.
_MOST_WAITING_NUMBERS = 2**25

# For each sample, each metric by its name.
Metrics: TypeAlias = dict[str, dict[str, float | None]]


def measured(task: Task, model: ModelState, products: Mapping[str, Array | None]) -> ModelState:
    """Return the model with its metrics on the task's rows, wherever those are held.

    `products` has, for some samples, their features times the coefficients.
    """
    if task.distributed_rows is not None:
        metrics = {name: rows.metrics(model) for name, rows in task.distributed_rows.items()}
        metrics["train"] = with_aic(metrics["train"], _parameter_counter(task))
        return replace(model, result=replace(model.result, metrics=metrics))
    return with_metrics(task, model, scores_of(task, model, products))


def scores_of(
    task: Task, model: ModelState, products: Mapping[str, Array | None]
) -> dict[str, Array]:
    """Return the scores of each sample, from its `products` where those are known."""
    scores = {}
    for name, rows in task.samples.items():
        if (known := products.get(name)) is not None:
            known = known[:, 0] if task.schema.kind == "single" else known
            scores[name] = from_products(known, rows.inputs.output, model.intercept, rows.offset)
        elif name == "train":
            scores[name] = model.predictor.training_scores(rows.inputs, rows.offset)
        else:
            scores[name] = model.scores_at(rows.inputs, rows.offset)
    return scores


def with_metrics(task: Task, model: ModelState, scores: Mapping[str, Array]) -> ModelState:
    """Return the model with the metrics of these scores, which are those of each sample."""
    metrics = {}
    warnings = list(model.result.warnings)
    for name, rows in task.samples.items():
        dataset = task.test if name == "test" and task.test else task.training
        metrics[name] = metrics_of(model, dataset, rows, scores[name], name == "train")
        if model.spec.structure is not None:
            # Decoding reads further columns, which may bring further warnings.
            warnings.extend(w for w in dataset.table.warnings if w not in warnings)
    metrics["train"] = with_aic(metrics["train"], _parameter_counter(task))
    return replace(model, result=replace(model.result, metrics=metrics, warnings=warnings))


def _parameter_counter(task: Task) -> Callable[[], float]:
    """Return what counts the parameters of a fit that has an AIC, and else gives NaN."""
    if not is_maximum_likelihood(task.spec, task.schema):
        return lambda: math.nan
    from convexlearn.evaluation.parameters import parameter_counter

    return parameter_counter(task)


def has_few_rows(task: Task, n_models: int = 1) -> bool:
    """Return whether a few numbers for each row may be kept until a result is read.

    Far more may be where the metrics `are_dear`.
    """
    n_rows = sum(len(rows.y) for rows in task.samples.values())
    if n_rows <= MOST_WAITING_ROWS:
        return True
    # Each model keeps its scores, and they share the targets, the weights and the offsets.
    return n_rows * (n_models + 3) <= _MOST_WAITING_NUMBERS and are_dear(task.spec, task.schema)


def measurer(
    task: Task, n_models: int = 1
) -> Callable[[Mapping[str, Array], Callable[[], Nuisance | None]], Metrics]:
    """Return what gives a linear model's metrics from each sample's scores and its nuisance.

    They are `deferred` if the task `has_few_rows` for this many models.
    """
    samples = {}
    for name, rows in task.samples.items():
        # The targets and the offsets may be the user's own arrays.
        offset = rows.offset.copy() if isinstance(rows.offset, np.ndarray) else rows.offset
        outcomes = Observations(rows.y.copy(), rows.weight, offset)
        samples[name] = SampleMetrics(task.spec, task.schema, outcomes)
    count_parameters = _parameter_counter(task)

    def metrics(scores: Mapping[str, Array], nuisance: Callable[[], Nuisance | None]) -> Metrics:
        fitted = nuisance()
        found = {name: sample.of(scores[name], fitted) for name, sample in samples.items()}
        return found | {"train": with_aic(found["train"], count_parameters)}

    if has_few_rows(task, n_models):
        return lambda scores, nuisance: deferred(partial(metrics, scores, nuisance))
    return metrics


def metrics_of(
    model: ModelState, dataset: Dataset, rows: EncodedRows, scores: Array, is_training: bool = False
) -> dict[str, float | None]:
    """Return the metrics of a model's scores for these rows."""
    if _has_own_metrics(model.spec, model.schema):
        return model.predictor.measure(_scored(dataset, rows, scores, is_training))
    sample = SampleMetrics(model.spec, model.schema, outcomes_of(rows))
    return sample.of(scores, model.predictor.nuisance)


def _has_own_metrics(spec: Spec, schema: OutputSchema) -> bool:
    """Return whether the model's family measures it, as for structures, codes and clusters."""
    return spec.structure is not None or schema.kind in ("codes", "clusters")


def outcomes_of(rows: EncodedRows) -> Observations:
    """Return the rows without their features."""
    return Observations(rows.y, rows.weight, rows.offset)


def charted_rows(task: Task, model: ModelState) -> ScoredRows:
    """Return the rows that a report plots: any that were held out, or else the training rows."""
    is_training = not task.test
    rows = task.samples["train" if is_training else "test"]
    inputs = rows.inputs
    if task.learner is not None and is_training:
        # Boosting's training rows lack the features that it went on to find.
        inputs = model.inputs(task.training.table)
    scores = model.scores_at(inputs, rows.offset)
    return _scored(task.test or task.training, rows, scores, is_training)


def _scored(dataset: Dataset, rows: EncodedRows, scores: Array, is_training: bool) -> ScoredRows:
    return ScoredRows(
        dataset.table, dataset.targets, rows.inputs, rows.y, rows.weight, scores, is_training
    )
