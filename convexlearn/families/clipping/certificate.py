"""The certificate of a clipped loss's relaxation.

Put a concave parabola qᵢ under each row's clipped loss. For any ν ≥ 0 and 0 ≤ t ≤ 1, the least

    t·Σ qᵢ(xᵢ·θ) + ½‖w‖² + ½ν(b² − growth·‖w‖² − constant)

is below the relaxation, and so below the clipped objective of every model in the region. It is
finite for the t at which the sum is convex, which one eigendecomposition shows.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.certificate.gap import Certificate
from convexlearn.families.clipping.problem import (
    ClippedRelaxation,
    InterceptRange,
    InterceptRegion,
    Minorants,
    ParameterMoments,
)
from convexlearn.problem.terms import Solution

# How far below the largest t each trial stays. The last leaves room for the eigenvalues' rounding.
_MARGINS = np.logspace(0, -13, 105)


def certify_clipped(
    problem: ClippedRelaxation, point: ParameterMoments, dual: Minorants
) -> Certificate:
    """Return the objective at the point and the bound from the dual, trusting neither."""
    point = problem.confined(point)
    solution = Solution(point.mean, [dual.slope, dual.concavity])
    objective = problem.value(point)
    if not math.isfinite(objective):
        return Certificate(solution, math.inf, 0.0, math.inf, 0.0)
    lower = lower_bound(problem, point.mean, dual)
    size = problem.size(objective)
    rounding = 1e-9 * size + 1e-13 * problem.reference
    lower = objective if 0 < lower - objective <= rounding else lower
    gap = (objective - lower) / size
    return Certificate(solution, objective, lower, gap, 0.0, inconsistent=lower > objective)


def _parabolas(problem: ClippedRelaxation, mean: Array, dual: Minorants) -> tuple[Array, Array]:
    """Return the parabolas' weighted heights at the mean scores, and their weighted concavities.

    The heights are the greatest that keep them under the cap and under a tangent of the loss.
    """
    rows = problem.rows
    weight = problem.weight
    m = problem.shift + problem.X @ mean
    flattest = 1e-13 / max(float(weight @ row_squares(problem.X)), 1e-200)
    g = dual.slope / weight
    h = np.maximum(dual.concavity / weight, flattest)
    tangent = rows.tangent(m, g, h)
    height = tangent.height - (tangent.slope - g) ** 2 / (2 * h)
    # Well under the cap, more concavity costs less than less height does.
    h = np.where(height < rows.cap / 2, np.maximum(h, g * g / (2 * (rows.cap - height))), h)
    under_cap = np.where(height < rows.cap / 2, height, rows.cap - g * g / (2 * h))
    return weight * np.minimum(height, under_cap), weight * h


def lower_bound(problem: ClippedRelaxation, mean: Array, dual: Minorants) -> float:
    """Return the bound that these parabolas give, at the best t. Zero is always a bound."""
    heights, concavities = _parabolas(problem, mean, dual)
    diagonal = np.ones(problem.width)
    constant = 0.0
    if (region := problem.region) is not None:
        price = min(dual.price, (1 - 1e-13) / max(region.growth, 1e-300))
        diagonal[:-1] = 1 - price * region.growth
        diagonal[-1] = price
        constant = -price * region.constant / 2
    if not (diagonal > 0).all():
        return 0.0
    root = np.sqrt(diagonal)
    scaled = np.sqrt(concavities)[:, None] * problem.X / root
    if not np.isfinite(matrix := scaled.T @ scaled).all():
        return 0.0
    values, vectors = np.linalg.eigh(matrix)
    t = np.minimum((1 - _MARGINS) / max(values.max(initial=0.0), 1.0), 1.0)[:, None]
    slopes = (root * mean) @ vectors + t * ((dual.slope @ problem.X / root) @ vectors)
    decreases = np.sum(slopes**2 / (1 - t * values), axis=1) / 2
    bounds = t[:, 0] * heights.sum() + diagonal @ mean**2 / 2 + constant - decreases
    return float(np.max(bounds[np.isfinite(bounds)], initial=0.0))


class Slice(NamedTuple):
    """A part of the intercept's range, with a solution of the relaxation on it.

    Its ends are measured from the middle of the range.
    """

    low: float
    high: float
    point: ParameterMoments
    dual: Minorants

    def of(self, problem: ClippedRelaxation) -> ClippedRelaxation:
        """Return the relaxation with the intercept confined to this slice."""
        shift = problem.shift + (self.low + self.high) / 2
        half = (self.high - self.low) / 2
        return replace(problem, shift=shift, region=InterceptRegion(half**2, 0.0))

    def bound(self, problem: ClippedRelaxation) -> float:
        """Return a lower bound on every model whose intercept is in this slice."""
        return lower_bound(self.of(problem), self.point.mean, self.dual)


def largest_intercept(limits: InterceptRange, objective: float) -> float:
    """Return how far from the middle b can be, in a model that beats this objective.

    Such a model has ½‖w‖² below the objective.
    """
    return limits.half + limits.radius * math.sqrt(2 * max(objective, 0.0))


def least_inside(
    problem: ClippedRelaxation, limits: InterceptRange | None, slices: list[Slice], objective: float
) -> float:
    """Return a bound on the models in the range that beat this objective.

    It is zero unless the slices cover all of their intercepts.
    """
    if limits is None or not slices:
        return 0.0
    lows, highs = np.array(sorted(each[:2] for each in slices)).T
    extent = largest_intercept(limits, objective)
    if not (lows[0] <= -extent and highs[-1] >= extent and (lows[1:] <= highs[:-1]).all()):
        return 0.0
    return min(each.bound(problem) for each in slices)
