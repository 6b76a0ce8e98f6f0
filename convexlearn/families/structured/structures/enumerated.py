"""Small graphs with loops, whose labellings are all tried.

Each whole labelling is a part too, which calls for its items' and its edges' parts.
"""

from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Indices, ends_of, runs
from convexlearn.compiled import compiled
from convexlearn.families.structured.structures.base import (
    BestOutputs,
    SparseEntries,
    StructuredOutputs,
    StructureSize,
)
from convexlearn.families.structured.structures.pairwise import Batch, Pairwise

MOST_LABELLINGS = 4096


class EnumeratedLabelling(Pairwise):
    """Labels on graphs that are small enough to score every labelling."""

    method = "enumeration"
    has_marginals = True

    @cached_property
    def _labelling_ends(self) -> Indices:
        """Where the part numbers of each example's labellings begin."""
        return self.n_parts + ends_of(self.k ** np.diff(self.graphs.item_ends))

    def _enumerate(self, batch: Batch, weight: Array) -> tuple[Indices, Array, Array, Array]:
        ends = (batch.item_ends, batch.edge_ends)
        edges = (batch.first, batch.second, batch.kinds)
        return _try_all(*ends, *edges, batch.tables, batch.unary, weight)

    def _best(self, batch: Batch) -> BestOutputs:
        return self._scored(batch, self._enumerate(batch, np.zeros(0))[0])

    def _marginals(self, batch: Batch, weight: Array) -> tuple[Array, Array, Array]:
        return self._enumerate(batch, weight)[1:]

    def _labelled(self, batch: Batch, y: Indices) -> StructuredOutputs:
        usual = super()._labelled(batch, y)
        starts = batch.item_ends[:-1]
        places = np.arange(len(y)) - np.repeat(starts, np.diff(batch.item_ends))
        labellings = self._labelling_ends[batch.examples] + np.add.reduceat(
            y * self.k**places, starts
        )
        owners = np.append(usual.owners, np.arange(len(labellings)))
        return StructuredOutputs.of(batch.examples, owners, np.append(usual.parts, labellings))

    def balance(self, parts: Indices) -> SparseEntries:
        """Return the equations: one for each usual part, and then one for each example."""
        graphs = self.graphs
        k = self.k
        usual = np.flatnonzero(parts < self.n_parts)
        at = np.flatnonzero(parts >= self.n_parts)
        examples = np.searchsorted(self._labelling_ends, parts[at], side="right") - 1
        numbers = parts[at] - self._labelling_ends[examples]

        def members(ends: Indices) -> tuple[Indices, Indices]:
            positions, member_ends = runs(ends, examples)
            return positions, np.repeat(np.arange(len(at)), np.diff(member_ends))

        def label(items: Indices, labelling: Indices) -> Indices:
            return numbers[labelling] // k ** (items - graphs.item_ends[examples[labelling]]) % k

        items, item_owners = members(graphs.item_ends)
        edges, edge_owners = members(graphs.edge_ends)
        first_labels = label(graphs.first[edges], edge_owners)
        second_labels = label(graphs.second[edges], edge_owners)
        pairs = (edges * k + first_labels) * k + second_labels
        return SparseEntries.of(
            (usual, parts[usual], 1.0),
            (at, self.n_parts + examples, 1.0),
            (at[item_owners], items * k + label(items, item_owners), -1.0),
            (at[edge_owners], self.n_item_parts + pairs, -1.0),
        )

    def supply(self) -> SparseEntries:
        examples = np.arange(self.n_examples)
        return SparseEntries.of((examples, self.n_parts + examples, 1.0))

    def _count(self) -> int:
        return int(self._labelling_ends[-1])

    def size(self) -> StructureSize:
        return StructureSize(
            self._count(), self.n_parts + self.n_examples, super().size().log_outputs
        )


@compiled
def _try_all(
    item_ends: Indices,
    edge_ends: Indices,
    first: Indices,
    second: Indices,
    kinds: Indices,
    tables: Array,
    unary: Array,
    weight: Array,
) -> tuple[Indices, Array, Array, Array]:
    """Return the best labels, and if there are weights what `Pairwise._marginals` returns.

    The first sweep over an example's labellings scores them, and the second adds up the marginals.
    """
    k = unary.shape[1]
    y = np.zeros(len(unary), np.intp)
    best = np.zeros(len(unary), np.intp)
    totals = np.zeros(len(weight))
    probabilities = np.zeros(unary.shape)
    counts = np.zeros(tables.shape)
    for i in range(len(item_ends) - 1):
        start = item_ends[i]
        end = item_ends[i + 1]
        scores = np.zeros(k ** (end - start))
        top = -np.inf
        for sweep in range(2 if len(weight) else 1):
            for number in range(len(scores)):
                if sweep == 0:
                    for t in range(start, end):
                        scores[number] += unary[t, y[t]]
                    for e in range(edge_ends[i], edge_ends[i + 1]):
                        scores[number] += tables[kinds[e], y[first[e]], y[second[e]]]
                    if scores[number] > top:
                        top = scores[number]
                        for t in range(start, end):
                            best[t] = y[t]
                else:
                    probability = np.exp(scores[number] - totals[i])
                    for t in range(start, end):
                        probabilities[t, y[t]] += probability
                    for e in range(edge_ends[i], edge_ends[i + 1]):
                        counts[kinds[e], y[first[e]], y[second[e]]] += weight[i] * probability
                for t in range(start, end):
                    y[t] = (y[t] + 1) % k
                    if y[t]:
                        break
            if len(weight) and sweep == 0:
                totals[i] = top + np.log(np.exp(scores - top).sum())
    return best, totals, probabilities, counts
