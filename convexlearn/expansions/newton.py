"""Newton polynomials of one input: φ₀ = 1, and φₖ₊₁ = φₖ·(x − nodeₖ)/divisorₖ.

The nodes are Leja points of the training values, and the divisors keep every |φₖ| at most one
there. The values of φ on the training rows are then the L of a Vandermonde matrix under partial
pivoting, which is well conditioned however skewed or far from zero the column is. Being products,
they lose no digits on any row.
"""

from decimal import Decimal
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array
from convexlearn.expansions.working_basis import decimals


class NewtonBasis(NamedTuple):
    """The Newton polynomials of one input, up to the degree len(nodes)."""

    nodes: list[float]
    divisors: list[float]
    # From this degree on they are zero on all the training values, which are too few.
    rank: int

    def amplification(self) -> float:
        """Return by how much writing these polynomials in powers of x would magnify rounding."""
        sizes = np.abs(self.nodes)
        # The second node is the value furthest from the first, which is the one nearest to zero.
        growth = (sizes.max() + sizes) / self.divisors
        return float(np.cumprod(growth[: self.rank - 1]).max(initial=1.0))

    def factors(self, x: Array) -> Array:
        """Return φₖ₊₁/φₖ at these values, with a column for each k."""
        return (x[:, None] - np.array(self.nodes)) / np.array(self.divisors)

    def in_powers(self) -> np.ndarray:
        """Return in decimals the matrix whose column k has the coefficients of φₖ."""
        matrix = decimals(np.eye(len(self.nodes) + 1))
        for k, (node, divisor) in enumerate(zip(self.nodes, self.divisors, strict=True)):
            times_x = np.roll(matrix[:, k], 1)
            matrix[:, k + 1] = (times_x - Decimal(node) * matrix[:, k]) / Decimal(divisor)
        return matrix

    def of_powers(self) -> np.ndarray:
        """Return in decimals the matrix whose column k writes xᵏ in these polynomials."""
        matrix = decimals(np.eye(len(self.nodes) + 1))
        nodes = decimals([*self.nodes, 0])
        divisors = decimals([*self.divisors, 0])
        for k in range(len(self.nodes)):
            # x·φⱼ is nodeⱼ·φⱼ + divisorⱼ·φⱼ₊₁.
            matrix[:, k + 1] = nodes * matrix[:, k] + np.roll(divisors * matrix[:, k], 1)
        return matrix


def newton_basis(values: Array, degree: int) -> NewtonBasis:
    """Return the polynomials up to this degree. Zeros of a sparse column stay zeros."""
    nodes = [float(values[np.abs(values).argmin()])]
    divisors = list[float]()
    latest = np.ones(len(values))
    while len(divisors) < degree:
        latest *= values - nodes[-1]
        largest = int(np.abs(latest).argmax())
        if latest[largest] == 0:
            break
        nodes.append(float(values[largest]))
        divisors.append(float(abs(latest[largest])))
        latest /= divisors[-1]
    n_missing = degree - len(divisors)
    first_divisor = divisors[0] if divisors else 1.0
    padded = nodes + nodes[-1:] * n_missing
    return NewtonBasis(padded[:degree], divisors + [first_divisor] * n_missing, len(divisors) + 1)
