"""A loss on the cells of a matrix, as a function of a matrix of scores. NaN is a cell left out.

Scores are measured from `origin`, a good constant for each column. Duals have the scores' shape.
"""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask
from convexlearn.data import Label
from convexlearn.functions.base import Function
from convexlearn.functions.choices import Highest, choices_around
from convexlearn.functions.piecewise import Piecewise
from convexlearn.losses.base import ClassTargets, Loss
from convexlearn.losses.multiclass import Softmax
from convexlearn.problem.far_targets import WELL_BEYOND, far_limit_of, has_linear_tails

_MOST_STEPS = 100


class CellLoss(ABC):
    """A loss on some columns of the matrix, as the solvers and the certificate use it."""

    function: Function
    observed: Mask
    origin: Array
    # The size of a change in score that matters.
    unit: float

    @abstractmethod
    def argument(self, scores: Array) -> Array:
        """Return the argument of `function` at these scores."""

    def value(self, scores: Array) -> float:
        return self.function.value(self.argument(scores))

    @abstractmethod
    def prox_slope(self, v: Array, sigma: Entrywise, near: Array) -> Array:
        """Return the slope α at the minimiser v − α/σ of the loss plus ½σ‖z − v‖².

        That is expected `near` some scores. σ is one number, or a column of them.
        """

    @abstractmethod
    def dual_feasible(self, alpha: Array, balanced: bool) -> Array:
        """Return a nearby point of the conjugate's domain, whose columns sum to 0 if `balanced`."""

    @abstractmethod
    def dual_value(self, alpha: Array) -> float:
        """Return the minimum of loss(z) − α·z."""

    @abstractmethod
    def unbounded_columns(self) -> Mask:
        """Return the columns whose loss falls for ever as their intercept runs off."""

    def pulled_in(self, scores: Array, stretch: float = 1.0) -> "CellLoss":
        """Return the loss with any far targets pulled in towards these scores, or else itself.

        `stretch` multiplies the distance from which a target is far.
        """
        return self


def _flat(weight: Array, shape: tuple[int, ...]) -> Entrywise:
    """Return a weight for each cell as a vector, or as one number if they are all equal."""
    is_even = weight.min() == weight.max()
    return float(weight.flat[0]) if is_even else np.broadcast_to(weight, shape).ravel()


