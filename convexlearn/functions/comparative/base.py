"""What solvers and the certificate may ask of a function that compares the scores of rows.

Such a function couples all the rows, and does not change if the same number is added to every score
of a component. Its conjugate has no closed form. The certificate therefore bounds it from below by
a `Tangent`, whose conjugate has one.
"""

from abc import abstractmethod

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.functions.affine import Affine
from convexlearn.functions.base import Face, Function
from convexlearn.functions.conic import ConicForm
from convexlearn.functions.curvature import Local


class _Unconfined(Function):
    """A function with no kinks that a solution could be put on, and no box around its slopes."""

    def dual_box(self) -> tuple[Entrywise, Entrywise]:
        return -np.inf, np.inf

    def face(self, z: Array, alpha: Array, ratio: Entrywise) -> Face:
        return Face(np.zeros(len(z), bool), np.zeros_like(z))


class Tangent(_Unconfined):
    """max(0, slope·z + height), which lies below a nonnegative function that the plane touches.

    Its conjugate is −θ·height at θ·slope, for θ between zero and one, and infinite elsewhere.
    """

    needs = frozenset()

    def __init__(self, slope: Array, height: float) -> None:
        self.slope = slope
        self.height = height

    def value(self, z: Array) -> float:
        return max(float(self.slope @ z) + self.height, 0.0)

    def _multiple(self, alpha: Array) -> float:
        """Return the θ for which θ·slope is nearest to α."""
        largest = np.abs(self.slope).max()
        if largest == 0:
            return 1.0
        direction = self.slope / largest
        return float(np.clip((alpha @ direction) / (self.slope @ direction), 0.0, 1.0))

    def clip(self, alpha: Array) -> Array:
        return self._multiple(alpha) * self.slope

    def conjugate(self, alpha: Array) -> float:
        return -self._multiple(alpha) * self.height

    def describe(self, form: ConicForm, z: Affine) -> None:
        plane = (z * self.slope).sum() + self.height
        bound = form.variable(plane.magnitude())
        form.nonnegative(bound)
        form.nonnegative(bound - plane)
        form.add_linear(bound)


class Comparative(_Unconfined):
    """A nonnegative function of the differences between the scores of rows."""

    differentiable = True
    compares_rows = True
    # For each row, its component. Rows of different components are never compared.
    components: Indices
    # The loss as the user states it is this function plus this constant.
    constant = 0.0

    @abstractmethod
    def local(self, z: Array) -> Local:
        """Return the value and slope, with a `General` curvature whose diagonal is of its size."""

    def value(self, z: Array) -> float:
        return self.local(z).value

    def conjugate(self, alpha: Array) -> float:
        raise NotImplementedError(f"{type(self).__name__} has a conjugate only through `minorant`")

    def minorant(self, z: Array, local: Local) -> Tangent:
        return Tangent(local.slope, local.value - float(local.slope @ z))

    def misordered(self, change: Array) -> tuple[Indices, Indices]:
        """Return pairs of rows of which the first should rise as much as the second, but lags.

        That is under this change of the scores. If there are none, no multiple of the change raises
        the function. It is asked only of one that may not attain its minimum.
        """
        raise NotImplementedError(f"{type(self).__name__} attains its minimum")


def centred(values: Array, components: Indices) -> Array:
    """Return a vector or the columns of a matrix less their means within each component.

    What is constant in a component becomes exactly zero there.
    """
    if not components.any():
        differences = values - values[0]
        differences -= differences.mean(axis=0)
        return differences
    from scipy import sparse

    _, firsts, codes, sizes = np.unique(components, True, True, True)
    differences = values - values[firsts[codes]]
    averaging = sparse.csr_array((1 / sizes[codes], (codes, np.arange(len(codes)))))
    differences -= (averaging @ differences)[codes]
    return differences


def in_lexical_order(major: Array | Indices, minor: Array) -> np.ndarray:
    """Return keys that sort and search by `major` and then by `minor`, as complex numbers do."""
    keys = np.empty(len(minor), complex)
    keys.real = major
    keys.imag = minor
    return keys
