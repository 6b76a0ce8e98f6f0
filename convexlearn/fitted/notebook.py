"""A model and a path as HTML, for a notebook."""

from collections.abc import Sequence

import numpy as np

from convexlearn.fitted.summary import (
    path_table,
    positive_score_meaning,
    predictor_tables,
    result_tables,
    uncertainty_tables,
)
from convexlearn.html.markup import Html, items, joined, note, tag
from convexlearn.model.state import ModelState
from convexlearn.model.table_html import status_badge, table_html
from convexlearn.model.tables import SummaryTable

_MAX_COEFFICIENTS = 15
_MAX_ROWS = 10
_MAX_POINTS = 25


def describe(model: ModelState) -> str:
    """Return the kind of model, in a line."""
    spec = model.spec
    parts = [f"{spec.loss.type} loss"]
    for components, noun in ((spec.regularizer, "regularizer"), (spec.constraints, "constraint")):
        if components:
            types = " + ".join(dict.fromkeys(each.type for each in components))
            parts.append(f"{types} {noun}s" if len(components) > 1 else f"{types} {noun}")
    if spec.kernel:
        parts.append(f"{spec.kernel.type} kernel")
    if spec.structure:
        parts.append(f"{spec.structure} outputs")
    if spec.outputs.latent:
        parts.append(f"for {spec.outputs.latent}")
    return ", ".join(parts)


def parameter_tables(model: ModelState, max_coefficients: int, max_rows: int) -> list[SummaryTable]:
    """Return the tables of a model's parameters as a page shows them, with the largest first."""
    tables = predictor_tables(model, max_coefficients, max_rows, is_ranked=True)
    if tables and (meaning := positive_score_meaning(model)):
        tables[0] = tables[0].with_notes([f"A positive score means {meaning}."])
    return tables


def model_html(model: ModelState) -> Html:
    """Return a model's parameters beside its metrics and certificate."""
    result = model.result
    parameters = parameter_tables(model, _MAX_COEFFICIENTS, _MAX_ROWS)
    parameters += uncertainty_tables(model)
    left = tag("div", *map(table_html, parameters))
    right = tag("div", *map(table_html, result_tables(model)))
    return joined(
        [
            _heading("Model", result.status, describe(model)),
            items(result.warnings, class_="warnings"),
            tag("div", left, right, class_="beside"),
            *map(note, result.notes),
        ]
    )


def path_html(strengths: Sequence[float], models: Sequence[ModelState]) -> Html:
    """Return a table of evenly spaced points of a path, from its first to its last."""
    shown = np.unique(np.linspace(0, len(models) - 1, _MAX_POINTS).round().astype(int)).tolist()
    points = path_table([strengths[j] for j in shown], [models[j] for j in shown])
    rows = [[f"path[{j}]", *row] for j, row in zip(shown, points.rows, strict=True)]
    notes = []
    if len(shown) < len(models):
        notes.append(f"{len(shown)} of {len(models):,} points are shown.")
    statuses = {model.result.status for model in models}
    worst = next(status for status in ("limit", "inaccurate", "optimal") if status in statuses)
    title = _heading("Regularization path", worst, describe(models[0]))
    return joined([title, table_html(SummaryTable(["Point", *points.heading], rows, notes))])


def _heading(name: str, status: str, text: str) -> Html:
    return tag("p", tag("strong", name), " ", status_badge(status), " ", text)
