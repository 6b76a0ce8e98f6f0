"""Squared loss: ½r²."""

from typing import Literal

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.base import Function
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.losses.base import ResidualLoss
from convexlearn.losses.likelihoods import Gaussian, Likelihood


class Squared(ResidualLoss):
    """½r²: least squares."""

    type: Literal["squared"] = "squared"
    matches = "identity"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return Piecewise(Piece(softness=1.0), weight=weight)

    def likelihood(self) -> Likelihood:
        return Gaussian()

    def formula(self) -> str:
        return "½r²"
