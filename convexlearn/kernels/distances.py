"""Distances between rows, by matrix products where that loses no digits that count."""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, dense, row_squares
from convexlearn.kernels.pairs import Computed, Inner, Pairs, RowIndex

# x·x + x′·x′ − 2x·x′ is off by a rounding error of its terms, so they may be this large.
_LARGEST_TERM = 2e4
# A sparse matrix is made dense for BLAS while that takes at most this many times the memory.
_MOST_GROWTH = 30
# Up to this many columns, the product takes no longer than the exponential.
_NARROW = 100


def in_same_format(left: Any, right: Any) -> tuple[Any, Any]:
    """Return the two matrices both dense or both sparse, as suits the right one."""
    n_entries = np.prod(right.shape, dtype=float)
    if isinstance(right, np.ndarray) or _MOST_GROWTH * right.nnz >= n_entries:
        dense_right = dense(right)
        dense_left = dense_right if left is right else dense(left)
        return dense_left, dense_right
    from scipy import sparse

    return sparse.csr_array(left), right


def total_variance(matrix: Any, weight: Array) -> float:
    """Return the sum of the columns' weighted variances, or one where that is zero."""
    fractions = weight / weight.sum()
    mean = fractions @ matrix
    if isinstance(matrix, np.ndarray):
        variance = float(fractions @ row_squares(matrix - mean))
    else:
        variance = float(fractions @ row_squares(matrix) - mean @ mean)
    return variance if variance > 1e-26 * float(mean @ mean) else 1.0


def exact_distances(left: Any, right: Any, metric: str) -> Pairs:
    """Return the distances by one of SciPy's metrics, from the differences themselves."""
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


class GaussianCentres(NamedTuple):
    """The right rows of a Gaussian kernel, ready for products with any left ones."""

    given: Any
    gamma: float
    # Dense rows are taken less their mean. With two more columns, a product is the whole exponent.
    mean: Array | None
    matrix: Any
    # γ‖x′‖² for each row.
    squares: Array

    @staticmethod
    def of(given: Any, gamma: float) -> "GaussianCentres":
        _, matrix = in_same_format(given, given)
        if not isinstance(matrix, np.ndarray):
            return GaussianCentres(given, gamma, None, matrix, gamma * row_squares(matrix))
        mean = matrix.mean(axis=0) if len(matrix) else np.zeros(matrix.shape[1])
        matrix = matrix - mean
        squares = gamma * row_squares(matrix)
        matrix = np.column_stack([matrix, np.ones(len(matrix)), -squares])
        return GaussianCentres(given, gamma, mean, matrix, squares)


def gaussian(left: Any, centres: GaussianCentres) -> Pairs:
    """Return the values exp(−γ‖x − x′‖²) between the rows of a matrix and the centres."""
    right, gamma, mean, b, squares_b = centres
    is_dense = mean is not None
    a, _ = in_same_format(left, b)
    if is_dense:
        a = a - mean
    squares_a = gamma * row_squares(a)
    if is_dense:
        a = np.column_stack([2 * gamma * a, -squares_a, np.ones(len(a))])
    inner = Inner(a, b)
    is_far = squares_b > _LARGEST_TERM
    exact = exact_distances(left, right, "sqeuclidean") if is_far.any() else None
    positions = np.arange(len(is_far))

    def block(i: RowIndex, j: RowIndex) -> Array:
        exponent = inner.block(i, j)
        if not is_dense:
            exponent = 2 * gamma * exponent - squares_a[i, None] - squares_b[j]
        # A left row that is far out where no right row is has values of zero anyway.
        if exact is not None and is_far[j].any():
            exponent[:, is_far[j]] = -gamma * exact.block(i, positions[j][is_far[j]])
        # Below this the exponential is negligible, and slow to compute.
        return np.exp(np.maximum(exponent, -300.0, out=exponent), out=exponent)

    return Computed(inner.shape, block, is_quick=is_dense and b.shape[1] <= _NARROW)
