"""Values that floating point cannot work with, and values that look like mistakes."""

import numpy as np

from convexlearn.arrays import Array, Mask, SparseMatrix, total
from convexlearn.data import Table
from convexlearn.errors import DataError
from convexlearn.features.coordinates import Coordinates
from convexlearn.problem.build import LossTerms

# Beyond these sizes, sums of squares overflow or vanish.
LARGEST_VALUE = 1e100
SMALLEST_VALUE = 1e-100
LIMITS = f"between {SMALLEST_VALUE:g} and {LARGEST_VALUE:g} in size"
# A column is lopsided when its scale is this many times the spread of most of its values.
_LOPSIDED = 1e5


def check_target_size(loss: LossTerms) -> None:
    if not SMALLEST_VALUE < loss.score_unit < LARGEST_VALUE:
        raise DataError(f"The spread of the target must be {LIMITS}. Change its units.")


def are_usable(coordinates: Coordinates) -> Mask:
    scale = coordinates.scale
    centre = coordinates.centre
    return (scale + np.abs(centre) < LARGEST_VALUE) & (scale > SMALLEST_VALUE)


def check_sizes(
    loss: LossTerms, matrix: Array | SparseMatrix, names: list[str], table: Table
) -> None:
    """Refuse extreme columns, and warn of those that a few wild values dominate."""
    scale = loss.coordinates.scale
    centre = loss.coordinates.centre
    usable = are_usable(loss.coordinates)
    # Squares that underflow make a column look empty.
    operators = [getattr(block.operator, "base", block.operator) for block in loss.blocks]
    if len(vanished := np.flatnonzero(total(a.column_norms for a in operators) == 0)):
        sizes = total(a.summands(np.ones(a.shape[0]), vanished) for a in operators)
        usable[vanished] &= sizes == 0
    if not usable.all():
        raise DataError(
            f"{table.source}, column {names[int(usable.argmin())]!r}: its spread must be "
            f"{LIMITS}. Change the column's units."
        )
    check_target_size(loss)
    if isinstance(matrix, np.ndarray) and len(matrix) >= 20:
        # Three rows clear most columns.
        a = matrix[0]
        b = matrix[len(matrix) // 2]
        c = matrix[-1]
        suspects = np.flatnonzero(scale > 1e-2 * _LOPSIDED * np.minimum(abs(a - b), abs(b - c)))
        sample = np.sort(matrix[:: max(len(matrix) // 100, 1), suspects], axis=0)
        spread = sample[-1 - len(sample) // 10] - sample[len(sample) // 10]
        # An expansion's features may well be lopsided.
        lopsided = np.flatnonzero((spread > 0) & (scale[suspects] > _LOPSIDED * spread))
        for s, k in [(s, suspects[s]) for s in lopsided if table.has(names[suspects[s]])][:5]:
            row = int(np.abs(matrix[:, k] - centre[k]).argmax())
            if abs(matrix[row, k] - np.median(sample[:, s])) > _LOPSIDED * spread[s]:
                table.warnings.append(
                    f"{table.where(row)}, column {names[k]!r}: {matrix[row, k]:g} is far beyond "
                    "the column's other values. If it stands for a missing value, remove the row."
                )
