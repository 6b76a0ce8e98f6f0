"""Columns as they are: a number is one feature, and a category an indicator for each level."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from convexlearn.arrays import (
    LEAST_SPARSE_ENTRIES,
    MOST_SPARSE_DENSITY,
    Array,
    Indices,
    SparseMatrix,
)
from convexlearn.data import Label, Table, label_text
from convexlearn.errors import listing
from convexlearn.expansions.base import Feature


@dataclass(frozen=True)
class Source:
    """A block's columns, and how it asks for them to be treated."""

    columns: list[str]
    standardize: bool = False
    categorical: bool = False


@dataclass(frozen=True)
class Columns:
    columns: list[str]
    levels: dict[str, list[Label]] = field(default_factory=dict)
    # Categorical columns whose first level is the baseline and has no feature.
    baselines: frozenset[str] = frozenset()
    # What standardising divides each feature by and takes from it; None where none is standardised.
    deviations: Array | None = None
    means: Array | None = None

    def _kept(self, column: str) -> list[Label]:
        return self.levels[column][column in self.baselines :]

    @cached_property
    def _starts(self) -> Indices:
        """Where each column's features begin, and at the end how many there are."""
        widths = [len(self._kept(c)) if c in self.levels else 1 for c in self.columns]
        return np.cumsum([0, *widths])

    @cached_property
    def features(self) -> list[Feature]:
        found = []
        for c in self.columns:
            if c in self.levels:
                found += [
                    Feature(f"{c}={label_text(level)}", (c,), True) for level in self._kept(c)
                ]
            else:
                found.append(Feature(c, (c,)))
        return found

    @cached_property
    def names(self) -> list[str]:
        return [each.name for each in self.features] if self.levels else self.columns

    def matrix(self, table: Table, as_stored: bool = False) -> Array | SparseMatrix:
        """The features of these rows, in the columns' own units."""
        if not self.columns:
            return np.zeros((table.n_rows, 0))
        if not self.levels:
            return table.matrix(self.columns, as_stored)
        numeric = [k for k, column in enumerate(self.columns) if column not in self.levels]
        n, p = table.n_rows, len(self.names)
        numbers = table.matrix([self.columns[k] for k in numeric]) if numeric else np.zeros((n, 0))
        rows, places = self._indicators(table)
        thin = n * p > LEAST_SPARSE_ENTRIES and len(self.columns) < MOST_SPARSE_DENSITY * p
        if isinstance(numbers, np.ndarray) and not thin:
            matrix = np.zeros((n, p))
            matrix[:, self._starts[numeric]] = numbers
            matrix[rows, places] = 1.0
            return matrix
        from scipy import sparse

        stored = sparse.coo_array(numbers)
        values = np.concatenate([stored.data, np.ones(len(rows))])
        rows = np.concatenate([stored.row, rows])
        places = np.concatenate([self._starts[numeric][stored.col], places])
        return sparse.csr_array((values, (rows, places)), shape=(n, p))

    def _indicators(self, table: Table) -> tuple[Indices, Indices]:
        """The row and the feature of every one."""
        rows, places = [], []
        for k, column in enumerate(self.columns):
            if column not in self.levels:
                continue
            known, unseen = table.match(column, self.levels[column])
            if unseen:
                treated = "its baseline level" if column in self.baselines else "no level at all"
                table.warnings.append(
                    f"{table.source}: column {column!r} has levels not seen in training "
                    f"({listing(unseen)}). They count as {treated}."
                )
            level = known - (column in self.baselines)
            rows.append(np.flatnonzero(level >= 0))
            places.append(self._starts[k] + level[level >= 0])
        return np.concatenate(rows), np.concatenate(places)

    def read(self, table: Table) -> Array | SparseMatrix:
        return self.matrix(table)

    def times(self, X: Array | SparseMatrix, coef: Array) -> Array:
        return X @ coef

    def standardised(self, matrix: Array | SparseMatrix) -> Array | SparseMatrix:
        return standardised(matrix, self.means, self.deviations)


def standardised(
    matrix: Array | SparseMatrix, means: Array | None, deviations: Array | None
) -> Array | SparseMatrix:
    if deviations is None:
        return matrix
    if isinstance(matrix, np.ndarray):
        return (matrix if means is None else matrix - means) / deviations
    from scipy import sparse

    if means is not None:
        matrix = matrix - sparse.csr_array(np.ones((matrix.shape[0], 1))) @ sparse.csr_array(
            [means]
        )
    return (matrix @ sparse.diags_array(1 / deviations)).tocsr()


def fit_columns(
    table: Table,
    sources: Sequence[Source],
    weight: Array,
    has_baseline: Callable[[str], bool],
    centred: bool,
    as_stored: bool = False,
) -> tuple[Columns, Array | SparseMatrix]:
    """The fitted columns, and their matrix on the training rows; if `as_stored`, perhaps CSC."""
    levels = {
        column: table.levels(column).values
        for source in sources
        if source.categorical or not table.is_one_array
        for column in source.columns
        if source.categorical or not table.is_numeric(column)
    }
    for column, values in levels.items():
        if len(values) > max(0.9 * table.n_rows, 10):
            table.warnings.append(
                f"{table.source}: column {column!r} has {len(values):,} different values in "
                f"{table.n_rows:,} rows, like an identifier, and each becomes a feature. "
                f"To leave it out, write `features: {{exclude: [{column}]}}`; for free text, use "
                "`expand: text`."
            )
    columns = list(chain.from_iterable(source.columns for source in sources))
    fitted = Columns(columns, levels, frozenset(filter(has_baseline, levels)))
    matrix = fitted.matrix(table, as_stored)
    chosen = np.repeat([s.standardize for s in sources], [len(s.columns) for s in sources])
    if levels:
        chosen = np.repeat(chosen & [c not in levels for c in columns], np.diff(fitted._starts))
    if chosen.any():
        means, deviations = _moments(matrix, weight / weight.sum())
        centres = np.where(chosen, means, 0.0) if centred else None
        fitted = replace(fitted, deviations=np.where(chosen, deviations, 1.0), means=centres)
    return fitted, matrix


def _moments(matrix: Array | SparseMatrix, share: Array) -> tuple[Array, Array]:
    """Weighted means and population standard deviations; one for a constant column."""
    n, p = matrix.shape
    mean = share @ matrix
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(matrix, np.ndarray):
            moments, step = np.zeros((2, p)), max(2**17 // p, 1)
            for start in range(0, n, step):
                centred, part = matrix[start : start + step] - mean, share[start : start + step]
                moments += [part @ centred, part @ centred**2]
        else:
            matrix = matrix.tocsr()
            part, column = np.repeat(share, np.diff(matrix.indptr)), matrix.indices
            centred = matrix.data - mean[column]
            has_zeros = np.bincount(column, minlength=p) < n
            absent = has_zeros * (1 - np.bincount(column, part, p))
            moments = np.array(
                [np.bincount(column, part * centred**k, p) + absent * (-mean) ** k for k in (1, 2)]
            )
        # The first moment is the rounding error of the mean.
        deviation = np.sqrt(np.maximum(moments[1] - moments[0] ** 2, 0.0))
    return mean + moments[0], np.where(deviation > 1e-17 * np.abs(mean), deviation, 1.0)
