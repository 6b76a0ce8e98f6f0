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
# After a Newton step this short, the next would be lost in rounding.
_LAST_STEP = 1e-8
# The loss is nearly quadratic within this distance, so no such step needs to be checked.
_SAFE_STEP = 0.05


class _Expansion(NamedTuple):
    """The loss at some scores and thresholds. A side is a row's softplus at one threshold."""

    thresholds: Array
    value: float
    # For each side, its derivatives in the threshold.
    slopes: Array
    curvatures: Array
    # The derivatives in the thresholds. The Hessian is its superdiagonal above its diagonal.
    gradient: Array
    hessian: Array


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
        # The latest thresholds less the mean score, from which the next search starts.
        self._latest = np.log(np.cumsum(self._totals)[:-1] / np.cumsum(self._totals[::-1])[-2::-1])
        self._at_zero = self._latest

    def _expansion(self, z: Array, thresholds: Array) -> _Expansion:
        gaps = np.diff(thresholds)
        inner_totals = self._totals[1:-1]
        t = self._signs * (thresholds[self._threshold_of] - z[self._rows])
        odds = np.exp(-np.abs(t))
        value = self._side_weights @ (np.maximum(t, 0.0) + np.log1p(odds))
        value -= inner_totals @ np.log(-np.expm1(-gaps))
        larger = 1 / (1 + odds)
        slopes = self._signs * self._side_weights * larger * np.where(t > 0, 1.0, odds)
        curvatures = self._side_weights * odds * larger**2
        with np.errstate(over="ignore"):
            rates = 1 / np.expm1(gaps)
        gradient = sums_by(self._threshold_of, slopes)
        gradient += np.diff(inner_totals * rates, prepend=0.0, append=0.0)
        between = np.concatenate([[0.0], inner_totals * rates * (1 + rates), [0.0]])
        diagonal = sums_by(self._threshold_of, curvatures) + between[:-1] + between[1:]
        # The floor keeps a step finite where every row is far from a threshold.
        diagonal = np.maximum(diagonal * (1 + 1e-15), 1e-6 * np.abs(gradient) + 1e-300)
        hessian = np.array([-between[:-1], diagonal])
        return _Expansion(thresholds, float(value), slopes, curvatures, gradient, hessian)

    def _minimised(self, z: Array) -> _Expansion:
        """Return the expansion at the best thresholds for these scores, which are finite."""
        mean = float(self._weight @ z / self._totals.sum())
        point = self._expansion(z, self._latest + mean)
        for _ in range(_MOST_STEPS):
            step = -_solved(point.hessian, point.gradient)
            gaps = np.minimum(np.diff(point.thresholds), 1.0)
            length = max(np.abs(step).max(), np.abs(np.diff(step) / gaps).max(initial=0.0))
            if length <= _SAFE_STEP:
                point = self._expansion(z, point.thresholds + step)
            elif (lower := self._backtracked(z, point, step)) is not None:
                point = lower
            else:
                break
            if length <= _LAST_STEP:
                break
        self._latest = point.thresholds - mean if length <= _LAST_STEP else self._at_zero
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
        return self._minimised(z).thresholds

    def threshold_derivatives(self, z: Array, changes: Array) -> tuple[Array, Array]:
        """Return how the best thresholds move with each row of changes in the scores.

        With that comes the inverse of their own Hessian, at fixed scores.
        """
        point = self._minimised(z)
        moves = _solved(point.hessian, self._mixed_derivatives(point) @ changes.T).T
        return moves, _solved(point.hessian, np.eye(len(point.thresholds)))

    def _mixed_derivatives(self, point: _Expansion) -> SparseMatrix:
        """Return minus the second derivatives in each threshold and each score."""
        from scipy import sparse

        shape = len(point.thresholds), len(self._levels)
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
                return changes * diagonal - (mixed.T @ _solved(point.hessian, mixed @ changes.T)).T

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


def _solved(hessian: Array, right: Array) -> Array:
    """Return the solution of a tridiagonal system in the thresholds."""
    from scipy.linalg import cho_solve_banded, cholesky_banded

    factor = cholesky_banded(hessian, check_finite=False)
    return np.asarray(cho_solve_banded((factor, False), right, check_finite=False))


def _require_at_most_one(form: ConicForm, a: Affine, b: Affine) -> None:
    """Require eᵃ + eᵇ ≤ 1."""
    share = form.variable(np.ones(len(a)))
    form.exponential(a, share)
    form.exponential(b, 1.0 - share)
