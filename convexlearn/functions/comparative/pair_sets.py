"""Sums over pairs of rows, where the pairs are too many to list.

A pair (i, j) lies in one group, has yᵢ > yⱼ, and weighs the product of its rows' weights. Its
residual is r = 1 − zᵢ + zⱼ. Once the scores are sorted, the partners of a row whose residuals lie
in a range are a window of rows, and a Fenwick tree on the ranks of y adds them up in O(log n).
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, ends_of
from convexlearn.functions.comparative.base import centred, in_lexical_order

# Windows that hold at most this many rows for each row are listed, which is faster and more exact.
_LISTED_PER_ROW = 16
# A Fenwick tree takes this many vectors at once.
_VECTORS_AT_ONCE = 16
# A row's way through the tree takes about as long as this many visits to a number in memory.
_VISITS_PER_ROW = 20


def sums_below(
    ranks: Indices, values: Array, firsts: Indices, ends: Indices, limits: Indices
) -> Array:
    """Return for each limit the sum of the rows of `values` in its window that rank below it.

    The windows run from `firsts` up to `ends`, neither of which may fall.
    """
    from convexlearn.functions.comparative import loops

    tree = np.zeros((max(ranks.max(initial=0), limits.max(initial=0)) + 2, values.shape[1]))
    sums = np.zeros((len(limits), values.shape[1]))
    arguments = map(np.ascontiguousarray, (ranks, values, firsts, ends, limits))
    loops.sums_below(*arguments, tree, sums)
    return sums


class PairSums(NamedTuple):
    """Weighted sums over a set of pairs."""

    weight: float
    residuals: float
    squares: float
    # The slopes in the scores of Σ r, and of ½·Σ r².
    residuals_slope: Array
    squares_slope: Array
    # For each row, the weight of the pairs that it is in.
    degrees: Array


class PairSet(ABC):
    """The pairs whose residuals lie in some range, at some scores."""

    @abstractmethod
    def sums(self, shift: float = 0.0) -> PairSums:
        """Return the sums, with `shift` added to every residual."""

    @abstractmethod
    def laplacian_times(self, changes: Array) -> Array:
        """Return the curvature of ½·Σ r² times each vector along the last axis."""


class Ranking:
    """Rows with their groups and weights, and the rank of each one's target within its group."""

    def __init__(self, y: Array, groups: Indices, weight: Array) -> None:
        self.groups = groups
        self.weight = weight
        keys, ranks = np.unique(in_lexical_order(groups, y), return_inverse=True)
        self.ranks = ranks - np.searchsorted(keys.real, groups)
        counts = ends_of(np.bincount(ranks))
        self.n_pairs = int(np.sum(counts[ranks] - counts[ranks - self.ranks]))

    def all_pairs(self) -> tuple[Indices, Indices]:
        """Return the higher and the lower row of every pair."""
        keys = in_lexical_order(self.groups, 1.0 * self.ranks)
        order = np.argsort(keys)
        firsts = np.searchsorted(self.groups[order], self.groups)
        higher, lower = _in_windows(firsts, np.searchsorted(keys[order], keys))
        return higher, order[lower]


class SortedScores:
    """A ranking's rows in order of group, and then of score."""

    def __init__(self, ranking: Ranking, z: Array) -> None:
        self._has_groups = bool(ranking.groups.any())
        z = centred(z, ranking.groups)
        self.order = np.argsort(in_lexical_order(ranking.groups, z) if self._has_groups else z)
        self.z = z[self.order]
        self.groups = ranking.groups[self.order]
        self.ranks = ranking.ranks[self.order]
        self.weight = ranking.weight[self.order]

    def _first_beyond(self, residual: float) -> Indices:
        """Return for each row the place of its first partner with a greater residual than this."""
        limits = self.z + (residual - 1)
        if not self._has_groups:
            return np.searchsorted(self.z, limits, "right")
        keys, limits = (in_lexical_order(self.groups, each) for each in (self.z, limits))
        return np.searchsorted(keys, limits, "right")

    def pairs(self, lowest: float, highest: float = np.inf) -> PairSet:
        """Return the pairs whose residuals are above `lowest`, and at most `highest`."""
        firsts = self._first_beyond(lowest)
        ends = self._first_beyond(highest)
        if np.sum(ends - firsts) > _LISTED_PER_ROW * len(firsts):
            return _Windows(self, firsts, ends)
        higher, lower = _in_windows(firsts, ends)
        is_pair = self.ranks[higher] > self.ranks[lower]
        return _Listed(self, higher[is_pair], lower[is_pair])

    def unsorted(self, values: Array) -> Array:
        """Return values of the sorted rows, along the last axis, in the rows' own order."""
        result = np.empty_like(values)
        result[..., self.order] = values
        return result


