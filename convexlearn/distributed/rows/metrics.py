"""A model's metrics on rows that the workers hold, merged from those of the partitions."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.distributed.cluster.tasks import gather, submit_each
from convexlearn.families.structured.layouts import tags
from convexlearn.model.metrics import MetricSums, defined, metric_sums
from convexlearn.model.state import ModelState

if TYPE_CHECKING:
    from convexlearn.distributed.rows.encoded import EncodedPartition, EncodedPartitions

# The ROC curve has about this many thresholds. With no more rows than that, the AUC is exact.
_THRESHOLDS = 2**16
# Histograms of scores are large, so only this many partitions' are fetched at a time.
_HISTOGRAMS_AT_ONCE = 64


def distributed_metrics(model: ModelState, rows: EncodedPartitions) -> dict[str, float | None]:
    """Return the metrics of a model with one target for each row, or of a chain."""
    # The model travels to the workers, who have no use for its duals.
    model = replace(model, duals={}, result=replace(model.result, duals=None))
    if model.spec.structure is not None:
        return defined(_pooled_means(rows.map(_chain_metrics, model)))
    with np.errstate(all="ignore"):
        sums = reduce(lambda a, b: a.merged(b), _sums_by_partition(model, rows))
        return defined(sums.metrics())


def _sums_by_partition(model: ModelState, rows: EncodedPartitions) -> Iterator[MetricSums]:
    thresholds = None
    batch_size = len(rows.futures)
    if model.schema.kind == "single" and model.schema.two_classes is not None:
        step = math.ceil(sum(rows.sizes) / _THRESHOLDS)
        thresholds = np.unique(np.concatenate(rows.map(_spaced_scores, model, step)))
        batch_size = _HISTOGRAMS_AT_ONCE
    for start in range(0, len(rows.futures), batch_size):
        batch = rows.futures[start : start + batch_size]
        futures = submit_each(rows.client, _sums, batch, model, rows.total_weight, thresholds)
        yield from gather(rows.client, futures)


def _spaced_scores(rows: EncodedPartition, model: ModelState, step: int) -> Array:
    return model.scores_at(rows.inputs, rows.offset)[::step].copy()


def _sums(
    rows: EncodedPartition, model: ModelState, total_weight: float, thresholds: Array | None
) -> MetricSums:
    scores = model.scores_at(rows.inputs, rows.offset)
    loss = model.spec.loss
    return metric_sums(loss, model.schema, scores, rows.y, rows.weight, total_weight, thresholds)


class _WeightedMean(NamedTuple):
    value: float
    weight: float


def _chain_metrics(rows: EncodedPartition, model: ModelState) -> dict[str, _WeightedMean]:
    """Return a partition's metrics, each with the weight of the items, examples or spans in it."""
    assert rows.places is not None
    table, truth = rows.table_and_truth()
    places = rows.places
    decoded = model.decode(table, model.scores_at(rows.inputs, rows.offset))
    metrics = model.decoder.measure_decoded(table, truth, decoded, rows.weight)
    weights = dict.fromkeys(metrics, rows.weight.sum())
    first_items = places.rows[places.ends[:-1]]
    weights["example_accuracy"] = rows.weight[first_items].sum()
    if "span_f1" in metrics:
        # F1 is a mean over the true spans and the predicted ones together.
        weights["span_f1"] = 0.0
        for labels in (np.array(table.texts("label")), decoded.predictions):
            spans = tags.spans(labels[places.rows].tolist(), places.ends, rows.weight[places.rows])
            weights["span_f1"] += sum(spans.values())
    return {name: _WeightedMean(value, weights[name]) for name, value in metrics.items()}


def _pooled_means(partitions: list[dict[str, _WeightedMean]]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    weights: dict[str, float] = defaultdict(float)
    for means in partitions:
        for name, (value, weight) in means.items():
            weights[name] += weight
            if weight:
                sums[name] += value * weight
    return {name: sums[name] / weight if weight else math.nan for name, weight in weights.items()}
