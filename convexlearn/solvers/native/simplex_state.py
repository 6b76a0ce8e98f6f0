"""The interior-point method's state for the multiclass hinge, with each row's variables eliminated.

A row pays c·ξ with ξ ≥ rₖ = costₖ + zₖ for each choice k. Its duals u add up to c, and with the
slacks S = ξ − r they aim at u·S = target. Linearising and eliminating Δξ leaves

    Δu = (diag(D) − DD'/ΣD)·(Δr + ρ),      D = u/S,      ρ = r + target/u.

So the term adds a coupled Gram matrix to the normal equations and nothing of its own size. Arrays
have a row for each choice and a column for each example.
"""

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.features.per_output import Contrasts
from convexlearn.functions.choices import Highest
from convexlearn.problem.terms import Term
from convexlearn.solvers.native.complementarity import Move, OptimalitySums


class SimplexState:
    """The state of the multiclass hinge's term, with the methods of `TermState`."""

    def __init__(self, term: Term, units: tuple[Entrywise, Entrywise]) -> None:
        assert isinstance(term.function, Highest) and isinstance(term.operator, Contrasts)
        self.term = term
        self.function = term.function
        self.operator = term.operator
        self.n_products = term.function.costs.size
        self.unit = float(np.max(units[0]))

    def _residual(self, z: Array) -> Array:
        return self.function.with_reference(z) + self.function.costs

    def least_squares(self) -> tuple[Array, Array]:
        k, n = self.function.costs.shape
        weight = np.broadcast_to(self.function.weight / (k * self.unit), n)
        r = self._residual(np.asarray(self.term.shift))
        centred = np.eye(k) - 1 / k
        gram = np.kron(centred, self.operator.base.gram(weight.copy()))
        return gram, self.operator.adjoint((weight * (r - r.mean(axis=0)))[1:].ravel())

    def natural_products(self, w: Array) -> float:
        self.r = self._residual(self.term.at(w))
        return float(np.sum(self.function.weight * (self.r.max(axis=0) - self.r))) / len(self.r)

    def start(self, mu: float, inflation: float) -> None:
        weight = self.function.weight
        self.S = self.r.max(axis=0) - self.r + mu * len(self.r) / weight
        self.u = weight / self.S / np.sum(1 / self.S, axis=0)

    def optimality_sums(self) -> OptimalitySums:
        value = float(np.sum(self.function.weight * self.r.max(axis=0)))
        return OptimalitySums(value, float(np.vdot(self.u, self.S)), 0.0)

    def linearise(self, rigidity: float) -> tuple[Array, Array]:
        self.D = self.u / self.S
        self.fractions = self.D / self.D.sum(axis=0)
        # A constant in a row does not count, so −S can stand for r. Unlike r, it is small where D
        # is large.
        self.rho = -self.S
        return self.operator.coupled_gram(self.D), self._right_side()

    def correct(self, target: float) -> Array:
        self.rho = (target - self.du * self.dS) / self.u - self.S
        return self._right_side()

    def _right_side(self) -> Array:
        du = self.D * (self.rho - np.sum(self.fractions * self.rho, axis=0))
        return self.operator.adjoint((self.u + du)[1:].ravel())

    def follow(self, dw: Array) -> list[Move]:
        self.dr = self.function.with_reference(self.operator.apply(dw))
        shifted = self.dr + self.rho
        level = np.sum(self.fractions * shifted, axis=0)
        self.dS = level - self.dr
        self.du = self.D * (shifted - level)
        # What rounding leaves of Σ Δu belongs to the choice with the largest D.
        self.du -= self.fractions * self.du.sum(axis=0)
        products = np.vdot(self.du, self.S), np.vdot(self.u, self.dS), np.vdot(self.du, self.dS)
        return [Move(-(self.dS / self.S).min(), -(self.du / self.u).min(), *products)]

    def advance(self, primal: float, dual: float) -> OptimalitySums:
        self.r = self.r + primal * self.dr
        self.S = self.S + primal * self.dS
        self.u = self.u + dual * self.du
        return self.optimality_sums()

    def dual(self) -> Array:
        return self.u[1:].ravel()
