"""Truncated powers as combinations of the B-splines on the same knots, by Marsden's identity.

For degree d and knots t, (x − y)ᵈ = Σᵢ Bᵢ(x)·Π(tᵢ₊ᵣ − y), with r from 1 to d. Comparing powers of y
gives each xᵏ. With y at a knot, dropping the negative factors gives (x − y)₊ᵈ.
"""

import math

import numpy as np

from convexlearn.arrays import Array, SparseMatrix

# So many of a spline's breaks stand for all when its conditioning is estimated.
_MOST_BREAKS = 300


def b_splines(x: Array, breaks: Array, degree: int) -> SparseMatrix:
    """Return all the B-splines at these values. Beyond the ends, the outer pieces go on."""
    from scipy.interpolate import BSpline

    return BSpline.design_matrix(x, np.pad(breaks, degree, "edge"), degree, extrapolate=True)


def in_b_splines(breaks: np.ndarray, degree: int) -> np.ndarray:
    """Return the powers and then the truncated powers, as columns of B-spline coefficients.

    The breaks may be floats or decimals, and so is the result.
    """
    knots = np.pad(breaks, degree - 1, "edge")
    count = len(breaks) + degree - 1
    zero = 0 * knots[:count]
    # The elementary symmetric polynomials of each B-spline's own knots.
    symmetric = [zero + 1] + [zero] * degree
    truncated = zero[:, None] + 1
    for r in range(degree):
        rth_knots = knots[r : r + count]
        for k in range(degree, 0, -1):
            symmetric[k] = symmetric[k] + rth_knots * symmetric[k - 1]
        truncated = truncated * np.maximum(rth_knots[:, None] - breaks[1:-1], zero[:, None])
    powers = [symmetric[k] / math.comb(degree, k) for k in range(1, degree + 1)]
    return np.column_stack([*powers, truncated])


def amplification(breaks: Array, degree: int) -> float:
    """Return about how much fitting in truncated powers would magnify rounding."""
    if len(breaks) > _MOST_BREAKS:
        breaks = breaks[np.linspace(0, len(breaks) - 1, _MOST_BREAKS).astype(int)]
    matrix = in_b_splines(breaks / np.abs(breaks).max(), degree)
    matrix = np.column_stack([np.ones(len(matrix)), matrix / np.abs(matrix).max(axis=0)])
    return float(np.linalg.cond(matrix))
