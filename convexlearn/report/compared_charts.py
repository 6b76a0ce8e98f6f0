"""Charts of the predictions of Cox, ordinal and pairwise models."""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import label_text
from convexlearn.functions.comparative.risk_sets import FollowUp
from convexlearn.model.charts import COLOURS, GREY, Chart, Plot, Series, colour, some_of
from convexlearn.model.lift_charts import (
    MIN_ROWS_TO_CALIBRATE,
    calibration_line,
    groups_by,
    lift,
    means_by,
    probability_calibration,
)
from convexlearn.model.nuisance import BaselineHazard, Thresholds
from convexlearn.model.prediction_charts import confusion, roc_of_one, weighted_caption
from convexlearn.model.predictor import Predictor
from convexlearn.model.scoring import ScoredRows

_RISK_GROUPS = ("low risk", "middle risk", "high risk")
_TIMES = 200
# A group's predicted curve is the mean over at most so many of its rows.
_MOST_AVERAGED = 2000
_CALIBRATION_GROUPS = 5


def compared_charts(predictor: Predictor, rows: ScoredRows) -> list[Chart]:
    """Return the charts that suit a loss that compares rows."""
    if not np.isfinite(rows.scores).all():
        return []
    if isinstance(predictor.nuisance, BaselineHazard):
        return _of_survival(predictor, predictor.nuisance, rows)
    if isinstance(predictor.nuisance, Thresholds):
        return _of_levels(predictor.nuisance, rows)
    return _of_ranking(predictor, rows)


# Survival.


def _kaplan_meier(follow_up: FollowUp, weight: Array, members: Indices, times: Array) -> Array:
    """Return these rows' product-limit estimate at each time, or NaN after the last has left."""
    stop = follow_up.stop[members]
    is_event = follow_up.is_event[members]
    weight = weight[members]
    moments, codes = np.unique(stop[is_event], return_inverse=True)

    def weight_from(ends: Array) -> Array:
        """Return the weight of the rows whose end is at or after each moment."""
        order = np.argsort(ends)
        tails = np.append(np.cumsum(weight[order][::-1])[::-1], 0.0)
        return tails[np.searchsorted(ends[order], moments)]

    at_risk = weight_from(stop) - weight_from(follow_up.start[members])
    hazards = np.bincount(codes, weight[is_event]) / at_risk
    survival = np.append(1.0, np.cumprod(np.maximum(1 - hazards, 0.0)))
    return np.where(times <= stop.max(), survival[np.searchsorted(moments, times, "right")], np.nan)


