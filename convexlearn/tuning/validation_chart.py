"""The validation curve: for each tuned parameter, the score as it varies."""

from typing import Any

import numpy as np

from convexlearn.fitted.notebook import metric_name, parameter
from convexlearn.model.charts import BLUE, GREY, ORANGE, Plot, Series
from convexlearn.model.result import Candidate, Tuning
from convexlearn.tuning.scoring import sign_of

_MOST_PLOTS = 4
_MOST_NAMES = 20


def validation_curves(tuning: Tuning) -> list[Plot]:
    scored = [each for each in tuning.curve if each.mean is not None]
    if tuning.curve[tuning.chosen_index].mean is None:
        return []
    found = (_curve(tuning, key, scored) for key in tuning.chosen)
    return [plot for plot in found if plot is not None][:_MOST_PLOTS]


def _curve(tuning: Tuning, key: str, scored: list[Candidate]) -> Plot | None:
    """Strengths are tried with the other parameters at their choice. Each of those has its own
    strengths, so it shows its best."""
    chosen = tuning.curve[tuning.chosen_index]
    sign = sign_of(tuning.metric)
    along = [each for each in scored if each.parameters | {key: 0} == chosen.parameters | {key: 0}]
    how = " Other parameters are at their chosen values." * (len(tuning.chosen) > 1)
    if len(along) < len({repr(each.parameters[key]) for each in scored}) and not key.endswith(
        "strength"
    ):
        best: dict[str, Candidate] = {}
        for each in sorted(scored, key=lambda each: sign * (each.mean or 0.0)):
            best.setdefault(repr(each.parameters[key]), each)
        along = list(best.values())
        how = " Each value is shown with its best other parameters."
    if len(along) < 2:
        return None
    names = None
    value = chosen.parameters[key]
    if all(_is_number(each.parameters[key]) for each in along):
        along.sort(key=lambda each: each.parameters[key])
        x = np.array([each.parameters[key] for each in along], float)
        at = value
    else:
        along.sort(key=lambda each: each.parameters[key] != value)
        along = along[:_MOST_NAMES]
        x = np.arange(float(len(along)))
        at = 0
        names = [parameter(each.parameters[key]) for each in along]
    means = np.array([each.mean for each in along], float)
    errors = np.array([each.standard_error or 0.0 for each in along])
    series = [
        Series("band", x, [means - errors, means + errors]),
        Series("joined", x, means, BLUE, "mean of the folds"),
        Series("mark", [at], [chosen.mean], ORANGE, f"chosen: {parameter(value)}"),
    ]
    if tuning.rule == "one_se":
        top = tuning.curve[tuning.best_index]
        level = (top.mean or 0.0) + sign * (top.standard_error or 0.0)
        series.append(Series("level", 0, level, GREY, "one standard error from the best"))
    caption = f"{'Lower' if sign > 0 else 'Higher'} is better. The band is one standard error.{how}"
    is_log = x[0] > 0 and x[-1] >= 20 * x[0]
    scale: Any = "log" if is_log else "whole" if (x == x.round()).all() else "linear"
    low = (means - errors).min()
    y_scale: Any = "log" if sign > 0 and low > 0 and means.max() > 8 * low else "linear"
    title = "Validation curve" + f": {key}" * (len(tuning.chosen) > 1)
    return Plot(title, caption, key, metric_name(tuning.metric), series, scale, y_scale, names)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and np.isfinite(value)
