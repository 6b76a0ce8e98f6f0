"""A conic program in x = (z, t), with the natural size of each variable:

    minimise ½x'Dx + q'x + c,   subject to  Mx + h in K,      D diagonal.

Sizes spread from z through the cones. In most cones all entries are of one size. In a *mean*,
|z| ≤ aᵖ·b¹⁻ᵖ, they are not. A power cone is one, and so is the second-order cone
(a + b, a − b, 2z). The square of a residual of 1e4 has a = 1e8 and b = 1, and a solver must see
both near one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, SparseMatrix
from convexlearn.functions.cones import into_dual_cone
from convexlearn.functions.conic import Cone

# A variable that is more cones than this away from z is taken to be of size one.
_FARTHEST = 60


class ConeRows(NamedTuple):
    """Rows of M that lie in cones of one kind, with these sizes."""

    cone: Cone
    rows: Indices
    sizes: Indices
    exponent: float = 0.0


class Scaling(NamedTuple):
    """The variables' natural sizes, and the program's cones as a solver should see them."""

    units: Array
    # M and h after a map of K onto itself, which brings the entries of each mean to one size.
    M: SparseMatrix
    h: Array
    # From their multipliers to those that are the same in any units, and back.
    to_kept: SparseMatrix
    from_kept: SparseMatrix


class _Slots(NamedTuple):
    """The rows, with (a, b, 2z) in place of each second-order cone that is a mean."""

    # From the rows to these, and back.
    apart: SparseMatrix
    together: SparseMatrix
    # For each row: three times its cone's number, plus 0, 1 or 2 for the a, b and z of a mean.
    slot: Indices
    # For each cone: p, or zero if it is no mean.
    exponent: Array
    is_exponential: Mask
    # For each row: ½ where it is 2z, and otherwise one.
    factor: Array


@dataclass(frozen=True)
class Description:
    """The conic program of one function."""

    D: Array
    q: Array
    c: float
    M: SparseMatrix
    h: Array
    cones: list[ConeRows]

    @cached_property
    def _slots(self) -> _Slots:
        from scipy import sparse

        m = len(self.h)
        exponents = [np.zeros(0)]
        exponential = [np.zeros(0, bool)]
        factor = np.ones(m)
        slot = np.zeros(m, np.intp)
        mixed = np.zeros(0, np.intp)
        count = 0
        for cone, rows, sizes, exponent in self.cones:
            starts = np.cumsum(sizes) - sizes
            of_cones = np.full(len(sizes), exponent)
            if cone == "second_order":
                wide = np.flatnonzero(sizes > 2)
                first = self.M[rows[starts[wide]]]
                second = self.M[rows[starts[wide] + 1]]
                means = wide[abs(first + second).multiply(abs(first - second)).sum(axis=1) == 0]
                of_cones[means] = 0.5
                mixed = rows[starts[means]]
            number = np.repeat(np.arange(len(sizes)), sizes)
            place = np.minimum(np.arange(len(rows)) - starts[number], 2)
            slot[rows] = 3 * (count + number) + place * (of_cones[number] > 0)
            factor[rows[(slot[rows] % 3 == 2) & (cone == "second_order")]] = 0.5
            count += len(sizes)
            exponents.append(of_cones)
            exponential.append(np.full(len(sizes), cone == "exponential"))
        diagonal = np.ones(m)
        half = np.ones(m)
        diagonal[mixed + 1] = -1.0
        half[mixed] = half[mixed + 1] = 0.5
        across = sparse.csr_array((np.ones(len(mixed)), (mixed, mixed + 1)), shape=(m, m))
        together = sparse.csr_array(sparse.diags_array(diagonal) + across + across.T)
        apart = sparse.diags_array(half) @ together
        kinds = np.concatenate(exponents), np.concatenate(exponential)
        return _Slots(apart, together, slot, *kinds, factor)

    def into_dual_cones(self, y: Array) -> Array:
        """Move the multipliers y into the dual of K, in place, and return them."""
        for cone, rows, sizes, exponent in self.cones:
            y[rows] = into_dual_cone(cone, y[rows], sizes, exponent)
        return y

    def scaling(self, of_z: Array) -> Scaling:
        """Return the sizes of all variables, given those of z, and the cones scaled to suit."""
        from scipy import sparse

        slots = self._slots
        propagation = _SizePropagation(self, self._slots, of_z)
        for _ in range(_FARTHEST):
            if propagation.units.all() or not (propagation.step() or propagation.through_cycles()):
                break
        propagation.units[propagation.units == 0] = 1.0
        sizes = propagation.sizes()
        p = slots.exponent
        a, b = (np.where((p > 0) & (side > 0), side, 1.0) for side in sizes.T[:2])
        each = np.column_stack([a, b, a**p * b ** (1 - p)]).ravel()[slots.slot]
        # Mixing a with b before they are of one size would lose the smaller.
        to_kept = sparse.diags_array(1 / each) @ slots.together
        M, h = (to_kept.T @ (slots.apart @ part) for part in (self.M, self.h))
        from_kept = slots.apart @ sparse.diags_array(each)
        return Scaling(propagation.units, sparse.csr_array(M), h, to_kept, from_kept)


class _SizePropagation:
    """The sizes as they spread from z. `units` is zero for a variable not yet reached."""

    def __init__(self, description: Description, slots: _Slots, of_z: Array) -> None:
        M = slots.apart @ description.M
        M.eliminate_zeros()
        M = M.tocoo()
        p = slots.exponent
        self.slot = slots.slot[M.row]
        self.column = M.col
        self.weight = np.abs(M.data) * slots.factor[M.row]
        self.units = np.append(of_z, np.zeros(len(description.q) - len(of_z)))
        self.is_mean = p > 0
        self.is_exponential = slots.is_exponential
        # In a mean, the logarithms of the sizes times these add up to zero.
        self.powers = np.column_stack([p, 1 - p, -np.ones(len(p))])
        self.constants = np.zeros(3 * len(p))
        np.maximum.at(
            self.constants, slots.slot, np.abs(slots.apart @ description.h) * slots.factor
        )
        self.constants *= np.repeat(self.is_mean, 3)

    def sizes(self) -> Array:
        """Return the sizes of each cone's slots, from the variables that have been reached."""
        sizes = self.constants.copy()
        np.maximum.at(sizes, self.slot, self.weight * self.units[self.column])
        return sizes.reshape(-1, 3)

    def _open(self) -> Mask:
        """Return the slots that hold a variable that has not been reached."""
        unknown = self.slot[self.units[self.column] == 0]
        return np.bincount(unknown, minlength=len(self.constants)).reshape(-1, 3) > 0

    def step(self) -> bool:
        """Carry the sizes through one more cone, and return whether that reached a variable."""
        sizes = self.sizes()
        is_open = self._open()
        logs = np.log(np.where(is_open | (sizes == 0), 1.0, sizes))
        settled = self.is_mean & (is_open.sum(axis=1) == 1)
        rest = (self.powers * logs)[settled].sum(axis=1, keepdims=True)
        sizes[self.is_mean] = 0.0
        sizes[settled] = np.exp(np.clip(-rest / self.powers[settled], -230, 230))
        # An exponent is of size one in any units.
        sizes[self.is_exponential] = np.sign(sizes[self.is_exponential])
        implied = np.zeros(len(self.units))
        np.maximum.at(implied, self.column, sizes.ravel()[self.slot] / self.weight)
        new = (self.units == 0) & (implied > 0)
        self.units[new] = implied[new]
        return bool(new.any())

    def through_cycles(self) -> bool:
        """Solve for sizes that depend on each other, and return whether there were any.

        A power that is a fraction is a tree of means, which has such sizes.
        """
        from scipy import sparse
        from scipy.sparse.linalg import lsqr

        sizes = self.sizes()
        is_open = self._open()
        cone = self.slot // 3
        entries = np.flatnonzero(self.is_mean[cone] & (self.units[self.column] == 0))
        if not len(entries):
            return False
        columns, places = np.unique(self.column[entries], return_inverse=True)
        powers = self.powers.ravel()[self.slot[entries]]
        system = sparse.csr_array((powers, (cone[entries], places)), (len(sizes), len(columns)))
        known = (self.powers * np.log(np.where(is_open | (sizes == 0), 1.0, sizes))).sum(axis=1)
        known += np.bincount(cone[entries], powers * np.log(self.weight[entries]), len(sizes))
        logs = lsqr(system, -known * (self.is_mean & is_open.any(axis=1)), iter_lim=500)[0]
        self.units[columns] = np.exp(np.clip(logs, -230, 230))
        return True
