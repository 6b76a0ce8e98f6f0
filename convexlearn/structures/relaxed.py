"""Any graph, through the linear program over its local polytope, whose vertices may be
fractional."""

from functools import cached_property
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.progress import checkpoint
from convexlearn.structures.base import Best, Outputs
from convexlearn.structures.pairwise import Batch, Pairwise


class Relaxed(Pairwise):
    method = "the LP relaxation"
    is_costly = True
    caveat = (
        "The graphs have loops, so the best labelling is replaced by its LP relaxation. The "
        "objective and the certificate are the relaxed program's, whose loss is at least the true "
        "one."
    )

    @cached_property
    def _programs(self) -> dict[int, "_Program"]:
        return {}

    def _best(self, batch: Batch) -> Best:
        k, values = self.k, np.empty(len(batch.examples))
        owners, parts, shares = [], [], []
        for i, example in enumerate(batch.examples.tolist()):
            checkpoint()
            items, edges = (slice(*ends[i : i + 2]) for ends in (batch.item_ends, batch.edge_ends))
            if example not in self._programs:
                self._programs[example] = self._program(batch.items[items], batch.edges[edges])
            program = self._programs[example]
            scores = np.append(batch.unary[items], batch.tables[batch.kinds[edges]])
            u, prices = program.solve(scores)
            # Any prices give a bound, since each item's and each edge's shares add up to one.
            left = np.split(scores - program.matrix.T @ prices, [batch.unary[items].size])
            highest = left[0].reshape(-1, k).max(axis=1), left[1].reshape(-1, k * k).max(axis=1)
            values[i] = program.supply @ prices + sum(each.sum() for each in highest)
            used = np.flatnonzero(u > 1e-13)
            owners.append(np.full(len(used), i))
            parts.append(program.parts[used])
            shares.append(u[used])
        return Best(
            Outputs.of(batch.examples, *map(np.concatenate, (owners, parts, shares))), values
        )

    def _program(self, items: Indices, edges: Indices) -> "_Program":
        k = self.k
        pairs = self.n_item_parts + edges[:, None] * k * k + np.arange(k * k)
        parts = np.append(items[:, None] * k + np.arange(k), pairs)
        balance = self.balance(parts)
        used, columns = np.unique(balance.columns, return_inverse=True)
        matrix = balance._replace(columns=columns).matrix(len(parts), len(used)).T
        return _Program(parts, matrix, np.where(used < self.graphs.n_items, 1.0, 0.0))


class _Program:
    """Maximise scores·u with matrix·u = supply and u ≥ 0, from the basis that it last ended on."""

    def __init__(self, parts: Indices, matrix: SparseMatrix, supply: Array) -> None:
        self.parts, self.matrix, self.supply = parts, matrix, supply
        self._basis: Any = None

    def solve(self, scores: Array) -> tuple[Array, Array]:
        """A vertex, and the prices of the balances."""
        import highspy

        highs, matrix, allowed = highspy.Highs(), self.matrix, np.isfinite(scores)
        options = {"output_flag": False, "presolve": "off", "dual_feasibility_tolerance": 1e-10}
        for name, value in options.items():
            highs.setOptionValue(name, value)
        unit, (m, n) = float(np.abs(scores[allowed]).max()) or 1.0, matrix.shape
        costs, upper = np.where(allowed, -scores / unit, 0.0), 1.0 * allowed
        highs.addRows(m, self.supply, self.supply, 0, np.zeros(m, np.int32), [], [])
        highs.addCols(
            n, costs, 0 * upper, upper, matrix.nnz, matrix.indptr, matrix.indices, matrix.data
        )
        if self._basis is not None:
            highs.setBasis(self._basis)
        highs.run()
        self._basis, found = highs.getBasis(), highs.getSolution()
        return np.array(found.col_value), -unit * np.array(found.row_dual)
