"""A working set in which each group's columns are turned to be orthogonal.

A Euclidean norm does not see the turn, and a step on one group then minimises over it exactly. For
a group with weights w, of which the first is w₀, the coefficients are x = (w₀/w) ⊙ Qy, where Q has
the eigenvectors of the group's Gram matrix. The penalty is then w₀‖y‖.
"""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, Indices, total
from convexlearn.features.operators import Dense, Explicit
from convexlearn.problem.groupwise import Groupwise
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns

_LARGEST_GROUP = 100


def can_turn(designs: Sequence[Explicit], penalty: Groupwise) -> bool:
    """Sparse columns would fill in, and `l1` would see the turn."""
    if not penalty.has_groups or not isinstance(designs[0], Dense):
        return False
    grouped = np.flatnonzero(penalty.weight)
    leader = penalty.leader[grouped]
    ridge = penalty.l2[grouped] * (penalty.weight[leader] / penalty.weight[grouped]) ** 2
    is_even = np.allclose(ridge, penalty.l2[leader], rtol=1e-13, atol=0)
    largest = np.bincount(leader).max(initial=0)
    return bool(1 < largest <= _LARGEST_GROUP and is_even and not penalty.l1[grouped].any())


class TurnedColumns(WorkingColumns):
    """It is extended and cut by whole groups, each listed without a break."""

    def __init__(
        self, designs: Sequence[Explicit], free: list[Array] | None, penalty: Groupwise
    ) -> None:
        super().__init__(designs, free)
        self._leader = penalty.leader
        grouped = penalty.weight > 0
        self._ratio = np.ones(len(grouped))
        self._ratio[grouped] = penalty.weight[penalty.leader[grouped]] / penalty.weight[grouped]
        # For each column, its lines of Q and of Q', padded with zeros.
        self._turns = np.zeros((2, 0, np.bincount(penalty.leader).max()))

    def keep(self, places: Indices) -> None:
        super().keep(places)
        self._turns = self._turns[:, places]

    def _firsts(self, features: Indices) -> Indices:
        return np.flatnonzero(np.diff(self._leader[features], prepend=-1))

    def _gathered(self, features: Indices) -> list[Array]:
        lines = [part.T for part in super()._gathered(features)]
        firsts = self._firsts(features)
        turns = np.zeros((2, len(features), self._turns.shape[2]))
        sizes = np.diff(firsts, append=len(features))
        for size in np.unique(sizes).tolist():
            places = firsts[sizes == size, None] + np.arange(size)
            is_all = places.size == len(features)
            ratio = self._ratio[features[places], None]
            groups = [each.reshape(*places.shape, -1) if is_all else each[places] for each in lines]
            gram = total(group @ group.mT for group in groups)
            if self.free is not None:
                along = total(map(np.matmul, groups, self.free))[:, :, None]
                gram -= along * along.mT / (total(v @ v for v in self.free) + 1e-300)
            Q = np.linalg.eigh(ratio * gram * ratio.mT)[1]
            turns[0, places, :size], turns[1, places, :size] = Q, Q.mT
            for j, group in enumerate(groups):
                turned = (ratio * Q).mT @ group
                if is_all:
                    lines[j] = turned.reshape(len(features), -1)
                else:
                    lines[j][places] = turned
        self._turns = np.concatenate([self._turns, turns], axis=1)
        return [each.T for each in lines]

    def _mixed(self, turns: Array, X: Array) -> Array:
        firsts = self._firsts(self.features)
        m = len(self.features)
        mates = firsts.repeat(np.diff(firsts, append=m))[:, None] + np.arange(turns.shape[1])
        return np.vecdot(X[:, np.minimum(mates, m - 1)], turns)

    def inward(self, X: Array) -> Array:
        return self._mixed(self._turns[1], X / self._ratio[self.features])

    def outward(self, Y: Array) -> Array:
        return self._ratio[self.features] * self._mixed(self._turns[0], Y)

    def slopes(self, G: Array) -> Array:
        return self._mixed(self._turns[1], G * self._ratio[self.features])

    @property
    def penalised_as(self) -> Indices:
        return self._leader[self.features]

    def _plain_squares(self) -> Array:
        return total(np.vecdot(part.T, part.T) for part in self.parts)
