"""Losses on the shortfall of the margin, 1 − m = −y·z + 1."""

from typing import Literal

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.base import Function
from convexlearn.functions.piecewise import Piece, Piecewise, at_most
from convexlearn.losses.base import ClassTargets, MarginLoss


class Hinge(MarginLoss):
    """max(0, 1 − m). With `l2`, the support vector machine with C = 1/β."""

    type: Literal["hinge"] = "hinge"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return Piecewise(Piece(0.0, 1.0, kink=-1.0, sign=-y), weight=weight)

    def formula(self) -> str:
        return "max(0, 1 − m)"


class SquaredHinge(MarginLoss):
    """max(0, 1 − m)²."""

    type: Literal["squared_hinge"] = "squared_hinge"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return Piecewise(Piece(0.0, softness=0.5, kink=-1.0, sign=-y), weight=weight)

    def formula(self) -> str:
        return "max(0, 1 − m)²"


class HardMargin(MarginLoss):
    """The constraint m ≥ 1. With no regularizer, a test of separability. With many classes,
    z_y − zₖ ≥ 1 for every other class k."""

    type: Literal["hard_margin"] = "hard_margin"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return Piecewise(Piece(0.0, kink=-1.0, sign=-y))

    @property
    def across_classes(self) -> Literal["if_many"]:
        return "if_many"

    def joint_function(self, choices: ClassTargets, weight: Entrywise) -> Function:
        return Piecewise(at_most(-1.0))

    def formula(self) -> str:
        return "m ≥ 1"