def _of_survival(predictor: Predictor, baseline: BaselineHazard, rows: ScoredRows) -> list[Chart]:
    follow_up = FollowUp.of(rows.y)
    strata = np.zeros(len(rows.weight), np.intp)
    if (name := predictor.spec.outputs.strata) is not None:
        if not rows.table.has(name):
            return []
        # The encoded strata are numbered within these rows, and the baseline's within training.
        strata = rows.table.match(name, predictor.schema.levels)[0]
    known = np.flatnonzero(strata >= 0)
    if not follow_up.is_event[known].any():
        return []
    weight = rows.weight
    horizon = np.array([np.median(follow_up.stop[known])])
    event_times = np.unique(follow_up.stop[follow_up.is_event])
    times = np.linspace(min(event_times[0], 0.0), follow_up.stop.max(), _TIMES)

    def predicted(members: Indices, at: Array) -> Array:
        members = members[some_of(len(members), _MOST_AVERAGED)]
        curves = baseline.survival(rows.scores[members], strata[members], at)
        return np.asarray(np.average(curves, axis=0, weights=weight[members]))

    def in_groups(risk: Array, count: int) -> list[Indices]:
        groups = groups_by(risk, weight[known], count)
        return [known[groups == j] for j in range(groups.max() + 1)]

    # Where strata have baselines of their own, the score alone does not tell the risk.
    risk = rows.scores[known]
    if name is not None:
        risk = -baseline.survival(risk, strata[known], horizon)[:, 0]
    groups = in_groups(risk, len(_RISK_GROUPS))
    labels = {1: ("all rows",), 2: _RISK_GROUPS[::2], 3: _RISK_GROUPS}[len(groups)]
    series = []
    for j, (members, label) in enumerate(zip(groups, labels, strict=True)):
        observed = _kaplan_meier(follow_up, weight, members, times)
        series.append(Series("steps", times, observed, colour(j), label))
        series.append(Series("rule", times, predicted(members, times), colour(j)))
    caption = (
        f"{weighted_caption(rows, len(known))} They are grouped by predicted risk. Steps are each "
        "group's Kaplan-Meier curve, and the dashed line is the model's."
    )
    time = rows.targets[0].name
    charts: list[Chart] = [Plot("Survival by risk group", caption, time, "survival", series)]
    if len(known) >= MIN_ROWS_TO_CALIBRATE:
        groups = in_groups(risk, _CALIBRATION_GROUPS)
        followed = [each for each in groups if follow_up.stop[each].max() >= horizon[0]]
        x = [1 - predicted(each, horizon)[0] for each in followed]
        y = [1 - _kaplan_meier(follow_up, weight, each, horizon)[0] for each in followed]
        caption = f"{weighted_caption(rows, len(known))} The actual share is Kaplan-Meier's."
        title = f"predicted probability of an event by {time} {horizon[0]:.4g}"
        charts.append(probability_calibration([Series("joined", x, y)], caption, title))
    return charts


# Ordered levels.


def _of_levels(thresholds: Thresholds, rows: ScoredRows) -> list[Chart]:
    names = list(map(label_text, thresholds.levels))
    levels = rows.y.astype(np.intp)
    true = np.where(levels < 0, len(names), levels)
    charts: list[Chart] = [confusion(names, true, thresholds.likeliest(rows.scores), rows)]
    known = np.flatnonzero(levels >= 0)
    if len(known) < MIN_ROWS_TO_CALIBRATE:
        return charts
    shown = np.unique(np.linspace(0, len(names) - 2, len(COLOURS)).round().astype(np.intp))
    lines = []
    for j, k in enumerate(shown):
        above = 1 / (1 + np.exp(thresholds.values[k] - rows.scores[known]))
        label = f"above {names[k]}"
        lines.append(
            calibration_line(above, levels[known] > k, rows.weight[known], colour(j), label)
        )
    caption = weighted_caption(rows, len(known))
    return [*charts, probability_calibration(lines, caption, "predicted probability")]


# Rankings.


def _of_ranking(predictor: Predictor, rows: ScoredRows) -> list[Chart]:
    y, codes = rows.y.T
    groups = np.unique(codes, return_inverse=True)[1]
    weight = rows.weight
    # Scores are compared only within a group, so each group's mean is taken out.
    scores = rows.scores - means_by(groups, rows.scores, weight)[groups]
    caption = weighted_caption(rows)
    if groups.any():
        caption += " Each group's scores are measured from their mean."
    levels = predictor.schema.levels
    if len(levels) == 2:
        name = label_text(levels[1])
        is_high = y > y.min()
        charts = roc_of_one(scores, is_high, weight, name, caption)
        return [*charts, *lift(scores, None, 1.0 * is_high, weight, caption, f"share of {name}")]
    bins = groups_by(scores, weight)
    series = [
        Series("level", 0, np.average(y, weights=weight), GREY),
        Series("joined", np.arange(1, bins.max() + 2), means_by(bins, y, weight)),
    ]
    caption += " The steeper the rise, the better the ranking. The dashed line is the average."
    name = f"mean {'position of ' if levels else ''}{rows.targets[0].name}"
    return [Plot("Lift", caption, "groups of equal weight, by score", name, series, "whole")]
