"""Separable piecewise linear-quadratic functions, as a sum of pieces

    max over lower ≤ u ≤ upper of  u·r − ½·softness·u²,      r = sign·z − kink.

| piece                 | lower, upper | softness |
|-----------------------|--------------|----------|
| absolute value, l1    | −1, 1        | 0        |
| hinge                 | 0, 1         | 0        |
| Huber                 | −δ, δ        | 1        |
| square, l2            | −∞, ∞        | 1        |
| the constraint r ≤ 0  | 0, ∞         | 0        |
| the constraint r = 0  | −∞, ∞        | 0        |

The dual of the function is α = Σ sign·u. Where there are two pieces, one rises to the right and
the other to the left, both with lower = 0, so that α splits between them in one way only.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, least, total
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function, SeparableConjugate
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.curvature import Local


def _first(values: Entrywise) -> float:
    return values.item(0) if isinstance(values, np.ndarray) else values


@dataclass(frozen=True)
class Piece:
    """One piece. Its interval is finite, [0, ∞) or everything, and of one kind for every entry."""

    lower: Entrywise = -math.inf
    upper: Entrywise = math.inf
    softness: Entrywise = 0.0
    kink: Entrywise = 0.0
    sign: Entrywise = 1.0

    @cached_property
    def sides(self) -> int:
        """How many ends of the interval are finite."""
        return math.isfinite(_first(self.lower)) + math.isfinite(_first(self.upper))

    @cached_property
    def curved(self) -> bool:
        return _first(self.softness) > 0

    @property
    def hard(self) -> bool:
        """Whether it is a constraint."""
        return self.sides < 2 and not self.curved

    def times(self, weight: Entrywise) -> Piece:
        """Return the piece multiplied by a weight."""
        return Piece(
            lower=self.lower * weight if self.sides == 2 else self.lower,
            upper=self.upper * weight if self.sides == 2 else self.upper,
            softness=self.softness / weight if self.curved else 0.0,
            kink=self.kink,
            sign=self.sign,
        )

    def rows(self, kept: Indices) -> Piece:
        """Return the piece for these entries alone."""
        parameters = self.lower, self.upper, self.softness, self.kink, self.sign
        return Piece(*(x[kept] if isinstance(x, np.ndarray) else x for x in parameters))

    def residual(self, z: Array) -> Array:
        return self.sign * z - self.kink

    def clip(self, u: Array) -> Array:
        """Return the nearest point of the dual's interval."""
        return np.minimum(np.maximum(u, self.lower), self.upper) if self.sides else u

    def value(self, r: Array) -> float:
        """Return the sum over the entries at these residuals, leaving out a constraint."""
        if self.curved and not self.sides:
            return 0.5 * float(r @ (r / self.softness))
        if self.curved:
            u = self.clip(r / self.softness)
            return float(u @ (r - 0.5 * self.softness * u))
        return 0.0 if self.hard else float(np.maximum(self.lower * r, self.upper * r).sum())

    def values(self, r: Array) -> Array:
        """Return the summands of `value`."""
        if self.curved:
            u = self.clip(r / self.softness)
            return u * (r - 0.5 * self.softness * u)
        return np.zeros_like(r) if self.hard else np.maximum(self.lower * r, self.upper * r)


