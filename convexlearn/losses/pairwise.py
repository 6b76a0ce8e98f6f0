"""Ranking by a loss on pairs of rows."""

from typing import Literal

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.comparative.base import Comparative
from convexlearn.functions.comparative.pair_sets import Ranking
from convexlearn.functions.comparative.pairs import HingeOnPairs, SquaredHingeOnPairs
from convexlearn.losses.comparative import ComparativeLoss


class Pairwise(ComparativeLoss):
    """Σ base(zᵢ − zⱼ) over the pairs with yᵢ > yⱼ in one `outputs.group`, for ranking. With two
    classes it bounds one minus the AUC. A pair weighs the product of its rows' weights."""

    type: Literal["pairwise"] = "pairwise"
    base: Literal["hinge", "squared_hinge"] = "hinge"
    positional = ("base",)
    output_types = ("real", "binary", "ordinal")

    def scaled_function(self, y: Array, weight: Array, scale: float) -> Comparative:
        function = HingeOnPairs if self.base == "hinge" else SquaredHingeOnPairs
        return function(ranking_of(y, weight), scale)

    def formula(self) -> str:
        power = "" if self.base == "hinge" else "²"
        return f"Σ over pairs with yᵢ > yⱼ of max(0, 1 − zᵢ + zⱼ){power}"


def ranking_of(y: Array, weight: Array) -> Ranking:
    """Return the ranking in encoded targets, which have a column of targets and one of groups."""
    return Ranking(y[:, 0], y[:, 1].astype(np.intp), weight)