def _in_windows(firsts: Indices, ends: Indices) -> tuple[Indices, Indices]:
    """Return each row once for every place in its window, and those places."""
    lengths = ends - firsts
    rows = np.arange(len(lengths)).repeat(lengths)
    return rows, np.arange(len(rows)) + (firsts - ends_of(lengths)[:-1])[rows]


class _Listed(PairSet):
    """A few pairs, by their rows."""

    def __init__(self, rows: SortedScores, higher: Indices, lower: Indices) -> None:
        self._n_rows = len(rows.z)
        self._higher = rows.order[higher]
        self._lower = rows.order[lower]
        self._weights = rows.weight[higher] * rows.weight[lower]
        self._residuals = 1 + (rows.z[lower] - rows.z[higher])

    def _by_row(self, of_pairs: Array, sign_of_higher: float = -1.0) -> Array:
        as_lower = np.bincount(self._lower, of_pairs, self._n_rows)
        return as_lower + sign_of_higher * np.bincount(self._higher, of_pairs, self._n_rows)

    def sums(self, shift: float = 0.0) -> PairSums:
        residuals = self._residuals + shift
        weighted = self._weights * residuals
        return PairSums(
            float(self._weights.sum()),
            float(weighted.sum()),
            float(weighted @ residuals),
            self._by_row(self._weights),
            self._by_row(weighted),
            self._by_row(self._weights, sign_of_higher=1.0),
        )

    def laplacian_times(self, changes: Array) -> Array:
        vectors = np.atleast_2d(changes)
        products = [
            self._by_row(self._weights * (v[self._lower] - v[self._higher])) for v in vectors
        ]
        return np.reshape(products, changes.shape)


class _Windows(PairSet):
    """Many pairs, as the window of each sorted row in which its lower partners lie."""

    def __init__(self, rows: SortedScores, firsts: Indices, ends: Indices) -> None:
        self._rows = rows
        n = len(firsts)
        places = np.arange(n)
        # Both passes run in the direction in which windows that reach a group's end only grow.
        self._backwards = rows.ranks[::-1], n - ends[::-1], n - firsts[::-1]
        of_lower = (np.searchsorted(each, places, "right") for each in (ends, firsts))
        self._forwards = rows.ranks.max() - rows.ranks, *of_lower
        self._as_higher, self._as_lower = (each[:, 0] for each in self._partners(np.ones((n, 1))))

    def _partners(self, values: Array) -> tuple[Array, Array]:
        """Return each row's weighted sum of values over its lower partners, and over its higher."""
        weight = self._rows.weight[:, None]
        weighted = weight * values
        ranks, firsts, ends = self._backwards
        of_lower = sums_below(ranks, weighted[::-1], firsts, ends, ranks)[::-1]
        ranks, firsts, ends = self._forwards
        return weight * of_lower, weight * sums_below(ranks, weighted, firsts, ends, ranks)

    def _sorted_laplacian_times(self, columns: Array) -> Array:
        of_lower, of_higher = self._partners(columns)
        return (self._as_higher + self._as_lower)[:, None] * columns - of_lower - of_higher

    def sums(self, shift: float = 0.0) -> PairSums:
        z = self._rows.z
        margin = 1 + shift
        weight = float(self._as_higher.sum())
        residuals_slope = self._as_lower - self._as_higher
        squares_slope = margin * residuals_slope + self._sorted_laplacian_times(z[:, None])[:, 0]
        residuals = max(margin * weight + float(residuals_slope @ z), 0.0)
        squares = max(margin * residuals + float(squares_slope @ z), 0.0)
        by_row = np.array([residuals_slope, squares_slope, self._as_higher + self._as_lower])
        return PairSums(weight, residuals, squares, *self._rows.unsorted(by_row))

    def laplacian_times(self, changes: Array) -> Array:
        vectors = np.atleast_2d(changes)
        order = self._rows.order
        products = np.empty(vectors.shape)

        def multiply(first: int) -> None:
            some = slice(first, first + _VECTORS_AT_ONCE)
            products[some, order] = self._sorted_laplacian_times(vectors[some].T[order]).T

        with parallel.team(_VISITS_PER_ROW * vectors.size > parallel.LEAST_SHARED):
            parallel.each(multiply, range(0, len(vectors), _VECTORS_AT_ONCE))
        return products.reshape(changes.shape)
