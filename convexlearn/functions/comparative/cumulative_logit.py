"""The loss of proportional odds, with its thresholds minimised out.

A row of level k has the loss −log(σ(θₖ − z) − σ(θₖ₋₁ − z)), which is

    softplus(z − θₖ) + softplus(θₖ₋₁ − z) − log(1 − exp(θₖ₋₁ − θₖ)).

The thresholds θ are never penalised, so for any scores the best ones are found here, by Newton's
method on a tridiagonal system. What is left is a convex function of the scores alone.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix, sums_by
from convexlearn.functions.affine import Affine
from convexlearn.functions.comparative.base import Comparative
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.curvature import General, Local

_MOST_STEPS = 300
# Over a Newton step this short, the slopes are linear up to rounding.
_LAST_STEP = 1e-8
# Scores this near to the latest ones have their thresholds foreseen from those.
_NEAR = 2.0
# With at most this many thresholds, their derivatives with the scores are held densely.
_MOST_DENSE = 12
# The loss is nearly quadratic within this distance, so no such step needs to be checked.
_SAFE_STEP = 0.05


class _Tridiagonal(NamedTuple):
    """A symmetric positive definite matrix with one diagonal to each side of the main one."""

    diagonal: Array
    beside: Array

    def solve(self, right: Array) -> Array:
        """Return the inverse times a vector or a matrix."""
        from scipy.linalg.lapack import dptsv

        if len(self.diagonal) == 1:
            return right / self.diagonal[0]
        *_, solution, failure = dptsv(self.diagonal, self.beside, right)
        if failure:
            raise np.linalg.LinAlgError("The Hessian in the thresholds is not definite")
        return np.asarray(solution)


class _Expansion(NamedTuple):
    """The loss at some scores and thresholds. A side is a row's softplus at one threshold."""

    thresholds: Array
    value: float
    # For each side, its derivatives in the threshold.
    slopes: Array
    curvatures: Array
    # The derivatives in the thresholds.
    gradient: Array
    hessian: _Tridiagonal


