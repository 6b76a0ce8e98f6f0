"""Split conformal prediction.

A set holds every outcome whose nonconformity score is at most a quantile of the calibration
rows' scores.

| Outcome | Nonconformity score |
|---|---|
| a number | its distance from the prediction, over the likelihood's spread there |
| under several quantiles | how far it is outside the outermost (Romano, Patterson, Candès 2019) |
| a class with a probability | one less that (Sadinle, Lei and Wasserman 2019) |
| any other class | how far the best other class outscores it; in a structure, the decoded first |
| a tree, or a user's own output | its distance from the predicted one |
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.uncertainty.prediction.base import (
    Forecast,
    Interval,
    UncertaintyModel,
    by_label,
    distance_of,
    has_sets,
    probabilities_by_label,
    without_warnings,
)
from convexlearn.uncertainty.prediction.empirical_law import spread_of

if TYPE_CHECKING:
    from convexlearn.model.state import ModelState


class CalibrationScores(NamedTuple):
    """The calibration rows' nonconformity scores in rising order, with their cumulative weights.

    A new row counts among all the rows, so the fractions stay below one.
    """

    values: Array
    fractions: Array

    def threshold(self, level: float) -> float:
        """Return the score that covers this level, which is infinite if the rows are too few."""
        place = int(np.searchsorted(self.fractions, level - 1e-12))
        return float(self.values[place]) if place < len(self.values) else np.inf


class Band(NamedTuple):
    """By row and target, the range that is widened, and the unit that it is widened in."""

    low: Array
    high: Array
    unit: Array


def band_of(record: ModelState, scores: Array) -> Band:
    """Return the range of each row's predictions, which is a point unless there are quantiles."""
    loss = record.spec.loss
    z = scores.reshape(len(scores), -1)
    predicted = record.predictor.predictions(scores).reshape(len(z), -1, len(loss.variants()) or 1)
    unit = np.ones(predicted.shape[:2]) if loss.variants() else spread_of(loss, z)
    return Band(predicted.min(axis=2), predicted.max(axis=2), unit)


def targets_of(record: ModelState, y: Array) -> Array:
    """Return the targets by row and target, without the copies that several quantiles make."""
    return y.reshape(len(y), -1)[:, :: len(record.spec.loss.variants()) or 1]


def class_nonconformity(record: ModelState, table: Table, scores: Array) -> Array:
    """Return the nonconformity score of every class, by row, label and class."""
    decoded = record.decode(without_warnings(table), scores)
    schema = record.schema
    if decoded.probabilities is not None and (record.spec.structure or schema.two_classes is None):
        return 1 - probabilities_by_label(record, decoded.probabilities)
    margins = scores - record.spec.loss.threshold
    z = by_label(record, margins, -margins)
    second, best = np.moveaxis(np.sort(z, axis=2)[..., -2:, None], 2, 0)
    behind = np.where(z == best, second, best) - z
    if record.spec.structure is None:
        return behind
    is_decoded = decoded.predictions.reshape(len(z), -1, 1) == np.array(schema.classes)
    return np.arctan(behind) / np.pi + ~is_decoded


@dataclass(frozen=True)
class ConformalPredictor(UncertaintyModel):
    """Intervals and sets from the nonconformity scores of calibration rows."""

    # One for each target or label, or one for all.
    rankings: list[CalibrationScores]
    # Each target's typical strangeness in training, which makes them comparable.
    scales: Array

    def state(self) -> dict[str, Any]:
        return {"kind": "conformal", "rankings": self.rankings, "scales": self.scales}

    def forecast(self, record: ModelState, table: Table, scores: Array, level: float) -> Forecast:
        limits = np.array([each.threshold(level) for each in self.rankings]) * self.scales
        if distance_of(record):
            return Forecast([], radius=float(limits[0]))
        names = record.schema.texts if scores.ndim == 2 else []
        if has_sets(record.schema):
            nonconformity = class_nonconformity(record, table, scores)
            return Forecast(names, sets=nonconformity <= limits[:, None])
        loss = record.spec.loss
        (low, high, unit) = band_of(record, scores)
        lower = low - limits * unit
        upper = high + limits * unit
        middle = (low + high) / 2
        possible = (0.0, 1.0) if record.schema.kind == "shares" else loss.target_range()
        ends = np.clip([np.minimum(lower, middle), np.maximum(upper, middle)], *possible)
        if variants := list(loss.variants()):
            names = [name.removesuffix(f"_{variants[0]}") for name in names[:: len(variants)]]
            names = names if len(names) > 1 else []
        return Forecast(names, Interval(None, *(ends if names else ends[..., 0])))
