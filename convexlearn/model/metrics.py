"""How well scores fit targets. Every metric uses the sample weights."""

import math
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.losses.base import Loss
from convexlearn.model.classes import Classes


def measure(
    loss: Loss, classes: Classes | None, scores: Array, y: Array, weight: Array
) -> dict[str, float | None]:
    share = weight / weight.sum()
    with np.errstate(all="ignore"):
        if classes is None:
            found = _regression(loss.mean(scores), y, share)
        else:
            found = _classification(scores, loss.log_odds(scores), y > 0, share)
    return {name: float(value) if math.isfinite(value) else None for name, value in found.items()}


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
    scores: Array, log_odds: Array | None, positive: Mask, share: Array
) -> dict[str, float]:
    predicted = scores > 0
    hits, misses = share @ (predicted & positive), share @ (predicted != positive)
    found = {
        "accuracy": max(1 - misses, 0.0),
        "f1": 2 * hits / (2 * hits + misses),
        "auc": _auc(scores, positive, share),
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
    beaten = np.cumsum(negatives) - negatives / 2
    return np.minimum(positives @ beaten / (positives.sum() * negatives.sum()), 1.0)
