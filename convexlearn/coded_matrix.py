"""A matrix of features whose categories stay codes.

Its columns are of three kinds: numbers in a dense block, any others in a sparse block, and the
indicators of levels. A row has at most one indicator of each category, so one code stands for them
all: j + 1 for the indicator in column j, and zero for none.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from convexlearn.arrays import (
    Array,
    Indices,
    SparseMatrix,
    ends_of,
    is_large_and_sparse,
)

Codes: TypeAlias = NDArray[np.uint32]
M = TypeVar("M")

# Rows are laid out so many at a time, which stay in cache.
_CACHED_ROWS = 4096


class Block(NamedTuple, Generic[M]):
    """Some columns of a wider matrix, and their positions in it."""

    values: M
    columns: Indices


@dataclass(frozen=True, eq=False)
class CodedMatrix:
    """Dense, sparse and categorical blocks of columns, which multiply as one matrix does."""

    numbers: Block[Array]
    # A row for each category, and an entry in it for each of the matrix's rows.
    codes: Codes
    # For each column, the category that it is a level of, or −1.
    categories: Indices
    # As CSR.
    sparse: Block[SparseMatrix] | None = None

    @staticmethod
    def of(matrix: Array | SparseMatrix | CodedMatrix) -> CodedMatrix:
        """Return any matrix in this form, with no copy."""
        if isinstance(matrix, CodedMatrix):
            return matrix
        n, p = matrix.shape
        no_codes = np.zeros((0, n), np.uint32)
        return CodedMatrix.beside_codes(matrix, np.arange(p), no_codes, np.full(p, -1))

    @staticmethod
    def beside_codes(
        matrix: Array | SparseMatrix, columns: Indices, codes: Codes, categories: Indices
    ) -> CodedMatrix:
        """Return the matrix that has a dense or sparse one in these columns, beside categories."""
        if isinstance(matrix, np.ndarray):
            return CodedMatrix(Block(matrix, columns), codes, categories)
        no_numbers = Block(np.zeros((matrix.shape[0], 0)), columns[:0])
        return CodedMatrix(no_numbers, codes, categories, Block(matrix.tocsr(), columns))

    @property
    def shape(self) -> tuple[int, int]:
        return self.codes.shape[1], len(self.categories)

    @property
    def blocks(self) -> list[Block[Any]]:
        """The columns that are no indicators."""
        return [self.numbers] if self.sparse is None else [self.numbers, self.sparse]

    @property
    def size(self) -> int:
        """How many numbers and codes it holds."""
        return self.codes.size + sum(block.values.size for block in self.blocks)

    @property
    def is_mostly_zero(self) -> bool:
        """Whether its features are too many and too empty to be written out densely."""
        entries = self.shape[0] * self.shape[1]
        return self.sparse is not None or is_large_and_sparse(self.size, entries)

    def __matmul__(self, coef: Array) -> Array:
        product: Array = self.numbers.values @ coef[self.numbers.columns]
        if self.sparse is not None:
            product += self.sparse.values @ coef[self.sparse.columns]
        by_code = np.concatenate([np.zeros((1, *coef.shape[1:])), coef])
        for codes in self.codes:
            product += by_code.take(codes, axis=0)
        return product

    def __getitem__(self, rows: Indices | slice) -> CodedMatrix:
        """Return these rows."""
        numbers = self.numbers._replace(values=self.numbers.values[rows])
        sparse = self.sparse and self.sparse._replace(values=self.sparse.values[rows])
        return CodedMatrix(numbers, self.codes[:, rows], self.categories, sparse)

    def moved(self, positions: Indices) -> CodedMatrix:
        """Return the matrix with its columns in another order, column j at positions[j]."""
        numbers, *others = (Block(values, positions[columns]) for values, columns in self.blocks)
        recode = np.append(0, positions + 1).astype(np.uint32)
        codes = np.empty_like(self.codes)
        for old, new in zip(self.codes, codes, strict=True):
            new[:] = recode.take(old)
        return CodedMatrix(numbers, codes, self.categories[np.argsort(positions)], *others)

    def toarray(self) -> Array:
        """Return it as a dense array."""
        n, p = self.shape
        matrix = np.zeros((n, p))
        for codes in self.codes:
            rows = np.flatnonzero(codes)
            matrix[rows, codes[rows] - 1] = 1.0
        matrix[:, self.numbers.columns] = self.numbers.values
        if self.sparse is not None:
            matrix[:, self.sparse.columns] = self.sparse.values.toarray()
        return matrix

    def tocsr(self, heights: Array | None = None) -> SparseMatrix:
        """Return it as a CSR array. `heights` are the indicators' values, if those are not one."""
        from scipy import sparse

        n, p = self.shape
        numbers, number_columns = self.numbers
        index = sparse.get_index_dtype(maxval=max(self.size, p))
        by_code = np.append(0.0, np.ones(p) if heights is None else heights)
        # In the order of their first columns, the entries of most designs' rows come out sorted.
        firsts = np.full(len(self.codes) + 1, p)
        np.minimum.at(firsts, self.categories, np.arange(p))
        places = np.argsort(np.argsort(np.append(firsts[:-1], number_columns)))
        of_codes, of_numbers = np.split(places, [len(self.codes)])
        values = np.empty((n, len(places)))
        columns = np.empty((n, len(places)), index)
        for start in range(0, n, _CACHED_ROWS):
            rows = slice(start, start + _CACHED_ROWS)
            codes = self.codes[:, rows]
            values[rows, of_codes] = by_code.take(codes).T
            values[rows, of_numbers] = numbers[rows]
            columns[rows, of_codes] = (np.maximum(codes, 1) - 1).T
            columns[rows, of_numbers] = number_columns
        starts = np.arange(n + 1, dtype=index) * len(places)
        matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(n, p))
        matrix.eliminate_zeros()
        matrix.sort_indices()
        if self.sparse is None:
            return matrix
        others, positions = self.sparse
        moved = others.data, positions.astype(index)[others.indices], others.indptr
        return matrix + sparse.csr_array(moved, shape=(n, p)).sorted_indices()


