"""Charts of rows in the order of their predictions: lift, and the calibration of means."""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.model.charts import BLUE, GREY, ORANGE, Plot, Series

# Fewer rows than this make too few groups to judge.
MIN_ROWS_TO_CALIBRATE = 40
_MAX_GROUPS = 10
_ROWS_PER_GROUP = 10


def groups_by(predicted: Array, weight: Array, max_groups: int = _MAX_GROUPS) -> Indices:
    """Return each row's group, of groups of about equal weight from the lowest prediction up.

    Rows of equal prediction stay together, or their order in the file would show.
    """
    n_groups = max(min(len(predicted) // _ROWS_PER_GROUP, max_groups), 1)
    ranks = np.unique(predicted, return_inverse=True)[1]
    totals = np.bincount(ranks, weight)
    middles = (np.cumsum(totals) - totals / 2) / totals.sum()
    groups = np.minimum(middles * n_groups, n_groups - 1).astype(np.intp)
    return np.unique(groups, return_inverse=True)[1][ranks]


def means_by(groups: Indices, values: np.ndarray, weight: Array) -> Array:
    """Return the weighted mean in each group."""
    return np.bincount(groups, weight * values) / np.bincount(groups, weight)


def calibration_line(
    predicted: Array, actual: np.ndarray, weight: Array, hue: str = BLUE, label: str = ""
) -> Series:
    """Return the actual mean against the predicted one, in groups by prediction."""
    groups = groups_by(predicted, weight)
    means = means_by(groups, predicted, weight), means_by(groups, actual, weight)
    return Series("joined", *means, hue, label)


def probability_calibration(lines: list[Series], caption: str, x: str) -> Plot:
    """Return a plot of these calibration lines. The caption says which rows they have."""
    caption += (
        " They are grouped by predicted probability. Probabilities that can be taken at their "
        "word lie near the dashed line."
    )
    series = [Series("rule", [0, 1], [0, 1], GREY), *lines]
    return Plot("Calibration", caption, x, "actual share", series)


def mean_calibration(
    predicted: Array, actual: Array, weight: Array, caption: str, name: str
) -> Plot:
    """Return the mean outcome against the mean prediction, in groups by prediction."""
    line = calibration_line(predicted, actual, weight)
    ends = [min(line.x.min(), line.y.min()), max(line.x.max(), line.y.max())]
    caption += " They are grouped by prediction. Means that are right lie near the dashed line."
    series = [Series("rule", ends, ends, GREY), line]
    return Plot("Calibration", caption, f"mean predicted {name}", f"mean actual {name}", series)


def lift(
    ranking: Array, predicted: Array | None, actual: Array, weight: Array, caption: str, name: str
) -> list[Plot]:
    """Return each group's mean outcome over that of all rows, if that is above zero.

    The groups go by `ranking`. Any `predicted` means are drawn beside the actual ones.
    """
    overall = np.average(actual, weights=weight)
    groups = groups_by(ranking, weight)
    if not overall > 0 or not groups.any():
        return []
    x = np.arange(1, groups.max() + 2)
    series = [
        Series("level", 0, 1, GREY),
        Series("joined", x, means_by(groups, actual, weight) / overall, BLUE, "actual"),
    ]
    if predicted is not None:
        means = means_by(groups, predicted, weight)
        series.append(Series("joined", x, means / overall, ORANGE, "predicted"))
    caption += " The steeper the rise, the better the model tells rows apart."
    axes = "groups of equal weight, by prediction", f"{name} over the average"
    return [Plot("Lift", caption, *axes, series, "whole")]
