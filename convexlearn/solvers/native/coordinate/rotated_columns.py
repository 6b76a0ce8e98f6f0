"""A working set whose groups are orthogonalised, so that one step minimises over a group."""

from collections.abc import Sequence

import numpy as np

from convexlearn import parallel
from convexlearn.arrays import Array, Indices, total
from convexlearn.features.operators import Dense, Explicit
from convexlearn.problem.groupwise import Groupwise
from convexlearn.solvers.native.coordinate.working_columns import WorkingColumns

# Larger groups are not rotated.
_LARGEST_GROUP = 100
# Rotating fewer entries than this is not worth waking a thread for.
_LEAST_THREADED = 100_000


def can_rotate(designs: Sequence[Explicit], penalty: Groupwise) -> bool:
    """Return whether the groups' columns can be rotated.

    Sparse columns would fill in, and `l1` would see the rotation.
    """
    if not penalty.has_groups or not isinstance(designs[0], Dense):
        return False
    grouped = np.flatnonzero(penalty.weight)
    group_head = penalty.group_head[grouped]
    ridge = penalty.l2[grouped] * (penalty.weight[group_head] / penalty.weight[grouped]) ** 2
    is_even = np.allclose(ridge, penalty.l2[group_head], rtol=1e-13, atol=0)
    largest = np.bincount(group_head).max(initial=0)
    return bool(1 < largest <= _LARGEST_GROUP and is_even and not penalty.l1[grouped].any())


class RotatedColumns(WorkingColumns):
    """A working set in which each group's columns are rotated to be orthogonal.

    A Euclidean norm does not see the rotation, and a step on one group then minimises over it
    exactly. For a group with weights w, of which the first is w₀, the coefficients are x = (w₀/w) ⊙
    Qy, where Q has the eigenvectors of the group's Gram matrix. The penalty is then w₀‖y‖.

    It is extended and cut by whole groups, each listed without a break.
    """

    def __init__(
        self, designs: Sequence[Explicit], free: list[Array] | None, penalty: Groupwise
    ) -> None:
        super().__init__(designs, free)
        self._group_head = penalty.group_head
        grouped = penalty.weight > 0
        self._ratio = np.ones(len(grouped))
        self._ratio[grouped] = penalty.weight[penalty.group_head[grouped]] / penalty.weight[grouped]
        # For each column, its rows of Q and of Q', padded with zeros.
        self._rotations = np.zeros((2, 0, np.bincount(penalty.group_head).max()))
        # For each column, the places of the columns that those rows multiply.
        self._mates = np.zeros(self._rotations.shape[1:], np.intp)

    def keep(self, places: Indices) -> None:
        super().keep(places)
        self._rotations = self._rotations[:, places]
        self._list_mates()

    def extend(self, features: Indices) -> None:
        super().extend(features)
        self._list_mates()

    def _runs(self, features: Indices) -> tuple[Indices, Indices]:
        """Return the place of each group's first feature, and how many features it has."""
        starts = np.flatnonzero(np.diff(self._group_head[features], prepend=-1))
        return starts, np.diff(starts, append=len(features))

    def _list_mates(self) -> None:
        starts, sizes = self._runs(self.features)
        mates = starts.repeat(sizes)[:, None] + np.arange(self._rotations.shape[2])
        self._mates = np.minimum(mates, len(self.features) - 1)

    def _gathered(self, features: Indices) -> list[Array]:
        transposes = [np.empty((len(features), design.shape[0])) for design in self.designs]
        rotations = np.zeros((2, len(features), self._rotations.shape[2]))

        def rotate(places: Indices) -> None:
            """Fill in some groups of one size, of which each has a row of `places`."""
            members = features[places]
            groups = [design.columns(members.ravel()).T for design in self.designs]
            groups = [each.reshape(*places.shape, -1) for each in groups]
            ratio = self._ratio[members, None]
            Q = np.linalg.eigh(ratio * self._grams(groups) * ratio.mT)[1]
            rotations[0, places, : places.shape[1]] = Q
            rotations[1, places, : places.shape[1]] = Q.mT
            for transpose, group in zip(transposes, groups, strict=True):
                transpose[places] = (ratio * Q).mT @ group

        starts, sizes = self._runs(features)
        shares = []
        for size in set(sizes.tolist()):
            places = starts[sizes == size, None] + np.arange(size)
            shares += parallel.shares(places, places.size * size * self.n_rows)
        with parallel.team(len(features) * self.n_rows >= _LEAST_THREADED):
            parallel.each(rotate, shares)
        self._rotations = np.concatenate([self._rotations, rotations], axis=1)
        return [each.T for each in transposes]

    def _grams(self, groups: list[Array]) -> Array:
        """Return each group's Gram matrix, with any free column minimised out."""
        grams = total(group @ group.mT for group in groups)
        if self.free is None:
            return grams
        along = total(map(np.matmul, groups, self.free))[:, :, None]
        return grams - along * along.mT / (total(v @ v for v in self.free) + 1e-300)

    def _mixed(self, rotations: Array, X: Array) -> Array:
        """Return X with each group's entries multiplied by its matrix."""
        return np.vecdot(X.take(self._mates, axis=1), rotations)

    def inward(self, X: Array) -> Array:
        return self._mixed(self._rotations[1], X / self._ratio[self.features])

    def outward(self, Y: Array) -> Array:
        return self._ratio[self.features] * self._mixed(self._rotations[0], Y)

    def slopes(self, G: Array) -> Array:
        return self._mixed(self._rotations[1], G * self._ratio[self.features])

    @property
    def penalised_as(self) -> Indices:
        return self._group_head[self.features]

    def _plain_squares(self) -> Array:
        return total(np.vecdot(part.T, part.T) for part in self.parts)
