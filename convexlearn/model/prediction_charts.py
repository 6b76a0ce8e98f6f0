"""Charts of predictions against the truth: residuals, ROC, confusion, calibration and lift.

Like the metrics, they use the sample weights.
"""

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask
from convexlearn.data import label_text
from convexlearn.model.capabilities import StructureDecoder
from convexlearn.model.charts import (
    BLUE,
    COLOURS,
    GREY,
    MAX_DOTS,
    MAX_LABELS,
    ORANGE,
    Chart,
    Heatmap,
    Plot,
    Series,
    colour,
    some_of,
)
from convexlearn.model.lift_charts import (
    MIN_ROWS_TO_CALIBRATE,
    calibration_line,
    lift,
    mean_calibration,
    probability_calibration,
)
from convexlearn.model.numerals import counted
from convexlearn.model.predictor import Predictor
from convexlearn.model.schema import OutputSchema
from convexlearn.model.scoring import ScoredRows

_MAX_TARGETS = 3
_MAX_ROC_POINTS = 400
# Scores that differ only by the rounding of an offset are equal to so many decimals.
_RANKED_DECIMALS = 10


def prediction_charts(
    predictor: Predictor, rows: ScoredRows, offset: Entrywise = 0.0
) -> list[Chart]:
    """Return the charts that suit a model's kind of outputs. The rows' scores include `offset`."""
    schema = predictor.schema
    if isinstance(predictor, StructureDecoder):
        return predictor.prediction_charts(rows)
    if schema.kind == "classes":
        return _of_classes(predictor, rows)
    if schema.kind == "shares":
        return [_of_class_shares(predictor, rows)]
    if schema.two_classes is None:
        return [*_of_means(predictor, rows, offset), *_of_numbers(predictor, rows)]
    if schema.kind == "targets":
        return roc_of_each(schema.texts, rows.scores, rows, "label")
    return _of_two_classes(predictor, rows)


# Captions.


def rows_caption(rows: ScoredRows, count: int | None = None, limit: int | None = None) -> str:
    """Return a sentence on which rows a chart has: at most `limit` of the `count` that it could."""
    sample = "training" if rows.is_training else "held-out"
    if count is None:
        count = len(rows.weight)
    if limit is not None and count > limit:
        return f"A random {limit:,} of the {count:,} {sample} rows."
    return f"{counted(count, f'{sample} row')}."


def weighted_caption(rows: ScoredRows, count: int | None = None, limit: int | None = None) -> str:
    """Return `rows_caption`, for a chart in which the rows count by their weights."""
    caption = rows_caption(rows, count, limit)
    if (rows.weight != 1).any():
        caption += " They count by their weights."
    return caption


# Real targets.


def _of_means(predictor: Predictor, rows: ScoredRows, offset: Entrywise) -> list[Plot]:
    """Return the lift of counts, amounts or shares, and the calibration of any predicted mean."""
    loss = predictor.spec.loss
    likelihood = loss.likelihood()
    if likelihood is None or not likelihood.is_exponential or rows.y.ndim > 1:
        return []
    predicted = loss.mean(rows.scores)
    if len(predicted) < MIN_ROWS_TO_CALIBRATE or not np.isfinite(predicted).all():
        return []
    name = rows.targets[0].name
    caption = weighted_caption(rows)
    calibration = mean_calibration(predicted, rows.y, rows.weight, caption, name)
    if loss.target_range()[0] < 0:
        return [calibration]
    exposure: Entrywise = 1.0
    if np.ndim(offset) and loss.has_log_link:
        # Otherwise the order would mostly be that of the exposures, which takes no model.
        exposure = np.exp(offset - np.max(offset))
        caption += " Each counts by its exposure, which is the exponential of the offset."
    rates = predicted / exposure
    ranking = np.round(rows.scores - np.log(exposure), _RANKED_DECIMALS)
    weight = rows.weight * exposure
    return [*lift(ranking, rates, rows.y / exposure, weight, caption, name), calibration]