class SeparableLoss(CellLoss):
    """Σ weight·loss(z + offset, y), cell by cell. Weights and offsets are per row or per cell."""

    def __init__(
        self, loss: Loss, y: Array, weight: Array, offset: Entrywise, centred: bool
    ) -> None:
        self.loss = loss
        self.y = y
        self.weight = weight
        self.observed = ~np.isnan(y)
        self.is_whole = bool(self.observed.all())
        if not self.is_whole:
            # A cell that is left out holds any valid target, and never gets a slope.
            y = np.where(
                self.observed, y, y.flat[self.observed.argmax()] if self.observed.any() else 1.0
            )
        self.function = loss.function(y.ravel(), _flat(weight, y.shape))
        self.origin = np.zeros(y.shape[1])
        offset = np.c_[offset] if np.ndim(offset) else offset
        if centred:
            self._centre(y, weight, offset)
        self.shift = np.broadcast_to((self.origin - loss.anchor(y)) + offset, y.shape)
        self.unit = loss.unit(self._masked(self.shift), y)

    def _centre(self, y: Array, weight: Array, offset: Entrywise) -> None:
        """Set each column's origin to a good constant for its observed cells."""
        weights = np.broadcast_to(weight, y.shape)
        offsets = np.broadcast_to(offset, y.shape)
        for j in range(y.shape[1]):
            rows = slice(None) if self.is_whole else np.flatnonzero(self.observed[:, j])
            if len(column := y[rows, j]):
                self.origin[j] = self.loss.centre(column, weights[rows, j], offsets[rows, j])

    def _masked(self, values: Array) -> Array:
        """Return the values as a matrix, with zero in the cells that are left out."""
        cells = values.reshape(self.observed.shape)
        return cells if self.is_whole else np.where(self.observed, cells, 0.0)

    def on_observed(self) -> Function:
        """Return `function` on just the observed cells."""
        weight = np.broadcast_to(self.weight, self.y.shape)[self.observed]
        return self.loss.function(self.y[self.observed], _flat(weight, weight.shape))

    def argument(self, scores: Array) -> Array:
        return self._masked(scores + self.shift).ravel()

    def value(self, scores: Array) -> float:
        if self.is_whole:
            return super().value(scores)
        return float(self._masked(self.function.values(self.argument(scores))).sum())

    @cached_property
    def _far_limit(self) -> float:
        if not has_linear_tails(self.function):
            return np.inf
        assert isinstance(self.function, Piecewise)
        return far_limit_of(self.function, self._masked(self.shift).ravel()) or np.inf

    def pulled_in(self, scores: Array, stretch: float = 1.0) -> CellLoss:
        limit = stretch * self._far_limit
        if limit == np.inf or np.abs(self._masked(self.shift)).max() <= WELL_BEYOND * limit:
            return self
        nearer = copy(self)
        nearer.shift = np.clip(self.shift, -limit - scores, limit - scores)
        nearer.unit = float(np.abs(self._masked(nearer.shift)).sum() / self.observed.sum())
        return nearer

    def derivatives(self, scores: Array, sigma: float) -> tuple[Array, Array]:
        """Return the slope and curvature, which at kinks are its Moreau envelope's."""
        function = self.function
        if isinstance(function, Piecewise) and not function.smooth:
            softer = (replace(p, softness=p.softness + 1 / sigma) for p in function.pieces)
            function = Piecewise(*softer)
        slope, curvature = function.derivatives(self.argument(scores))
        return self._masked(slope), self._masked(curvature)

    def prox_slope(self, v: Array, sigma: Entrywise, near: Array) -> Array:
        at = self.argument(v)
        stiffness = _flat(np.asarray(sigma), v.shape)
        if isinstance(self.function, Piecewise):
            pieces = self.function.pieces
            slopes = (
                p.sign * p.clip(p.residual(at) / (p.softness + 1 / stiffness)) for p in pieces
            )
            return self._masked(sum(slopes, np.zeros(1)))
        # Newton's method on each cell, within a bracket that is halved where it does not help.
        z = self.argument(near)
        last = np.full(1, np.inf)
        low = -last
        high = last
        for _ in range(_MOST_STEPS):
            slope, curvature = self.function.derivatives(z)
            excess = slope + stiffness * (z - at)
            step = excess / (curvature + stiffness)
            if (size := np.abs(step)).max() <= 1e-6 * self.unit:
                return self._masked(stiffness * (at - z + step))
            far = z - excess / stiffness
            low = np.fmax(low, np.fmin(z, far))
            high = np.fmin(high, np.fmax(z, far))
            trusted = (size <= 0.6 * last) | (size <= 1e-6 * self.unit)
            trusted &= (z - step >= low) & (z - step <= high)
            step = np.where(trusted, step, z - (low + high) / 2)
            max_step = 4 * self.unit + np.abs(z)
            z = z - np.clip(step, -max_step, max_step)
            last = np.abs(step)
        return self._masked(stiffness * (at - z))

    def dual_feasible(self, alpha: Array, balanced: bool) -> Array:
        alpha = self._masked(self.function.clip(alpha.ravel()))
        if not balanced:
            return alpha
        # The domain holds zero, so the heavier sign of each column may shrink.
        above = np.maximum(alpha, 0.0)
        below = above - alpha
        up = above.sum(axis=0)
        down = below.sum(axis=0)
        both = np.minimum(up, down)
        return above * (both / np.maximum(up, 1e-300)) - below * (both / np.maximum(down, 1e-300))

    def dual_value(self, alpha: Array) -> float:
        return float(np.vdot(alpha, self.shift)) - self.function.conjugate(alpha.ravel())

    def unbounded_columns(self) -> Mask:
        if self.function.attains_minimum:
            return np.zeros(self.observed.shape[1], bool)
        sides = (np.broadcast_to(side, self.observed.size) for side in self.function.dual_box())
        one_way = [~self._masked(side).any(axis=0) for side in sides]
        return np.asarray((one_way[0] | one_way[1]) & self.observed.any(axis=0))


