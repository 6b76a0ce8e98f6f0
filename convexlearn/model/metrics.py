"""Metrics of how well scores fit targets. Every metric uses the sample weights.

A metric is a function of a few sums over the rows, in which each row counts by its fraction of the
total weight. The sums of two sets of rows merge. Rows in memory are the case of one set, and a
cluster merges the sums of its partitions.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.losses.base import Loss
from convexlearn.model.nuisance import Nuisance
from convexlearn.model.schema import OutputSchema

# Class probabilities are formed for this many scores at a time.
_SCORES_AT_ONCE = 2**17


def measure(
    loss: Loss,
    schema: OutputSchema,
    scores: Array,
    y: Array,
    weight: Array,
    nuisance: Nuisance | None = None,
) -> dict[str, float | None]:
    """Return the metrics of these scores by name, with None for any that is undefined."""
    with np.errstate(all="ignore"):
        if loss.compares_rows:
            from convexlearn.model.rank_metrics import comparative_metrics

            return defined(comparative_metrics(loss, schema, nuisance, scores, y, weight))
        if schema.kind == "targets":
            return defined(_multi_target_metrics(loss, schema, scores, y, weight))
        return defined(metric_sums(loss, schema, scores, y, weight).metrics())


def defined(metrics: dict[str, Any]) -> dict[str, float | None]:
    """Return the metrics as floats, with None in place of any that is not finite."""
    return {name: float(value) if math.isfinite(value) else None for name, value in metrics.items()}


class MetricSums(ABC):
    """The sums over some rows from which their metrics follow."""

    @abstractmethod
    def merged(self, other: Self) -> Self:
        """Return the sums over these rows and the other's."""

    @abstractmethod
    def metrics(self) -> dict[str, Any]:
        """Return the metrics, once the sums cover all the rows. An undefined one is not finite."""


def metric_sums(
    loss: Loss,
    schema: OutputSchema,
    scores: Array,
    y: Array,
    weight: Array,
    total_weight: float | None = None,
    thresholds: Array | None = None,
) -> MetricSums:
    """Return the sums over rows that have one target each: a number or a class.

    Sums that are to be merged need the `total_weight` of all the rows, and for two classes the same
    sorted `thresholds` of the ROC curve. Without thresholds, every distinct score is one.
    """
    weight_here = weight.sum()
    total = weight_here if total_weight is None else total_weight
    fractions = weight / total
    if schema.kind in ("classes", "shares"):
        return _MulticlassSums.of(loss, scores, y, fractions, schema.kind == "shares")
    if schema.two_classes is None:
        return _RegressionSums.of(loss.mean(scores), y, fractions, weight_here / total)
    return _BinarySums.of(scores, loss.log_odds(scores), y > 0, fractions, thresholds)


@dataclass(frozen=True)
class _RegressionSums(MetricSums):
    squared_error: Any
    absolute_error: Any
    # The rows' fraction of all the weight, their mean target, and their sum of squares about it.
    fraction: Any
    mean: Any
    variation: Any
    # The extreme targets. They tell a constant target from rounding error in `variation`.
    lowest: float
    highest: float

    @classmethod
    def of(cls, predicted: Array, y: Array, fractions: Array, fraction: float) -> Self:
        error = predicted - y
        mean = fractions @ y / fraction
        return cls(
            squared_error=fractions @ error**2,
            absolute_error=fractions @ np.abs(error),
            fraction=fraction,
            mean=mean,
            variation=fractions @ (y - mean) ** 2,
            lowest=y.min(),
            highest=y.max(),
        )

    def merged(self, other: Self) -> Self:
        if not (self.fraction and other.fraction):
            return self if self.fraction else other
        # The pairwise update of a variance loses no digits to a mean that is far from zero.
        fraction = self.fraction + other.fraction
        distance = other.mean - self.mean
        shift = distance * other.fraction / fraction
        return type(self)(
            squared_error=self.squared_error + other.squared_error,
            absolute_error=self.absolute_error + other.absolute_error,
            fraction=fraction,
            mean=self.mean + shift,
            variation=self.variation + other.variation + self.fraction * distance * shift,
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )

    def metrics(self) -> dict[str, Any]:
        variance = self.variation if self.lowest < self.highest else math.nan
        return {
            "rmse": np.sqrt(self.squared_error),
            "mae": self.absolute_error,
            "r2": 1 - self.squared_error / variance,
        }


@dataclass(frozen=True)
class _BinarySums(MetricSums):
    true_positives: Any
    errors: Any
    # The weight of each class in each bin of scores, from the lowest bin up.
    positives: Array
    negatives: Array
    # None if the loss models no probabilities.
    log_loss: Any

    @classmethod
    def of(
        cls,
        scores: Array,
        log_odds: Array | None,
        is_positive: Mask,
        fractions: Array,
        thresholds: Array | None,
    ) -> Self:
        is_predicted = scores > 0
        true_positives = fractions @ (is_predicted & is_positive)
        errors = fractions @ (is_predicted != is_positive)
        positives, negatives = _score_histograms(scores, is_positive, fractions, thresholds)
        log_loss = None
        if log_odds is not None:
            against = np.where(is_positive, -log_odds, log_odds)
            log_loss = fractions @ (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))))
        return cls(true_positives, errors, positives, negatives, log_loss)

    def merged(self, other: Self) -> Self:
        return type(self)(
            self.true_positives + other.true_positives,
            self.errors + other.errors,
            self.positives + other.positives,
            self.negatives + other.negatives,
            _optional_sum(self.log_loss, other.log_loss),
        )

    def metrics(self) -> dict[str, Any]:
        metrics = {
            "accuracy": max(1 - self.errors, 0.0),
            "f1": 2 * self.true_positives / (2 * self.true_positives + self.errors),
            "auc": self._auc(),
        }
        if self.log_loss is not None:
            metrics["log_loss"] = self.log_loss
        return metrics

    def _auc(self) -> float:
        """Return the chance that a positive row outscores a negative one. Ties count half."""
        beaten = np.cumsum(self.negatives) - self.negatives / 2
        all_pairs = self.positives.sum() * self.negatives.sum()
        return np.minimum(self.positives @ beaten / all_pairs, 1.0)


