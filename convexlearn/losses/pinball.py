"""Losses made of straight lines in the residual r = z − y."""

from typing import Literal

from convexlearn.arrays import Array, Entrywise
from convexlearn.component import Fraction, NonNegative
from convexlearn.functions.base import Function
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.losses.base import ResidualLoss


class Absolute(ResidualLoss):
    """|r|: median regression."""

    type: Literal["absolute"] = "absolute"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return Piecewise(Piece(-1.0, 1.0), weight=weight)

    def formula(self) -> str:
        return "|r|"


class Quantile(ResidualLoss):
    """max(−τr, (1 − τ)r), whose minimiser is the quantile `tau` of the target."""

    type: Literal["quantile"] = "quantile"
    tau: Fraction = 0.5
    positional = ("tau",)

    def function(self, y: Array, weight: Entrywise) -> Function:
        return Piecewise(Piece(-self.tau, 1 - self.tau), weight=weight)

    def formula(self) -> str:
        return f"max(−{self.tau:g}·r, {1 - self.tau:g}·r)"


class EpsilonInsensitive(ResidualLoss):
    """max(0, |r| − ε): support vector regression."""

    type: Literal["epsilon_insensitive"] = "epsilon_insensitive"
    epsilon: NonNegative = 0.1
    positional = ("epsilon",)

    def function(self, y: Array, weight: Entrywise) -> Function:
        if self.epsilon == 0:
            return Absolute().function(y, weight)
        sides = (Piece(0.0, 1.0, kink=self.epsilon, sign=sign) for sign in (1.0, -1.0))
        return Piecewise(*sides, weight=weight)

    def formula(self) -> str:
        return f"max(0, |r| − {self.epsilon:g})"
