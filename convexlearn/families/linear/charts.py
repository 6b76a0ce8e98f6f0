"""Charts of the weights themselves: many outputs, long rows, singular values and transitions."""

import numpy as np

from convexlearn.fitted.notebook import largest
from convexlearn.model.charts import GREY, Chart, Heatmap, Plot, Series
from convexlearn.model.state import ModelState

_MOST_LABELS = 30
_MOST_VALUES = 100
_MOST_TABLES = 2
_LONGEST_PROFILE = 2000


def weight_charts(record: ModelState) -> list[Chart]:
    return [*_profile(record), *_matrix(record), *_singular_values(record), *_transitions(record)]


def _profile(record: ModelState) -> list[Chart]:
    """Total variation says that the features' order has a meaning."""
    is_ordered = any(each.type == "total_variation" for each in record.spec.regularizer)
    if not is_ordered or record.schema.kind != "single":
        return []
    names = record.features.names
    coef = record.in_own_units()[0]
    step = -(-len(coef) // _LONGEST_PROFILE)
    places = np.arange(0, len(coef), step)
    series = [Series("level", 0, 0, GREY), Series("line", places + 1, coef[places])]
    caption = f"From {names[0]} to {names[-1]}." + f" One in {step:,} is drawn." * (step > 1)
    return [Plot("Coefficients in order", caption, "feature", "coefficient", series, "whole")]


def _matrix(record: ModelState) -> list[Chart]:
    schema = record.schema
    names = record.features.names
    if record.machine or schema.kind in ("single", "matrix") or len(names) < 2:
        return []
    seen = record.standardized_coef()
    coef = record.in_own_units()[0] if seen is None else seen
    rows = np.sort(largest(np.linalg.norm(coef, axis=1), _MOST_LABELS))
    columns = np.sort(largest(np.linalg.norm(coef, axis=0), _MOST_LABELS))
    if not coef.any():
        return []
    caption = "Standardised coefficients." if seen is not None else "In the columns' own units."
    caption += " Blue raises an output's score, and orange lowers it."
    for shown, count, what in (
        (rows, len(names), "features"),
        (columns, schema.n_outputs, "outputs"),
    ):
        caption += f" The largest {len(shown)} of {count:,} {what}." * (len(shown) < count)
    outputs = schema.texts
    kind = {"classes": "class", "tasks": "task"}.get(schema.kind, "output")
    labels = [outputs[j] for j in columns], [names[j] for j in rows]
    return [Heatmap(f"Coefficients by {kind}", caption, kind, "", *labels, coef[rows][:, columns])]


def _singular_values(record: ModelState) -> list[Chart]:
    if (values := record.singular_values()) is None or not len(values):
        return []
    shown = values[:_MOST_VALUES]
    series = [Series("level", 0, 0, GREY), Series("joined", np.arange(1, len(shown) + 1), shown)]
    caption = f"The coefficient matrix has rank {len(values):,}: its outputs share that many "
    caption += "patterns, with these sizes." + f" The first {len(shown)} are drawn." * (
        len(shown) < len(values)
    )
    return [Plot("Singular values", caption, "pattern", "singular value", series, "whole")]


def _transitions(record: ModelState) -> list[Chart]:
    if record.structured is None:
        return []
    tables = {name: w for name, w in record.structured.named().items() if np.ndim(w) == 2}
    # The first is the weight of a pair in itself, and the others belong to edge features.
    order = sorted(
        tables, key=lambda name: (name != next(iter(tables)), -np.abs(tables[name]).max())
    )
    ends = {"sequence": ("next label", "label"), "tree": ("child's label", "parent's label")}
    x, y = ends.get(record.spec.structure or "", ("second label", "first label"))
    charts: list[Chart] = []
    for name in [name for name in order if tables[name].any()][:_MOST_TABLES]:
        weights = np.abs(tables[name])
        texts = record.schema.texts
        shown = np.sort(largest(weights.sum(axis=0) + weights.sum(axis=1), _MOST_LABELS))
        caption = "Blue favours a pair of neighbouring labels, and orange disfavours it."
        caption += " Forbidden pairs never occur, whatever their weight." * bool(
            record.spec.outputs.forbid
        )
        caption += f" {len(shown)} of {len(texts):,} labels." * (len(shown) < len(texts))
        caption += f" One of {len(tables):,} such tables." * (len(tables) > 1)
        title = "Transitions" + f": {name}" * (len(tables) > 1)
        labels = [texts[j] for j in shown]
        charts.append(Heatmap(title, caption, x, y, labels, labels, tables[name][shown][:, shown]))
    return charts
