"""Monomials of inputs whose categories are codes.

The monomials that multiply the same categories and the same numbers have one entry in each row
between them. A product of categories is therefore a category again, and times a number it is a
sparse block. No indicator is written out on the way.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import MOST_SPARSE_DENSITY, Array, Indices, SparseMatrix, ends_of
from convexlearn.coded_matrix import CodedMatrix, Codes, coded_side_by_side


class _Group(NamedTuple):
    """The monomials of the same categories and numbers."""

    categories: tuple[int, ...]
    # The places of its factors in the dense block.
    numbers: tuple[int, ...]
    # Each monomial's position among all, and its level of each category, as a column of the inputs.
    positions: Indices
    levels: Indices


class Interactions:
    """The monomials, in groups, of inputs that are laid out like X and have no sparse block."""

    def __init__(self, X: CodedMatrix, monomials: Sequence[Sequence[int]]) -> None:
        category_of = X.categories.tolist()
        place_of = {column: place for place, column in enumerate(X.numbers.columns.tolist())}
        members: dict[tuple[tuple[int, ...], tuple[int, ...]], list[list[int]]] = {}
        for position, factors in enumerate(monomials):
            levels = [j for j in factors if j not in place_of]
            numbers = tuple(place_of[j] for j in factors if j in place_of)
            key = tuple(category_of[j] for j in levels), numbers
            members.setdefault(key, []).append([position, *levels])
        tables = {key: np.array(rows).T for key, rows in members.items()}
        self.groups = [_Group(*key, table[0], table[1:]) for key, table in tables.items()]

    def of(self, X: CodedMatrix) -> CodedMatrix:
        """Return the monomials of these rows."""
        joint = coded_side_by_side([_values(group, X) for group in self.groups])
        return joint.moved(np.concatenate([group.positions for group in self.groups]))

    def times(self, X: CodedMatrix, coef: Array) -> Array:
        """Return the monomials of these rows times `coef`."""
        product = np.zeros((X.shape[0], *coef.shape[1:]))
        for group in self.groups:
            by_code = np.concatenate([np.zeros((1, *coef.shape[1:])), coef[group.positions]])
            product += (by_code.take(_codes(group, X), axis=0).T * _factor(group, X)).T
        return product


def _factor(group: _Group, X: CodedMatrix) -> Array:
    """Return each row's product of the group's numbers."""
    columns = (X.numbers.values[:, place] for place in group.numbers)
    return math.prod(columns, start=np.ones(X.shape[0]))


def _codes(group: _Group, X: CodedMatrix) -> Codes:
    """Return which of the group's monomials each row has, counted from one, or zero for none."""
    # A combination of levels is a number with a digit for each category, and zero for no level.
    of_rows = np.zeros(X.shape[0], np.intp)
    of_monomials = np.zeros(len(group.positions), np.intp)
    count = 1
    for category, levels in zip(group.categories, group.levels, strict=True):
        distinct = np.unique(levels)
        digits = np.zeros(X.shape[1] + 1, np.intp)
        digits[distinct + 1] = count * np.arange(1, len(distinct) + 1)
        of_rows += digits.take(X.codes[category])
        of_monomials += digits[levels + 1]
        count *= len(distinct) + 1
    codes = np.zeros(count, np.uint32)
    codes[of_monomials] = np.arange(1, len(of_monomials) + 1)
    return codes.take(of_rows)


def _values(group: _Group, X: CodedMatrix) -> Array | SparseMatrix | CodedMatrix:
    """Return the group's monomials, in the kind of block that suits them."""
    n = X.shape[0]
    width = len(group.positions)
    if not group.categories:
        return _factor(group, X)[:, None]
    codes = _codes(group, X)
    if not group.numbers:
        category = np.zeros(width, np.intp)
        return CodedMatrix.beside_codes(np.zeros((n, 0)), np.arange(0), codes[None], category)
    if width * MOST_SPARSE_DENSITY <= 1:
        return ((codes == np.arange(1, width + 1)[:, None]) * _factor(group, X)).T
    from scipy import sparse

    has_level = codes > 0
    index = sparse.get_index_dtype(maxval=n)
    columns = codes[has_level].astype(index) - 1
    entries = _factor(group, X)[has_level], columns, ends_of(has_level).astype(index)
    return sparse.csr_array(entries, shape=(n, width))
