"""How well scores fit targets. Every metric uses the sample weights."""

import math
from itertools import cycle
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.losses.base import Loss
from convexlearn.model.schema import OutputSchema

# Probabilities are formed for this many scores at a time.
_PIECE = 2**17


def measure(
    loss: Loss, schema: OutputSchema, scores: Array, y: Array, weight: Array, ranks: bool = True
) -> dict[str, float | None]:
    """Without `ranks`, the auc of one output is left undefined, which saves a sort."""
    with np.errstate(all="ignore"):
        if schema.kind in ("classes", "shares"):
            found = _of_classes(loss, schema, scores, y, weight / weight.sum())
        elif schema.kind == "targets":
            found = _of_targets(loss, schema, scores, y, weight)
        else:
            found = _of_one(loss, schema, scores, y, weight, ranks)
    return defined(found)


def defined(found: dict[str, Any]) -> dict[str, float | None]:
    return {name: float(value) if math.isfinite(value) else None for name, value in found.items()}


def _of_one(
    loss: Loss, schema: OutputSchema, scores: Array, y: Array, weight: Array, ranks: bool = True
) -> dict[str, Any]:
    share = weight / weight.sum()
    if schema.two_classes is None:
        return _regression(loss.mean(scores), y, share)
    return _classification(scores, loss.log_odds(scores), y > 0, share, ranks)


def _of_targets(
    loss: Loss, schema: OutputSchema, scores: Array, y: Array, weight: Array
) -> dict[str, Any]:
    """Over all the observed targets, except that r2 and auc are the means of each output's."""
    seen = ~np.isnan(y)
    found = _of_one(loss, schema, scores[seen], y[seen], weight[np.nonzero(seen)[0]])
    name = "r2" if schema.two_classes is None else "auc"
    columns = [
        (z[rows], t[rows], weight[rows]) for z, t, rows in zip(scores.T, y.T, seen.T, strict=True)
    ]
    each = [_of_one(loss, schema, *column)[name] for column in columns if len(column[0])]
    if variants := list(loss.variants().values()):
        # Each quantile is meant to miss the target, so only its own loss judges it.
        pairs = zip(cycle(variants), columns)
        total = sum(own.function(t, w).value(z - t) for own, (z, t, w) in pairs if len(z))
        found["pinball"] = total / sum(w.sum() for _, _, w in columns)
    return found | {name: np.mean([value for value in each if math.isfinite(value)] or math.nan)}


def class_counts(scores: Array, y: Array, share: Array) -> tuple[Any, Any]:
    """For each class the weight of its hits, and that of its rows plus its predictions."""
    k = y.shape[1]
    true = y.argmax(axis=1)
    predicted = scores.argmax(axis=1)
    # A class that training did not have counts as one more.
    true[~y.any(axis=1)] = k
    hits = np.bincount(true, share * (true == predicted), k + 1)
    return hits, np.bincount(true, share, k + 1) + np.bincount(predicted, share, k + 1)


def mean_f1(hits: Array, both: Array) -> float:
    """Over the classes that occur or are predicted."""
    return float(np.mean(2 * hits[both > 0] / both[both > 0]))


def _of_classes(
    loss: Loss, schema: OutputSchema, scores: Array, y: Array, share: Array
) -> dict[str, Any]:
    """`y` holds each class's share."""
    (hits, both) = class_counts(scores, y, share)
    unseen = ~y.any(axis=1)
    found = {"accuracy": min(hits.sum(), 1.0), "f1": mean_f1(hits, both)}
    if loss.class_probabilities(scores[:1]) is None:
        return found
    log_loss = mean_square = 0.0
    step = max(_PIECE // y.shape[1], 1)
    for rows in (slice(start, start + step) for start in range(0, len(y), step)):
        own = scores[rows]
        chances = loss.class_probabilities(scores[rows])
        assert chances is not None
        logs = own - own.max(axis=1, keepdims=True) + np.log(chances.max(axis=1, keepdims=True))
        log_loss -= share[rows] @ np.sum(y[rows] * logs, axis=1)
        if schema.kind == "shares":
            mean_square += share[rows] @ np.mean((chances - y[rows]) ** 2, axis=1)
    found["log_loss"] = math.inf if unseen.any() else log_loss
    if schema.kind == "shares":
        found["rmse"] = np.sqrt(mean_square)
    return found


def _regression(predicted: Array, y: Array, share: Array) -> dict[str, Any]:
    error = predicted - y
    mean_square = share @ error**2
    variance = share @ (y - share @ y) ** 2 if y.min() < y.max() else math.nan
    return {
        "rmse": np.sqrt(mean_square),
        "mae": share @ np.abs(error),
        "r2": 1 - mean_square / variance,
    }


def _classification(
    scores: Array, log_odds: Array | None, positive: Mask, share: Array, ranks: bool
) -> dict[str, float]:
    predicted = scores > 0
    hits = share @ (predicted & positive)
    misses = share @ (predicted != positive)
    found = {
        "accuracy": max(1 - misses, 0.0),
        "f1": 2 * hits / (2 * hits + misses),
        "auc": _auc(scores, positive, share) if ranks else math.nan,
    }
    if log_odds is not None:
        against = np.where(positive, -log_odds, log_odds)
        found["log_loss"] = share @ (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against))))
    return found


def _auc(scores: Array, positive: Mask, share: Array) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half."""
    order = np.argsort(scores)
    starts = np.flatnonzero(np.append(True, np.diff(scores[order]) != 0))
    positives = np.add.reduceat((share * positive)[order], starts)
    negatives = np.add.reduceat((share * ~positive)[order], starts)
    return area_under(positives, negatives)


def area_under(positives: Array, negatives: Array) -> float:
    """From each class's weight at each score, in rising order."""
    beaten = np.cumsum(negatives) - negatives / 2
    return np.minimum(positives @ beaten / (positives.sum() * negatives.sum()), 1.0)
