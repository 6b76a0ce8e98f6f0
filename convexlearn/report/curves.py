"""Fitted curves: the prediction as one column varies, or as both of two do."""

import math
from itertools import product
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.data import Table, label_text
from convexlearn.features.crossed import Crossed
from convexlearn.features.expanded import Expanded
from convexlearn.fitted.estimates import level_of, ratio_name
from convexlearn.fitted.probe import Probe
from convexlearn.fitted.term_curve import curves_by, term_curve
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.charts import (
    BLUE,
    COLOURS,
    GREY,
    MAX_DOTS,
    ORANGE,
    Chart,
    Plot,
    Scale,
    Series,
    Surface,
    colour,
    some_of,
)
from convexlearn.model.column_ranges import present_numbers, reads_text
from convexlearn.model.prediction_charts import class_names, rows_caption
from convexlearn.model.scoring import ScoredRows
from convexlearn.model.state import ModelState
from convexlearn.model.tables import percent

_MAX_CURVES = 6
_MAX_CANDIDATES = 40
# With more input columns, no one of them says much, and rows to predict are dear to make.
_MAX_COLUMNS = 500
_MAX_ROWS = 100_000
_GRID_SIDE = 60
_RUG = "Ticks cut the training rows into 20 equal shares."


def has_curves(task: CompiledTask, model: ModelState) -> bool:
    """Return whether a model is a function of a few numeric columns that is worth drawing.

    A linear model of several columns is not: its coefficients say it all.
    """
    features = model.features
    expansion = model.predictor.expansion
    if not isinstance(model.predictor, AffinePredictor) or not task.training.targets:
        return False
    if model.spec.structure or model.schema.key is not None or len(features.columns) > _MAX_COLUMNS:
        return False
    if features.texts or any(map(reads_text, features.parts)):
        return False
    if expansion is not None:
        return expansion.keeps_features(expansion.kernel)
    return (
        any(isinstance(part, Expanded | Crossed) for part in features.parts)
        or len(features.columns) <= 2
    )


def fitted_curves(task: CompiledTask, model: ModelState, rows: ScoredRows) -> list[Chart]:
    """Return the surface of a model of two columns, or the curves of those that move it most."""
    features = model.features
    has_kernel = model.predictor.expansion is not None
    probe = _Probe(task, model)
    if len(features.columns) == 1:
        return [_curve(probe, column, rows) for column in probe.varying]
    if len(features.columns) == len(probe.varying) == 2 and model.schema.kind == "single":
        has_interaction = has_kernel or any(len(sources) > 1 for sources in features.sources)
        if has_interaction or model.schema.two_classes:
            return [_surface(probe, rows)]
    candidates = probe.varying if has_kernel else _expanded_columns(model, probe.varying)
    ranges = {column: probe.score_range(column) for column in candidates[:_MAX_CANDIDATES]}
    return [_curve(probe, column, rows) for column in _largest_first(ranges)[:_MAX_CURVES]]


def _largest_first(sizes: dict[str, float]) -> list[str]:
    """Return the columns whose size is not zero, from the largest down."""
    return sorted((column for column in sizes if sizes[column]), key=lambda column: -sizes[column])


def _expanded_columns(model: ModelState, varying: list[str]) -> list[str]:
    """Return the expanded columns that the model uses, those with the larger coefficients first."""
    features = model.features
    sizes = dict.fromkeys(varying, 0.0)
    coef = np.abs(model.affine.dense_coef()).reshape(len(features.names), model.schema.n_outputs)
    for part, span in zip(features.parts, features.spans, strict=True):
        if isinstance(part, Expanded | Crossed):
            for sources, size in zip(features.sources[span], coef[span].sum(axis=1), strict=True):
                for column in sizes.keys() & sources:
                    sizes[column] += size
    return _largest_first(sizes)


