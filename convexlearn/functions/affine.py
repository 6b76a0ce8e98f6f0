"""Vectors of affine expressions Mx + c, kept as triplets, for writing conic descriptions."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices


@dataclass(frozen=True)
class Affine:
    """Entry i is constant[i] plus values[k]·x[columns[k]] for every k with rows[k] = i."""

    rows: Indices
    columns: Indices
    values: Array
    constant: Array

    # Makes `array * affine` call our __rmul__, not numpy's elementwise loop.
    __array_ufunc__ = None

    @staticmethod
    def of_variables(first: int, unit: Array) -> Affine:
        """Return consecutive variables from number `first`, each multiplied by its unit."""
        rows = np.arange(len(unit))
        return Affine(rows, rows + first, unit, np.zeros(len(unit)))

    @staticmethod
    def of_constants(constant: Array) -> Affine:
        """Return expressions that hold no variable."""
        none = np.zeros(0, np.intp)
        return Affine(none, none, np.zeros(0), constant)

    def __len__(self) -> int:
        return len(self.constant)

    def __add__(self, other: Affine | Entrywise) -> Affine:
        if not isinstance(other, Affine):
            return replace(self, constant=self.constant + other)
        size = max(len(self), len(other))
        left = self._repeated(size)
        right = other._repeated(size)
        return Affine(
            np.concatenate([left.rows, right.rows]),
            np.concatenate([left.columns, right.columns]),
            np.concatenate([left.values, right.values]),
            left.constant + right.constant,
        )

    def __mul__(self, factor: Entrywise) -> Affine:
        each = np.broadcast_to(factor, len(self))
        return replace(self, values=self.values * each[self.rows], constant=self.constant * each)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Affine:
        return self * -1.0

    def __sub__(self, other: Affine | Entrywise) -> Affine:
        return self + (-other)

    def __rsub__(self, other: Entrywise) -> Affine:
        return -self + other

    def sum(self) -> Affine:
        """Return the sum of the entries, as a vector of length one."""
        return replace(
            self, rows=np.zeros_like(self.rows), constant=self.constant.sum(keepdims=True)
        )

    def summed(self, into: Indices, size: int) -> Affine:
        """Return a vector of `size` entries, to whose entry into[i] entry i is added."""
        constant = np.bincount(into, self.constant, size).view(np.float64)
        return replace(self, rows=into[self.rows], constant=constant)

    def take(self, entries: Indices) -> Affine:
        """Return these entries, which may repeat."""
        counts = np.bincount(self.rows, minlength=len(self))
        taken = counts[entries]
        rows = np.repeat(np.arange(len(entries)), taken)
        jumps = np.cumsum(counts)[entries] - np.cumsum(taken)
        source = np.argsort(self.rows, kind="stable")[np.arange(len(rows)) + jumps[rows]]
        return Affine(rows, self.columns[source], self.values[source], self.constant[entries])

    def placed(self, positions: Indices, size: int) -> Affine:
        """Return a vector of `size` entries that holds these at `positions` and zeros elsewhere."""
        constant = np.zeros(size)
        constant[positions] = self.constant
        return replace(self, rows=positions[self.rows], constant=constant)

    def magnitude(self) -> Array:
        """Return each entry's largest coefficient: its size when the variables are of size one."""
        largest = np.zeros(len(self))
        np.maximum.at(largest, self.rows, np.abs(self.values))
        return largest

    def _repeated(self, size: int) -> Affine:
        """Return a single expression broadcast to `size` entries."""
        return self if len(self) == size else self.take(np.zeros(size, np.intp))
