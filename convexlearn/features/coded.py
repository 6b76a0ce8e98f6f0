"""The operator of a design whose categories stay codes.

Products and Gram matrices are put together from those of its dense, sparse and categorical blocks,
as tabmat does. For k categories a row adds its weight to k(k − 1)/2 cells of the Gram matrix, and
no indicator is ever stored or multiplied. Importing this module loads numba.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from convexlearn import parallel
from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix, ends_of
from convexlearn.coded_matrix import Block, CodedMatrix, Codes
from convexlearn.features import coded_loops, sparse_loops
from convexlearn.features.operators import Dense, Explicit, Sparse


class Coded(Explicit):
    """An operator held as a `CodedMatrix` is, with an operator for each of its blocks.

    The first block is dense, and a second would be sparse. `heights` has the value of each
    indicator where it is not zero, and zero for the other columns. `ones` is a column that is known
    to hold nothing else, and is the last of the dense block.
    """

    is_sparse = True
    has_codes = True

    def __init__(
        self,
        blocks: Sequence[Block[Explicit]],
        codes: Codes,
        categories: Indices,
        heights: Array,
        ones: int | None,
    ) -> None:
        self.blocks = blocks
        self.codes = np.require(codes, requirements=coded_loops.LAYOUT)
        self.categories = categories
        self.heights = heights
        self.ones = ones
        self.shape = codes.shape[1], len(categories)
        self._latest_split: tuple[range, Coded, Coded] | None = None

    def apply(self, w: Array) -> Array:
        (numbers, columns), *others = self.blocks
        z = numbers.apply(w[columns])
        for block, columns in others:
            z += block.apply(w[columns])
        coded_loops.add_lookups(self.codes, np.append(0.0, self.heights * w), z)
        return z

    def _by_column(
        self, weights: Entrywise, heights: Array, of_block: Callable[[Explicit], Array]
    ) -> Array:
        """Return each level's sum of the weights times `heights`, and `of_block` elsewhere."""
        by_column = self._level_sums(weights) * heights
        for block, columns in self.blocks:
            by_column[columns] = of_block(block)
        return by_column

    def _level_sums(self, weights: Entrywise) -> Array:
        return coded_loops.level_sums(self.codes, self._for_loops(weights), self.shape[1])

    def _for_loops(self, weights: Entrywise) -> Array:
        """Return a weight for each row, as an array that the loops take."""
        if isinstance(weights, np.ndarray) and weights.ndim:
            return np.require(weights, np.float64, coded_loops.LAYOUT)
        return np.full(self.shape[0], weights, np.float64)

    def _adjoint(self, alpha: Array) -> Array:
        return self._by_column(alpha, self.heights, lambda block: block._adjoint(alpha))

    def _summands(self, alpha: Array) -> Array:
        return self._by_column(np.abs(alpha), self.heights, lambda block: block.summands(alpha))

    def summands(self, alpha: Array, columns: Indices | None = None) -> Array:
        if columns is not None and (self.categories[columns] < 0).all():
            return self.on_columns(columns)._summands(alpha)
        return super().summands(alpha, columns)

    def diagonal(self, d: Entrywise) -> Array:
        return self._by_column(d, self.heights**2, lambda block: block.diagonal(d))

    def _gram(self, d: Array | None) -> Array:
        weights = self._for_loops(1.0 if d is None else d)
        level_sums = self._level_sums(weights)
        borders, gram, corner = self._together(
            lambda: self._levels_by_blocks(self, weights, level_sums),
            lambda: self._levels_by_levels(weights),
            lambda: self._blocks_by_blocks(d, weights),
        )
        np.fill_diagonal(gram, level_sums * self.heights**2)
        others = self._other_columns
        gram[:, others] = borders
        gram[others] = borders.T
        gram[np.ix_(others, others)] = corner
        return gram

    def _together(self, *jobs: Callable[[], Array]) -> list[Array]:
        """Return the results of these jobs, which run on threads if the data are large."""
        with parallel.team(self.n_stored >= parallel.LEAST_THREADED_ENTRIES):
            return parallel.each(lambda job: job(), jobs)

    @property
    def _other_columns(self) -> Indices:
        """The columns that are no indicators, block by block."""
        return np.concatenate([columns for _, columns in self.blocks])

    def _levels_by_levels(self, weights: Array) -> Array:
        """Return the products of different indicators, and zeros elsewhere in the Gram matrix."""
        p = self.shape[1]
        by_pair = np.zeros((p + 1, p + 1))
        for k, first in enumerate(self.codes[:-1]):
            coded_loops.add_by_pair(first, self.codes[k + 1 :], weights, by_pair)
        coded_loops.symmetrise(by_pair, np.append(0.0, self.heights))
        return by_pair[1:, 1:]

    def _levels_by_blocks(self, other: Coded, weights: Array, level_sums: Array) -> Array:
        """Return the indicators' products with the `_other_columns` of an operator."""
        p = self.shape[1]
        numbers, *others = (block.matrix for block, _ in other.blocks)
        has_ones = other.ones is not None
        varying = numbers[:, :-1] if has_ones else numbers
        parts = [coded_loops.dense_sums(self.codes, varying, weights, p)]
        if has_ones:
            parts.append(level_sums[:, None])
        for matrix in others:
            sums = np.zeros((p + 1, matrix.shape[1]))
            coded_loops.add_sparse_rows(self.codes, *sparse_loops.stored(matrix), weights, sums)
            parts.append(sums[1:])
        return np.hstack(parts) * self.heights[:, None]

    def _blocks_by_blocks(self, d: Array | None, weights: Array) -> Array:
        """Return the Gram matrix of the `_other_columns`."""
        numbers, *others = (block for block, _ in self.blocks)
        if not others:
            return numbers._gram(d)
        between = others[0].matrix.T @ np.multiply(numbers.matrix, weights[:, None], order="C")
        return np.block([[numbers._gram(d), between.T], [between, others[0]._gram(d)]])

    def bordered_gram(self, d: Array, levels: range) -> Array:
        p = self.shape[1]
        inside = np.arange(levels.start, levels.stop)
        outside = np.delete(np.arange(p), inside)
        if (self.categories[inside] < 0).any():
            return super().bordered_gram(d, levels)
        split = self._latest_split
        if split is None or split[0] != levels:
            split = self._latest_split = levels, self.on_columns(inside), self.on_columns(outside)
        _, category, others = split
        weights = self._for_loops(d)
        out = np.zeros((p, len(outside) + 1))
        out[outside, :-1] = others._gram(weights)
        by_pair = np.zeros((len(inside) + 1, len(outside) + 1))
        for first in category.codes:
            coded_loops.add_by_pair(first, others.codes, weights, by_pair)
        level_sums = category._level_sums(weights)
        border = out[levels.start : levels.stop]
        np.multiply(by_pair[1:, 1:], others.heights, out=border[:, :-1])
        border *= category.heights[:, None]
        border[:, others._other_columns] = category._levels_by_blocks(others, weights, level_sums)
        border[:, -1] = level_sums * category.heights**2
        return out

    def are_indicators(self, columns: Indices) -> bool:
        return bool(np.all((self.categories[columns] >= 0) | (columns == self.ones)))

    def nearest_overlaps(self) -> Indices:
        """Return them as if any two columns overlapped but the levels of one category."""
        continues = (np.diff(self.categories, prepend=-1) == 0) & (self.categories >= 0)
        return np.maximum.accumulate(np.where(continues, 0, np.arange(self.shape[1]))) - 1

    def on_columns(self, kept: Indices) -> Coded:
        """Return the operator with only these distinct columns, in this order."""
        positions = np.full(self.shape[1], -1)
        positions[kept] = np.arange(len(kept))
        blocks = []
        for block, columns in self.blocks:
            places = np.flatnonzero(positions[columns] >= 0)
            if len(places) == len(columns):
                blocks.append(Block(block, positions[columns]))
            elif len(places) or not blocks:
                blocks.append(Block(block.on_columns(places), positions[columns[places]]))
        categories = self.categories[kept]
        used = np.unique(categories[categories >= 0])
        recode = np.append(0, positions + 1).astype(np.uint32)
        codes = np.empty((len(used), self.shape[0]), np.uint32)
        for k, category in enumerate(used):
            recode.take(self.codes[category], out=codes[k], mode="clip")
        renumbered = np.where(categories < 0, -1, np.searchsorted(used, categories))
        ones = None if self.ones is None or positions[self.ones] < 0 else int(positions[self.ones])
        return Coded(blocks, codes, renumbered, self.heights[kept], ones)

    def rows(self, kept: Indices) -> Coded:
        blocks = [Block(block.rows(kept), columns) for block, columns in self.blocks]
        return Coded(
            blocks, self.codes.take(kept, axis=1), self.categories, self.heights, self.ones
        )

    def take(self, rows: Indices, columns: Indices) -> Array:
        if len(columns) == 1 and columns[0] == self.ones:
            return np.ones((len(rows), 1))
        taken = np.empty((len(columns), len(rows)))
        for block, positions in self.blocks:
            wanted, places = np.nonzero(columns[:, None] == positions)
            if isinstance(block, Dense):
                for j, place in zip(wanted.tolist(), places.tolist(), strict=True):
                    taken[j] = block.matrix[:, place][rows]
            elif len(wanted):
                taken[wanted] = block.take(rows, places).T
        categories = self.categories[columns]
        for category in np.unique(categories[categories >= 0]):
            levels = columns[categories == category, None]
            is_level = self.codes[category, rows] == levels + 1
            taken[categories == category] = is_level * self.heights[levels]
        return taken.T

    def divided(self, by: Array, divide: Callable[[Explicit, Array], Explicit]) -> Coded:
        """Return the operator with its columns divided, where `divide` does that to a block."""
        blocks = [Block(divide(block, by[columns]), columns) for block, columns in self.blocks]
        ones = self.ones if self.ones is not None and by[self.ones] == 1 else None
        return Coded(blocks, self.codes, self.categories, self.heights / by, ones)

    @cached_property
    def _written_out(self) -> Sparse:
        """The same map with every indicator stored, for the methods that sweep over entries."""
        numbers, *others = (Block(block.matrix, columns) for block, columns in self.blocks)
        coded = CodedMatrix(numbers, self.codes, self.categories, *others)
        return Sparse(coded.tocsr(self.heights))

    @property
    def matrix(self) -> SparseMatrix:
        """The matrix as CSR, which is made when it is first asked for."""
        return self._written_out.matrix

    def to_sparse(self) -> SparseMatrix:
        return self.matrix

    def columns(self, kept: Indices) -> SparseMatrix:
        return self.on_columns(kept)._by_columns()

    def _by_columns(self) -> SparseMatrix:
        """Return the matrix as CSC."""
        n, p = self.shape
        numbers, of_numbers = self.blocks[0]
        if len(self.blocks) > 1:
            return self.matrix.tocsc()
        counts = self._by_column(1.0, np.ones(p), lambda block: np.full(block.shape[1], n))
        starts = ends_of(counts.astype(np.intp))
        index = sparse.get_index_dtype(maxval=starts[-1])
        # One more entry takes the rows that have no level.
        rows = np.empty(starts[-1] + 1, index)
        coded_loops.list_rows(self.codes, np.roll(starts, 1), rows)
        values = self.heights.repeat(np.diff(starts))
        for column, start in zip(numbers.matrix.T, starts[of_numbers].tolist(), strict=True):
            rows[start : start + n] = np.arange(n)
            values[start : start + n] = column
        return sparse.csc_array((values, rows[:-1], starts.astype(index)), shape=self.shape)

    def outer(self, e: Array) -> Array:
        return self._written_out.outer(e)

    @cached_property
    def row_norms(self) -> Array:
        squares = np.zeros(self.shape[0])
        coded_loops.add_lookups(self.codes, np.append(0.0, self.heights**2), squares)
        for block, _ in self.blocks:
            squares += block.row_norms**2
        return np.sqrt(squares)

    def count_nonzeros(self) -> Array:
        return self._by_column(1.0, np.ones(self.shape[1]), lambda block: block.count_nonzeros())

    @property
    def n_stored(self) -> int:
        return self.codes.size + sum(block.n_stored for block, _ in self.blocks)