class CumulativeLogit(Comparative):
    """The least weighted loss over all thresholds. Every level up to the highest must occur."""

    needs = frozenset({"exponential"})
    attains_minimum = False

    def __init__(self, levels: Indices, weight: Array) -> None:
        self.components = np.zeros(len(levels), np.intp)
        self._levels = levels
        self._weight = weight
        self._totals = sums_by(levels, weight)
        below = np.flatnonzero(levels < levels.max())
        above = np.flatnonzero(levels > 0)
        # Each side has a row, a threshold, and the sign of θ − z in its softplus.
        self._rows = np.append(below, above)
        self._threshold_of = np.append(levels[below], levels[above] - 1)
        self._signs = np.repeat([-1.0, 1.0], [len(below), len(above)])
        self._side_weights = weight[self._rows]
        cumulative = np.cumsum(self._totals)[:-1]
        self._at_zero = np.log(cumulative / np.cumsum(self._totals[::-1])[-2::-1])
        # The latest scores whose thresholds were found. Solvers often ask at or near them again.
        self._latest: tuple[Array, _Expansion] | None = None

    def _expansion(self, z: Array, thresholds: Array) -> _Expansion:
        t = thresholds.take(self._threshold_of)
        t -= z.take(self._rows)
        t *= self._signs
        odds = np.exp(-np.abs(t))
        value = self._side_weights @ np.maximum(t, 0.0) + self._side_weights @ np.log1p(odds)
        larger = 1 / (1 + odds)
        weighted = self._side_weights * larger
        slopes = self._signs * weighted * np.maximum(odds, t > 0)
        curvatures = weighted * odds * larger
        # The terms in the gaps between thresholds have a zero at each end.
        gaps = thresholds[1:] - thresholds[:-1]
        inner_totals = self._totals[1:-1]
        shares = -np.expm1(-gaps)
        value -= inner_totals @ np.log(shares)
        pushes, between = np.zeros((2, len(thresholds) + 1))
        pushes[1:-1] = inner_totals * np.exp(-gaps) / shares
        between[1:-1] = pushes[1:-1] / shares
        gradient = sums_by(self._threshold_of, slopes) + (pushes[1:] - pushes[:-1])
        diagonal = sums_by(self._threshold_of, curvatures) + between[:-1] + between[1:]
        # The floor keeps a step finite where every row is far from a threshold.
        diagonal = np.maximum(diagonal * (1 + 1e-15), 1e-6 * np.abs(gradient) + 1e-300)
        hessian = _Tridiagonal(diagonal, -between[1:-1])
        return _Expansion(thresholds, float(value), slopes, curvatures, gradient, hessian)

    def _first_guess(self, z: Array) -> Array:
        """Return thresholds that are near the best, from the latest ones if those may be."""
        if self._latest is not None:
            latest, point = self._latest
            change = z - latest
            if np.abs(change).max() <= _NEAR:
                pulls = sums_by(self._threshold_of, point.curvatures * change.take(self._rows))
                thresholds = point.thresholds + point.hessian.solve(pulls)
                if np.all(thresholds[1:] > thresholds[:-1]):
                    return thresholds
        # The scores add their variance to that of the logistic noise, which is π²/3.
        shares = self._weight / self._totals.sum()
        mean = float(shares @ z)
        return mean + self._at_zero * np.sqrt(1 + 3 * (shares @ (z - mean) ** 2) / np.pi**2)

    def _minimised(self, z: Array) -> _Expansion:
        """Return the expansion at the best thresholds for these scores, which are finite."""
        if self._latest is not None and np.array_equal(z, self._latest[0]):
            return self._latest[1]
        point = self._expansion(z, self._first_guess(z))
        for _ in range(_MOST_STEPS):
            step = -point.hessian.solve(point.gradient)
            gaps = np.minimum(point.thresholds[1:] - point.thresholds[:-1], 1.0)
            length = max(np.abs(step).max(), np.abs((step[1:] - step[:-1]) / gaps).max(initial=0.0))
            if length <= _LAST_STEP:
                slopes = point.slopes + point.curvatures * step.take(self._threshold_of)
                value = point.value + float(point.gradient @ step) / 2
                point = point._replace(
                    thresholds=point.thresholds + step, value=value, slopes=slopes
                )
                self._latest = z.copy(), point
                break
            if length <= _SAFE_STEP:
                point = self._expansion(z, point.thresholds + step)
            elif (lower := self._backtracked(z, point, step)) is not None:
                point = lower
            else:
                break
        return point

    def _backtracked(self, z: Array, start: _Expansion, step: Array) -> _Expansion | None:
        """Halve a step until it keeps the thresholds in order and lowers the loss enough."""
        for _ in range(60):
            thresholds = start.thresholds + step
            if np.all(np.diff(thresholds) > 0):
                point = self._expansion(z, thresholds)
                if point.value <= start.value + 0.1 * float(start.gradient @ step):
                    return point
            step = step / 2
        return None

    def thresholds(self, z: Array) -> Array:
        """Return the best thresholds for these scores."""
        return self._minimised(z).thresholds.copy()

    def threshold_derivatives(self, z: Array, changes: Array) -> tuple[Array, Array]:
        """Return how the best thresholds move with each row of changes in the scores.

        With that comes the inverse of their own Hessian, at fixed scores.
        """
        point = self._minimised(z)
        moves = point.hessian.solve(self._mixed_derivatives(point) @ changes.T).T
        return moves, point.hessian.solve(np.eye(len(point.thresholds)))

    def _mixed_derivatives(self, point: _Expansion) -> Array | SparseMatrix:
        """Return minus the second derivatives in each threshold and each score."""
        shape = len(point.thresholds), len(self._levels)
        if shape[0] <= _MOST_DENSE:
            matrix = np.zeros(shape)
            matrix.put(self._threshold_of * shape[1] + self._rows, point.curvatures)
            return matrix
        from scipy import sparse

        return sparse.csr_array((point.curvatures, (self._threshold_of, self._rows)), shape)

    def local(self, z: Array) -> Local:
        if not np.abs(z).max() < 1e15:
            unknown = np.full(len(z), np.nan)
            return Local(np.inf, unknown, partial(General, partial(np.multiply, unknown), unknown))
        point = self._minimised(z)

        def curvature() -> General:
            diagonal = sums_by(self._rows, point.curvatures, len(z))
            mixed = self._mixed_derivatives(point)

            def times(changes: Array) -> Array:
                return changes * diagonal - point.hessian.solve(mixed @ changes.T).T @ mixed

            return General(times, diagonal)

        return Local(point.value, -sums_by(self._rows, point.slopes, len(z)), curvature)

    def misordered(self, change: Array) -> tuple[Indices, Indices]:
        # Every row is held to the highest of the level below it, and the lowest of that above.
        order = np.lexsort((change, self._levels))
        ends = np.cumsum(np.bincount(self._levels))[:-1]
        is_above = self._signs > 0
        higher = np.where(is_above, self._rows, order[ends][self._threshold_of])
        lower = np.where(is_above, order[ends - 1][self._threshold_of], self._rows)
        lags = change[higher] < change[lower]
        return higher[lags], lower[lags]

    def describe(self, form: ConicForm, z: Affine) -> None:
        count = len(self._totals) - 1
        thresholds = form.variable(np.ones(count))
        t = (thresholds.take(self._threshold_of) - z.take(self._rows)) * self._signs
        softplus = form.variable(np.ones(len(t)))
        _require_at_most_one(form, -softplus, t - softplus)
        form.add_linear(softplus * self._side_weights)
        if count > 1:
            gaps = thresholds.take(np.arange(1, count)) - thresholds.take(np.arange(count - 1))
            barriers = form.variable(np.ones(count - 1))
            _require_at_most_one(form, -barriers, -gaps)
            form.add_linear(barriers * self._totals[1:-1])


def _require_at_most_one(form: ConicForm, a: Affine, b: Affine) -> None:
    """Require eᵃ + eᵇ ≤ 1."""
    share = form.variable(np.ones(len(a)))
    form.exponential(a, share)
    form.exponential(b, 1.0 - share)
