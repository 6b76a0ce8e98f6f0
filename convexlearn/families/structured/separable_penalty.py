"""Penalties that treat each weight alone, and all those of a row of W alike:

l1·|w| + ½·l2·w² + the Laplace prior's relative entropy at its rate,    lower ≤ w ≤ upper.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.families.structured.summed_problem import SummedProblem
from convexlearn.features.operators import Selection
from convexlearn.functions.piecewise import Piecewise, as_quadratic
from convexlearn.penalties.entropy import LaplacePrior


class SeparablePenalty(NamedTuple):
    """The parameters of such a penalty. Each is a column, with an entry for every row of W."""

    l1: Array
    l2: Array
    rate: Array
    lower: Array
    upper: Array

    @property
    def is_smooth(self) -> bool:
        return not self.l1.any() and bool(np.isinf(self.lower).all() and np.isinf(self.upper).all())

    def smooth_part(self, W: Array) -> tuple[float, Array]:
        """Return the value and the gradient of the square and the relative entropy."""
        slope = self.l2 * W
        value = float(np.vdot(slope, W)) / 2
        if self.rate.any():
            value += float(LaplacePrior().value(W, self.rate).sum())
            slope += LaplacePrior().derivatives(W, self.rate)[0]
        return value, slope

    def value(self, W: Array) -> float:
        """Return the penalty on weights that are within their bounds."""
        of_l1 = float(np.vdot(self.l1, np.abs(W).sum(axis=1))) if self.l1.any() else 0.0
        return self.smooth_part(W)[0] + of_l1

    def with_slope(self, slope: Array, otherwise: Array) -> Array:
        """Return weights at which the penalty, less any relative entropy, has this slope.

        Where it is nowhere so steep they are those of `otherwise`.
        """
        shrunk = slope - np.clip(slope, -self.l1, self.l1)
        with np.errstate(divide="ignore", invalid="ignore"):
            W = np.clip(np.where(shrunk == 0, 0.0, shrunk / self.l2), self.lower, self.upper)
        return np.where(np.isfinite(W), W, otherwise)

    def excess(self, slope: Array) -> float:
        """Return the largest fraction by which a slope is steeper than an `l1` alone can be."""
        rows = np.flatnonzero((self.l1 > 0) & (self.l2 == 0))
        ratios = slope[rows] / self.l1[rows]
        is_open = np.where(ratios > 0, np.isinf(self.upper[rows]), np.isinf(self.lower[rows]))
        return float(np.max(np.abs(ratios), where=is_open, initial=1.0)) - 1


def separable_penalty(problem: SummedProblem) -> SeparablePenalty | None:
    """Return the problem's penalties added up, or None if they are not of this kind."""
    k = problem.k
    n = problem.width // k
    l1, l2, rate = np.zeros((3, n))
    lower = np.full(n, -np.inf)
    upper = np.full(n, np.inf)
    for term in problem.penalties:
        function = term.function
        operator = term.operator
        if not isinstance(operator, Selection):
            return None
        firsts = operator.columns % k == 0
        rows = operator.columns[firsts] // k
        scale = operator.scale[firsts]

        def by_row(values: float | Array, firsts: Mask = firsts) -> Array:
            return np.broadcast_to(values, len(firsts))[firsts]

        if (square := as_quadratic(function)) is not None:
            np.add.at(l2, rows, scale**2 / by_row(square.softness))
        elif isinstance(function, Piecewise) and function.is_constraint:
            least, most = function.interval(len(firsts))
            np.maximum.at(lower, rows, by_row(least) / scale)
            np.minimum.at(upper, rows, by_row(most) / scale)
        elif isinstance(function, Piecewise) and not function.pieces[0].curved:
            np.add.at(l1, rows, scale * by_row(function.dual_box()[1]))
        elif isinstance(getattr(function, "curve", None), LaplacePrior) and not rate[rows].any():
            rate[rows] = scale * by_row(vars(function)["y"])
        else:
            return None
    return SeparablePenalty(*(each[:, None] for each in (l1, l2, rate, lower, upper)))
