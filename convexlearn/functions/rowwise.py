"""A sum of one convex loss ℓ for each row, taken row by row, and its clipped form min(cap, ℓ).

Of all random scores with mean m and variance v, the least expected clipped loss is

    φ(m, v) = min over d of (cap·d² + v·ℓ(m + d)) / (v + d²).

The score is m + d with chance ρ = v/(v + d²), and otherwise far off and clipped. φ is the convex
envelope of the clipped loss in the moments (z, z²).
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, total
from convexlearn.functions.base import Function
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.functions.smooth import CurveSum

_MOST_STEPS = 200


def _slope(piece: Piece, r: Array, softer: Entrywise = 0.0) -> Array:
    if piece.curved or np.any(softer):
        return piece.clip(r / (piece.softness + softer))
    return np.where(r > 0, piece.upper, piece.lower)


def _piece_values(piece: Piece, r: Array) -> Array:
    u = _slope(piece, r)
    return u * (r - piece.softness * u / 2)


class Tangent(NamedTuple):
    """A line below ℓ that touches it at m + step, and its `height` at m."""

    step: Array
    slope: Array
    height: Array
    # The derivative of the slope in m.
    curvature: Array


class Envelope(NamedTuple):
    """φ, with its gradient (slope, −curvature/2) in the moments of z − m. Its Hessian in them is
    aa′, with a = (along, across)."""

    value: Array
    kept: Array
    slope: Array
    curvature: Array
    along: Array
    across: Array


class Rowwise:
    """The loss ℓ of each of n rows, and the cap at which it is clipped."""

    def __init__(self, function: Function, n: int, cap: float) -> None:
        """Keep a `function` whose weights are all one."""
        assert isinstance(function, Piecewise | CurveSum)
        self.function = function
        self.n = n
        self.cap = cap

    def values(self, z: Array) -> Array:
        """Return each row's ℓ, which is infinite where it overflows."""
        f = self.function
        with np.errstate(all="ignore"):
            if isinstance(f, CurveSum):
                values = f.values(z)
            else:
                values = total(_piece_values(p, p.residual(z)) for p in f.pieces)
        return np.where(np.isnan(values), np.inf, np.maximum(values, 0.0))

    def clipped(self, z: Array) -> Array:
        """Return min(cap, ℓ) for each row."""
        return np.minimum(self.values(z), self.cap)

    @cached_property
    def inside(self) -> Array:
        """Scores at which ℓ ≤ cap/2. Polyak's steps towards zero never overshoot."""
        f = self.function
        z = np.zeros(self.n)
        for _ in range(10 * _MOST_STEPS):
            values = self.values(z)
            high = values > self.cap / 2
            if not high.any():
                break
            if isinstance(f, CurveSum):
                slope = f.derivatives(z)[0]
            else:
                slope = total(p.sign * _slope(p, p.residual(z)) for p in f.pieces)
            high &= slope != 0
            z[high] -= values[high] / slope[high]
        return z

    @cached_property
    def ends(self) -> tuple[Array, Array]:
        """The two scores at and beyond which each row is clipped. They may be infinite."""
        ends = []
        for sign, steepest in zip((-1.0, 1.0), self.function.dual_box(), strict=True):
            near = np.full(self.n, -500.0)
            far = np.full(self.n, 500.0)
            for _ in range(60):
                middle = (near + far) / 2
                is_kept = self.values(self.inside + sign * np.exp2(middle)) < self.cap
                near = np.where(is_kept, middle, near)
                far = np.where(is_kept, far, middle)
            ends.append(self.inside + sign * np.where(steepest == 0, np.inf, np.exp2(far)))
        return ends[0], ends[1]

    @cached_property
    def unit(self) -> float:
        """The least change of score that takes a well-fitted row to the cap."""
        return float(min(np.abs(end - self.inside).min() for end in self.ends))

    def softened(self, softness: float) -> Rowwise:
        """Return it with each kink rounded off from below, by at most softness/2."""
        f = self.function
        if not isinstance(f, Piecewise) or f.smooth:
            return self
        pieces = (p if p.curved else replace(p, softness=softness) for p in f.pieces)
        twin = Rowwise(Piecewise(*pieces), self.n, self.cap)
        vars(twin).update(inside=self.inside, ends=self.ends, unit=self.unit)
        return twin

    def tangent(
        self, m: Array, tilt: Entrywise, stiffness: Array, guess: Entrywise = 0.0
    ) -> Tangent:
        """Return the tangent at the d that minimises ℓ(m + d) − tilt·d + stiffness·d²/2.

        That holds where the row is kept at m + d.
        """
        f = self.function
        if isinstance(f, CurveSum):
            return self._on_curve(f, m, tilt, stiffness, guess)
        slope, height, curvature = np.zeros((3, self.n))
        for p in f.pieces:
            free = p.residual(m + tilt / stiffness) / (p.softness + 1 / stiffness)
            u = p.clip(free)
            slope += p.sign * u
            height += u * (p.residual(m) - p.softness * u / 2)
            curvature += (u == free) / (p.softness + 1 / stiffness)
        return Tangent((tilt - slope) / stiffness, slope, height, curvature)

    def _on_curve(
        self, f: CurveSum, m: Array, tilt: Entrywise, stiffness: Array, guess: Entrywise
    ) -> Tangent:
        """Find the tangent by Newton's method, bisecting where it leaves its bracket or swings."""
        z = np.clip(m + guess, *self.ends)
        last = np.zeros(self.n)
        low = np.full(self.n, -np.inf)
        high = np.full(self.n, np.inf)
        for _ in range(_MOST_STEPS):
            at = z
            slope, curvature = f.derivatives(z)
            excess = slope - tilt + stiffness * (z - m)
            farthest = z - 2 * excess / stiffness
            low = np.where(excess > 0, np.maximum(low, farthest), z)
            high = np.where(excess > 0, z, np.minimum(high, farthest))
            new = z - excess / (curvature + stiffness)
            tiny = 1e-13 * (np.abs(z) + self.unit)
            swings = (excess * last < 0) & (2 * np.abs(excess) > np.abs(last))
            trusted = ((low < new) & (new < high) & ~swings) | (np.abs(new - z) <= tiny)
            z = np.clip(np.where(trusted, new, (low + high) / 2), *self.ends)
            last = excess
            if not (np.abs(z - at) > tiny).any():
                break
        step = np.where(stiffness > curvature, (tilt - slope) / stiffness, at - m)
        softened = stiffness - stiffness**2 / (curvature + stiffness)
        softened = np.where(
            stiffness > curvature, curvature / (1 + curvature / stiffness), softened
        )
        return Tangent(step, slope, self.values(at) - slope * (at - m), softened)

    def envelope(self, m: Array, v: Array) -> Envelope:
        """Return φ(m, v), by Dinkelbach's steps on κ = cap − φ.

        The best d is a prox step of length v/2κ.
        """
        cap = self.cap
        v = np.maximum(v, (1e-11 * self.unit) ** 2)
        d = (np.clip(m, *self.ends) + self.inside) / 2 - m
        kappa = v * (cap - self.values(m + d)) / (v + d * d)
        at_mean = cap - self.values(m)
        d = np.where(at_mean > kappa, 0.0, d)
        kappa = np.maximum(kappa, at_mean)
        for _ in range(_MOST_STEPS):
            stiffness = 2 * kappa / v
            d, alpha, _, curvature = self.tangent(m, 0.0, stiffness, d)
            rho = v / (v + d * d)
            loss = self.values(m + d)
            better = rho * (cap - loss)
            if not (better > kappa * (1 + 1e-13)).any():
                break
            kappa = np.maximum(kappa, better)
        value = np.minimum(cap * d * d / (v + d * d) + rho * loss, cap)
        h = rho * alpha**2 / (2 * kappa)
        root = (
            np.sqrt(curvature + h * np.maximum(1 - curvature / stiffness, 0.0)) * rho / (2 * kappa)
        )
        return Envelope(value, rho, rho * alpha, h, -root * (2 * kappa + alpha * d), root * alpha)
