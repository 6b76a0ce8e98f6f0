"""Losses on the whole vector of residuals r = z − y."""

from typing import Literal

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions import of_norm
from convexlearn.functions.base import Function
from convexlearn.functions.norms import MaxNorm, group_norm
from convexlearn.functions.piecewise import Piecewise, equal_to
from convexlearn.losses.base import ResidualLoss


class Minimax(ResidualLoss):
    """max|rᵢ| over all rows: Chebyshev regression."""

    type: Literal["minimax"] = "minimax"
    sums_over_rows = False

    def function(self, y: Array, weight: Entrywise) -> Function:
        return of_norm.scaled(MaxNorm(), float(weight))

    def formula(self) -> str:
        return "maxᵢ |rᵢ|"


class ResidualNorm(ResidualLoss):
    """‖r‖₂ over all rows. With `l1`, the square-root lasso."""

    type: Literal["residual_norm"] = "residual_norm"
    sums_over_rows = False

    def function(self, y: Array, weight: Entrywise) -> Function:
        return of_norm.scaled(group_norm([len(y)]), float(weight))

    def formula(self) -> str:
        return "‖r‖₂"


class Exact(ResidualLoss):
    """The constraint r = 0: interpolation. With `l1`, basis pursuit."""

    type: Literal["exact"] = "exact"

    def function(self, y: Array, weight: Entrywise) -> Function:
        return Piecewise(equal_to(0.0))

    def formula(self) -> str:
        return "r = 0"
