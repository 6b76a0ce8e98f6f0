"""The interior-point method's state for one term, with its per-entry variables eliminated.

A piece has residual r = sign·z − kink and dual u. Each finite end of u's interval is a side, with
direction e (+1 for the lower end, −1 for the upper), slack T = e·(u − end) and multiplier S:

    r − softness·u + Σ e·S = 0,        T·S = target,        T, S > 0.

Linearising and eliminating ΔS leaves  Δu = D·(Δr + ρ),  with

    1/D = softness + Σ S/T,        ρ = r − softness·u + Σ e·target/T.

So the term adds A'DA to the normal equations and nothing of its own size. T and S are arrays with
one row per side.
"""

from __future__ import annotations

import copy
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, for_each, total
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.problem.normal import Contribution, contribution
from convexlearn.problem.spaces import Space
from convexlearn.problem.terms import Term

_DIRECTIONS = np.array([[1.0], [-1.0]])
# An equality starts this much softer than a kink, and firms up only if it is slow to be met.
_SOFTEST_EQUALITY = 1e-4


class Move(NamedTuple):
    """What a search direction does to the slacks and multipliers.

    A step of 1/blocking reaches the boundary, and after steps a and b the products sum to Σ TS +
    a·by_dual + b·by_primal + ab·by_both.
    """

    primal_blocking: float
    dual_blocking: float
    by_dual: float
    by_primal: float
    by_both: float


def _net(per_side: Array) -> Array:
    """Return Σ e·x over the sides."""
    return per_side[0] - per_side[1] if len(per_side) == 2 else per_side[0]


