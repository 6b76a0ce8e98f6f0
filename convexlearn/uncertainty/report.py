"""The report's section on how sure the model is, and the bands around its fitted curves."""

import math

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Table
from convexlearn.model.charts import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Chart,
    Plot,
    ReportCell,
    Series,
    colour,
    some_of,
)
from convexlearn.model.prediction_charts import rows_caption, weighted_caption
from convexlearn.model.scoring import ScoredRows
from convexlearn.model.state import ModelState
from convexlearn.model.tables import percent
from convexlearn.model.uncertainty import Uncertainty
from convexlearn.uncertainty.estimation.metrics import covered
from convexlearn.uncertainty.prediction.base import (
    Forecast,
    UncertaintyModel,
    distance_of,
    uncertainty_model_of,
    without_warnings,
)
from convexlearn.uncertainty.prediction.coefficient_posterior import SampledPosterior
from convexlearn.uncertainty.prediction.conformal import targets_of
from convexlearn.uncertainty.prediction.tables import clearest_estimates, method_table, title_of

_MAX_INTERVALS = 120
_MAX_ROWS_FOR_COVERAGE = 1000
_MAX_COEFFICIENTS = 20
_MAX_TRACE_POINTS = 300
_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def uncertainty_cells(model: ModelState, rows: ScoredRows) -> list[ReportCell]:
    """Return the method's tables, and charts of its intervals, coverage and chains."""
    uncertainty_model = uncertainty_model_of(model)
    figures = model.result.uncertainty
    if uncertainty_model is None or figures is None:
        return []
    cells: list[ReportCell] = [method_table(figures)]
    if figures.coefficients:
        cells += _coefficient_intervals(model, figures)
    cells += _prediction_charts(model, uncertainty_model, figures.level, rows)
    cells += _chains(uncertainty_model, figures)
    if uncertainty_model.changes_predictions:
        cells.append(
            "The metrics and these charts are of the predictive distribution. The charts under "
            "“How well it predicts” are of the fit itself."
        )
    return cells


def curves_with_bands(
    model: ModelState, table: Table, x: Array, scores: Array, curves: Array
) -> tuple[Array, list[Series]]:
    """Return fitted curves as the model's uncertainty has them, and their intervals.

    The `table` has a row for each x. `scores` and `curves` have a column for each output.
    """
    uncertainty_model = uncertainty_model_of(model)
    figures = model.result.uncertainty
    if uncertainty_model is None or figures is None:
        return curves, []
    two_classes = model.schema.two_classes
    is_single = model.schema.kind == "single"
    if is_single:
        scores = scores[:, 0]
    if uncertainty_model.changes_predictions:
        predictions, probabilities = model.decode(table, scores)
        if two_classes and is_single and probabilities is not None:
            probabilities = probabilities[:, two_classes.positive]
        curves = (predictions if probabilities is None else probabilities).reshape(curves.shape)
    forecast = uncertainty_model.forecast(model, table, scores, figures.level)
    bands = []
    for interval, what in ((forecast.outcome, "of outcomes"), (forecast.mean, "for the curve")):
        if interval is None or interval.lower is None:
            continue
        ends = np.array([interval.lower, interval.upper]).reshape(2, len(x), -1)
        n_outputs = ends.shape[2]
        for j in range(min(n_outputs, len(COLOURS))):
            hue = GREY if n_outputs == 1 and interval is forecast.outcome else colour(j)
            label = f"{percent(figures.level)} {what}" if j == 0 else ""
            bands.append(Series("band", x, ends[..., j], hue, label))
    return curves, bands


def _coefficient_intervals(model: ModelState, figures: Uncertainty) -> list[Chart]:
    features = model.features
    scales = {}
    axis = "coefficient"
    if features.deviations is not None and features.change_of_units() is None:
        scales = dict(zip(features.names, features.deviations, strict=True))
        axis = "standardised coefficient"
    shown = [
        each
        for each in reversed(clearest_estimates(figures, _MAX_COEFFICIENTS))
        if each.name != "(intercept)" and each.lower is not None
    ]
    if not shown:
        return []
    values = np.array([[each.value, each.lower, each.upper] for each in shown], float).T
    values = values * [scales.get(each.name, 1.0) for each in shown]
    positions = np.arange(len(shown))
    series = [
        Series("upright", 0, 0, GREY),
        Series("spans", values[1:], positions),
        Series("dots", values[0], positions),
    ]
    caption = f"{percent(figures.level)} intervals. The dashed line is no effect."
    names = list(map(title_of, shown))
    return [Plot("Coefficients and their intervals", caption, axis, "", series, y_names=names)]


