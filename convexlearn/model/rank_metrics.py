"""Metrics of the models that compare rows: survival, ordinal and ranking ones."""

import math
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.functions.comparative.base import in_lexical_order
from convexlearn.functions.comparative.pair_sets import sums_below
from convexlearn.functions.comparative.risk_sets import FollowUp, RiskSets
from convexlearn.losses.base import Loss
from convexlearn.model.nuisance import Nuisance, Thresholds
from convexlearn.model.schema import OutputSchema


def comparative_metrics(
    loss: Loss,
    schema: OutputSchema,
    nuisance: Nuisance | None,
    scores: Array,
    y: Array,
    weight: Array,
) -> dict[str, Any]:
    """Return the metrics by name. An undefined one is not finite."""
    if isinstance(nuisance, Thresholds):
        return _ordinal_metrics(nuisance, scores, y.astype(np.intp), weight)
    if loss.type == "cox":
        return _survival_metrics(loss, scores, y, weight)
    targets, groups = y[:, 0], y[:, 1].astype(np.intp)
    name = "auc" if len(schema.levels) == 2 else "concordance"
    return {
        name: _concordance_in_groups(scores, targets, groups, weight),
        "ndcg": _ndcg(scores, targets, groups, weight),
    }


def _ordinal_metrics(
    thresholds: Thresholds, scores: Array, levels: Indices, weight: Array
) -> dict[str, Any]:
    is_seen = levels >= 0
    logs = np.where(is_seen, thresholds.log_probabilities(scores, levels * is_seen), -np.inf)
    log_likelihood = weight @ logs
    totals = np.bincount(levels + 1, weight)
    totals = totals[totals > 0]
    of_null_model = totals @ np.log(totals / totals.sum())
    groups = np.zeros(len(levels), np.intp)
    return {
        "accuracy": np.average(thresholds.likeliest(scores) == levels, weights=weight),
        "log_loss": -log_likelihood / weight.sum(),
        "concordance": _concordance_in_groups(scores, 1.0 * levels, groups, weight * is_seen),
        "deviance": -2 * log_likelihood,
        "deviance_explained": 1 - log_likelihood / of_null_model,
        "log_likelihood": log_likelihood,
    }


def _survival_metrics(loss: Loss, scores: Array, y: Array, weight: Array) -> dict[str, Any]:
    """Return the metrics, with the risk sets of these rows alone."""
    follow_up = FollowUp.of(y)
    names = "concordance", "deviance", "deviance_explained", "log_likelihood"
    if not follow_up.is_event.any():
        return dict.fromkeys(names, math.nan)
    function: Any = loss.function(y, weight)
    value = np.float64(function.value(scores))
    concordance = _harrell_concordance(scores, function.risk_sets, weight)
    explained = 1 - value / function.value(np.zeros(len(scores)))
    return dict(
        zip(names, (concordance, 2 * value, explained, -value - function.constant), strict=True)
    )


def _lower_and_all(ranks: Indices, weight: Array, windows: Any, limits: Indices) -> Array:
    """Return the weight in each window that ranks below its limit, and the weight of all of it.

    What ranks at the limit counts half in the first.
    """
    everything = np.full(len(limits), ranks.max() + 1)
    below, up_to, whole = (
        sums_below(ranks, weight[:, None], *windows, each)[:, 0]
        for each in (limits, limits + 1, everything)
    )
    return np.array([(below + up_to) / 2, whole])


def _harrell_concordance(scores: Array, sets: RiskSets, weight: Array) -> float:
    """Return how often a row with an event outscores one that is then at risk and has none."""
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
    return float(concordant / comparable) if comparable > 1e-12 * weight.min() ** 2 else math.nan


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
        return np.bincount(groups[order], gains[order] * discounts[ties]).astype(float)

    best = cumulative_gains(gains)
    counts = best > 0
    group_weights = np.bincount(groups, weight)[counts] / np.bincount(groups)[counts]
    return float(
        group_weights @ (cumulative_gains(scores)[counts] / best[counts]) / group_weights.sum()
    )
