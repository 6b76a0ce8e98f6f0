"""A loss as the divergence from rows to centres, which are held as scores."""

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, dense, row_squares
from convexlearn.functions.smooth import sigmoid, xlogx
from convexlearn.losses.base import Loss
from convexlearn.spec.latent import is_squared

# The score of a value at the edge of the loss's range.
_FAR = 40.0


def half_squares(rows: Array | SparseMatrix, centres: Array | SparseMatrix) -> Array:
    """½‖x − c‖² for each pair."""
    if isinstance(rows, np.ndarray):
        middle = dense(centres).mean(axis=0)
        rows = rows - middle
        centres = dense(centres) - middle
    found = row_squares(rows)[:, None] / 2 - dense(rows @ centres.T)
    found += row_squares(centres) / 2
    return np.maximum(found, 0.0, out=found)


def divergences(loss: Loss, rows: Array | SparseMatrix, centres: Array) -> Array:
    if is_squared(loss):
        return half_squares(rows, centres)
    if loss.across_classes == "always":
        found = -rows @ np.log(values_of(loss, centres)).T
        return found if loss.classifies else np.maximum(found + xlogx(rows).sum(1)[:, None], 0.0)
    found = np.zeros((len(rows), len(centres)))
    for column, scores in zip(rows.T, centres.T, strict=True):
        # Counts and indicators have few values.
        y, kinds = np.unique(column, return_inverse=True)
        found += loss.function(y[:, None], 1.0).values(scores - loss.anchor(y[:, None]))[kinds]
    return found


def touches_edge(loss: Loss, rows: Array) -> bool:
    """Whether some value, such as a zero count, takes an infinite score."""
    if loss.across_classes == "always":
        return not rows.all()
    function = loss.function(rows.ravel(), 1.0)
    return not function.attains_minimum and not all(map(np.all, function.dual_box()))


def scores_for(loss: Loss, values: Array) -> Array:
    """Those at which the loss of each value is least."""
    if loss.across_classes == "always":
        return np.log(np.maximum(values, np.exp(-_FAR)))
    function = loss.function(values.ravel(), 1.0)
    z = np.zeros(values.size)
    for halvings in range(1, 55 * (not function.attains_minimum)):
        z -= np.sign(function.derivatives(z)[0]) * _FAR / 2**halvings
    return z.reshape(values.shape) + loss.anchor(values)


def values_of(loss: Loss, scores: Array) -> Array:
    """What the scores predict; under a loss for classes, from zero to one."""
    if (shares := loss.class_probabilities(scores)) is not None:
        return shares
    if not loss.classifies:
        return loss.mean(scores)
    return (scores > 0).astype(float) if (odds := loss.log_odds(scores)) is None else sigmoid(odds)
