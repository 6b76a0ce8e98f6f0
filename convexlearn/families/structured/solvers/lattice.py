"""The local marginals of labelled forests, over a working set of labels for each item.

An item has a *block* of marginals, with a row for each label that its parent may have and a column
for each of its own. A root's block has one row. An item with one label makes its children
independent of all above them, so the forest falls into *segments* that can be improved alone.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, ends_of
from convexlearn.compiled import compiled
from convexlearn.families.structured.structures.base import StructuredOutputs
from convexlearn.families.structured.structures.forest import ForestLabelling


class Forest(NamedTuple):
    """The items of all the examples, each with the edge from its parent."""

    # Every item comes after its parent in this.
    order: Indices
    # Both are −1 at a root.
    parents: Indices
    edges: Indices
    examples: Indices

    @staticmethod
    def of(structure: ForestLabelling) -> "Forest":
        graphs = structure.graphs
        parents = np.full(graphs.n_items, -1)
        parents[graphs.second] = graphs.first
        edges = np.full(graphs.n_items, -1)
        edges[graphs.second] = np.arange(len(graphs.second))
        order = np.append(np.flatnonzero(parents < 0), graphs.second)
        return Forest(order, parents, edges, graphs.example_of)


class LocalMarginals(NamedTuple):
    """A list of marginals, each of an item's label together with its parent's."""

    items: Indices
    # A root's parent counts as having the label zero.
    parent_labels: Indices
    labels: Indices
    shares: Array

    def in_use(self) -> "LocalMarginals":
        """Return those that are not zero."""
        used = np.flatnonzero(self.shares)
        return LocalMarginals(
            self.items[used], self.parent_labels[used], self.labels[used], self.shares[used]
        )


class Lattice(NamedTuple):
    """The working set as *nodes*: the items, numbered segment by segment and parents first."""

    segment_ends: Indices
    items: Indices
    # Each node's parent, or −1 where a segment begins.
    parents: Indices
    # The labels of node v are labels[label_ends[v]:label_ends[v + 1]].
    label_ends: Indices
    labels: Indices
    # The entries of its block, row by row, are block_ends[v]:block_ends[v + 1] of the rest.
    block_ends: Indices
    parent_labels: Indices
    own_labels: Indices
    shares: Array

    def marginals(self) -> LocalMarginals:
        """Return all the blocks' entries as a list."""
        items = np.repeat(self.items, np.diff(self.block_ends))
        return LocalMarginals(items, self.parent_labels, self.own_labels, self.shares)


def lattice_over(
    forest: Forest, allowed: Mask, marginals: LocalMarginals, random: np.random.Generator
) -> Lattice:
    """Return the lattice of the labels that are `allowed` at each item, holding these marginals.

    The segments that have a choice come first, in a random order.
    """
    counts = np.count_nonzero(allowed, axis=1)
    heads = _heads(forest, counts)
    keys = random.permutation(len(counts)) + len(counts) * (counts == 1)
    items = _grouped(forest.order, keys[heads])
    starts = np.flatnonzero(heads[items] == items)
    n_open = np.count_nonzero(counts[items[starts]] > 1)
    return _filled(forest, allowed, items, np.append(starts, len(items))[: n_open + 1], marginals)


@compiled
def _heads(forest: Forest, counts: Indices) -> Indices:
    """Return the first item of each item's segment."""
    heads = np.empty(len(counts), np.intp)
    for item in forest.order:
        parent = forest.parents[item]
        heads[item] = heads[parent] if parent >= 0 and counts[parent] > 1 else item
    return heads


@compiled
def _grouped(order: Indices, keys: Indices) -> Indices:
    """Return the items sorted by keys below twice their number, and then as in `order`."""
    places = np.zeros(2 * len(order) + 1, np.intp)
    for key in keys:
        places[key + 1] += 1
    for key in range(1, len(places)):
        places[key] += places[key - 1]
    items = np.empty(len(order), np.intp)
    for item in order:
        items[places[keys[item]]] = item
        places[keys[item]] += 1
    return items


def _filled(
    forest: Forest, allowed: Mask, items: Indices, segment_ends: Indices, marginals: LocalMarginals
) -> Lattice:
    """Return the lattice whose nodes are these items."""
    nodes = np.empty(len(items), np.intp)
    nodes[items] = np.arange(len(items))
    owners, labels = np.divmod(np.flatnonzero(allowed[items]), allowed.shape[1])
    counts = np.bincount(owners)
    parents = np.where(forest.parents[items] < 0, -1, nodes[forest.parents[items]])
    heights = np.where(parents < 0, 1, counts[parents])
    block_ends = ends_of(heights * counts)
    lattice = Lattice(
        segment_ends,
        items,
        parents,
        ends_of(counts),
        labels,
        block_ends,
        np.zeros(block_ends[-1], np.intp),
        np.zeros(block_ends[-1], np.intp),
        np.zeros(block_ends[-1]),
    )
    _fill_blocks(lattice, nodes, marginals)
    return lattice._replace(parents=np.where(heights > 1, parents, -1))


