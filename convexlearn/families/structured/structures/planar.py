"""Two labels on a planar graph, where only the edges that are cut have a score.

The best cut is exact through perfect matching (Hadlock 1975): cut every edge that gains, and then
pair up the faces that are left with an odd number of cut edges, along the cheapest paths in the
dual graph. The polytope adds, for each triangle of a chordal completion, that an even number of its
sides are cut, which is exact on planar graphs (Barahona and Mahjoub 1986).
"""

from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.families.structured.structures.base import (
    BestOutputs,
    SparseEntries,
    StructuredOutputs,
    StructureSize,
)
from convexlearn.families.structured.structures.graphs import Graphs
from convexlearn.families.structured.structures.pairwise import Batch, Pairwise
from convexlearn.progress import raise_if_abandoned

# The ways to cut a triangle's sides.
_EVEN = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])


def _network(graphs: Graphs) -> Any:
    import networkx

    return networkx.Graph(zip(graphs.first.tolist(), graphs.second.tolist(), strict=True))


def faces_of(graphs: Graphs) -> Indices | None:
    """Return the faces on the two sides of each edge, or None if some graph is not planar."""
    import networkx

    is_planar, embedding = networkx.check_planarity(_network(graphs))
    if not is_planar:
        return None
    face: dict[tuple[int, int], int] = {}
    for number, side in enumerate(embedding.edges()):
        if side not in face:
            around: set[tuple[int, int]] = set()
            embedding.traverse_face(*side, mark_half_edges=around)
            face |= dict.fromkeys(around, number)
    edges = zip(graphs.first.tolist(), graphs.second.tolist(), strict=True)
    return np.array([(face[a, b], face[b, a]) for a, b in edges], np.intp).reshape(-1, 2)


class _Triangles(NamedTuple):
    """The triangles of a chordal completion."""

    # Each one's three edges. Those that the completion adds are numbered after the graphs' own.
    sides: Indices
    examples: Indices
    n_added: int


