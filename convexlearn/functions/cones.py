"""Moving multipliers that are nearly in the dual of a cone into it."""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.functions.conic import Cone, packed, side_of


def into_dual_cone(cone: Cone, y: Array, sizes: Indices, exponent: float = 0.0) -> Array:
    """Return a point of the dual cone near y, which is y itself if that is inside."""
    if cone == "zero":
        return y
    if cone == "nonnegative":
        return np.maximum(y, 0.0)
    if cone == "second_order":
        heads = np.cumsum(sizes) - sizes
        y = y.copy()
        squares = y**2
        squares[heads] = 0.0
        y[heads] = np.maximum(y[heads], np.sqrt(np.add.reduceat(squares, heads)))
        return y
    if cone == "semidefinite":
        return np.concatenate([_semidefinite(part) for part in np.split(y, np.cumsum(sizes)[:-1])])
    u, v, w = y.reshape(-1, 3).T
    if cone == "power":
        u = np.maximum(u, 0.0)
        v = np.maximum(v, 0.0)
        most = (u / exponent) ** exponent * (v / (1 - exponent)) ** (1 - exponent)
        return np.column_stack([u, v, np.clip(w, -most, most)]).ravel()
    # The exponential cone's dual: u ≤ 0 ≤ w, and v ≥ u + u·log(w/−u).
    u = np.minimum(u, 0.0)
    w = np.maximum(w, -1e-100 * u)
    inside = (u < 0) & (w > 0)
    u = u * inside
    least = u + u * np.log(np.where(inside, w, 1.0) / np.where(inside, -u, 1.0))
    return np.column_stack([u, np.maximum(v, least), w]).ravel()


def _semidefinite(y: Array) -> Array:
    """Return the nearest semidefinite matrix to a packed one, packed."""
    side = side_of(len(y))
    places = packed(side)
    stretch = np.where(np.eye(side), 1.0, np.sqrt(2))
    values, vectors = np.linalg.eigh(y[places] / stretch)
    projected = np.empty_like(y)
    projected[places] = vectors * np.maximum(values, 0.0) @ vectors.T * stretch
    return projected