class PieceState:
    """The residuals r, duals u, slacks T and multipliers S of one piece."""

    def __init__(self, piece: Piece, unit: Entrywise, dual_unit: Entrywise) -> None:
        self.piece = piece
        self.unit = unit
        self.is_equality = piece.hard and piece.sides == 0
        self.is_signed = isinstance(piece.sign, np.ndarray) or piece.sign != 1
        self.directions = _DIRECTIONS[: piece.sides]
        self.dual_unit = dual_unit
        self.firmness = _SOFTEST_EQUALITY if self.is_equality else 1.0

    def rows(self, kept: Indices) -> PieceState:
        """Return the state of these rows alone."""
        part = PieceState(self.piece.rows(kept), self.unit, self.dual_unit)
        part.r = self.r[kept]
        part.u = self.u[kept]
        part.T = self.T.take(kept, axis=1)
        part.S = self.S.take(kept, axis=1)
        return part

    def oriented(self, x: Array) -> Array:
        """Return x times the piece's sign."""
        return self.piece.sign * x if self.is_signed else x

    def least_squares_fit(self, z: Array) -> tuple[Entrywise, Array]:
        """Return the weight and the residual of this piece in the least-squares start."""
        p = self.piece
        r = self.piece.residual(z)
        if p.sides == 2:
            weight = (p.upper - p.lower) / (2 * self.unit)
        else:
            weight = self.dual_unit / self.unit
        if p.hard and p.sides == 0:
            weight = 1e6 * weight
        if p.curved:
            weight = np.minimum(weight, 1 / p.softness) if p.sides == 2 else 1 / p.softness
        return weight, np.maximum(r, 0.0) if p.sides == 1 else r

    def natural_products(self, z: Array) -> float:
        """Return the natural size of Σ T·S at z, from which the first target is set."""
        p = self.piece
        r = p.residual(z)
        if p.hard:
            return float(np.sum(np.maximum(r, 0.0 if p.sides else -r) * self.dual_unit))
        return p.value(r) if p.curved else float(np.sum(np.abs(r) * (p.upper - p.lower))) / 2

    def start(self, z: Array, mu: float, inflation: float) -> None:
        """Begin at z with products of about μ, and slacks `inflation` times their usual size."""
        p = self.piece
        self.r = r = p.residual(z)
        if p.sides == 0:
            self.u = r / p.softness if p.curved else np.zeros_like(r)
            self.T = self.S = np.zeros((0, len(r)))
        elif p.sides == 1:
            slack = np.maximum(-r, 0.0) + self.unit * inflation * max(1.0, (r / self.unit).max())
            self.u = mu / slack + (np.maximum(r, 0.0) / p.softness if p.curved else 0.0)
            self.T = self.u[None, :].copy()
            self.S = mu / self.T
        else:
            margin = 0.25 * (p.upper - p.lower)
            self.u = np.zeros_like(r) + np.clip(0.0, p.lower + margin, p.upper - margin)
            self.T = np.array([self.u - p.lower, p.upper - self.u])
            self.S = np.maximum(-self.directions * (r - p.softness * self.u), 0.0) + mu / self.T

    def resume(self, z: Array, alpha: Array, mu: float) -> None:
        """Begin at a nearly optimal pair, moved just far enough inside for products of μ."""
        p = self.piece
        self.r = r = p.residual(z)
        u = p.clip(self.oriented(alpha))
        if p.sides == 0:
            self.u = r / p.softness if p.curved else u
            self.T, self.S = np.zeros((2, 0, len(r)))
            return
        if p.sides == 2:
            widest_margin = (p.upper - p.lower) / 4
        else:
            widest_margin = np.sqrt(mu * self.dual_unit / self.unit)
        margin = mu / (np.abs(r - p.softness * u) + mu / widest_margin)
        self.u = np.clip(u, p.lower + margin, p.upper - margin)
        self.T = np.array([self.u - p.lower, p.upper - self.u][: p.sides])
        self.S = np.maximum(-self.directions * (r - p.softness * self.u), 0.0) + mu / self.T

    def linearise(self, rigidity: float) -> None:
        """Set D and the predictor's ρ, whose target is zero."""
        p = self.piece
        self.rho = self.predictor_rho = self.r - p.softness * self.u if p.curved else self.r
        # An equality, or an entry held at a kink, has no resistance to a change in u, and would
        # swamp the rest of the normal equations. A proximal term on u lends it a little.
        resistance = p.softness if p.curved else self.unit**2 / (self.firmness * rigidity)
        if p.sides:
            self.inverse_T = 1 / self.T
            resistance = sum(self.S * self.inverse_T, resistance)
        self.D = 1 / resistance
        self.centring: Array | None = None

    def follow(self, dz: Array) -> Move:
        """Work out the direction of u, T and S that goes with this change in z."""
        self.dr = self.oriented(dz)
        self.du = self.D * (self.dr + self.rho)
        if not self.piece.sides:
            return Move(0.0, 0.0, 0.0, 0.0, 0.0)
        self.dT = self.directions * self.du
        growth = self.dT * self.inverse_T
        # S·ΔT + T·ΔS = target − T·S, and centring = target/T.
        if self.centring is None:
            self.dS = self.S * (-1.0 - growth)
            blocking = 1 + growth.max()
        else:
            self.dS = self.centring - self.S * (1.0 + growth)
            blocking = -(self.dS / self.S).min()
        products = np.vdot(self.dT, self.S), np.vdot(self.T, self.dS), np.vdot(self.dT, self.dS)
        return Move(blocking, -growth.min(), *products)

    def correct(self, target: float) -> None:
        """Aim at the central path, less the predictor's second-order term (Mehrotra)."""
        if self.piece.sides:
            self.centring = (target - self.dT * self.dS) * self.inverse_T
            self.rho = self.predictor_rho + _net(self.centring)

    def advance(self, primal: float, dual: float) -> None:
        """Take steps of these lengths along the latest direction."""
        if self.is_equality:
            before, after = (np.abs(r / self.unit).max() for r in (self.r, self.r + self.dr))
            if after > max(0.1 * before, 1e-11):
                self.firmness = min(self.firmness * (1e3 if after > 0.5 * before else 10), 1e16)
            elif after < 1e-4 * before:
                self.firmness = max(self.firmness / 10, _SOFTEST_EQUALITY)
        self.r = self.r + primal * self.dr
        free = self.piece.curved and not self.piece.sides
        self.u = self.r / self.piece.softness if free else self.u + dual * self.du
        if self.piece.sides:
            self.T = self.T + dual * self.dT
            self.S = self.S + primal * self.dS


