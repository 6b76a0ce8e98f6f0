"""The metrics of a loss that is half a deviance: that, the log likelihood and the Gini coefficient.

They compare a model's sums over the rows with those of a `Baseline`, which the targets alone fix.
Rows in memory and on a cluster differ only in how a function is summed over their parts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.smooth import xlogx
from convexlearn.losses.base import Loss
from convexlearn.losses.likelihoods import Gaussian, Likelihood
from convexlearn.model import lorenz
from convexlearn.model.log_likelihood import has_log_likelihood, log_likelihood, target_sums
from convexlearn.model.null_model import (
    deviance_of,
    least_deviance,
    loss_at_constant,
    null_deviance_of_classes,
)
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Observations

# Observed rates whose Gini coefficient is below this differ only by rounding.
_LEAST_GINI = 1e-9


def has_gini_of_amounts(loss: Loss, schema: OutputSchema, law: Likelihood) -> bool:
    """Return whether the targets are counts, amounts or shares that a Lorenz curve adds up.

    Two classes have a Gini coefficient too, but that follows from their AUC.
    """
    return schema.classes is None and (law.of_classes or loss.has_log_link)


class Parts(Protocol):
    """Rows in one part or several."""

    @property
    def sample(self) -> Observations:
        """All the rows, or evenly spaced ones if all cannot be in one place."""

    @property
    def is_sampled(self) -> bool:
        """Whether `sample` leaves rows out."""

    def total(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return the sum of `function(outcomes, *arguments)` over the parts."""


class Baseline:
    """What the targets, weights and offsets of some rows say, whatever the model."""

    def __init__(self, loss: Loss, schema: OutputSchema, law: Likelihood, parts: Parts) -> None:
        self.loss = loss
        self.law = law
        self._schema = schema
        self._parts = parts
        self.has_classes = schema.classes is not None
        self.has_gini = has_gini_of_amounts(loss, schema, law)
        self._is_rate = self.has_gini and not law.of_classes

    @cached_property
    def _class_sums(self) -> Array:
        return self._parts.total(_class_sums)

    def deviance(self, rows: Observations, scores: Array) -> float:
        """Return the deviance of these scores of the rows."""
        return deviance_of(rows, self.loss, scores)

    def deviance_of_classes(self, log_loss: float | None) -> float:
        """Return the deviance of classes that are predicted with this mean log loss."""
        if log_loss is None:
            return math.inf
        total_weight, negative_entropy = self._class_sums[:2]
        return 2 * float(log_loss * total_weight + negative_entropy)

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the best constant score, with the same offset and weights."""
        # An offset that all of many classes share changes no probability.
        has_many = self._schema.two_classes is None
        if self.has_classes and (has_many or np.ndim(self._parts.sample.offset) == 0):
            return null_deviance_of_classes(self._class_sums[2:]) + 2 * self._class_sums[1]
        loss = self.loss
        sample = self._parts.sample
        start = loss.centre(*sample)
        if self._parts.is_sampled and not self._is_at_a_limit(sample):
            start = least_deviance(partial(loss_at_constant, sample, loss), start)[0]
        if self._is_at_a_limit(sample) and not self._parts.total(_differs_from, sample.y[0]):
            return 0.0
        return least_deviance(partial(self._parts.total, loss_at_constant, loss), start)[1]

    def _is_at_a_limit(self, rows: Observations) -> bool:
        """Return whether the targets are all one value that a constant fits, if only in the limit.

        With an offset that is so for a single class, and for counts that are all zero.
        """
        if rows.y[0] != rows.y[-1] or rows.y.min() < rows.y.max():
            return False
        is_extreme = self.has_classes or rows.y[0] in self.loss.target_range()
        return is_extreme or not isinstance(rows.offset, np.ndarray)

    @cached_property
    def _target_sums(self) -> Array:
        if self.has_classes:
            return np.array([self._class_sums[0], 0.0])
        return self._parts.total(_target_sums, self.law)

    def log_likelihood(self, deviance: float) -> float:
        """Return the log likelihood of a model with this deviance."""
        return log_likelihood(self.law, deviance, self._target_sums)

    def explained(self, deviance: float) -> float:
        """Return the share of the null deviance that a model with this deviance removes."""
        return 1 - deviance / self.null_deviance if self.null_deviance > 0 else math.nan

    def rate_steps(self, rows: Observations, scores: Array) -> Array:
        """Return what orders the rows for the Gini coefficient."""
        return _predicted_steps(rows, scores, self._is_rate)

    @property
    def histograms(self) -> Callable[[Observations, Array, Array | None], Array]:
        """What gives a part's claims and exposure by predicted rate, from scores and thresholds."""
        return partial(_predicted_histograms, self._is_rate, self._lowest_target)

    @property
    def _lowest_target(self) -> float:
        return 0.0 if self._is_rate else getattr(self.law, "low", 0.0)

    @cached_property
    def _best_gini(self) -> float:
        observed = self._is_rate, self._lowest_target
        if not self._parts.is_sampled:
            return lorenz.gini(_observed_histograms(self._parts.sample, *observed, None))
        thresholds = np.unique(_observed_steps(self._parts.sample, *observed)[1])
        return lorenz.gini(self._parts.total(_observed_histograms, *observed, thresholds))

    def normalised_gini(self, histograms: Array) -> float:
        """Return the Gini coefficient of a model's `histograms`, over the best possible."""
        best = self._best_gini
        return min(lorenz.gini(histograms) / best, 1.0) if best > _LEAST_GINI else math.nan

    def metrics(self, deviance: float, histograms: Array | None) -> dict[str, float]:
        """Return the metrics of a model with this deviance, and with `histograms` if `has_gini`."""
        metrics = {}
        # A Gaussian's deviances would only repeat `rmse` and `r2`.
        if not isinstance(self.law, Gaussian):
            metrics["deviance"] = deviance
            metrics["null_deviance"] = self.null_deviance
            metrics["deviance_explained"] = self.explained(deviance)
        if histograms is not None:
            metrics["gini"] = self.normalised_gini(histograms)
        if has_log_likelihood(self.law, self._schema):
            metrics["log_likelihood"] = self.log_likelihood(deviance)
        return metrics


