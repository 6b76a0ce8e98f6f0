"""Binary trees over a sentence's words, under a grammar.

A phrase scores the cells of its first word, its last, and the word before its split, and shared
weights for its rule, for its length, and for being the root. A phrase of one word has a cell of its
own. Δ counts the phrases that the true tree lacks.

The parts are (span, symbol), then (example, root symbol), then (span, split, rule). A span is
numbered by its first word and its length.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, Mask, runs
from convexlearn.families.structured.structures import cky
from convexlearn.families.structured.structures.base import (
    BestOutputs,
    Marginals,
    SparseEntries,
    Structure,
    StructuredOutputs,
    StructureSize,
)

ROLES = ("first", "last", "split", "alone")
# The shortest phrase of each class of lengths.
LENGTHS = (2, 3, 4, 5, 6, 8, 11, 16, 24)


class Grammar(NamedTuple):
    """Binary rules over numbered symbols."""

    # Rows of (left, right, parent), in order.
    rules: Indices
    # For each symbol, whether it may cover one word, and whether a whole sentence.
    leaves: Mask
    roots: Mask

    @property
    def n_shared(self) -> int:
        return len(self.rules) + (1 + len(LENGTHS)) * len(self.leaves)


class Parses(Structure):
    """The trees that a grammar allows over each of some sentences.

    A tree is rows of (first word, length, symbol, length of the left child, rule). The last two are
    zero for one word, and words are numbered as in `rows`.
    """

    method = "CKY"
    has_marginals = True
    is_costly = True

    def __init__(
        self,
        rows: Indices,
        ends: Indices,
        grammar: Grammar,
        trees: Indices | None = None,
        scales: Array | None = None,
    ) -> None:
        self.grammar = grammar
        self.k = len(grammar.leaves)
        self._trees = trees
        super().__init__(rows, ends, (len(rows), len(ROLES) * self.k), grammar.n_shared)
        self.longest = int(np.diff(ends).max())
        self.n_rules = len(grammar.rules)
        self.example_of = np.repeat(np.arange(self.n_examples), np.diff(ends))
        self._first_root = len(rows) * self.longest * self.k
        self._first_rule = self._first_root + self.n_examples * self.k
        self._scales = np.zeros(self.n_examples) if scales is None else scales
        # The true symbol of each span, or −1.
        self._true = np.full((len(rows), self.longest), -1)
        if trees is not None:
            self._true[trees[:, 0], trees[:, 1] - 1] = trees[:, 2]
        self._length_class = np.searchsorted(LENGTHS, np.arange(self.longest + 1), side="right") - 1

    def _phrase(self, first: Indices, length: Indices, symbol: Indices) -> Indices:
        """Return the numbers of these phrases' parts."""
        return (first * self.longest + length - 1) * self.k + symbol

    def _outputs_of(self, examples: Indices, trees: Indices) -> StructuredOutputs:
        """Return these examples' trees as outputs."""
        first, length, symbol, left, rule = trees.T
        position = np.zeros(self.n_examples, np.intp)
        position[examples] = np.arange(len(examples))
        example = self.example_of[first]
        whole = length == np.diff(self.ends)[example]
        inner = length > 1
        splits = (first * self.longest + length - 1) * self.longest + left
        parts = [
            self._phrase(first, length, symbol),
            (self._first_root + example * self.k + symbol)[whole],
            (self._first_rule + splits * self.n_rules + rule)[inner],
        ]
        owners = position[np.concatenate([example, example[whole], example[inner]])]
        return StructuredOutputs.of(examples, owners, np.concatenate(parts))

    @cached_property
    def truth(self) -> StructuredOutputs:
        assert self._trees is not None
        return self._outputs_of(np.arange(self.n_examples), self._trees)

    def _chart_inputs(self, z: Array, scales: Array) -> cky.ChartInputs:
        cells, shared = self.split(z)
        grammar = self.grammar
        rules, roots, lengths = np.split(shared, [self.n_rules, self.n_rules + self.k])
        by_left = np.searchsorted(grammar.rules[:, 0], np.arange(self.k + 1))
        return cky.ChartInputs(
            self.rows,
            self.ends,
            cells.reshape(len(cells), len(ROLES), self.k),
            grammar.rules,
            by_left,
            rules,
            np.where(grammar.leaves, 0.0, -np.inf),
            np.where(grammar.roots, roots, -np.inf),
            lengths.reshape(-1, self.k),
            self._length_class,
            self._true,
            scales,
        )

    def best_trees(self, z: Array, examples: Indices, augmented: bool) -> tuple[Indices, Array]:
        """Return these sentences' best trees, and their scores.

        A sentence that the grammar cannot cover has no rows, and the score −∞.
        """
        inputs = self._chart_inputs(z, self._scales if augmented else 0 * self._scales)
        by_chunk = parallel.each(
            lambda chunk: cky.best(inputs, chunk), parallel.shares(examples, math.inf)
        )
        trees, values = zip(*by_chunk, strict=True)
        return np.concatenate(trees), np.concatenate(values)

    def best(self, z: Array, examples: Indices, augmented: bool) -> BestOutputs:
        trees, values = self.best_trees(z, examples, augmented)
        return BestOutputs(self._outputs_of(examples, trees), values)

    def marginals(self, z: Array, weight: Array) -> Marginals:
        inputs = self._chart_inputs(z, 0 * self._scales)
        expected = np.zeros(len(z))
        cells = self.split(expected)[0].reshape(inputs.cells.shape)
        chunks = parallel.shares(np.arange(self.n_examples), math.inf)
        by_chunk = parallel.each(lambda chunk: cky.expect(inputs, chunk, weight, cells), chunks)
        totals, counts = zip(*by_chunk, strict=True)
        expected[self.n_cells :] = sum(counts)
        return Marginals(np.concatenate(totals), expected)

    def _phrases(self, parts: Indices) -> tuple[Indices, Indices, Indices, Indices]:
        """Return the phrases' positions among the parts, first words, lengths and symbols."""
        at = np.flatnonzero(parts < self._first_root)
        first, more = np.divmod(parts[at] // self.k, self.longest)
        return at, first, more + 1, parts[at] % self.k

    def _roots(self, parts: Indices) -> tuple[Indices, Indices, Indices]:
        """Return the positions of the roots' parts, with their examples and symbols."""
        at = np.flatnonzero((parts >= self._first_root) & (parts < self._first_rule))
        return at, *np.divmod(parts[at] - self._first_root, self.k)

    def _splits(self, parts: Indices) -> tuple[Indices, Indices, Indices, Indices, Indices]:
        """Return the splits' positions, first words, lengths, left children's lengths and rules."""
        at = np.flatnonzero(parts >= self._first_rule)
        splits, rule = np.divmod(parts[at] - self._first_rule, max(self.n_rules, 1))
        first, more = np.divmod(splits // self.longest, self.longest)
        return at, first, more + 1, splits % self.longest, rule

    def usage(self, parts: Indices) -> SparseEntries:
        def cell(words: Indices, role: str, symbols: Indices) -> Indices:
            return (self.rows[words] * len(ROLES) + ROLES.index(role)) * self.k + symbols

        at, first, length, symbol = self._phrases(parts)
        inner = 1.0 * (length > 1)
        after_rules = self.n_cells + self.n_rules
        classes = 1 + self._length_class[length]
        roots, _, root = self._roots(parts)
        splits, start, _, left, rule = self._splits(parts)
        return SparseEntries.of(
            (at, cell(first, "first", symbol), inner),
            (at, cell(first + length - 1, "last", symbol), inner),
            (at, cell(first, "alone", symbol), 1 - inner),
            (at, after_rules + classes * self.k + symbol, inner),
            (roots, after_rules + root, 1.0),
            (splits, cell(start + left - 1, "split", self.grammar.rules[rule, 2]), 1.0),
            (splits, self.n_cells + rule, 1.0),
        )

    def cost(self, parts: Indices) -> Array:
        at, first, length, symbol = self._phrases(parts)
        costs = np.zeros(len(parts))
        costs[at] = (self._true[first, length - 1] != symbol) * self._scales[self.example_of[first]]
        costs[at[(length == 1) & ~self.grammar.leaves[symbol]]] = -np.inf
        at, _, root = self._roots(parts)
        costs[at[~self.grammar.roots[root]]] = -np.inf
        return costs

    def balance(self, parts: Indices) -> SparseEntries:
        """Return the equations: one for each phrase, its being split, and each example."""
        at, _, length, _ = self._phrases(parts)
        roots, example, root = self._roots(parts)
        splits, first, whole, left, rule = self._splits(parts)
        a, b, parent = self.grammar.rules[rule].T
        n = self._first_root
        return SparseEntries.of(
            (at, parts[at], 1.0),
            (at[length > 1], n + parts[at[length > 1]], -1.0),
            (roots, 2 * n + example, 1.0),
            (roots, self._phrase(self.ends[example], np.diff(self.ends)[example], root), -1.0),
            (splits, n + self._phrase(first, whole, parent), 1.0),
            (splits, self._phrase(first, left, a), -1.0),
            (splits, self._phrase(first + left, whole - left, b), -1.0),
        )

    def supply(self) -> SparseEntries:
        examples = np.arange(self.n_examples)
        return SparseEntries.of((examples, 2 * self._first_root + examples, 1.0))

    def _fits(self, first: Indices, length: Indices) -> Mask:
        """Return which of these spans lie within one sentence."""
        inside = np.clip(first, 0, len(self.rows) - 1)
        return (first == inside) & (first + length <= self.ends[self.example_of[inside] + 1])

    def knows(self, parts: Indices) -> Mask:
        known = np.ones(len(parts), bool)
        at, first, length, _ = self._phrases(parts)
        known[at] = self._fits(first, length)
        at, first, length, left, _ = self._splits(parts)
        known[at] = self._fits(first, length) & (left > 0) & (left < length) & (self.n_rules > 0)
        return known

    def all_parts(self) -> Indices:
        spans = np.arange(len(self.rows) * self.longest)
        spans = spans[self._fits(spans // self.longest, spans % self.longest + 1)]
        counts = spans % self.longest
        lefts = (
            runs(np.column_stack([0 * counts, counts]).ravel(), 2 * np.arange(len(spans)))[0] + 1
        )
        splits = np.repeat(spans, counts) * self.longest + lefts
        phrases = (spans[:, None] * self.k + np.arange(self.k)).ravel()
        rules = (
            self._first_rule + (splits[:, None] * self.n_rules + np.arange(self.n_rules)).ravel()
        )
        return np.concatenate([phrases, np.arange(self._first_root, self._first_rule), rules])

    def size(self) -> StructureSize:
        n = np.diff(self.ends)
        spans = int((n * (n + 1) // 2).sum())
        splits = int(((n**3 - n) // 6).sum())
        # With scores of zero the totals count trees. One sentence of each length is enough.
        _, examples, repeats = np.unique(n, return_index=True, return_counts=True)
        inputs = self._chart_inputs(np.zeros(self.n_cells + self.n_shared), 0 * self._scales)
        logs = cky.expect(inputs, examples, 0 * self._scales, np.zeros(inputs.cells.shape))[0]
        return StructureSize(
            (spans + self.n_examples) * self.k + splits * self.n_rules,
            (2 * spans - len(self.rows)) * self.k + self.n_examples,
            float(np.logaddexp.reduce(logs + np.log(repeats))),
        )
