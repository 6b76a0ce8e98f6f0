"""Refusing data that are too large or too small: for floating point, or for memory.

With many outputs, every row has a score for every output, and solvers and the certificate each hold
several numbers for each score and each coefficient. That memory is estimated before any scores are
formed, and the counts here are measured peaks.
"""

from dataclasses import replace

import numpy as np

from convexlearn.arrays import Array, Mask, SparseMatrix, total
from convexlearn.coded_matrix import CodedMatrix
from convexlearn.data import Table
from convexlearn.errors import DataError
from convexlearn.features.coordinates import Coordinates
from convexlearn.memory import shortage
from convexlearn.model.schema import Kind
from convexlearn.problem.build import LossTerms
from convexlearn.spec.spec import Spec, error_in

# Beyond these sizes, sums of squares overflow or vanish.
LARGEST_VALUE = 1e100
SMALLEST_VALUE = 1e-100
LIMITS = f"between {SMALLEST_VALUE:g} and {LARGEST_VALUE:g} in size"
# A column is lopsided when its scale is this many times the spread of most of its values.
_LOPSIDED = 1e5


def check_target_size(loss: LossTerms) -> None:
    """Refuse a target whose spread is beyond what floating point can square."""
    if not SMALLEST_VALUE < loss.score_unit < LARGEST_VALUE:
        raise DataError(f"The spread of the target must be {LIMITS}. Change its units.")


def are_usable(coordinates: Coordinates) -> Mask:
    """Return which columns have a centre and scale that floating point can square."""
    scale = coordinates.scale
    centre = coordinates.centre
    return (scale + np.abs(centre) < LARGEST_VALUE) & (scale > SMALLEST_VALUE)


def check_sizes(
    loss: LossTerms, matrix: Array | SparseMatrix | CodedMatrix, names: list[str], table: Table
) -> None:
    """Refuse extreme columns, and warn of those that a few wild values dominate."""
    usable = are_usable(loss.coordinates)
    # Squares that underflow make a column look empty.
    operators = [getattr(block.operator, "base", block.operator) for block in loss.blocks]
    vanished = np.flatnonzero(total(a.column_norms for a in operators) == 0)
    if len(vanished):
        sizes = total(a.summands(np.ones(a.shape[0]), vanished) for a in operators)
        usable[vanished] &= sizes == 0
    if not usable.all():
        raise DataError(
            f"{table.source}, column {names[int(usable.argmin())]!r}: its spread must be "
            f"{LIMITS}. Change the column's units."
        )
    check_target_size(loss)
    if matrix.shape[0] < 20:
        return
    if isinstance(matrix, np.ndarray):
        _warn_of_wild_values(matrix, loss.coordinates, names, table)
    elif isinstance(matrix, CodedMatrix):
        numbers, columns = matrix.numbers
        centre = loss.coordinates.centre[columns]
        of_numbers = replace(loss.coordinates, centre=centre, scale=loss.coordinates.scale[columns])
        _warn_of_wild_values(numbers, of_numbers, [names[j] for j in columns], table)


def _warn_of_wild_values(
    matrix: Array, coordinates: Coordinates, names: list[str], table: Table
) -> None:
    """Warn of the farthest value in each of the first five lopsided columns."""
    scale = coordinates.scale
    # Three rows clear most columns.
    middle = matrix[len(matrix) // 2]
    least_step = np.minimum(abs(matrix[0] - middle), abs(middle - matrix[-1]))
    suspects = np.flatnonzero(scale > 1e-2 * _LOPSIDED * least_step)
    if not len(suspects):
        return
    sample = np.sort(matrix[:: max(len(matrix) // 100, 1), suspects], axis=0)
    spread = sample[-1 - len(sample) // 10] - sample[len(sample) // 10]
    lopsided = np.flatnonzero((spread > 0) & (scale[suspects] > _LOPSIDED * spread))
    # An expansion's features may well be lopsided, so only the data's own columns count.
    in_data = [place for place in lopsided if table.has(names[suspects[place]])]
    for place in in_data[:5]:
        k = suspects[place]
        row = int(np.abs(matrix[:, k] - coordinates.centre[k]).argmax())
        if abs(matrix[row, k] - np.median(sample[:, place])) > _LOPSIDED * spread[place]:
            table.warnings.append(
                f"{table.where(row)}, column {names[k]!r}: {matrix[row, k]:g} is far beyond "
                "the column's other values. If it stands for a missing value, remove the row."
            )


# Numbers for each training score: of classes that compete, of separate outputs, and of outputs that
# a constraint on every row keeps in order.
_PER_CONTRAST = 16
_PER_SCORE = 36
_PER_ORDERED_SCORE = 100
# What a kernel adds, whose coefficients are as many as the scores.
_PER_KERNEL_SCORE = 12
_PER_TEST_SCORE = 6
_PER_COEFFICIENT = 25


def bytes_to_fit(
    spec: Spec, kind: Kind, n_outputs: int, n_rows: int, n_test: int = 0, n_features: int = 0
) -> float:
    """Return what the many outputs of one fit take, and zero for other kinds of model."""
    if kind not in ("classes", "shares", "targets", "tasks") or spec.structure:
        return 0.0
    # A row has the score of its own task alone.
    scores = 0 if kind == "tasks" else _per_score(spec, kind) * n_rows + _PER_TEST_SCORE * n_test
    return 8.0 * n_outputs * (scores + _PER_COEFFICIENT * n_features)


def require_memory(
    spec: Spec, kind: Kind, n_outputs: int, n_rows: int, n_test: int = 0, n_features: int = 0
) -> None:
    """Refuse a fit that would not fit in memory."""
    needed = bytes_to_fit(spec, kind, n_outputs, n_rows, n_test, n_features)
    if (lack := shortage(needed)) is None:
        return
    is_for_rows = 2 * bytes_to_fit(spec, kind, n_outputs, n_rows, n_test) >= needed
    outputs = {"targets": "outputs", "tasks": "tasks"}.get(kind, "classes")
    count, what = (n_rows, "rows") if is_for_rows else (n_features, "features")
    remedy = f"Use fewer {what} or {outputs}"
    if kind == "targets":
        remedy += ", or fit the outputs a few at a time"
    message = f"A fit of {n_outputs:,} {outputs} on {count:,} {what} would take {lack}. {remedy}."
    raise error_in(spec, message, "outputs")


def _per_score(spec: Spec, kind: Kind) -> int:
    count = _PER_SCORE
    if spec.loss.ordered_variants():
        count = _PER_ORDERED_SCORE
    elif kind != "targets" and spec.loss.across_classes != "never":
        count = _PER_CONTRAST
    return count + (_PER_KERNEL_SCORE if spec.kernel else 0)
