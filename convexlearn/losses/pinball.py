"""Losses made of straight lines in the residual r = z − y."""

from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import WrapValidator

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.components.values import Fraction, NonNegative, one_or_list
from convexlearn.functions.base import Function
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.losses.base import Loss, ResidualLoss, starting_constant


class Absolute(ResidualLoss):
    """|r|: median regression."""

    type: Literal["absolute"] = "absolute"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return Piecewise(Piece(-1.0, 1.0), weight=weight)

    def formula(self) -> str:
        return "|r|"


def _pinball(tau: Entrywise, weight: Entrywise) -> Function:
    return Piecewise(Piece(-tau, 1 - tau), weight=weight)


class Quantile(ResidualLoss):
    """max(−τr, (1 − τ)r), whose minimiser is the quantile `tau` of the target. A list fits
    several, which `noncrossing` keeps in order on the training rows."""

    type: Literal["quantile"] = "quantile"
    tau: Annotated[Fraction | list[Fraction], WrapValidator(one_or_list(Fraction))] = 0.5
    noncrossing: bool | None = None
    positional = ("tau",)

    def function(self, y: Array, weight: Entrywise) -> Function:
        assert not isinstance(self.tau, list)
        return _pinball(self.tau, weight)

    def variants(self) -> dict[str, Loss]:
        if not isinstance(self.tau, list):
            return {}
        return {f"q{tau:.12g}": Quantile(tau=tau) for tau in self.tau}

    def centre(self, y: Array, weight: Array, offset: Entrywise) -> float:
        return starting_constant(y - offset, weight, float(np.median(self.tau)))

    def function_of_outputs(self, y: Array, weight: Entrywise, output: Indices) -> Function:
        levels = np.atleast_1d(self.tau)
        return _pinball(levels[output % len(levels)], weight)

    def ordered_variants(self) -> list[tuple[int, int]]:
        if not self.noncrossing:
            return []
        order = np.argsort(np.atleast_1d(self.tau))
        return list(pairwise(order.tolist()))

    def formula(self) -> str:
        if isinstance(self.tau, list):
            return f"max(−τ·r, (1 − τ)·r) at τ = {', '.join(f'{tau:g}' for tau in self.tau)}"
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