def _class_sums(rows: Observations) -> Array:
    """Return the total weight, the weighted Σ y·log y of any shares, and each class's weight."""
    y, weight, _ = rows
    if y.ndim == 1:
        is_positive = y > 0
        return np.array([weight.sum(), 0.0, weight @ ~is_positive, weight @ is_positive])
    is_mixed = y.max(axis=1) < 1
    negative_entropy = weight[is_mixed] @ xlogx(y[is_mixed]).sum(axis=1)
    return np.concatenate([[weight.sum(), negative_entropy], weight @ y])


def _differs_from(rows: Observations, value: float) -> int:
    return int(np.count_nonzero(rows.y != value))


def _target_sums(rows: Observations, law: Likelihood) -> Array:
    return target_sums(law, rows.y, rows.weight)


def _predicted_steps(rows: Observations, scores: Array, is_rate: bool) -> Array:
    """Return whole numbers in the order of the predictions, or for rates of those per exposure."""
    return lorenz.rate_steps(scores, rows.offset if is_rate else 0.0)


def _exposures(rows: Observations, is_rate: bool) -> Array:
    """Return each row's weight, times its exposure where an offset is the logarithm of one."""
    if is_rate and isinstance(rows.offset, np.ndarray):
        return rows.weight * np.exp(rows.offset)
    return rows.weight


def _predicted_histograms(
    is_rate: bool, lowest: float, rows: Observations, scores: Array, thresholds: Array | None
) -> Array:
    claims = rows.weight * (rows.y - lowest if lowest else rows.y)
    steps = _predicted_steps(rows, scores, is_rate)
    return lorenz.rate_histograms(steps, claims, _exposures(rows, is_rate), thresholds)


def _observed_steps(rows: Observations, is_rate: bool, lowest: float) -> tuple[Observations, Array]:
    """Return the rows that have a claim, and whole numbers in the order of their observed rates."""
    claimants = rows.rows(np.flatnonzero(rows.y > lowest))
    return claimants, _predicted_steps(claimants, np.log(claimants.y - lowest), is_rate)


def _observed_histograms(
    rows: Observations, is_rate: bool, lowest: float, thresholds: Array | None
) -> Array:
    """Return the claims and the exposure by observed rate. Rows without a claim need no sorting."""
    claimants, steps = _observed_steps(rows, is_rate, lowest)
    claims = claimants.weight * (claimants.y - lowest)
    of_claimants = lorenz.rate_histograms(steps, claims, _exposures(claimants, is_rate), thresholds)
    of_others = _exposures(rows, is_rate) @ (rows.y <= lowest)
    return np.column_stack([[0.0, of_others], of_claimants])
