"""A region for the intercept that holds a best model, so that the relaxation need not penalise it.

Let b be the score at a central point, and rᵢ row i's distance from there. Row i is clipped once
b ≥ highᵢ + rᵢ‖w‖. So a model with b > middle + half + radius·‖w‖ clips all the rows with
highᵢ ≤ middle + half and rᵢ ≤ radius, and likewise below. The three numbers are chosen so that
those rows alone cost more than a model that is known.
"""

import math
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask, row_squares
from convexlearn.families.clipping.problem import ClippedRelaxation, InterceptRegion
from convexlearn.families.clipping.solvers.rounding import (
    ClippedObjective,
    ScoredModel,
    least_share,
)

_RADII = 16
# What the limits are widened by, so that another machine's rounding finds the same rows inside.
_SAFETY = 1e-9


class InterceptRange(NamedTuple):
    """|b − middle| ≤ half + radius·‖w‖."""

    middle: float
    half: float
    radius: float
    # The ‖w‖ at which the region touches the range. It holds the range at any other.
    length: float

    def region(self) -> InterceptRegion:
        width = self.half + self.radius * self.length
        return InterceptRegion(width * self.half, width * self.radius / self.length)


def central_rows(matrix: Array, weight: Array) -> Mask:
    """The half of the rows that is nearest to its own mean, as far as three rounds find it."""
    central = np.ones(len(weight), bool)
    for _ in range(3):
        central = least_share(row_squares(centred(matrix, weight, central)), weight, 0.5)
    return central


def centred(matrix: Array, weight: Array, central: Mask) -> Array:
    return matrix - np.average(matrix[central], axis=0, weights=weight[central])


def _limits(rows: ClippedObjective) -> tuple[Array, Array]:
    """The −b and the b from which each row is clipped when w = 0."""
    low, high = rows.loss.ends
    return rows.shift - low, high - rows.shift


def range_for(
    rows: ClippedObjective, matrix: Array, central: Mask, known: ScoredModel, size: float
) -> InterceptRange:
    """The narrowest that is found. `size` is the known objective, if that is not about zero."""
    weight = rows.weight
    length = math.sqrt(size) / 2
    distances = np.sqrt(row_squares(centred(matrix, weight, central)))
    level = float(np.average(known.scores[central], weights=weight[central]))
    needed = known.objective * (1 + _SAFETY) / rows.loss.cap
    found = []
    for k in range(1, _RADII + 1):
        near = least_share(distances, weight, k / _RADII)
        radius = float(distances[near].max()) * (1 + _SAFETY)
        ends = []
        for sign, limits in zip((-1, 1), _limits(rows), strict=True):
            usable = near & np.isfinite(limits)
            if (held := weight[usable].sum()) <= needed and k < _RADII:
                break
            # If even all the rows cost no more than the known model, that one must be inside.
            end = sign * level - radius * known.length
            if held:
                own = limits[usable]
                end = max(end, own[least_share(own, weight[usable], needed / held)].max())
            ends.append(float(end + _SAFETY * (abs(end) + rows.loss.unit)))
        else:
            half = max((ends[1] + ends[0]) / 2, 1e-3 * rows.loss.unit)
            found.append(InterceptRange((ends[1] - ends[0]) / 2, half, radius, length))
    return min(found, key=lambda each: each.half + each.radius * length)


def least_outside(
    rows: ClippedObjective, problem: ClippedRelaxation, limits: InterceptRange | None
) -> float:
    """No model outside the range has a clipped objective below this."""
    if limits is None:
        return math.inf
    near = row_squares(problem.X[:, :-1]) <= limits.radius**2
    sides = zip((-1, 1), _limits(rows), strict=True)
    lost = (near & (own <= sign * limits.middle + limits.half) for sign, own in sides)
    return rows.loss.cap * min(float(rows.weight[each].sum()) for each in lost)


def posed(
    rows: ClippedObjective,
    matrix: Array,
    central: Mask,
    limits: InterceptRange | None,
    ceiling: float,
) -> ClippedRelaxation:
    everything = rows.loss.cap * float(rows.weight.sum())
    # Where a constant fits every row, s is the cost of clipping them all.
    reference = rows.constant.objective if rows.constant.objective > 1e-30 * everything else None
    sizes = ceiling, reference or everything
    if limits is None:
        return ClippedRelaxation(rows.loss, rows.weight, rows.shift, matrix, None, *sizes)
    X = np.column_stack([centred(matrix, rows.weight, central), np.ones(len(matrix))])
    return ClippedRelaxation(
        rows.loss, rows.weight, rows.shift + limits.middle, X, limits.region(), *sizes
    )
