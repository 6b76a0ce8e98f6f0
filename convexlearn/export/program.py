"""The program that a format's writer is given, and what the writers share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.rewrite.lowering import Cones

_ROWS_AT_ONCE = 65_536


@dataclass(frozen=True)
class ExportedProgram:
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
        """Return the row, column and value of each nonzero of [h, G]."""
        stored = sparse.hstack([sparse.csr_array(self.h[:, None]), self.G], format="csr").tocoo()
        return stored.row, stored.col, stored.data


def triangle(side: int) -> tuple[Indices, Indices, Array]:
    """Return, for each row of a semidefinite cone, its entry's row, column and factor.

    The entry is on or below the diagonal, and the factor turns the cone's row into that entry.
    """
    rows, columns = np.tril_indices(side)
    return rows, columns, np.where(rows == columns, 1.0, np.sqrt(0.5))


def text_rows(*columns: Any) -> Iterator[str]:
    """Yield these arrays side by side. Floats get the digits that read back exactly."""
    for start in range(0, len(columns[0]), _ROWS_AT_ONCE):
        batch = (column[start : start + _ROWS_AT_ONCE].tolist() for column in columns)
        for row in zip(*batch, strict=True):
            yield " ".join(map(str, row))
