"""How sure the model is: intervals of predictions and coefficients, coverage, and the chains."""

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.html.markup import tag
from convexlearn.model.charts import BLUE, GREY, ORANGE, Chart, Plot, Series, colour, some_of
from convexlearn.model.prediction_charts import Rows, rows_of
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.estimation.metrics import covered
from convexlearn.uncertainty.prediction.base import (
    Forecast,
    UncertaintyModel,
    distance_of,
    without_warnings,
)
from convexlearn.uncertainty.prediction.coefficient_posterior import SampledPosterior
from convexlearn.uncertainty.prediction.conformal import targets_of
from convexlearn.uncertainty.prediction.figures import Uncertainty
from convexlearn.uncertainty.prediction.showing import (
    estimates_html,
    leading,
    method_html,
    percent,
    title_of,
)

_MOST_INTERVALS = 120
_MOST_JUDGED = 1000
_MOST_COEFFICIENTS = 20
_LONGEST_TRACE = 300
_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def uncertainty_cells(task: CompiledTask, record: ModelState) -> list[Chart | str]:
    uncertainty_model = record.uncertainty_model
    found = record.result.uncertainty
    if uncertainty_model is None or found is None:
        return []
    cells: list[Chart | str] = [tag("div", method_html(found))]
    if found.coefficients:
        cells += _coefficients(record, found)
        cells += [tag("div", estimates_html(found, _MOST_COEFFICIENTS), class_="whole")]
    cells += [
        *_predictions(record, uncertainty_model, found.level, rows_of(task, record)),
        *_chains(uncertainty_model, found),
    ]
    said = "The metrics and these charts are of the predictive distribution. The charts under "
    return [
        *cells,
        f"{said}“How well it predicts” are of the fit itself."
        * uncertainty_model.changes_predictions,
    ]


def _coefficients(record: ModelState, found: Uncertainty) -> list[Chart]:
    deviations = record.features.deviations
    is_scaled = deviations is not None and record.features.change_of_units() is None
    scales = (
        dict(zip(record.features.names, np.asarray(deviations), strict=True)) if is_scaled else {}
    )
    shown = [e for e in leading(found, _MOST_COEFFICIENTS) if e.name != "(intercept)"][::-1]
    shown = [e for e in shown if e.lower is not None]
    if not shown:
        return []
    values = np.array([[e.value, e.lower, e.upper] for e in shown], float).T
    values = values * [scales.get(e.name, 1.0) for e in shown]
    places = np.arange(len(shown))
    series = [Series("upright", 0, 0, GREY), Series("spans", values[1:], places)]
    series.append(Series("dots", values[0], places))
    caption = f"{percent(found.level)} intervals. The dashed line is no effect."
    name = "standardised " * is_scaled + "coefficient"
    names = list(map(title_of, shown))
    return [Plot("Coefficients and their intervals", caption, name, "", series, y_names=names)]


def _predictions(
    record: ModelState, uncertainty_model: UncertaintyModel, level: float, rows: Rows
) -> list[Chart]:
    if distance_of(record):
        return []
    n = len(rows.weight)
    table = without_warnings(rows.examples.table)
    kept = np.arange(n) if record.structured else some_of(n, _MOST_JUDGED)
    table = table if len(kept) == n else table.take(kept)
    said = rows.said(most=len(kept))
    y = rows.y[kept]
    weight = rows.weight[kept]
    scores = rows.scores[kept]
    forecast = uncertainty_model.forecast(record, table, scores, level)
    if covered(record, forecast, y) is None:
        return []
    levels = sorted({*_LEVELS, level})
    shares = []
    for each in levels:
        both = covered(record, uncertainty_model.forecast(record, table, scores, each), y)
        assert both is not None
        shares.append(weight @ both[0].sum(axis=1) / (weight @ both[1].sum(axis=1)))
    series = [
        Series("rule", [levels[0], 1], [levels[0], 1], GREY),
        Series("joined", levels, shares),
    ]
    caption = f"{said}{rows.weighted} Below the dashed line the model is too sure of itself."
    coverage = Plot("Coverage by level", caption, "level", "share of outcomes covered", series)
    if forecast.sets is None:
        return [_intervals(forecast, targets_of(record, y)[:, 0], level, rows), coverage]
    counts = np.bincount(forecast.sets.sum(axis=2).ravel(), minlength=3)
    bars = [Series("bars", np.arange(len(counts) + 1) - 0.5, 100 * counts / counts.sum())]
    caption = f"{said} An empty set says that every class would be unusual for that row."
    return [Plot("Sizes of the sets", caption, "classes", "% of sets", bars, "whole"), coverage]


def _intervals(forecast: Forecast, y: np.ndarray, level: float, rows: Rows) -> Plot:
    assert forecast.outcome is not None
    ends = np.array([np.asarray(each).reshape(len(y), -1)[:, 0] for each in forecast.outcome[1:]])
    shown = some_of(len(y), _MOST_INTERVALS)
    shown = shown[np.argsort(ends[:, shown].sum(axis=0))]
    (lower, upper) = ends[:, shown]
    y = y[shown]
    x = np.arange(1, len(shown) + 1)
    inside = (lower <= y) & (y <= upper)
    name = rows.examples.targets[0].name
    series = [
        Series("band", x, [lower, upper], BLUE, f"{percent(level)} interval"),
        Series("dots", x[inside], y[inside], BLUE, "inside"),
        Series("dots", x[~inside], y[~inside], ORANGE, "outside"),
    ]
    said = rows.said(most=len(shown))
    return Plot(
        "Predictions and their intervals", said, "rows, by prediction", name, series, "whole"
    )


def _chains(uncertainty_model: UncertaintyModel, found: Uncertainty) -> list[Chart]:
    if found.sampling is None or not isinstance(
        draws := uncertainty_model.posterior, SampledPosterior
    ):
        return []
    lines = draws.values[:, -len(found.coefficients) :]
    name = "kernel feature"
    place = int(lines.std(axis=0).argmax())
    if found.coefficients:
        place = int(np.argmax([each.r_hat or 0.0 for each in found.coefficients]))
        name = title_of(found.coefficients[place])
    chains = lines[:, place].reshape(draws.chains, -1)
    x = np.arange(found.sampling.draws)
    x = x[:: -(-len(x) // _LONGEST_TRACE)]
    series = [Series("trace", x + 1, line[x], colour(j)) for j, line in enumerate(chains[:8])]
    caption = "The coefficient with the largest R-hat. " * bool(found.coefficients)
    caption += "Chains that have mixed look alike, and show no drift."
    return [Plot("Chains", caption, "draw", name, series, "whole")]
