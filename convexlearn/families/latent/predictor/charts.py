"""Charts of codes and clusters."""

import numpy as np

from convexlearn.arrays import Array, Indices, dense
from convexlearn.compiler.family import CompiledTask
from convexlearn.families.latent.predictor.clusters import Clusters
from convexlearn.families.latent.predictor.codes import Codes
from convexlearn.families.latent.predictor.methods import labels_of
from convexlearn.families.latent.predictor.showing import column_names
from convexlearn.fitted.notebook import largest
from convexlearn.model.charts import COLOURS, GREY, Chart, Heatmap, Plot, Series, colour, some_of
from convexlearn.model.prediction_charts import MOST_DOTS
from convexlearn.model.state import ModelState

_MOST_LABELS = 30
_MOST_ATOMS = 10
_MOST_VALUES = 100
_MOST_PRINTED = 16


def latent_charts(task: CompiledTask, record: ModelState) -> list[Chart]:
    if isinstance(own := record.latent, Codes):
        return _of_codes(record, own) if len(own.dictionary) else []
    assert isinstance(own, Clusters)
    return _of_clusters(task, record, own)


def _dots(points: Array, groups: Indices | None, names: list[str]) -> list[Series]:
    x, y = np.pad(points[:, :2], [(0, 0), (0, max(2 - points.shape[1], 0))]).T
    if groups is None:
        return [Series("dots", x, y)]
    rest = groups >= len(COLOURS)
    pairs = enumerate(names[: len(COLOURS)])
    found = [Series("dots", x[groups == k], y[groups == k], colour(k), name) for k, name in pairs]
    return found + [Series("dots", x[rest], y[rest], GREY, "others")] * bool(rest.any())


def _which(shown: Indices, count: int) -> str:
    return f"{f'A random {len(shown):,} of the' if len(shown) < count else 'The'} {count:,} rows"


def _shaded(title: str, caption: str, x: str, lines: Array, names: list[str], first: int) -> Chart:
    lines = lines[:_MOST_ATOMS]
    shown = np.sort(largest(np.linalg.norm(lines, axis=0) + 1e-300, _MOST_LABELS))
    caption += f" The largest {len(shown)} of {len(names):,} features." * (len(shown) < len(names))
    labels = [str(k + first) for k in range(len(lines))], [names[j] for j in shown]
    return Heatmap(title, caption, x, "", *labels, lines[:, shown].T)


def _of_codes(record: ModelState, own: Codes) -> list[Chart]:
    values = own.spectrum[:_MOST_VALUES]
    schema = record.schema
    series = [Series("level", 0, 0, GREY), Series("joined", np.arange(len(values)) + 1, values)]
    caption = f"The reconstruction has rank {len(own.spectrum):,}. A greater strength lowers it."
    shown = some_of(len(own.codes), MOST_DOTS)
    groups = None
    labels = labels_of(record)
    said = f"{_which(shown, len(own.codes))} that took part"
    if schema.classes and labels is not None and labels.ndim == 1:
        groups = np.argmax(labels[shown, None] == np.array(schema.classes), axis=1)
        said += ", by their label in the completed matrix"
    dots = _dots(own.codes[shown], groups, list(map(str, schema.classes or ())))
    meaning = "What one unit of each leading code adds to each feature's score."
    # A small chart prints its figures, which must fit their cells.
    is_small = own.dictionary.shape[1] <= _MOST_PRINTED
    atoms = own.dictionary[:6].round(2) + 0.0 if is_small else own.dictionary
    return [
        Plot("Singular values", caption, "direction", "singular value", series, "whole"),
        Plot("Codes in the plane", f"{said}.", "code 1", "code 2", dots),
        _shaded("Dictionary", meaning, "atom", atoms, column_names(record), 1),
    ]


def _of_clusters(task: CompiledTask, record: ModelState, own: Clusters) -> list[Chart]:
    shown = some_of(len(own.labels), 600)
    k = len(own.centres)
    # Classical scaling, which for squared distances is the rows' principal plane.
    apart = task.problem.divergences[np.ix_(shown, shown)]
    apart = (apart + apart.T) / 2
    values, vectors = np.linalg.eigh(apart.mean(0) + apart.mean(1)[:, None] - apart.mean() - apart)
    points = (vectors * np.sqrt(np.abs(values)))[:, ::-1]
    caption = f"{_which(shown, len(own.labels))}, in the plane that best keeps their divergences."
    dots = _dots(points, own.labels[shown], [f"cluster {j}" for j in range(k)])
    bars = [
        Series("bars", np.array([j - 0.4, j + 0.4]), [n], colour(j) if j < len(COLOURS) else GREY)
        for j, n in enumerate(own.sizes()[:_MOST_VALUES])
    ]
    charts: list[Chart] = [
        Plot("Clusters in the plane", caption, "first direction", "second direction", dots),
        Plot("Sizes", "Training rows in each cluster.", "cluster", "rows", bars, "whole"),
    ]
    if record.machine is None and k > 1:
        lines = dense(own.centres) - np.average(own.centres, axis=0, weights=own.sizes())
        caption = "Each centre's score less their mean, as the loss sees it. Blue is above."
        charts.append(_shaded("Centres", caption, "cluster", lines, record.features.names, 0))
    return charts
