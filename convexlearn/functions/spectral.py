"""Schatten norms: the p-norm of a matrix's singular values. p = 1 is the trace norm, and p = ∞
the spectral norm. The matrix is z, row by row.

With W turned to have no more columns than rows, each is an SDP in [[U, W], [W', V]] ⪰ 0:

    p < 2:  min ½(tr U + ‖V‖ of order p/(2 − p)),       p > 2:  U = tI and ‖V‖ of order p/2 ≤ t.

A norm of V's eigenvalues is bounded through the sums of its j largest (Ben-Tal and Nemirovski,
Lectures on Modern Convex Optimization, section 4.2).
"""

import math
from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions import shrinkage
from convexlearn.functions.affine import Affine
from convexlearn.functions.conic import ConicForm, packed
from convexlearn.functions.norms import MaxNorm, Norm, Reduced, SumNorm, group_norm, typical
from convexlearn.functions.shrinkage import Shrunk


def schatten_norm(shape: tuple[int, int], p: float) -> Norm:
    """Return the Schatten p-norm as the simplest norm that it equals."""
    if p == 2 or min(shape) <= 1:
        return group_norm([shape[0] * shape[1]])
    return SchattenNorm(shape, p)


class _PowerNorm(Norm):
    """The p-norm of a nonnegative vector, for 1 < p < ∞."""

    def __init__(self, p: float) -> None:
        self.p = p

    def value(self, z: Array) -> float:
        return shrinkage.power_norm(z, self.p)

    def dual_parts(self, alpha: Array) -> Array:
        return np.full(len(alpha), shrinkage.power_norm(alpha, self.p / (self.p - 1)))

    def shrink(self, z: Array, t: float) -> Shrunk:
        return shrinkage.of_power(z, t, self.p)

    def epigraph(self, form: ConicForm, z: Affine) -> Affine:
        t = form.variable(typical(z.magnitude()))
        parts = form.variable(z.magnitude())
        form.power(parts, t.take(np.zeros(len(z), np.intp)), z, 1 / self.p)
        form.nonnegative(t - parts.sum())
        return t


def _vector_norm(p: float) -> Norm:
    if p == 1:
        return SumNorm()
    return MaxNorm() if p == math.inf else _PowerNorm(p)


