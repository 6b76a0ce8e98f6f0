"""What a clipped fit says of its training rows."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data import Table
from convexlearn.errors import ModelFileError
from convexlearn.model.tables import Cell, Figure, SummaryTable, Term

# The keys of the arrays among a model's duals. Each has −1 for a row that was held or left out.
KEPT = "outliers/kept"
RELAXED = "outliers/relaxed"
LOSSES = "outliers/losses"
KEYS = (KEPT, RELAXED, LOSSES)


def by_row(table: Table, kept: Mask, relaxed: Array, losses: Array) -> dict[str, Array]:
    """Return the training rows' figures as arrays over all the rows of the user's data."""
    arrays = np.full((3, table.n_all_rows), -1.0)
    arrays[:, table.positions()] = kept, np.nan_to_num(relaxed), np.minimum(losses, 1e300)
    return dict(zip(KEYS, arrays, strict=True))


class RowFigures(NamedTuple):
    """Each has a figure for every row, and NaN for a row that was not fitted."""

    # The rounded ρ: one if the row is kept, zero if it is clipped.
    kept: Array
    relaxed: Array
    base_losses: Array

    @staticmethod
    def of(arrays: Mapping[str, Array]) -> "RowFigures":
        """Return the figures in the arrays of `by_row`."""
        figures = [arrays.get(key, np.zeros(0)) for key in KEYS]
        if not len(figures[0]) or len(set(map(len, figures))) > 1:
            raise ModelFileError(
                "The model file is damaged: it lacks its rows' weights. Fit it again."
            )
        return RowFigures(*np.where(figures[0] < 0, np.nan, figures))

    def take(self, rows: Indices) -> "RowFigures":
        return RowFigures(*(figures[rows] for figures in self))

    def clipped_rows(self) -> Indices:
        """Return the positions of the clipped rows, the worst first."""
        rows = np.flatnonzero(self.kept == 0)
        return rows[np.argsort(-self.base_losses[rows], kind="stable")]

    def table(self, name_of: Callable[[int], str], max_rows: int) -> SummaryTable:
        """Return a table of the worst clipped rows, each under the name of its position."""
        clipped = self.clipped_rows()
        n_fitted = np.count_nonzero(self.kept >= 0)
        if not len(clipped):
            return SummaryTable([f"Clipped: none of {n_fitted:,} rows"])
        rows: list[list[Cell]] = [
            [name_of(i), Figure(self.base_losses[i], ".4g"), Figure(self.relaxed[i], ".3f")]
            for i in clipped[:max_rows].tolist()
        ]
        if len(clipped) > max_rows:
            rows.append([f"and {len(clipped) - max_rows:,} more", "", ""])
        title = f"Clipped: {len(clipped):,} of {n_fitted:,} rows"
        return SummaryTable([title, Term("base loss"), Term("relaxed ρ")], rows)
