"""An upper bound on the conjugate of a smooth convex function of one score, entry by entry.

ℓ*(a) is the supremum of the concave g(z) = a·z − ℓ(z), whose slope is r = a − ℓ′(z). If r has the
other sign at z′, the supremum lies between z and z′, where g is below its tangent at z. So

    ℓ*(a) ≤ g(z) + |r|·|z′ − z|.

That holds wherever the search for z stops. It rests on the function's own values and slopes, and
the curvature only steers the search. A conjugate that is too high weakens the certificate's lower
bound, and cannot make it false.

At an end of the slope's range the supremum may lie at infinity. The search then goes on until r is
rounding error, and what g can still gain is about the rounding of a·z, which is added.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask

_EPSILON = float(np.finfo(float).eps)
# The fraction of |a·z| + |ℓ(z)| that is added for rounding, and by which a bound may be too high.
_ROUNDING = 8 * _EPSILON
# Beyond this many, an entry keeps the bound that it has, which is infinite without a bracket.
_MOST_STEPS = 200
# No step is longer than this many times the way come so far, so that a bracket stays narrow.
_GROWTH = 8.0
# If rounding is this fraction of g where the slope reaches its end, g was still rising unboundedly.
_STILL_RISING = 1e-3

# From the scores of some entries and their positions among all, their ℓ, slope and curvature.
Evaluate = Callable[[Array, Indices], tuple[Array, Array, Array]]


class Supremum(NamedTuple):
    """For each entry, a number that is at least ℓ*(a), and a score whose slope is nearly a."""

    bound: Array
    score: Array


def supremum(
    evaluate: Evaluate, a: Array, slopes: tuple[Entrywise, Entrywise], start: Array
) -> Supremum:
    """Bound the supremum over z of a·z − ℓ(z), for a vector a within the range `slopes`."""
    found = Supremum(np.full(len(a), np.inf), np.array(start, float))
    search = _Search(a, slopes, start)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            if not len(search.entries):
                break
            search.look(*evaluate(search.z, search.entries))
            found.bound[search.entries] = search.bound
            found.score[search.entries] = search.z
            search.drop_finished()
            search.step()
    return found


class _Search:
    """Newton's method for ℓ′(z) = a, safeguarded by a bracket. Each array has the open entries."""

    def __init__(self, a: Array, slopes: tuple[Entrywise, Entrywise], start: Array) -> None:
        zeros = np.zeros(len(a))
        self.entries = np.arange(len(a))
        self.a = a
        self.lower = zeros + slopes[0]
        self.upper = zeros + slopes[1]
        self.start = start
        self.z = start
        self.bound = zeros + np.inf
        # The scores at which the slope was last seen below a, and above it.
        self.left = zeros - np.inf
        self.right = zeros + np.inf
        self.last_step = zeros
        self.r = zeros + np.inf
        self.first_value = zeros + np.nan

    def look(self, value: Array, slope: Array, curvature: Array) -> None:
        """Narrow the bracket and tighten the bound, given the function at the present scores."""
        z = self.z
        r = self.a - slope
        self.is_slow = np.abs(r) > np.abs(self.r) / 2
        self.r = r
        self.slope = slope
        self.curvature = curvature
        self.first_value = np.where(np.isnan(self.first_value), np.abs(value), self.first_value)
        self.left = np.where(r > 0, z, self.left)
        self.right = np.where(r < 0, z, self.right)

        product = self.a * z
        g = product - value
        rounding = _ROUNDING * (np.abs(product) + np.abs(value))
        # Where both terms vanish, a score is still known only to rounding.
        self.tolerance = np.fmax(rounding, _EPSILON**2 * np.minimum(curvature, 1.0))
        is_level = np.abs(r) <= 2 * _EPSILON * np.abs(self.a)
        width = self.right - self.left
        gain = np.where(is_level, 0.0, np.abs(r) * width)
        is_endless = is_level & np.isinf(width)
        is_endless &= (self.a == self.lower) | (self.a == self.upper)
        is_endless &= rounding > _STILL_RISING * (np.abs(g) + self.first_value)
        is_bound = np.isfinite(g) & ~is_endless
        self.bound = np.fmin(self.bound, np.where(is_bound, g + gain + self.tolerance, np.inf))
        is_closed = (gain <= self.tolerance) | (width <= 4 * _EPSILON * np.abs(z))
        self.is_finished: Mask = is_closed & np.isfinite(g)

    def drop_finished(self) -> None:
        """Keep only the entries whose bound may still improve."""
        if self.is_finished.any():
            kept = np.flatnonzero(~self.is_finished)
            vars(self).update({name: each[kept] for name, each in vars(self).items()})

    def step(self) -> None:
        """Move each score towards the point where the slope is a, and in the end just past it."""
        z = self.z
        length = np.abs(self._newton_step())
        is_near = np.abs(self.r) * length <= self.tolerance / 4
        # A step as long as the tolerance allows is not lost in the rounding of the slope.
        allowed = np.minimum(
            self.tolerance / np.abs(self.r), np.sqrt(self.tolerance / self.curvature)
        )
        length = np.where(is_near, np.fmax(2 * length, allowed / 4), length)
        last_length = np.abs(self.last_step)
        width = self.right - self.left

        # Without a bracket, steps that achieve little are doubled.
        is_at_end = (self.a == self.lower) | (self.a == self.upper)
        outward = np.where(self.is_slow | is_at_end, np.maximum(length, 2 * last_length), length)
        outward = np.fmin(outward, _GROWTH * (1 + np.abs(z - self.start) + _EPSILON * np.abs(z)))
        is_converging = (length < width) & ((is_near & ~self.is_slow) | (length <= last_length / 2))
        inward = np.where(is_converging, length, width / 2)
        step = np.copysign(np.where(np.isinf(width), outward, inward), self.r)
        moved = np.where(z + step == z, np.nextafter(z, z + np.copysign(np.inf, step)), z + step)

        # Where the formulas have overflowed, go half the way back.
        is_lost = np.isnan(self.r)
        self.z = np.where(is_lost, z - self.last_step / 2, moved)
        self.last_step = np.where(is_lost, self.last_step / 2, self.z - z)

    def _newton_step(self) -> Array:
        """Return Newton's step on log((ℓ′ − lower)/(upper − ℓ′)), or on ℓ′ if that is undefined.

        A slope tends to near its ends exponentially, and then that logarithm is about linear.
        """
        above_lower = self.slope - self.lower
        below_upper = self.upper - self.slope
        change = _log_ratio(self.a - self.lower, above_lower, self.r)
        change -= _log_ratio(self.upper - self.a, below_upper, -self.r)
        step = change / (self.curvature / above_lower + self.curvature / below_upper)
        return np.where(np.isfinite(step) & (step != 0), step, self.r / self.curvature)


def _log_ratio(new: Array, old: Array, difference: Array) -> Array:
    """Return log(new/old) given new − old, accurately also where the ratio is near one or zero."""
    relative = difference / old
    return np.where(relative < -0.5, np.log(new / old), np.log1p(relative))
