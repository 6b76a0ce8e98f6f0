"""Functions of each row's k choices, such as its classes.

The first choice of a row is its reference, and z holds how far each of the other k − 1 outscores
it, choice by choice. That leaves no direction in which a function is flat, so the domain of its
conjugate has an interior: with c the row's weight and t its target fractions,

    α/c + t ≥ 0 for the other choices,      Σα/c ≤ t of the reference.
"""

from collections.abc import Callable

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, greatest
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.curvature import AmongChoices, Local
from convexlearn.functions.smooth import xlogx

_IMMOVABLE = 1e30
# A piece of the scores has about this many numbers, and at least this many rows.
_PIECE = 2**17
_FEWEST_ROWS = 256


def choices_around(reference: Indices, k: int) -> Indices:
    """Return each row's classes in a column: its reference, and then the others in order."""
    choices = np.empty((k, len(reference)), np.intp)
    others = np.arange(k - 1)[:, None]
    choices[0] = reference
    np.add(others, others >= reference, out=choices[1:])
    return choices


def all_on_reference(k: int, n: int) -> Array:
    """Return the targets of rows that each have one class, as a view that takes no memory."""
    return np.broadcast_to(np.eye(k, 1), (k, n))


class _OfChoices(Function):
    """What the functions of choices share: the targets, and the domain of the conjugate."""

    def __init__(self, targets: Array, weight: Entrywise) -> None:
        self.targets = targets
        self.weight = weight
        self.shape = len(targets) - 1, targets.shape[1]
        self._cap = weight * targets[0]
        self._has_soft_targets = bool(targets[1:].any())
        self._floor: Entrywise = -weight * targets[1:] if self._has_soft_targets else 0.0

    def _for_each_entry(self, values: Entrywise) -> Array:
        return np.broadcast_to(values, self.shape).reshape(-1)

    def with_reference(self, z: Array) -> Array:
        """Return the scores with a row for each choice, the reference's being zero."""
        whole = np.zeros(self.targets.shape)
        whole[1:] = z.reshape(self.shape)
        return whole

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        return self._for_each_entry(self._floor), self._for_each_entry(self.weight + self._floor)

    def clip(self, alpha: Array) -> Array:
        above = np.maximum(alpha.reshape(self.shape), self._floor)
        above /= np.maximum(above.sum(axis=0) / self._cap, 1.0)
        return above.ravel()

    def slack(self, alpha: Array, fraction: float, objective: float) -> Array:
        each = alpha.reshape(self.shape)
        left = (1 + fraction) * self._cap - each.sum(axis=0)
        above = each - (1 + fraction) * self._floor
        return np.minimum(above, left, out=above).ravel()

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
        has_entropy = divergence and self._has_soft_targets
        self.constant = float(np.sum(weight * xlogx(targets))) if has_entropy else 0.0

    @property
    def largest_curvature(self) -> float:
        return greatest(self.weight) / 2

    def _by_rows(self, of: Callable[[Array, slice], Array], entries: Array) -> Array:
        """Return a number for each row, from pieces that stay in cache."""
        entries = entries.reshape(self.shape)
        step = max(_PIECE // self.shape[0], _FEWEST_ROWS)
        spans = (slice(start, start + step) for start in range(0, self.shape[1], step))
        return np.concatenate([np.zeros(0), *(of(entries[:, rows], rows) for rows in spans)])

    def value(self, z: Array) -> float:
        return float(self.values(z).sum()) + self.constant

    def values(self, z: Array) -> Array:
        def cross_entropies(scores: Array, rows: slice) -> Array:
            logs = _exponentials(scores)[0]
            if not self._has_soft_targets:
                return logs
            return logs - (self.targets[1:, rows] * scores).sum(axis=0)

        return self.weight * self._by_rows(cross_entropies, z)

    def local(self, z: Array) -> Local:
        scores = z.reshape(self.shape)
        logs, q, sums = _exponentials(scores)
        q *= self.weight / sums
        value = float(np.sum(self.weight * logs)) + self.constant
        slope = q[1:]
        if self._has_soft_targets:
            value += float(np.vdot(self._floor, scores))
            slope = slope + self._floor
        return Local(value, slope.ravel(), lambda: AmongChoices(q))

    def conjugate(self, alpha: Array) -> float:
        weight = np.broadcast_to(self.weight, self.shape[1])

        def entropies(duals: Array, rows: slice) -> Array:
            others = duals / weight[rows]
            if self._has_soft_targets:
                others += self.targets[1:, rows]
            np.maximum(others, 0.0, out=others)
            taken = np.minimum(others.sum(axis=0), 1 - 1e-16)
            return xlogx(others).sum(axis=0) + (1 - taken) * np.log1p(-taken)

        return float(weight @ self._by_rows(entropies, alpha)) - self.constant

    def describe(self, form: ConicForm, z: Affine) -> None:
        n = self.shape[1]
        bound = form.variable(np.ones(n))
        probabilities = form.variable(np.ones(len(z)))
        form.exponential(z - self._per_choice(bound), probabilities)
        form.exponential(-bound, 1.0 - probabilities.summed(np.arange(len(z)) % n, n))
        form.add_linear(bound * self.weight + self.constant / n)
        form.add_linear(z * self._for_each_entry(self._floor))


def _exponentials(scores: Array) -> tuple[Array, Array, Array]:
    """Return each row's log Σ eᶻ, a multiple of its eᶻ with the reference first, and their sum."""
    highest = np.maximum(scores.max(axis=0), 0.0)
    q = np.empty((len(scores) + 1, scores.shape[1]))
    np.negative(highest, out=q[0])
    np.subtract(scores, highest, out=q[1:])
    others = np.exp(q, out=q)[1:].sum(axis=0)
    # Where the reference wins, log1p keeps the digits of a tiny loss.
    return highest + np.log1p(others + (q[0] - 1)), q, others + q[0]


class Highest(_OfChoices):
    """Σ c·max(0, the largest of cost + z). All of the target is on the reference."""

    needs = frozenset()

    def __init__(self, costs: Array, weight: Entrywise) -> None:
        """Keep the `costs`, which have a row for each choice, the first of them zero."""
        super().__init__(all_on_reference(*costs.shape), weight)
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
        r = v.reshape(self.shape) + self.costs[1:]
        size = self.weight / sigma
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
