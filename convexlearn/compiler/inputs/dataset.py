"""A table of rows, with its targets, weights, offset and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices, Mask
from convexlearn.data import Table
from convexlearn.data.options import Dialect
from convexlearn.spec.tables import Role, total_offset


@dataclass(frozen=True)
class FitArguments:
    """What Python callers pass beside the spec. Each takes the place of the spec's own."""

    data: Any = None
    y: Any = None
    weight: Any = None
    offset: Any = None
    groups: Any = None


@dataclass(frozen=True)
class Dataset:
    """A table of rows, with the columns that have a role: targets, weights, offset and groups."""

    table: Table
    targets: list[Role]
    weight: Array
    offset: Role | None
    groups: Role | None
    # The column that names each row's task, or its column in a matrix.
    key: Role | None
    # The columns of `table` that have one of these roles.
    taken: frozenset[str]
    # The column that cross-validation splits by.
    by: Role | None = None
    # In a transduction these are the labelled rows of a whole, which is given with its other rows.
    whole: "tuple[Dataset, Mask] | None" = None
    # Whether these are one fold's rows. The spec has then been checked on all the rows, so a knot,
    # a class or a level that it names and the fold lacks is passed over.
    is_fold: bool = False
    # For a survival outcome, the columns of the `event` and of any `start` and `strata`.
    follow_up: Mapping[str, Role] = field(default_factory=dict)
    # The column whose logarithm is added to the offset.
    exposure: Role | None = None

    def with_unlabelled(self) -> "tuple[Dataset, Mask]":
        """Return these rows and any unlabelled ones in the data's order, and which are labelled."""
        if self.whole is None:
            return self, np.ones(self.table.n_rows, bool)
        whole, unlabelled = self.whole
        rows = np.flatnonzero(unlabelled | np.isin(whole.table.positions(), self.table.positions()))
        return replace(whole.take(rows), is_fold=self.is_fold), ~unlabelled[rows]

    def times(self) -> Array:
        """Return each row's place in time, which without a column is its place in the data."""
        return np.arange(float(self.table.n_rows)) if self.by is None else self.by.moments()

    def offsets(self) -> Entrywise:
        """Return what is added to each row's score: its offset, and its log exposure."""
        return total_offset(self.offset, self.exposure)

    def dialect(self, features: Sequence[str]) -> Dialect | None:
        """Return how their file is written, for these columns and those that have a role."""
        return self.table.dialect([*features, *sorted(self.taken)])

    def take(self, rows: Indices) -> "Dataset":
        """Return these rows, with all their roles."""
        return replace(
            self,
            table=self.table.take(rows),
            targets=[target.take(rows) for target in self.targets],
            weight=self.weight[rows],
            offset=self.offset and self.offset.take(rows),
            exposure=self.exposure and self.exposure.take(rows),
            groups=self.groups and self.groups.take(rows),
            key=self.key and self.key.take(rows),
            by=self.by and self.by.take(rows),
            follow_up={key: column.take(rows) for key, column in self.follow_up.items()},
        )
