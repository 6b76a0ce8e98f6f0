"""A loss on the cells of a matrix, as a function of a matrix of scores. NaN is a cell left out.

Scores are measured from `origin`, a good constant for each column. Duals have the scores' shape.
"""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Entrywise, Mask
from convexlearn.functions.base import Function
from convexlearn.functions.piecewise import Piecewise
from convexlearn.losses.base import Loss
from convexlearn.problem.far_targets import WELL_BEYOND, far_limit_of, has_linear_tails

_MOST_STEPS = 100


class CellLoss(ABC):
    function: Function
    seen: Mask
    origin: Array
    # The size of a change in score that matters.
    unit: float

    @abstractmethod
    def argument(self, scores: Array) -> Array:
        """That of `function`."""

    def value(self, scores: Array) -> float:
        return self.function.value(self.argument(scores))

    @abstractmethod
    def pull(self, v: Array, sigma: Entrywise, near: Array) -> Array:
        """The slope α at the minimiser v − α/σ of the loss plus ½σ‖z − v‖², which is `near` some
        scores. σ is one number, or a column of them."""

    @abstractmethod
    def feasible(self, alpha: Array, balanced: bool) -> Array:
        """A nearby point of the conjugate's domain; if `balanced`, with columns of sum zero."""

    @abstractmethod
    def least(self, alpha: Array) -> float:
        """The least of loss(z) − α·z."""

    @abstractmethod
    def runaway(self) -> Mask:
        """The columns whose loss falls for ever as their intercept runs off."""

    def pulled_in(self, scores: Array, stretch: float = 1.0) -> "CellLoss":
        """Return the loss with its far targets pulled in towards these scores, or itself if it has
        none. `stretch` multiplies the distance from which a target is far."""
        return self


def _flat(weight: Array, shape: tuple[int, ...]) -> Entrywise:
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
        self.seen = ~np.isnan(y)
        self.is_whole = bool(self.seen.all())
        if not self.is_whole:
            # A cell that is left out holds any valid target, and never gets a slope.
            y = np.where(self.seen, y, y.flat[self.seen.argmax()] if self.seen.any() else 1.0)
        self.function = loss.function(y.ravel(), _flat(weight, y.shape))
        self.origin = np.zeros(y.shape[1])
        offset = np.c_[offset] if np.ndim(offset) else offset
        each = (np.broadcast_to(values, y.shape).T for values in (y, weight, offset, self.seen))
        for j, (line, weights, offsets, seen) in enumerate(
            zip(*each, strict=True) if centred else ()
        ):
            rows = slice(None) if self.is_whole else np.flatnonzero(seen)
            if len(line[rows]):
                self.origin[j] = loss.centre(line[rows], weights[rows], offsets[rows])
        self.shift = np.broadcast_to((self.origin - loss.anchor(y)) + offset, y.shape)
        self.unit = loss.unit(self._kept(self.shift), y)

    def _kept(self, values: Array) -> Array:
        cells = values.reshape(self.seen.shape)
        return cells if self.is_whole else np.where(self.seen, cells, 0.0)

    def of_seen(self) -> Function:
        """`function`, on just the cells that are there."""
        weight = np.broadcast_to(self.weight, self.y.shape)[self.seen]
        return self.loss.function(self.y[self.seen], _flat(weight, weight.shape))

    def argument(self, scores: Array) -> Array:
        return self._kept(scores + self.shift).ravel()

    def value(self, scores: Array) -> float:
        if self.is_whole:
            return super().value(scores)
        return float(self._kept(self.function.values(self.argument(scores))).sum())

    @cached_property
    def _far_limit(self) -> float:
        if not has_linear_tails(self.function):
            return np.inf
        assert isinstance(self.function, Piecewise)
        return far_limit_of(self.function, self._kept(self.shift).ravel()) or np.inf

    def pulled_in(self, scores: Array, stretch: float = 1.0) -> CellLoss:
        limit = stretch * self._far_limit
        if limit == np.inf or np.abs(self._kept(self.shift)).max() <= WELL_BEYOND * limit:
            return self
        nearer = copy(self)
        nearer.shift = np.clip(self.shift, -limit - scores, limit - scores)
        nearer.unit = float(np.abs(self._kept(nearer.shift)).sum() / self.seen.sum())
        return nearer

    def derivatives(self, scores: Array, sigma: float) -> tuple[Array, Array]:
        """Slope and curvature; where the loss has kinks, those of its Moreau envelope."""
        function = self.function
        if isinstance(function, Piecewise) and not function.smooth:
            softer = (replace(p, softness=p.softness + 1 / sigma) for p in function.pieces)
            function = Piecewise(*softer)
        slope, curvature = function.derivatives(self.argument(scores))
        return self._kept(slope), self._kept(curvature)

    def pull(self, v: Array, sigma: Entrywise, near: Array) -> Array:
        at = self.argument(v)
        stiffness = _flat(np.asarray(sigma), v.shape)
        if isinstance(self.function, Piecewise):
            pieces = self.function.pieces
            pulls = (p.sign * p.clip(p.residual(at) / (p.softness + 1 / stiffness)) for p in pieces)
            return self._kept(sum(pulls, np.zeros(1)))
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
                return self._kept(stiffness * (at - z + step))
            far = z - excess / stiffness
            low = np.fmax(low, np.fmin(z, far))
            high = np.fmin(high, np.fmax(z, far))
            trusted = (size <= 0.6 * last) | (size <= 1e-6 * self.unit)
            trusted &= (z - step >= low) & (z - step <= high)
            step = np.where(trusted, step, z - (low + high) / 2)
            reach = 4 * self.unit + np.abs(z)
            z = z - np.clip(step, -reach, reach)
            last = np.abs(step)
        return self._kept(stiffness * (at - z))

    def feasible(self, alpha: Array, balanced: bool) -> Array:
        alpha = self._kept(self.function.clip(alpha.ravel()))
        if not balanced:
            return alpha
        # The domain holds zero, so the heavier sign of each column may shrink.
        above = np.maximum(alpha, 0.0)
        below = above - alpha
        up = above.sum(axis=0)
        down = below.sum(axis=0)
        both = np.minimum(up, down)
        return above * (both / np.maximum(up, 1e-300)) - below * (both / np.maximum(down, 1e-300))

    def least(self, alpha: Array) -> float:
        return float(np.vdot(alpha, self.shift)) - self.function.conjugate(alpha.ravel())

    def runaway(self) -> Mask:
        if self.function.attains_minimum:
            return np.zeros(self.seen.shape[1], bool)
        sides = (np.broadcast_to(side, self.seen.size) for side in self.function.dual_box())
        one_way = [~self._kept(side).any(axis=0) for side in sides]
        return np.asarray((one_way[0] | one_way[1]) & self.seen.any(axis=0))