class OptimalitySums(NamedTuple):
    """Sums over entries that say how far from optimal an iterate is."""

    value: float
    products: float
    # What is due to equations that are not met: constraints, and a smooth term's u = slope.
    equality_error: float


class TermState:
    """The state of one term's pieces. Each method visits its rows and returns only sums."""

    def __init__(self, term: Term, units: tuple[Entrywise, Entrywise], space: Space) -> None:
        assert isinstance(term.function, Piecewise)
        self.term = term
        self.space = space
        self.pieces = [PieceState(piece, *units) for piece in term.function.pieces]

    @property
    def n_products(self) -> int:
        """The number of complementarity products T·S."""
        return self.term.operator.shape[0] * sum(state.piece.sides for state in self.pieces)

    def copy(self) -> TermState:
        """Return a state that can take steps without changing this one."""
        twin = copy.copy(self)
        twin.pieces = [copy.copy(state) for state in self.pieces]
        return twin

    def least_squares(self) -> tuple[Contribution, Array]:
        """Return its part of the system for the starting point, and of the right side."""
        z = for_each(self.term.shift, self.term.operator.shape[0])
        fits = [state.least_squares_fit(z) for state in self.pieces]
        weight = sum(weight for weight, _ in fits)
        weighted_residual = total(
            s.oriented(weight * r) for s, (weight, r) in zip(self.pieces, fits, strict=True)
        )
        return contribution(self.space, self.term.operator, weight), self.term.operator.adjoint(
            weighted_residual
        )

    def natural_products(self, w: Array) -> float:
        """Return the natural size of Σ T·S at w, where `start` will then begin."""
        self._z = self.term.at(w)
        return sum(state.natural_products(self._z) for state in self.pieces)

    def start(self, mu: float, inflation: float) -> None:
        for state in self.pieces:
            state.start(self._z, mu, inflation)
        del self._z

    def complementarity_gap(self, w: Array, alpha: Array) -> float:
        """Return the pair's Fenchel–Young gap, and note w as where `resume` will begin."""
        function = self.term.function
        self._z = self.term.at(w)
        return function.fenchel_young_gap(self._z, function.clip(alpha))

    def resume(self, alpha: Array, mu: float) -> None:
        for state in self.pieces:
            state.resume(self._z, alpha, mu)
        del self._z

    def optimality_sums(self) -> OptimalitySums:
        """Return how far from optimal its part of the iterate is."""
        return OptimalitySums(
            sum(s.piece.value(s.r) for s in self.pieces),
            sum(float(np.vdot(s.T, s.S)) for s in self.pieces),
            sum(
                float(np.abs(s.r) @ (np.abs(s.u) + s.dual_unit))
                for s in self.pieces
                if s.is_equality
            ),
        )

    def linearise(self, rigidity: float) -> tuple[Contribution, Array]:
        """Return its part of the normal equations, and of the predictor's right side."""
        for state in self.pieces:
            state.linearise(rigidity)
        weight = total(state.D for state in self.pieces)
        return contribution(self.space, self.term.operator, weight), self._right_side()

    def correct(self, target: float) -> Array:
        """Return its part of the corrector's right side."""
        for state in self.pieces:
            state.correct(target)
        return self._right_side()

    def _right_side(self) -> Array:
        linearised_duals = [s.oriented(s.u + s.D * s.rho) for s in self.pieces]
        return self.term.operator.adjoint(total(linearised_duals))

    def follow(self, dw: Array) -> list[Move]:
        """Work out each piece's direction for this change in w."""
        dz = self.term.operator.apply(dw)
        return [state.follow(dz) for state in self.pieces]

    def advance(self, primal: float, dual: float) -> OptimalitySums:
        """Take the step, and return the new sums."""
        for state in self.pieces:
            state.advance(primal, dual)
        return self.optimality_sums()

    def dual(self) -> Array:
        duals = [state.oriented(state.u) for state in self.pieces]
        return total(duals)
