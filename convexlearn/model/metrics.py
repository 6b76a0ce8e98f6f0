"""Metrics of how well scores fit targets. Every metric uses the sample weights.

A metric is a function of a few sums over the rows, in which each row counts by its fraction of the
total weight. The sums of two sets of rows merge. Rows in memory are the case of one set, and a
cluster merges the sums of its partitions.

These metrics need only the predictions. Those of a likelihood are in `likelihood_metrics`.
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

# The metrics that are sums over the rows. The others are means or shares.
TOTALS = ("deviance", "null_deviance", "log_likelihood")
# Class probabilities are formed for this many scores at a time.
_SCORES_AT_ONCE = 2**17
# A quantile's fit passes through some rows. A residual counts as zero within these shares of the
# largest target and of the mean residual, so that rounding does not decide their side.
_TARGET_ROUNDING = 1e-13
_RESIDUAL_ROUNDING = 1e-7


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
        sums = _RegressionSums.of(loss.mean(scores), y, fractions, weight_here / total)
        if loss.type == "quantile" and not loss.variants():
            return _QuantileSums.of(loss, scores, y, fractions, sums)
        return sums
    return _BinarySums.of(loss, scores, y > 0, fractions, thresholds)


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
class _QuantileSums(MetricSums):
    pinball: float
    below: float
    errors: _RegressionSums

    @classmethod
    def of(
        cls, loss: Loss, scores: Array, y: Array, fractions: Array, errors: _RegressionSums
    ) -> Self:
        pinball = loss.function(y, fractions).value(scores - y)
        return cls(pinball, _weight_below(scores, y, fractions), errors)

    def merged(self, other: Self) -> Self:
        errors = self.errors.merged(other.errors)
        return type(self)(self.pinball + other.pinball, self.below + other.below, errors)

    def metrics(self) -> dict[str, Any]:
        return {
            "pinball": self.pinball,
            "share_below": min(self.below, 1.0),
        } | self.errors.metrics()


def _weight_below(quantiles: Array, y: Array, weight: Array) -> float:
    """Return the weight of the targets that are at or below their predicted quantile."""
    excess = y - quantiles
    rounding = _TARGET_ROUNDING * np.abs(y).max() + _RESIDUAL_ROUNDING * np.abs(excess).mean()
    return float(weight @ (excess <= rounding))


@dataclass(frozen=True)
class _BinarySums(MetricSums):
    true_positives: Any
    errors: Any
    # The weight of each class in each bin of scores, from the lowest bin up.
    positives: Array
    negatives: Array
    # Both are None if the loss models no probabilities.
    log_loss: Any
    brier: Any

    @classmethod
    def of(
        cls,
        loss: Loss,
        scores: Array,
        is_positive: Mask,
        fractions: Array,
        thresholds: Array | None,
    ) -> Self:
        from convexlearn.model.lorenz import score_histograms

        is_predicted = scores > loss.threshold
        true_positives = fractions @ (is_predicted & is_positive)
        errors = fractions @ (is_predicted != is_positive)
        by_class = [fractions * is_positive, fractions * ~is_positive]
        positives, negatives = score_histograms(scores, by_class, thresholds)
        if (log_odds := loss.log_odds(scores)) is None:
            return cls(true_positives, errors, positives, negatives, None, None)
        surprises = _surprises(log_odds, is_positive)
        brier = fractions @ np.expm1(-surprises) ** 2
        return cls(true_positives, errors, positives, negatives, fractions @ surprises, brier)

    def merged(self, other: Self) -> Self:
        return type(self)(
            self.true_positives + other.true_positives,
            self.errors + other.errors,
            self.positives + other.positives,
            self.negatives + other.negatives,
            _optional_sum(self.log_loss, other.log_loss),
            _optional_sum(self.brier, other.brier),
        )

    def metrics(self) -> dict[str, Any]:
        auc, average_precision = self._ranking_metrics()
        metrics = {
            "accuracy": max(1 - self.errors, 0.0),
            "f1": 2 * self.true_positives / (2 * self.true_positives + self.errors),
            "auc": auc,
        }
        if self.log_loss is not None:
            metrics["log_loss"] = self.log_loss
            metrics["brier"] = self.brier
        return metrics | {"average_precision": average_precision, "gini": 2 * auc - 1}

    def _ranking_metrics(self) -> Array:
        """Return the AUC and the average precision.

        The first is the chance that a positive row outscores a negative one, where ties count half.
        The second is the mean, over the positive rows, of the precision down to each one's score.
        """
        positives = self.positives[::-1].copy()
        hits = np.cumsum(positives)
        false_alarms = np.cumsum(self.negatives[::-1])
        misordered = positives @ false_alarms - self.positives @ self.negatives / 2
        auc = 1 - misordered / (hits[-1] * false_alarms[-1])
        predicted = np.add(hits, false_alarms, out=false_alarms)
        # Bins between thresholds may be empty, even the highest.
        precisions = np.divide(hits, predicted, out=predicted, where=predicted > 0)
        return np.clip([auc, positives @ precisions / hits[-1]], 0.0, 1.0)


def _surprises(log_odds: Array, is_positive: Mask) -> Array:
    """Return minus the logarithm of the probability that each row's own class is given."""
    against = np.where(is_positive, -log_odds, log_odds)
    return np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))


