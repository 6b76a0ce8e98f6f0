"""The design of classes that compete: each class's score, less that of the row's own."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask
from convexlearn.features.linear_maps import CACHE_ENTRIES, Explicit
from convexlearn.features.per_output import PerOutput
from convexlearn.functions.choices import choices_around
from convexlearn.progress import raise_if_abandoned

# Up to this many classes, a table of every score's place reorders them faster than a mask does.
_MOST_TABULATED = 32


class Contrasts(PerOutput):
    """How far each other class outscores a row's reference class. Adding the same coefficients to
    every class changes nothing. A row's choices are its reference and then the others in order.

    Only the references are held. With many classes, a table with a number for every score is made
    only for a solver that asks for one.
    """

    def __init__(self, base: Explicit, k: int, reference: Indices) -> None:
        self.base = base
        self.k = k
        self.reference = reference
        self.n, self.p = base.shape
        self.shape = (k - 1) * self.n, k * self.p
        self.has_differences = True
        self._thin = False

    @cached_property
    def _is_past_reference(self) -> Mask:
        return np.arange(self.k - 1)[:, None] >= self.reference

    @cached_property
    def _places(self) -> Indices:
        """The score of each choice."""
        return choices_around(self.reference, self.k) * self.n + np.arange(self.n)

    @cached_property
    def _sources(self) -> Indices:
        """The choice of each score."""
        sources = np.empty(self.k * self.n, np.intp)
        sources[self._places.ravel()] = np.arange(self.k * self.n)
        return sources

    @cached_property
    def plus(self) -> Indices:  # type: ignore[override]
        return self._places[1:].ravel()

    @cached_property
    def minus(self) -> Indices:  # type: ignore[override]
        return np.tile(self._places[0], self.k - 1)

    def _of_entries(self, entries: Indices | slice) -> tuple[Indices, Indices, Indices]:
        if isinstance(entries, slice):
            return super()._of_entries(entries)
        others, rows = np.divmod(entries, self.n)
        return rows, others + (others >= self.reference[rows]), self.reference[rows]

    def rows(self, kept: Indices) -> PerOutput:
        rows, plus, minus = self._of_entries(kept)
        return PerOutput(self.base, self.k, plus * self.n + rows, minus * self.n + rows)

    def on(self, base: Explicit) -> Contrasts:
        return Contrasts(base, self.k, self.reference)

    def apply(self, w: Array) -> Array:
        return self.of_scores(self._scores(w))

    def of_scores(self, scores: Array) -> Array:
        if self.k <= _MOST_TABULATED:
            by_choice = scores.take(self._places)
            return (by_choice[1:] - by_choice[0]).ravel()
        by_class = scores.reshape(self.k, self.n)
        others = np.where(self._is_past_reference, by_class[1:], by_class[:-1])
        others -= by_class[self.reference, np.arange(self.n)]
        return others.ravel()

    def by_class(self, by_choice: Array) -> Array:
        """Numbers in the order of each row's choices, put in the order of the classes."""
        if self.k <= _MOST_TABULATED:
            return by_choice.take(self._sources).reshape(self.k, self.n)
        by_choice = by_choice.reshape(self.k, self.n)
        return self._in_class_order(by_choice[0], by_choice[1:])

    def _in_class_order(self, own: Array, others: Array) -> Array:
        by_class = np.empty((self.k, self.n))
        by_class[:-1] = others
        np.copyto(by_class[1:], others, where=self._is_past_reference)
        by_class[self.reference, np.arange(self.n)] = own
        return by_class

    def _spread(self, alpha: Entrywise, sign: float) -> Array:
        if self.k > _MOST_TABULATED:
            others = np.broadcast_to(alpha, self.shape[0]).reshape(self.k - 1, self.n)
            return self._in_class_order(sign * others.sum(axis=0), others)
        whole = np.empty((self.k, self.n))
        whole[1:].reshape(-1)[:] = alpha
        whole[0] = sign * whole[1:].sum(axis=0)
        return self.by_class(whole)

    @cached_property
    def row_norms(self) -> Array:
        return np.tile(np.sqrt(2) * self.base.row_norms, self.k - 1)

    def grams_against(self, d: Array | None) -> Iterator[tuple[int, Array]]:
        """Yield each class that is a reference, with the weighted Gram matrix of its rows for each
        of the other classes in order."""
        weights = np.broadcast_to(1.0 if d is None else d, self.shape[0]).reshape(-1, self.n)
        for reference in np.unique(self.reference).tolist():
            rows = np.flatnonzero(self.reference == reference)
            yield reference, _grams(self.base.rows(rows), weights[:, rows])

    def _gram(self, d: Array | None) -> Array:
        if self.k <= _MOST_TABULATED:
            return super()._gram(d)
        couplings = np.zeros((self.k, self.k, self.p, self.p))
        for reference, grams in self.grams_against(d):
            others = np.delete(np.arange(self.k), reference)
            couplings[reference, others] += grams
            couplings[others, reference] += grams
        return self._laplacian(couplings)

    def _laplacian(self, couplings: Array) -> Array:
        """Return Σ (eₐ − e_b)(eₐ − e_b)' ⊗ couplings[a, b] over the pairs, in place."""
        classes = np.arange(self.k)
        couplings[classes, classes] = -couplings.sum(axis=1)
        return -couplings.transpose(0, 2, 1, 3).reshape(self.shape[1], self.shape[1])

    def pairs(self, q: Array, most: int) -> tuple[PerOutput, Array] | None:
        """Return the pairs of classes that count in `coupled_gram`, as an operator, and their
        weights. Return None if there are none, or more than `most`."""
        shares = q / (q.sum(axis=0) + 1e-300)
        leading = np.partition(q, -2, axis=0)[-2:]
        least = 1e-12 * float((leading[0] * shares.max(axis=0)).max())
        plus = []
        minus = []
        weights = []
        count = 0
        for first in range(self.k - 1):
            own = (shares[first] * q[first + 1 :]).ravel()
            kept = np.flatnonzero(own > least)
            if (count := count + len(kept)) > most:
                return None
            plus.append(self._places[first, kept % self.n])
            minus.append(self._places[first + 1 :].ravel()[kept])
            weights.append(own[kept])
        pairs = PerOutput(self.base, self.k, np.concatenate(plus), np.concatenate(minus))
        return (pairs, np.concatenate(weights)) if count else None

    def coupled_gram(self, q: Array) -> Array:
        """The Gram matrix for the weights diag(q) − qq'/Σq on each row's choices. That is a sum
        over pairs of classes, each of weight qₐq_b/Σq, in which nothing cancels."""
        q = self.by_class(q)
        shares = q / (q.sum(axis=0) + 1e-300)
        if self.k <= _MOST_TABULATED:
            pairs = ((a, b) for a in range(self.k) for b in range(a))
            return self._assembled((a, b, self._gram_of_rows(q[a] * shares[b])) for a, b in pairs)
        couplings = np.zeros((self.k, self.k, self.p, self.p))
        for a in range(1, self.k):
            raise_if_abandoned()
            couplings[a, :a] = couplings[:a, a] = _grams(self.base, q[a] * shares[:a])
        return self._laplacian(couplings)


def _grams(design: Explicit, weights: Array) -> Array:
    """Return the design's Gram matrix for each line of weights."""
    (n, p) = design.shape
    count = len(weights)
    if p > count:
        return np.array([design._gram(line) for line in weights])
    grams = np.zeros((count, p * p))
    step = max(8 * CACHE_ENTRIES // max(p * p, 1), 1)
    for start in range(0, n, step):
        rows = design.take(np.arange(start, min(start + step, n)), np.arange(p))
        products = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), p * p)
        grams += weights[:, start : start + step] @ products
    return grams.reshape(count, p, p)
