"""One term's part A'HA of the normal equations, before its rows are summed out.

H is diagonal, or under a sum of Euclidean norms it is d·(I + vv')⁻¹ in each group of rows. That is
the curvature of  d·‖z − v·s‖² + d·s²  minimised over one more variable s, so with these variables
the rows stay as sparse as they are.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.features.operators import Operator, Selection, as_array


class WeightedRows(NamedTuple):
    """An operator A with the curvature H of its rows."""

    operator: Operator
    # The d of each row.
    weights: Array
    # How many consecutive rows each group has, and their entries of v.
    sizes: Indices | None = None
    directions: Array | None = None
    # A row r on the coefficients, for a further r·r'.
    further_row: Array | None = None

    @property
    def n_groups(self) -> int:
        return 0 if self.sizes is None else len(self.sizes)

    def downdate(self) -> Array:
        """Return the V, with a row for each group, for which A'HA = A'·diag(d)·A − V'V."""
        assert self.sizes is not None and self.directions is not None
        operator = self.operator
        group = np.arange(self.n_groups).repeat(self.sizes)
        squares = np.bincount(group, self.directions**2)
        entries = self.directions * np.sqrt(self.weights / (1 + squares[group]))
        if not isinstance(operator, Selection):
            return np.array([operator.adjoint(entries * (group == g)) for g in range(len(squares))])
        V = np.zeros((self.n_groups, operator.shape[1]))
        np.add.at(V, (group, operator.columns), entries * operator.scale)
        return V

    def dense(self, first: int, width: int) -> tuple[Array, Array]:
        """Return `lifted` as a dense array, which without groups has only the coefficients."""
        if not self.n_groups:
            return as_array(self.operator), self.weights
        rows, weights = self.lifted(first, width)
        return rows.toarray(), weights

    def lifted(self, first: int, width: int) -> tuple[SparseMatrix, Array]:
        """Return the rows on `width` variables, of which `first` begins its s, and their d."""
        from scipy import sparse

        rows = self.operator.to_sparse().tocoo()
        n = rows.shape[0]
        entries = [(rows.data, rows.row, rows.col)]
        weights = self.weights
        if self.sizes is not None:
            assert self.directions is not None
            groups = np.arange(self.n_groups)
            entries.append((-self.directions, np.arange(n), first + groups.repeat(self.sizes)))
            entries.append((np.ones(len(groups)), n + groups, first + groups))
            weights = np.append(weights, weights[np.cumsum(self.sizes) - 1])
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((values, places), shape=(len(weights), width)), weights
