"""A region for the intercept that holds a best model, so that the relaxation need not penalise it.

Let b be the score at a central point, and rᵢ row i's distance from there. Row i is clipped once
b ≥ highᵢ + rᵢ‖w‖. So a model with b > middle + half + radius·‖w‖ clips all the rows with
highᵢ ≤ middle + half and rᵢ ≤ radius, and likewise below. The three numbers are chosen so that
those rows alone cost more than a model that is known.
"""

import math

import numpy as np

from convexlearn.arrays import Array, Mask, row_squares
from convexlearn.families.clipping.formulation.objective import (
    ClippedObjective,
    ScoredModel,
    lowest_fraction,
)
from convexlearn.families.clipping.problem import ClippedRelaxation, InterceptRange

_RADII = 16
# What the limits are widened by, so that another machine's rounding finds the same rows inside.
_SAFETY = 1e-9


def central_rows(matrix: Array, weight: Array) -> Mask:
    """Return the half of the rows that is nearest to its own mean, as three rounds find it."""
    central = np.ones(len(weight), bool)
    for _ in range(3):
        central = lowest_fraction(row_squares(centred(matrix, weight, central)), weight, 0.5)
    return central


def centred(matrix: Array, weight: Array, central: Mask) -> Array:
    """Return the features less the mean of the central rows."""
    return matrix - np.average(matrix[central], axis=0, weights=weight[central])


def _clipping_thresholds(clipped: ClippedObjective) -> tuple[Array, Array]:
    """Return the −b and the b from which each row is clipped when w = 0."""
    low, high = clipped.loss.ends
    return clipped.shift - low, high - clipped.shift


def range_for(
    clipped: ClippedObjective, matrix: Array, central: Mask, known: ScoredModel, size: float
) -> InterceptRange:
    """Return the narrowest range found. `size` is the known objective, unless that is about 0."""
    weight = clipped.weight
    length = math.sqrt(size) / 2
    distances = np.sqrt(row_squares(centred(matrix, weight, central)))
    level = float(np.average(known.scores[central], weights=weight[central]))
    needed = known.objective * (1 + _SAFETY) / clipped.loss.cap
    ranges = []
    for k in range(1, _RADII + 1):
        near = lowest_fraction(distances, weight, k / _RADII)
        radius = float(distances[near].max()) * (1 + _SAFETY)
        ends = []
        for sign, limits in zip((-1, 1), _clipping_thresholds(clipped), strict=True):
            usable = near & np.isfinite(limits)
            if (usable_weight := weight[usable].sum()) <= needed and k < _RADII:
                break
            # If even all the rows cost no more than the known model, that one must be inside.
            end = sign * level - radius * known.length
            if usable_weight:
                thresholds = limits[usable]
                end = max(
                    end,
                    thresholds[
                        lowest_fraction(thresholds, weight[usable], needed / usable_weight)
                    ].max(),
                )
            ends.append(float(end + _SAFETY * (abs(end) + clipped.loss.unit)))
        else:
            half = max((ends[1] + ends[0]) / 2, 1e-3 * clipped.loss.unit)
            ranges.append(InterceptRange((ends[1] - ends[0]) / 2, half, radius, length))
    return min(ranges, key=lambda each: each.half + each.radius * length)


def least_outside(
    clipped: ClippedObjective, problem: ClippedRelaxation, limits: InterceptRange | None
) -> float:
    """Return a lower bound on the clipped objective of every model outside the range."""
    if limits is None:
        return math.inf
    near = row_squares(problem.X[:, :-1]) <= limits.radius**2
    sides = zip((-1, 1), _clipping_thresholds(clipped), strict=True)
    lost = (near & (thresholds <= sign * limits.middle + limits.half) for sign, thresholds in sides)
    return clipped.loss.cap * min(float(clipped.weight[each].sum()) for each in lost)


def relaxation_of(
    clipped: ClippedObjective,
    matrix: Array,
    central: Mask,
    limits: InterceptRange | None,
    ceiling: float,
) -> ClippedRelaxation:
    """Return the relaxation, with the intercept in this range if there is an intercept.

    `ceiling` is a clipped objective that some model reaches.
    """
    everything = clipped.loss.cap * float(clipped.weight.sum())
    # Where a constant fits every row, s is the cost of clipping them all.
    reference = (
        clipped.constant.objective if clipped.constant.objective > 1e-30 * everything else None
    )
    sizes = ceiling, reference or everything
    if limits is None:
        return ClippedRelaxation(clipped.loss, clipped.weight, clipped.shift, matrix, None, *sizes)
    X = np.column_stack([centred(matrix, clipped.weight, central), np.ones(len(matrix))])
    return ClippedRelaxation(
        clipped.loss, clipped.weight, clipped.shift + limits.middle, X, limits.region(), *sizes
    )
