"""A loss as the divergence from rows to centres, which are held as scores."""

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, dense, row_squares
from convexlearn.functions.smooth import sigmoid, xlogx
from convexlearn.losses.base import Loss
from convexlearn.spec.latent import is_squared

# The score of a value at the edge of the loss's range.
_FAR = 40.0


def half_squares(rows: Array | SparseMatrix, centres: Array | SparseMatrix) -> Array:
    """Return ½‖x − c‖² for each row x and centre c."""
    if isinstance(rows, np.ndarray):
        middle = dense(centres).mean(axis=0)
        rows = rows - middle
        centres = dense(centres) - middle
    squares = row_squares(rows)[:, None] / 2 - dense(rows @ centres.T)
    squares += row_squares(centres) / 2
    return np.maximum(squares, 0.0, out=squares)


def divergences(loss: Loss, rows: Array | SparseMatrix, centres: Array) -> Array:
    """Return the loss of each row at each centre's scores."""
    if is_squared(loss):
        return half_squares(rows, centres)
    if loss.across_classes == "always":
        losses = -rows @ np.log(values_of(loss, centres)).T
        return losses if loss.classifies else np.maximum(losses + xlogx(rows).sum(1)[:, None], 0.0)
    losses = np.zeros((len(rows), len(centres)))
    for column, scores in zip(rows.T, centres.T, strict=True):
        # Counts and indicators have few values.
        y, kinds = np.unique(column, return_inverse=True)
        losses += loss.function(y[:, None], 1.0).values(scores - loss.anchor(y[:, None]))[kinds]
    return losses


def touches_edge(loss: Loss, rows: Array) -> bool:
    """Return whether some value, such as a zero count, takes an infinite score."""
    if loss.across_classes == "always":
        return not rows.all()
    function = loss.function(rows.ravel(), 1.0)
    return not function.attains_minimum and not all(map(np.all, function.dual_box()))


def scores_for(loss: Loss, values: Array) -> Array:
    """Return the score at which the loss of each value is least."""
    if loss.across_classes == "always":
        return np.log(np.maximum(values, np.exp(-_FAR)))
    function = loss.function(values.ravel(), 1.0)
    z = np.zeros(values.size)
    if not function.attains_minimum:
        for halvings in range(1, 55):
            z -= np.sign(function.derivatives(z)[0]) * _FAR / 2**halvings
    return z.reshape(values.shape) + loss.anchor(values)


def values_of(loss: Loss, scores: Array) -> Array:
    """Return what the scores predict, which under a loss for classes is from zero to one."""
    if (shares := loss.class_probabilities(scores)) is not None:
        return shares
    if not loss.classifies:
        return loss.mean(scores)
    odds = loss.log_odds(scores)
    return (scores > 0).astype(float) if odds is None else sigmoid(odds)
