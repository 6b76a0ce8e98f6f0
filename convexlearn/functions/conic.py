"""The conic description of one function:  f(z) = min over t of a diagonal quadratic in (z, t),
subject to affine expressions of (z, t) lying in cones.

Every variable is created with its natural size and every cone is divided by its own, so outside
solvers, whose tolerances are partly absolute, see numbers near one in any units. A need that the
solver lacks (a quadratic objective, a power cone) is rewritten with second-order cones here, where
the way back to the function's dual comes for free.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.functions.affine import Affine

# What a description needs beyond a linear program.
Need: TypeAlias = Literal["quadratic", "second_order", "power", "exponential", "semidefinite"]
Cone: TypeAlias = Literal[
    "zero", "nonnegative", "second_order", "semidefinite", "exponential", "power"
]

PROGRAM_CLASSES: dict[Need, str] = {
    "quadratic": "QP",
    "second_order": "SOCP",
    "power": "POW",
    "exponential": "EXP",
    "semidefinite": "SDP",
}
ALL_NEEDS = frozenset(PROGRAM_CLASSES)
# What is said of a loss whose `needs` are None.
NO_CONIC_FORM = "has no conic form, as no cone describes it exactly or it is a Python function"
_LARGEST_DENOMINATOR = 2**14


def program_class(needs: frozenset[Need] | None) -> str | None:
    """Return the narrowest class of program, such as "QP", that has these needs."""
    if needs is None:
        return None
    return next((name for need, name in reversed(PROGRAM_CLASSES.items()) if need in needs), "LP")


def as_fraction(exponent: float) -> Fraction | None:
    """Return the small fraction that `exponent` is, to rounding, if there is one."""
    fraction = Fraction(exponent).limit_denominator(_LARGEST_DENOMINATOR)
    return fraction if abs(fraction - exponent) <= 1e-15 else None


def packed(side: int) -> Indices:
    """Return where each entry of a symmetric matrix is in its packed form: 11, 12, 22, 13, …"""
    row, column = np.indices((side, side))
    larger = np.maximum(row, column)
    return larger * (larger + 1) // 2 + np.minimum(row, column)


def side_of(size: int) -> int:
    """Return the side of a symmetric matrix whose packed form has this many entries."""
    return math.isqrt(2 * size)


@dataclass(frozen=True)
class Membership:
    """Consecutive entries of `expression` lie in cones of one kind, with the given sizes."""

    cone: Cone
    expression: Affine
    sizes: Indices
    exponent: float
    # What each entry has been multiplied by.
    scale: Array


class ConicForm:
    """Collects one function's description. Its first variables stand for the argument z."""

    def __init__(self, unit: Array, available: frozenset[Need] = ALL_NEEDS) -> None:
        self.available = available
        self.n_variables = len(unit)
        self.argument = Affine.of_variables(0, unit)
        self.memberships: list[Membership] = []
        self.linear: list[Affine] = []
        self.squares: list[Affine] = []
        # For a function that keeps its cone multipliers: how to read them from the values of the
        # variables and each membership's multipliers before scaling.
        self.read_multipliers: Callable[[Array, list[Array]], Array] | None = None

    def variable(self, unit: Array) -> Affine:
        """Return new variables of about the sizes in `unit`."""
        self.n_variables += len(unit)
        return Affine.of_variables(self.n_variables - len(unit), unit)

    def add_linear(self, cost: Affine) -> None:
        """Add Σ cost to the objective."""
        self.linear.append(cost)

    def add_squares(self, x: Affine, weight: Entrywise) -> None:
        """Add ½ Σ weight·x² to the objective. Each entry of x holds one variable."""
        if "quadratic" in self.available:
            self.squares.append(x * np.sqrt(weight))
            return
        unit = x.magnitude()
        t = self.variable(unit)
        self._geometric_mean(t, Affine.of_constants(unit), x)
        self.add_linear(t * (0.5 * weight * unit))

    def zero(self, x: Affine) -> None:
        """Require x = 0."""
        self.member("zero", x, np.ones(len(x), np.intp))

    def nonnegative(self, x: Affine) -> None:
        """Require x ≥ 0."""
        self.member("nonnegative", x, np.ones(len(x), np.intp))

    def second_order(self, t: Affine, x: Affine, sizes: Indices) -> None:
        """Require ‖x_g‖₂ ≤ t_g for consecutive groups g of x with these sizes."""
        groups = np.arange(len(sizes))
        heads = np.cumsum(sizes) - sizes + groups
        tails = np.arange(len(x)) + np.repeat(groups, sizes) + 1
        total = len(t) + len(x)
        self.member("second_order", t.placed(heads, total) + x.placed(tails, total), sizes + 1)

    def semidefinite(self, x: Affine) -> None:
        """Require the symmetric matrix whose packed form is x to be semidefinite."""
        stretch = np.full(len(x), math.sqrt(2))
        stretch[packed(side_of(len(x))).diagonal()] = 1.0
        self.member("semidefinite", x * stretch, np.array([len(x)]))

    def exponential(self, x: Affine, bound: Affine) -> None:
        """Require exp(x) ≤ bound."""
        self._add_triples("exponential", x, Affine.of_constants(np.ones(len(x))), bound)

    def power(self, x: Affine, y: Affine, z: Affine, exponent: float) -> None:
        """Require |z| ≤ x^exponent · y^(1 − exponent)."""
        if "power" in self.available:
            self._add_triples("power", x, y, z, exponent)
            return
        fraction = as_fraction(exponent)
        if fraction is None:
            raise NotImplementedError(f"the power {exponent!r} is not a small fraction")
        # With exponent k/m and N = 2^l ≥ m:  |z| ≤ w ≤ (x^k · y^(m−k) · w^(N−m))^(1/N), a binary
        # tree of geometric means of two. Equal leaves merge, which leaves O(l) cones.
        k = fraction.numerator
        m = fraction.denominator
        w = self.variable(z.magnitude())
        self.nonnegative(w - z)
        self.nonnegative(w + z)
        leaves = (0,) * k + (1,) * (m - k) + (2,) * (2 ** (m - 1).bit_length() - m)

        @cache
        def mean(of: tuple[int, ...]) -> Affine:
            if of[0] == of[-1]:
                return (x, y, w)[of[0]]
            node = self.variable(z.magnitude())
            self._geometric_mean(mean(of[: len(of) // 2]), mean(of[len(of) // 2 :]), node)
            return node

        self.nonnegative(mean(leaves) - w)

    def _geometric_mean(self, x: Affine, y: Affine, z: Affine) -> None:
        """Require z² ≤ xy, with x and y nonnegative."""
        self._add_triples("second_order", x + y, x - y, 2.0 * z)

    def _add_triples(
        self, cone: Cone, x: Affine, y: Affine, z: Affine, exponent: float = 0.0
    ) -> None:
        starts = 3 * np.arange(len(x))
        total = 3 * len(x)
        woven = x.placed(starts, total) + y.placed(starts + 1, total) + z.placed(starts + 2, total)
        self.member(cone, woven, np.full(len(x), 3), exponent)

    def member(self, cone: Cone, x: Affine, sizes: Indices, exponent: float = 0.0) -> int:
        """Put consecutive entries of x in cones of these sizes. Return the membership's place."""
        size = np.maximum.reduceat(x.magnitude(), np.cumsum(sizes) - sizes)
        scale = np.repeat(1 / np.where(size > 0, size, 1.0), sizes)
        self.memberships.append(Membership(cone, x * scale, sizes, exponent, scale))
        return len(self.memberships) - 1
