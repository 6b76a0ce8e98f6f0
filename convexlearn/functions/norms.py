"""Vector norms. Each dual norm is a maximum over groups of entries, which `dual_parts` exposes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.functions import shrinkage
from convexlearn.functions.affine import Affine
from convexlearn.functions.conic import ConicForm, Need
from convexlearn.functions.shrinkage import Shrunk


class Reduced(NamedTuple):
    """A norm of z as a simpler norm of some of its magnitudes, and the way back for a prox."""

    gauge: Norm
    magnitudes: Array
    lift: Callable[[Shrunk], Shrunk]


class Norm(ABC):
    """A norm, with its dual norm, its prox and its conic description."""

    needs: frozenset[Need] = frozenset()
    cone_sides: Sequence[int] = ()
    exponent: float | None = None

    @abstractmethod
    def value(self, z: Array) -> float:
        """Return ‖z‖."""

    @abstractmethod
    def dual_parts(self, alpha: Array) -> Array:
        """Return for each entry the dual norm of its group alone."""

    @abstractmethod
    def epigraph(self, form: ConicForm, z: Affine) -> Affine:
        """Return one expression whose least value under the cones added to `form` is ‖z‖."""

    def dual(self, alpha: Array) -> float:
        """Return the dual norm of α."""
        return float(self.dual_parts(alpha).max())

    def reduce(self, z: Array) -> Reduced:
        """Return the norm of z as a simpler norm, which has `shrink`, of some magnitudes."""
        return Reduced(self, z, lambda shrunk: shrunk)

    def shrink(self, z: Array, t: float) -> Shrunk:
        """Return the prox of t‖·‖. A norm has either this or its own `reduce`."""
        raise NotImplementedError(f"{type(self).__name__} must be reduced first")

    def simplified(self, z: Array, pushed: Array, level: float) -> Array | None:
        """Return z without the parts in which `pushed`, a dual moved towards z, is below `level`.

        Only a norm whose kinks are not at zero entries has this. The others return None.
        """
        return None


class SumNorm(Norm):
    """Σ|z|."""

    def value(self, z: Array) -> float:
        return float(np.abs(z).sum())

    def dual_parts(self, alpha: Array) -> Array:
        return np.abs(alpha)

    def shrink(self, z: Array, t: float) -> Shrunk:
        return shrinkage.of_sum(z, t)

    def epigraph(self, form: ConicForm, z: Affine) -> Affine:
        return _above(form, z, z.magnitude()).sum()


class MaxNorm(Norm):
    """max|z|."""

    def value(self, z: Array) -> float:
        return float(np.abs(z).max())

    def dual_parts(self, alpha: Array) -> Array:
        return np.full(len(alpha), np.abs(alpha).sum())

    def epigraph(self, form: ConicForm, z: Affine) -> Affine:
        return _above(form, z, typical(z.magnitude()))

    def shrink(self, z: Array, t: float) -> Shrunk:
        return shrinkage.of_largest_sum(z, t, (len(z), 1), axis=1)


class LargestSum(Norm):
    """The largest absolute sum along one axis of the matrix that z is, row by row."""

    def __init__(self, shape: tuple[int, int], axis: int) -> None:
        self.shape = shape
        self.axis = axis

    def value(self, z: Array) -> float:
        return float(np.abs(z).reshape(self.shape).sum(axis=self.axis).max())

    def dual_parts(self, alpha: Array) -> Array:
        return np.full(len(alpha), np.abs(alpha).reshape(self.shape).max(axis=self.axis).sum())

    def shrink(self, z: Array, t: float) -> Shrunk:
        return shrinkage.of_largest_sum(z, t, self.shape, self.axis)

    def simplified(self, z: Array, pushed: Array, level: float) -> Array | None:
        return np.where(self.shrink(pushed, level).x == 0, 0.0, z) if level > 0 else None

    def epigraph(self, form: ConicForm, z: Affine) -> Affine:
        sum_of_entry = np.indices(self.shape)[1 - self.axis].ravel()
        sums = _above(form, z, z.magnitude()).summed(sum_of_entry, self.shape[1 - self.axis])
        t = form.variable(typical(sums.magnitude()))
        form.nonnegative(t - sums)
        return t


def largest_sum(shape: tuple[int, int], axis: int) -> Norm:
    """Return `LargestSum` as the simplest norm that it equals."""
    if shape[1 - axis] <= 1:
        return SumNorm()
    return MaxNorm() if shape[axis] == 1 else LargestSum(shape, axis)


class GroupNorm(Norm):
    """Σ‖z_g‖₂ over consecutive groups of the given sizes; with one group, the Euclidean norm."""

    needs = frozenset({"second_order"})

    def __init__(self, sizes: Indices) -> None:
        self.sizes = sizes
        self._starts = np.cumsum(sizes) - sizes

    def _lengths(self, z: Array) -> Array:
        return np.sqrt(np.add.reduceat(z * z, self._starts))

    def value(self, z: Array) -> float:
        return float(self._lengths(z).sum())

    def dual_parts(self, alpha: Array) -> Array:
        return np.repeat(self._lengths(alpha), self.sizes)

    def reduce(self, z: Array) -> Reduced:
        lengths = self._lengths(z)
        divisors = np.where(lengths > 0, lengths, 1.0)

        def lift(small: Shrunk) -> Shrunk:
            kept = np.repeat(np.where(lengths > 0, small.x / divisors, small.diagonal), self.sizes)

            def jacobian(dz: Array) -> Array:
                along = np.add.reduceat(z * dz, self._starts, axis=-1) / divisors
                radial = (small.jacobian(along) - along * small.x / divisors) / divisors
                return kept * dz + z * np.repeat(radial, self.sizes, axis=-1)

            return Shrunk(kept * z, jacobian, kept)

        return Reduced(SumNorm(), lengths, lift)

    def epigraph(self, form: ConicForm, z: Affine) -> Affine:
        t = form.variable(np.maximum.reduceat(z.magnitude(), self._starts))
        form.second_order(t, z, self.sizes)
        return t.sum()


def group_norm(sizes: list[int]) -> Norm:
    """Return Σ‖z_g‖₂ as the simplest norm that it equals."""
    return SumNorm() if max(sizes, default=0) <= 1 else GroupNorm(np.array(sizes))


def typical(sizes: Array) -> Array:
    """Return one size to stand for many: their geometric mean, as an array of length one."""
    return np.exp(np.log(sizes).mean(keepdims=True))


def _above(form: ConicForm, z: Affine, unit: Array) -> Affine:
    """Return new variables that are at least |z|."""
    t = form.variable(unit)
    form.nonnegative(t - z)
    form.nonnegative(t + z)
    return t