class SchattenNorm(Norm):
    """The p-norm of the singular values of a matrix of this shape."""

    def __init__(self, shape: tuple[int, int], p: float) -> None:
        self.shape = shape
        self.p = p
        self.gauge = _vector_norm(p)
        self.needs = frozenset({"semidefinite"})
        self.cone_sides = [sum(shape)]
        if isinstance(self.gauge, _PowerNorm):
            self.needs |= {"power"}
            self.exponent = 1 / self._order_of_corner()
            self.cone_sides += [min(shape)] * (2 * min(shape) - 2)

    def _order_of_corner(self) -> float:
        return self.p / (2 - self.p) if self.p < 2 else self.p / 2

    def _tall(self, z: Array) -> Array:
        matrix = z.reshape(*z.shape[:-1], *self.shape)
        return matrix if self.shape[0] >= self.shape[1] else matrix.swapaxes(-1, -2)

    def _flat(self, tall: Array) -> Array:
        matrix = tall if self.shape[0] >= self.shape[1] else tall.swapaxes(-1, -2)
        return matrix.reshape(*tall.shape[:-2], -1)

    def _singular_values(self, z: Array) -> Array:
        if not np.isfinite(z).all():
            return np.full(min(self.shape), np.inf)
        return np.asarray(np.linalg.svd(self._tall(z), compute_uv=False), float)

    def value(self, z: Array) -> float:
        return self.gauge.value(self._singular_values(z))

    def dual_parts(self, alpha: Array) -> Array:
        return np.full(len(alpha), self.gauge.dual(self._singular_values(alpha)))

    def simplified(self, z: Array, pushed: Array, level: float) -> Array | None:
        if self.p != 1:
            return None
        rank = np.count_nonzero(self._singular_values(pushed) > level)
        left, values, right = np.linalg.svd(self._tall(z), full_matrices=False)
        if not values[rank:].any():
            return z
        return self._flat(left[:, :rank] * values[:rank] @ right[:rank])

    def reduce(self, z: Array) -> Reduced:
        left, values, right = np.linalg.svd(self._tall(z), full_matrices=False)

        def lift(small: Shrunk) -> Shrunk:
            x = self._flat(left * small.x @ right)
            kept = np.divide(small.x, values, out=small.diagonal + 0 * values, where=values > 0)
            jacobian = self._jacobian(left, values, right, small, kept)
            return Shrunk(x, jacobian, float(kept.mean()))

        return Reduced(self.gauge, values, lift)

    def _jacobian(
        self, left: Array, values: Array, right: Array, small: Shrunk, kept: Array
    ) -> Callable[[Array], Array]:
        """Return the product with the prox's Jacobian.

        In the singular bases, the symmetric and the skew part of a change are each scaled entry by
        entry, by divided differences (Lewis and Sendov 2005).
        """
        scalings: list[Array] = []
        diagonal = np.arange(len(values))

        def quotients(sign: float) -> Array:
            below = values[:, None] + sign * values
            limit = np.broadcast_to(small.diagonal, below.shape).copy()
            apart = np.abs(below) > 1e-9 * values[0]
            return np.divide(small.x[:, None] + sign * small.x, below, out=limit, where=apart)

        def jacobian(dz: Array) -> Array:
            if not scalings:
                symmetric, skew = (np.clip(quotients(sign), 0, 1) for sign in (-1.0, 1.0))
                scalings.extend([(symmetric + skew) / 2, (symmetric - skew) / 2])
            rotated = self._tall(dz) @ right.T
            core = left.T @ rotated
            moved = scalings[0] * core + scalings[1] * core.swapaxes(-1, -2)
            moved[..., diagonal, diagonal] = small.jacobian(core[..., diagonal, diagonal])
            return self._flat((left @ (moved - core * kept) + rotated * kept) @ right)

        return jacobian

    def epigraph(self, form: ConicForm, z: Affine) -> Affine:
        long = max(self.shape)
        short = min(self.shape)
        unit = typical(z.magnitude())
        if self.p < 2:
            top = _symmetric(form, long, unit)
        else:
            t = form.variable(unit)
            top = _times_identity(t, long)
        corner = _times_identity(t, short) if self.p == math.inf else _symmetric(form, short, unit)
        places = packed(long + short)
        size = (long + short) * (long + short + 1) // 2
        across = places[:long, long:] if self.shape[0] >= self.shape[1] else places[long:, :long]
        form.semidefinite(
            top.placed(np.arange(len(top)), size)
            + z.placed(across.ravel(), size)
            + corner.placed(places[long:, long:][np.tril_indices(short)], size)
        )
        if self.p < 2:
            bound = _eigenvalue_norm(form, corner, short, self._order_of_corner())
            return (_trace(top, long) + bound) * 0.5
        if self.p < math.inf:
            form.nonnegative(t - _eigenvalue_norm(form, corner, short, self._order_of_corner()))
        return t


def _symmetric(form: ConicForm, side: int, unit: Array) -> Affine:
    return form.variable(np.repeat(unit, side * (side + 1) // 2))


def _times_identity(t: Affine, side: int) -> Affine:
    return t.take(np.zeros(side, np.intp)).placed(packed(side).diagonal(), side * (side + 1) // 2)


def _trace(matrix: Affine, side: int) -> Affine:
    return matrix.take(packed(side).diagonal()).sum()


def _eigenvalue_norm(form: ConicForm, matrix: Affine, side: int, order: float) -> Affine:
    """Return a bound on the norm of this order of a semidefinite matrix's eigenvalues."""
    if order == 1:
        return _trace(matrix, side)
    unit = typical(matrix.magnitude())
    x = form.variable(np.repeat(unit, side))
    first = np.arange(side)
    form.nonnegative(x.take(first[:-1]) - x.take(first[1:]))
    form.nonnegative(x.sum() - _trace(matrix, side))
    for j in range(1, side):
        level = form.variable(unit)
        excess = _symmetric(form, side, unit)
        form.semidefinite(excess)
        form.semidefinite(excess - matrix + _times_identity(level, side))
        form.nonnegative(x.take(first[:j]).sum() - level * float(j) - _trace(excess, side))
    return _PowerNorm(order).epigraph(form, x)
