"""Features fitted on the training rows: their names, levels and standard deviations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from convexlearn.arrays import Array, Indices, SparseMatrix
from convexlearn.data import Label, Table, label_text
from convexlearn.errors import DataError, SpecError, listing, suggest

# Indicators make the matrix sparse once it would be both this large and mostly zeros.
_LEAST_SPARSE_ENTRIES = 2_000_000
_MOST_SPARSE_DENSITY = 0.1


@dataclass(frozen=True)
class Source:
    """How a block asks for a column to be treated."""

    standardize: bool = False
    categorical: bool = False


@dataclass(frozen=True)
class Features:
    """A numeric column is one feature; a categorical one is an indicator for each level."""

    columns: list[str]
    levels: dict[str, list[Label]] = field(default_factory=dict)
    # Categorical columns whose first level is the baseline and has no feature.
    baselines: frozenset[str] = frozenset()
    # What each feature is divided by in the regularizers' eyes; None where none is standardised.
    deviations: Array | None = None
    # How many columns the training data had, if it was an array and they had no names.
    array_width: int | None = None

    def _kept(self, column: str) -> list[Label]:
        return self.levels[column][column in self.baselines :]

    @cached_property
    def _starts(self) -> Indices:
        """Where each column's features begin, and at the end how many there are."""
        widths = [len(self._kept(c)) if c in self.levels else 1 for c in self.columns]
        return np.cumsum([0, *widths])

    @cached_property
    def names(self) -> list[str]:
        names = []
        for column in self.columns:
            if column in self.levels:
                names += [f"{column}={label_text(level)}" for level in self._kept(column)]
            else:
                names.append(column)
        return names

    @cached_property
    def _by_name(self) -> dict[str, range]:
        starts = self._starts.tolist()
        spans = {name: range(starts[k], starts[k + 1]) for k, name in enumerate(self.columns)}
        return spans | {name: range(k, k + 1) for k, name in enumerate(self.names)}

    def _find(self, name: str) -> range:
        known = self._by_name
        for spelling in (name, f"x{name}"):
            if spelling in known:
                return known[spelling]
        alike = [other for other in known if other.casefold() == name.strip().casefold()]
        if len(alike) == 1:
            return known[alike[0]]
        if any(name == f"{c}={label_text(self.levels[c][0])}" for c in self.baselines):
            raise SpecError(
                f"{name!r} is the baseline level, which has no coefficient: the others are "
                "measured from it. Name another level, or put a regularizer on the column."
            )
        raise SpecError(f"There is no feature {name!r}. {suggest(name, known)}")

    def select(self, names: Sequence[str] | None) -> Indices:
        if names is None:
            return np.arange(len(self.names))
        chosen = dict.fromkeys(index for name in names for index in self._find(name))
        return np.fromiter(chosen, np.intp)

    def by_source(self, chosen: Indices) -> list[Indices]:
        chosen = np.sort(chosen)
        source = np.searchsorted(self._starts, chosen, side="right")
        return np.split(chosen, np.flatnonzero(np.diff(source)) + 1)

    def _found_in(self, table: Table) -> list[str]:
        """The table's names for our columns. Where either side has no names, order decides."""
        if self.array_width is None and not table.positional:
            return self.columns
        expected = self.array_width or len(self.columns)
        if not table.positional and all(map(table.has, self.columns)):
            return self.columns
        if len(table.names) != expected:
            raise DataError(
                f"{table.source} has {len(table.names)} columns, but the model takes {expected}, "
                f"and uses {listing(self.columns)}. Give the same columns, in the same order."
            )
        if self.array_width is None:
            return list(table.names)
        return self.columns if table.positional else [table.names[int(c[1:])] for c in self.columns]

    def matrix(self, table: Table) -> Array | SparseMatrix:
        """The features of these rows, in the columns' own units."""
        if not self.columns:
            return np.zeros((table.n_rows, 0))
        found = self._found_in(table)
        if not self.levels:
            return table.matrix(found)
        numeric = [k for k, column in enumerate(self.columns) if column not in self.levels]
        n, p = table.n_rows, len(self.names)
        numbers = table.matrix([found[k] for k in numeric]) if numeric else np.zeros((n, 0))
        rows, places = self._indicators(table, found)
        thin = n * p > _LEAST_SPARSE_ENTRIES and len(self.columns) < _MOST_SPARSE_DENSITY * p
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

    def _indicators(self, table: Table, names: list[str]) -> tuple[Indices, Indices]:
        """The row and the feature of every one."""
        rows, places = [], []
        for k, column in enumerate(self.columns):
            if column not in self.levels:
                continue
            known, unseen = table.match(names[k], self.levels[column])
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


def fit_features(
    table: Table, sources: Mapping[str, Source], weight: Array, has_baseline: Callable[[str], bool]
) -> tuple[Features, Array | SparseMatrix]:
    """The fitted features, and their matrix on the training rows."""
    levels = {
        column: table.levels(column).values
        for column, source in sources.items()
        if source.categorical or not table.is_numeric(column)
    }
    for column, values in levels.items():
        if len(values) > max(0.9 * table.n_rows, 10):
            table.warnings.append(
                f"{table.source}: column {column!r} has {len(values):,} different values in "
                f"{table.n_rows:,} rows, like an identifier, and each becomes a feature. "
                f"To leave it out, write `features: {{exclude: [{column}]}}`."
            )
    width = len(table.names) if table.positional else None
    baselines = frozenset(filter(has_baseline, levels))
    features = Features(list(sources), levels, baselines, array_width=width)
    if levels and len(set(features.names)) < len(features.names):
        twice = next(name for name in features.names if features.names.count(name) > 1)
        raise DataError(f"{table.source}: two features would be named {twice!r}. Rename a column.")
    matrix = features.matrix(table)
    scaled = [c for c, source in sources.items() if source.standardize and c not in levels]
    if scaled:
        deviations, chosen = np.ones(len(features.names)), features.select(scaled)
        deviations[chosen] = _deviations(matrix, weight / weight.sum())[chosen]
        features = replace(features, deviations=deviations)
    return features, matrix


def _deviations(matrix: Array | SparseMatrix, share: Array) -> Array:
    """Weighted population standard deviations; one for a constant column."""
    n, p = matrix.shape
    mean = share @ matrix
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(matrix, np.ndarray):
            moments, step = np.zeros((2, p)), max(2**17 // p, 1)
            for start in range(0, n, step):
                centred, part = matrix[start : start + step] - mean, share[start : start + step]
                moments += [part @ centred, part @ centred**2]
        else:
            part, column = np.repeat(share, np.diff(matrix.indptr)), matrix.indices
            centred = matrix.data - mean[column]
            has_zeros = np.bincount(column, minlength=p) < n
            absent = has_zeros * (1 - np.bincount(column, part, p))
            moments = np.array(
                [np.bincount(column, part * centred**k, p) + absent * (-mean) ** k for k in (1, 2)]
            )
        # The first moment is the rounding error of the mean.
        deviation = np.sqrt(np.maximum(moments[1] - moments[0] ** 2, 0.0))
    return np.where(deviation > 1e-17 * np.abs(mean), deviation, 1.0)
