"""The interior-point method's state for g(Σ‖z_g‖₂), with its second-order cones eliminated.

Each group has a primal x = (t, z) and a dual y = (u, −α) in the cone, where u is the slope of g at
Σt and so the same for all. The scaling W of Nesterov and Todd (1998) has Wx = W⁻¹y = λ, and is
given by a size η and a point (w₀, w₁) with w₀² − ‖w₁‖² = 1. A step solves

    y + Δy = c − W²Δx,        λ∘(W⁻¹c) = target − the predictor's second-order term.

Eliminating Δt, with q = 1 + 2‖w₁‖², k = η²q and m = 2w₀w₁/q, leaves

    α + Δα = η²(I + 2w₁w₁')⁻¹Δz + m·(c₀ − u − Δu) − c₁.

So the term adds to the normal equations a diagonal less a rank of one in each group, and where u
can move, as for a ball, a rank of one across all of them. An entry of `l1` is a group of one.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.norms import GroupNorm, Norm
from convexlearn.functions.of_norm import OfNorm
from convexlearn.problem.normal import Contribution, contribution
from convexlearn.problem.spaces import Space
from convexlearn.problem.terms import Term
from convexlearn.problem.weighted_rows import WeightedRows
from convexlearn.solvers.native.complementarity import Move, OptimalitySums, PieceState

# A step goes at most this fraction of the way to a cone's curved boundary.
_FURTHEST = 0.99
# A warm start keeps this fraction of the dual of a group at zero.
_KEPT_DUAL = 0.8


class _Vectors(NamedTuple):
    """A vector for each cone: their first entries, and the others one cone after another."""

    head: Array
    tail: Array


class _Cones:
    """The Jordan algebra of second-order cones whose tails have these sizes."""

    def __init__(self, norm: Norm, n_entries: int) -> None:
        self.sizes = norm.sizes if isinstance(norm, GroupNorm) else None
        self.count = n_entries if self.sizes is None else len(self.sizes)
        self._starts = None if self.sizes is None else np.cumsum(self.sizes) - self.sizes

    def sums(self, by_entry: Array) -> Array:
        return by_entry if self._starts is None else np.add.reduceat(by_entry, self._starts)

    def spread(self, by_cone: Array) -> Array:
        return by_cone if self.sizes is None else by_cone.repeat(self.sizes)

    def lengths(self, tail: Array) -> Array:
        return np.sqrt(self.sums(tail * tail))

    def product(self, a: _Vectors, b: _Vectors) -> _Vectors:
        """Return a∘b."""
        tail = self.spread(a.head) * b.tail + self.spread(b.head) * a.tail
        return _Vectors(a.head * b.head + self.sums(a.tail * b.tail), tail)

    def quotient(self, a: _Vectors, b: _Vectors, determinant: Array) -> _Vectors:
        """Return the x with b∘x = a, given b's determinant."""
        head = (b.head * a.head - self.sums(b.tail * a.tail)) / determinant
        return _Vectors(head, (a.tail - self.spread(head) * b.tail) / self.spread(b.head))

    def boosted(self, by: _Vectors, a: _Vectors) -> _Vectors:
        """Return a under the hyperbolic rotation that takes (1, 0) to `by`."""
        along = self.sums(by.tail * a.tail)
        tail = a.tail + self.spread(a.head + along / (1 + by.head)) * by.tail
        return _Vectors(by.head * a.head + along, tail)

    def scaled(self, a: _Vectors, factors: Array) -> _Vectors:
        return _Vectors(factors * a.head, self.spread(factors) * a.tail)


def _inner(a: _Vectors, b: _Vectors) -> float:
    return float(a.head @ b.head + a.tail @ b.tail)


