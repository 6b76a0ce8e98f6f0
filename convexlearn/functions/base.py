"""What solvers and the certificate may ask of a convex function f of a vector z.

Every function is nonnegative, so the zero dual is always feasible and any dual may be shrunk
towards it. The certificate relies on both. The exception is `CvxpyFunction`, which has its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask
from convexlearn.functions.affine import Affine
from convexlearn.functions.conic import ConicForm, Need
from convexlearn.functions.curvature import Diagonal, Local


class Face(NamedTuple):
    """How f looks near a solution.

    The entries `held` are at a kink, which lies `at` some value, and the others have a slope and a
    curvature. These two are None where entries are coupled.
    """

    held: Mask
    at: Array
    slope: Array | None = None
    curvature: Array | None = None

    def on(self, entries: Indices | slice) -> "Face":
        """Return the face of these entries alone."""
        slope = None if self.slope is None else self.slope[entries]
        curvature = None if self.curvature is None else self.curvature[entries]
        return Face(self.held[entries], self.at[entries], slope, curvature)


class SeparableConjugate(NamedTuple):
    """A conjugate that is a sum over entries, on a box.

    f*(α) = Σ slope·α + ½·softness·α² − barrier·log(1 − |α|/(upper − lower)), where the slope is
    `below` for α < 0 and `above` for α > 0.
    """

    lower: Entrywise
    upper: Entrywise
    below: Entrywise
    above: Entrywise
    softness: Entrywise = 0.0
    barrier: Entrywise = 0.0


class Function(ABC):
    """A convex function of a vector. By default its conjugate's domain is `dual_box()`."""

    # What the conic description needs beyond a linear program; None where there is no description.
    needs: frozenset[Need] | None
    # Is a sum over entries, and so has `rows`, and `values` and `conjugates` for each entry.
    separable: bool = False
    # Has `derivatives`: a sum over entries, with a continuous slope.
    smooth: bool = False
    # Has `local` although its entries are coupled.
    differentiable: bool = False
    # Is a `Comparative`: it sees only differences between rows, and has no conjugate of its own.
    compares_rows: bool = False
    # The exponent of the power cones in its description, if it has any.
    exponent: float | None = None
    # The sides of the semidefinite cones in its description.
    cone_sides: Sequence[int] = ()
    # Is an indicator: zero on a set, which `excess` measures the distance from.
    is_constraint: bool = False
    # False where f may approach its infimum without reaching it, as the logistic loss does.
    attains_minimum: bool = True

    @property
    def largest_curvature(self) -> float:
        """A bound on its second derivative in the scores."""
        return np.inf

    @abstractmethod
    def value(self, z: Array) -> float:
        """Return f(z), leaving out any constraint."""

    @abstractmethod
    def conjugate(self, alpha: Array) -> float:
        """Return f*(α) = sup α'z − f(z), for α inside the domain."""

    @abstractmethod
    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        """Return the smallest box around the conjugate's domain.

        A side is 0 exactly where z can run off in that direction at no cost.
        """

    @abstractmethod
    def describe(self, form: ConicForm, z: Affine) -> None:
        """Write f(z) into `form`."""

    @abstractmethod
    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        """Return the face that a nearly optimal pair lies on.

        `ratio` is the natural size of α over that of z, which weighs the two sides of each
        complementarity condition.
        """

    def fenchel_young_gap(self, z: Array, alpha: Array) -> float:
        """Return |f(z) + f*(α) − α'z|, which is zero where α is a subgradient at z."""
        return abs(self.value(z) + self.conjugate(alpha) - float(alpha @ z))

    def values(self, z: Array) -> Array:
        """Return the summands of f(z): one for each entry, for each row of classes, or in all."""
        return np.array([self.value(z)])

    def conjugates(self, alpha: Array) -> Array:
        """Return each entry's summand of f*(α)."""
        raise NotImplementedError(f"{type(self).__name__} is not separable")

    def rows(self, kept: Indices) -> "Function":
        """Return the sum over these entries alone."""
        raise NotImplementedError(f"{type(self).__name__} is not separable")

    def separable_conjugate(self) -> SeparableConjugate | None:
        """Return the conjugate's parameters, or None if it does not have this shape."""
        return None

    def derivatives(self, z: Array) -> tuple[Array, Array]:
        """Return each entry's slope and curvature."""
        raise NotImplementedError(f"{type(self).__name__} is not smooth")

    @property
    def has_gradient(self) -> bool:
        return self.smooth or self.differentiable

    def local(self, z: Array) -> Local:
        """Return the value, slope and curvature of a function that has a gradient."""
        slope, curvature = self.derivatives(z)
        return Local(self.value(z), slope, lambda: Diagonal(curvature))

    def minorant(self, z: Array, local: Local) -> "Function":
        """Return a function with a conjugate that is nowhere above f, and touches it at z."""
        return self

    def envelope(self, v: Array, sigma: Entrywise) -> Local:
        """Return `local` of the Moreau envelope, min over z of f(z) + ½σ‖z − v‖².

        That is for a function with no gradient. The minimiser, or prox, is v − slope/σ. Coupled
        entries take one σ for all.
        """
        raise NotImplementedError(f"{type(self).__name__} has no prox")

    def excess(self, z: Array) -> Array:
        """Return how far z breaks the constraint: one number for each entry, or one for all."""
        raise NotImplementedError(f"{type(self).__name__} is not a constraint")

    def clip(self, alpha: Array) -> Array:
        """Return a nearby point of the conjugate's domain."""
        lower, upper = self.dual_box()
        return np.minimum(np.maximum(alpha, lower), upper)

    def overshoot(self, alpha: Array) -> float:
        """Return what α must be divided by to enter the domain, as far as dividing can help."""
        inside = self.clip(alpha)
        moved = (inside != alpha) & (inside != 0)
        return float(np.max(alpha[moved] / inside[moved], initial=1.0))

    def slack(self, alpha: Array, fraction: float, objective: float) -> Array:
        """Return how far each entry of α can move for about this fraction of the objective.

        That fraction is what the lower bound loses. A side of the domain away from zero gives a
        little, as shrinking undoes that.
        """
        lower, upper = self.dual_box()
        return np.minimum(alpha - (1 + fraction) * lower, (1 + fraction) * upper - alpha)
