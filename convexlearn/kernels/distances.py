"""Distances between rows, by matrix products where that loses no digits that count."""

from typing import Any

import numpy as np

from convexlearn.arrays import Array, dense, row_squares
from convexlearn.kernels.pairs import Computed, Inner, Pairs, RowIndex

# x·x + x′·x′ − 2x·x′ is off by a rounding error of its terms, so they may be this large.
_LARGEST_TERM = 2e4
# A sparse matrix is made dense for BLAS while that takes at most this many times the room.
_MOST_GROWTH = 30
# Up to this many columns, the product takes no longer than the exponential.
_NARROW = 100


def in_same_format(left: Any, right: Any) -> tuple[Any, Any]:
    """Both dense or both sparse, as suits the right one."""
    if isinstance(right, np.ndarray) or _MOST_GROWTH * right.nnz >= np.prod(
        right.shape, dtype=float
    ):
        fixed = dense(right)
        return fixed if left is right else dense(left), fixed
    from scipy import sparse

    return sparse.csr_array(left), right


def total_variance(matrix: Any, weight: Array) -> float:
    """The sum of the columns' variances; one where that is zero."""
    share = weight / weight.sum()
    mean = share @ matrix
    if isinstance(matrix, np.ndarray):
        variance = float(share @ row_squares(matrix - mean))
    else:
        variance = float(share @ row_squares(matrix) - mean @ mean)
    return variance if variance > 1e-26 * float(mean @ mean) else 1.0


def exact_distances(left: Any, right: Any, metric: str) -> Pairs:
    """From the differences themselves, by one of scipy's metrics."""
    from scipy.spatial.distance import cdist

    left, right = in_same_format(left, right)

    def block(i: RowIndex, j: RowIndex) -> Array:
        a = left[i]
        b = right[j]
        if not isinstance(a, np.ndarray):
            used = np.union1d(a.indices, b.indices)
            a = a[:, used].toarray()
            b = b[:, used].toarray()
        return cdist(a, b, metric)

    return Computed((left.shape[0], right.shape[0]), block)


def gaussian(left: Any, right: Any, gamma: float) -> Pairs:
    """exp(−γ‖x − x′‖²)."""
    a, b = in_same_format(left, right)
    is_dense = isinstance(b, np.ndarray)
    if is_dense and len(b):
        centre = b.mean(axis=0)
        a = a - centre
        b = b - centre
    own_a = gamma * row_squares(a)
    own_b = gamma * row_squares(b)
    if is_dense:
        # With two more columns the product is the whole exponent.
        a = np.column_stack([2 * gamma * a, -own_a, np.ones(len(a))])
        b = np.column_stack([b, np.ones(len(b)), -own_b])
    inner = Inner(a, b)
    far = own_b > _LARGEST_TERM
    exact = exact_distances(left, right, "sqeuclidean") if far.any() else None
    places = np.arange(len(far))

    def block(i: RowIndex, j: RowIndex) -> Array:
        exponent = inner.block(i, j)
        if not is_dense:
            exponent = 2 * gamma * exponent - own_a[i, None] - own_b[j]
        # A left row that is far out where no right row is has values of zero anyway.
        if exact is not None and far[j].any():
            exponent[:, far[j]] = -gamma * exact.block(i, places[j][far[j]])
        # Below this the exponential is slow to say that it is nothing.
        return np.exp(np.maximum(exponent, -300.0, out=exponent), out=exponent)

    return Computed(inner.shape, block, is_quick=is_dense and b.shape[1] <= _NARROW)