@compiled
def _fill_blocks(lattice: Lattice, nodes: Indices, marginals: LocalMarginals) -> None:
    """Give each entry its two labels, and add the marginals to their entries."""
    ends = lattice.label_ends
    for node in range(len(nodes)):
        parent = lattice.parents[node]
        size = ends[node + 1] - ends[node]
        for place in range(lattice.block_ends[node + 1] - lattice.block_ends[node]):
            entry = lattice.block_ends[node] + place
            lattice.own_labels[entry] = lattice.labels[ends[node] + place % size]
            if parent >= 0:
                lattice.parent_labels[entry] = lattice.labels[ends[parent] + place // size]
    for j in range(len(marginals.items)):
        node = nodes[marginals.items[j]]
        size = ends[node + 1] - ends[node]
        entry = lattice.block_ends[node]
        while lattice.parent_labels[entry] != marginals.parent_labels[j]:
            entry += size
        while lattice.own_labels[entry] != marginals.labels[j]:
            entry += 1
        lattice.shares[entry] += marginals.shares[j]


def marginals_of(
    structure: ForestLabelling, forest: Forest, outputs: StructuredOutputs, fractions: Array
) -> LocalMarginals:
    """Return the marginals of a mixture that has these fractions of the outputs."""
    shares = outputs.shares * fractions[outputs.owners]
    at, items, labels = structure.items_among(outputs.parts)
    roots = forest.parents[items] < 0
    on_edges, edges, firsts, seconds = structure.edges_among(outputs.parts)
    return LocalMarginals(
        np.append(items[roots], structure.graphs.second[edges]),
        np.append(0 * items[roots], firsts),
        np.append(labels[roots], seconds),
        np.append(shares[at[roots]], shares[on_edges]),
    )


def less_the_truth(
    structure: ForestLabelling, forest: Forest, lattice: Lattice
) -> tuple[Lattice, Array]:
    """Take as much of each true output out of the marginals as they hold.

    Return what is left, and its total for each example.
    """
    items, parent_labels, labels, shares = lattice.marginals()
    gold = structure.gold.labels
    of_parents = np.where(forest.parents < 0, 0, gold[forest.parents])
    true = np.flatnonzero((labels == gold[items]) & (parent_labels == of_parents[items]))
    on_truth = np.bincount(items[true], shares[true], len(gold))
    held = np.minimum.reduceat(on_truth, structure.graphs.item_ends[:-1])
    shares = shares.copy()
    shares[true] -= held[forest.examples[items[true]]]
    return lattice._replace(shares=shares), 1 - held


def outputs_of(
    structure: ForestLabelling, forest: Forest, lattice: Lattice, count: int
) -> StructuredOutputs:
    """Return `count` fractional outputs for each example, whose mean is as in the lattice."""
    k = structure.k
    lattice = lattice._replace(shares=_without_dead_ends(lattice))
    slices, (items, parent_labels, labels, portions) = _sliced(lattice, count)
    owners = forest.examples[items] * count + slices
    keys, key_of = np.unique((items * k + labels) * count + slices, return_inverse=True)
    of_items = keys // count
    has_edge = forest.edges[items] >= 0
    of_edges = structure.n_item_parts + (forest.edges[items] * k + parent_labels) * k + labels
    return StructuredOutputs.of(
        np.repeat(np.arange(structure.n_examples), count),
        np.append(forest.examples[of_items // k] * count + keys % count, owners[has_edge]),
        np.append(of_items, of_edges[has_edge]),
        np.append(np.bincount(key_of, portions), portions[has_edge]),
    )


@compiled
def _without_dead_ends(lattice: Lattice) -> Array:
    """Return the shares, less those that rounding has left on labels with nothing below them."""
    ends = lattice.label_ends
    shares = lattice.shares.copy()
    is_dead = np.zeros(len(lattice.labels), np.bool_)
    for node in range(len(lattice.items) - 1, -1, -1):
        size = ends[node + 1] - ends[node]
        for row in range((lattice.block_ends[node + 1] - lattice.block_ends[node]) // size):
            first = lattice.block_ends[node] + row * size
            total = 0.0
            for column in range(size):
                shares[first + column] *= not is_dead[ends[node] + column]
                total += shares[first + column]
            if total == 0 and lattice.parents[node] >= 0:
                is_dead[ends[lattice.parents[node]] + row] = True
    return shares


@compiled
def _sliced(lattice: Lattice, count: int) -> tuple[Indices, LocalMarginals]:
    """Return the marginals of `count` slices of the distribution, and the slice of each.

    From the roots down, each row of a block is scaled to its parent's share, which removes the
    steps' rounding errors. It is then dealt out to the slices in turn, so that they differ.
    """
    ends = lattice.label_ends
    shares = lattice.shares
    most = count * len(shares)
    slices = np.empty(most, np.intp)
    found = LocalMarginals(
        np.empty(most, np.intp), np.empty(most, np.intp), np.empty(most, np.intp), np.empty(most)
    )
    held = np.zeros((len(lattice.labels), count))
    whole = np.ones(count)
    n_found = 0
    for node, item in enumerate(lattice.items):
        parent = lattice.parents[node]
        size = ends[node + 1] - ends[node]
        for row in range((lattice.block_ends[node + 1] - lattice.block_ends[node]) // size):
            wanted = whole if parent < 0 else held[ends[parent] + row]
            first = lattice.block_ends[node] + row * size
            total = 0.0
            last = -1
            for column in range(size):
                total += shares[first + column]
                last = column if shares[first + column] > 0 else last
            if last < 0:
                continue
            scale = 0.0
            for piece in range(count):
                scale += wanted[piece] / total
            column = 0
            left = scale * shares[first]
            for piece in range(count):
                missing = wanted[piece]
                while missing > 0:
                    portion = missing if column == last else min(missing, left)
                    if portion > 0:
                        slices[n_found] = piece
                        found.items[n_found] = item
                        found.parent_labels[n_found] = lattice.parent_labels[first + column]
                        found.labels[n_found] = lattice.own_labels[first + column]
                        found.shares[n_found] = portion
                        held[ends[node] + column, piece] += portion
                        n_found += 1
                    missing -= portion
                    left -= portion
                    if missing > 0:
                        column += 1
                        left = scale * shares[first + column]
    return slices[:n_found], LocalMarginals(
        found.items[:n_found],
        found.parent_labels[:n_found],
        found.labels[:n_found],
        found.shares[:n_found],
    )
