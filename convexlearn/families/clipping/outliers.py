"""What a clipped fit says of its training rows."""

from typing import Any

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data import Table
from convexlearn.errors import ModelFileError
from convexlearn.model.state import ModelState

# The keys of the arrays, which have −1 for a row that was held out or left out.
KEPT, RELAXED, LOSSES = _KEYS = tuple(f"outliers/{key}" for key in ("kept", "relaxed", "losses"))
_SHOWN = 5


def by_row(table: Table, kept: Mask, relaxed: Array, losses: Array) -> dict[str, Array]:
    """From the training rows' figures to arrays over all the rows of the user's data."""
    arrays = np.full((3, table.n_all_rows), -1.0)
    arrays[:, table.positions()] = kept, np.nan_to_num(relaxed), np.minimum(losses, 1e300)
    return dict(zip(_KEYS, arrays, strict=True))


def row_figures(record: ModelState) -> Array | None:
    """Three lines, of the rounded ρ, the relaxed ρ and the base loss; NaN for a row not fitted."""
    if not record.spec.loss.is_relaxed:
        return None
    arrays = [record.duals.get(key, np.zeros(0)) for key in _KEYS]
    if not len(arrays[0]) or len(set(map(len, arrays))) > 1:
        raise ModelFileError("The model file is damaged: it lacks its rows' weights. Fit it again.")
    return np.where(arrays[0] < 0, np.nan, arrays)


def clipped_rows(figures: Array) -> Indices:
    """The worst first."""
    rows = np.flatnonzero(figures[0] == 0)
    return rows[np.argsort(-figures[2, rows], kind="stable")]


def outlier_weights(record: ModelState) -> Array | None:
    return None if (figures := row_figures(record)) is None else figures[0]


def outliers_as_json(record: ModelState) -> dict[str, Any]:
    if (figures := row_figures(record)) is None:
        return {}
    weights, relaxed = np.where(np.isnan(figures), None, figures)[:2].tolist()  # type: ignore[call-overload]
    rows = np.flatnonzero(figures[0] == 0).tolist()
    return {"outliers": {"rows": rows, "weights": weights, "relaxed_weights": relaxed}}


def outlier_rows(record: ModelState) -> list[list[str]]:
    """A table for the summary, with its heading first."""
    if (figures := row_figures(record)) is None:
        return []
    rows = clipped_rows(figures)
    n = np.count_nonzero(figures[0] >= 0)
    if not len(rows):
        return [[f"Clipped: none of {n:,} rows"]]
    table = [[f"Clipped: {len(rows):,} of {n:,} rows", "base loss", "relaxed ρ"]]
    for row in rows[:_SHOWN]:
        table.append([f"position {row}", f"{figures[2, row]:.4g}", f"{figures[1, row]:.3f}"])
    return table + [[f"and {len(rows) - _SHOWN:,} more", "", ""]] * (len(rows) > _SHOWN)
