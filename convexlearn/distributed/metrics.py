"""The metrics of `model/metrics.py`, from sums over parts."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.distributed.rows.encoded import EncodedPart, Parts, gathered, submitted
from convexlearn.families.structured.layouts import tags
from convexlearn.model.metrics import area_under, class_counts, defined, mean_f1, measure
from convexlearn.model.state import ModelState

# The scores are counted at, and between, about this many of them. With no more rows AUC is exact.
_EDGES = 2**16
# How many parts' counts are fetched at a time.
_AT_ONCE = 64


def metrics_over(record: ModelState, parts: Parts) -> dict[str, float | None]:
    record = replace(record, duals={}, result=replace(record.result, duals=None))
    if record.structured is not None:
        return defined(_of_chains(parts.each(_chain_sums, record)))
    schema = record.schema
    share = _EDGES / sum(parts.sizes)
    tallies = parts.each(_tally, record, share)
    weights = np.array([each["weight"] for each in tallies])
    tallies = [t for t in tallies if t["weight"]]
    weights = weights[weights > 0]

    def mean(name: str, power: int = 1) -> Any:
        values = np.array([each["own"][name] for each in tallies], float)
        return np.average(values**power, weights=weights) ** (1 / power)

    def total(name: str) -> Any:
        return sum(each[name] for each in tallies)

    with np.errstate(all="ignore"):
        found = {name: mean(name, 2 if name == "rmse" else 1) for name in tallies[0]["own"]}
        if schema.kind in ("classes", "shares"):
            found["f1"] = mean_f1(*total("counts"))
        elif schema.two_classes is None:
            found["r2"] = _mean_of_defined(_r2(np.array([each["moments"] for each in tallies])))
        else:
            hits, misses = total("counts")
            found["f1"] = 2 * hits / (2 * hits + misses)
            scores = zip(*(each["scores"] for each in tallies), strict=True)
            edges = [np.unique(np.concatenate(each)) for each in scores]
            found["auc"] = _mean_of_defined(_areas(record, parts, edges))
    return defined(found)


def _mean_of_defined(values: Any) -> Any:
    return np.mean([value for value in values if math.isfinite(value)] or math.nan)


def _columns(rows: EncodedPart, scores: Array) -> list[tuple[Array, Array, Array]]:
    """Each output's scores, targets and weights, where it has a target."""
    if scores.ndim == 1:
        return [(scores, rows.y, rows.weight)]
    each = zip(scores.T, rows.y.T, ~np.isnan(rows.y.T), strict=True)
    return [(z[seen], y[seen], rows.weight[seen]) for z, y, seen in each]


def _tally(rows: EncodedPart, record: ModelState, share: float) -> dict[str, Any]:
    """The part's own metrics, of which most are means, and the sums behind the others."""
    schema = record.schema
    loss = record.spec.loss
    scores = record.scores_at(rows.inputs, rows.offset)
    found: dict[str, Any] = {"own": measure(loss, schema, scores, rows.y, rows.weight, ranks=False)}
    if schema.kind in ("classes", "shares"):
        counts = np.array(class_counts(scores, rows.y, rows.weight))
        return found | {"weight": rows.weight.sum(), "counts": counts}
    columns = _columns(rows, scores)
    found["weight"] = sum(w.sum() for _, _, w in columns)
    if schema.two_classes is None:
        return found | {"moments": [_moments(loss.mean(z), y, w) for z, y, w in columns]}
    sides = sum(
        np.array([w @ ((z > 0) & (y > 0)), w @ ((z > 0) != (y > 0))]) for z, y, w in columns
    )
    step = math.ceil(1 / share)
    return found | {"counts": sides, "scores": [z[::step].copy() for z, _, _ in columns]}


def _moments(predicted: Array, y: Array, weight: Array) -> list[Any]:
    if not len(y):
        return [0.0, 0.0, 0.0, 0.0, math.inf, -math.inf]
    mean = weight @ y / weight.sum()
    squares: Any = weight @ (y - mean) ** 2, weight @ (predicted - y) ** 2
    return [weight.sum(), mean, *squares, y.min(), y.max()]


def _r2(moments: Array) -> Array:
    """Of each output, from each part's `_moments` for it."""
    weight, mean, spread, error, low, high = moments.transpose(2, 0, 1)
    centre = (weight * mean).sum(axis=0) / weight.sum(axis=0)
    variance = (spread + weight * (mean - centre) ** 2).sum(axis=0)
    return np.where(low.min(axis=0) < high.max(axis=0), 1 - error.sum(axis=0) / variance, np.nan)


def _areas(record: ModelState, parts: Parts, edges: list[Array]) -> list[float]:
    """Two scores strictly between the same two edges count as a tie."""
    totals = [np.zeros((2, 2 * len(each) + 1)) for each in edges]
    for start in range(0, len(parts.samples), _AT_ONCE):
        some = submitted(parts.client, _bins, parts.samples[start:][:_AT_ONCE], record, edges)
        for found in gathered(parts.client, some):
            for total, own in zip(totals, found, strict=True):
                total += own
    return [area_under(*total) for total in totals]


def _bins(rows: EncodedPart, record: ModelState, edges: list[Array]) -> list[Any]:
    found = []
    columns = _columns(rows, record.scores_at(rows.inputs, rows.offset))
    for (z, y, w), its in zip(columns, edges, strict=True):
        # Searching in order is several times as fast.
        order = np.argsort(z)
        z = z[order]
        y = y[order]
        w = w[order]
        below = np.searchsorted(its, z)
        bins = 2 * below + (np.append(its, np.nan)[below] == z)
        found.append(
            np.array([np.bincount(bins, w * s, 2 * len(its) + 1) for s in (y > 0, y <= 0)])
        )
    return found


def _chain_sums(rows: EncodedPart, record: ModelState) -> dict[str, tuple[float, float]]:
    """Each metric is a mean, and has its weight beside it."""
    assert record.structured is not None and rows.places is not None
    (table, truth) = rows.items()
    places = rows.places
    weight = rows.weight
    decoded = record.decode(table, record.scores_at(rows.inputs, rows.offset))
    own = record.structured.layout.measure(table, truth, decoded, weight)
    weights = {"example_accuracy": weight[places.rows[places.ends[:-1]]].sum()}
    if "span_f1" in own:
        both = np.array(table.texts("label")), decoded.predictions
        spans = (
            tags.spans(e[places.rows].tolist(), places.ends, weight[places.rows]) for e in both
        )
        weights["span_f1"] = sum(sum(each.values()) for each in spans)
    return {name: (value, weights.get(name, weight.sum())) for name, value in own.items()}


def _of_chains(tallies: list[dict[str, tuple[float, float]]]) -> dict[str, float]:
    sums = Counter[str]()
    weights = Counter[str]()
    for each in tallies:
        sums.update({name: value * w for name, (value, w) in each.items() if w})
        weights.update({name: w for name, (_, w) in each.items()})
    return {name: sums[name] / w if w else math.nan for name, w in weights.items()}
