"""All the parameters of a linear model as one vector, in which errors and posteriors are held.

A *move* is a change of that vector: the k intercepts, then k numbers for each feature, then a
structure's own weights or an ordinal model's thresholds.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.model.nuisance import Thresholds
from convexlearn.model.state import ModelState

INTERCEPT = "(intercept)"


def thresholds_of(record: ModelState) -> Array:
    """Return an ordinal model's thresholds. Any other model has none."""
    nuisance = record.predictor.nuisance
    return nuisance.values if isinstance(nuisance, Thresholds) else np.zeros(0)


def parameters_of(record: ModelState) -> Array:
    """Return a linear model's coefficients, laid out like a move."""
    coef = record.affine.dense_coef().ravel()
    shared = record.affine.shared_weights
    return np.concatenate([np.ravel(record.intercept), coef, shared, thresholds_of(record)])


def in_own_units(record: ModelState, moves: Array) -> Array:
    """Return moves in the columns' own units, from those of the features as they were fitted."""
    if (
        record.predictor.expansion is not None
        or (change := record.features.change_of_units()) is None
    ):
        return moves
    k = record.schema.n_outputs
    p = len(record.features.names)
    moves = moves.copy()
    for c in range(k):
        weights = moves[:, k + c : k + p * k : k]
        moves[:, c] += weights @ change.constant
        weights[:] = (change.matrix @ weights.T).T
    if len(thresholds_of(record)):
        # An ordinal model reports no intercept, so its thresholds take up the constant.
        moves[:, 1 + p :] -= moves[:, :1]
    return moves


def names_of(record: ModelState) -> list[tuple[str, str | None]]:
    """Return the name of each entry of a linear model's move, with its output if it has several."""
    texts = record.schema.texts
    outputs: list[str | None] = [*texts] or [None]
    names = [(name, output) for name in (INTERCEPT, *record.features.names) for output in outputs]
    for name, weights in record.affine.named_shared_weights().items():
        pairs: list[list[str | None]] = [[None], [*texts]]
        pairs.append([f"{first} → {second}" for first in texts for second in texts])
        names += [(name, output) for output in pairs[getattr(weights, "ndim", 0)]]
    if isinstance(thresholds := record.predictor.nuisance, Thresholds):
        names += [(name, None) for name in thresholds.names]
    return names
