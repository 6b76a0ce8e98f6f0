"""Metrics of the models that compare rows: survival, ordinal and ranking ones."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices, sums_by
from convexlearn.functions.comparative.base import in_lexical_order
from convexlearn.functions.comparative.pair_sets import sums_below
from convexlearn.functions.comparative.risk_sets import FollowUp, RiskSets
from convexlearn.losses.base import Loss
from convexlearn.model.nuisance import Nuisance, Thresholds
from convexlearn.model.null_model import null_deviance_of_classes
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import Observations


def comparative_metrics(
    loss: Loss,
    schema: OutputSchema,
    nuisance: Nuisance | None,
    scores: Array,
    y: Array,
    weight: Array,
) -> dict[str, Any]:
    """Return by name the metrics that need only predictions. An undefined one is not finite."""
    if isinstance(nuisance, Thresholds):
        return _ordinal_metrics(nuisance, scores, y.astype(np.intp), weight)
    if loss.type == "cox":
        return {"concordance": _harrell_concordance(scores, FollowUp.of(y), weight)}
    targets, groups = y[:, 0], y[:, 1].astype(np.intp)
    has_two_levels = len(schema.levels) == 2
    name = "auc" if has_two_levels else "concordance"
    # Classes that are written as −1 and 1 are as relevant as 0 and 1.
    gains = np.maximum(targets, 0.0) if has_two_levels else targets
    return {
        name: _concordance_in_groups(scores, targets, groups, weight),
        "ndcg": _ndcg(scores, gains, groups, weight),
    }


def _ordinal_metrics(
    thresholds: Thresholds, scores: Array, levels: Indices, weight: Array
) -> dict[str, Any]:
    is_seen = levels >= 0
    logs = np.where(is_seen, thresholds.log_probabilities(scores, levels * is_seen), -np.inf)
    groups = np.zeros(len(levels), np.intp)
    return {
        "accuracy": np.average(thresholds.likeliest(scores) == levels, weights=weight),
        "log_loss": -np.average(logs, weights=weight),
        "concordance": _concordance_in_groups(
            scores, levels.astype(float), groups, weight * is_seen
        ),
    }


class ComparativeLikelihood:
    """The likelihood of an ordinal model, or the partial one of a survival model, on some rows.

    The risk sets are those of these rows alone. In the null model every score is its offset.
    """

    def __init__(self, loss: Loss, rows: Observations) -> None:
        self._loss = loss
        self._rows = rows

    @cached_property
    def _function(self) -> Any:
        return self._loss.function(self._rows.y, self._rows.weight)

    @cached_property
    def _null_deviance(self) -> float:
        y, weight, offset = self._rows
        if self._loss.type == "ordinal" and (np.ndim(offset) == 0 or y.min() == y.max()):
            return null_deviance_of_classes(sums_by(y.astype(np.intp) + 1, weight))
        return 2 * self._function.value(np.zeros(len(y)) + offset)

    def metrics(self, scores: Array, log_loss: float | None) -> dict[str, float]:
        """Return the metrics by name. An ordinal model's follow from its `log_loss`."""
        y, weight, _ = self._rows
        if self._loss.type == "ordinal":
            deviance = math.inf if log_loss is None else 2 * log_loss * weight.sum()
            return deviance_metrics(deviance, self._null_deviance, 0.0)
        if self._loss.type != "cox":
            return {}
        if not FollowUp.of(y).is_event.any():
            return deviance_metrics(math.nan, math.nan, math.nan)
        deviance = 2 * self._function.value(scores)
        return deviance_metrics(deviance, self._null_deviance, -self._function.constant)


def deviance_metrics(deviance: float, null_deviance: float, saturated: float) -> dict[str, float]:
    """Return the metrics that follow from two deviances and the highest possible log likelihood."""
    return {
        "deviance": deviance,
        "null_deviance": null_deviance,
        "deviance_explained": 1 - deviance / null_deviance if null_deviance > 0 else math.nan,
        "log_likelihood": saturated - deviance / 2,
    }


def _lower_and_all(
    ranks: Indices, weight: Array, windows: tuple[Indices, Indices], limits: Indices
) -> Array:
    """Return the weight in each window that ranks below its limit, and the weight of all of it.

    What ranks at the limit counts half in the first.
    """
    firsts, ends = windows
    below, up_to = (
        sums_below(ranks, weight[:, None], firsts, ends, each)[:, 0]
        for each in (limits, limits + 1)
    )
    cumulative = np.append(0.0, np.cumsum(weight))
    return np.array([(below + up_to) / 2, cumulative[ends] - cumulative[firsts]])


def _harrell_concordance(scores: Array, follow_up: FollowUp, weight: Array) -> float:
    """Return how often a row with an event outscores one that is then at risk and has none."""
    if not follow_up.is_event.any():
        return math.nan
    sets = RiskSets(follow_up)
    ranks = np.unique(scores, return_inverse=True)[1]
    events = np.flatnonzero(sets.is_event)
    events = events[np.argsort(sets.last[events], kind="stable")]
    counts = np.zeros((2, len(events)))
    # The rows that outlive a time are those that have entered by then, less those that have left.
    for sign, moments in ((1, sets.first), (-1, sets.last + ~sets.is_event)):
        order = np.argsort(moments, kind="stable")
        ends = np.searchsorted(moments[order], sets.last[events], "right")
        counts += sign * _lower_and_all(
            ranks[order], weight[order], (0 * ends, ends), ranks[events]
        )
    concordant, comparable = counts @ weight[events]
    # With no pair to compare, those differences leave rounding error.
    rounding = 1e-13 * weight.sum() * weight[events].sum()
    return min(max(concordant / comparable, 0.0), 1.0) if comparable > rounding else math.nan


def _concordance_in_groups(scores: Array, y: Array, groups: Indices, weight: Array) -> float:
    """Return how often the row with the higher target outscores the other. Ties count half."""
    keys = in_lexical_order(groups, y)
    order = np.argsort(keys)
    keys = keys[order]
    ranks = np.unique(scores, return_inverse=True)[1][order]
    windows = np.searchsorted(keys.real, keys.real), np.searchsorted(keys, keys)
    concordant, comparable = _lower_and_all(ranks, weight[order], windows, ranks) @ weight[order]
    return float(concordant / comparable)


def _ndcg(scores: Array, gains: Array, groups: Indices, weight: Array) -> float:
    """Return the mean over groups of the discounted cumulative gain, as a share of the best.

    The gain is the target, so none may be negative. Rows with equal scores share their discounts. A
    group counts by the mean of its weights, unless it has no gain.
    """
    if gains.min() < 0:
        return math.nan

    def cumulative_gains(by: Array) -> Array:
        keys = in_lexical_order(groups, -by)
        order = np.argsort(keys)
        places = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
        ties = np.cumsum(np.append(False, np.diff(keys[order]) != 0))
        discounts = np.bincount(ties, 1 / np.log2(places + 2)) / np.bincount(ties)
        return sums_by(groups[order], gains[order] * discounts[ties])

    best = cumulative_gains(gains)
    counts = best > 0
    group_weights = np.bincount(groups, weight)[counts] / np.bincount(groups)[counts]
    return float(
        group_weights @ (cumulative_gains(scores)[counts] / best[counts]) / group_weights.sum()
    )