class NormState:
    """The state of a function of a sum of Euclidean norms, with the methods of `TermState`."""

    def __init__(self, term: Term, units: tuple[Entrywise, Entrywise], space: Space) -> None:
        assert isinstance(term.function, OfNorm)
        self.term = term
        self.function = term.function
        self.space = space
        self.units = units
        self.cones = _Cones(term.function.norm, term.operator.shape[0])
        (self.piece,) = term.function.outer.pieces
        # The state of g, unless it is linear.
        self.outer = None
        if self.piece.sides < 2:
            unit, dual_unit = (float(np.mean(each)) for each in units)
            self.outer = PieceState(self.piece, min(unit, term.size or unit), dual_unit)
        self.n_products = self.cones.count + int(self.piece.hard)

    def copy(self) -> NormState:
        """Return a state that can take steps without changing this one."""
        twin = copy.copy(self)
        twin.outer = copy.copy(self.outer)
        return twin

    def least_squares(self) -> tuple[Contribution, Array]:
        unit, dual_unit = self.units
        operator = self.term.operator
        weight = np.minimum(dual_unit, self.piece.upper) / unit
        if self.piece.curved:
            weight = 1 / self.piece.softness
        z = np.broadcast_to(self.term.shift, operator.shape[0])
        return contribution(self.space, operator, weight), operator.adjoint(weight * z)

    def natural_products(self, w: Array) -> float:
        self.z = self.term.at(w)
        return self.function.value(self.z)

    def start(self, mu: float, inflation: float) -> None:
        self.resume(np.zeros_like(self.z), mu)

    def complementarity_gap(self, w: Array, alpha: Array) -> float:
        self.z = self.term.at(w)
        return self.function.fenchel_young_gap(self.z, self.function.clip(alpha))

    def resume(self, alpha: Array, mu: float) -> None:
        """Begin on the central path at z, with some of this dual in the groups near zero."""
        cones = self.cones
        lengths = cones.lengths(self.z)
        self.u = self._first_slope(float(lengths.sum()), self.function.norm.dual(alpha), mu)
        self.t = mu / self.u / 2 + np.hypot(mu / self.u / 2, lengths)
        self.primal_determinant = mu / self.u * self.t
        if self.outer is not None:
            self.outer.resume(self.t.sum(keepdims=True), np.array([self.u]), mu)
            self.u = self.outer.u.item()
        room = self.primal_determinant / self.t / (self.t + lengths)
        kept = _KEPT_DUAL * room / np.maximum(cones.lengths(alpha) / self.u, 1.0)
        self.alpha = cones.spread(self.u / self.t) * self.z + cones.spread(kept) * alpha
        least = (1 - _KEPT_DUAL) * room * self.u**2
        self.dual_determinant = np.maximum(self.u**2 - cones.sums(self.alpha**2), least)

    def _first_slope(self, length: float, guess: float, mu: float) -> float:
        """Return a u at which Σt, which is at most the length + Σμ/u, suits g."""
        piece = self.piece
        products = self.cones.count * mu
        if piece.sides == 2:
            return float(piece.upper)
        if piece.hard:
            return max(guess, products / float(piece.kink))
        softness = float(piece.softness)
        return (length + np.sqrt(length**2 + 4 * softness * products)) / (2 * softness)

    def optimality_sums(self) -> OptimalitySums:
        cones = self.cones
        # Each x'y is a sum of nonnegative parts, since ut − α'z would cancel to rounding errors.
        length = cones.lengths(self.z)
        dual_length = cones.lengths(self.alpha)
        turn = self.z / cones.spread(length + 1e-300) - self.alpha / cones.spread(
            dual_length + 1e-300
        )
        self.products = (
            self.u * self.primal_determinant / (self.t + length)
            + length * self.dual_determinant / (self.u + dual_length)
            + length * dual_length * cones.sums(turn * turn) / 2
        )
        products = float(self.products.sum())
        if self.outer is not None:
            products += float(np.vdot(self.outer.T, self.outer.S))
        return OptimalitySums(self.function.outer.value(length.sum(keepdims=True)), products, 0.0)

    def _set_scaling(self) -> None:
        """Set η, w and λ, with λ's determinant and λ scaled to a determinant of one."""
        cones = self.cones
        primal_size = np.sqrt(self.primal_determinant)
        dual_size = np.sqrt(self.dual_determinant)
        x = cones.scaled(_Vectors(self.t, self.z), 1 / primal_size)
        y = cones.scaled(_Vectors(np.full(cones.count, self.u), -self.alpha), 1 / dual_size)
        self.determinant = primal_size * dual_size
        gamma = np.sqrt((1 + np.maximum(self.products / self.determinant, 1.0)) / 2)
        self.eta = np.sqrt(dual_size / primal_size)
        self.w = cones.scaled(_Vectors(x.head + y.head, y.tail - x.tail), 0.5 / gamma)
        total = x.head + y.head + 2 * gamma
        tail = cones.spread((gamma + y.head) / total) * x.tail
        tail += cones.spread((gamma + x.head) / total) * y.tail
        self.unit_point = _Vectors(gamma, tail)
        self.point = cones.scaled(self.unit_point, np.sqrt(self.determinant))

    def linearise(self, rigidity: float) -> tuple[Contribution, Array]:
        cones = self.cones
        self._set_scaling()
        self.q = 1 + 2 * cones.sums(self.w.tail**2)
        self.k = self.eta**2 * self.q
        self.m = cones.spread(2 * self.w.head / self.q) * self.w.tail
        self.c = self.scaled_c = _Vectors(np.zeros(cones.count), np.zeros(len(self.z)))
        operator = self.term.operator
        if cones.sizes is None:
            rows = WeightedRows(operator, self.eta**2 / self.q)
        else:
            directions = np.sqrt(2) * self.w.tail
            rows = WeightedRows(operator, cones.spread(self.eta**2), cones.sizes, directions)
        # How much u grows for each unit by which Σt would grow at a fixed u.
        self.kappa = 0.0
        if self.outer is not None:
            self.outer.linearise(rigidity)
            self.kappa = 1 / (1 / np.asarray(self.outer.D).item() + float(np.sum(1 / self.k)))
            rows = rows._replace(further_row=np.sqrt(self.kappa) * operator.adjoint(self.m))
        return rows, self._right_side()

    def correct(self, target: float) -> Array:
        cones = self.cones
        second_order = cones.product(self.scaled_dx, self.scaled_dy)
        wanted = _Vectors(target - second_order.head, -second_order.tail)
        self.scaled_c = cones.quotient(wanted, self.point, self.determinant)
        self.c = cones.scaled(cones.boosted(self.w, self.scaled_c), self.eta)
        if self.outer is not None:
            self.outer.correct(target)
        return self._right_side()

    def _slope_change(self, along_m: float) -> float:
        """Return Δu for a step whose m'Δz is this."""
        if self.outer is None:
            return 0.0
        growth = float(np.sum((self.c.head - self.u) / self.k)) - along_m
        return self.kappa * (self.outer.rho.item() + growth)

    def _right_side(self) -> Array:
        surplus = self.c.head - self.u - self._slope_change(0.0)
        return self.term.operator.adjoint(self.m * self.cones.spread(surplus) - self.c.tail)

    def follow(self, dw: Array) -> list[Move]:
        cones = self.cones
        self.dz = dz = self.term.operator.apply(dw)
        along_m = cones.sums(self.m * dz)
        du = self._slope_change(float(along_m.sum()))
        surplus = self.c.head - self.u - du
        dt = surplus / self.k - along_m
        if cones.sizes is None:
            curved = dz / self.q
        else:
            curved = dz - cones.spread(2 * cones.sums(self.w.tail * dz) / self.q) * self.w.tail
        alpha = cones.spread(self.eta**2) * curved + self.m * cones.spread(surplus) - self.c.tail
        self.dalpha = alpha - self.alpha
        self.scaled_dx = dx = cones.scaled(cones.boosted(self.w, _Vectors(dt, dz)), self.eta)
        parts = zip(self.scaled_c, self.point, dx, strict=True)
        self.scaled_dy = dy = _Vectors(*(c - point - d for c, point, d in parts))
        self.primal_growth = self._growth(dx)
        self.dual_growth = self._growth(dy)
        primal_blocking = -self.primal_growth[0].min() / _FURTHEST
        dual_blocking = -self.dual_growth[0].min() / _FURTHEST
        products = _inner(dy, self.point), _inner(dx, self.point), _inner(dx, dy)
        moves = [Move(primal_blocking, dual_blocking, *products)]
        if self.outer is not None:
            # Δu is known, and the change in Σt that goes with it is free of cancellation.
            moves.append(self.outer.follow(du / self.outer.D - self.outer.rho))
        return moves

    def _growth(self, step: _Vectors) -> tuple[Array, Array]:
        """Return the lower and the higher eigenvalue of a scaled step, relative to λ."""
        inverse = _Vectors(self.unit_point.head, -self.unit_point.tail)
        relative = self.cones.boosted(inverse, step)
        length = self.cones.lengths(relative.tail)
        size = np.sqrt(self.determinant)
        return (relative.head - length) / size, (relative.head + length) / size

    def advance(self, primal: float, dual: float) -> OptimalitySums:
        # The determinants are carried along, since t² − ‖z‖² would lose their digits.
        lower, higher = self.primal_growth
        self.primal_determinant = (
            self.primal_determinant * (1 + primal * lower) * (1 + primal * higher)
        )
        lower, higher = self.dual_growth
        self.dual_determinant = self.dual_determinant * (1 + dual * lower) * (1 + dual * higher)
        self.z = self.z + primal * self.dz
        self.t = np.sqrt(self.primal_determinant + self.cones.sums(self.z**2))
        self.alpha = self.alpha + dual * self.dalpha
        if self.outer is not None:
            self.outer.advance(primal, dual)
            self.u = self.outer.u.item()
        return self.optimality_sums()

    def dual(self) -> Array:
        return self.alpha
