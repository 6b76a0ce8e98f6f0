"""Functions of each row's k choices, such as its classes.

The first choice of a row is its reference, and z holds how far each of the other k − 1 outscores
it, choice by choice. That leaves no direction in which a function is flat, so the domain of its
conjugate has an interior: with c the row's weight and t its target shares,

    α/c + t ≥ 0 for the other choices,      Σα/c ≤ t of the reference.
"""

import numpy as np

from convexlearn.arrays import Array, Entrywise
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.curvature import AmongChoices, Local
from convexlearn.functions.smooth import xlogx

_IMMOVABLE = 1e30


class _OfChoices(Function):
    def __init__(self, targets: Array, weight: Entrywise) -> None:
        self.targets, self.weight = targets, weight
        self.shape = len(targets) - 1, targets.shape[1]
        self._floor, self._cap = -weight * targets[1:], weight * targets[0]

    def with_reference(self, z: Array) -> Array:
        whole = np.zeros(self.targets.shape)
        whole[1:] = z.reshape(self.shape)
        return whole

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        return self._floor.ravel(), (self.weight + self._floor).ravel()

    def clip(self, alpha: Array) -> Array:
        above = np.maximum(alpha.reshape(self.shape), self._floor)
        return (above / np.maximum(above.sum(axis=0) / self._cap, 1.0)).ravel()

    def room(self, alpha: Array, share: float, objective: float) -> Array:
        each = alpha.reshape(self.shape)
        left = (1 + share) * self._cap - each.sum(axis=0)
        return np.minimum(each - (1 + share) * self._floor, left).ravel()

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        return Face(np.zeros(len(z), bool), np.zeros_like(z))

    def _per_choice(self, per_row: Affine) -> Affine:
        return per_row.take(np.tile(np.arange(self.shape[1]), self.shape[0]))


class LogSumExp(_OfChoices):
    """Σ c·(log Σ eᶻ − t·z), the cross-entropy; as a `divergence`, less the targets' entropy."""

    needs = frozenset({"exponential"})
    attains_minimum = False
    differentiable = True

    def __init__(self, targets: Array, weight: Entrywise, divergence: bool = False) -> None:
        super().__init__(targets, weight)
        self.constant = float(np.sum(weight * xlogx(targets))) if divergence else 0.0
        self.largest_curvature = float(np.max(weight)) / 2

    def value(self, z: Array) -> float:
        return self.local(z).value

    def values(self, z: Array) -> Array:
        scores = self.with_reference(z)
        scores -= scores.max(axis=0)
        cross_entropies = np.log(np.exp(scores).sum(axis=0)) - (self.targets * scores).sum(axis=0)
        return self.weight * cross_entropies

    def local(self, z: Array) -> Local:
        scores = z.reshape(self.shape)
        highest = np.maximum(scores.max(axis=0), 0.0)
        q = np.empty(self.targets.shape)
        np.negative(highest, out=q[0])
        np.subtract(scores, highest, out=q[1:])
        others = np.exp(q, out=q)[1:].sum(axis=0)
        # Where the reference wins, log1p keeps the digits of a tiny loss.
        logs = highest + np.log1p(others + (q[0] - 1))
        q *= self.weight / (others + q[0])
        value = float(np.sum(self.weight * logs) + np.vdot(self._floor, scores)) + self.constant
        return Local(value, (q[1:] + self._floor).ravel(), lambda: AmongChoices(q))

    def conjugate(self, alpha: Array) -> float:
        others = np.maximum(alpha.reshape(self.shape) - self._floor, 0.0) / self.weight
        taken = np.minimum(others.sum(axis=0), 1 - 1e-16)
        entropies = xlogx(others).sum(axis=0) + (1 - taken) * np.log1p(-taken)
        return float(np.sum(self.weight * entropies)) - self.constant

    def describe(self, form: ConicForm, z: Affine) -> None:
        n = self.shape[1]
        bound, shares = form.variable(np.ones(n)), form.variable(np.ones(len(z)))
        form.exponential(z - self._per_choice(bound), shares)
        form.exponential(-bound, 1.0 - shares.summed(np.arange(len(z)) % n, n))
        form.add_linear(bound * self.weight + self.constant / n)
        form.add_linear(z * self._floor.ravel())


class Highest(_OfChoices):
    """Σ c·max(0, the largest of cost + z). All of the target is on the reference."""

    needs = frozenset()

    def __init__(self, costs: Array, weight: Entrywise) -> None:
        """`costs` has a line for each choice; the first is zero."""
        targets = np.zeros(costs.shape)
        targets[0] = 1.0
        super().__init__(targets, weight)
        self.costs = costs

    def value(self, z: Array) -> float:
        return float(self.values(z).sum())

    def values(self, z: Array) -> Array:
        highest = (z.reshape(self.shape) + self.costs[1:]).max(axis=0)
        return self.weight * np.maximum(highest, 0.0)

    def conjugate(self, alpha: Array) -> float:
        return -float(np.vdot(alpha, self.costs[1:]))

    def envelope(self, v: Array, sigma: Entrywise) -> Local:
        # The slope is σ·max(r − level, 0), at the least level ≥ 0 that keeps its sum within c.
        r, size = v.reshape(self.shape) + self.costs[1:], self.weight / sigma
        level = np.maximum(r.max(axis=0) - size, 0.0)
        for _ in range(len(r) + 1):
            active = r > level
            balanced = ((r * active).sum(axis=0) - size) / np.maximum(active.sum(axis=0), 1)
            if (balanced <= level).all():
                break
            level = np.maximum(balanced, level)
        u = np.maximum(r - level, 0.0) * sigma
        value = float(np.sum(self.weight * level) + np.vdot(u, u / sigma) / 2)

        def curvature() -> AmongChoices:
            # While the sum is below c, the reference takes up any change in it.
            return AmongChoices(np.vstack([(level == 0) * _IMMOVABLE, active]) * sigma)

        return Local(value, u.ravel(), curvature)

    def describe(self, form: ConicForm, z: Affine) -> None:
        slack = form.variable(z.magnitude()[: self.shape[1]])
        form.nonnegative(slack)
        form.nonnegative(self._per_choice(slack) - z - self.costs[1:].ravel())
        form.add_linear(slack * self.weight)