class PlanarLabelling(Pairwise):
    """Two labels on planar graphs. `faces` must be set from `faces_of`."""

    method = "perfect matching"
    is_costly = True
    faces: Indices

    def _best(self, batch: Batch) -> BestOutputs:
        tables = batch.tables[batch.kinds]
        y = np.zeros(len(batch.unary), np.intp)
        gains = tables[:, 0, 1] - tables[:, 0, 0]
        cut = np.zeros(len(tables), bool)
        for edges in map(slice, batch.edge_ends[:-1], batch.edge_ends[1:]):
            raise_if_abandoned()
            cut[edges] = _best_cut(gains[edges], self.faces[batch.edges[edges]])
        for e in np.flatnonzero(self.graphs.spans[batch.edges]).tolist():
            y[batch.second[e]] = y[batch.first[e]] ^ cut[e]
        return self._scored(batch, y)

    @cached_property
    def _cliques(self) -> list[tuple[int, list[int]]]:
        """Each item with its neighbours when it is eliminated, in order of minimum degree."""
        import heapq

        neighbours = {item: set(others) for item, others in _network(self.graphs).adjacency()}
        heap = sorted((len(others), item) for item, others in neighbours.items())
        cliques = []
        while heap:
            count, item = heapq.heappop(heap)
            if item in neighbours and count == len(neighbours[item]):
                others = neighbours.pop(item)
                cliques.append((item, sorted(others)))
                for other in others:
                    neighbours[other] = (neighbours[other] | others) - {other, item}
                    heapq.heappush(heap, (len(neighbours[other]), other))
        return cliques

    @cached_property
    def _triangles(self) -> _Triangles:
        graphs = self.graphs
        pairs = zip(graphs.first.tolist(), graphs.second.tolist(), strict=True)
        edges = {frozenset(pair): e for e, pair in enumerate(pairs)}
        corners = [(a, *two) for a, others in self._cliques for two in combinations(others, 2)]
        sides = [
            [edges.setdefault(frozenset(pair), len(edges)) for pair in combinations(three, 2)]
            for three in corners
        ]
        examples = graphs.example_of[[three[0] for three in corners]]
        return _Triangles(
            np.array(sides, np.intp).reshape(-1, 3), examples, len(edges) - len(graphs.first)
        )

    @property
    def _first_balance(self) -> int:
        """Where the triangles' equations begin. Each has one for each side, and one for itself."""
        return self.graphs.n_items + 4 * len(self.graphs.first)

    def balance(self, parts: Indices) -> SparseEntries:
        """Return the equations, with those of the triangles.

        The added parts are each triangle's four ways to be cut, and then each added edge's being
        cut.
        """
        sides, _, added = self._triangles
        base = self._first_balance
        m = len(self.graphs.first)
        first_added = self.n_parts + 4 * len(sides)
        ways = np.flatnonzero((parts >= self.n_parts) & (parts < first_added))
        triangle, way = np.divmod(parts[ways] - self.n_parts, 4)
        at, edges, j, k = self.edges_among(parts)
        at = np.append(at[j != k], np.flatnonzero(parts >= first_added))
        edges = np.append(edges[j != k], m + parts[parts >= first_added] - first_added)
        places = base + 4 * np.arange(len(sides))[:, None] + np.arange(3)
        by_edge = SparseEntries.of((sides.ravel(), places.ravel(), -1.0))
        cut = by_edge.matrix(m + added, base + 4 * len(sides))[edges].tocoo()
        return SparseEntries.of(
            super().balance(parts),
            (at[cut.row], cut.col, cut.data),
            (ways, base + 4 * triangle + 3, 1.0),
            *((ways, base + 4 * triangle + side, _EVEN[way, side] * 1.0) for side in range(3)),
        )

    def supply(self) -> SparseEntries:
        examples = self._triangles.examples
        equations = self._first_balance + 4 * np.arange(len(examples)) + 3
        return SparseEntries.of(super().supply(), (examples, equations, 1.0))

    def admits(self, outputs: StructuredOutputs) -> Mask:
        """Return which outputs lie in their polytope. A whole labelling needs no triangles."""
        if (outputs.shares == 1).all() and (outputs.parts < self.n_parts).all():
            return self._meets(outputs, super().balance(outputs.parts), super().supply())
        return super().admits(outputs)

    def _count(self) -> int:
        return self.size().parts

    def size(self) -> StructureSize:
        usual = super().size()
        counts = [len(others) for _, others in self._cliques]
        ways = sum(2 * n * (n - 1) for n in counts)
        added = sum(counts) - len(self.graphs.first)
        return StructureSize(usual.parts + ways + added, usual.balances + ways, usual.log_outputs)


def _best_cut(gains: Array, faces: Indices) -> Mask:
    """Return the edges of the cut with the highest gain in one graph."""
    import rustworkx
    from scipy import sparse
    from scipy.sparse.csgraph import dijkstra

    cut = gains > 0
    faces = np.sort(np.unique(faces, return_inverse=True)[1].reshape(-1, 2))
    odd = np.flatnonzero(np.bincount(faces[cut].ravel()) % 2)
    if not len(odd):
        return cut
    # Of the edges between two faces, only the cheapest can be on a path.
    costliest_first = np.argsort(-np.abs(gains)).tolist()
    between = dict(zip(map(tuple, faces[costliest_first].tolist()), costliest_first, strict=True))
    kept = np.array(list(between.values()))
    size = int(faces.max()) + 1
    lengths = np.abs(gains[kept]) / np.abs(gains).max() + 1e-300
    dual = sparse.csr_matrix((lengths, faces[kept].T), shape=(size, size))
    distances, predecessors = dijkstra(dual, directed=False, indices=odd, return_predecessors=True)
    pairs = np.argwhere(np.triu(np.isfinite(distances[:, odd]), 1))
    network = rustworkx.PyGraph()
    network.add_nodes_from(odd.tolist())
    network.add_edges_from([(a, b, distances[a, odd[b]]) for a, b in pairs.tolist()])
    # It takes whole numbers, of up to 128 bits.
    matched = rustworkx.max_weight_matching(network, True, lambda d: int((size - d) * 2**60))
    for a, b in matched:
        face = int(odd[b])
        while face != odd[a]:
            last = face
            face = int(predecessors[a, face])
            cut[between[min(face, last), max(face, last)]] ^= True
    return cut
