"""A function that is known by its values and by a conic description, and not by its conjugate:

    f(z) = min over t of  ½x'Dx + q'x + c,   subject to  Mx + h in K,      x = (z, t), D diagonal.

It may be negative, and infinite. Its *cone multipliers* y are kept with a solution, after the
values of t. For y in the dual cone, and g = (α, 0) − q + M'y,

    f*(α) ≤ y'h − c + Σ g²/2D,      if g = 0 wherever D = 0.

What is left of g there is the program's dual residual.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.conic import ALL_NEEDS, ConicForm, Need, as_fraction, side_of

if TYPE_CHECKING:
    from convexlearn.functions.description import Description, Scaling


def fraction_in_use(z: Array, unit: Entrywise) -> float:
    """Return how much smaller than its natural size z is, as a power of two.

    A good fit leaves small residuals, and their powers are far smaller still.
    """
    return float(np.exp2(np.round(np.log2(np.clip(np.abs(z / unit).mean(), 2.0**-10, 1.0)))))


class ConjugateBound(NamedTuple):
    """A bound on f*(α), but for the residual, and what that could be worth."""

    value: float
    charge: float


class CvxpyFunction(Function):
    """A function of `size` entries that is known by its values and its `description`."""

    # A value that it is known never to fall below.
    floor = -np.inf

    def __init__(self, size: int) -> None:
        self.size = size
        self._latest: Scaling | None = None

    @abstractmethod
    def _compiled(self) -> Description:
        """Build the conic description."""

    @abstractmethod
    def entries(self, z: Array) -> Array:
        """Return the summands of f(z): one for each entry where it has such, or else one."""

    def relative_violation(self, z: Array, unit: Array) -> float:
        """Return how far z breaks the constraint, relative to the constraint's own scale."""
        raise NotImplementedError(f"{type(self).__name__} is not a constraint")

    def compiled(self) -> Self:
        """Compile it now, so that any error is raised here, and return it."""
        vars(self)["description"] = self._compiled()
        return self

    @cached_property
    def description(self) -> Description:
        return self._compiled()

    @cached_property
    def needs(self) -> frozenset[Need]:  # type: ignore[override]
        used: set[str] = {group.cone for group in self.description.cones}
        if self.description.D.any():
            used.add("quadratic")
        return frozenset(need for need in ALL_NEEDS if need in used)

    @cached_property
    def exponent(self) -> float | None:  # type: ignore[override]
        """The power cones' exponent: of several, one that is no small fraction, if any."""
        exponents = [group.exponent for group in self.description.cones if group.cone == "power"]
        return min(exponents, key=lambda exponent: as_fraction(exponent) is not None, default=None)

    @cached_property
    def cone_sides(self) -> list[int]:  # type: ignore[override]
        cones = self.description.cones
        return [side_of(len(group.rows)) for group in cones if group.cone == "semidefinite"]

    @property
    def n_multipliers(self) -> int:
        """The length of its cone multipliers, with the values of t before them."""
        return len(self.description.q) - self.size + len(self.description.h)

    def _scaling(self, unit: Array) -> Scaling:
        latest = self._latest
        if latest is None or not np.array_equal(latest.units[: self.size], unit):
            latest = self._latest = self.description.scaling(unit)
        return latest

    def value(self, z: Array) -> float:
        with np.errstate(all="ignore"):
            total = float(np.sum(self.entries(z)))
        return np.inf if np.isnan(total) else total

    def values(self, z: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.entries(z)

    def conjugate(self, alpha: Array) -> float:
        raise NotImplementedError("the conjugate of a CVXPY function needs cone multipliers")

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        return -np.inf, np.inf

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        return Face(np.zeros(len(z), bool), np.zeros_like(z))

    def conjugate_bound(
        self, z: Array, alpha: Array, multipliers: Array, unit: Array
    ) -> ConjugateBound:
        """Return the bound on f*(α) that these multipliers give.

        The residual is charged as if each variable were off by its own size.
        """
        program = self.description
        scaled = self._scaling(unit * fraction_in_use(z, unit))
        t, y = np.split(multipliers, [len(program.q) - self.size])
        y = program.into_dual_cones(scaled.from_kept @ y)
        g = np.append(alpha, np.zeros(len(t))) - program.q + scaled.M.T @ y
        curved = program.D > 0
        value = y @ scaled.h - program.c + np.sum(g[curved] ** 2 / program.D[curved]) / 2
        sizes = np.abs(np.append(z, t)) + np.append(unit, scaled.units[self.size :])
        return ConjugateBound(float(value), float(np.abs(g[~curved]) @ sizes[~curved]))

    def describe(self, form: ConicForm, z: Affine) -> None:
        program = self.description
        n = len(self.description.q)
        scaled = self._scaling(z.magnitude())
        t = form.variable(scaled.units[self.size :])
        x = z.placed(np.arange(self.size), n) + t.placed(np.arange(self.size, n), n)
        costly = np.flatnonzero(program.q)
        curved = np.flatnonzero(program.D)
        form.add_linear((x.take(costly) * program.q[costly]).sum() + program.c)
        if len(curved):
            form.add_squares(x.take(curved), program.D[curved])
        places = []
        for cone, rows, sizes, exponent in program.cones:
            M = scaled.M[rows].tocoo()
            slack = (x.take(M.col) * M.data).summed(M.row, len(rows)) + scaled.h[rows]
            if cone == "power" and "power" not in form.available:
                # The multipliers of this equation are those that the power cones would have had.
                named = form.variable(np.maximum(slack.magnitude(), np.abs(slack.constant)))
                places.append(form.member("zero", slack - named, np.ones(len(rows), np.intp)))
                a, b, c = (named.take(np.arange(j, len(rows), 3)) for j in range(3))
                form.power(a, b, c, exponent)
            else:
                places.append(form.member(cone, slack, sizes, exponent))

        def read_multipliers(variables: Array, multipliers: list[Array]) -> Array:
            y = np.zeros(len(program.h))
            for group, place in zip(program.cones, places, strict=True):
                y[group.rows] = multipliers[place]
            return np.append(t.values * variables[t.columns], scaled.to_kept @ y)

        form.read_multipliers = read_multipliers


class CostByOutput(CvxpyFunction):
    """The sum of one cost for each output, each compiled apart.

    The entries of z, and the cone multipliers, are those of each output in turn. So an output can
    be solved and certified on its own.
    """

    separable = True

    def __init__(self, costs: Sequence[CvxpyFunction]) -> None:
        sizes = [cost.size for cost in costs]
        super().__init__(sum(sizes))
        self.costs = costs
        self._output_of_entry = np.repeat(np.arange(len(costs)), sizes)
        self._entries = np.split(np.arange(self.size), np.cumsum(sizes)[:-1])
        self._output_of_multiplier = np.repeat(
            np.arange(len(costs)), [c.n_multipliers for c in costs]
        )
        self.floor = sum(cost.floor for cost in costs)
        self.needs = frozenset().union(*(cost.needs for cost in costs))
        self.exponent = costs[0].exponent
        self.cone_sides = [side for cost in costs for side in cost.cone_sides]
        self.attains_minimum = all(cost.attains_minimum for cost in costs)

    def _compiled(self) -> Description:
        raise NotImplementedError("each output has its own description")

    def _each(self) -> list[tuple[CvxpyFunction, Indices]]:
        return list(zip(self.costs, self._entries, strict=True))

    def entries(self, z: Array) -> Array:
        return np.concatenate([cost.entries(z[places]) for cost, places in self._each()])

    def rows(self, kept: Indices) -> CostByOutput:
        """Return the sum over the outputs that these entries make up."""
        return CostByOutput([self.costs[output] for output in self._outputs_of(kept)])

    def multiplier_places(self, kept: Indices) -> Indices:
        """Return where the multipliers of `rows(kept)` lie among its own."""
        return np.flatnonzero(np.isin(self._output_of_multiplier, self._outputs_of(kept)))

    def _outputs_of(self, entries: Indices) -> Indices:
        return np.unique(self._output_of_entry[entries])

    @property
    def n_multipliers(self) -> int:
        return len(self._output_of_multiplier)

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        lower = np.empty(self.size)
        upper = np.empty(self.size)
        for cost, places in self._each():
            lower[places], upper[places] = cost.dual_box()
        return lower, upper

    def conjugate_bound(
        self, z: Array, alpha: Array, multipliers: Array, unit: Array
    ) -> ConjugateBound:
        ends = np.cumsum([cost.n_multipliers for cost in self.costs])
        by_output = zip(self._each(), np.split(multipliers, ends[:-1]), strict=True)
        conjugates = [
            cost.conjugate_bound(z[places], alpha[places], part, unit[places])
            for (cost, places), part in by_output
        ]
        return ConjugateBound(sum(c.value for c in conjugates), sum(c.charge for c in conjugates))

    def describe(self, form: ConicForm, z: Affine) -> None:
        readers = []
        for cost, places in self._each():
            cost.describe(form, z.take(places))
            assert form.read_multipliers is not None
            readers.append(form.read_multipliers)
        form.read_multipliers = lambda variables, multipliers: np.concatenate(
            [read(variables, multipliers) for read in readers]
        )
