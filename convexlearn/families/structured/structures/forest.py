"""Chains and trees: Viterbi, and forward-backward, by messages from the leaves to the roots and
back.

Sums are carried as mantissas with their scale in log space, which takes one exponential for each
score. Where a mantissa could underflow, every entry is carried as a logarithm instead.
"""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled
from convexlearn.families.structured.structures.base import BestOutputs
from convexlearn.families.structured.structures.pairwise import Batch, Pairwise

# The product of three numbers of this size is still far from underflow.
_SMALLEST = 1e-90


class ForestLabelling(Pairwise):
    method = "dynamic programming"
    has_marginals = True

    def _best(self, batch: Batch) -> BestOutputs:
        turned = np.ascontiguousarray(batch.tables.transpose(0, 2, 1))
        y = _viterbi(batch.first, batch.second, batch.kinds, turned, batch.unary.copy())
        return self._scored(batch, y)

    def _marginals(self, batch: Batch, weight: Array) -> tuple[Array, Array, Array]:
        edges = (batch.first, batch.second, batch.kinds)
        starts = batch.item_ends[:-1]
        weights = np.repeat(weight, np.diff(batch.edge_ends))
        counts = np.zeros(batch.tables.shape)
        beliefs, logs, fits = _lowered(batch.unary)
        tables, levels, fit = _lowered(batch.tables.reshape(len(batch.tables), self.k**2))
        if fits and fit:
            tables = np.exp(tables, out=tables).reshape(counts.shape)
            turned = np.ascontiguousarray(tables.transpose(0, 2, 1))
            np.exp(beliefs, out=beliefs)
            if _sum_product(*edges, tables, turned, levels, weights, beliefs, logs, counts):
                return np.add.reduceat(logs, starts), beliefs, counts * tables
        logs = _sum_product_of_logs(*edges, batch.tables, weights, batch.unary, counts)
        return np.add.reduceat(logs, starts), np.exp(batch.unary), counts


@compiled
def _viterbi(
    first: Indices, second: Indices, kinds: Indices, turned: Array, best: Array
) -> Indices:
    """`turned` is indexed by the child's label and then the parent's."""
    n, k = best.shape
    message = np.empty(k)
    for e in range(len(first) - 1, -1, -1):
        table = turned[kinds[e]]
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
            through = turned[kinds[e], c, y[first[e]]] + best[second[e], c]
            if through > top:
                top = through
                y[second[e]] = c
    return y


@compiled
def _lowered(scores: Array) -> tuple[Array, Array, bool]:
    """Each row less its highest, those highest, and whether no exponential will be too small."""
    lowered = np.empty(scores.shape)
    tops = np.empty(len(scores))
    fits = True
    floor = np.log(_SMALLEST)
    for t in range(len(scores)):
        top = -np.inf
        for c in range(scores.shape[1]):
            top = scores[t, c] if scores[t, c] > top else top
        for c in range(scores.shape[1]):
            lowered[t, c] = x = scores[t, c] - top
            fits &= (x >= floor) | (x == -np.inf)
        tops[t] = top
    return lowered, tops, fits


@compiled
def _sum_product(
    first: Indices,
    second: Indices,
    kinds: Indices,
    tables: Array,
    turned: Array,
    levels: Array,
    weights: Array,
    beliefs: Array,
    logs: Array,
    counts: Array,
) -> bool:
    """`beliefs` become the marginals, and `logs` add up to each example's log total. `counts` are
    still to be multiplied by the tables. False if it met a number too small to go on with."""
    (n, k) = beliefs.shape
    m = len(first)
    messages = np.empty((m, k))
    is_root = np.ones(n, np.bool_)
    ratio = np.empty(k)
    adjoint = np.empty(k)
    for e in range(m - 1, -1, -1):
        kind = kinds[e]
        parent = first[e]
        child = second[e]
        is_root[child], total, faint = False, 0.0, False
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
            faint |= (beliefs[parent, j] > 0) & (beliefs[parent, j] < _SMALLEST)
        if faint:
            return False
        logs[parent] += np.log(total) + levels[kind]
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
            adjoint[j] = beliefs[child, j] * weights[e]
        for j in range(k):
            for c in range(k):
                counts[kind, j, c] += ratio[j] * adjoint[c]
        for c in range(k):
            total = 0.0
            for j in range(k):
                total += turned[kind, c, j] * ratio[j]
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
    """`beliefs` go from scores to the logarithms of the marginals. Returns each root's log
    total."""
    (n, k) = beliefs.shape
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
