"""The validation curve: for each tuned parameter, the score as it varies."""

from typing import Any

import numpy as np

from convexlearn.model.charts import BLUE, GREY, ORANGE, Plot, Series
from convexlearn.model.numerals import number
from convexlearn.model.result import Candidate, Tuning
from convexlearn.model.result_tables import metric_term
from convexlearn.tuning.scoring import sign_of

_MOST_PLOTS = 4
_MOST_NAMES = 20


def validation_curves(tuning: Tuning) -> list[Plot]:
    """Return a plot for each of the first few parameters that had several values scored."""
    if tuning.curve[tuning.chosen_index].mean is None:
        return []
    plots = (_plot(tuning, key) for key in tuning.chosen)
    return [plot for plot in plots if plot is not None][:_MOST_PLOTS]


def _candidates_along(tuning: Tuning, key: str) -> tuple[list[Candidate], str]:
    """Return a candidate for each value of one parameter, and what the caption says of the rest.

    Strengths are shown with the other parameters at their choice. Each value of another parameter
    may have strengths of its own, and then shows its best.
    """
    scored = [each for each in tuning.curve if each.mean is not None]
    chosen = tuning.curve[tuning.chosen_index]
    along = [each for each in scored if each.parameters | {key: 0} == chosen.parameters | {key: 0}]
    n_values = len({repr(each.parameters[key]) for each in scored})
    if len(along) >= n_values or key.endswith("strength"):
        has_others = len(tuning.chosen) > 1
        return along, " Other parameters are at their chosen values." if has_others else ""
    sign = sign_of(tuning.metric)
    best: dict[str, Candidate] = {}
    for each in sorted(scored, key=lambda each: sign * (each.mean or 0.0)):
        best.setdefault(repr(each.parameters[key]), each)
    return list(best.values()), " Each value is shown with its best other parameters."


def _plot(tuning: Tuning, key: str) -> Plot | None:
    """Return the validation curve of one parameter, unless it has under two points."""
    along, remark = _candidates_along(tuning, key)
    if len(along) < 2:
        return None
    chosen = tuning.curve[tuning.chosen_index]
    sign = sign_of(tuning.metric)
    names = None
    value = chosen.parameters[key]
    if all(_is_number(each.parameters[key]) for each in along):
        along.sort(key=lambda each: each.parameters[key])
        x = np.array([each.parameters[key] for each in along], float)
        chosen_x = value
    else:
        along.sort(key=lambda each: each.parameters[key] != value)
        along = along[:_MOST_NAMES]
        x = np.arange(float(len(along)))
        chosen_x = 0
        names = [_value_text(each.parameters[key]) for each in along]
    means = np.array([each.mean for each in along], float)
    errors = np.array([each.standard_error or 0.0 for each in along])
    series = [
        Series("band", x, [means - errors, means + errors]),
        Series("joined", x, means, BLUE, "mean of the folds"),
        Series("mark", [chosen_x], [chosen.mean], ORANGE, f"chosen: {_value_text(value)}"),
    ]
    if tuning.rule == "one_se":
        top = tuning.curve[tuning.best_index]
        level = (top.mean or 0.0) + sign * (top.standard_error or 0.0)
        series.append(Series("level", 0, level, GREY, "one standard error from the best"))
    caption = f"{'Lower' if sign > 0 else 'Higher'} is better. The band is one standard error."
    x_scale: Any = "whole" if (x == x.round()).all() else "linear"
    if x[0] > 0 and x[-1] >= 20 * x[0]:
        x_scale = "log"
    low = (means - errors).min()
    y_scale: Any = "log" if sign > 0 and low > 0 and means.max() > 8 * low else "linear"
    title = f"Validation curve: {key}" if len(tuning.chosen) > 1 else "Validation curve"
    y_label = metric_term(tuning.metric).html_text
    return Plot(title, caption + remark, key, y_label, series, x_scale, y_scale, names)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and np.isfinite(value)


def _value_text(value: object) -> str:
    return number(value) if isinstance(value, float) else str(value)
