"""A model's metrics on rows that the workers hold, merged from those of the partitions."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.distributed.cluster.tasks import gather, submit_each
from convexlearn.evaluation.measures import outcomes_of
from convexlearn.evaluation.sample_metrics import baseline_law, joined
from convexlearn.families.structured.layouts import tags
from convexlearn.model.likelihood_metrics import Baseline
from convexlearn.model.metrics import MetricSums, defined, metric_sums
from convexlearn.model.null_model import deviance_of
from convexlearn.model.scoring import Observations
from convexlearn.model.state import ModelState

if TYPE_CHECKING:
    from convexlearn.distributed.rows.encoded import EncodedPartition, EncodedPartitions

# The ROC and Lorenz curves have about this many thresholds. With no more rows, they are exact.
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
        return _row_metrics(model, _Partitions(rows, model))


def _row_metrics(model: ModelState, parts: _Partitions) -> dict[str, float | None]:
    spec = model.spec
    schema = model.schema
    law = baseline_law(spec, schema)
    baseline = None if law is None else Baseline(spec.loss, schema, law, parts)
    thresholds = None
    histograms_of = None
    if schema.kind == "single" and schema.two_classes is not None:
        thresholds = np.unique(parts.sample_scores)
    elif baseline is not None and baseline.has_gini:
        thresholds = np.unique(baseline.rate_steps(parts.sample, parts.sample_scores))
        histograms_of = baseline.histograms
    has_deviance = baseline is not None and not baseline.has_classes
    total_weight = parts.rows.total_weight
    sums = reduce(
        _Sums.merged,
        parts.each(_sums, model, total_weight, thresholds, has_deviance, histograms_of),
    )
    usual = defined(sums.usual.metrics())
    if baseline is None:
        return usual
    value = sums.deviance if has_deviance else baseline.deviance_of_classes(usual["log_loss"])
    return joined(spec, schema, usual, baseline.metrics(value, sums.histograms))


class _Partitions:
    """The partitions, as the `Parts` of a baseline. A sample is fetched only if it is needed."""

    def __init__(self, rows: EncodedPartitions, model: ModelState) -> None:
        self.rows = rows
        self._model = model
        self._step = math.ceil(sum(rows.sizes) / _THRESHOLDS)
        self.is_sampled = self._step > 1

    @cached_property
    def _spaced(self) -> list[Any]:
        by_field = zip(*self.rows.map(_spaced_rows, self._model, self._step), strict=True)
        return [np.concatenate(each) if np.ndim(each[0]) else each[0] for each in by_field]

    @property
    def sample(self) -> Observations:
        """Evenly spaced rows of every partition."""
        return Observations(*self._spaced[:-1])

    @property
    def sample_scores(self) -> Array:
        """The model's scores for the `sample`."""
        return self._spaced[-1]

    def each(self, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        """Yield `function(partition, *arguments)` for every partition."""
        client = self.rows.client
        for start in range(0, len(self.rows.futures), _HISTOGRAMS_AT_ONCE):
            batch = self.rows.futures[start : start + _HISTOGRAMS_AT_ONCE]
            yield from gather(client, submit_each(client, function, batch, *arguments))

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the sum of `function(outcomes, *arguments)` over the partitions."""
        if not self.is_sampled and "_spaced" in vars(self):
            return function(self.sample, *arguments)
        return sum(self.each(_on_outcomes, function, arguments))


def _spaced_rows(rows: EncodedPartition, model: ModelState, step: int) -> list[Any]:
    """Return the outcomes and the scores of evenly spaced rows."""
    spaced = np.arange(0, len(rows.y), step)
    return [*outcomes_of(rows).rows(spaced), model.scores_at(rows.inputs, rows.offset)[spaced]]


def _on_outcomes(
    rows: EncodedPartition, function: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    return function(outcomes_of(rows), *arguments)


class _Sums(NamedTuple):
    """A model's sums over some partitions."""

    usual: MetricSums
    deviance: float
    # The claims and the exposure by predicted rate, if the model has a Gini coefficient of them.
    histograms: Array | None

    def merged(self, other: _Sums) -> _Sums:
        histograms = None
        if self.histograms is not None and other.histograms is not None:
            histograms = self.histograms + other.histograms
        return _Sums(self.usual.merged(other.usual), self.deviance + other.deviance, histograms)


def _sums(
    rows: EncodedPartition,
    model: ModelState,
    total_weight: float,
    thresholds: Array | None,
    has_deviance: bool,
    histograms_of: Callable[[Observations, Array, Array | None], Array] | None,
) -> _Sums:
    loss = model.spec.loss
    outcomes = outcomes_of(rows)
    scores = model.scores_at(rows.inputs, rows.offset)
    return _Sums(
        metric_sums(loss, model.schema, scores, rows.y, rows.weight, total_weight, thresholds),
        deviance_of(outcomes, loss, scores) if has_deviance else 0.0,
        None if histograms_of is None else histograms_of(outcomes, scores, thresholds),
    )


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
