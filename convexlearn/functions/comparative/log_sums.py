"""A weighted sum of log-sum-exps over nested sets, which share their work.

The sets are the nodes of an acyclic graph. Leaf i has the value L = zᵢ + log weightᵢ, and an inner
node has L = log Σ factor·exp(L of the child) over its edges. The function is Σ coefficient·L over
some nodes. Its value, slope and curvature each take a pass over the edges, in which nothing is
subtracted and nothing overflows, however far apart the scores are.
"""

from typing import NamedTuple

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, ends_of
from convexlearn.functions.affine import Affine
from convexlearn.functions.conic import ConicForm

# Scores within this range of each other are all measured from the highest.
_SHARED_RANGE = 64.0
# The curvature is applied to this many vectors in one pass.
_VECTORS_AT_ONCE = 16
# An edge takes as long as this many visits to a number in memory, for each vector.
_VISITS_PER_EDGE = 6


class Evaluated(NamedTuple):
    """The graph at some scores."""

    # The L of each node that is a term of the sum.
    logs: Array
    # The score from which each of those nodes is measured.
    tops: Array
    # Each edge's share of its parent's sum.
    shares: Array


class GraphBuilder:
    """Collects nodes, which must be added after their children."""

    def __init__(self, n_leaves: int) -> None:
        self.n_nodes = n_leaves
        self.edges: list[tuple[Indices, Indices, Array]] = []

    def add_nodes(self, count: int) -> Indices:
        """Return the numbers of so many new nodes."""
        self.n_nodes += count
        return np.arange(self.n_nodes - count, self.n_nodes)

    def join(self, parents: Indices, children: Indices, factors: Array | None = None) -> None:
        """Make each child a part of its parent's sum."""
        self.edges.append(
            (parents, children, np.ones(len(parents)) if factors is None else factors)
        )


class LogSums:
    """Σ coefficient·L over the nodes `terms`, which are distinct."""

    def __init__(
        self, graph: GraphBuilder, weights: Array, terms: Indices, coefficients: Array
    ) -> None:
        parents, children, factors = map(np.concatenate, zip(*graph.edges, strict=True))
        order = np.argsort(parents, kind="stable")
        self._weights = weights
        self._n_nodes = graph.n_nodes
        self._parents = parents[order]
        self._children = children[order]
        self._factors = factors[order]
        n = len(weights)
        self._starts = ends_of(np.bincount(parents - n, minlength=graph.n_nodes - n))
        self._downwards = self._parents[::-1].copy(), self._children[::-1].copy()
        self._terms = terms
        self.coefficients = coefficients

    def at(self, z: Array) -> Evaluated:
        """Evaluate every node."""
        from convexlearn.functions.comparative.loops import nested_sums

        tops, sums = np.empty((2, self._n_nodes))
        highest = z.max()
        if highest - z.min() < _SHARED_RANGE:
            # With one top for all, the loop needs no exponentials.
            tops[: len(z)] = highest
            np.multiply(np.exp(z - highest), self._weights, out=sums[: len(z)])
        else:
            tops[: len(z)] = z
            sums[: len(z)] = self._weights
        shares = np.empty(len(self._factors))
        nested_sums(self._starts, self._children, self._factors, tops, sums, shares)
        tops = tops[self._terms]
        return Evaluated(tops + np.log(sums[self._terms]), tops, shares)

    def highest_leaves(self, z: Array) -> Indices:
        """Return for each term the leaf below it that has the highest score."""
        order = np.argsort(z, kind="stable")
        # Scores this far apart are their own tops, and here they tell their leaves' ranks.
        tops = self.at(_SHARED_RANGE * np.argsort(order).astype(float)).tops
        return order[(tops / _SHARED_RANGE).astype(np.intp)]

    def _handed_down(self, shares: Array, of_terms: Array) -> Array:
        """Return what reaches each leaf if every term divides its row among its parts."""
        from convexlearn.functions.comparative.loops import hand_along

        amounts = np.zeros((self._n_nodes, of_terms.shape[1]))
        amounts[self._terms] = of_terms
        hand_along(*self._downwards, shares[::-1].copy(), amounts)
        return amounts[: len(self._weights)]

    def _means(self, shares: Array, of_leaves: Array) -> Array:
        """Return each term's weighted mean of the leaves' rows."""
        from convexlearn.functions.comparative.loops import hand_along

        means = np.zeros((self._n_nodes, of_leaves.shape[1]))
        means[: len(of_leaves)] = of_leaves
        hand_along(self._children, self._parents, shares, means)
        return means[self._terms]

    def slope(self, shares: Array) -> Array:
        """Return the function's slope in the scores."""
        return self._handed_down(shares, self.coefficients[:, None])[:, 0]

    def curvature_times(self, shares: Array, slope: Array, changes: Array) -> Array:
        """Return the curvature times each vector along the last axis.

        It is diag(slope) − Σ coefficient·ππ′, where π has the leaves' shares of a term.
        """
        vectors = np.atleast_2d(changes)
        products = vectors * slope

        def subtract_means(first: int) -> None:
            some = slice(first, first + _VECTORS_AT_ONCE)
            means = self._means(shares, vectors[some].T)
            means *= self.coefficients[:, None]
            products[some] -= self._handed_down(shares, means).T

        with parallel.team(_VISITS_PER_EDGE * len(shares) * len(vectors) > parallel.LEAST_SHARED):
            parallel.each(subtract_means, range(0, len(vectors), _VECTORS_AT_ONCE))
        return products.reshape(changes.shape)

    def describe(self, form: ConicForm, z: Affine) -> None:
        """Write the function with an exponential cone for each edge."""
        n = len(z)
        n_inner = self._n_nodes - n
        inner = form.variable(np.ones(n_inner)).placed(np.arange(n, n + n_inner), self._n_nodes)
        logs = (z + np.log(self._weights)).placed(np.arange(n), self._n_nodes) + inner
        if n_inner:
            shares = form.variable(np.ones(len(self._factors)))
            ratios = logs.take(self._children) - logs.take(self._parents) + np.log(self._factors)
            form.exponential(ratios, shares)
            form.nonnegative(1.0 - shares.summed(self._parents - n, n_inner))
        form.add_linear(logs.take(self._terms) * self.coefficients)
