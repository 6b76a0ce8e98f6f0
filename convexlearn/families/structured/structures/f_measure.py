"""The signs of a whole sample as one output, with s(y) = Σ yᵢzᵢ and Δ = 1 − F₁ (Joachims 2005).

Δ depends only on how many rows of each class are flipped, so each class is a chain that counts. A
part is (row, flips before it, whether it flips), and the last ones join the two counts. Scores are
measured from the truth's.
"""

import math
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.families.structured.structures.base import (
    BestOutputs,
    SparseEntries,
    Structure,
    StructuredOutputs,
    StructureSize,
)


class FMeasureSigns(Structure):
    """The signs of all the rows, as the one example of a structure."""

    method = "sorting"

    def __init__(self, positive: Mask) -> None:
        """Put the positive rows first in `rows`."""
        self.n = len(positive)
        self.n_positive = int(positive.sum())
        super().__init__(
            np.argsort(~positive, kind="stable"), np.array([0, self.n]), (self.n, 1), 0
        )
        self._is_positive = np.arange(self.n) < self.n_positive
        self._rank_in_class = np.arange(self.n) - self.n_positive * ~self._is_positive
        self._gain = np.where(self._is_positive, -2.0, 2.0)
        self._first_join = 2 * self.n * (self.n + 1)

    def _output_with(self, flips: Mask) -> StructuredOutputs:
        """Return the output that differs from the truth in these rows."""
        sides = np.split(flips, [self.n_positive])
        before = np.concatenate([np.cumsum(side) - side for side in sides])
        join = self._first_join + sides[0].sum() * (self.n + 1) + sides[1].sum()
        parts = np.append(2 * (np.arange(self.n) * (self.n + 1) + before) + flips, join)
        return StructuredOutputs.of(np.zeros(1, np.intp), np.zeros(len(parts), np.intp), parts)

    @cached_property
    def truth(self) -> StructuredOutputs:
        return self._output_with(np.zeros(self.n, bool))

    def _cost(self, misses: Indices, alarms: Indices) -> Array:
        """Return 1 − F₁ for these numbers of misses and false alarms."""
        return (misses + alarms) / (2 * self.n_positive - misses + alarms)

    def best(self, z: Array, examples: Indices, augmented: bool) -> BestOutputs:
        gains = np.split(self._gain * z[self.rows], [self.n_positive])
        orders = [np.argsort(-side, kind="stable") for side in gains]
        of_misses, of_alarms = (
            np.append(0.0, np.cumsum(g[o])) for g, o in zip(gains, orders, strict=True)
        )
        misses = np.arange(len(of_misses))

        def value(alarms: Indices) -> Array:
            score = of_misses + of_alarms[alarms]
            return score + self._cost(misses, alarms) if augmented else score

        # For each number of misses the value is concave in the false alarms.
        low = np.zeros_like(misses)
        high = np.full_like(misses, len(of_alarms) - 1)
        while (low < high).any():
            middle = (low + high) // 2
            rises = value(np.minimum(middle + 1, high)) > value(middle)
            low = np.where(rises, middle + 1, low)
            high = np.where(rises, high, middle)
        n_misses = int(value(low).argmax())
        flips = np.zeros(self.n, bool)
        flips[orders[0][:n_misses]] = True
        flips[self.n_positive + orders[1][: low[n_misses]]] = True
        return BestOutputs(self._output_with(flips), value(low)[[n_misses]])

    def _steps(self, parts: Indices) -> tuple[Indices, Indices, Indices, Indices]:
        """Return the positions of the rows' parts, their rows, earlier flips, and own flips."""
        at = np.flatnonzero(parts < self._first_join)
        return at, *np.divmod(parts[at] // 2, self.n + 1), parts[at] % 2

    def _joins(self, parts: Indices) -> tuple[Indices, Indices, Indices]:
        """Return the positions of the joining parts, with their misses and false alarms."""
        at = np.flatnonzero(parts >= self._first_join)
        return at, *np.divmod(parts[at] - self._first_join, self.n + 1)

    def usage(self, parts: Indices) -> SparseEntries:
        at, row, _, flips = self._steps(parts)
        return SparseEntries.of((at, self.rows[row], self._gain[row] * flips))

    def cost(self, parts: Indices) -> Array:
        at, misses, alarms = self._joins(parts)
        costs = np.zeros(len(parts))
        costs[at] = self._cost(misses, alarms)
        return costs

    def balance(self, parts: Indices) -> SparseEntries:
        """Return the equations: one for the whole, then each row and count of flips up to it."""
        at, row, before, flips = self._steps(parts)
        joins, misses, alarms = self._joins(parts)
        later = self._rank_in_class[row] > 0
        stride = self.n + 1
        return SparseEntries.of(
            (at, 1 + row * stride + before + flips, 1.0),
            (at[later], (1 + (row - 1) * stride + before)[later], -1.0),
            (joins, 0, 1.0),
            (joins, 1 + (self.n_positive - 1) * stride + misses, -1.0),
            (joins, 1 + (self.n - 1) * stride + alarms, -1.0),
        )

    def supply(self) -> SparseEntries:
        return SparseEntries.of((np.zeros(1, np.intp), 0, 1.0))

    def knows(self, parts: Indices) -> Mask:
        known = np.zeros(len(parts), bool)
        at, row, before, _ = self._steps(parts)
        known[at] = (row >= 0) & (before <= self._rank_in_class[np.maximum(row, 0)])
        at, misses, alarms = self._joins(parts)
        known[at] = (misses <= self.n_positive) & (alarms <= self.n - self.n_positive)
        return known

    def all_parts(self) -> Indices:
        numbers = np.arange(self._first_join + (self.n + 1) ** 2)
        return numbers[self.knows(numbers)]

    def size(self) -> StructureSize:
        joins = (self.n_positive + 1) * (self.n - self.n_positive + 1)
        states = int(self._rank_in_class.sum()) + self.n
        return StructureSize(2 * states + joins, states + self.n + 1, self.n * math.log(2))
