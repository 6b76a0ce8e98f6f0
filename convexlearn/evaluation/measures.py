"""A fitted model's metrics on its task's rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.task import EncodedRows, Task
from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.families.latent.predictor.codes import Codes, of_reconstruction
from convexlearn.families.structured.layouts.base import Truth
from convexlearn.kernels.given import PrecomputedKernel
from convexlearn.model.metrics import defined, measure
from convexlearn.model.scoring import from_products
from convexlearn.model.state import ModelState


def measured(task: Task, record: ModelState, known: Mapping[str, Array | None]) -> ModelState:
    """`known` has, for some samples, their features times the coefficients."""
    if task.distributed_rows is not None:
        metrics = {name: parts.metrics(record) for name, parts in task.distributed_rows.items()}
        return replace(record, result=replace(record.result, metrics=metrics))
    return with_metrics(task, record, scores_of(task, record, known))


def scores_of(
    task: Task, record: ModelState, known: Mapping[str, Array | None]
) -> dict[str, Array]:
    found = {}
    for name, rows in task.samples.items():
        if (products := known.get(name)) is not None:
            products = products[:, 0] if task.schema.kind == "single" else products
            found[name] = from_products(products, rows.inputs.output, record.intercept, rows.offset)
        elif name == "train" and task.schema.kind == "codes" and isinstance(record.latent, Codes):
            found[name] = record.latent.of_features(record.latent.codes, rows.offset)
        else:
            found[name] = record.scores_at(rows.inputs, rows.offset)
    return found


def with_metrics(task: Task, record: ModelState, scores: Mapping[str, Array]) -> ModelState:
    result = record.result
    metrics = {}
    for name, rows in task.samples.items():
        examples = task.test if name == "test" and task.test else task.training
        metrics[name] = metrics_of(record, examples, rows, scores[name], name == "train")
        if record.structured is not None:
            result.warnings.extend(w for w in examples.table.warnings if w not in result.warnings)
    return replace(record, result=replace(result, metrics=metrics))


def metrics_of(
    record: ModelState,
    examples: Dataset,
    rows: EncodedRows,
    scores: Array,
    is_training: bool = False,
) -> dict[str, float | None]:
    if isinstance(record.latent, Clusters):
        halves: Entrywise = 0.0
        if (machine := record.machine) is not None:
            # A precomputed kernel has k(x, x) only for the training rows.
            is_given = any(isinstance(k, PrecomputedKernel) for k in machine.kernel.leaves())
            is_known = is_training or not is_given
            halves = machine.kernel.diagonal(rows.inputs.matrix) / 2 if is_known else np.nan
        return defined(record.latent.measure(scores, halves, rows.weight))
    if record.schema.kind == "codes":
        with np.errstate(all="ignore"):
            return defined(of_reconstruction(record.spec.loss, scores, rows.y, rows.weight))
    if record.structured is None:
        return measure(record.spec.loss, record.schema, scores, rows.y, rows.weight)
    table = examples.table
    truth = Truth(examples.targets, rows.y)
    found = record.decode(table, scores)
    return defined(record.structured.layout.measure(table, truth, found, rows.weight))