class JointLoss(CellLoss):
    """A loss that weighs the cells of each row against each other. `y` holds their shares."""

    unit = 1.0

    def __init__(
        self, loss: Loss, y: Array, weight: Array, labels: list[Label], centred: bool
    ) -> None:
        self.observed = np.broadcast_to(~np.isnan(y).any(axis=1, keepdims=True), y.shape)
        self.rows = np.flatnonzero(self.observed[:, 0])
        self.shares = y[self.rows]
        self.weight = weight[self.rows]
        self.order: Indices = choices_around(self.shares.argmax(axis=1), y.shape[1])
        choices = ClassTargets(
            np.take_along_axis(self.shares.T, self.order, 0), self.order[0], labels
        )
        self.function = loss.joint_function(choices, self.weight[:, 0])
        self.totals = self.weight[:, 0] @ self.shares
        self.origin = loss.class_constants(self.totals)[0] if centred else np.zeros(y.shape[1])

    def _ordered(self, cells: Array) -> Array:
        """Return the observed rows by class and row, with each row's reference class first."""
        return np.take_along_axis(cells[self.rows].T, self.order, 0)

    def _slopes_of(self, chances: Array) -> Array:
        """Return the loss's slopes in every cell, given the observed rows' class probabilities."""
        alpha = np.zeros(self.observed.shape)
        alpha[self.rows] = self.weight * (chances - self.shares)
        return alpha

    def argument(self, scores: Array) -> Array:
        ordered = self._ordered(scores + self.origin)
        return (ordered[1:] - ordered[0]).ravel()

    def chances(self, scores: Array) -> Array:
        """Return the class probabilities of the observed rows."""
        return Softmax().class_probabilities(scores[self.rows] + self.origin)

    def prox_slope(self, v: Array, sigma: Entrywise, near: Array) -> Array:
        step = self.weight / np.broadcast_to(sigma, (len(v), 1))[self.rows]
        at = v[self.rows] + self.origin + step * self.shares
        if isinstance(self.function, Highest):
            costs = np.empty(self.order.shape)
            np.put_along_axis(costs, self.order, self.function.costs, 0)
            return self._slopes_of(_on_simplex((at + costs.T) / step))
        # The chances q solve log q + give·q = at − normaliser, which makes their sum one.
        from scipy.special import wrightomega

        at = at - at.max(axis=1, keepdims=True) + np.log(step)
        normaliser = -step
        for _ in range(_MOST_STEPS):
            scaled = wrightomega(at - normaliser)
            excess = scaled.sum(axis=1, keepdims=True) - step
            if np.all(excess <= 1e-12 * step):
                break
            normaliser = normaliser + excess / np.sum(scaled / (1 + scaled), axis=1, keepdims=True)
        return self._slopes_of(scaled / scaled.sum(axis=1, keepdims=True))

    def dual_feasible(self, alpha: Array, balanced: bool) -> Array:
        chances = np.maximum(self.shares + alpha[self.rows] / self.weight, 1e-300)
        chances /= chances.sum(axis=1, keepdims=True)
        if balanced:
            # Every row hands over the same share, to the classes that have too little.
            held = self.weight[:, 0] @ chances
            kept = min(float(np.min(self.totals / held)), 1.0)
            chances = kept * chances + (self.totals - kept * held) / self.weight.sum()
        return self._slopes_of(chances)

    def dual_value(self, alpha: Array) -> float:
        on_others = self._ordered(alpha)[1:].ravel()
        return float(alpha.sum(axis=0) @ self.origin) - self.function.conjugate(on_others)

    def unbounded_columns(self) -> Mask:
        return (self.totals == 0) & (not self.function.attains_minimum)


class ScaledLoss(CellLoss):
    """Another loss, whose scores the matrix holds times a factor."""

    def __init__(self, inner: CellLoss, factor: float) -> None:
        self.inner = inner
        self.factor = factor
        self.function = inner.function
        self.observed = inner.observed
        self.origin = factor * inner.origin
        self.unit = factor * inner.unit

    def argument(self, scores: Array) -> Array:
        return self.inner.argument(scores / self.factor)

    def value(self, scores: Array) -> float:
        return self.inner.value(scores / self.factor)

    def prox_slope(self, v: Array, sigma: Entrywise, near: Array) -> Array:
        factor = self.factor
        return self.inner.prox_slope(v / factor, sigma * factor**2, near / factor) / factor

    def dual_feasible(self, alpha: Array, balanced: bool) -> Array:
        return self.inner.dual_feasible(alpha * self.factor, balanced) / self.factor

    def dual_value(self, alpha: Array) -> float:
        return self.inner.dual_value(alpha * self.factor)

    def unbounded_columns(self) -> Mask:
        return self.inner.unbounded_columns()

    def pulled_in(self, scores: Array, stretch: float = 1.0) -> CellLoss:
        nearer = self.inner.pulled_in(scores / self.factor, stretch)
        return self if nearer is self.inner else ScaledLoss(nearer, self.factor)


def _on_simplex(v: Array) -> Array:
    """Return the projection of each row onto the simplex."""
    sums = np.cumsum(-np.sort(-v, axis=1), axis=1) - 1
    return np.maximum(v - np.max(sums / np.arange(1, v.shape[1] + 1), axis=1, keepdims=True), 0.0)


def cell_loss(
    loss: Loss,
    y: Array,
    weight: Array,
    offset: Entrywise = 0.0,
    centred: bool = False,
    labels: list[Label] | None = None,
) -> CellLoss:
    """Return the loss on these cells: joint if its classes compete, and else cell by cell."""
    if loss.across_classes == "always":
        return JointLoss(loss, y, weight, labels or [], centred)
    return SeparableLoss(loss, y, weight, offset, centred)
