"""The deviance of the null model: the best constant score, with the same offset and weights."""

import math
from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.smooth import xlogx
from convexlearn.losses.base import Loss
from convexlearn.model.scoring import Observations

_MOST_STEPS = 100
# The search ends once a Newton step would gain less than this share of the loss. That gain is still
# subtracted, which leaves an error of about its power 3/2.
_NEGLIGIBLE_GAIN = 1e-9
# Where the loss is nearly flat, a first step is at most this long. The limit then doubles.
_FIRST_REACH = 4.0


def deviance_of(rows: Observations, loss: Loss, scores: Array) -> float:
    """Return the deviance of these scores, which is twice the loss above its least value."""
    value = loss.function(rows.y, rows.weight).value(scores - loss.anchor(rows.y))
    return 2 * max(value - _least_loss(rows, loss), 0.0)


def _least_loss(rows: Observations, loss: Loss) -> float:
    saturated = loss.saturated(rows.y)
    return float(rows.weight @ saturated) if isinstance(saturated, np.ndarray) else 0.0


def loss_at_constant(rows: Observations, loss: Loss, constant: float) -> Array:
    """Return half the deviance of the offsets plus a constant, and two derivatives in that.

    All three add up over sets of rows.
    """
    scores = np.full(len(rows.y), constant) + rows.offset
    local = loss.function(rows.y, rows.weight).local(scores - loss.anchor(rows.y))
    curvature = local.curvature().times(np.ones(len(scores)))
    return np.array([local.value - _least_loss(rows, loss), local.slope.sum(), curvature.sum()])


def least_deviance(loss_at: Callable[[float], Array], start: float) -> tuple[float, float]:
    """Return the best constant and its deviance, given the sum of `loss_at_constant` over the rows.

    Newton's steps are kept within a bracket of the minimiser. The deviance is NaN if none is found.
    """
    constant = start
    low = -math.inf
    high = math.inf
    reach = _FIRST_REACH
    for _ in range(_MOST_STEPS):
        value, slope, curvature = loss_at(constant)
        if math.isnan(slope):
            break
        step = -slope / curvature if slope else 0.0
        gain = -slope * step / 2
        if gain <= _NEGLIGIBLE_GAIN * abs(value) < math.inf or constant + step == constant:
            return constant + step, 2 * max(value - gain, 0.0)
        if slope > 0:
            high = constant
        else:
            low = constant
        if not abs(step) <= reach:
            step = -math.copysign(reach, slope)
            reach *= 2
        constant = constant + step if low < constant + step < high else (low + high) / 2
    return start, math.nan


def null_deviance_of_classes(totals: Array) -> float:
    """Return the null deviance of classes with these total weights, where there is no offset."""
    return -2 * float(totals.sum() * xlogx(totals / totals.sum()).sum())
