"""The design of a structured problem, centred and scaled.

Unlike `features/design.py`, it is one row-major matrix, since inference takes an example's rows at
a time, and it is scaled by each column's largest value, so that rare indicators stay as they are.
"""

import numpy as np

from convexlearn.arrays import Array, SparseMatrix, dense
from convexlearn.compiler.inputs.size_checks import LARGEST_VALUE, SMALLEST_VALUE
from convexlearn.errors import DataError


def with_ones(matrix: Array | SparseMatrix, has_intercept: bool) -> Array | SparseMatrix:
    """Return the matrix with a last column of ones, if there is an intercept."""
    from scipy import sparse

    if not has_intercept:
        return matrix
    ones = np.ones((matrix.shape[0], 1))
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix, ones])
    return sparse.hstack([matrix, ones], format="csr")


def centre_of(matrix: Array | SparseMatrix, has_intercept: bool) -> Array:
    """Return the columns' medians if the matrix is dense and has an intercept, and else zeros."""
    if has_intercept and isinstance(matrix, np.ndarray):
        return np.median(matrix, axis=0)
    return np.zeros(matrix.shape[1])


def largest_deviations(matrix: Array | SparseMatrix, centre: Array) -> Array:
    """Return each column's largest distance from its centre."""
    if not all(matrix.shape):
        return np.zeros(len(centre))
    return dense(abs(matrix - centre if centre.any() else matrix).max(axis=0)).ravel()


def scale_for(largest: Array, names: list[str], source: str) -> Array:
    """Return the powers of two that bring these largest values to about one."""
    is_extreme = (largest > LARGEST_VALUE) | ((largest > 0) & (largest < SMALLEST_VALUE))
    if is_extreme.any():
        name = names[is_extreme.argmax()]
        limits = f"between {SMALLEST_VALUE:g} and {LARGEST_VALUE:g}"
        raise DataError(
            f"{source}, column {name!r}: its spread must be {limits}. Change its units."
        )
    return np.exp2(np.round(np.log2(np.where(largest > 0, largest, 1.0))))


def conditioned(
    matrix: Array | SparseMatrix, centre: Array, scale: Array, has_intercept: bool
) -> Array | SparseMatrix:
    """Return the matrix centred and scaled, with any ones. A sparse one has no centre."""
    from scipy import sparse

    if isinstance(matrix, np.ndarray):
        return with_ones(np.ascontiguousarray((matrix - centre) / scale), has_intercept)
    matrix = sparse.csr_array(
        (matrix.data / scale[matrix.indices], matrix.indices, matrix.indptr), matrix.shape
    )
    return with_ones(matrix, has_intercept)
