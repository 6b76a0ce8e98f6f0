"""The level method for the kernels' weights μ (Xu, Jin, King and Lyu 2008).

Every dual of a single-kernel fit gives a cut: a linear function of μ below the joint objective. The
next μ is the nearest to the best one at which no cut is above a level between the two bounds.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array

RATIONALE = "each step is a warm-started fit with one kernel, and few steps are needed"
# Where the level lies, from the lower bound to the upper.
_LEVEL = 0.5


class Proposal(NamedTuple):
    """What the cuts so far suggest."""

    # The weights to try next; None where the cuts allow no progress.
    mix: Array | None
    # How to average the cuts' duals for the best bound.
    multipliers: Array


class LevelCuts:
    """The cuts so far. The weights lie in the unit box, and if `on_simplex` add up to one."""

    def __init__(self, on_simplex: bool) -> None:
        self.on_simplex = on_simplex
        self._constants: list[float] = []
        self._slopes: list[Array] = []

    def add(self, mix: Array, value: float, slope: Array) -> None:
        """Add the cut that has this value and slope at the weights `mix`."""
        self._constants.append(value - float(slope @ mix))
        self._slopes.append(slope)

    def propose(self, centre: Array, upper: float, gap: float) -> Proposal:
        """Return the weights to try next, near the best so far.

        Those are the `centre`, and their objective `upper` is about `gap` too high.
        """
        from scipy.optimize import linprog

        slopes = np.array(self._slopes)
        m = len(centre)
        # In the step from the centre, and in units of the gap.
        heights = (np.array(self._constants) + slopes @ centre - upper) / gap
        if self.on_simplex:
            slopes = slopes - slopes[:, [centre.argmax()]]
        slopes = slopes / gap
        lowest = linprog(
            np.eye(1, m + 1, m)[0],
            A_ub=np.column_stack([slopes, -np.ones(len(slopes))]),
            b_ub=-heights,
            A_eq=np.append(np.ones(m), 0.0)[None] if self.on_simplex else None,
            b_eq=[0.0] if self.on_simplex else None,
            bounds=[*zip(-centre, 1 - centre, strict=True), (None, None)],
        )
        if lowest.status != 0:
            return Proposal(None, np.eye(len(slopes))[-1])
        multipliers = np.maximum(-lowest.ineqlin.marginals, 0.0)
        rows = [slopes, -np.eye(m), np.eye(m)]
        limits = [(1 - _LEVEL) * lowest.fun - heights, centre, 1 - centre]
        if self.on_simplex:
            rows += [np.ones(m), -np.ones(m)]
            limits.append(np.zeros(2))
        to_lowest = lowest.x[:m]
        step = _shortest(np.vstack(rows), np.concatenate(limits), float(np.linalg.norm(to_lowest)))
        mix = np.minimum(centre + (to_lowest / 2 if step is None else step), 1.0)
        mix[mix < 1e-12] = 0.0
        if self.on_simplex:
            mix = mix / mix.sum()
        return Proposal(mix if lowest.fun < 0 else None, multipliers / multipliers.sum())


def _shortest(rows: Array, limits: Array, radius: float) -> Array | None:
    """Return the shortest x with rows·x ≤ limits, or None on failure.

    It uses Lawson and Hanson's reduction to nonnegative least squares. `radius` is at least the
    length of x.
    """
    from scipy.optimize import nnls

    lengths = np.linalg.norm(rows, axis=1) + 1e-300
    stacked = -np.vstack([rows.T, limits / (radius or 1.0)]) / lengths
    stacked = stacked[:, stacked[-1] > -2]
    target = np.eye(1, len(stacked), len(stacked) - 1)[0]
    try:
        residual = stacked @ nnls(stacked, target, maxiter=50 * stacked.shape[1])[0] - target
    except (RuntimeError, ValueError):
        return None
    return -radius * residual[:-1] / residual[-1] if residual[-1] < -0.1 else None
