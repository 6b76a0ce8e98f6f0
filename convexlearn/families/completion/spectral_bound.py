"""An upper bound on the spectral norm of a large sparse matrix G.

Near an optimum the leading singular values of G all but coincide, in a subspace that is known. So
A = G'G is cut into that subspace Q and the rest, and its largest eigenvalue is at most that of

    [[‖Q'AQ‖, ‖rest'AQ‖], [‖rest'AQ‖, ‖rest'A·rest‖]].

Only the last is not computed exactly. After k Lanczos steps from a random start in n dimensions,
the chance that its estimate is too low by the fraction ε is at most 1.648·√n·exp(−√ε·(2k − 1))
(Kuczyński and Woźniakowski 1992).
"""

import zlib
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, SparseMatrix

FAILURE = 1e-12
# Up to this side, A is formed and its eigenvalues are computed.
LARGEST_EXACT = 1000
# The steps after which the bound is tried. Each try has an equal part of the chance of failure.
_TRIES = (40, 80, 160, 320, 640, 1000, 1500, 2000)


class SpectralBound(NamedTuple):
    """An upper bound, which if `probabilistic` fails with a chance of at most `FAILURE`."""

    value: float
    probabilistic: bool


def spectral_bound(matrix: SparseMatrix, left: Array, right: Array, enough: float) -> SpectralBound:
    """Return an upper bound on the matrix's spectral norm.

    `left` and `right` are orthonormal guesses at the leading singular vectors. No work is spent on
    a bound below `enough`.
    """
    if matrix.shape[0] < matrix.shape[1]:
        matrix = matrix.T
        right = left
    n = matrix.shape[1]
    if n <= LARGEST_EXACT:
        largest = np.linalg.eigvalsh((matrix.T @ matrix).toarray())[-1]
        return SpectralBound(float(np.sqrt(max(largest, 0.0))), False)
    inside = 0.0
    across = 0.0
    if right.size:
        image = matrix.T @ (matrix @ right)
        core = right.T @ image
        inside, across = (float(np.linalg.norm(x, 2)) for x in (core, image - right @ core))

    def joined(rest: float) -> float:
        return float(np.sqrt((inside + rest) / 2 + np.hypot((inside - rest) / 2, across)))

    lanczos = _Lanczos(matrix, right)
    bound = np.inf
    logarithm = np.log(1.648 * np.sqrt(n) * len(_TRIES) / FAILURE)
    for steps in _TRIES:
        estimate, exact = lanczos.run(steps)
        bound = joined(estimate / (1 if exact else 1 - (logarithm / (2 * steps - 1)) ** 2))
        is_tight = bound <= max(enough, (1 + 1e-8) * joined(estimate))
        is_hopeless = estimate > 1.01 * max(enough**2, inside)
        if exact or is_tight or is_hopeless:
            break
    return SpectralBound(bound, True)


class _Lanczos:
    """Lanczos's method on G'G outside a subspace, with full reorthogonalisation."""

    def __init__(self, matrix: SparseMatrix, outside: Array) -> None:
        self.matrix = matrix
        self.basis = outside.T
        self.first = outside.shape[1]
        # The start follows from G, so that G cannot be chosen to suit it and the bound repeats.
        random = np.random.default_rng(zlib.crc32(matrix.data.tobytes()))
        self.next = random.standard_normal(matrix.shape[1])
        self.diagonal: list[float] = []
        self.off_diagonal: list[float] = []

    def run(self, steps: int) -> tuple[float, bool]:
        """Return the largest Ritz value after this many steps in all, and if the space ran out."""
        from scipy.linalg import eigvalsh_tridiagonal

        done = self.first + len(self.diagonal)
        exact = False
        self.basis = np.vstack([self.basis, np.empty((self.first + steps - done, len(self.next)))])
        for row in range(done, self.first + steps):
            before = np.linalg.norm(self.next)
            for _ in range(2):
                self.next -= (self.basis[:row] @ self.next) @ self.basis[:row]
            length = float(np.linalg.norm(self.next))
            exact = bool(length <= 1e-13 * before)
            if exact:
                break
            self.basis[row] = self.next / length
            image = self.matrix @ self.basis[row]
            self.diagonal.append(float(image @ image))
            self.off_diagonal.append(length)
            self.next = self.matrix.T @ image
        if not self.diagonal:
            return 0.0, exact
        return float(eigvalsh_tridiagonal(self.diagonal, self.off_diagonal[1:])[-1]), exact
