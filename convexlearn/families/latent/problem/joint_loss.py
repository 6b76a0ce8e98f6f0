"""The other parts of a matrix: cells that compete within a row, and scaled ones."""

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask
from convexlearn.data import Label
from convexlearn.families.latent.problem.cell_losses import CellLoss, SeparableLoss
from convexlearn.functions.choices import Highest, choices_around
from convexlearn.losses.base import ClassTargets, Loss
from convexlearn.losses.multiclass import Softmax

_MOST_STEPS = 100


class JointLoss(CellLoss):
    """A loss that weighs the cells of each row against each other. `y` holds their shares."""

    unit = 1.0

    def __init__(
        self, loss: Loss, y: Array, weight: Array, labels: list[Label], centred: bool
    ) -> None:
        self.seen = np.broadcast_to(~np.isnan(y).any(axis=1, keepdims=True), y.shape)
        self.rows = np.flatnonzero(self.seen[:, 0])
        self.shares, self.weight = y[self.rows], weight[self.rows]
        self.order: Indices = choices_around(self.shares.argmax(axis=1), y.shape[1])
        choices = ClassTargets(
            np.take_along_axis(self.shares.T, self.order, 0), self.order[0], labels
        )
        self.function = loss.joint_function(choices, self.weight[:, 0])
        self.totals = self.weight[:, 0] @ self.shares
        self.origin = loss.class_constants(self.totals)[0] * centred

    def _ordered(self, cells: Array) -> Array:
        return np.take_along_axis(cells[self.rows].T, self.order, 0)

    def _spread(self, chances: Array) -> Array:
        alpha = np.zeros(self.seen.shape)
        alpha[self.rows] = self.weight * (chances - self.shares)
        return alpha

    def argument(self, scores: Array) -> Array:
        ordered = self._ordered(scores + self.origin)
        return (ordered[1:] - ordered[0]).ravel()

    def chances(self, scores: Array) -> Array:
        return Softmax().class_probabilities(scores[self.rows] + self.origin)

    def pull(self, v: Array, sigma: Entrywise, near: Array) -> Array:
        give = self.weight / np.broadcast_to(sigma, (len(v), 1))[self.rows]
        at = v[self.rows] + self.origin + give * self.shares
        if isinstance(self.function, Highest):
            costs = np.empty(self.order.shape)
            np.put_along_axis(costs, self.order, self.function.costs, 0)
            return self._spread(_on_simplex((at + costs.T) / give))
        # The chances q solve log q + give·q = at − level, where the level makes their sum one.
        from scipy.special import wrightomega

        at = at - at.max(axis=1, keepdims=True) + np.log(give)
        level = -give
        for _ in range(_MOST_STEPS):
            scaled = wrightomega(at - level)
            excess = scaled.sum(axis=1, keepdims=True) - give
            if np.all(excess <= 1e-12 * give):
                break
            level = level + excess / np.sum(scaled / (1 + scaled), axis=1, keepdims=True)
        return self._spread(scaled / scaled.sum(axis=1, keepdims=True))

    def feasible(self, alpha: Array, balanced: bool) -> Array:
        chances = np.maximum(self.shares + alpha[self.rows] / self.weight, 1e-300)
        chances /= chances.sum(axis=1, keepdims=True)
        if balanced:
            # Every row hands over the same share, to the classes that have too little.
            held = self.weight[:, 0] @ chances
            kept = min(float(np.min(self.totals / held)), 1.0)
            chances = kept * chances + (self.totals - kept * held) / self.weight.sum()
        return self._spread(chances)

    def least(self, alpha: Array) -> float:
        on_others = self._ordered(alpha)[1:].ravel()
        return float(alpha.sum(axis=0) @ self.origin) - self.function.conjugate(on_others)

    def runaway(self) -> Mask:
        return (self.totals == 0) & (not self.function.attains_minimum)


class ScaledLoss(CellLoss):
    """Another loss, whose scores the matrix holds times a factor."""

    def __init__(self, inner: CellLoss, factor: float) -> None:
        self.inner = inner
        self.factor = factor
        self.function = inner.function
        self.seen = inner.seen
        self.origin = factor * inner.origin
        self.unit = factor * inner.unit

    def argument(self, scores: Array) -> Array:
        return self.inner.argument(scores / self.factor)

    def value(self, scores: Array) -> float:
        return self.inner.value(scores / self.factor)

    def pull(self, v: Array, sigma: Entrywise, near: Array) -> Array:
        factor = self.factor
        return self.inner.pull(v / factor, sigma * factor**2, near / factor) / factor

    def feasible(self, alpha: Array, balanced: bool) -> Array:
        return self.inner.feasible(alpha * self.factor, balanced) / self.factor

    def least(self, alpha: Array) -> float:
        return self.inner.least(alpha * self.factor)

    def runaway(self) -> Mask:
        return self.inner.runaway()

    def pulled_in(self, scores: Array, stretch: float = 1.0) -> CellLoss:
        nearer = self.inner.pulled_in(scores / self.factor, stretch)
        return self if nearer is self.inner else ScaledLoss(nearer, self.factor)


def _on_simplex(v: Array) -> Array:
    """The nearest shares to each row."""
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
    if loss.across_classes == "always":
        return JointLoss(loss, y, weight, labels or [], centred)
    return SeparableLoss(loss, y, weight, offset, centred)