def _of_numbers(predictor: Predictor, rows: ScoredRows) -> list[Chart]:
    loss = predictor.spec.loss
    n_rows = len(rows.weight)
    actual = rows.y.reshape(n_rows, -1)
    predicted = loss.mean(rows.scores).reshape(n_rows, -1)
    names = predictor.schema.texts if actual.shape[1] > 1 else [rows.targets[0].name]
    outputs = range(len(names))
    charts: list[Chart] = []
    taus = np.array(
        [vars(each)["tau"] for each in loss.variants().values() if hasattr(each, "tau")]
    )
    if len(taus):
        charts.append(_coverage(taus, actual, predicted, rows))
        nearest_median = int(np.abs(taus - 0.5).argmin())
        outputs = outputs[nearest_median :: len(taus)]
    outputs = outputs[:_MAX_TARGETS]
    omitted = ""
    if len(outputs) < len(names):
        omitted = f" Of {len(names):,} outputs, {len(outputs)} are drawn."
    for j in outputs:
        observed = np.flatnonzero(np.isfinite(actual[:, j] - predicted[:, j]))
        if not len(observed):
            continue
        y = actual[observed, j]
        fitted = predicted[observed, j]
        shown = some_of(len(observed), MAX_DOTS)
        caption = rows_caption(rows, len(observed), MAX_DOTS)
        suffix = f": {names[j]}" if len(names) > 1 else ""
        charts.append(_against(names[j], y[shown], fitted[shown], caption + omitted, suffix))
        charts.append(_residuals(names[j], y[shown], fitted[shown], caption, suffix))
        if len(names) == 1:
            charts.append(_error_histogram(y - fitted, rows.weight[observed], rows))
    return charts


def _of_class_shares(predictor: Predictor, rows: ScoredRows) -> Plot:
    predicted = predictor.predictions(rows.scores).ravel()
    shown = some_of(len(predicted), MAX_DOTS)
    caption = rows_caption(rows)
    if len(shown) < len(predicted):
        caption += f" A random {MAX_DOTS:,} shares are drawn."
    return _against("share", rows.y.ravel()[shown], predicted[shown], caption)


def _against(name: str, actual: Array, predicted: Array, caption: str, suffix: str = "") -> Plot:
    """Return a scatter of actual against predicted values. The `suffix` ends its title."""
    ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    series = [Series("dots", predicted, actual), Series("rule", ends, ends, GREY)]
    caption += " A perfect prediction lies on the dashed line."
    title = f"Actual and predicted{suffix}"
    return Plot(title, caption, f"predicted {name}", f"actual {name}", series)


def _residuals(name: str, actual: Array, predicted: Array, caption: str, suffix: str) -> Plot:
    series = [Series("dots", predicted, actual - predicted), Series("level", 0, 0, GREY)]
    caption += " A bend or a funnel is a pattern that the model misses."
    return Plot(f"Residuals{suffix}", caption, f"predicted {name}", "actual − predicted", series)


def _bin_edges(low: float, high: float, count: int) -> Array:
    """Return the edges of a histogram of `count` values, widened if they are all alike."""
    is_spread = high - low > 1e-9 * max(abs(low), abs(high))
    padding = 0.0 if is_spread else max(abs(low), 1.0) / 2
    n_bins = int(np.clip(np.sqrt(count), 5, 40))
    return np.linspace(low - padding, high + padding, n_bins + 1)


def _error_histogram(residuals: Array, weight: Array, rows: ScoredRows) -> Plot:
    caption = weighted_caption(rows, len(residuals))
    tail = 0.0
    if len(residuals) >= 1000:
        tail = 0.005
        caption += " The outermost 1% are left out."
    low, high = np.quantile(residuals, [tail, 1 - tail])
    edges = _bin_edges(low, high, len(residuals))
    fractions = np.histogram(residuals, edges, weights=weight)[0] / weight.sum()
    series = [Series("bars", edges, 100 * fractions), Series("upright", 0, 0, GREY)]
    return Plot("Sizes of the errors", caption, "actual − predicted", "% of rows", series)


