"""Huber's loss."""

from typing import Literal

from convexlearn.arrays import Array, Entrywise
from convexlearn.components.values import Positive
from convexlearn.functions.base import Function
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.losses.base import ResidualLoss


class Huber(ResidualLoss):
    """½r² up to |r| = δ, then δ(|r| − δ/2), so that outliers weigh less."""

    type: Literal["huber"] = "huber"
    delta: Positive = 1.0
    positional = ("delta",)

    def function(self, y: Array, weight: Entrywise) -> Function:
        return Piecewise(Piece(-self.delta, self.delta, softness=1.0), weight=weight)

    def formula(self) -> str:
        return f"(½r² if |r| ≤ {self.delta:g}, else {self.delta:g}·|r| − {self.delta**2 / 2:g})"
