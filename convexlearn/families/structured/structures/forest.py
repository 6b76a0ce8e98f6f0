"""Viterbi and forward-backward on chains and trees, by messages from the leaves and back.

Sums are carried as mantissas with their scale in log space, which takes one exponential for each
score. Where a mantissa could underflow, every entry is carried as a logarithm instead.
"""

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled
from convexlearn.families.structured.structures.base import BestOutputs
from convexlearn.families.structured.structures.pairwise import SMALLEST_MANTISSA, Batch, Pairwise


class ForestLabelling(Pairwise):
    """Labels on graphs with no loops, where dynamic programming is exact."""

    method = "dynamic programming"
    has_marginals = True

    def _best(self, batch: Batch) -> BestOutputs:
        return self._scored(batch, _best_labels(batch, batch.unary.copy()))

    def most_violated_labels(self, z: Array) -> tuple[Indices, Array]:
        """Return each item's label in the most violated outputs, and each example's hinge loss."""
        tables = self._tables(z)

        def of_chunk(examples: Indices) -> tuple[Indices, Array]:
            batch = self._batch(z, tables, examples, True)
            y = _best_labels(batch, batch.unary)
            at_roots = batch.unary[np.arange(len(y)), y] * self.graphs.is_root[batch.items]
            return y, np.add.reduceat(at_roots, batch.item_ends[:-1])

        by_chunk = parallel.each(of_chunk, self._chunks(np.arange(self.n_examples)))
        labels, values = map(np.concatenate, zip(*by_chunk, strict=True))
        return labels, np.maximum(values - self.true_usage @ z, 0.0)

    def joint_costs(
        self, items: Indices, edges: Indices, parent_labels: Indices, labels: Indices
    ) -> Array:
        """Return the Δ of these items' labels and of the edges to them, which are −1 at roots."""
        costs = self.cost(items * self.k + labels)
        at = np.flatnonzero(edges >= 0)
        pairs = parent_labels[at], labels[at]
        costs[at] += self.labels.pairs[pairs]
        if self.gold.pair_cost:
            costs[at] += self._pair_costs(edges[at], self.gold.pair_classes[pairs])
        return costs

    def _marginals(self, batch: Batch, weight: Array) -> tuple[Array, Array, Array]:
        return forest_marginals(batch, weight)


def forest_marginals(batch: Batch, weight: Array) -> tuple[Array, Array, Array]:
    """Return what `Pairwise._marginals` does, for a batch with no loops."""
    edges = (batch.first, batch.second, batch.kinds)
    starts = batch.item_ends[:-1]
    weights = np.repeat(weight, np.diff(batch.edge_ends))
    counts = np.zeros(batch.tables.shape)
    beliefs, logs, items_fit = _less_row_maxima(batch.unary)
    tables, table_maxima, tables_fit = _less_row_maxima(
        batch.tables.reshape(len(batch.tables), batch.unary.shape[1] ** 2)
    )
    if items_fit and tables_fit:
        tables = np.exp(tables, out=tables).reshape(counts.shape)
        transposed = np.ascontiguousarray(tables.transpose(0, 2, 1))
        np.exp(beliefs, out=beliefs)
        if _sum_product(*edges, tables, transposed, table_maxima, weights, beliefs, logs, counts):
            return np.add.reduceat(logs, starts), beliefs, counts * tables
    logs = _sum_product_of_logs(*edges, batch.tables, weights, batch.unary, counts)
    return np.add.reduceat(logs, starts), np.exp(batch.unary), counts


def _best_labels(batch: Batch, unary: Array) -> Indices:
    """Return the best labels, and leave the best score of each item's subtree in `unary`."""
    transposed = np.ascontiguousarray(batch.tables.transpose(0, 2, 1))
    return _viterbi(batch.first, batch.second, batch.kinds, transposed, unary)


@compiled
def _viterbi(
    first: Indices, second: Indices, kinds: Indices, transposed: Array, best: Array
) -> Indices:
    """Return the best labels, overwriting the items' scores in `best`.

    `transposed` is indexed by the child's label and then the parent's.
    """
    n, k = best.shape
    message = np.empty(k)
    for e in range(len(first) - 1, -1, -1):
        table = transposed[kinds[e]]
        child = second[e]
        for j in range(k):
            message[j] = -np.inf
        for c in range(k):
            below = best[child, c]
            for j in range(k):
                through = table[c, j] + below
                message[j] = through if through > message[j] else message[j]
        for j in range(k):
            best[first[e], j] += message[j]
    y = np.zeros(n, np.intp)
    for t in range(n):
        for c in range(k):
            if best[t, c] > best[t, y[t]]:
                y[t] = c
    for e in range(len(first)):
        top = -np.inf
        for c in range(k):
            through = transposed[kinds[e], c, y[first[e]]] + best[second[e], c]
            if through > top:
                top = through
                y[second[e]] = c
    return y


