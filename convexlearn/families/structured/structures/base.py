"""The one interface on which every structured loss and solver is written.

An output is a set of numbered *parts*: labels of items, pairs of labels, links, rules. A part adds
up some of the scores z, which are the cells of XW, row by row, and then the *shared* weights, which
belong to no row, such as transitions. It also has its portion of the cost Δ.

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
        """Join triples of rows, columns and values. Within a triple they are broadcast."""
        triples = [np.broadcast_arrays(rows, columns, values) for rows, columns, values in pieces]
        rows, columns, values = (np.concatenate(field) for field in zip(*triples, strict=True))
        return SparseEntries(rows, columns, values.astype(float))

    def matrix(self, height: int, width: int) -> SparseMatrix:
        """Return the entries as a CSR matrix of this shape, with no stored zeros."""
        from scipy import sparse

        matrix = sparse.csr_array((self.values, (self.rows, self.columns)), shape=(height, width))
        matrix.eliminate_zeros()
        return matrix


class StructuredOutputs(NamedTuple):
    """A list of outputs, each given by its parts.

    Output j, of examples[j], has the parts from ends[j] to ends[j + 1]. `shares` is how much of
    each part it has: one, unless it is a mixture or a vertex of a relaxation. The fields' names are
    keys in model files and checkpoints.
    """

    examples: Indices
    ends: Indices
    parts: Indices
    shares: Array

    @staticmethod
    def of(
        examples: Indices, owners: Indices, parts: Indices, shares: Entrywise = 1.0
    ) -> StructuredOutputs:
        """Gather parts into outputs. `owners` gives the position of each part's output."""
        order = np.argsort(owners, kind="stable")
        ends = ends_of(np.bincount(owners, minlength=len(examples)))
        return StructuredOutputs(
            examples, ends, parts[order], (np.ones(len(parts)) * shares)[order]
        )

    @staticmethod
    def joined(pieces: Sequence[StructuredOutputs]) -> StructuredOutputs:
        """Return several lists of outputs as one."""
        examples, _, parts, shares = (np.concatenate(each) for each in zip(*pieces, strict=True))
        ends = ends_of(np.concatenate([np.diff(piece.ends) for piece in pieces]))
        return StructuredOutputs(examples, ends, parts, shares)

    @property
    def owners(self) -> Indices:
        """The position of each part's output."""
        return np.repeat(np.arange(len(self.examples)), np.diff(self.ends))

    def take(self, kept: Indices) -> StructuredOutputs:
        """Return the outputs at these positions."""
        places, ends = runs(self.ends, kept)
        return StructuredOutputs(self.examples[kept], ends, self.parts[places], self.shares[places])

    def totals(self, of_parts: SparseEntries) -> SparseEntries:
        """Return a row for each output: the sum of its parts' rows, weighted by their shares."""
        rows, columns, values = of_parts
        return SparseEntries(self.owners[rows], columns, values * self.shares[rows])


class BestOutputs(NamedTuple):
    """The highest-scoring output of each of some examples."""

    outputs: StructuredOutputs
    # Their scores, with Δ if it was asked for. No output of an exact structure has more.
    values: Array


class Marginals(NamedTuple):
    """What inference gives under the distribution p(y) ∝ exp(score)."""

    # The log partition function, log Σ exp(score), of each example.
    log_totals: Array
    # The derivative of their weighted sum in the scores.
    expected: Array


class StructureSize(NamedTuple):
    """The size of the conic description, and the logarithm of the number of outputs."""

    parts: int
    balances: int
    log_outputs: float


class Structure(ABC):
    """The possible outputs of some examples, with inference over them.

    `truth`, `cost` and the augmented `best` need the examples' true outputs.
    """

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
        """Give example i the rows rows[ends[i]:ends[i + 1]] of the cells, of this `shape`."""
        self.rows = rows
        self.ends = ends
        self.shape = shape
        self.n_shared = n_shared
        self.n_examples = len(ends) - 1
        self.n_cells = shape[0] * shape[1]

    @property
    @abstractmethod
    def truth(self) -> StructuredOutputs:
        """The true output of each example."""

    @abstractmethod
    def best(self, z: Array, examples: Indices, augmented: bool) -> BestOutputs:
        """Return each example's highest-scoring output, with Δ in the score if `augmented`.

        It reads only these examples' cells.
        """

    def marginals(self, z: Array, weight: Array) -> Marginals:
        """Return each example's log total, and the gradient of their weighted sum."""
        raise NotImplementedError(f"{type(self).__name__} has no marginals")

    @abstractmethod
    def usage(self, parts: Indices) -> SparseEntries:
        """Return a row for each part, whose product with z is its score."""

    @abstractmethod
    def cost(self, parts: Indices) -> Array:
        """Return each part's portion of Δ, or −∞ where it is forbidden."""

    @abstractmethod
    def balance(self, parts: Indices) -> SparseEntries:
        """Return each part's row of the polytope's equations, balance′u = supply."""

    @abstractmethod
    def supply(self) -> SparseEntries:
        """Return each example's right-hand side of those equations, as a row."""

    @abstractmethod
    def all_parts(self) -> Indices:
        """Return the numbers of all the parts, in order."""

    @abstractmethod
    def size(self) -> StructureSize:
        """Count the parts, the balance equations and the outputs."""

    @abstractmethod
    def knows(self, parts: Indices) -> Mask:
        """Return which of these numbers are parts."""

    def split(self, z: Array) -> tuple[Array, Array]:
        """Return views of the cells and of the shared weights in z."""
        return z[: self.n_cells].reshape(self.shape), z[self.n_cells :]

    @cached_property
    def true_usage(self) -> SparseMatrix:
        """A row for each example, whose product with z is its true output's score."""
        totals = self.truth.totals(self.usage(self.truth.parts))
        return totals.matrix(self.n_examples, self.n_cells + self.n_shared)

    def admits(self, outputs: StructuredOutputs) -> Mask:
        """Return which of these outputs lie in their example's polytope."""
        return self._meets(outputs, self.balance(outputs.parts), self.supply())

    def _meets(
        self, outputs: StructuredOutputs, balance: SparseEntries, supply: SparseEntries
    ) -> Mask:
        """Return which outputs satisfy these equations, with no negative or forbidden part."""
        count = len(outputs.examples)
        width = int(balance.columns.max(initial=0)) + 1
        width = max(width, int(supply.columns.max()) + 1)
        required = supply.matrix(self.n_examples, width)[outputs.examples].tocoo()
        differences = SparseEntries.of(
            outputs.totals(balance), (required.row, required.col, -required.data)
        )
        residuals = differences.matrix(count, width).tocoo()
        faulty = ~(outputs.shares >= 0) | ~np.isfinite(self.cost(outputs.parts))
        wrong = np.append(
            residuals.row[~(np.abs(residuals.data) <= _ROUNDING)], outputs.owners[faulty]
        )
        return np.bincount(wrong, minlength=count) == 0
