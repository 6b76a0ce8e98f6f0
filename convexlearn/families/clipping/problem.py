"""The semidefinite relaxation of  minimise Σ weightᵢ·min(cap, ℓᵢ(xᵢ·θ + shiftᵢ)) + ½‖w‖².

θ is w and then any intercept b; the strengths are folded into the features. θ is relaxed to a
random vector with second moments T ⪰ θθ′, and each row pays the envelope φ of its score's mean and
variance. That has the optimum of the relaxation M ⪰ ρρ′, diag M = ρ in the rows' indicators, with a
matrix whose side is the number of features.

A free b could have any variance, which makes every φ zero. So it is confined, by
b² ≤ room + growth·‖w‖², to a region that holds a best model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, row_squares
from convexlearn.functions.rowwise import Envelope, Rowwise


class InterceptRegion(NamedTuple):
    room: float
    growth: float


class ParameterMoments(NamedTuple):
    """θ has this mean, and the covariance spread·spread′."""

    mean: Array
    spread: Array


class Minorants(NamedTuple):
    """A dual point. Under each row's weighted loss lies a parabola with this slope at the mean
    score, and curvature −bend. `price` is twice the multiplier of the region."""

    slope: Array
    bend: Array
    price: float


@dataclass(frozen=True, eq=False)
class ClippedRelaxation:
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
        return self.width - (self.region is not None)

    def size(self, objective: float) -> float:
        """What the gap is relative to."""
        return max(objective, 1e-6 * self.reference)

    def envelope(self, point: ParameterMoments) -> Envelope:
        return self.rows.envelope(
            self.shift + self.X @ point.mean, row_squares(self.X @ point.spread)
        )

    def squares(self, point: ParameterMoments) -> tuple[float, float]:
        """The expectations of ‖w‖² and of b²."""
        each = point.mean**2 + row_squares(point.spread)
        p = self.n_features
        return float(each[:p].sum()), float(each[p:].sum())

    def value(self, point: ParameterMoments) -> float:
        return float(self.weight @ self.envelope(point).value) + self.squares(point)[0] / 2

    def confined(self, point: ParameterMoments) -> ParameterMoments:
        """With b shrunk into its region."""
        of_w, of_b = self.squares(point)
        if self.region is None or of_b <= (most := self.region.room + self.region.growth * of_w):
            return point
        factors = np.append(np.ones(self.n_features), np.sqrt(most / of_b))
        return ParameterMoments(point.mean * factors, point.spread * factors[:, None])

    def nothing(self) -> tuple[ParameterMoments, Minorants]:
        n = len(self.weight)
        point = ParameterMoments(np.zeros(self.width), np.zeros((self.width, 0)))
        return point, Minorants(np.zeros(n), np.zeros(n), 0.0)
