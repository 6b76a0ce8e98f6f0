"""Fitted curves: the prediction as one column varies, or as both of two do."""

from typing import Any, Literal

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.family import CompiledTask
from convexlearn.data import Table, as_table
from convexlearn.features.expanded import Expanded
from convexlearn.model.charts import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Chart,
    Plot,
    Series,
    Surface,
    colour,
    some_of,
)
from convexlearn.model.kernel_expansion import KernelExpansion
from convexlearn.model.prediction_charts import MOST_DOTS, Rows, sides_of
from convexlearn.model.state import ModelState
from convexlearn.uncertainty.prediction.showing import percent

_MOST_CURVES = 6
_MOST_CANDIDATES = 40
# With more input columns, no one of them says much, and rows to predict are dear to make.
_MOST_COLUMNS = 500
_MOST_ROWS = 100_000
_SIDE = 60


def fitted_curves(task: CompiledTask, record: ModelState, rows: Rows) -> list[Chart]:
    """A linear model of several columns has none: its coefficients say it all."""
    features = record.features
    machine = record.machine
    if record.structured or record.schema.key is not None or len(features.columns) > _MOST_COLUMNS:
        return []
    if features.texts or (
        machine is not None and not KernelExpansion.keeps_features(machine.kernel)
    ):
        return []
    if any(isinstance(part, Expanded) and part.steps[0].takes_text for part in features.parts):
        return []
    is_plain = not machine and not any(isinstance(part, Expanded) for part in features.parts)
    if is_plain and len(features.columns) > 2:
        return []
    probe = _Probe(task, record)
    if len(features.columns) == 1:
        return [_curve(probe, column, rows) for column in probe.varying]
    candidates = probe.varying if machine else _bent(record, probe.varying)
    if len(features.columns) == len(probe.varying) == 2 and record.schema.kind == "single":
        is_joint = machine or any(len(sources) > 1 for sources in features.sources)
        if is_joint or record.schema.two_classes:
            return [_surface(probe, rows)]
    reach = {column: probe.reach(column) for column in candidates[:_MOST_CANDIDATES]}
    chosen = sorted(filter(reach.__getitem__, reach), key=lambda column: -reach[column])
    return [_curve(probe, column, rows) for column in chosen[:_MOST_CURVES]]


def _bent(record: ModelState, varying: list[str]) -> list[str]:
    """The expanded columns that the model uses, those with the larger coefficients first."""
    features = record.features
    sizes = dict.fromkeys(varying, 0.0)
    coef = np.abs(record.dense_coef()).reshape(len(features.names), record.schema.n_outputs)
    for part, span in zip(features.parts, features.spans, strict=True):
        if isinstance(part, Expanded):
            for sources, size in zip(features.sources[span], coef[span].sum(axis=1), strict=True):
                sizes.update({c: sizes[c] + size for c in sources if c in sizes})
    return sorted(filter(sizes.__getitem__, sizes), key=lambda column: -sizes[column])


class _Probe:
    """Scores of made-up rows, whose other columns are at their median or commonest level."""

    def __init__(self, task: CompiledTask, record: ModelState) -> None:
        self.record = record
        features = record.features
        table = task.training.table
        table = features.aligned(table.take(some_of(table.n_rows, _MOST_ROWS)))
        encoders = [p.inputs if isinstance(p, Expanded) else p for p in features.parts]
        categorical = {column for encoder in encoders for column in encoder.levels}
        self.dates = {c: order for encoder in encoders for c, order in encoder.dates.items()}
        # NaN stands for a column that has no value at all.
        self.typical: dict[str, Any] = dict.fromkeys(features.columns, np.nan)
        self.values: dict[str, Array] = {}
        for column in features.columns:
            if not len(present := np.flatnonzero(~table.missing(column))):
                continue
            if column in categorical:
                labels, codes = table.take(present).levels(column)
                self.typical[column] = labels[np.bincount(codes).argmax()]
            else:
                self.values[column] = self.read(table, column)[present]
                self.typical[column] = float(np.median(self.values[column]))
        self.varying = [column for column, values in self.values.items() if np.ptp(values) > 0]

    def read(self, table: Table, column: str) -> Array:
        """With NaN where a value is missing."""
        table = self.record.features.aligned(table)
        values = np.full(table.n_rows, np.nan)
        present = np.flatnonzero(~table.missing(column))
        if len(present):
            values[present] = table.take(present).numbers(column, self.dates.get(column))
        return values

    def scale(self, column: str) -> Literal["linear", "dates"]:
        return "dates" if column in self.dates else "linear"

    def span(self, column: str, count: int) -> Array:
        return np.linspace(self.values[column].min(), self.values[column].max(), count)

    def table(self, varied: dict[str, Array]) -> Table:
        n = len(next(iter(varied.values())))
        return as_table({c: varied.get(c, [value] * n) for c, value in self.typical.items()})

    def scores(self, varied: dict[str, Array]) -> Array:
        """With a column for each output."""
        table = self.table(varied)
        return self.record.scores_at(self.record.inputs(table), 0.0).reshape(table.n_rows, -1)

    def reach(self, column: str) -> float:
        """How far the score moves over the column's usual values."""
        points = np.quantile(self.values[column], np.linspace(0.02, 0.98, 15))
        scores = self.scores({column: points})
        reach = float(np.ptp(scores, axis=0).max())
        return reach if reach > 1e-12 * np.abs(scores).max() else 0.0


