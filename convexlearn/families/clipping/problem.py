"""The semidefinite relaxation of  minimise Σ weightᵢ·min(cap, ℓᵢ(xᵢ·θ + shiftᵢ)) + ½‖w‖².

θ is w and then any intercept b; the strengths are folded into the features. θ is relaxed to a
random vector with second moments T ⪰ θθ′, and each row pays the envelope φ of its score's mean and
variance. That has the optimum of the relaxation M ⪰ ρρ′, diag M = ρ in the rows' indicators, with a
matrix whose side is the number of features.

A free b could have any variance, which makes every φ zero. So it is confined, by
b² ≤ constant + growth·‖w‖², to a region that holds a best model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.functions.rowwise import Envelope, Rowwise


class InterceptRegion(NamedTuple):
    """The constraint b² ≤ constant + growth·‖w‖²."""

    constant: float
    growth: float


class ParameterMoments(NamedTuple):
    """A primal point: θ has this mean, and the covariance factor·factor′."""

    mean: Array
    factor: Array


class Minorants(NamedTuple):
    """A dual point: a concave parabola under each row's weighted loss.

    It has this slope at the row's mean score, and the curvature −concavity. `price` is twice the
    multiplier of the region.
    """

    slope: Array
    concavity: Array
    price: float


@dataclass(frozen=True, eq=False)
class ClippedRelaxation:
    """The relaxation on some rows, whose capped losses are `rows`."""

    rows: Rowwise
    weight: Array
    shift: Array
    # With a last column of ones if there is a region.
    X: Array
    region: InterceptRegion | None
    # A clipped objective that some model reaches, and s, that of the best constant.
    ceiling: float
    reference: float

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @property
    def n_features(self) -> int:
        return self.width if self.region is None else self.width - 1

    def size(self, objective: float) -> float:
        """Return what the gap is relative to, at this objective."""
        return max(objective, 1e-6 * self.reference)

    def envelope(self, point: ParameterMoments) -> Envelope:
        """Return each row's φ, at the mean and variance of its score."""
        return self.rows.envelope(
            self.shift + self.X @ point.mean, row_squares(self.X @ point.factor)
        )

    def squares(self, point: ParameterMoments) -> tuple[float, float]:
        """Return the expectations of ‖w‖² and of b²."""
        each = point.mean**2 + row_squares(point.factor)
        p = self.n_features
        return float(each[:p].sum()), float(each[p:].sum())

    def value(self, point: ParameterMoments) -> float:
        """Return the relaxation's objective."""
        return float(self.weight @ self.envelope(point).value) + self.squares(point)[0] / 2

    def confined(self, point: ParameterMoments) -> ParameterMoments:
        """Return the point with b shrunk into its region."""
        of_w, of_b = self.squares(point)
        if self.region is None:
            return point
        limit = self.region.constant + self.region.growth * of_w
        if of_b <= limit:
            return point
        factors = np.append(np.ones(self.n_features), np.sqrt(limit / of_b))
        return ParameterMoments(point.mean * factors, point.factor * factors[:, None])

    def zero_point(self) -> tuple[ParameterMoments, Minorants]:
        """Return θ = 0 with no variance, and a dual point of zeros."""
        n = len(self.weight)
        point = ParameterMoments(np.zeros(self.width), np.zeros((self.width, 0)))
        return point, Minorants(np.zeros(n), np.zeros(n), 0.0)


class InterceptRange(NamedTuple):
    """The constraint |b − middle| ≤ half + radius·‖w‖."""

    middle: float
    half: float
    radius: float
    # The ‖w‖ at which the region touches the range. It holds the range at any other.
    length: float

    def region(self) -> InterceptRegion:
        """Return a quadratic region that holds the range."""
        width = self.half + self.radius * self.length
        return InterceptRegion(width * self.half, width * self.radius / self.length)


def newton_system_size(n: int, width: int) -> int:
    """Return the side of the system that each Newton step solves, for n rows."""
    return min(n, (width + 1) * (width + 2) // 2)
