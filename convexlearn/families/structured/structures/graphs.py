"""The graphs of some examples: items joined by edges, which have features."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from convexlearn.arrays import Indices, Mask, SparseMatrix, dense, ends_of


@dataclass(frozen=True, eq=False)
class Graphs:
    """The graphs of some examples, as one.

    Items and edges are numbered example by example, and two items share at most one edge.
    """

    item_ends: Indices
    first: Indices
    second: Indices
    # The edges of a spanning forest. Each runs from parent to child, after the edge to its parent.
    spans: Mask
    # Each edge's row of `forward` and `backward`: its features as it runs, and the other way.
    kinds: Indices
    forward: SparseMatrix
    backward: SparseMatrix

    @property
    def n_items(self) -> int:
        return int(self.item_ends[-1])

    @cached_property
    def example_of(self) -> Indices:
        """The example of each item."""
        return np.repeat(np.arange(len(self.item_ends) - 1), np.diff(self.item_ends))

    @cached_property
    def edge_ends(self) -> Indices:
        return ends_of(np.bincount(self.example_of[self.first], minlength=len(self.item_ends) - 1))

    @cached_property
    def is_root(self) -> Mask:
        return np.bincount(self.second[self.spans], minlength=self.n_items) == 0


def graphs_of(
    item_ends: Indices, first: Indices, second: Indices, features: SparseMatrix
) -> Graphs:
    """Return the graphs of these directed edges, which may be in any order.

    Edges between the same two items are merged.
    """
    from scipy import sparse

    n = int(item_ends[-1])
    width = features.shape[1]
    if (first < second).all() and (np.diff(second) > 0).all():
        kinds, distinct = _distinct_rows(features)
        nothing = sparse.csr_array(distinct.shape)
        return Graphs(item_ends, first, second, np.ones(len(first), bool), kinds, distinct, nothing)
    rank, parent = _breadth_first(n, first, second)
    is_reversed = rank[first] > rank[second]
    early = np.where(is_reversed, second, first)
    late = np.where(is_reversed, first, second)
    example = np.searchsorted(item_ends, late, side="right")
    keys, edge = np.unique(
        np.column_stack([example, rank[late], late, early]), axis=0, return_inverse=True
    )
    stored = features.tocoo()
    places = edge.ravel()[stored.row], stored.col + width * is_reversed[stored.row]
    kinds, both = _distinct_rows(sparse.csr_array((stored.data, places), (len(keys), 2 * width)))
    late, early = keys[:, 2:].T.copy()
    return Graphs(
        item_ends, early, late, parent[late] == early, kinds, both[:, :width], both[:, width:]
    )


def chains_of(item_ends: Indices, first: Indices, second: Indices) -> Graphs:
    """Return the graphs of edges from items to the next, in order, whose one feature is 1."""
    n_edges = len(first)
    kinds = np.zeros(n_edges, np.intp)
    return Graphs(item_ends, first, second, np.ones(n_edges, bool), kinds, *_constant_features())


@cache
def _constant_features() -> tuple[SparseMatrix, SparseMatrix]:
    """Return the `forward` and `backward` of one kind of edge, which has only the constant."""
    from scipy import sparse

    return sparse.csr_array([[1.0]]), sparse.csr_array((1, 1))


def _breadth_first(n: int, first: Indices, second: Indices) -> tuple[Indices, Indices]:
    """Return each item's rank and parent, in a search from each component's first item."""
    from scipy import sparse
    from scipy.sparse import csgraph

    def adjacency(a: Indices, b: Indices) -> SparseMatrix:
        return sparse.csr_matrix((np.ones(len(a)), (a, b)), shape=(n + 1, n + 1))

    component = csgraph.connected_components(adjacency(first, second), directed=False)[1]
    roots = np.unique(component[:n], return_index=True)[1]
    whole = adjacency(np.append(first, np.full(len(roots), n)), np.append(second, roots))
    order, parent = csgraph.breadth_first_order(whole, n, directed=False)
    return np.argsort(order), parent


def _distinct_rows(matrix: SparseMatrix) -> tuple[Indices, SparseMatrix]:
    """Return each row's position among the distinct rows, and those.

    Equal rows are found by a random projection, and then compared.
    """
    if not matrix.shape[0] or not matrix.shape[1]:
        return np.zeros(matrix.shape[0], np.intp), matrix[:1]
    sizes = dense(abs(matrix).max(axis=0)).ravel() + 1e-300
    projections = matrix @ (np.random.default_rng(0).uniform(1, 2, matrix.shape[1]) / sizes)
    _, firsts, kinds = np.unique(projections, return_index=True, return_inverse=True)
    if (matrix[firsts][kinds] != matrix).nnz:
        return np.arange(matrix.shape[0]), matrix
    return kinds, matrix[firsts]
