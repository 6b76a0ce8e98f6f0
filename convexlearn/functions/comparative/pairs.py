"""The hinge and the squared hinge, summed over the pairs of a ranking.

With r = 1 − zᵢ + zⱼ for a pair with yᵢ > yⱼ, these are max(0, r) and its square. The hinge is
solved and certified through a smoothed one, which is (r + μ/2)²/2μ within μ/2 of the kink.
"""

from functools import partial

import numpy as np

from convexlearn.arrays import Array
from convexlearn.functions.affine import Affine
from convexlearn.functions.comparative.base import Comparative
from convexlearn.functions.comparative.pair_sets import PairSet, Ranking, SortedScores
from convexlearn.functions.conic import ConicForm, Need
from convexlearn.functions.curvature import General, Local

# A conic solver needs every pair written out, so beyond this many there is no conic form.
MOST_CONIC_PAIRS = 200_000
# The widths μ of the smoothed hinges, from the widest down.
WIDTHS = 4.0 ** -np.arange(-1, 17)
# A width matches a slope if it comes this much nearer to it than the width before.
_MATCHING = 1e-3


class _OnPairs(Comparative):
    """A loss that is summed over the pairs of a ranking, and multiplied by `scale`."""

    # What the conic form of one pair's loss needs.
    _needs: frozenset[Need] | None = None

    def __init__(self, ranking: Ranking, scale: float) -> None:
        self.components = ranking.groups
        self.needs = self._needs if ranking.n_pairs <= MOST_CONIC_PAIRS else None
        self._ranking = ranking
        self._scale = scale

    def _slacks(self, form: ConicForm, z: Affine) -> tuple[Affine, Array]:
        """Return a variable for each pair that is at least its residual, and the pairs' weights."""
        higher, lower = self._ranking.all_pairs()
        slacks = form.variable(np.ones(len(higher)))
        form.nonnegative(slacks + z.take(higher) - z.take(lower) - 1.0)
        return slacks, self._scale * self._ranking.weight[higher] * self._ranking.weight[lower]


def _curvature(pairs: PairSet, degrees: Array, factor: float) -> General:
    """Return `factor` times the Laplacian of the pairs."""
    return General(lambda changes: factor * pairs.laplacian_times(changes), factor * degrees)


class SquaredHingeOnPairs(_OnPairs):
    """Σ weight·max(0, r)²."""

    _needs = frozenset({"quadratic"})

    def local(self, z: Array) -> Local:
        pairs = SortedScores(self._ranking, z).pairs(0.0)
        sums = pairs.sums()
        value = self._scale * sums.squares if np.isfinite(z).all() else np.inf
        curvature = partial(_curvature, pairs, sums.degrees, 2 * self._scale)
        return Local(value, 2 * self._scale * sums.squares_slope, curvature)

    def describe(self, form: ConicForm, z: Affine) -> None:
        slacks, weights = self._slacks(form, z)
        form.add_squares(slacks, 2 * weights)


class SmoothedHingeOnPairs(_OnPairs):
    """The hinge with its kink rounded over a width μ. It is at most μ/8 above the hinge."""

    def __init__(self, ranking: Ranking, scale: float, width: float) -> None:
        super().__init__(ranking, scale)
        self.width = width

    def local(self, z: Array) -> Local:
        width = self.width
        rows = SortedScores(self._ranking, z)
        straight = rows.pairs(width / 2).sums()
        near_kink = rows.pairs(-width / 2, width / 2)
        curved = near_kink.sums(shift=width / 2)
        value = straight.residuals + curved.squares / (2 * width)
        slope = straight.residuals_slope + curved.squares_slope / width
        curvature = partial(_curvature, near_kink, curved.degrees, self._scale / width)
        value = self._scale * value if np.isfinite(z).all() else np.inf
        return Local(value, self._scale * slope, curvature)

    def excess_of_tangent(self, z: Array) -> float:
        """Return what the tangent at z must be lowered by to lie below the hinge itself."""
        # A pair's tangent of slope λ lies μ·λ(1 − λ)/2 above the hinge's line of that slope.
        width = self.width
        curved = SortedScores(self._ranking, z).pairs(-width / 2, width / 2).sums(shift=width / 2)
        return self._scale * max(curved.residuals - curved.squares / width, 0.0) / 2

    def describe(self, form: ConicForm, z: Affine) -> None:
        raise NotImplementedError("The smoothed hinge has no conic form")


class HingeOnPairs(_OnPairs):
    """Σ weight·max(0, r). It has no gradient, and its `local` gives a subgradient."""

    differentiable = False
    _needs = frozenset()

    def local(self, z: Array) -> Local:
        pairs = SortedScores(self._ranking, z).pairs(0.0)
        sums = pairs.sums()
        value = self._scale * sums.residuals if np.isfinite(z).all() else np.inf
        no_curvature = partial(_curvature, pairs, sums.degrees, 0.0)
        return Local(value, self._scale * sums.residuals_slope, no_curvature)

    def smoothed(self, width: float) -> SmoothedHingeOnPairs:
        """Return the hinge with its kink rounded over this width."""
        return SmoothedHingeOnPairs(self._ranking, self._scale, width)

    def smooth_version(self, z: Array, slope: Array, negligible: float) -> SmoothedHingeOnPairs:
        """Return a smoothed hinge that can have this slope near z, or costs only `negligible`."""
        value = self.value(z)
        earlier_distance = 0.0
        exact_widths = []
        for width in WIDTHS.tolist():
            smoothed = self.smoothed(width)
            local = smoothed.local(z)
            distance = np.abs(local.slope - slope).sum()
            if distance <= _MATCHING * earlier_distance:
                # The slope is that of a solver which has minimised this very function.
                return smoothed
            earlier_distance = distance
            if local.value - smoothed.excess_of_tangent(z) >= value - negligible:
                exact_widths.append(width)
        # Only pairs that lie on the kink are near it at these widths. One step narrower than the
        # widest keeps the other pairs away while the certificate moves those.
        return self.smoothed(exact_widths[:2][-1] if exact_widths else WIDTHS[-1])

    def describe(self, form: ConicForm, z: Affine) -> None:
        slacks, weights = self._slacks(form, z)
        form.nonnegative(slacks)
        form.add_linear(slacks * weights)
