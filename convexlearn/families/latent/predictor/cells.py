"""Rows as the cells that are reconstructed or clustered."""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, Mask, SparseMatrix, dense
from convexlearn.data import Table
from convexlearn.errors import DataError
from convexlearn.features.columns import Columns, standardised
from convexlearn.features.fitted import Features
from convexlearn.features.gaps import gaps_in, without_level
from convexlearn.losses.base import Loss
from convexlearn.spec.latent import is_squared, loss_on_features
from convexlearn.spec.spec import Spec

_LARGEST_VALUE = 1e100


def gaps_of(features: Features, table: Table, gappy: Sequence[str]) -> Mask | None:
    """Return which cells are made from a missing value in one of these columns, if any are."""
    table = features.aligned(table)
    encoders = (part if isinstance(part, Columns) else part.inputs for part in features.parts)
    levels = {name: labels for encoder in encoders for name, labels in encoder.levels.items()}
    missing = {name: without_level(table, name, levels[name]) for name in gappy if name in levels}
    numeric = [name for name in gappy if name not in levels]
    if numeric:
        rows, columns = gaps_in(table.matrix(numeric, gaps=True))
        by_column = np.zeros((len(numeric), table.n_rows), bool)
        by_column[columns, rows] = True
        missing |= dict(zip(numeric, by_column, strict=True))
    if not any(is_missing.any() for is_missing in missing.values()):
        return None
    by_feature = np.zeros((len(features.names), table.n_rows), bool)
    for is_gap, sources in zip(by_feature, features.sources, strict=True):
        for name in sources:
            is_gap |= missing.get(name, False)
    return by_feature.T


def cells_in(
    spec: Spec,
    features: Features,
    table: Table,
    gappy: Sequence[str] = (),
    matrix: Array | SparseMatrix | None = None,
) -> Array | SparseMatrix:
    """Return a table's cells as the loss takes them.

    They are standardised where the spec says so, and NaN in the gaps of the `gappy` columns.
    `matrix` is the rows' features, if they are at hand.
    """
    if matrix is None:
        matrix = features.matrix(table)
    loss = loss_on_features(spec)
    cells = standardised(matrix, features.means, features.deviations)
    can_stay_sparse = spec.outputs.type == "clusters" and is_squared(loss)
    if can_stay_sparse and not isinstance(cells, np.ndarray) and abs(cells).max() <= _LARGEST_VALUE:
        return cells
    cells = np.ascontiguousarray(dense(cells))
    if gappy and (gaps := gaps_of(features, table, gappy)) is not None:
        cells = np.where(gaps, np.nan, cells)
    return _as_targets(loss, cells, features.names, table)


def _as_targets(loss: Loss, cells: Array, names: list[str], table: Table) -> Array:
    """Return the cells as targets of the loss. Refuse a value outside its range."""

    def refuse(is_bad: Mask, needed: str) -> None:
        if is_bad.any():
            row, j = divmod(int(is_bad.argmax()), len(names))
            raise DataError(
                f"{table.where(row)}, column {names[j]!r}: the {loss.type} loss needs {needed}, "
                f"not {cells[row, j]:g}. Correct the value, leave the column out with "
                "`features.exclude`, or choose another loss."
            )

    if loss.across_classes == "always":
        refuse(~(cells >= 0), "a share of zero or more in every cell")
        sums = cells.sum(axis=1, keepdims=True)
        if np.abs(sums - 1).max() > 1e-4:
            row = int(np.abs(sums - 1).argmax())
            raise DataError(
                f"{table.where(row)}: its shares add up to {sums[row, 0]:.7g}. Divide each row by "
                "its sum, or for counts use the loss `poisson`."
            )
        return cells / sums
    if loss.classifies:
        refuse(~np.isin(cells, (-1, 0, 1)) & ~np.isnan(cells), "0 and 1, or −1 and 1")
        return np.sign(cells - 0.5)
    low, high = np.clip(loss.target_range(), -_LARGEST_VALUE, _LARGEST_VALUE)
    refuse(cells < low, "values above 0" if 0 < low < 1e-300 else f"values of at least {low:g}")
    refuse(cells > high, f"values of at most {high:g}")
    return cells


def in_own_units(features: Features, values: Array) -> Array:
    """Return standardised values of the features in their columns' own units."""
    if features.deviations is None:
        return values
    return values * features.deviations + (0.0 if features.means is None else features.means)
