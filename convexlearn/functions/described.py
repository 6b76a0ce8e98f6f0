"""A function that is known by its values and by a conic description, and not by its conjugate:

    f(z) = min over t of  ½x'Dx + q'x + c,   subject to  Mx + h in K,      x = (z, t), D diagonal.

It may be negative, and infinite. A *witness* is t followed by the multipliers y of the cones. For y
in the dual cone, and g = (α, 0) − q + M'y,

    f*(α) ≤ y'h − c + Σ g²/2D,      if g = 0 wherever D = 0.

What is left of g there is the program's dual residual.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, SparseMatrix
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.cones import into_dual_cone
from convexlearn.functions.conic import Cone, ConicForm, Need, as_fraction, side_of

# A variable that is this many cones away from z is sized without regard to it.
_FARTHEST = 30


class Rows(NamedTuple):
    """Rows of M that lie in cones of one kind, with these sizes."""

    cone: Cone
    rows: Indices
    sizes: Indices
    exponent: float = 0.0


@dataclass(frozen=True)
class Description:
    D: Array
    q: Array
    c: float
    M: SparseMatrix
    h: Array
    cones: list[Rows]

    def units(self, of_z: Array) -> Array:
        """The natural size of each variable: that of the others in the cones that it is in."""
        M, known = self.M.tocoo(), np.zeros(len(self.q))
        known[: len(of_z)], weight = of_z, np.abs(M.data)
        cone, count = np.zeros(len(self.h), np.intp), 0
        is_logarithmic = np.zeros(len(self.h), bool)
        for own in self.cones:
            cone[own.rows] = count + np.repeat(np.arange(len(own.sizes)), own.sizes)
            count += len(own.sizes)
            is_logarithmic[own.rows] = own.cone == "exponential"
        for _ in range(_FARTHEST):
            size, found = np.zeros(count), np.zeros(len(known))
            np.maximum.at(size, cone[M.row], weight * known[M.col])
            # An exponent is of size one in any units.
            sizes = np.where(is_logarithmic[M.row], np.sign(size[cone[M.row]]), size[cone[M.row]])
            np.maximum.at(found, M.col, sizes / weight)
            if not (new := (known == 0) & (found > 0)).any():
                break
            known[new] = found[new]
        return np.where(known > 0, known, 1.0)


class Conjugate(NamedTuple):
    """A bound on f*(α), but for the residual, and what that could be worth."""

    value: float
    charge: float


class Described(Function):
    # Its entries keep their order behind any matrix, as those of a norm do.
    norm = "of the user's own"
    # A value that it is known never to fall below.
    floor = -np.inf

    def __init__(self, size: int) -> None:
        self.size = size

    @abstractmethod
    def _compiled(self) -> Description: ...

    @abstractmethod
    def entries(self, z: Array) -> Array:
        """The summands of f(z): one for each entry where it has such, and otherwise one."""

    def breach(self, z: Array, unit: Array) -> float:
        """How far z breaks the constraint, relative to the constraint's own scale."""
        raise NotImplementedError(f"{type(self).__name__} is not a constraint")

    @cached_property
    def description(self) -> Description:
        return self._compiled()

    @cached_property
    def needs(self) -> frozenset[Need]:  # type: ignore[override]
        found = {own.cone for own in self.description.cones} - {"zero", "nonnegative"}
        return frozenset([*found, *["quadratic"] * bool(self.description.D.any())])  # type: ignore[list-item]

    @cached_property
    def exponent(self) -> float | None:  # type: ignore[override]
        """Of several, one that second-order cones cannot stand in for, if there is one."""
        each = [own.exponent for own in self.description.cones if own.cone == "power"]
        return min(each, key=lambda exponent: as_fraction(exponent) is not None, default=None)

    @cached_property
    def cone_sides(self) -> list[int]:  # type: ignore[override]
        cones = self.description.cones
        return [side_of(len(own.rows)) for own in cones if own.cone == "semidefinite"]

    @property
    def witness_size(self) -> int:
        return len(self.description.q) - self.size + len(self.description.h)

    def value(self, z: Array) -> float:
        with np.errstate(all="ignore"):
            total = float(np.sum(self.entries(z)))
        return np.inf if np.isnan(total) else total

    def conjugate(self, alpha: Array) -> float:
        raise NotImplementedError("a described function's conjugate needs a witness")

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        return -np.inf, np.inf

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        return Face(np.zeros(len(z), bool), np.zeros_like(z))

    def witnessed(self, z: Array, alpha: Array, witness: Array, unit: Array) -> Conjugate:
        """The residual is charged as if each variable were off by its own size."""
        own = self.description
        t, y = np.split(witness, [len(own.q) - self.size])
        y = y.copy()
        for cone, rows, sizes, exponent in own.cones:
            y[rows] = into_dual_cone(cone, y[rows], sizes, exponent)
        g, curved = np.append(alpha, np.zeros(len(t))) - own.q + own.M.T @ y, own.D > 0
        value = y @ own.h - own.c + np.sum(g[curved] ** 2 / own.D[curved]) / 2
        reach = np.abs(np.append(z, t)) + own.units(unit)
        return Conjugate(float(value), float(np.abs(g[~curved]) @ reach[~curved]))

    def describe(self, form: ConicForm, z: Affine) -> None:
        own, n = self.description, len(self.description.q)
        t = form.variable(own.units(z.magnitude())[self.size :])
        x = z.placed(np.arange(self.size), n) + t.placed(np.arange(self.size, n), n)
        costly, curved = np.flatnonzero(own.q), np.flatnonzero(own.D)
        form.add_linear((x.take(costly) * own.q[costly]).sum() + own.c)
        if len(curved):
            form.add_squares(x.take(curved), own.D[curved])
        places = []
        for cone, rows, sizes, exponent in own.cones:
            M = own.M[rows].tocoo()
            slack = (x.take(M.col) * M.data).summed(M.row, len(rows)) + own.h[rows]
            if cone == "power" and "power" not in form.available:
                # The multipliers of this equation are those that the power cones would have had.
                named = form.variable(np.maximum(slack.magnitude(), np.abs(slack.constant)))
                places.append(form.member("zero", slack - named, np.ones(len(rows), np.intp)))
                a, b, c = (named.take(np.arange(j, len(rows), 3)) for j in range(3))
                form.power(a, b, c, exponent)
            else:
                places.append(form.member(cone, slack, sizes, exponent))

        def witness(variables: Array, multipliers: list[Array]) -> Array:
            y = np.zeros(len(own.h))
            for its, place in zip(own.cones, places, strict=True):
                y[its.rows] = multipliers[place]
            return np.append(t.values * variables[t.columns], y)

        form.witness = witness
