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

# The product of three numbers of this size is still far from underflow.
SMALLEST_MANTISSA = 1e-90


@dataclass(frozen=True)
class Labels:
    """The labels of a graph's items: the weights that pairs of them take, and what is forbidden."""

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
    """The labellings of some graphs, scored on their items and edges."""

    def __init__(
        self, graphs: Graphs, rows: Indices, labels: Labels, gold: Gold | None = None
    ) -> None:
        """Take each item's row of the cells from `rows`; with switches, each example's."""
        self.graphs = graphs
        self.labels = labels
        self._gold = gold
        self.k = len(labels.slots)
        self.n_slots = int(labels.slots.max()) + 1
        n = graphs.n_items
        self.n_item_parts = n * self.k
        self.n_parts = self.n_item_parts + len(graphs.first) * self.k**2
        if labels.are_switches:
            ends = np.arange(len(rows) + 1)
            shape = (len(rows), n // len(rows))
        else:
            ends = graphs.item_ends
            shape = (len(rows), self.k)
        super().__init__(rows, ends, shape, graphs.forward.shape[1] * self.n_slots)

    @property
    def gold(self) -> Gold:
        assert self._gold is not None
        return self._gold

    @abstractmethod
    def _best(self, batch: Batch) -> BestOutputs:
        """Return the best labelling of each example in the batch."""

    def _marginals(self, batch: Batch, weight: Array) -> tuple[Array, Array, Array]:
        """Return the examples' log totals, the items' marginals, and the edges'.

        Those of the edges are weighted, and added up for each table.
        """
        raise NotImplementedError(f"{type(self).__name__} has no marginals")

    def _tables(self, z: Array) -> Array:
        """Return the k × k table of scores for each kind of edge."""
        graphs = self.graphs
        slots = self.labels.slots
        weights = self.split(z)[1].reshape(graphs.forward.shape[1], self.n_slots)
        weights = np.column_stack([weights, np.zeros(len(weights))])
        tables = (graphs.forward @ weights)[:, slots] + self.labels.pairs
        if graphs.backward.nnz:
            tables += (graphs.backward @ weights)[:, slots.T]
        return np.ascontiguousarray(tables)

    def _batch(self, z: Array, tables: Array, examples: Indices, augmented: bool) -> Batch:
        """Gather these examples' graphs and scores, with Δ added if `augmented`."""
        graphs = self.graphs
        items, item_ends = runs(graphs.item_ends, examples)
        edges, edge_ends = runs(graphs.edge_ends, examples)
        renumbering = np.repeat(item_ends[:-1] - graphs.item_ends[examples], np.diff(edge_ends))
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
        first = graphs.first[edges] + renumbering
        second = graphs.second[edges] + renumbering
        return Batch(
            examples, items, edges, item_ends, edge_ends, first, second, unary, kinds, tables
        )

    def _pair_costs(self, edges: Indices, chosen: Indices) -> Array:
        """Return the Δ of giving these edges the chosen classes of pairs."""
        gold = self.gold
        first = self.graphs.first[edges]
        second = self.graphs.second[edges]
        wrong = gold.pair_classes[gold.labels[first], gold.labels[second]] != chosen
        return wrong * gold.pair_cost * gold.scales[self.graphs.example_of[first]]

    def _chunks(self, examples: Indices) -> list[Indices]:
        """Divide the examples among the threads."""
        work = np.diff(self.graphs.item_ends)[examples].sum() * self.k**2
        return parallel.shares(examples, math.inf if self.is_costly else work)

    def best(self, z: Array, examples: Indices, augmented: bool) -> BestOutputs:
        tables = self._tables(z)
        by_chunk = parallel.each(
            lambda chunk: self._best(self._batch(z, tables, chunk, augmented)),
            self._chunks(examples),
        )
        outputs, values = zip(*by_chunk, strict=True)
        return BestOutputs(StructuredOutputs.joined(outputs), np.concatenate(values))

    def marginals(self, z: Array, weight: Array) -> Marginals:
        tables = self._tables(z)
        graphs = self.graphs
        expected = np.empty(len(z))
        cells, shared = self.split(expected)

        def of_chunk(examples: Indices) -> tuple[Array, Array]:
            batch = self._batch(z, tables, examples, False)
            totals, probabilities, counts = self._marginals(batch, weight[examples])
            if (weight != 1).any():
                probabilities *= weight[graphs.example_of[batch.items], None]
            if self.labels.are_switches:
                expected[batch.items] = probabilities[:, 1]
            else:
                cells[self.rows[batch.items]] = probabilities
            return totals, counts

        totals, counts = zip(
            *parallel.each(of_chunk, self._chunks(np.arange(self.n_examples))), strict=True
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
        """Return the edges' features and slots, for each direction that has any features."""
        both = (self.graphs.forward, self.labels.slots), (self.graphs.backward, self.labels.slots.T)
        return [(features, slots) for features, slots in both if features.nnz]

    def _labelled(self, batch: Batch, y: Indices) -> StructuredOutputs:
        """Return the outputs in which the batch's items have the labels y."""
        positions = np.arange(len(batch.examples))
        k = self.k
        owners = [np.repeat(positions, np.diff(e)) for e in (batch.item_ends, batch.edge_ends)]
        pairs = self.n_item_parts + (batch.edges * k + y[batch.first]) * k + y[batch.second]
        return StructuredOutputs.of(
            batch.examples, np.concatenate(owners), np.append(batch.items * k + y, pairs)
        )

    def _scored(self, batch: Batch, y: Indices) -> BestOutputs:
        """Return the best outputs with their scores, from their labels. `unary` must be intact."""
        on_items = batch.unary[np.arange(len(y)), y]
        values = np.add.reduceat(on_items, batch.item_ends[:-1])
        owners = np.repeat(np.arange(len(values)), np.diff(batch.edge_ends))
        on_edges = batch.tables[batch.kinds, y[batch.first], y[batch.second]]
        return BestOutputs(
            self._labelled(batch, y), values + np.bincount(owners, on_edges, len(values))
        )

    def labels_in(self, outputs: StructuredOutputs) -> Indices:
        """Return each item's label: of a fractional output, the one with the largest share."""
        shares = np.zeros(self.n_item_parts)
        of_items = outputs.parts < self.n_item_parts
        shares[outputs.parts[of_items]] = outputs.shares[of_items]
        return shares.reshape(-1, self.k).argmax(axis=1)

    @cached_property
    def truth(self) -> StructuredOutputs:
        zero = np.zeros(self.n_cells + self.n_shared)
        examples = np.arange(self.n_examples)
        return self._labelled(self._batch(zero, np.zeros(0), examples, False), self.gold.labels)

    def items_among(self, parts: Indices) -> tuple[Indices, Indices, Indices]:
        """Return the positions of the items' parts, with their items and labels."""
        at = np.flatnonzero(parts < self.n_item_parts)
        return at, *np.divmod(parts[at], self.k)

    def edges_among(self, parts: Indices) -> tuple[Indices, Indices, Indices, Indices]:
        """Return the positions of the edges' parts, with their edges and two labels."""
        at = np.flatnonzero((parts >= self.n_item_parts) & (parts < self.n_parts))
        edges, pairs = np.divmod(parts[at] - self.n_item_parts, self.k**2)
        return at, edges, *np.divmod(pairs, self.k)

    def usage(self, parts: Indices) -> SparseEntries:
        at, items, y = self.items_among(parts)
        if self.labels.are_switches:
            pieces = [(at, items, 1.0 * y)]
        else:
            pieces = [(at, self.rows[items] * self.k + y, np.ones(len(at)))]
        at, edges, j, k = self.edges_among(parts)
        for features, slots in self._directions():
            used = np.flatnonzero(slots[j, k] >= 0)
            entries = features[self.graphs.kinds[edges[used]]].tocoo()
            columns = (
                self.n_cells + entries.col * np.intp(self.n_slots) + slots[j, k][used][entries.row]
            )
            pieces.append((at[used][entries.row], columns, entries.data))
        return SparseEntries.of(*pieces)

    def cost(self, parts: Indices) -> Array:
        gold = self.gold
        costs = np.zeros(len(parts))
        at, items, y = self.items_among(parts)
        examples = self.graphs.example_of[items]
        costs[at] = gold.item_costs[gold.labels[items], y] * gold.scales[examples]
        costs[at] += np.where(items == self.graphs.item_ends[examples], self.labels.starts[y], 0.0)
        at, edges, j, k = self.edges_among(parts)
        costs[at] = self.labels.pairs[j, k] + self._pair_costs(edges, gold.pair_classes[j, k])
        return costs

    @cached_property
    def _sides(self) -> tuple[Indices, Indices, Array]:
        """The sides of the edges, first ones and then second ones, listed by item.

        It has where each item's sides begin in the list, the list, and the sign of an item's parts
        at each side.
        """
        graphs = self.graphs
        items = np.append(graphs.first, graphs.second)
        order = np.argsort(items, kind="stable")
        signs = np.append(-np.ones(len(graphs.first)), np.where(graphs.spans, 1.0, -1.0))
        return np.searchsorted(items[order], np.arange(graphs.n_items + 1)), order, signs

    def balance(self, parts: Indices) -> SparseEntries:
        """Return the equations: one for each root, at its item's number, then by side and label."""
        ends, sides, signs = self._sides
        n = self.graphs.n_items
        m = len(self.graphs.first)
        at, items, y = self.items_among(parts)
        places, item_ends = runs(ends, items)
        owners = np.repeat(np.arange(len(at)), np.diff(item_ends))
        roots = self.graphs.is_root[items]
        at_edges, edges, j, k = self.edges_among(parts)
        return SparseEntries.of(
            (at[roots], items[roots], 1.0),
            (at[owners], n + sides[places] * self.k + y[owners], signs[sides[places]]),
            (at_edges, n + edges * self.k + j, 1.0),
            (at_edges, n + (m + edges) * self.k + k, -signs[m + edges]),
        )

    def supply(self) -> SparseEntries:
        roots = np.flatnonzero(self.graphs.is_root)
        return SparseEntries.of((self.graphs.example_of[roots], roots, 1.0))

    def _count(self) -> int:
        """Return the number of parts, with any that a subclass adds."""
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