def _curve(probe: _Probe, column: str, rows: Rows) -> Plot:
    record = probe.record
    schema = probe.record.schema
    alone = len(probe.typical) == 1
    x = probe.span(column, 600 if alone else 150)
    scores = probe.scores({column: x})
    target = rows.examples.targets[0].name
    is_real = schema.classes is None
    if is_real:
        curves = record.spec.loss.mean(scores)
        y_name = target if len(rows.examples.targets) == 1 else "prediction"
    elif schema.kind == "single":
        odds = record.spec.loss.log_odds(scores) if alone or record.uncertainty_model else None
        curves = scores if odds is None else 1 / (1 + np.exp(-odds))
        y_name = f"{'score for' if odds is None else 'probability of'} {sides_of(record)[1]}"
    else:
        chances = record.probabilities(scores)
        curves, y_name = (scores, "score") if chances is None else (chances, "probability")
    is_score = np.array_equal(curves, scores)
    curves, bands = _with_bands(probe, {column: x}, scores, curves)
    names = schema.texts[: len(COLOURS)] or [""]
    series = [Series("line", x, curves[:, j], colour(j), name) for j, name in enumerate(names)]
    series += bands
    caption = "" if alone else "Other columns are at their median or commonest level. "
    caption += "The offset is zero. " * record.has_offset
    caption += f"The first {len(names)} of {schema.n_outputs:,} outputs. " * (
        len(names) < schema.n_outputs
    )
    shown = some_of(len(rows.weight), MOST_DOTS if alone else MOST_DOTS // 4)
    at = probe.read(rows.examples.table, column)[shown]
    said = rows.said(most=len(shown))
    is_plain = is_real and len(rows.examples.targets) == 1 and not record.has_offset
    if is_plain and alone:
        series.insert(0, Series("dots", at, rows.y.reshape(len(rows.y), -1)[shown, 0], GREY))
        caption += f"Dots: {said[0].lower()}{said[1:]}"
    elif is_plain and schema.kind == "single" and is_score:
        moved = np.interp(at, x, curves[:, 0]) + (rows.y - rows.scores)[shown]
        series.insert(0, Series("dots", at, moved, GREY))
        caption += f"Dots are the curve plus a row's residual: {said[0].lower()}{said[1:]}"
    else:
        marks = np.quantile(probe.values[column], np.linspace(0, 1, 21))
        series.append(Series("rug", marks, marks, GREY))
        caption += "Ticks cut the training rows into 20 equal shares."
    return Plot(f"Fitted curve: {column}", caption, column, y_name, series, probe.scale(column))


def _with_bands(
    probe: _Probe, varied: dict[str, Array], scores: Array, curves: Array
) -> tuple[Array, list[Series]]:
    """The curves as the model's belief has them, and their intervals."""
    record = probe.record
    (x,) = varied.values()
    uncertainty_model = record.uncertainty_model
    figures = record.result.uncertainty
    two = record.schema.two_classes
    if uncertainty_model is None or figures is None:
        return curves, []
    table = probe.table(varied)
    is_single = record.schema.kind == "single"
    scores = scores[:, 0] if is_single else scores
    bands = []
    if uncertainty_model.changes_predictions:
        predictions, chances = record.decode(table, scores)
        chances = chances[:, two.positive] if two and is_single and chances is not None else chances
        curves = (predictions if chances is None else chances).reshape(curves.shape)
    found = uncertainty_model.forecast(record, table, scores, figures.level)
    for interval, what in ((found.outcome, "of outcomes"), (found.mean, "for the curve")):
        if interval is not None and interval.lower is not None:
            ends = np.array(interval[1:]).reshape(2, len(x), -1)
            for j in range(min(ends.shape[2], len(COLOURS))):
                hue = GREY if ends.shape[2] == 1 and interval is found.outcome else colour(j)
                label = f"{percent(figures.level)} {what}" * (j == 0)
                bands.append(Series("band", x, ends[..., j], hue, label))
    return curves, bands


def _surface(probe: _Probe, rows: Rows) -> Plot:
    record = probe.record
    (first, second) = probe.varying
    x = probe.span(first, _SIDE)
    y = probe.span(second, _SIDE)
    scores = probe.scores({first: np.tile(x, _SIDE), second: np.repeat(y, _SIDE)})
    scores = scores.reshape(_SIDE, _SIDE)
    shown = some_of(len(rows.weight), MOST_DOTS // 2)
    across, up = (probe.read(rows.examples.table, column)[shown] for column in probe.varying)
    said = rows.said(most=len(shown)) + " The offset is zero." * record.has_offset
    scales = probe.scale(first), probe.scale(second)
    if record.schema.two_classes is None:
        surface = Surface(x, y, record.spec.loss.mean(scores), signed=False)
        caption = f"{said} Shading is the predicted {rows.examples.targets[0].name}."
        dots = [Series("dots", across, up, COLOURS[-1])]
        return Plot("Fitted surface", caption, first, second, dots, *scales, surface=surface)
    positive = rows.y[shown] > 0
    sides = zip((~positive, positive), (ORANGE, BLUE), sides_of(record), strict=True)
    dots = [Series("dots", across[its], up[its], hue, name) for its, hue, name in sides]
    caption = f"{said} Shading is the predicted class."
    return Plot(
        "Decision boundary",
        caption,
        first,
        second,
        dots,
        *scales,
        surface=Surface(x, y, scores, True),
    )