class _Probe(Probe):
    """Scores of made-up rows, whose other columns are at their median or commonest level."""

    def __init__(self, task: CompiledTask, model: ModelState) -> None:
        super().__init__(model)
        features = model.features
        table = task.training.table
        table = features.aligned(table.take(some_of(table.n_rows, _MAX_ROWS)))
        # The training values of each numeric column.
        self.values: dict[str, Array] = {}
        for column in features.columns:
            present = np.flatnonzero(~table.missing(column))
            if not len(present):
                continue
            if column in self.categories:
                labels, codes = table.take(present).levels(column)
                self.typical[column] = labels[np.bincount(codes).argmax()]
            else:
                self.values[column] = self.read(table, column)[present]
                self.typical[column] = float(np.median(self.values[column]))
        self.varying = [column for column, values in self.values.items() if np.ptp(values) > 0]

    @property
    def has_one_column(self) -> bool:
        return len(self.typical) == 1

    def read(self, table: Table, column: str) -> Array:
        """Return a column's numbers, with NaN where a value is missing."""
        features = self.model.features
        return present_numbers(features, features.aligned(table), column)

    def scale(self, column: str) -> Scale:
        return "dates" if column in self.dates else "linear"

    def grid(self, column: str, count: int) -> Array:
        """Return evenly spaced values over a column's training range."""
        return np.linspace(self.values[column].min(), self.values[column].max(), count)

    def score_range(self, column: str) -> float:
        """Return how far the score moves over a column's usual values, beyond rounding."""
        points = np.quantile(self.values[column], np.linspace(0.02, 0.98, 15))
        scores = self.scores({column: points})
        extent = float(np.ptp(scores, axis=0).max())
        return extent if extent > 1e-12 * np.abs(scores).max() else 0.0


