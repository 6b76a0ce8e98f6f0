"""Vector norms. Each dual norm is a maximum over groups of entries, which `dual_parts` exposes."""

from abc import ABC, abstractmethod

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.functions.affine import Affine
from convexlearn.functions.conic import ConicForm, Need


class Norm(ABC):
    needs: frozenset[Need] = frozenset()

    @abstractmethod
    def value(self, z: Array) -> float: ...

    @abstractmethod
    def dual_parts(self, alpha: Array) -> Array:
        """For each entry, the dual norm of its group alone."""

    @abstractmethod
    def epigraph(self, form: ConicForm, z: Affine) -> Affine:
        """One expression whose least value under the cones added to `form` is ‖z‖."""

    def dual(self, alpha: Array) -> float:
        return float(self.dual_parts(alpha).max())


class SumNorm(Norm):
    """Σ|z|."""

    def value(self, z: Array) -> float:
        return float(np.abs(z).sum())

    def dual_parts(self, alpha: Array) -> Array:
        return np.abs(alpha)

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

    def epigraph(self, form: ConicForm, z: Affine) -> Affine:
        t = form.variable(np.maximum.reduceat(z.magnitude(), self._starts))
        form.second_order(t, z, self.sizes)
        return t.sum()


def group_norm(sizes: list[int]) -> Norm:
    """Σ‖z_g‖₂ as the simplest norm that it equals."""
    return SumNorm() if max(sizes, default=0) <= 1 else GroupNorm(np.array(sizes))


def typical(sizes: Array) -> Array:
    """One size to stand for many: their geometric mean, as an array of length one."""
    return np.exp(np.log(sizes).mean(keepdims=True))


def _above(form: ConicForm, z: Affine, unit: Array) -> Affine:
    t = form.variable(unit)
    form.nonnegative(t - z)
    form.nonnegative(t + z)
    return t
