"""A block with `by`: the products of one feature from each of its factors.

The factors' features span a grid of cells, which are numbered with the first factor varying
fastest, as R orders the columns of an interaction. Only some cells are features.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from convexlearn.arrays import (
    Array,
    Indices,
    SparseMatrix,
    ends_of,
    is_large_and_sparse,
    runs,
)
from convexlearn.coded_matrix import CodedMatrix
from convexlearn.data import Table
from convexlearn.data.places import Places
from convexlearn.errors import SpecError, listing
from convexlearn.expansions.base import Feature, all_sources
from convexlearn.features.columns import UNSEEN, Columns
from convexlearn.features.expanded import Expanded

Factor: TypeAlias = Columns | Expanded
# On the way to the matrix, each nonzero product is held as about this many numbers.
_NUMBERS_PER_ENTRY = 8


class Entries(NamedTuple):
    """The nonzero products of some rows, in the order of the rows."""

    rows: Indices
    cells: Indices
    values: Array


@dataclass(frozen=True, eq=False)
class Crossed:
    """The fitted factors, of which the first is the block itself, and the cells that are kept."""

    factors: list[Factor]
    # Its position among the spec's blocks.
    block: int
    # The cells that are features, and those whose coefficient is fixed at zero, each in order.
    # Training had no row in any other.
    kept: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    fixed: Indices = field(default_factory=lambda: np.zeros(0, np.intp))
    # What standardising divides each feature by and takes from it, if it is standardised.
    deviations: Array | None = None
    means: Array | None = None

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple(len(factor.names) for factor in self.factors)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for each in self.factors for column in each.columns))

    @cached_property
    def inputs(self) -> Columns:
        """What all the factors know of their columns, to look up and not to read rows with."""
        merged = Columns(self.columns)
        for encoder in map(encoder_of, self.factors):
            keys = ("levels", "dates", "orders", "references", "bands", "logs", "fills")
            both = {key: getattr(encoder, key) | getattr(merged, key) for key in keys}
            merged = replace(merged, **both)
        return merged

    def places_of(self, cells: Indices) -> tuple[Indices, ...]:
        """Return for each factor which of its features is in each of these cells."""
        return np.unravel_index(cells, self.widths, order="F")

    def features_of(self, cells: Indices) -> list[Feature]:
        """Return the product that each of these cells stands for."""
        by_factor = [
            map(factor.features.__getitem__, places.tolist())
            for factor, places in zip(self.factors, self.places_of(cells), strict=True)
        ]
        return [
            Feature(":".join(each.name for each in members), all_sources(members))
            for members in zip(*by_factor, strict=True)
        ]

    @cached_property
    def features(self) -> list[Feature]:
        return self.features_of(self.kept)

    @cached_property
    def names(self) -> list[str]:
        return [each.name for each in self.features]

    def entries(self, table: Table, memory_budget: float = math.inf) -> Entries:
        """Return the nonzero products of these rows, unless they would take over so many bytes."""
        matrices = [_by_row(factor, table) for factor in self.factors]
        count = math.prod(np.diff(matrix.indptr).astype(float) for matrix in matrices)
        if (needed := 8 * _NUMBERS_PER_ENTRY * np.sum(count)) > memory_budget:
            raise SpecError(
                f"Its products would take {needed / 1e9:,.2g} GB, and `solve.memory` allows "
                f"{memory_budget / 1e9:g} GB. Raise that, or use fewer features."
            )
        rows = np.arange(table.n_rows)
        cells = np.zeros(table.n_rows, np.intp)
        values = np.ones(table.n_rows)
        for matrix in reversed(matrices):
            stored, ends = runs(matrix.indptr.astype(np.intp), rows)
            counts = np.diff(ends)
            rows = np.repeat(rows, counts)
            cells = np.repeat(cells, counts) * matrix.shape[1] + matrix.indices[stored]
            with np.errstate(over="ignore", invalid="ignore"):
                values = np.repeat(values, counts) * matrix.data[stored]
        return Entries(rows, cells, values)

    def matrix(self, table: Table) -> Array | SparseMatrix:
        """Return the features of these rows."""
        from scipy import sparse

        rows, cells, values = self.entries(table)
        positions = positions_among(cells, self.kept)
        is_kept = positions >= 0
        others = np.unique(cells[~is_kept])
        if len(unseen := others[positions_among(others, self.fixed) < 0]):
            names = [each.name for each in self.features_of(unseen)]
            table.warn(
                f"{table.source} has combinations {UNSEEN} ({listing(names)}). Their interaction "
                "counts as zero."
            )
        shape = table.n_rows, len(self.kept)
        ends = ends_of(np.bincount(rows[is_kept], minlength=table.n_rows))
        index = sparse.get_index_dtype(maxval=max(ends[-1], *shape))
        stored = values[is_kept], positions[is_kept].astype(index), ends.astype(index)
        matrix = sparse.csr_array(stored, shape=shape)
        return matrix if is_large_and_sparse(matrix.nnz, math.prod(shape)) else matrix.toarray()

    def read(self, table: Table) -> Array | SparseMatrix:
        return self.matrix(table)

    def times(self, X: Array | SparseMatrix, coef: Array, places: Places | None = None) -> Array:
        return X @ coef


def encoder_of(part: Columns | Expanded | Crossed) -> Columns:
    """Return what holds the levels, dates and fills of a part's columns."""
    return part if isinstance(part, Columns) else part.inputs


def positions_among(cells: Indices, listed: Indices) -> Indices:
    """Return the position of each cell among those `listed` in order, or −1."""
    positions = np.searchsorted(listed, cells)
    return np.where(np.append(listed, -1)[positions] == cells, positions, -1)


def _by_row(factor: Factor, table: Table) -> SparseMatrix:
    """Return a factor's features as CSR, with the columns in order and no zero stored."""
    from scipy import sparse

    matrix = factor.read(table) if isinstance(factor, Columns) else factor.matrix(table)
    by_row = matrix.tocsr() if isinstance(matrix, CodedMatrix) else matrix
    by_row = sparse.csr_array(by_row, copy=True)
    by_row.eliminate_zeros()
    by_row.sort_indices()
    return by_row
