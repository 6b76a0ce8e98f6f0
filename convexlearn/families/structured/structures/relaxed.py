"""Any graph, through the linear program over its local polytope, whose vertices may be fractional.

Messages are passed first (Globerson and Jaakkola 2007). They change no output's score, and often
show that one labelling is best in every item and edge. Otherwise the simplex method starts from
them.
"""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled
from convexlearn.families.structured.structures.base import BestOutputs, StructuredOutputs
from convexlearn.families.structured.structures.pairwise import Batch, Pairwise
from convexlearn.parallel import HIGHS_THREADS, own_highs_threads
from convexlearn.progress import raise_if_abandoned

_PASSES = 200
_OPTIONS = {
    "output_flag": False,
    "presolve": "off",
    "dual_feasibility_tolerance": 1e-10,
    "simplex_scale_strategy": 0,
    "simplex_dual_edge_weight_strategy": 1,
}


class RelaxedLabelling(Pairwise):
    """Labels on any graphs, with the LP relaxation in place of the best labelling."""

    method = "the LP relaxation"
    is_costly = True
    caveat = (
        "The graphs have loops, so the best labelling is replaced by its LP relaxation. The "
        "objective and the certificate are the relaxed program's, whose loss is at least the "
        "true one."
    )

    def _best(self, batch: Batch) -> BestOutputs:
        k = self.k
        values = np.empty(len(batch.examples))
        pieces = []
        for i in range(len(values)):
            raise_if_abandoned()
            items, edges = (slice(*ends[i : i + 2]) for ends in (batch.item_ends, batch.edge_ends))
            first = batch.first[edges] - items.start
            second = batch.second[edges] - items.start
            unary = batch.unary[items]
            tables = batch.tables[batch.kinds[edges]]
            _pass_messages(first, second, unary, tables, _PASSES)
            y = unary.argmax(axis=1)
            values[i], shortfalls = _less_maxima(np.append(unary, tables), len(unary), k)
            pairs = unary.size + (np.arange(len(first)) * k + y[first]) * k + y[second]
            used = np.append(np.arange(len(y)) * k + y, pairs)
            start = batch.edges[edges][:1].sum()
            parts = np.append(
                batch.items[items.start] * k + np.arange(unary.size),
                self.n_item_parts + start * k * k + np.arange(tables.size),
            )
            shares = np.ones(len(used))
            if shortfalls[used].sum() < 1e-13 * shortfalls.min():
                used, shares, loss_of_score = self._vertex(parts, shortfalls, len(unary))
                values[i] += loss_of_score
            pieces.append((np.full(len(used), i), parts[used], shares))
        owners, parts, shares = map(np.concatenate, zip(*pieces, strict=True))
        return BestOutputs(StructuredOutputs.of(batch.examples, owners, parts, shares), values)

    def _vertex(self, parts: Indices, scores: Array, n_items: int) -> tuple[Indices, Array, float]:
        """Return the positions and shares of the best vertex's parts, and a bound on its score."""
        import highspy

        balance = self.balance(parts)
        highs = highspy.Highs()
        unit = -float(scores.min())
        rows, columns = np.unique(balance.columns, return_inverse=True)
        n = len(parts)
        matrix = balance._replace(columns=columns).matrix(n, len(rows))
        supply = np.where(rows < self.graphs.n_items, 1.0, 0.0)
        stored = (matrix.indptr, matrix.indices, matrix.data)
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.addRows(len(rows), supply, supply, 0, np.zeros(len(rows), np.int32), [], [])
        highs.addCols(n, -scores / unit, np.zeros(n), np.ones(n), matrix.nnz, *stored)
        highs.setOptionValue("threads", HIGHS_THREADS)
        with own_highs_threads():
            highs.run()
        solution = highs.getSolution()
        u = np.array(solution.col_value)
        multipliers = -unit * np.array(solution.row_dual)
        used = np.flatnonzero(u > 1e-13)
        # Any multipliers give a bound, since each item's and each edge's shares add up to one.
        reduced = scores - matrix @ multipliers
        bound = supply @ multipliers + _less_maxima(reduced, n_items, self.k)[0]
        return used, u[used], bound


def _less_maxima(scores: Array, n_items: int, k: int) -> tuple[float, Array]:
    """Return the sum of each item's and each edge's highest score, and the scores less those."""
    on_items = scores[: n_items * k].reshape(-1, k)
    on_edges = scores[n_items * k :].reshape(-1, k * k)
    maxima = np.concatenate([on_items.max(axis=1), on_edges.max(axis=1)])
    counts = np.where(np.arange(len(maxima)) < n_items, k, k * k)
    return float(maxima.sum()), scores - np.repeat(maxima, counts)


@compiled
def _pass_messages(
    first: Indices, second: Indices, unary: Array, tables: Array, passes: int
) -> None:
    """Run MPLP in place: each edge gathers its items' scores, and gives each half its maxima."""
    k = unary.shape[1]
    rows = np.empty(k)
    columns = np.empty(k)
    for _ in range(passes):
        moved = 0.0
        for e in range(len(first)):
            a = unary[first[e]]
            b = unary[second[e]]
            table = tables[e]
            rows[:] = -np.inf
            columns[:] = -np.inf
            for j in range(k):
                for c in range(k):
                    x = table[j, c] + a[j] + b[c]
                    table[j, c] = x
                    rows[j] = max(rows[j], x / 2)
                    columns[c] = max(columns[c], x / 2)
            moved += a.max() + b.max() - 2 * rows.max()
            for j in range(k):
                a[j] = rows[j]
                b[j] = columns[j]
                for c in range(k):
                    table[j, c] -= rows[j] + columns[c]
        if abs(moved) < 1e-14 * np.abs(unary).max():
            return
