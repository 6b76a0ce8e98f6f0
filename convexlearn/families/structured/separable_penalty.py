"""Penalties that treat each weight alone, and all those of a line of w alike:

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
    """Each is a column, with an entry for every line."""

    l1: Array
    l2: Array
    rate: Array
    lower: Array
    upper: Array

    @property
    def is_smooth(self) -> bool:
        return not self.l1.any() and bool(np.isinf(self.lower).all() and np.isinf(self.upper).all())

    def smooth_part(self, W: Array) -> tuple[float, Array]:
        """Its value and its gradient."""
        slope = self.l2 * W
        value = float(np.vdot(slope, W)) / 2
        if self.rate.any():
            value += float(LaplacePrior().value(W, self.rate).sum())
            slope += LaplacePrior().derivatives(W, self.rate)[0]
        return value, slope


def separable_penalty(problem: SummedProblem) -> SeparablePenalty | None:
    """None if the penalties are not of this kind."""
    k = problem.k
    n = problem.width // problem.k
    l1, l2, rate, lower, upper = np.array([[0.0], [0.0], [0.0], [-np.inf], [np.inf]]).repeat(
        n, axis=1
    )
    for term in problem.penalties:
        function = term.function
        operator = term.operator
        if not isinstance(operator, Selection):
            return None
        firsts = operator.columns % k == 0
        lines = operator.columns[firsts] // k
        scale = operator.scale[firsts]

        def own(values: float | Array, firsts: Mask = firsts) -> Array:
            return np.broadcast_to(values, len(firsts))[firsts]

        if (square := as_quadratic(function)) is not None:
            np.add.at(l2, lines, scale**2 / own(square.softness))
        elif isinstance(function, Piecewise) and function.is_constraint:
            least, most = function.interval(len(firsts))
            np.maximum.at(lower, lines, own(least) / scale)
            np.minimum.at(upper, lines, own(most) / scale)
        elif isinstance(function, Piecewise) and not function.pieces[0].curved:
            np.add.at(l1, lines, scale * own(function.dual_box()[1]))
        elif isinstance(getattr(function, "curve", None), LaplacePrior) and not rate[lines].any():
            rate[lines] = scale * own(vars(function)["y"])
        else:
            return None
    return SeparablePenalty(*(each[:, None] for each in (l1, l2, rate, lower, upper)))