def _curve(probe: _Probe, column: str, rows: ScoredRows) -> Plot:
    """Return the prediction as one column varies, over the data where those can be shown."""
    model = probe.model
    schema = model.schema
    x = probe.grid(column, 600 if probe.has_one_column else 150)
    by = curves_by(probe, column)
    is_one_term = schema.kind == "single" and model.predictor.is_linear
    is_wanted = model.spec.loss.compares_rows or not probe.categories.keys().isdisjoint(by)
    if is_one_term and is_wanted and math.prod(map(len, by.values())) <= len(COLOURS):
        return _term_plot(probe, column, x, by)
    scores = probe.scores({column: x})
    curves, y_name = _on_natural_scale(probe, scores, rows)
    is_score = np.array_equal(curves, scores)
    bands: list[Series] = []
    if model.uncertainty_model is not None:
        from convexlearn.uncertainty.report import curves_with_bands

        curves, bands = curves_with_bands(model, probe.table({column: x}), x, scores, curves)
    names = schema.texts[: len(COLOURS)] or [""]
    series = [Series("line", x, curves[:, j], colour(j), name) for j, name in enumerate(names)]
    series += bands

    sentences = []
    if not probe.has_one_column:
        sentences.append("Other columns are at their median or commonest level.")
    if model.has_offset:
        sentences.append("The offset is zero.")
    if len(names) < schema.n_outputs:
        sentences.append(f"The first {len(names)} of {schema.n_outputs:,} outputs.")

    shown = some_of(len(rows.weight), MAX_DOTS if probe.has_one_column else MAX_DOTS // 4)
    dots_x = probe.read(rows.table, column)[shown]
    which = rows_caption(rows, limit=len(shown))
    which = which[0].lower() + which[1:]
    has_one_real_target = schema.classes is None and len(rows.targets) == 1 and not model.has_offset
    has_one_real_target &= not model.spec.loss.compares_rows
    if has_one_real_target and probe.has_one_column:
        series.insert(0, Series("dots", dots_x, rows.y.reshape(len(rows.y), -1)[shown, 0], GREY))
        sentences.append(f"Dots: {which}")
    elif has_one_real_target and schema.kind == "single" and is_score:
        partial_residuals = np.interp(dots_x, x, curves[:, 0]) + (rows.y - rows.scores)[shown]
        series.insert(0, Series("dots", dots_x, partial_residuals, GREY))
        sentences.append(f"Dots are the curve plus a row's residual: {which}")
    else:
        series.append(_rug(probe, column))
        sentences.append(_RUG)
    caption = " ".join(sentences)
    return Plot(f"Fitted curve: {column}", caption, column, y_name, series, probe.scale(column))


def _rug(probe: _Probe, column: str) -> Series:
    ticks = np.quantile(probe.values[column], np.linspace(0, 1, 21))
    return Series("rug", ticks, ticks, GREY)


def _term_plot(probe: _Probe, column: str, x: Array, by: dict[str, list[Any]]) -> Plot:
    """Return what `Model.curve` gives, with a line for each combination of the values in `by`."""
    model = probe.model
    curve = term_curve(model, column, x)
    ratio = ratio_name(model)
    keys = ("ratio", "ratio_lower", "ratio_upper") if ratio else ("estimate", "lower", "upper")
    lines, *limits = (curve[key].reshape(-1, len(x)) for key in keys if key in curve)
    names = [", ".join(map(label_text, values)) for values in product(*by.values())]
    series = [Series("level", 0, 1 if ratio else 0, GREY), _rug(probe, column)]
    for j, name in enumerate(names):
        series.append(Series("line", x, lines[j], colour(j), name))
        if limits:
            series.append(Series("band", x, [each[j] for each in limits], colour(j)))
    sentences = [curve.notes[0], _RUG]
    if by:
        sentences.append(f"The curves are by {' and '.join(by)}.")
    if limits:
        sentences.append(f"Bands are {percent(level_of(model, None))} intervals.")
    scales: tuple[Scale, Scale] = probe.scale(column), "log" if ratio else "linear"
    axes = column, ratio or "change in the score"
    return Plot(f"Fitted curve: {column}", " ".join(sentences), *axes, series, *scales)


def _on_natural_scale(probe: _Probe, scores: Array, rows: ScoredRows) -> tuple[Array, str]:
    """Return the predictions, probabilities or scores to draw, and the title of their axis."""
    model = probe.model
    loss = model.spec.loss
    if loss.compares_rows:
        return scores, "score"
    if model.schema.classes is None:
        return loss.mean(scores), rows.targets[0].name if len(rows.targets) == 1 else "prediction"
    if model.schema.kind != "single":
        probabilities = model.predictor.probabilities(scores)
        return (scores, "score") if probabilities is None else (probabilities, "probability")
    positive = class_names(model.schema)[1]
    wants_probability = probe.has_one_column or model.uncertainty_model is not None
    log_odds = loss.log_odds(scores) if wants_probability else None
    if log_odds is None:
        return scores, f"score for {positive}"
    return 1 / (1 + np.exp(-log_odds)), f"probability of {positive}"


def _surface(probe: _Probe, rows: ScoredRows) -> Plot:
    """Return the prediction over the plane of two columns, under some of the rows."""
    model = probe.model
    first, second = probe.varying
    x = probe.grid(first, _GRID_SIDE)
    y = probe.grid(second, _GRID_SIDE)
    scores = probe.scores({first: np.tile(x, _GRID_SIDE), second: np.repeat(y, _GRID_SIDE)})
    scores = scores.reshape(_GRID_SIDE, _GRID_SIDE)
    shown = some_of(len(rows.weight), MAX_DOTS // 2)
    dots_x = probe.read(rows.table, first)[shown]
    dots_y = probe.read(rows.table, second)[shown]
    caption = rows_caption(rows, limit=len(shown))
    if model.has_offset:
        caption += " The offset is zero."
    if model.schema.two_classes is None:
        title = "Fitted surface"
        shaded = "score" if model.spec.loss.compares_rows else f"predicted {rows.targets[0].name}"
        caption += f" Shading is the {shaded}."
        surface = Surface(x, y, model.spec.loss.mean(scores), signed=False)
        dots = [Series("dots", dots_x, dots_y, COLOURS[-1])]
    else:
        title = "Decision boundary"
        caption += " Shading is the predicted class."
        surface = Surface(x, y, scores - model.spec.loss.threshold, signed=True)
        negative, positive = class_names(model.schema)
        is_positive = rows.y[shown] > 0
        dots = [
            Series("dots", dots_x[~is_positive], dots_y[~is_positive], ORANGE, negative),
            Series("dots", dots_x[is_positive], dots_y[is_positive], BLUE, positive),
        ]
    scales = probe.scale(first), probe.scale(second)
    return Plot(title, caption, first, second, dots, *scales, surface=surface)
