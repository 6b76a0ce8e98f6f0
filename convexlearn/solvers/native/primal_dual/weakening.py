"""Weakening `l1` by a hair, so that the dual is feasible sooner.

A dual that overshoots the strength β by a fraction δ must be shrunk, which costs δ times the whole
objective. The dual of the problem with strength (1 − δ)·β has that much room, and its bound is
short by only δ times the penalty. The certificate still judges the problem as it was stated.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.solvers.native.primal_dual.estimate import Estimate
from convexlearn.solvers.native.primal_dual.saddle import Saddle

# The share of the goal that is given up for room, and the share at which that is cut back again.
_SHARE = 0.7
_LARGEST_SHARE = 0.85
# The fraction δ is at most this many goals. A gap that is already so small gains nothing from it.
_MOST_GOALS = 30
# Below this gap the penalty's share of the objective is about known.
_SETTLED = 1e-2


def weakening(saddle: Saddle, w: Array, estimate: Estimate, goal: float) -> float:
    """Return the fraction δ to go on with, which is the present one unless it must change."""
    present = saddle.weakening
    penalty = float(saddle.stated_primal.above @ np.abs(w))
    if not penalty or not estimate.is_absorbed or not _is_shrinking_dear(saddle):
        return 0.0
    whole_goal = goal * estimate.size / penalty
    is_first = not present and _MOST_GOALS * goal < estimate.gap < _SETTLED
    if is_first or present > _LARGEST_SHARE * whole_goal:
        return min(_SHARE * whole_goal, _MOST_GOALS * goal)
    return present


def _is_shrinking_dear(saddle: Saddle) -> bool:
    """Return whether the loss has kinks, and no ridge or norm absorbs in place of `l1`."""
    has_norms = len(saddle.primal.norms.table) or len(saddle.dual.norms.table)
    return not (saddle.problem.loss.smooth or has_norms or saddle.primal.softness.any())
