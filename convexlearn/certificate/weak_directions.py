"""What the rounding of a dual may hide where columns are nearly dependent.

With ρ = Σ Aⱼ'αⱼ, the optimum w* is at least the dual's value plus ρ'w*. Along a direction that the
data hardly see, w* may be so large that this counts although ρ is only rounding error.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.certificate.dual import SUM_ERROR, summands
from convexlearn.problem.conditioning import WeakDirections
from convexlearn.problem.terms import Problem

# A column is named if it has this share of the largest entry of the direction that hides most.
_INVOLVED = 1e-2


class HiddenGain(NamedTuple):
    by_output: Entrywise
    # The part that is due to the arithmetic alone, and so would remain with any dual.
    unavoidable: float
    # The columns of the direction that hides most.
    columns: Indices


NOTHING_HIDDEN = HiddenGain(0.0, 0.0, np.zeros(0, np.intp))


def hidden_gain(problem: Problem, weak: list[WeakDirections], duals: list[Array]) -> HiddenGain:
    """Return how far the optimum may lie below the value of these duals."""
    residual = problem.adjoint(duals)
    sizes = summands(problem, duals)
    design = problem.per_output
    by_output = np.zeros(1 if design is None else design.k)
    unavoidable = 0.0
    columns = NOTHING_HIDDEN.columns
    for each in weak:
        errors = SUM_ERROR * (np.abs(each.vectors) @ sizes[each.columns])
        if not errors.any():
            continue
        reaches = np.where(errors > 0, each.reaches, 0.0)
        output = each.columns[0] * len(by_output) // problem.width
        by_output[output] = reaches @ (np.abs(each.vectors @ residual[each.columns]) + errors)
        if reaches @ errors > unavoidable:
            unavoidable = float(reaches @ errors)
            worst = np.abs(each.vectors[np.argmax(reaches * errors)])
            columns = each.columns[worst >= _INVOLVED * worst.max()]
    return HiddenGain(by_output, unavoidable, columns)
