"""Charts of codes and clusters, for the report."""

import numpy as np

from convexlearn.arrays import Array, Indices, dense
from convexlearn.data import Label
from convexlearn.model.charts import (
    COLOURS,
    GREY,
    MAX_DOTS,
    MAX_LABELS,
    Chart,
    Heatmap,
    Plot,
    Series,
    colour,
    some_of,
    spectrum_plot,
)
from convexlearn.model.tables import largest

_MAX_ATOMS = 10
_MAX_BARS = 100
# A heatmap of this many features prints its figures, which must fit their cells.
_MAX_PRINTED_FEATURES = 16
_MAX_PRINTED_ATOMS = 6
# Placing rows in a plane takes an eigendecomposition of this order.
_MAX_EMBEDDED = 600


def reconstruction_spectrum(spectrum: Array) -> Plot:
    caption = f"The reconstruction has rank {len(spectrum):,}. A greater strength lowers it."
    return spectrum_plot(spectrum, caption, "direction")


def codes_in_the_plane(
    codes: Array, labels: np.ndarray | None, classes: list[Label] | None
) -> Plot:
    """Return a scatter of the first two codes, coloured by a transduction's `labels`."""
    shown = some_of(len(codes), MAX_DOTS)
    caption = f"{_which_rows(shown, len(codes))} that took part"
    groups = None
    if classes and labels is not None and labels.ndim == 1:
        groups = np.argmax(labels[shown, None] == np.array(classes), axis=1)
        caption += ", by their label in the completed matrix"
    dots = _dots(codes[shown], groups, list(map(str, classes or ())))
    return Plot("Codes in the plane", f"{caption}.", "code 1", "code 2", dots)


def dictionary_heatmap(dictionary: Array, names: list[str]) -> Heatmap:
    if dictionary.shape[1] <= _MAX_PRINTED_FEATURES:
        # Adding zero turns −0 into 0.
        dictionary = dictionary[:_MAX_PRINTED_ATOMS].round(2) + 0.0
    caption = "What one unit of each leading code adds to each feature's score."
    return _heatmap("Dictionary", caption, "atom", dictionary, names, first=1)


def clusters_in_the_plane(divergences: Array, labels: Indices, n_clusters: int) -> Plot:
    """Return a scatter of the training rows, given the divergences between all of them."""
    shown = some_of(len(labels), _MAX_EMBEDDED)
    # Classical scaling, which for squared distances is the rows' principal plane.
    D = divergences[np.ix_(shown, shown)]
    D = (D + D.T) / 2
    values, vectors = np.linalg.eigh(D.mean(0) + D.mean(1)[:, None] - D.mean() - D)
    points = (vectors * np.sqrt(np.abs(values)))[:, ::-1]
    caption = f"{_which_rows(shown, len(labels))}, in the plane that best keeps their divergences."
    dots = _dots(points, labels[shown], [f"cluster {j}" for j in range(n_clusters)])
    return Plot("Clusters in the plane", caption, "first direction", "second direction", dots)


def cluster_charts(sizes: list[int], centres: Array | None, names: list[str]) -> list[Chart]:
    """Return the clusters' sizes, and their centres as scores if those are written out."""
    bars = [
        Series("bars", np.array([j - 0.4, j + 0.4]), [n], colour(j) if j < len(COLOURS) else GREY)
        for j, n in enumerate(sizes[:_MAX_BARS])
    ]
    charts: list[Chart] = [
        Plot("Sizes", "Training rows in each cluster.", "cluster", "rows", bars, "whole")
    ]
    if centres is not None and len(centres) > 1:
        deviations = dense(centres) - np.average(centres, axis=0, weights=sizes)
        caption = "Each centre's score less their mean, as the loss sees it. Blue is above."
        charts.append(_heatmap("Centres", caption, "cluster", deviations, names, first=0))
    return charts


def _dots(points: Array, groups: Indices | None, names: list[str]) -> list[Series]:
    """Return the first two coordinates of some points, in a colour for each of the first groups."""
    x, y = np.pad(points[:, :2], [(0, 0), (0, max(2 - points.shape[1], 0))]).T
    if groups is None:
        return [Series("dots", x, y)]
    series = [
        Series("dots", x[groups == k], y[groups == k], colour(k), name)
        for k, name in enumerate(names[: len(COLOURS)])
    ]
    is_other = groups >= len(COLOURS)
    if is_other.any():
        series.append(Series("dots", x[is_other], y[is_other], GREY, "others"))
    return series


def _which_rows(shown: Indices, count: int) -> str:
    if len(shown) < count:
        return f"A random {len(shown):,} of the {count:,} rows"
    return f"The {count:,} rows"


def _heatmap(
    title: str, caption: str, noun: str, matrix: Array, names: list[str], first: int
) -> Heatmap:
    """Return a column for each leading row of the matrix, numbered from `first`."""
    matrix = matrix[:_MAX_ATOMS]
    shown = np.sort(largest(np.linalg.norm(matrix, axis=0) + 1e-300, MAX_LABELS))
    if len(shown) < len(names):
        caption += f" The largest {len(shown)} of {len(names):,} features."
    numbers = [str(k + first) for k in range(len(matrix))]
    return Heatmap(title, caption, noun, "", numbers, [names[j] for j in shown], matrix[:, shown].T)
