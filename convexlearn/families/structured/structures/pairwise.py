"""A label for each item of a graph:  s(y) = Σ items' scores + Σ edges' scores for their two labels.

The parts are (item, label) and then (edge, first label, second label). The polytope is the local
one, in which each edge agrees with both its items. On a forest it is exact, and its multipliers are
the messages of dynamic programming. Subclasses supply the inference.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, Mask, SparseMatrix, runs, total
from convexlearn.families.structured.structures.base import (
    BestOutputs,
    Marginals,
    SparseEntries,
    Structure,
    StructuredOutputs,
    StructureSize,
)
from convexlearn.families.structured.structures.graphs import Graphs


@dataclass(frozen=True)
class Labels:
    # Which of an edge feature's weights each pair of labels takes, or −1.
    slots: Indices
    # Zero, or −∞ where it is forbidden: for the label of an example's first item, and for a pair.
    starts: Array
    pairs: Array
    # Whether each cell is an item of its own, which scores it when its label is one.
    are_switches: bool = False


class Gold(NamedTuple):
    """The true labels, and what it costs to miss them."""

    labels: Indices
    # By true and by chosen label.
    item_costs: Array
    # By true and by chosen pair, as their positions in `pair_classes`: equal ones cost nothing.
    pair_cost: float
    pair_classes: Indices
    # A factor for each example.
    scales: Array


class Batch(NamedTuple):
    """Some examples, with their items and edges numbered from zero, and their scores."""

    examples: Indices
    items: Indices
    edges: Indices
    item_ends: Indices
    edge_ends: Indices
    first: Indices
    second: Indices
    # Inference may overwrite this.
    unary: Array
    # Edge e has tables[kinds[e]].
    kinds: Indices
    tables: Array


class Pairwise(Structure):
    def __init__(
        self, graphs: Graphs, rows: Indices, labels: Labels, gold: Gold | None = None
    ) -> None:
        """`rows` has each item's row of the cells; with switches, each example's."""
        self.graphs = graphs
        self.labels = labels
        self._gold = gold
        self.k = len(labels.slots)
        self.n_slots = int(labels.slots.max()) + 1
        n = graphs.n_items
        self.n_item_parts = n * self.k
        self.n_parts = self.n_item_parts + len(graphs.first) * self.k**2
        ends = np.arange(len(rows) + 1) if labels.are_switches else graphs.item_ends
        shape = len(rows), n // len(rows) if labels.are_switches else self.k
        super().__init__(rows, ends, shape, graphs.forward.shape[1] * self.n_slots)

    @property
    def gold(self) -> Gold:
        assert self._gold is not None
        return self._gold

    @abstractmethod
    def _best(self, batch: Batch) -> BestOutputs: ...

    def _marginals(self, batch: Batch, weight: Array) -> tuple[Array, Array, Array]:
        """Each example's log total, each item's probabilities, and the weighted sum of the edges'
        for each table."""
        raise NotImplementedError(f"{type(self).__name__} has no marginals")

    def _tables(self, z: Array) -> Array:
        graphs = self.graphs
        slots = self.labels.slots
        weights = self.split(z)[1].reshape(graphs.forward.shape[1], self.n_slots)
        weights = np.column_stack([weights, np.zeros(len(weights))])
        tables = (graphs.forward @ weights)[:, slots] + self.labels.pairs
        if graphs.backward.nnz:
            tables += (graphs.backward @ weights)[:, slots.T]
        return np.ascontiguousarray(tables)

    def _batch(self, z: Array, tables: Array, examples: Indices, augmented: bool) -> Batch:
        graphs = self.graphs
        (items, item_ends), (edges, edge_ends) = (
            runs(ends, examples) for ends in (graphs.item_ends, graphs.edge_ends)
        )
        moved = np.repeat(item_ends[:-1] - graphs.item_ends[examples], np.diff(edge_ends))
        if self.labels.are_switches:
            unary = np.column_stack([np.zeros(len(items)), z[items]])
        else:
            unary = self.split(z)[0].take(self.rows[items], axis=0)
        unary[item_ends[:-1]] += self.labels.starts
        kinds = graphs.kinds[edges]
        if augmented:
            scales = self.gold.scales[graphs.example_of[items], None]
            unary += self.gold.item_costs[self.gold.labels[items]] * scales
            if self.gold.pair_cost:
                chosen = self.gold.pair_classes[None]
                tables = tables[kinds] + self._pair_costs(edges[:, None, None], chosen)
                kinds = np.arange(len(edges))
        first = graphs.first[edges] + moved
        second = graphs.second[edges] + moved
        return Batch(
            examples, items, edges, item_ends, edge_ends, first, second, unary, kinds, tables
        )

    def _pair_costs(self, edges: Indices, chosen: Indices) -> Array:
        gold = self.gold
        first = self.graphs.first[edges]
        second = self.graphs.second[edges]
        wrong = gold.pair_classes[gold.labels[first], gold.labels[second]] != chosen
        return wrong * gold.pair_cost * gold.scales[self.graphs.example_of[first]]

    def _shares(self, examples: Indices) -> list[Indices]:
        """One for each thread."""
        work = np.diff(self.graphs.item_ends)[examples].sum() * self.k**2
        return parallel.shares(examples, math.inf if self.is_costly else work)

    def best(self, z: Array, examples: Indices, augmented: bool) -> BestOutputs:
        tables = self._tables(z)
        found = parallel.each(
            lambda some: self._best(self._batch(z, tables, some, augmented)), self._shares(examples)
        )
        outputs, values = zip(*found, strict=True)
        return BestOutputs(StructuredOutputs.joined(outputs), np.concatenate(values))

    def marginals(self, z: Array, weight: Array) -> Marginals:
        tables = self._tables(z)
        graphs = self.graphs
        expected = np.empty(len(z))
        cells, shared = self.split(expected)

        def of_share(examples: Indices) -> tuple[Array, Array]:
            batch = self._batch(z, tables, examples, False)
            totals, chances, counts = self._marginals(batch, weight[examples])
            if (weight != 1).any():
                chances *= weight[graphs.example_of[batch.items], None]
            if self.labels.are_switches:
                expected[batch.items] = chances[:, 1]
            else:
                cells[self.rows[batch.items]] = chances
            return totals, counts

        totals, counts = zip(
            *parallel.each(of_share, self._shares(np.arange(self.n_examples))), strict=True
        )
        by_pair = total(counts).reshape(len(tables), self.k**2)
        shared[:] = 0.0
        for features, slots in self._directions():
            used = np.flatnonzero(slots.ravel() >= 0)
            pooling = SparseEntries.of((used, slots.ravel()[used], 1.0)).matrix(
                self.k**2, self.n_slots
            )
            shared += ((features.T @ by_pair) @ pooling).ravel()
        return Marginals(np.concatenate(totals), expected)

    def _directions(self) -> list[tuple[SparseMatrix, Indices]]:
        both = (self.graphs.forward, self.labels.slots), (self.graphs.backward, self.labels.slots.T)
        return [(features, slots) for features, slots in both if features.nnz]

    def _labelled(self, batch: Batch, y: Indices) -> StructuredOutputs:
        positions = np.arange(len(batch.examples))
        k = self.k
        owners = [np.repeat(positions, np.diff(e)) for e in (batch.item_ends, batch.edge_ends)]
        pairs = self.n_item_parts + (batch.edges * k + y[batch.first]) * k + y[batch.second]
        return StructuredOutputs.of(
            batch.examples, np.concatenate(owners), np.append(batch.items * k + y, pairs)
        )

    def _scored(self, batch: Batch, y: Indices) -> BestOutputs:
        """From labels that are known to be the best. `unary` must be as it came."""
        on_items = batch.unary[np.arange(len(y)), y]
        values = np.add.reduceat(on_items, batch.item_ends[:-1])
        owners = np.repeat(np.arange(len(values)), np.diff(batch.edge_ends))
        on_edges = batch.tables[batch.kinds, y[batch.first], y[batch.second]]
        return BestOutputs(
            self._labelled(batch, y), values + np.bincount(owners, on_edges, len(values))
        )

    def labels_in(self, outputs: StructuredOutputs) -> Indices:
        """Each item's label, or of a fractional output the one with the largest share."""
        shares = np.zeros(self.n_item_parts)
        of_items = outputs.parts < self.n_item_parts
        shares[outputs.parts[of_items]] = outputs.shares[of_items]
        return shares.reshape(-1, self.k).argmax(axis=1)

    @cached_property
    def truth(self) -> StructuredOutputs:
        zero = np.zeros(self.n_cells + self.n_shared)
        examples = np.arange(self.n_examples)
        return self._labelled(self._batch(zero, np.zeros(0), examples, False), self.gold.labels)

    def _items_among(self, parts: Indices) -> tuple[Indices, Indices, Indices]:
        """The positions of such parts, their items and their labels."""
        at = np.flatnonzero(parts < self.n_item_parts)
        return at, *np.divmod(parts[at], self.k)

    def _edges_among(self, parts: Indices) -> tuple[Indices, Indices, Indices, Indices]:
        at = np.flatnonzero((parts >= self.n_item_parts) & (parts < self.n_parts))
        edges, pairs = np.divmod(parts[at] - self.n_item_parts, self.k**2)
        return at, edges, *np.divmod(pairs, self.k)

    def usage(self, parts: Indices) -> SparseEntries:
        at, items, y = self._items_among(parts)
        if self.labels.are_switches:
            pieces = [(at, items, 1.0 * y)]
        else:
            pieces = [(at, self.rows[items] * self.k + y, np.ones(len(at)))]
        at, edges, j, k = self._edges_among(parts)
        for features, slots in self._directions():
            used = np.flatnonzero(slots[j, k] >= 0)
            its = features[self.graphs.kinds[edges[used]]].tocoo()
            columns = self.n_cells + its.col * np.intp(self.n_slots) + slots[j, k][used][its.row]
            pieces.append((at[used][its.row], columns, its.data))
        return SparseEntries.of(*pieces)

    def cost(self, parts: Indices) -> Array:
        gold = self.gold
        costs = np.zeros(len(parts))
        at, items, y = self._items_among(parts)
        examples = self.graphs.example_of[items]
        costs[at] = gold.item_costs[gold.labels[items], y] * gold.scales[examples]
        costs[at] += np.where(items == self.graphs.item_ends[examples], self.labels.starts[y], 0.0)
        at, edges, j, k = self._edges_among(parts)
        costs[at] = self.labels.pairs[j, k] + self._pair_costs(edges, gold.pair_classes[j, k])
        return costs

    @cached_property
    def _sides(self) -> tuple[Indices, Indices, Array]:
        """The ends of edges, the first ones and then the second: where each item's begin in a list
        of them by item, that list, and the sign of an item's parts at each."""
        graphs = self.graphs
        items = np.append(graphs.first, graphs.second)
        order = np.argsort(items, kind="stable")
        signs = np.append(-np.ones(len(graphs.first)), np.where(graphs.spans, 1.0, -1.0))
        return np.searchsorted(items[order], np.arange(graphs.n_items + 1)), order, signs

    def balance(self, parts: Indices) -> SparseEntries:
        """One for each root, at its item's number, and then one for each side and label."""
        (ends, sides, signs) = self._sides
        n = self.graphs.n_items
        m = len(self.graphs.first)
        at, items, y = self._items_among(parts)
        places, item_ends = runs(ends, items)
        each = np.repeat(np.arange(len(at)), np.diff(item_ends))
        roots = self.graphs.is_root[items]
        at_edges, edges, j, k = self._edges_among(parts)
        return SparseEntries.of(
            (at[roots], items[roots], 1.0),
            (at[each], n + sides[places] * self.k + y[each], signs[sides[places]]),
            (at_edges, n + edges * self.k + j, 1.0),
            (at_edges, n + (m + edges) * self.k + k, -signs[m + edges]),
        )

    def supply(self) -> SparseEntries:
        roots = np.flatnonzero(self.graphs.is_root)
        return SparseEntries.of((self.graphs.example_of[roots], roots, 1.0))

    def _count(self) -> int:
        """Of all the parts, with any that a subclass adds."""
        return self.n_parts

    def all_parts(self) -> Indices:
        return np.arange(self._count())

    def knows(self, parts: Indices) -> Mask:
        usual = (parts < self.n_parts).all()
        return (parts >= 0) & (parts < (self.n_parts if usual else self._count()))

    def size(self) -> StructureSize:
        balances = int(self.graphs.is_root.sum()) + 2 * len(self.graphs.first) * self.k
        logs = np.diff(self.graphs.item_ends) * math.log(self.k)
        return StructureSize(self.n_parts, balances, float(np.logaddexp.reduce(logs)))