class Piecewise(Function):
    """A sum of one or two pieces, each entry perhaps with a weight."""

    separable = True

    def __init__(self, *pieces: Piece, weight: Entrywise | None = None) -> None:
        self.pieces = pieces if weight is None else tuple(p.times(weight) for p in pieces)
        self.needs = frozenset({"quadratic"} if any(p.curved for p in pieces) else ())
        self.smooth = all(p.curved for p in pieces)
        self.is_constraint = all(p.hard for p in pieces)

    @property
    def largest_curvature(self) -> float:
        if not self.smooth:
            return np.inf
        return sum(1 / least(p.softness) for p in self.pieces)

    def value(self, z: Array) -> float:
        if self.radius is not None:
            return self.radius * float(np.abs(z).sum())
        return sum(p.value(p.residual(z)) for p in self.pieces)

    def values(self, z: Array) -> Array:
        return total(p.values(p.residual(z)) for p in self.pieces)

    def rows(self, kept: Indices) -> Piecewise:
        return Piecewise(*(p.rows(kept) for p in self.pieces))

    def overshoot(self, alpha: Array) -> float:
        if (radius := self.radius) is None:
            return super().overshoot(alpha)
        return max(float(alpha.max()) / radius, -float(alpha.min()) / radius, 1.0)

    @cached_property
    def radius(self) -> float | None:
        """β if the function is β‖z‖₁, and otherwise None."""
        p = self.pieces[0]
        if len(self.pieces) > 1 or p.sides < 2 or p.curved or np.ndim(p.upper) or np.any(p.kink):
            return None
        return float(p.upper) if np.all(p.lower == -p.upper) else None

    def conjugate(self, alpha: Array) -> float:
        return float(self.conjugates(alpha).sum()) if self.radius is None else 0.0

    def conjugates(self, alpha: Array) -> Array:
        duals = ((p, p.clip(p.sign * alpha)) for p in self.pieces)
        return total(u * (p.kink + 0.5 * p.softness * u) for p, u in duals)

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        return self._box

    def separable_conjugate(self) -> SeparableConjugate:
        ordered = sorted(self.pieces, key=lambda p: _first(p.sign))
        below, above = (p.sign * p.kink for p in (ordered[0], ordered[-1]))
        return SeparableConjugate(*self._box, below, above, ordered[0].softness)

    @cached_property
    def _box(self) -> tuple[Entrywise, Entrywise]:
        ends = [(p.sign * p.lower, p.sign * p.upper) for p in self.pieces]
        return sum(np.minimum(*pair) for pair in ends), sum(np.maximum(*pair) for pair in ends)

    def derivatives(self, z: Array) -> tuple[Array, Array]:
        if (square := as_quadratic(self)) is not None:
            curvature = np.full(z.shape, 1 / square.softness)
            return (z - square.sign * square.kink) / square.softness, curvature
        slope = np.zeros_like(z)
        curvature = np.zeros_like(z)
        for p in self.pieces:
            free = p.residual(z) / p.softness
            u = p.clip(free)
            slope += p.sign * u
            curvature += (u == free) / p.softness
        return slope, curvature

    def envelope(self, v: Array, sigma: Entrywise) -> Local:
        softer = (replace(p, softness=p.softness + 1 / sigma) for p in self.pieces)
        return Piecewise(*softer).local(v)

    def excess(self, z: Array) -> Array:
        residuals = [(p, p.residual(z)) for p in self.pieces]
        return np.max([np.maximum(r, 0) if p.sides else np.abs(r) for p, r in residuals], axis=0)

    def confine(self, z: Array) -> Array:
        """Return the nearest point that meets this constraint exactly."""
        for p in self.pieces:
            z = np.where((p.residual(z) > 0) | (p.sides == 0), p.sign * p.kink, z)
        return z

    def interval(self, n: int) -> tuple[Array, Array]:
        """Return the least and the greatest that this constraint allows each of n entries."""
        return self.confine(np.full(n, -np.inf)), self.confine(np.full(n, np.inf))

    def slack(self, alpha: Array, fraction: float, objective: float) -> Array:
        slack = super().slack(alpha, fraction, objective)
        if self.smooth:
            return np.minimum(slack, np.sqrt(fraction * objective / self.pieces[0].softness))
        # Between two pieces α = 0 is a corner of the conjugate, and leaving it has a cost.
        return np.minimum(slack, np.abs(alpha)) if len(self.pieces) > 1 else slack

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        held = np.zeros(len(z), bool)
        at = np.zeros_like(z)
        if self.smooth:
            return Face(held, at, *self.derivatives(z))
        slope = np.zeros_like(z)
        for p in self.pieces:
            trial = p.sign * alpha + ratio * p.residual(z)
            u = p.clip(trial)
            slope += p.sign * u
            at = np.where(u == trial, p.sign * p.kink, at)
            held |= u == trial
        return Face(held, at, slope, np.zeros_like(z))

    def describe(self, form: ConicForm, z: Affine) -> None:
        for p in self.pieces:
            r = z * p.sign - p.kink
            if p.curved and p.sides == 0:
                form.add_squares(r, 1 / p.softness)
                continue
            if p.curved:
                smoothed = form.variable(z.magnitude())
                form.add_squares(smoothed, 1 / p.softness)
                r = r - smoothed
            if p.sides == 0:
                form.zero(r)
            elif p.sides == 1:
                form.nonnegative(-r)
            else:
                # r = above − below. Naming only `above` keeps the data in one row per entry.
                above = form.variable(z.magnitude())
                form.nonnegative(above)
                form.nonnegative(above - r)
                form.add_linear(above * p.upper - (above - r) * p.lower)


def as_quadratic(function: Function) -> Piece | None:
    """Return the one piece of a function that is a weighted sum of squares, or else None."""
    if isinstance(function, Piecewise) and function.smooth and function.pieces[0].sides == 0:
        return function.pieces[0]
    return None


def is_curve(function: Function) -> bool:
    """Return whether a function is smooth entry by entry, and not made of pieces."""
    return function.smooth and not isinstance(function, Piecewise)


def at_most(bound: float) -> Piece:
    """Return the constraint z ≤ bound."""
    return Piece(lower=0.0, kink=bound)


def at_least(bound: float) -> Piece:
    """Return the constraint z ≥ bound."""
    return Piece(lower=0.0, kink=-bound, sign=-1.0)


def equal_to(value: float) -> Piece:
    """Return the constraint z = value."""
    return Piece(kink=value)