def _coverage(taus: Array, actual: Array, predicted: Array, rows: ScoredRows) -> Plot:
    """Return the fraction of rows at or below each predicted quantile."""

    def weight_by_quantile(is_counted: Mask) -> Array:
        return (rows.weight @ is_counted).reshape(-1, len(taus)).sum(axis=0)

    below = weight_by_quantile(actual <= predicted) / weight_by_quantile(~np.isnan(actual))
    order = taus.argsort()
    series = [Series("rule", [0, 1], [0, 1], GREY), Series("joined", taus[order], below[order])]
    caption = f"{weighted_caption(rows)} A quantile that is right lies on the dashed line."
    return Plot("Coverage", caption, "quantile", "share of rows at or below it", series)


# Classes.


def class_names(schema: OutputSchema) -> list[str]:
    """Return the names of two classes: the negative one, then the positive."""
    assert schema.two_classes is not None
    return list(map(label_text, schema.two_classes.negative_and_positive()))


def true_classes(y: Array) -> Indices:
    """Return each row's class, with one past the last for a class that training did not have."""
    return np.where(y.any(axis=1), y.argmax(axis=1), y.shape[1])


def _of_classes(predictor: Predictor, rows: ScoredRows) -> list[Chart]:
    names = predictor.schema.texts
    probabilities = predictor.probabilities(rows.scores)
    ranking = rows.scores if probabilities is None else probabilities
    charts = [
        confusion(names, true_classes(rows.y), rows.scores.argmax(axis=1), rows),
        *roc_of_each(names, ranking, rows, "class"),
    ]
    if probabilities is None or len(ranking) < MIN_ROWS_TO_CALIBRATE:
        return charts
    lines = [
        calibration_line(probabilities[:, k], rows.y[:, k], rows.weight, colour(j), names[k])
        for j, k in enumerate(_commonest(rows))
    ]
    return [
        *charts,
        probability_calibration(lines, weighted_caption(rows), "predicted probability"),
    ]


def _commonest(rows: ScoredRows) -> Indices:
    """Return as many of the commonest classes or labels as there are colours, in their order."""
    return np.sort(np.argsort(-(rows.weight @ (rows.y > 0)), kind="stable")[: len(COLOURS)])


def _of_two_classes(predictor: Predictor, rows: ScoredRows) -> list[Chart]:
    names = class_names(predictor.schema)
    is_positive = rows.y > 0
    scores = rows.scores
    threshold = predictor.spec.loss.threshold
    predicted = (scores > threshold).astype(int)
    charts: list[Chart] = [confusion(names, is_positive.astype(int), predicted, rows)]
    if not np.isfinite(scores).all():
        return charts
    charts += roc_of_one(scores, is_positive, rows.weight, names[1], weighted_caption(rows))
    charts.append(_score_histogram(names, rows, threshold))
    if len(scores) >= MIN_ROWS_TO_CALIBRATE:
        charts += _calibration_and_lift(predictor, rows, names[1])
    return charts


def confusion(names: list[str], true: Indices, predicted: Indices, rows: ScoredRows) -> Heatmap:
    """Return the confusion matrix. A true class of len(names) is one that training did not have."""
    n_classes = len(names)
    is_pooled = n_classes > MAX_LABELS
    by_weight = np.argsort(
        -np.bincount(true, rows.weight, n_classes + 1)[:n_classes], kind="stable"
    )
    kept = np.sort(by_weight[: MAX_LABELS - 1] if is_pooled else by_weight)
    # The last row and column take every class that is not kept.
    side = len(kept) + 1
    position = np.full(n_classes + 1, len(kept))
    position[kept] = np.arange(len(kept))
    counts = np.bincount(position[true] * side + position[predicted], rows.weight, side * side)
    height = side if (position[true] == len(kept)).any() else len(kept)
    width = side if is_pooled else len(kept)
    labels = [*(names[j] for j in kept), "(others)" if is_pooled else "(unseen)"]
    caption = (
        f"{weighted_caption(rows)} Right predictions lie on the diagonal, and shading is the share "
        "of the actual class."
    )
    if is_pooled:
        caption += f" The rarest {n_classes - len(kept):,} classes are pooled."
    values = counts.reshape(side, side)[:height, :width].astype(float)
    axes = "predicted", "actual", labels[:width], labels[:height]
    return Heatmap("Confusion matrix", caption, *axes, values, counts=True)


