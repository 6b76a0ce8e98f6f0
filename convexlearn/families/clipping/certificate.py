"""The certificate of a clipped loss's relaxation.

Put a concave parabola qᵢ under each row's clipped loss. For any ν ≥ 0 and 0 ≤ t ≤ 1, the least

    t·Σ qᵢ(xᵢ·θ) + ½‖w‖² + ½ν(b² − growth·‖w‖² − room)

is below the relaxation, and so below the clipped objective of every model in the region. It is
finite for the t at which the sum is convex, which one eigendecomposition shows.
"""

import math

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.certificate.gap import Certificate
from convexlearn.families.clipping.problem import ClippedRelaxation, Minorants, ParameterMoments
from convexlearn.problem.terms import Solution

# How far below the largest t each trial stays. The last leaves room for the eigenvalues' rounding.
_MARGINS = np.logspace(0, -13, 105)


def certify_clipped(
    problem: ClippedRelaxation, point: ParameterMoments, dual: Minorants
) -> Certificate:
    """Nothing about the point or the dual is trusted."""
    point = problem.confined(point)
    solution = Solution(point.mean, [dual.slope, dual.bend])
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
    """The greatest heights at the mean scores that keep them under the cap and under a tangent of
    the loss, with the bends that they then have. Both are weighted."""
    rows = problem.rows
    weight = problem.weight
    m = problem.shift + problem.X @ mean
    flattest = 1e-13 / max(float(weight @ row_squares(problem.X)), 1e-200)
    g = dual.slope / weight
    h = np.maximum(dual.bend / weight, flattest)
    line = rows.tangent(m, g, h)
    height = line.height - (line.slope - g) ** 2 / (2 * h)
    # Well under the cap, more bend costs less than less height does.
    h = np.where(height < rows.cap / 2, np.maximum(h, g * g / (2 * (rows.cap - height))), h)
    under_cap = np.where(height < rows.cap / 2, height, rows.cap - g * g / (2 * h))
    return weight * np.minimum(height, under_cap), weight * h


def lower_bound(problem: ClippedRelaxation, mean: Array, dual: Minorants) -> float:
    heights, bends = _parabolas(problem, mean, dual)
    own = np.ones(problem.width)
    constant = 0.0
    if (region := problem.region) is not None:
        price = min(dual.price, (1 - 1e-13) / max(region.growth, 1e-300))
        own[:-1], own[-1], constant = 1 - price * region.growth, price, -price * region.room / 2
    if not (own > 0).all():
        return 0.0
    root = np.sqrt(own)
    bent = np.sqrt(bends)[:, None] * problem.X / root
    if not np.isfinite(matrix := bent.T @ bent).all():
        return 0.0
    values, vectors = np.linalg.eigh(matrix)
    t = np.minimum((1 - _MARGINS) / max(values.max(initial=0.0), 1.0), 1.0)[:, None]
    slopes = (root * mean) @ vectors + t * ((dual.slope @ problem.X / root) @ vectors)
    falls = np.sum(slopes**2 / (1 - t * values), axis=1) / 2
    bounds = t[:, 0] * heights.sum() + own @ mean**2 / 2 + constant - falls
    return float(np.max(bounds[np.isfinite(bounds)], initial=0.0))