def written_out(matrix: Array | SparseMatrix | CodedMatrix) -> Array | SparseMatrix:
    """Return a matrix with every indicator in a column: sparse if it is large and mostly zeros."""
    if not isinstance(matrix, CodedMatrix):
        return matrix
    return matrix.tocsr() if matrix.is_mostly_zero else matrix.toarray()


def coded_side_by_side(matrices: Sequence[Array | SparseMatrix | CodedMatrix]) -> CodedMatrix:
    """Return these blocks of columns as one matrix, in which any categories stay codes."""
    parts = list(map(CodedMatrix.of, matrices))
    if len(parts) == 1:
        return parts[0]
    first_columns = ends_of([part.shape[1] for part in parts]).tolist()
    first_categories = ends_of([len(part.codes) for part in parts]).tolist()
    codes = []
    categories = []
    dense_blocks = []
    sparse_blocks = []
    for part, column, category in zip(parts, first_columns, first_categories, strict=False):
        codes.append(part.codes + (part.codes > 0) * np.uint32(column))
        categories.append(np.where(part.categories < 0, -1, part.categories + category))
        dense_blocks.append(Block(part.numbers.values.T, part.numbers.columns + column))
        if part.sparse is not None:
            sparse_blocks.append(Block(part.sparse.values, part.sparse.columns + column))
    transpose, columns = map(np.concatenate, zip(*dense_blocks, strict=True))
    return CodedMatrix(
        Block(transpose.T, columns),
        np.concatenate(codes),
        np.concatenate(categories),
        _sparse_side_by_side(sparse_blocks) if sparse_blocks else None,
    )


def _sparse_side_by_side(blocks: Sequence[Block[SparseMatrix]]) -> Block[SparseMatrix]:
    from scipy import sparse

    matrices, columns = zip(*blocks, strict=True)
    return Block(sparse.hstack(matrices, format="csr"), np.concatenate(columns))
