"""Ordinal regression by proportional odds."""

from typing import Literal

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.comparative.cumulative_logit import CumulativeLogit
from convexlearn.losses.comparative import ComparativeLoss


class Ordinal(ComparativeLoss):
    """−log(σ(θ_y − z) − σ(θ_(y−1) − z)), for a target whose levels have an order. The thresholds θ
    are never penalised, and take the place of the intercept."""

    type: Literal["ordinal"] = "ordinal"
    output_types = ("ordinal",)
    why_unbounded = "the levels are separable, wholly or in part,"

    def scaled_function(self, y: Array, weight: Array, scale: float) -> CumulativeLogit:
        return CumulativeLogit(np.unique(y, return_inverse=True)[1], scale * weight)

    def formula(self) -> str:
        return "Σᵢ −log(σ(θ_y − z) − σ(θ_(y−1) − z)), at the best thresholds θ"
