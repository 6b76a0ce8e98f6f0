"""One design for k outputs.

The coefficients are a k × p matrix V, output by output, and the scores VX' are k × n. An operator
here gives all the scores, some of them (the observed targets, or each row's own task), or
differences between two scores of one row (a class against the true one, a quantile against the
next). Nothing of size n·k·p is formed unless `to_sparse` is called.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask, SparseMatrix
from convexlearn.features.operators import CACHE_ENTRIES, Dense, Explicit, Operator
from convexlearn.functions.choices import choices_around
from convexlearn.products import divided_product
from convexlearn.progress import raise_if_abandoned


class PerOutput(Explicit):
    """An operator whose entry e is the score plus[e], less the score minus[e].

    Score c·n + i is output c of row i, and without `plus` there is an entry for every score.
    """

    def __init__(
        self, base: Explicit, k: int, plus: Indices | None = None, minus: Indices | None = None
    ) -> None:
        self.base = base
        self.k = k
        self.plus = plus
        self.minus = minus
        self.n, self.p = base.shape
        n_entries = k * self.n if plus is None else len(plus)
        self.shape = n_entries, k * self.p
        self.has_differences = minus is not None
        # With few entries for each row, computing every score would be mostly waste.
        self._has_few_entries = 8 * self.shape[0] < k * self.n

    @property
    def shares_rows(self) -> bool:
        """Whether every output is on all the rows of the design, or is set against one that is."""
        return self.has_differences or self.plus is None

    def on(self, base: Explicit) -> PerOutput:
        """Return the same entries of another design."""
        return PerOutput(base, self.k, self.plus, self.minus)

    @cached_property
    def _entries(self) -> tuple[Indices, Indices, Indices]:
        """Each entry's row, its output, and the output it is set against, or −1."""
        added = np.arange(self.shape[0]) if self.plus is None else self.plus
        outputs, rows = np.divmod(added, self.n)
        against = np.full(len(rows), -1) if self.minus is None else self.minus // self.n
        return rows, outputs, against

    @property
    def outputs(self) -> Indices:
        """Each entry's output, or of a difference the one that is added."""
        return self._entries[1]

    def of_outputs(self, entries: Indices, outputs: Indices) -> PerOutput:
        """Return these entries as an operator on the sorted `outputs`, which hold them all."""
        rows, plus, minus = (each[entries] for each in self._entries)
        added = np.searchsorted(outputs, plus) * self.n + rows
        if self.minus is not None:
            subtracted = np.searchsorted(outputs, minus) * self.n + rows
            return PerOutput(self.base, len(outputs), added, subtracted)
        is_every_score = np.array_equal(added, np.arange(len(outputs) * self.n))
        return PerOutput(self.base, len(outputs), None if is_every_score else added)

    @cached_property
    def _sparse(self) -> SparseMatrix:
        return self.to_sparse()

    def _scores(self, w: Array) -> Array:
        matrix = self.base.matrix
        coefficients = w.reshape(self.k, self.p)
        if isinstance(self.base, Dense):
            return divided_product(coefficients, matrix.T).ravel()
        return (matrix @ coefficients.T).T.ravel()

    def apply(self, w: Array) -> Array:
        if self._has_few_entries:
            return self._sparse @ w
        return self.of_scores(self._scores(w))

    def of_scores(self, scores: Array) -> Array:
        """Return the entries, given all the scores."""
        if self.plus is None:
            return scores
        return scores[self.plus] if self.minus is None else scores[self.plus] - scores[self.minus]

    def _scatter(self, alpha: Entrywise, sign: float) -> Array:
        """Return the entries' numbers summed on their scores, with `sign` on those subtracted."""
        alpha = np.broadcast_to(alpha, self.shape[0])
        if self.plus is not None:
            on_plus = np.bincount(self.plus, alpha, self.k * self.n).view(np.float64)
            if self.minus is not None:
                on_plus += sign * np.bincount(self.minus, alpha, self.k * self.n)
            alpha = on_plus
        return alpha.reshape(self.k, self.n)

    def on_scores(self, alpha: Array) -> Array:
        """Apply the adjoint of `of_scores`, and return a row for each output."""
        return self._scatter(alpha, -1.0)

    def _adjoint(self, alpha: Array) -> Array:
        if self._has_few_entries:
            return alpha @ self._sparse
        on_scores = self.on_scores(alpha)
        if isinstance(self.base, Dense):
            return divided_product(on_scores, self.base.matrix).ravel()
        return (on_scores @ self.base.matrix).ravel()

    def _summands(self, alpha: Array) -> Array:
        if self._has_few_entries:
            return np.abs(alpha) @ abs(self._sparse)
        return (self._scatter(np.abs(alpha), 1.0) @ abs(self.base.matrix)).ravel()

    def diagonal(self, d: Entrywise) -> Array:
        if self._has_few_entries:
            return np.broadcast_to(d, self.shape[0]) @ self._sparse.power(2)
        return (self._scatter(d, 1.0) @ self.base.matrix**2).ravel()

    @cached_property
    def _groups(self) -> list[tuple[int, int, Indices]]:
        """The entries, grouped by the pair of outputs that they involve."""
        _, outputs, against = self._entries
        keys = np.maximum(outputs, against) * (self.k + 1) + np.minimum(outputs, against) + 1
        order = np.argsort(keys, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []
        return [(int(outputs[g[0]]), int(against[g[0]]), g) for g in groups]

    def by_output(self) -> Iterator[tuple[int, Indices, Explicit]]:
        """Yield each output, its entries, and their rows. No entry may be a difference."""
        for output, _, entries in self._groups:
            design = self.base if self.plus is None else self.base.rows(self._entries[0][entries])
            yield output, entries, design

    def blocks(self, d: Entrywise) -> Array:
        """Return the k diagonal blocks of the Gram matrix, or just one if they are all the same."""
        if self._has_few_entries and not self.has_differences:
            d = np.broadcast_to(d, self.shape[0])
            blocks = np.zeros((self.k, self.p, self.p))
            for output, entries, rows in self.by_output():
                blocks[output] = rows.gram(d[entries])
            return blocks
        return self.blocks_on_scores(self._scatter(d, 1.0))

    def blocks_on_scores(self, weights: Array) -> Array:
        """Return those blocks for weights on the scores, with a row of weights for each output."""
        if (weights == weights[0]).all():
            uniform = weights[0].min() == weights[0].max()
            return self.base.gram(float(weights[0, 0]) if uniform else weights[0].copy())[None]
        return np.array([self._gram_of_rows(of_output) for of_output in weights])

    def _gram_of_rows(self, weights: Array) -> Array:
        rows = np.flatnonzero(weights > 0)
        if 2 * len(rows) > self.n:
            return self.base._gram(weights)
        return self.base.rows(rows)._gram(weights[rows]) if len(rows) else np.zeros((self.p,) * 2)

    def _assembled(self, parts: Iterator[tuple[int, int, Array]]) -> Array:
        """Return Σ (eₐ − e_b)(eₐ − e_b)' ⊗ part, with no e_b where b is −1."""
        gram = np.zeros((self.k, self.p, self.k, self.p))
        for a, b, part in parts:
            gram[a, :, a] += part
            if b >= 0:
                gram[b, :, b] += part
                gram[a, :, b] = gram[b, :, a] = -part
        return gram.reshape(self.shape[1], self.shape[1])

    def _gram(self, d: Array | None) -> Array:
        rows = self._entries[0]
        weights = np.ones(self.shape[0]) if d is None else d
        return self._assembled(
            (a, b, self._gram_of_rows(np.bincount(rows[g], weights[g], self.n).view(np.float64)))
            for a, b, g in self._groups
        )

    def _of_entries(self, entries: Indices | slice) -> tuple[Indices, Indices, Indices]:
        rows, plus, minus = self._entries
        return rows[entries], plus[entries], minus[entries]

    def _signs(self, entries: Indices | slice, outputs: Indices) -> Array:
        """Return the sign, or zero, with which each of these outputs counts in each entry."""
        _, plus, minus = self._of_entries(entries)
        return (plus[:, None] == outputs) * 1.0 - (minus[:, None] == outputs)

    def outer(self, e: Array) -> Array:
        outer = np.zeros((self.shape[0],) * 2)
        for output, of_output in enumerate(e.reshape(self.k, self.p)):
            signs = self._signs(slice(None), np.array([output]))[:, 0]
            entries = np.flatnonzero(signs)
            rows, places = np.unique(self._entries[0][entries], return_inverse=True)
            if len(rows):
                part = self.base.rows(rows).outer(of_output)[np.ix_(places, places)]
                outer[np.ix_(entries, entries)] += part * signs[entries] * signs[entries, None]
        return outer

    def rows(self, kept: Indices) -> PerOutput:
        plus = kept if self.plus is None else self.plus[kept]
        return PerOutput(self.base, self.k, plus, None if self.minus is None else self.minus[kept])

    def take(self, rows: Indices, columns: Indices) -> Array:
        outputs, features = np.divmod(columns, self.p)
        return self.base.take(self._of_entries(rows)[0], features) * self._signs(rows, outputs)

    def to_sparse(self) -> SparseMatrix:
        from scipy import sparse

        rows, plus, minus = self._entries
        taken = self.base.to_sparse()[rows]

        def moved(outputs: Indices) -> SparseMatrix:
            columns = taken.indices + np.repeat(outputs * self.p, np.diff(taken.indptr))
            return sparse.csr_array((taken.data, columns, taken.indptr), shape=self.shape)

        return moved(plus) if self.minus is None else moved(plus) - moved(minus)

    @cached_property
    def row_norms(self) -> Array:
        return self.base.row_norms[self._entries[0]] * (1.0 if self.minus is None else np.sqrt(2))

    @property
    def n_stored(self) -> int:
        return self.base.n_stored

    @property
    def n_nonzero(self) -> int:
        return self.base.n_nonzero * self.shape[0] // self.n * (2 if self.has_differences else 1)


# Up to this many classes, a table of every score's place reorders them faster than a mask does.
_MOST_TABULATED = 32


class Contrasts(PerOutput):
    """The design of classes that compete: how far each other class outscores a row's reference.

    Adding the same coefficients to every class changes nothing. A row's choices are its reference
    and then the others in order.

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
        self._has_few_entries = False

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
        """Reorder numbers from the order of each row's choices to that of the classes."""
        if self.k <= _MOST_TABULATED:
            return by_choice.take(self._sources).reshape(self.k, self.n)
        by_choice = by_choice.reshape(self.k, self.n)
        return self._in_class_order(by_choice[0], by_choice[1:])

    def _in_class_order(self, of_reference: Array, others: Array) -> Array:
        by_class = np.empty((self.k, self.n))
        by_class[:-1] = others
        np.copyto(by_class[1:], others, where=self._is_past_reference)
        by_class[self.reference, np.arange(self.n)] = of_reference
        return by_class

    def _scatter(self, alpha: Entrywise, sign: float) -> Array:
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
        """Yield each class that is a reference, with weighted Gram matrices of its rows.

        There is one matrix for each of the other classes, in order.
        """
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
        """Return the pairs of classes that count in `coupled_gram`, as an operator with weights.

        Return None if there are none, or more than `most`.
        """
        fractions = q / (q.sum(axis=0) + 1e-300)
        leading = np.partition(q, -2, axis=0)[-2:]
        least = 1e-12 * float((leading[0] * fractions.max(axis=0)).max())
        plus = []
        minus = []
        weights = []
        count = 0
        for first in range(self.k - 1):
            pair_weights = (fractions[first] * q[first + 1 :]).ravel()
            kept = np.flatnonzero(pair_weights > least)
            count += len(kept)
            if count > most:
                return None
            plus.append(self._places[first, kept % self.n])
            minus.append(self._places[first + 1 :].ravel()[kept])
            weights.append(pair_weights[kept])
        pairs = PerOutput(self.base, self.k, np.concatenate(plus), np.concatenate(minus))
        return (pairs, np.concatenate(weights)) if count else None

    def coupled_gram(self, q: Array) -> Array:
        """Return the Gram matrix for the weights diag(q) − qq'/Σq on each row's choices.

        That is a sum over pairs of classes, each of weight qₐq_b/Σq, in which nothing cancels.
        """
        q = self.by_class(q)
        fractions = q / (q.sum(axis=0) + 1e-300)
        if self.k <= _MOST_TABULATED:
            pairs = ((a, b) for a in range(self.k) for b in range(a))
            return self._assembled(
                (a, b, self._gram_of_rows(q[a] * fractions[b])) for a, b in pairs
            )
        couplings = np.zeros((self.k, self.k, self.p, self.p))
        for a in range(1, self.k):
            raise_if_abandoned()
            couplings[a, :a] = couplings[:a, a] = _grams(self.base, q[a] * fractions[:a])
        return self._laplacian(couplings)


def _grams(design: Explicit, weights: Array) -> Array:
    """Return the design's Gram matrix for each row of `weights`."""
    n, p = design.shape
    count = len(weights)
    if p > count:
        return np.array([design._gram(row_weights) for row_weights in weights])
    grams = np.zeros((count, p * p))
    step = max(8 * CACHE_ENTRIES // max(p * p, 1), 1)
    for start in range(0, n, step):
        rows = design.take(np.arange(start, min(start + step, n)), np.arange(p))
        products = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), p * p)
        grams += divided_product(weights[:, start : start + step], products)
    return grams.reshape(count, p, p)


def on_features(design: Operator, features: Indices) -> Explicit:
    """Return a design on these features alone, in every output."""
    if isinstance(design, PerOutput):
        return design.on(on_features(design.base, features))
    assert isinstance(design, Explicit)
    return design.on_columns(features)
