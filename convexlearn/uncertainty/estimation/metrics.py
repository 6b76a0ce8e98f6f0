"""The metrics that a belief adds or changes: coverage, and those of averaged predictions."""

from typing import Any

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.families.structured.layouts.base import Truth
from convexlearn.losses.logistic import Logistic
from convexlearn.losses.multiclass import Softmax
from convexlearn.losses.squared import Squared
from convexlearn.model.metrics import defined, measure
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.base import Forecast, truth_by_label, without_warnings
from convexlearn.uncertainty.prediction.conformal import ConformalPredictor, targets_of

# Where an interval takes a search, coverage is measured on so many evenly spaced rows.
MOST_COVERED = 5000


def covered(record: ModelState, found: Forecast, y: Array) -> tuple[Mask, Mask] | None:
    """By row and target: whether the outcome is within what was forecast, and is known."""
    if found.sets is not None:
        hits = np.asarray((found.sets & truth_by_label(record, y)).any(axis=2))
        return hits, ~np.isnan(y.reshape(len(y), -1)[:, : hits.shape[1]])
    if found.outcome is None or found.outcome.lower is None:
        return None
    y = targets_of(record, y)
    lower, upper = (np.asarray(each).reshape(y.shape) for each in found.outcome[1:])
    return (lower <= y) & (y <= upper), ~np.isnan(y)


def distances_of(
    record: ModelState, examples: Dataset, y: Array, scores: Array
) -> tuple[Array, Array]:
    """By row: its example's distance from the prediction, and its share of that one's weight."""
    assert record.structured is not None
    table = without_warnings(examples.table)
    truth = Truth(examples.targets, y)
    weight = examples.weight
    if (places := table.places) is not None:
        lengths = np.diff(places.ends)
        weight = weight / np.repeat(lengths, lengths)[np.argsort(places.rows)]
    return record.structured.layout.distances(table, truth, record.decode(table, scores)), weight


def uncertainty_metrics(record: ModelState, examples: Dataset, y: Array) -> dict[str, float | None]:
    uncertainty_model = record.uncertainty_model
    figures = record.result.uncertainty
    if uncertainty_model is None or figures is None:
        return {}
    table = without_warnings(examples.table)
    weight = examples.weight
    n = len(examples.weight)
    scores = record.scores_at(record.inputs(table), examples.offsets())
    found = (
        _of_predictions(record, examples, y, scores)
        if uncertainty_model.changes_predictions
        else {}
    )
    if (
        n > MOST_COVERED
        and record.structured is None
        and not isinstance(uncertainty_model, ConformalPredictor)
    ):
        rows = np.linspace(0, n - 1, MOST_COVERED).astype(np.intp)
        table = table.take(rows)
        scores = scores[rows]
        y = y[rows]
        weight = weight[rows]
    forecast = uncertainty_model.forecast(record, table, scores, figures.level)
    if forecast.radius is not None:
        distances, weight = distances_of(record, examples, y, scores)
        both: Any = (distances <= forecast.radius)[:, None], np.ones((n, 1), bool)
    elif (both := covered(record, forecast, y)) is None:
        return found
    hits, known = both
    more = {"coverage": weight @ hits.sum(axis=1) / (weight @ known.sum(axis=1))}
    if getattr(record.spec.uncertainty, "joint", False):
        units = np.arange(n) if examples.groups is None else examples.groups.levels().codes
        is_whole = np.bincount(units, (known & ~hits).any(axis=1)) == 0
        shares = np.bincount(units, weight) / np.bincount(units)
        more["joint_coverage"] = np.average(is_whole, weights=shares)
    if forecast.sets is not None:
        more["set_size"] = np.average(forecast.sets.sum(axis=2).mean(axis=1), weights=weight)
    return found | defined(more)


def _of_predictions(
    record: ModelState, examples: Dataset, y: Array, scores: Array
) -> dict[str, float | None]:
    """Through the scores that would give them."""
    schema = record.schema
    weight = examples.weight
    table = without_warnings(examples.table)
    found = record.decode(table, scores)
    if record.structured is not None:
        truth = Truth(examples.targets, y)
        return defined(record.structured.layout.measure(table, truth, found, weight))
    if found.chances is None:
        return measure(Squared(), schema, found.predictions, y, weight)
    logs = np.log(np.maximum(found.chances, 1e-300))
    if (two := schema.two_classes) is None:
        return measure(Softmax(), schema, logs, y, weight)
    if schema.kind == "targets":
        odds = logs - np.log(np.maximum(1 - found.chances, 1e-300))
    else:
        odds = logs[:, two.positive] - logs[:, 1 - two.positive]
    return measure(Logistic(), schema, odds, y, weight)