def _prediction_charts(
    model: ModelState, uncertainty_model: UncertaintyModel, level: float, rows: ScoredRows
) -> list[Chart]:
    """Return the intervals or the sizes of the sets, and the coverage at several levels."""
    if distance_of(model):
        return []
    n_rows = len(rows.weight)
    # A structure's rows cannot be taken apart.
    kept = some_of(n_rows, n_rows if model.spec.structure else _MAX_ROWS_FOR_COVERAGE)
    table = without_warnings(rows.table, None if len(kept) == n_rows else kept)
    y = rows.y[kept]
    weight = rows.weight[kept]
    scores = rows.scores[kept]
    forecast = uncertainty_model.forecast(model, table, scores, level)
    if covered(model, forecast, y) is None:
        return []

    def coverage_at(other_level: float) -> float:
        masks = covered(model, uncertainty_model.forecast(model, table, scores, other_level), y)
        assert masks is not None
        is_covered, is_observed = masks
        return weight @ is_covered.sum(axis=1) / (weight @ is_observed.sum(axis=1))

    levels = sorted({*_LEVELS, level})
    series = [
        Series("rule", [levels[0], 1], [levels[0], 1], GREY),
        Series("joined", levels, list(map(coverage_at, levels))),
    ]
    caption = weighted_caption(rows, limit=len(kept))
    caption += " Below the dashed line the model is too sure of itself."
    coverage = Plot("Coverage by level", caption, "level", "share of outcomes covered", series)
    if forecast.sets is None:
        return [_intervals(forecast, targets_of(model, y)[:, 0], level, rows), coverage]
    counts = np.bincount(forecast.sets.sum(axis=2).ravel(), minlength=3)
    bars = [Series("bars", np.arange(len(counts) + 1) - 0.5, 100 * counts / counts.sum())]
    caption = rows_caption(rows, limit=len(kept))
    caption += " An empty set says that every class would be unusual for that row."
    return [Plot("Sizes of the sets", caption, "classes", "% of sets", bars, "whole"), coverage]


def _intervals(forecast: Forecast, y: np.ndarray, level: float, rows: ScoredRows) -> Plot:
    """Return some rows' intervals for the first output, with their true values."""
    assert forecast.outcome is not None
    ends = np.array([np.asarray(each).reshape(len(y), -1)[:, 0] for each in forecast.outcome[1:]])
    shown = some_of(len(y), _MAX_INTERVALS)
    shown = shown[np.argsort(ends[:, shown].sum(axis=0))]
    lower, upper = ends[:, shown]
    y = y[shown]
    x = np.arange(1, len(shown) + 1)
    is_inside = (lower <= y) & (y <= upper)
    series = [
        Series("band", x, [lower, upper], BLUE, f"{percent(level)} interval"),
        Series("dots", x[is_inside], y[is_inside], BLUE, "inside"),
        Series("dots", x[~is_inside], y[~is_inside], ORANGE, "outside"),
    ]
    caption = rows_caption(rows, limit=len(shown))
    axes = "rows, by prediction", rows.targets[0].name
    return Plot("Predictions and their intervals", caption, *axes, series, "whole")


def _chains(uncertainty_model: UncertaintyModel, figures: Uncertainty) -> list[Chart]:
    """Return the traces of the coefficient that has mixed worst, or else that varies most."""
    posterior = uncertainty_model.posterior
    if figures.sampling is None or not isinstance(posterior, SampledPosterior):
        return []
    draws = posterior.values[:, -len(figures.coefficients) :]
    caption = "Chains that have mixed look alike, and show no drift."
    if figures.coefficients:
        column = int(np.argmax([each.r_hat or 0.0 for each in figures.coefficients]))
        name = title_of(figures.coefficients[column])
        caption = f"The coefficient with the largest R-hat. {caption}"
    else:
        column = int(draws.std(axis=0).argmax())
        name = "kernel feature"
    chains = draws[:, column].reshape(posterior.chains, -1)[: len(COLOURS)]
    n_draws = figures.sampling.draws
    x = np.arange(0, n_draws, math.ceil(n_draws / _MAX_TRACE_POINTS))
    series = [Series("trace", x + 1, chain[x], colour(j)) for j, chain in enumerate(chains)]
    return [Plot("Chains", caption, "draw", name, series, "whole")]