def two_class_log_loss(loss: Loss, scores: Array, y: Array, fractions: Array) -> float:
    """Return `log_loss` alone, which needs no sorting, for a loss that models probabilities."""
    log_odds = loss.log_odds(scores)
    assert log_odds is not None
    return float(fractions @ _surprises(log_odds, y > 0))


@dataclass(frozen=True)
class _MulticlassSums(MetricSums):
    # By class, the weight of the rows that are rightly predicted, and that of its true rows plus
    # its predicted ones. A last entry stands for any class that training did not have.
    correct: Any
    appearances: Any
    # Both are None if the loss models no probabilities. The error is summed over the classes.
    log_loss: Any = None
    squared_error: Any = None
    are_shares: bool = False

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
            errors = probabilities - y[rows]
            squared_error += fractions[rows] @ np.einsum("ij,ij->i", errors, errors)
        if is_unseen.any():
            log_loss = math.inf
            squared_error += float(fractions @ is_unseen)
        return cls(correct, appearances, log_loss, squared_error, are_shares)

    def merged(self, other: Self) -> Self:
        return type(self)(
            self.correct + other.correct,
            self.appearances + other.appearances,
            _optional_sum(self.log_loss, other.log_loss),
            _optional_sum(self.squared_error, other.squared_error),
            self.are_shares,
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
        if self.are_shares:
            metrics["rmse"] = np.sqrt(self.squared_error / (len(self.correct) - 1))
        elif self.squared_error is not None:
            metrics["brier"] = self.squared_error
        return metrics


def _optional_sum(a: Any, b: Any) -> Any:
    return None if a is None else a + b


def _multi_target_metrics(
    loss: Loss, schema: OutputSchema, scores: Array, y: Array, weight: Array
) -> dict[str, Any]:
    """Return the metrics over all observed targets, but some as the mean over outputs."""
    is_observed = ~np.isnan(y)
    cells = scores[is_observed], y[is_observed], weight[np.nonzero(is_observed)[0]]
    metrics = metric_sums(loss, schema, *cells).metrics()
    outputs = [
        (z[rows], target[rows], weight[rows])
        for z, target, rows in zip(scores.T, y.T, is_observed.T, strict=True)
    ]
    by_output = [metric_sums(loss, schema, *each).metrics() for each in outputs if len(each[0])]
    for name in ("r2",) if schema.two_classes is None else ("auc", "average_precision", "gini"):
        finite = [each[name] for each in by_output if math.isfinite(each[name])]
        metrics[name] = np.mean(finite) if finite else math.nan
    return _quantile_metrics(loss, outputs) | metrics if loss.variants() else metrics


def _quantile_metrics(loss: Loss, outputs: list[tuple[Array, Array, Array]]) -> dict[str, Any]:
    """Return the metrics of several quantiles, which take the outputs in turn.

    Each output has its scores, targets and weights. A quantile is meant to miss the target, so only
    its own loss judges it.
    """
    variants = loss.variants()
    pinball = 0.0
    below = dict.fromkeys(variants, 0.0)
    for (name, variant), (z, target, weight) in zip(cycle(variants.items()), outputs):
        if len(z):
            pinball += variant.function(target, weight).value(z - target)
            below[name] += _weight_below(z, target, weight)
    total_weight = sum(weight.sum() for _, _, weight in outputs)
    shares = {
        f"share_below_{name}": min(weight * len(variants) / total_weight, 1.0)
        for name, weight in below.items()
    }
    return {"pinball": pinball / total_weight} | shares