def _roc(scores: Array, is_positive: Mask, weight: Array) -> tuple[Array, Array] | None:
    """Return the false and true positive rates at every threshold, or None without both classes."""
    if is_positive.all() or not is_positive.any():
        return None
    order = np.argsort(-scores, kind="stable")
    ends_tie = np.append(np.diff(scores[order]) != 0, True)
    false = np.cumsum((weight * ~is_positive)[order])[ends_tie]
    true = np.cumsum((weight * is_positive)[order])[ends_tie]
    return np.append(0.0, false / false[-1]), np.append(0.0, true / true[-1])


def _roc_line(rates: tuple[Array, Array], name: str, line_colour: str) -> Series:
    """Return a ROC curve with its area, thinned to points at even steps along it."""
    false, true = rates
    label = f"{name} (AUC {np.trapezoid(true, false):.3f})"
    if len(true) > _MAX_ROC_POINTS:
        steps = np.searchsorted(false + true, np.linspace(0, 2, _MAX_ROC_POINTS))
        kept = np.unique(steps.clip(max=len(true) - 1))
        false = false[kept]
        true = true[kept]
    return Series("line", false, true, line_colour, label)


def _roc_plot(lines: list[Series], caption: str) -> Plot:
    caption += " The nearer the top left the better; the dashed line is guessing."
    series = [Series("rule", [0, 1], [0, 1], GREY), *lines]
    return Plot("ROC curve", caption, "false positive rate", "true positive rate", series)


def roc_of_one(
    scores: Array, is_positive: Mask, weight: Array, name: str, caption: str
) -> list[Plot]:
    """Return the ROC curve of the class that is so named, if both classes occur."""
    rates = _roc(scores, is_positive, weight)
    return [_roc_plot([_roc_line(rates, name, BLUE)], caption)] if rates else []


def roc_of_each(names: list[str], scores: Array, rows: ScoredRows, noun: str) -> list[Chart]:
    """Return a plot of the commonest classes or labels, each against the rest, if any has one."""
    y = rows.y
    lines: list[Series] = []
    for j in _commonest(rows):
        observed = ~np.isnan(y[:, j])
        if rates := _roc(scores[observed, j], y[observed, j] > 0, rows.weight[observed]):
            lines.append(_roc_line(rates, names[j], colour(len(lines))))
    caption = f"{weighted_caption(rows)} Rows with each {noun} against the rest."
    if len(names) > len(COLOURS):
        caption += f" The commonest {len(COLOURS)} of {len(names):,} are drawn."
    return [_roc_plot(lines, caption)] if lines else []


def _score_histogram(names: list[str], rows: ScoredRows, threshold: float) -> Plot:
    scores = rows.scores
    is_positive = rows.y > 0
    edges = _bin_edges(scores.min(), scores.max(), 2 * len(scores))
    # No bar lies on both sides of the threshold.
    step = edges[1] - edges[0]
    first, last = np.floor((edges[[0, -1]] - threshold) / step)
    edges = threshold + step * np.arange(first, last + 2)
    series = []
    for is_in, hue, name in zip((~is_positive, is_positive), (ORANGE, BLUE), names, strict=True):
        heights = np.histogram(scores[is_in], edges, weights=rows.weight[is_in])[0]
        series.append(Series("bars", edges, heights, hue, name))
    series.append(Series("upright", threshold, 0, GREY))
    caption = weighted_caption(rows)
    caption += f" Rows to the right of the dashed line are predicted as {names[1]!r}."
    return Plot("Scores by class", caption, "score", "rows", series)


def _calibration_and_lift(predictor: Predictor, rows: ScoredRows, name: str) -> list[Plot]:
    """Return those charts of two classes. Without probabilities there is only the lift."""
    two_classes = predictor.schema.two_classes
    assert two_classes is not None
    actual = (rows.y > 0).astype(float)
    caption = weighted_caption(rows)
    charts = []
    if (probabilities := predictor.probabilities(rows.scores)) is not None:
        probabilities = probabilities[:, two_classes.positive]
        line = calibration_line(probabilities, actual, rows.weight)
        charts.append(probability_calibration([line], caption, f"predicted probability of {name}"))
    return charts + lift(
        rows.scores, probabilities, actual, rows.weight, caption, f"share of {name}"
    )
