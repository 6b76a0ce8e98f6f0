"""Charts of a linear model's coefficients, for the report."""

import math

import numpy as np

from convexlearn.arrays import Array
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.charts import GREY, MAX_LABELS, Chart, Heatmap, Plot, Series, rank_charts
from convexlearn.model.tables import largest

_MAX_PROFILE_POINTS = 2000


def coefficient_charts(predictor: AffinePredictor, coef: Array) -> list[Chart]:
    """Return the charts that suit these coefficients, which are in the columns' own units."""
    kind = predictor.schema.kind
    names = predictor.features.names
    charts: list[Chart] = []
    # Total variation says that the features' order has a meaning.
    is_ordered = any(each.type == "total_variation" for each in predictor.spec.regularizer)
    if kind == "single" and is_ordered:
        charts.append(_profile(names, coef))
    if kind not in ("single", "matrix") and len(names) > 1 and coef.any():
        charts.append(_heatmap(predictor, coef))
    return charts + rank_charts(predictor.singular_values())


def _profile(names: list[str], coef: Array) -> Plot:
    step = math.ceil(len(coef) / _MAX_PROFILE_POINTS)
    shown = np.arange(0, len(coef), step)
    series = [Series("level", 0, 0, GREY), Series("line", shown + 1, coef[shown])]
    caption = f"From {names[0]} to {names[-1]}."
    if step > 1:
        caption += f" One in {step:,} is drawn."
    return Plot("Coefficients in order", caption, "feature", "coefficient", series, "whole")


def _heatmap(predictor: AffinePredictor, coef: Array) -> Heatmap:
    schema = predictor.schema
    names = predictor.features.names
    caption = "In the columns' own units."
    if (standardized := predictor.standardized_coef()) is not None:
        coef = standardized
        caption = "Standardised coefficients."
    caption += " Blue raises an output's score, and orange lowers it."
    rows = np.sort(largest(np.linalg.norm(coef, axis=1), MAX_LABELS))
    columns = np.sort(largest(np.linalg.norm(coef, axis=0), MAX_LABELS))
    if len(rows) < len(names):
        caption += f" The largest {len(rows)} of {len(names):,} features."
    if len(columns) < schema.n_outputs:
        caption += f" The largest {len(columns)} of {schema.n_outputs:,} outputs."
    noun = {"classes": "class", "tasks": "task"}.get(schema.kind, "output")
    outputs = schema.texts
    labels = [outputs[j] for j in columns], [names[j] for j in rows]
    return Heatmap(f"Coefficients by {noun}", caption, noun, "", *labels, coef[rows][:, columns])
