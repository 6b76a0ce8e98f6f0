"""The change of variables that makes a sparse semidefinite matrix E diagonal.

With E = L·diag(e)·L' and y = L'x, the system (E + B'DB)x = r has the diagonal e and the rows B·L⁻ᵀ.
Under `total_variation`, for example, a run of fused coefficients becomes one variable whose column
is the sum of theirs. Importing this module loads numba.
"""

from typing import Any

import numpy as np
import qdldl
from scipy import sparse

from convexlearn.arrays import Array, SparseMatrix
from convexlearn.compiled import compiled, unsigned

# The diagonal is raised by this fraction, so that no pivot cancels to zero or below.
_ROUNDING = 1e-14


class SparseFactor:
    """The factor L, in an order of the variables that keeps it sparse, and the pivots e."""

    def __init__(self, matrix: SparseMatrix) -> None:
        diagonal = matrix.diagonal()
        is_empty = diagonal == 0
        raised = matrix + sparse.diags_array(_ROUNDING * diagonal + is_empty)
        try:
            lower, pivots, order = qdldl.Solver(sparse.csc_matrix(raised)).factors()
        except (ValueError, RuntimeError) as error:
            raise np.linalg.LinAlgError("the penalties' matrix is not semidefinite") from error
        self._order = order.astype(np.intp)
        self._lower = lower.data, unsigned(lower.indices), unsigned(lower.indptr)
        self.pivots = np.where(is_empty[self._order], 0.0, np.maximum(pivots, 0.0))

    def forward(self, right: Array) -> Array:
        """Return L⁻¹ times a matrix. Rows that it lacks at the end count as zero."""
        result = np.empty((len(self._order), right.shape[1]))
        _forward(*self._lower, self._order, np.ascontiguousarray(right), result)
        return result

    def backward(self, y: Array) -> Array:
        """Return L⁻ᵀy."""
        x = np.empty(len(y))
        _backward(*self._lower, self._order, y.copy(), x)
        return x


@compiled
def _forward(values: Array, rows: Any, starts: Any, order: Any, right: Array, out: Array) -> None:
    for j in range(len(order)):
        for c in range(out.shape[1]):
            out[j, c] = right[order[j], c] if order[j] < len(right) else 0.0
    for j in range(len(order)):
        source = out[j]
        for e in range(starts[j], starts[j + 1]):
            target = out[rows[e]]
            for c in range(len(source)):
                target[c] -= values[e] * source[c]


@compiled
def _backward(values: Array, rows: Any, starts: Any, order: Any, y: Array, x: Array) -> None:
    for j in range(len(order) - 1, -1, -1):
        for e in range(starts[j], starts[j + 1]):
            y[j] -= values[e] * y[rows[e]]
        x[order[j]] = y[j]
