"""The interior-point method's state for a smooth term that is not piecewise.

It has no barrier, and a step is Newton's:  u + Δu = slope + D·Δz,  with D its curvature. The dual u
follows that linear model, so the duals' sum stays at zero, and what the curve has bent away from
the model counts in the gap. A step is cut short where the model would stop being one.
"""

from __future__ import annotations

import copy

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.problem.normal import Contribution, contribution
from convexlearn.problem.spaces import Space
from convexlearn.problem.terms import Term
from convexlearn.solvers.native.complementarity import Move, OptimalitySums

# Levenberg's damping: no row asks to move further than its natural size over this.
_DAMPING = 1e-6
# The curve may rise above its tangent by this many times what the model says.
_MOST_UNDERESTIMATED = 1.4
_MOST_HALVINGS = 40


class CurveState:
    """The argument z and the dual u of a smooth term, with the methods of `TermState`."""

    n_products = 0

    def __init__(self, term: Term, units: tuple[Entrywise, Entrywise], space: Space) -> None:
        self.term = term
        self.function = term.function
        self.space = space
        self.unit, self.dual_unit = units

    def copy(self) -> CurveState:
        """Return a state that can take steps without changing this one."""
        return copy.copy(self)

    def least_squares(self) -> tuple[Contribution, Array]:
        operator = self.term.operator
        z = np.array(np.broadcast_to(self.term.shift, operator.shape[0]))
        slope, curvature = self.function.derivatives(z)
        weight = np.maximum(curvature, np.abs(slope) / self.unit)
        return contribution(self.space, operator, weight), operator.adjoint(slope)

    def natural_products(self, w: Array) -> float:
        self.z = self.term.at(w)
        return self.function.value(self.z)

    def start(self, mu: float, inflation: float) -> None:
        self.u = self.function.derivatives(self.z)[0]

    def complementarity_gap(self, w: Array, alpha: Array) -> float:
        self.z = self.term.at(w)
        self.u = alpha
        return self.optimality_sums().equality_error

    def resume(self, alpha: Array, mu: float) -> None:
        self.u = alpha

    def optimality_sums(self) -> OptimalitySums:
        """Return the value, and the Fenchel–Young gap of z and u to the second order."""
        self.value = self.function.value(self.z)
        self.slope, curvature = self.function.derivatives(self.z)
        least = _DAMPING * (np.abs(self.slope) + _DAMPING * self.dual_unit) / self.unit
        self.D = np.maximum(curvature, least)
        miss = np.abs(self.u - self.slope)
        error = float(np.sum(miss * np.minimum(miss / self.D / 2, self.unit)))
        return OptimalitySums(self.value, 0.0, error)

    def linearise(self, rigidity: float) -> tuple[Contribution, Array]:
        operator = self.term.operator
        self._right_side = operator.adjoint(self.slope)
        return contribution(self.space, operator, self.D), self._right_side

    def correct(self, target: float) -> Array:
        return self._right_side

    def follow(self, dw: Array) -> list[Move]:
        self.dz = dz = self.term.operator.apply(dw)
        rise = float(self.slope @ dz)
        bend = float(dz @ (self.D * dz)) / 2
        length = 1.0
        for _ in range(_MOST_HALVINGS):
            above_tangent = self.function.value(self.z + length * dz) - self.value - length * rise
            if above_tangent <= _MOST_UNDERESTIMATED * length * bend + 1e-13 * self.value:
                break
            length /= 2
        blocking = 1 / length if length < 1 else 0.0
        return [Move(blocking, blocking, 0.0, 0.0, 0.0)]

    def advance(self, primal: float, dual: float) -> OptimalitySums:
        self.u = self.u + dual * (self.slope + self.D * self.dz - self.u)
        self.z = self.z + primal * self.dz
        return self.optimality_sums()

    def dual(self) -> Array:
        return self.u
