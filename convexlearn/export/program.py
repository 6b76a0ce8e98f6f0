"""What the writers are given, and what they share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.rewrite.lowering import Cones


@dataclass(frozen=True)
class Program:
    """Minimise ½ Σ curvature·x² + cost'x + constant, with Gx + h in the cones."""

    curvature: Array
    cost: Array
    constant: float
    G: SparseMatrix
    h: Array
    cones: Cones
    # Names for the first variables, in letters, digits and underscores.
    names: list[str]
    # Short lines of printable ASCII.
    comments: list[str]

    def entries(self) -> tuple[Indices, Indices, Array]:
        """Row, column and value of each nonzero of [h, G]."""
        stored = sparse.hstack([sparse.csr_array(self.h[:, None]), self.G], format="csr").tocoo()
        return stored.row, stored.col, stored.data


def triangle(side: int) -> tuple[Indices, Indices, Array]:
    """For each row of a semidefinite cone: its entry's place on or below the diagonal, and the
    factor that turns the row into that entry."""
    rows, columns = np.tril_indices(side)
    return rows, columns, np.where(rows == columns, 1.0, np.sqrt(0.5))


def lines(*columns: Any) -> Iterator[str]:
    """Arrays side by side. Floats get the digits that read back exactly."""
    for start in range(0, len(columns[0]), 65536):
        for row in zip(
            *(column[start : start + 65536].tolist() for column in columns), strict=True
        ):
            yield " ".join(map(str, row))
