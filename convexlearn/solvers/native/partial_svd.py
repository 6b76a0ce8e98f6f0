"""The trace norm's prox on a sequence of large matrices that change little.

Only singular values above the threshold survive, so only those are computed, by power iterations
on the last matrix's leading subspace. The result is exact in the limit, as the sequence settles.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.base import Function
from convexlearn.functions.of_norm import OfNorm
from convexlearn.functions.spectral import SchattenNorm

# Below this many rows or columns a full SVD is as quick.
_SMALLEST = 64
# Vectors carried beyond the rank, so that new directions can be seen coming.
_SPARE = 8


class PartialProx:
    """The prox of strength·‖·‖_*, which keeps the leading subspace between calls."""

    def __init__(self, shape: tuple[int, int], strength: float) -> None:
        self.shape = shape
        self.strength = strength
        self.basis: Array | None = None

    @staticmethod
    def suiting(function: Function) -> "PartialProx | None":
        """Return one for a function that is the trace norm of a large matrix, or else None."""
        if not isinstance(function, OfNorm) or not isinstance(norm := function.norm, SchattenNorm):
            return None
        strength = float(function.dual_box()[1])
        suits = norm.p == 1 and np.isfinite(strength) and min(norm.shape) >= _SMALLEST
        return PartialProx(norm.shape, strength) if suits else None

    def __call__(self, v: Array, sigma: float) -> Array:
        """Return the minimiser of strength·‖x‖_* + ½σ‖x − v‖²."""
        matrix = v.reshape(self.shape)
        threshold = self.strength / sigma
        svd = None if self.basis is None else _leading(matrix, self.basis)
        if svd is None or svd[1][-1] > threshold:
            svd = np.linalg.svd(matrix, full_matrices=False)
        left, values, right = svd
        rank = int(np.count_nonzero(values > threshold))
        pays = 3 * (rank + _SPARE) <= min(self.shape) and rank + _SPARE // 2 <= len(values)
        self.basis = right[: rank + _SPARE].T if pays else None
        return (left[:, :rank] * (values[:rank] - threshold) @ right[:rank]).ravel()


def _leading(matrix: Array, basis: Array) -> tuple[Array, Array, Array]:
    """Return the leading singular triplets, after a power iteration from this basis."""
    left = np.linalg.qr(matrix @ np.linalg.qr(matrix.T @ (matrix @ basis))[0])[0]
    rotation, values, right = np.linalg.svd(left.T @ matrix, full_matrices=False)
    return left @ rotation, values, right
