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

_LARGEST = 1e100


def gaps_of(features: Features, table: Table, gappy: Sequence[str]) -> Mask | None:
    """The features that are made from a missing value in one of these columns."""
    table = features.aligned(table)
    lacking = dict[str, Mask]()
    own = (part if isinstance(part, Columns) else part.inputs for part in features.parts)
    levels = {name: its for columns in own for name, its in columns.levels.items()}
    if numeric := [name for name in gappy if name not in levels]:
        rows, places = gaps_in(table.matrix(numeric, gaps=True))
        marks = np.zeros((len(numeric), table.n_rows), bool)
        marks[places, rows] = True
        lacking = dict(zip(numeric, marks, strict=True))
    lacking |= {name: without_level(table, name, levels[name]) for name in gappy if name in levels}
    if not any(each.any() for each in lacking.values()):
        return None
    found = np.zeros((len(features.names), table.n_rows), bool)
    for line, sources in zip(found, features.sources, strict=True):
        for name in sources:
            line |= lacking.get(name, False)
    return found.T


def cells_in(
    spec: Spec,
    features: Features,
    table: Table,
    gappy: Sequence[str] = (),
    matrix: Array | SparseMatrix | None = None,
) -> Array | SparseMatrix:
    """As the loss takes them: standardised where the spec says so, and NaN in the gaps of the
    `gappy` columns. `matrix` is their features, if they are at hand."""
    matrix = features.matrix(table) if matrix is None else matrix
    loss = loss_on_features(spec)
    cells = standardised(matrix, features.means, features.deviations)
    is_held = spec.outputs.type == "clusters" and is_squared(loss)
    if is_held and not isinstance(cells, np.ndarray) and abs(cells).max() <= _LARGEST:
        return cells
    cells = np.ascontiguousarray(dense(cells))
    if gappy and (gaps := gaps_of(features, table, gappy)) is not None:
        cells = np.where(gaps, np.nan, cells)
    return _for_loss(loss, cells, features.names, table)


def _for_loss(loss: Loss, cells: Array, names: list[str], table: Table) -> Array:
    def refuse(bad: Mask, needed: str) -> None:
        if bad.any():
            row, j = divmod(int(bad.argmax()), len(names))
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
    low, high = np.clip(loss.target_range(), -_LARGEST, _LARGEST)
    refuse(cells < low, "values above 0" if 0 < low < 1e-300 else f"values of at least {low:g}")
    refuse(cells > high, f"values of at most {high:g}")
    return cells


def in_own_units(features: Features, values: Array) -> Array:
    if features.deviations is None:
        return values
    return values * features.deviations + (0.0 if features.means is None else features.means)
