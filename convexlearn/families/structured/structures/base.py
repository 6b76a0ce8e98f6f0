"""The one interface on which every structured loss and solver is written.

An output is a set of numbered *parts*: labels of items, pairs of labels, links, rules. A part adds
up some of the scores z, which are the cells of XW, row by row, and then the weights that no row has
to itself, such as transitions. It also has its share of the cost Δ.

As vectors u over the parts, an example's outputs lie in a polytope {u ≥ 0, balance′u = supply}, of
which they are the vertices unless it is a relaxation. That is the conic description, and also how
the certificate checks an output without trusting the oracle that found it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask, SparseMatrix, ends_of, runs

_ROUNDING = 1e-12


class SparseEntries(NamedTuple):
    """A sparse matrix, in which entries at one place add up."""

    rows: Indices
    columns: Indices
    values: Array

    @staticmethod
    def of(*pieces: tuple[Indices, Indices | int, Any]) -> SparseEntries:
        each = [np.broadcast_arrays(rows, columns, values) for rows, columns, values in pieces]
        rows, columns, values = (np.concatenate(column) for column in zip(*each, strict=True))
        return SparseEntries(rows, columns, values.astype(float))

    def matrix(self, height: int, width: int) -> SparseMatrix:
        from scipy import sparse

        found = sparse.csr_array((self.values, (self.rows, self.columns)), shape=(height, width))
        found.eliminate_zeros()
        return found


class StructuredOutputs(NamedTuple):
    """Output j, of examples[j], has the parts from ends[j] to ends[j + 1]. Their shares are one,
    unless it is a mixture or a vertex of a relaxation."""

    examples: Indices
    ends: Indices
    parts: Indices
    shares: Array

    @staticmethod
    def of(
        examples: Indices, owners: Indices, parts: Indices, shares: Entrywise = 1.0
    ) -> StructuredOutputs:
        """`owners` gives the position of each part's output."""
        order = np.argsort(owners, kind="stable")
        ends = ends_of(np.bincount(owners, minlength=len(examples)))
        return StructuredOutputs(
            examples, ends, parts[order], (np.ones(len(parts)) * shares)[order]
        )

    @staticmethod
    def joined(pieces: Sequence[StructuredOutputs]) -> StructuredOutputs:
        examples, _, parts, shares = (np.concatenate(each) for each in zip(*pieces, strict=True))
        ends = ends_of(np.concatenate([np.diff(piece.ends) for piece in pieces]))
        return StructuredOutputs(examples, ends, parts, shares)

    @property
    def owners(self) -> Indices:
        return np.repeat(np.arange(len(self.examples)), np.diff(self.ends))

    def take(self, kept: Indices) -> StructuredOutputs:
        places, ends = runs(self.ends, kept)
        return StructuredOutputs(self.examples[kept], ends, self.parts[places], self.shares[places])

    def totals(self, of_parts: SparseEntries) -> SparseEntries:
        """A row for each output, from a row for each of its parts."""
        rows, columns, values = of_parts
        return SparseEntries(self.owners[rows], columns, values * self.shares[rows])


class BestOutputs(NamedTuple):
    outputs: StructuredOutputs
    # Their scores, with Δ if it was asked for. No output of an exact structure has more.
    values: Array


class Marginals(NamedTuple):
    # log Σ exp(score), for each example.
    log_totals: Array
    # The derivative of their weighted sum in the scores.
    expected: Array


class StructureSize(NamedTuple):
    """Of the conic description, and of the program with every output written out."""

    parts: int
    balances: int
    log_outputs: float


class Structure(ABC):
    """Some examples. `truth`, `cost` and the augmented `best` need their true outputs."""

    # Its algorithm, in words.
    method: str
    # What qualifies a certificate on it.
    caveat: str | None = None
    # Whether no output scores more than `best` says.
    is_exact = True
    # Whether it has `marginals`. Each part then has one positive entry in its balance, as the rules
    # of a dynamic program do.
    has_marginals = False
    # Whether it has the polytope.
    has_program = True
    # Whether `best` takes much longer than scoring a few outputs that are known.
    is_costly = False
    # Whether it needs its shared weights to be nonnegative.
    is_associative = False

    def __init__(self, rows: Indices, ends: Indices, shape: tuple[int, int], n_shared: int) -> None:
        """Example i has rows[ends[i]:ends[i + 1]] of the cells, which have this `shape`."""
        self.rows = rows
        self.ends = ends
        self.shape = shape
        self.n_shared = n_shared
        self.n_examples = len(ends) - 1
        self.n_cells = shape[0] * shape[1]

    @property
    @abstractmethod
    def truth(self) -> StructuredOutputs: ...

    @abstractmethod
    def best(self, z: Array, examples: Indices, augmented: bool) -> BestOutputs:
        """The highest-scoring output of each. It reads only these examples' cells."""

    def marginals(self, z: Array, weight: Array) -> Marginals:
        raise NotImplementedError(f"{type(self).__name__} has no marginals")

    @abstractmethod
    def usage(self, parts: Indices) -> SparseEntries:
        """A row for each part, whose product with z is its score."""

    @abstractmethod
    def cost(self, parts: Indices) -> Array:
        """Each part's share of Δ, or −∞ where it is forbidden."""

    @abstractmethod
    def balance(self, parts: Indices) -> SparseEntries:
        """A row for each part."""

    @abstractmethod
    def supply(self) -> SparseEntries:
        """A row for each example."""

    @abstractmethod
    def all_parts(self) -> Indices:
        """In order."""

    @abstractmethod
    def size(self) -> StructureSize: ...

    @abstractmethod
    def knows(self, parts: Indices) -> Mask:
        """Which of these numbers are parts."""

    def split(self, z: Array) -> tuple[Array, Array]:
        """Views of the cells and of the shared weights."""
        return z[: self.n_cells].reshape(self.shape), z[self.n_cells :]

    @cached_property
    def true_usage(self) -> SparseMatrix:
        totals = self.truth.totals(self.usage(self.truth.parts))
        return totals.matrix(self.n_examples, self.n_cells + self.n_shared)

    def admits(self, outputs: StructuredOutputs) -> Mask:
        """Which of these lie in their example's polytope."""
        return self._meets(outputs, self.balance(outputs.parts), self.supply())

    def _meets(
        self, outputs: StructuredOutputs, balance: SparseEntries, supply: SparseEntries
    ) -> Mask:
        count = len(outputs.examples)
        width = int(balance.columns.max(initial=0)) + 1
        width = max(width, int(supply.columns.max()) + 1)
        wanted = supply.matrix(self.n_examples, width)[outputs.examples].tocoo()
        missed = SparseEntries.of(outputs.totals(balance), (wanted.row, wanted.col, -wanted.data))
        found = missed.matrix(count, width).tocoo()
        faulty = ~(outputs.shares >= 0) | ~np.isfinite(self.cost(outputs.parts))
        wrong = np.append(found.row[~(np.abs(found.data) <= _ROUNDING)], outputs.owners[faulty])
        return np.bincount(wrong, minlength=count) == 0
