"""The three uses of a norm.

| function     | conjugate                  |
|--------------|----------------------------|
| β‖z‖         | the constraint ‖α‖* ≤ β    |
| (β/2)‖z‖²    | ‖α‖*² / 2β                 |
| ‖z‖ ≤ radius | radius·‖α‖*                |

`scaled`, `squared` and `ball` return the piecewise form where there is one, so that solvers see it.
"""

import math

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions import shrinkage
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.curvature import Diagonal, General, Local
from convexlearn.functions.norms import GroupNorm, MaxNorm, Norm, SumNorm, typical
from convexlearn.functions.piecewise import Piece, Piecewise, at_least, at_most, equal_to
from convexlearn.functions.shrinkage import Shrunk


class OfNorm(Function):
    """g(‖z‖), where `outer` is g as a piecewise function of one nonnegative number."""

    def __init__(self, norm: Norm, outer: Piecewise) -> None:
        self.norm = norm
        self.outer = outer
        self.needs = norm.needs | (outer.needs or frozenset())
        self.is_constraint = outer.is_constraint
        self.cone_sides = norm.cone_sides
        self.exponent = norm.exponent
        # The radius of the conjugate's domain: β for β‖z‖, otherwise infinite.
        self._dual_radius = float(outer.pieces[0].upper)

    def value(self, z: Array) -> float:
        return self.outer.value(np.array([self.norm.value(z)]))

    def excess(self, z: Array) -> Array:
        return self.outer.excess(np.array([self.norm.value(z)]))

    def conjugate(self, alpha: Array) -> float:
        return self.outer.conjugate(np.array([self.norm.dual(alpha)]))

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        return -self._dual_radius, self._dual_radius

    def clip(self, alpha: Array) -> Array:
        return alpha / np.maximum(self.norm.dual_parts(alpha) / self._dual_radius, 1.0)

    def slack(self, alpha: Array, fraction: float, objective: float) -> Array:
        # Below the largest group an entry can move freely. Raising the largest by a fraction costs
        # that fraction of about α'z, which the objective bounds.
        return (1 + fraction) * self._level(alpha) - self.norm.dual_parts(alpha)

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        pushed = alpha + float(np.min(ratio)) * z
        if (simpler := self.norm.simplified(z, pushed, self._level(alpha))) is not None:
            return Face(simpler != z, simpler)
        vanishing = self.norm.dual_parts(alpha + ratio * z) < self._level(alpha)
        return Face(vanishing, np.zeros_like(z))

    def local(self, z: Array) -> Local:
        """Return β‖z‖₂, which alone has this, with the curvature of the parabola above it."""
        assert is_length(self)
        length = self.norm.value(z)
        curvature = self._dual_radius / max(length, 1e-150)
        return Local(self._dual_radius * length, curvature * z, lambda: Diagonal(curvature))

    def envelope(self, v: Array, sigma: Entrywise) -> Local:
        gauge, magnitudes, lift = self.norm.reduce(v)
        small = self._prox(gauge, magnitudes, float(sigma))
        shrunk = lift(small)
        slope = sigma * (v - shrunk.x)
        value = (
            self.outer.value(np.array([gauge.value(small.x)])) + float(slope @ slope / sigma) / 2
        )

        def curvature() -> General:
            diagonal = sigma * np.maximum(1 - shrunk.diagonal, 0.0)
            return General(lambda dz: sigma * (dz - shrunk.jacobian(dz)), diagonal)

        return Local(value, slope, curvature)

    def _prox(self, gauge: Norm, z: Array, sigma: float) -> Shrunk:
        """Return the prox of g(‖·‖)/σ, for a norm that has been reduced.

        Each use of a norm shrinks by some t. A square or a ball ties t to the result's length, ‖x‖
        = radius + softness·σ·t, which takes a term of rank one from the Jacobian.
        """
        if math.isfinite(self._dual_radius):
            return gauge.shrink(z, self._dual_radius / sigma)
        piece = self.outer.pieces[0]
        radius = float(piece.kink)
        compliance = float(piece.softness) * sigma
        if gauge.value(z) <= radius:
            return shrinkage.entrywise(z, 1.0 if radius else 0.0)

        def measure(t: float) -> tuple[float, float, Shrunk]:
            shrunk = gauge.shrink(z, t)
            normal = (z - shrunk.x) / t
            moved = shrunk.jacobian(normal)
            slope = max(float(normal @ moved) + compliance, 1e-300)
            excess = gauge.value(shrunk.x) - radius - compliance * t
            return excess, -slope, shrunk.plus_outer(moved, -1 / slope)

        return shrinkage.falling_root(measure, gauge.dual(z))

    def _level(self, alpha: Array) -> float:
        """Return the dual norm that a group must reach before its entries leave zero."""
        return self._dual_radius if math.isfinite(self._dual_radius) else self.norm.dual(alpha)

    def describe(self, form: ConicForm, z: Affine) -> None:
        length = self.norm.epigraph(form, z)
        if math.isfinite(self._dual_radius):
            form.add_linear(length * self._dual_radius)
        elif self.is_constraint:
            self.outer.describe(form, length)
        else:
            t = form.variable(typical(z.magnitude()))
            form.nonnegative(t - length)
            self.outer.describe(form, t)


def is_of_maximum(function: Function) -> bool:
    """Return whether a function depends only on the largest absolute entry."""
    return isinstance(function, OfNorm) and isinstance(function.norm, MaxNorm)


def is_of_lengths(function: Function) -> bool:
    """Return whether a function depends only on a sum of Euclidean norms, as `l1` is one too."""
    return isinstance(function, OfNorm) and isinstance(function.norm, GroupNorm | SumNorm)


def is_of_vector_norm(function: Function) -> bool:
    """Return whether a function depends only on a maximum, or only on a sum of Euclidean norms."""
    return is_of_maximum(function) or is_of_lengths(function)


def is_length(function: Function) -> bool:
    """Return whether a function is β‖z‖₂, which is smooth except at zero."""
    if not isinstance(function, OfNorm) or not isinstance(function.norm, GroupNorm):
        return False
    return len(function.norm.sizes) == 1 and function.outer.pieces[0].sides == 2


def scaled(norm: Norm, strength: float) -> Function:
    """Return strength·‖z‖."""
    absolute = Piecewise(Piece(-strength, strength))
    return absolute if isinstance(norm, SumNorm) else OfNorm(norm, absolute)


def squared(norm: Norm, strength: float, size: int) -> Function:
    """Return (strength/2)·‖z‖², for a z of `size` entries."""
    square = Piecewise(Piece(softness=1 / strength))
    euclidean = size == 1 or (isinstance(norm, GroupNorm) and len(norm.sizes) == 1)
    return square if euclidean else OfNorm(norm, square)


def ball(norm: Norm, radius: float) -> Function:
    """Return the constraint ‖z‖ ≤ radius."""
    if radius == 0:
        return Piecewise(equal_to(0.0))
    if isinstance(norm, MaxNorm):
        return Piecewise(at_most(radius), at_least(-radius))
    return OfNorm(norm, Piecewise(at_most(radius)))
