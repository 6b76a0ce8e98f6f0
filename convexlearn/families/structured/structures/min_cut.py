"""Two labels whose edges reward agreement.

The best labelling is a minimum cut (Kolmogorov and Zabih 2004), found by Dinic's method, and the
local polytope is exact.
"""

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.compiled import compiled
from convexlearn.families.structured.structures.base import BestOutputs
from convexlearn.families.structured.structures.pairwise import Batch, Pairwise


class MinCutLabelling(Pairwise):
    """Two labels with submodular scores on the edges."""

    method = "minimum cuts"

    def _best(self, batch: Batch) -> BestOutputs:
        n = len(batch.unary)
        a, b, c, d = batch.tables[batch.kinds].reshape(-1, 4).T
        # An edge scores a + (d − b)·y₁ + (b − a)·y₂, less (a + d − b − c) where y₁ = 1 and y₂ = 0.
        gains = batch.unary[:, 1] - batch.unary[:, 0]
        gains += np.bincount(batch.first, d - b, n) + np.bincount(batch.second, b - a, n)
        tails = np.append(batch.first, batch.second)
        capacity = np.maximum(a + d - b - c, 0.0)
        arcs = np.argsort(tails, kind="stable")
        heads = np.append(batch.second, batch.first)[arcs]
        reverse = np.argsort(arcs)[(arcs + len(capacity)) % max(len(arcs), 1)]
        ends = np.searchsorted(tails[arcs], np.arange(n + 1))
        ones = _source_side(ends, heads, reverse, np.append(capacity, 0 * capacity)[arcs], gains)
        return self._scored(batch, ones.astype(np.intp))


@compiled
def _source_side(
    ends: Indices, heads: Indices, reverse: Indices, capacity: Array, gains: Array
) -> Mask:
    """Return the items on the source's side of a minimum cut.

    Flow goes from the items with a gain to those with a loss, until no path has any residual
    capacity. `reverse` has the opposite of each arc.
    """
    n = len(gains)
    level = np.empty(n, np.intp)
    queue = np.empty(n, np.intp)
    path = np.empty(n, np.intp)
    while True:
        size = 0
        reached = False
        for t in range(n):
            level[t] = 0 if gains[t] > 0 else -1
            if gains[t] > 0:
                queue[size] = t
                size += 1
        sources = size
        for position in range(n):
            if position == size:
                break
            t = queue[position]
            reached |= gains[t] < 0
            for arc in range(ends[t], ends[t + 1]):
                if capacity[arc] > 0 and level[heads[arc]] < 0:
                    level[heads[arc]] = level[t] + 1
                    queue[size] = heads[arc]
                    size += 1
        if not reached:
            return level >= 0
        next_arc = ends[:-1].copy()
        for source in queue[:sources]:
            t = source
            depth = 0
            while gains[source] > 0:
                if gains[t] < 0:
                    flow = min(gains[source], -gains[t])
                    for arc in path[:depth]:
                        flow = min(flow, capacity[arc])
                    for arc in path[:depth]:
                        capacity[arc] -= flow
                        capacity[reverse[arc]] += flow
                    gains[source] -= flow
                    gains[t] += flow
                    t = source
                    depth = 0
                elif next_arc[t] < ends[t + 1]:
                    arc = next_arc[t]
                    if capacity[arc] > 0 and level[heads[arc]] == level[t] + 1:
                        path[depth] = arc
                        depth += 1
                        t = heads[arc]
                    else:
                        next_arc[t] += 1
                elif depth == 0:
                    break
                else:
                    depth -= 1
                    t = heads[reverse[path[depth]]]
                    next_arc[t] += 1
