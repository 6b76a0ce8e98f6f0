"""Charts of predictions against the truth: residuals, ROC, confusion and calibration. Like the
metrics, they use the sample weights."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.data import label_text
from convexlearn.model.charts import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Chart,
    Heatmap,
    Plot,
    Series,
    colour,
    some_of,
)
from convexlearn.model.state import ModelState

MOST_DOTS = 1200
_MOST_CLASSES = 30
_MOST_TARGETS = 3
_MOST_CORNERS = 400


class Rows(NamedTuple):
    """The held-out rows if there are any, and else the training rows."""

    name: str
    examples: Dataset
    y: Array
    weight: Array
    scores: Array

    def said(self, count: int | None = None, most: int | None = None) -> str:
        """Which rows a chart has, of the `count` that it could."""
        count = len(self.weight) if count is None else count
        if most is not None and count > most:
            return f"A random {most:,} of the {count:,} {self.name} rows."
        return f"{count:,} {self.name} row{'s' * (count != 1)}."

    @property
    def weighted(self) -> str:
        return " They count by their weights." * bool((self.weight != 1).any())


def rows_of(task: CompiledTask, record: ModelState) -> Rows:
    sample = task.samples["test" if task.test else "train"]
    # Boosting's training rows lack the features that it went on to find.
    is_stale = task.learner is not None and not task.test
    inputs = record.inputs(task.training.table) if is_stale else sample.inputs
    scores = record.scores_at(inputs, sample.offset)
    name = "held-out" if task.test else "training"
    return Rows(name, task.test or task.training, sample.y, sample.weight, scores)


def prediction_charts(record: ModelState, rows: Rows) -> list[Chart]:
    schema = record.schema
    if record.structured is not None:
        return _of_structure(record, rows)
    if schema.kind == "classes":
        return _of_classes(record, rows)
    if schema.kind == "shares":
        shares = record.predictions(rows.scores).ravel()
        shown = some_of(len(shares), MOST_DOTS)
        which = f" A random {MOST_DOTS:,} shares are drawn." * (len(shown) < len(shares))
        return [_against("share", rows.y.ravel()[shown], shares[shown], rows.said() + which)]
    if schema.two_classes is None:
        return _of_numbers(record, rows)
    if schema.kind == "targets":
        return _roc_of_each(schema.texts, rows.scores, rows.y, rows, "label")
    return _of_two_classes(record, rows)


def _of_numbers(record: ModelState, rows: Rows) -> list[Chart]:
    loss = record.spec.loss
    n = len(rows.weight)
    actual = rows.y.reshape(n, -1)
    predicted = loss.mean(rows.scores).reshape(n, -1)
    names = record.schema.texts if actual.shape[1] > 1 else [rows.examples.targets[0].name]
    outputs = list(range(min(len(names), _MOST_TARGETS)))
    charts = list[Chart]()
    if taus := [vars(each)["tau"] for each in loss.variants().values() if hasattr(each, "tau")]:
        charts.append(_coverage(np.array(taus), actual, predicted, rows))
        middle = int(np.abs(np.array(taus) - 0.5).argmin())
        outputs = list(range(middle, len(names), len(taus)))[:_MOST_TARGETS]
    more = f" Of {len(names):,} outputs, {len(outputs)} are drawn." * (len(outputs) < len(names))
    for j in outputs:
        seen = np.flatnonzero(np.isfinite(actual[:, j] - predicted[:, j]))
        if not len(seen):
            continue
        y = actual[seen, j]
        fitted = predicted[seen, j]
        shown = some_of(len(seen), MOST_DOTS)
        said = rows.said(len(seen), MOST_DOTS)
        of = f": {names[j]}" * (len(names) > 1)
        dots = [Series("dots", fitted[shown], (y - fitted)[shown]), Series("level", 0, 0, GREY)]
        caption = f"{said} A bend or a funnel is a pattern that the model misses."
        charts += [
            _against(names[j], y[shown], fitted[shown], said + more, of),
            Plot(f"Residuals{of}", caption, f"predicted {names[j]}", "actual − predicted", dots),
        ]
        if len(names) == 1:
            charts.append(_spread(y - fitted, rows.weight[seen], rows))
    return charts


def _against(name: str, actual: Array, predicted: Array, said: str, of: str = "") -> Plot:
    ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    series = [Series("dots", predicted, actual), Series("rule", ends, ends, GREY)]
    caption = f"{said} A perfect prediction lies on the dashed line."
    return Plot(f"Actual and predicted{of}", caption, f"predicted {name}", f"actual {name}", series)


def _edges(low: float, high: float, count: int) -> Array:
    pad = 0.0 if high - low > 1e-9 * max(abs(low), abs(high)) else max(abs(low), 1.0) / 2
    return np.linspace(low - pad, high + pad, int(np.clip(np.sqrt(count), 5, 40)) + 1)


def _spread(residuals: Array, weight: Array, rows: Rows) -> Plot:
    cut = 0.005 * (len(residuals) >= 1000)
    low, high = np.quantile(residuals, [cut, 1 - cut])
    edges = _edges(low, high, len(residuals))
    shares = np.histogram(residuals, edges, weights=weight)[0] / weight.sum()
    caption = rows.said(len(residuals)) + rows.weighted
    caption += " The outermost 1% are left out." * bool(cut)
    series = [Series("bars", edges, 100 * shares), Series("upright", 0, 0, GREY)]
    return Plot("Sizes of the errors", caption, "actual − predicted", "% of rows", series)


def _coverage(taus: Array, actual: Array, predicted: Array, rows: Rows) -> Plot:
    def by_quantile(counts: Mask) -> Array:
        return (rows.weight @ counts).reshape(-1, len(taus)).sum(axis=0)

    below = by_quantile(actual <= predicted) / by_quantile(~np.isnan(actual))
    order = taus.argsort()
    series = [Series("rule", [0, 1], [0, 1], GREY), Series("joined", taus[order], below[order])]
    caption = f"{rows.said()}{rows.weighted} A quantile that is right lies on the dashed line."
    return Plot("Coverage", caption, "quantile", "share of rows at or below it", series)


def roc(scores: Array, positive: Mask, weight: Array) -> tuple[Array, Array] | None:
    """The false and the true positive rate at every threshold; None without both classes."""
    if positive.all() or not positive.any():
        return None
    order = np.argsort(-scores, kind="stable")
    ends = np.append(np.diff(scores[order]) != 0, True)
    false, true = (np.cumsum((weight * side)[order])[ends] for side in (~positive, positive))
    return np.append(0.0, false / false[-1]), np.append(0.0, true / true[-1])


def _roc_line(rates: tuple[Array, Array], name: str, its_colour: str) -> Series:
    false, true = rates
    steps = np.searchsorted(false + true, np.linspace(0, 2, _MOST_CORNERS)).clip(max=len(true) - 1)
    kept = np.unique(steps) if len(true) > _MOST_CORNERS else slice(None)
    label = f"{name} (AUC {np.trapezoid(true, false):.3f})"
    return Series("line", false[kept], true[kept], its_colour, label)


def _roc_plot(lines: list[Series], caption: str) -> Plot:
    caption += " The nearer the top left the better; the dashed line is guessing."
    series = [Series("rule", [0, 1], [0, 1], GREY), *lines]
    return Plot("ROC curve", caption, "false positive rate", "true positive rate", series)


def _roc_of_each(names: list[str], scores: Array, y: Array, rows: Rows, kind: str) -> list[Chart]:
    lines: list[Series] = []
    for j in np.sort(np.argsort(-(rows.weight @ (y > 0)), kind="stable")[: len(COLOURS)]):
        seen = ~np.isnan(y[:, j])
        if rates := roc(scores[seen, j], y[seen, j] > 0, rows.weight[seen]):
            lines.append(_roc_line(rates, names[j], colour(len(lines))))
    which = f"The commonest {len(COLOURS)} of {len(names):,} are drawn." * (
        len(names) > len(COLOURS)
    )
    caption = f"{rows.said()}{rows.weighted} Rows with each {kind} against the rest. {which}"
    return [_roc_plot(lines, caption.strip())] if lines else []


def confusion(names: list[str], true: Indices, predicted: Indices, rows: Rows) -> Heatmap:
    """A true class of len(names) is one that training did not have."""
    k = len(names)
    weight = rows.weight
    common = np.argsort(-np.bincount(true, weight, k + 1)[:k], kind="stable")
    kept = np.sort(common[: k if k <= _MOST_CLASSES else _MOST_CLASSES - 1])
    place = np.full(k + 1, len(kept))
    side = len(kept) + 1
    place[kept] = np.arange(len(kept))
    counts = np.bincount(place[true] * side + place[predicted], weight, side * side)
    labels = [*(names[j] for j in kept), "(others)" if len(kept) < k else "(unseen)"]
    height = len(kept) + bool((place[true] == len(kept)).any())
    width = len(kept) + (len(kept) < k)
    caption = f"{rows.said()}{rows.weighted} Right predictions lie on the diagonal, and shading is "
    caption += "the share of the actual class."
    caption += f" The rarest {k - len(kept):,} classes are pooled." * (len(kept) < k)
    values = counts.reshape(side, side)[:height, :width].astype(float)
    axes = "predicted", "actual", labels[:width], labels[:height]
    return Heatmap("Confusion matrix", caption, *axes, values, counts=True)


def _true_classes(y: Array) -> Indices:
    return np.where(y.any(axis=1), y.argmax(axis=1), y.shape[1])


def _of_classes(record: ModelState, rows: Rows) -> list[Chart]:
    names = record.schema.texts
    chances = record.probabilities(rows.scores)
    return [
        confusion(names, _true_classes(rows.y), rows.scores.argmax(axis=1), rows),
        *_roc_of_each(names, rows.scores if chances is None else chances, rows.y, rows, "class"),
    ]


def sides_of(record: ModelState) -> list[str]:
    """The negative class and the positive."""
    assert record.schema.two_classes is not None
    return list(map(label_text, record.schema.two_classes.negative_and_positive()))


def _of_two_classes(record: ModelState, rows: Rows) -> list[Chart]:
    sides = sides_of(record)
    positive = rows.y > 0
    scores = rows.scores
    weight = rows.weight
    said = rows.said() + rows.weighted
    charts: list[Chart] = [confusion(sides, 1 * positive, 1 * (scores > 0), rows)]
    if not np.isfinite(scores).all():
        return charts
    if rates := roc(scores, positive, weight):
        charts.append(_roc_plot([_roc_line(rates, sides[1], BLUE)], said))
    edges = _edges(scores.min(), scores.max(), 2 * len(scores))
    # No bar lies on both sides of zero.
    step = edges[1] - edges[0]
    edges = step * np.arange(np.floor(edges[0] / step), np.floor(edges[-1] / step) + 2)
    series = [
        Series("bars", edges, np.histogram(scores[its], edges, weights=weight[its])[0], hue, name)
        for its, hue, name in zip((~positive, positive), (ORANGE, BLUE), sides, strict=True)
    ]
    caption = f"{said} Rows to the right of the dashed line are predicted as {sides[1]!r}."
    series.append(Series("upright", 0, 0, GREY))
    charts.append(Plot("Scores by class", caption, "score", "rows", series))
    if (chances := record.probabilities(scores)) is not None and len(scores) >= 40:
        assert record.schema.two_classes is not None
        charts.append(_calibration(chances[:, record.schema.two_classes.positive], rows, sides[1]))
    return charts


def _calibration(chances: Array, rows: Rows, name: str) -> Plot:
    count = min(len(chances) // 10, 10)
    # Rows of equal chance stay together, or their order in the file would show.
    group = np.searchsorted(np.quantile(chances, np.arange(1, count) / count), chances)
    totals = np.bincount(group, rows.weight)
    x, y = (
        np.bincount(group, rows.weight * each)[totals > 0] / totals[totals > 0]
        for each in (chances, rows.y > 0)
    )
    caption = (
        f"{rows.said()}{rows.weighted} They are grouped by predicted probability. Probabilities "
        "that can be taken at their word lie near the dashed line."
    )
    series = [Series("rule", [0, 1], [0, 1], GREY), Series("joined", x, y)]
    return Plot("Calibration", caption, f"predicted probability of {name}", "actual share", series)


def _of_structure(record: ModelState, rows: Rows) -> list[Chart]:
    spec = record.spec
    schema = record.schema
    # With cuts alone, a model cannot tell a labelling from its opposite.
    is_unnamed = spec.outputs.pairs == "cut" and spec.features == [] and not spec.intercept
    if spec.structure in ("parse", "custom") or is_unnamed:
        return []
    found = record.decode(rows.examples.table, rows.scores)
    if schema.two_classes is None:
        places = {name: j for j, name in enumerate(np.array(schema.names).tolist())}
        predicted = np.array([places[name] for name in found.predictions.tolist()])
        return [confusion(schema.texts, _true_classes(rows.y), predicted, rows)]
    on = found.predictions == schema.two_classes.negative_and_positive()[1]
    true = rows.y > 0
    if on.ndim == 1:
        return [confusion(sides_of(record), 1 * true, 1 * on, rows)]
    cells = [true & on, true & ~on, ~true & on, ~true & ~on]
    counts = np.column_stack([rows.weight @ each for each in cells])[:_MOST_CLASSES]
    caption = rows.said() + rows.weighted
    caption += f" The first {len(counts)} of {on.shape[1]:,} labels." * (len(counts) < on.shape[1])
    columns = ["found", "missed", "spurious", "absent"]
    labels = schema.texts[:_MOST_CLASSES]
    table = Heatmap("Outcomes by label", caption, "", "label", columns, labels, counts, counts=True)
    if found.chances is None:
        return [table]
    return [table, *_roc_of_each(schema.texts, found.chances, rows.y, rows, "label")]
