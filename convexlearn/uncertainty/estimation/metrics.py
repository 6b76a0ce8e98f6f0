"""The metrics that uncertainty adds or changes: coverage, and those of averaged predictions."""

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.losses.logistic import Logistic
from convexlearn.losses.multiclass import Softmax
from convexlearn.losses.squared import Squared
from convexlearn.model.capabilities import Truth
from convexlearn.model.metrics import defined, measure
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.base import (
    Forecast,
    truth_by_label,
    uncertainty_model_of,
    without_warnings,
)
from convexlearn.uncertainty.prediction.conformal import ConformalPredictor, targets_of

# Where an interval takes a search, coverage is measured on so many evenly spaced rows.
MOST_COVERED = 5000


def covered(record: ModelState, forecast: Forecast, y: Array) -> tuple[Mask, Mask] | None:
    """Return, by row and target, whether the outcome is within the forecast, and is known."""
    if forecast.sets is not None:
        hits = np.asarray((forecast.sets & truth_by_label(record, y)).any(axis=2))
        return hits, ~np.isnan(y.reshape(len(y), -1)[:, : hits.shape[1]])
    if forecast.outcome is None or forecast.outcome.lower is None:
        return None
    y = targets_of(record, y)
    lower, upper = (np.asarray(each).reshape(y.shape) for each in forecast.outcome[1:])
    return (lower <= y) & (y <= upper), ~np.isnan(y)


def distances_of(
    record: ModelState, examples: Dataset, y: Array, scores: Array
) -> tuple[Array, Array]:
    """Return, by row, its example's distance from the prediction and its part of that weight."""
    table = without_warnings(examples.table)
    truth = Truth(examples.targets, y)
    weight = examples.weight
    if (places := table.places) is not None:
        lengths = np.diff(places.ends)
        weight = weight / np.repeat(lengths, lengths)[np.argsort(places.rows)]
    return record.decoder.distances(table, truth, record.decode(table, scores)), weight


def uncertainty_metrics(record: ModelState, examples: Dataset, y: Array) -> dict[str, float | None]:
    """Return the metrics that the model's uncertainty adds or changes on these rows."""
    uncertainty_model = uncertainty_model_of(record)
    figures = record.result.uncertainty
    if uncertainty_model is None or figures is None:
        return {}
    table = without_warnings(examples.table)
    weight = examples.weight
    n = len(examples.weight)
    scores = record.scores_at(record.inputs(table), examples.offsets())
    metrics = (
        _of_predictions(record, examples, y, scores)
        if uncertainty_model.changes_predictions
        else {}
    )
    if (
        n > MOST_COVERED
        and record.spec.structure is None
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
        hits = (distances <= forecast.radius)[:, None]
        known = np.ones((n, 1), bool)
    elif (coverage := covered(record, forecast, y)) is not None:
        hits, known = coverage
    else:
        return metrics
    of_coverage = {"coverage": weight @ hits.sum(axis=1) / (weight @ known.sum(axis=1))}
    if getattr(record.spec.uncertainty, "joint", False):
        units = np.arange(n) if examples.groups is None else examples.groups.levels().codes
        is_whole = np.bincount(units, (known & ~hits).any(axis=1)) == 0
        unit_weights = np.bincount(units, weight) / np.bincount(units)
        of_coverage["joint_coverage"] = np.average(is_whole, weights=unit_weights)
    if forecast.sets is not None:
        of_coverage["set_size"] = np.average(forecast.sets.sum(axis=2).mean(axis=1), weights=weight)
    return metrics | defined(of_coverage)


def _of_predictions(
    record: ModelState, examples: Dataset, y: Array, scores: Array
) -> dict[str, float | None]:
    """Return the usual metrics of the changed predictions, through scores that would give them."""
    schema = record.schema
    weight = examples.weight
    table = without_warnings(examples.table)
    decoded = record.decode(table, scores)
    if record.spec.structure is not None:
        truth = Truth(examples.targets, y)
        return defined(record.decoder.measure_decoded(table, truth, decoded, weight))
    if decoded.probabilities is None:
        return measure(Squared(), schema, decoded.predictions, y, weight)
    logs = np.log(np.maximum(decoded.probabilities, 1e-300))
    if (two := schema.two_classes) is None:
        return measure(Softmax(), schema, logs, y, weight)
    if schema.kind == "targets":
        odds = logs - np.log(np.maximum(1 - decoded.probabilities, 1e-300))
    else:
        odds = logs[:, two.positive] - logs[:, 1 - two.positive]
    return measure(Logistic(), schema, odds, y, weight)
