"""The Cholesky factor of a face's Hessian, which `active_set` keeps up to date."""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.solvers.native.coordinate.face_newton import JITTER

# Why the compiled loop has returned.
SOLVED, PAUSED, STALLED, WANTS_FACTOR = range(4)


class FaceFactor:
    """The upper triangular factor for the first `size` entries of `order`, in a matrix's corner."""

    def __init__(self) -> None:
        self.matrix = np.empty((0, 0))
        self.order: Indices = np.zeros(0, np.intp)
        self.size = 0
        # For each entry the `l2` at which it was factorised, or −1 if it is not in the factor.
        self.ridge = np.zeros(0)
        # The visits that sweeps have made since the factor was last brought up to date.
        self.credit = 0.0

    def reserve(self, m: int) -> None:
        """Make room for a working set that has grown to m entries."""
        if len(self.ridge) < m:
            self.ridge = np.append(self.ridge, np.full(m - len(self.ridge), -1.0))
        if len(self.matrix) < m:
            known = self.matrix[: self.size, : self.size]
            capacity = m + m // 2
            self.matrix = np.empty((capacity, capacity))
            self.matrix[: self.size, : self.size] = known
            self.order = np.resize(self.order, capacity)

    def keep(self, places: Indices) -> None:
        """Follow a working set that keeps only the entries at these ascending places."""
        self.ridge = self.ridge[places[places < len(self.ridge)]]
        if np.count_nonzero(self.ridge >= 0) < self.size:
            self.clear()
        self.order[: self.size] = np.searchsorted(places, self.order[: self.size])

    def multiply(self, ratio: float) -> None:
        """Follow a Hessian that has been multiplied by a positive ratio."""
        self.matrix[: self.size, : self.size] *= np.sqrt(ratio)
        self.ridge[self.ridge > 0] *= ratio

    def clear(self) -> None:
        """Forget the factor."""
        self.size = 0
        self.ridge[:] = -1.0

    def factorise(self, gram: Array, l2: Array, face: Indices) -> bool:
        """Compute the factor of this face anew, and return whether that was possible."""
        self.clear()
        hessian = gram[face].take(face, axis=1)
        hessian.flat[:: len(face) + 1] = (hessian.diagonal() + l2[face]) * (1 + JITTER)
        try:
            self.matrix[: len(face), : len(face)] = np.linalg.cholesky(hessian.T, upper=True)
        except np.linalg.LinAlgError:
            return False
        self.size = len(face)
        self.order[: len(face)] = face
        self.ridge[face] = l2[face]
        return True
