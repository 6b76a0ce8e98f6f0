"""The compiled loops of the comparative functions. Importing this loads numba."""

import math

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled


@compiled
def nested_sums(
    starts: Indices, children: Indices, factors: Array, tops: Array, sums: Array, shares: Array
) -> None:
    """Fill in each inner node of a `LogSums` as sum·exp(top), and each edge's share of its parent.

    The leaves come first in `tops` and `sums`, and are filled in already.
    """
    n_leaves = len(tops) - (len(starts) - 1)
    for inner in range(len(starts) - 1):
        top = tops[children[starts[inner]]]
        for edge in range(starts[inner] + 1, starts[inner + 1]):
            top = max(top, tops[children[edge]])
        total = 0.0
        for edge in range(starts[inner], starts[inner + 1]):
            child = children[edge]
            part = factors[edge] * sums[child]
            if tops[child] != top:
                part *= math.exp(tops[child] - top)
            shares[edge] = part
            total += part
        tops[n_leaves + inner] = top
        sums[n_leaves + inner] = total
        for edge in range(starts[inner], starts[inner + 1]):
            shares[edge] /= total


@compiled
def hand_along(sources: Indices, targets: Indices, shares: Array, values: Array) -> None:
    """Add a share of each source's row of `values` to its target's, edge by edge."""
    width = values.shape[1]
    for edge in range(len(shares)):
        source = sources[edge]
        target = targets[edge]
        share = shares[edge]
        if width == 1:
            values[target, 0] += share * values[source, 0]
            continue
        for column in range(width):
            values[target, column] += share * values[source, column]


@compiled
def sums_below(
    ranks: Indices,
    values: Array,
    firsts: Indices,
    ends: Indices,
    limits: Indices,
    tree: Array,
    out: Array,
) -> None:
    """Add to out[i] the rows of `values` from firsts[i] up to ends[i] with a rank below limits[i].

    Neither `firsts` nor `ends` may fall. `tree` is a Fenwick tree of zeros, with a row for each
    rank and one more. It is cleared between windows that do not overlap, so no rounding is left.
    """
    width = values.shape[1]
    low = 0
    high = 0
    for i in range(len(limits)):
        is_fresh = firsts[i] >= high
        for item in range(low, min(firsts[i], high)):
            node = ranks[item] + 1
            while node < len(tree):
                for column in range(width):
                    rest = tree[node, column] - values[item, column]
                    tree[node, column] = 0.0 if is_fresh else rest
                node += node & -node
        low = firsts[i]
        for item in range(max(low, high), ends[i]):
            node = ranks[item] + 1
            while node < len(tree):
                for column in range(width):
                    tree[node, column] += values[item, column]
                node += node & -node
        high = ends[i]
        node = limits[i]
        while node > 0:
            for column in range(width):
                out[i, column] += tree[node, column]
            node -= node & -node
