"""Charts of a structure's transition weights and decoded outputs, for the report."""

import numpy as np

from convexlearn.arrays import Mask
from convexlearn.model.capabilities import StructureDecoder
from convexlearn.model.charts import MAX_LABELS, Chart, Heatmap
from convexlearn.model.prediction_charts import (
    class_names,
    confusion,
    roc_of_each,
    true_classes,
    weighted_caption,
)
from convexlearn.model.scoring import ScoredRows
from convexlearn.model.tables import largest

_MAX_TABLES = 2
# By structure, the titles of the columns and of the rows of a table of pairs.
_AXES = {"sequence": ("next label", "label"), "tree": ("child's label", "parent's label")}


def transition_charts(predictor: StructureDecoder) -> list[Chart]:
    """Return heatmaps of the weights on pairs of labels."""
    spec = predictor.spec
    texts = predictor.schema.texts
    tables = {name: w for name, w in predictor.named_shared_weights().items() if np.ndim(w) == 2}
    # The first is the weight of a pair in itself, and the others belong to edge features.
    names = list(tables)
    names[1:] = sorted(names[1:], key=lambda name: -np.abs(tables[name]).max())
    axes = _AXES.get(spec.structure or "", ("second label", "first label"))
    charts: list[Chart] = []
    for name in [name for name in names if tables[name].any()][:_MAX_TABLES]:
        sizes = np.abs(tables[name])
        shown = np.sort(largest(sizes.sum(axis=0) + sizes.sum(axis=1), MAX_LABELS))
        title = "Transitions"
        caption = "Blue favours a pair of neighbouring labels, and orange disfavours it."
        if spec.outputs.forbid:
            caption += " Forbidden pairs never occur, whatever their weight."
        if len(shown) < len(texts):
            caption += f" {len(shown)} of {len(texts):,} labels."
        if len(tables) > 1:
            title += f": {name}"
            caption += f" One of {len(tables):,} such tables."
        labels = [texts[j] for j in shown]
        charts.append(Heatmap(title, caption, *axes, labels, labels, tables[name][shown][:, shown]))
    return charts


def decoding_charts(predictor: StructureDecoder, rows: ScoredRows) -> list[Chart]:
    """Return charts of the decoded labels or links against the true ones."""
    spec = predictor.spec
    schema = predictor.schema
    # With cuts alone, a model cannot tell a labelling from its opposite.
    is_symmetric = spec.outputs.pairs == "cut" and spec.features == [] and not spec.intercept
    if spec.structure in ("parse", "custom") or is_symmetric:
        return []
    predictions, probabilities = predictor.decode(rows.table, rows.scores)
    if schema.two_classes is None:
        positions = {name: j for j, name in enumerate(np.array(schema.names).tolist())}
        predicted = np.array([positions[name] for name in predictions.tolist()])
        return [confusion(schema.texts, true_classes(rows.y), predicted, rows)]
    is_predicted = predictions == schema.two_classes.negative_and_positive()[1]
    is_true = rows.y > 0
    if is_predicted.ndim == 1:
        names = class_names(schema)
        return [confusion(names, is_true.astype(int), is_predicted.astype(int), rows)]
    charts: list[Chart] = [_outcomes_by_label(schema.texts, is_true, is_predicted, rows)]
    if probabilities is not None:
        charts += roc_of_each(schema.texts, probabilities, rows, "label")
    return charts


def _outcomes_by_label(
    labels: list[str], is_true: Mask, is_predicted: Mask, rows: ScoredRows
) -> Heatmap:
    outcomes = {
        "found": is_true & is_predicted,
        "missed": is_true & ~is_predicted,
        "spurious": ~is_true & is_predicted,
        "absent": ~is_true & ~is_predicted,
    }
    counts = np.column_stack([rows.weight @ each for each in outcomes.values()])[:MAX_LABELS]
    caption = weighted_caption(rows)
    if len(counts) < len(labels):
        caption += f" The first {len(counts)} of {len(labels):,} labels."
    axes = "", "label", list(outcomes), labels[:MAX_LABELS]
    return Heatmap("Outcomes by label", caption, *axes, counts, counts=True)
