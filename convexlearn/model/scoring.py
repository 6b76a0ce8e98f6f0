"""From a table's rows to their scores."""

from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices
from convexlearn.coded_matrix import written_out
from convexlearn.data import Label, Table
from convexlearn.errors import DataError, listing
from convexlearn.features.factors import Factors
from convexlearn.features.fitted import Features
from convexlearn.features.operators import CACHE_ENTRIES
from convexlearn.kernels.base import Kernel
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.tables import Role


class Inputs(NamedTuple):
    """Rows as numbers. A position of −1 is a level that training did not have."""

    # Their features, or what multiplies like them; a kernel's points; or for the cells of a matrix,
    # the positions of their rows.
    matrix: Any
    # Where each row has one of many outputs, which.
    output: Indices | None = None


class Observations(NamedTuple):
    """Rows with one target each, without their features."""

    y: Array
    weight: Array
    offset: Entrywise

    def rows(self, kept: slice | np.ndarray) -> "Observations":
        """Return these rows."""
        offset = self.offset[kept] if isinstance(self.offset, np.ndarray) else self.offset
        return Observations(self.y[kept], self.weight[kept], offset)


class ScoredRows(NamedTuple):
    """Rows with known targets, and a model's scores for them."""

    table: Table
    targets: list[Role]
    inputs: Inputs
    # The targets as numbers.
    y: Array
    weight: Array
    scores: Array
    is_training: bool


def inputs_of(
    features: Features, schema: OutputSchema, table: Table, kernel: Kernel | None = None
) -> Inputs:
    """Return a table's rows as numbers: their features, or their points for a `kernel`."""
    table = _with_training_names(features, schema, table)
    if schema.kind == "matrix":
        ((column, levels),) = vars(features.parts[0])["levels"].items()
        rows = _positions(table, column, levels, "the intercept alone")
        return Inputs(rows, outputs_of(schema, table))
    matrix = features.read(table) if kernel is None else features.points(table, kernel)
    return Inputs(matrix, outputs_of(schema, table))


def _with_training_names(features: Features, schema: OutputSchema, table: Table) -> Table:
    """Return the table with training's column names, if the key column must be found by position.

    Where the model or the rows have no column names, order decides, as it does for features.
    """
    layout = schema.layout
    if not layout or not (table.positional or features.array_width):
        return table
    if all(map(table.has, [*features.columns, schema.key or ""])) and not table.positional:
        return table
    if len(table.names) != len(layout):
        raise DataError(
            f"{table.source} has {len(table.names)} columns, but the model takes {len(layout)}: "
            f"{listing(layout)}. Give the same columns, in the same order."
        )
    return table.renamed(layout)


def outputs_of(schema: OutputSchema, table: Table) -> Indices | None:
    """Return each row's task or column of the matrix, or None if every row has every output."""
    if schema.key is None:
        return None
    fallback = "the mean of all tasks" if schema.kind == "tasks" else "the intercept alone"
    return _positions(table, schema.key, schema.names, fallback)


def _positions(table: Table, column: str, known: list[Label], fallback: str) -> Indices:
    """Return where a column's values are among those `known`, and warn of any that are not."""
    positions, unseen = table.match(column, known)
    if unseen:
        table.warnings.append(
            f"{table.source}: column {column!r} has values not seen in training "
            f"({listing(unseen)}). They are predicted by {fallback}."
        )
    return positions


def from_products(
    products: Array, output: Indices | None, intercept: Entrywise, offset: Entrywise
) -> Array:
    """Return the scores, given the features times the coefficients of every output."""
    scores = products + intercept
    if output is not None:
        # Position −1 picks the mean, which goes last.
        scores = np.column_stack([scores, scores.mean(axis=1)])[np.arange(len(output)), output]
    return (scores.T + offset).T if np.count_nonzero(offset) else scores


def _times(matrix: Any, coef: Any) -> Array:
    """Return matrix @ coef. A large matrix that is stored by columns skips many unused ones."""
    is_by_column = isinstance(matrix, np.ndarray) and matrix.flags.f_contiguous
    if is_by_column and matrix.size >= CACHE_ENTRIES and np.ndim(coef) == 1:
        used = np.flatnonzero(coef)
        if 6 * len(used) < len(coef):
            return matrix.T[used].T @ coef[used]
    return matrix @ coef


def scores_of(
    schema: OutputSchema,
    inputs: Inputs,
    coef: Array | Factors,
    intercept: Entrywise,
    offset: Entrywise,
) -> Array:
    """Return a score for each row, or a row of them where every row has every output."""
    matrix, output = inputs
    if schema.kind == "matrix":
        assert output is not None
        cells = coef.at(matrix, output) if isinstance(coef, Factors) else coef[matrix, output]
        return np.where((matrix < 0) | (output < 0), 0.0, cells) + intercept + offset
    if output is None or not hasattr(matrix, "size"):
        return from_products(_times(matrix, coef), output, intercept, offset)
    assert isinstance(coef, np.ndarray)
    # Position −1 picks the mean, which goes last.
    by_task = np.vstack([coef.T, coef.mean(axis=1)])
    matrix = written_out(matrix)
    if isinstance(matrix, np.ndarray):
        products = np.einsum("ij,ij->i", matrix, by_task[output])
    else:
        rows = np.repeat(np.arange(len(output)), np.diff(matrix.indptr))
        terms = matrix.data * by_task[output[rows], matrix.indices]
        products = np.bincount(rows, terms, len(output))
    return products + np.append(intercept, np.mean(intercept))[output] + offset