def _score_histograms(
    scores: Array, is_positive: Mask, fractions: Array, thresholds: Array | None
) -> list[Any]:
    """Return the weight of the positive rows, and that of the negative ones, in each bin of scores.

    There is a bin at each threshold and one between neighbours, so two scores strictly between the
    same thresholds count as a tie. Without thresholds, each distinct score has a bin.
    """
    # Sorted scores are also several times as fast to look up among thresholds.
    order = np.argsort(scores)
    ascending = scores[order]
    by_class = ((fractions * is_member)[order] for is_member in (is_positive, ~is_positive))
    if thresholds is None:
        starts = np.flatnonzero(np.append(True, np.diff(ascending) != 0))
        return [np.add.reduceat(weights, starts) for weights in by_class]
    n_below = np.searchsorted(thresholds, ascending)
    is_at_threshold = np.append(thresholds, np.nan)[n_below] == ascending
    bins = 2 * n_below + is_at_threshold
    return [np.bincount(bins, weights, 2 * len(thresholds) + 1) for weights in by_class]


@dataclass(frozen=True)
class _MulticlassSums(MetricSums):
    # By class, the weight of the rows that are rightly predicted, and that of its true rows plus
    # its predicted ones. A last entry stands for any class that training did not have.
    correct: Any
    appearances: Any
    # Both are None if the loss models no probabilities, and the second unless targets are shares.
    log_loss: Any = None
    squared_error: Any = None

    @classmethod
    def of(cls, loss: Loss, scores: Array, y: Array, fractions: Array, are_shares: bool) -> Self:
        """Return the sums for targets `y` that hold each class's share of a row."""
        k = y.shape[1]
        is_unseen = ~y.any(axis=1)
        true = y.argmax(axis=1)
        true[is_unseen] = k
        predicted = scores.argmax(axis=1)
        correct = np.bincount(true, fractions * (true == predicted), k + 1)
        appearances = np.bincount(true, fractions, k + 1) + np.bincount(predicted, fractions, k + 1)
        if loss.class_probabilities(scores[:1]) is None:
            return cls(correct, appearances)
        log_loss = 0.0
        squared_error = 0.0
        step = max(_SCORES_AT_ONCE // k, 1)
        for start in range(0, len(y), step):
            rows = slice(start, start + step)
            probabilities = loss.class_probabilities(scores[rows])
            assert probabilities is not None
            # The logarithms are measured from the likeliest class, so that none underflows.
            behind = scores[rows] - scores[rows].max(axis=1, keepdims=True)
            logs = behind + np.log(probabilities.max(axis=1, keepdims=True))
            log_loss -= fractions[rows] @ np.sum(y[rows] * logs, axis=1)
            if are_shares:
                squared_error += fractions[rows] @ np.mean((probabilities - y[rows]) ** 2, axis=1)
        if is_unseen.any():
            log_loss = math.inf
        return cls(correct, appearances, log_loss, squared_error if are_shares else None)

    def merged(self, other: Self) -> Self:
        return type(self)(
            self.correct + other.correct,
            self.appearances + other.appearances,
            _optional_sum(self.log_loss, other.log_loss),
            _optional_sum(self.squared_error, other.squared_error),
        )

    def metrics(self) -> dict[str, Any]:
        # F1 is the mean over the classes that occur or are predicted.
        appears = self.appearances > 0
        metrics = {
            "accuracy": min(self.correct.sum(), 1.0),
            "f1": np.mean(2 * self.correct[appears] / self.appearances[appears]),
        }
        if self.log_loss is not None:
            metrics["log_loss"] = self.log_loss
        if self.squared_error is not None:
            metrics["rmse"] = np.sqrt(self.squared_error)
        return metrics


def _optional_sum(a: Any, b: Any) -> Any:
    return None if a is None else a + b


def _multi_target_metrics(
    loss: Loss, schema: OutputSchema, scores: Array, y: Array, weight: Array
) -> dict[str, Any]:
    """Return the metrics over all observed targets, but r2 or auc as the mean over outputs."""
    is_observed = ~np.isnan(y)
    cells = scores[is_observed], y[is_observed], weight[np.nonzero(is_observed)[0]]
    metrics = metric_sums(loss, schema, *cells).metrics()
    outputs = [
        (z[rows], target[rows], weight[rows])
        for z, target, rows in zip(scores.T, y.T, is_observed.T, strict=True)
    ]
    if quantile_losses := list(loss.variants().values()):
        # Each quantile is meant to miss the target, so only its own loss judges it.
        total = sum(
            quantile_loss.function(target, w).value(z - target)
            for quantile_loss, (z, target, w) in zip(cycle(quantile_losses), outputs)
            if len(z)
        )
        metrics["pinball"] = total / sum(w.sum() for _, _, w in outputs)
    averaged = "r2" if schema.two_classes is None else "auc"
    by_output = [
        metric_sums(loss, schema, z, target, w).metrics()[averaged]
        for z, target, w in outputs
        if len(z)
    ]
    finite = [value for value in by_output if math.isfinite(value)]
    metrics[averaged] = np.mean(finite) if finite else math.nan
    return metrics