@compiled
def _less_row_maxima(scores: Array) -> tuple[Array, Array, bool]:
    """Return each row less its maximum, the maxima, and whether no exponential will underflow."""
    shifted = np.empty(scores.shape)
    maxima = np.empty(len(scores))
    fits = True
    floor = np.log(SMALLEST_MANTISSA)
    for t in range(len(scores)):
        top = -np.inf
        for c in range(scores.shape[1]):
            top = scores[t, c] if scores[t, c] > top else top
        for c in range(scores.shape[1]):
            x = scores[t, c] - top
            shifted[t, c] = x
            fits &= (x >= floor) | (x == -np.inf)
        maxima[t] = top
    return shifted, maxima, fits


@compiled
def _sum_product(
    first: Indices,
    second: Indices,
    kinds: Indices,
    tables: Array,
    transposed: Array,
    table_maxima: Array,
    weights: Array,
    beliefs: Array,
    logs: Array,
    counts: Array,
) -> bool:
    """Run forward-backward on mantissas. Return False on a number too small to go on with.

    `beliefs` become the marginals, and `logs` add up to each example's log total. `counts` are
    still to be multiplied by the tables.
    """
    n, k = beliefs.shape
    m = len(first)
    messages = np.empty((m, k))
    is_root = np.ones(n, np.bool_)
    ratio = np.empty(k)
    weighted = np.empty(k)
    for e in range(m - 1, -1, -1):
        kind = kinds[e]
        parent = first[e]
        child = second[e]
        is_root[child] = False
        total = 0.0
        underflows = False
        for j in range(k):
            message = 0.0
            for c in range(k):
                message += tables[kind, j, c] * beliefs[child, c]
            messages[e, j] = message
            beliefs[parent, j] *= message
            total += beliefs[parent, j]
        if not total > 0:
            return False
        for j in range(k):
            beliefs[parent, j] *= 1 / total
            underflows |= (beliefs[parent, j] > 0) & (beliefs[parent, j] < SMALLEST_MANTISSA)
        if underflows:
            return False
        logs[parent] += np.log(total) + table_maxima[kind]
    for t in range(n):
        if is_root[t]:
            total = beliefs[t].sum()
            beliefs[t] /= total
            logs[t] += np.log(total)
    for e in range(m):
        kind = kinds[e]
        parent = first[e]
        child = second[e]
        for j in range(k):
            ratio[j] = beliefs[parent, j] / (messages[e, j] + 1e-300)
            weighted[j] = beliefs[child, j] * weights[e]
        for j in range(k):
            for c in range(k):
                counts[kind, j, c] += ratio[j] * weighted[c]
        for c in range(k):
            total = 0.0
            for j in range(k):
                total += transposed[kind, c, j] * ratio[j]
            beliefs[child, c] *= total
    return True


@compiled
def _log_sum(logs: Array) -> float:
    top = logs.max()
    total = 0.0
    for x in logs:
        # Anything lower would not change the sum.
        if x > top - 38:
            total += np.exp(x - top)
    return top + np.log(total)


@compiled
def _sum_product_of_logs(
    first: Indices,
    second: Indices,
    kinds: Indices,
    tables: Array,
    weights: Array,
    beliefs: Array,
    counts: Array,
) -> Array:
    """Run forward-backward on logarithms, and return each root's log total.

    `beliefs` go from scores to the logarithms of the marginals.
    """
    n, k = beliefs.shape
    m = len(first)
    messages = np.empty((m, k))
    is_root = np.ones(n, np.bool_)
    logs = np.zeros(n)
    pair = np.empty((k, k))
    for e in range(m - 1, -1, -1):
        is_root[second[e]] = False
        for j in range(k):
            for c in range(k):
                pair[j, c] = tables[kinds[e], j, c] + beliefs[second[e], c]
            messages[e, j] = _log_sum(pair[j])
            beliefs[first[e], j] += messages[e, j]
    for t in range(n):
        if is_root[t]:
            logs[t] = _log_sum(beliefs[t])
            beliefs[t] -= logs[t]
    for e in range(m):
        for j in range(k):
            above = beliefs[first[e], j] - messages[e, j] if messages[e, j] > -np.inf else -np.inf
            for c in range(k):
                pair[c, j] = above + tables[kinds[e], j, c] + beliefs[second[e], c]
                if pair[c, j] > -700:
                    counts[kinds[e], j, c] += weights[e] * np.exp(pair[c, j])
        for c in range(k):
            beliefs[second[e], c] = _log_sum(pair[c])
    return logs
