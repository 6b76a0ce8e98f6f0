"""What the predictors of codes and of clusters share: a matrix to show, and fields to restore."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.model.packing import checked
from convexlearn.model.saved import SavedModel
from convexlearn.model.tables import MAX_OUTPUTS, Cell, Figure, SummaryTable

# The JSON result does not list a matrix with more cells than this.
_MAX_LISTED_CELLS = 100_000
_MAX_FEATURES = 12
_PLAIN_TYPES = (float, float | None, list[str])
_INTEGER_FIELDS = ("rows", "labels", "exemplars")


def by_feature(names: list[str], matrix: Array | None) -> dict[str, Any] | None:
    """Return a matrix's columns by name, for the JSON result, unless it is too large."""
    if matrix is None or matrix.size > _MAX_LISTED_CELLS:
        return None
    return dict(zip(names, matrix.T.tolist(), strict=True))


def corner_table(
    top: Sequence[Sequence[Cell]],
    names: list[str],
    matrix: Array,
    importance: Array,
    notes: list[str],
) -> SummaryTable:
    """Return the first atoms or centres, on the features of the greatest `importance`.

    `matrix` has a row for each atom or centre, and `top` has the heading and any rows above them.
    """
    count = len(matrix)
    n_shown = _MAX_FEATURES if count else 0
    shown = np.sort(np.argsort(-importance, kind="stable")[:n_shown])
    heading, *rows = (row[: MAX_OUTPUTS + 1] for row in top)
    for j in shown:
        # Adding zero turns −0 into 0.
        figures = [Figure(value + 0.0, ".4g") for value in matrix[:MAX_OUTPUTS, j]]
        rows.append([names[j], *figures])
    if count and (len(shown) < len(importance) or count > MAX_OUTPUTS):
        features = f"{len(shown)} of {len(importance):,} features, " if len(importance) else ""
        notes = [*notes, f"Shown: {features}{min(count, MAX_OUTPUTS)} of {count:,} columns."]
    return SummaryTable(heading, rows, notes)


def saved_fields(saved: SavedModel, record_type: type) -> dict[str, Any]:
    """Return the file's values for the fields of this dataclass, each checked for its type."""
    kind = saved.schema.kind
    if saved.spec.outputs.latent != (kind if kind in ("codes", "clusters") else "transduction"):
        raise ValueError("the outputs are not the spec's")
    values: dict[str, Any] = saved.section("latent")
    for field in fields(record_type):
        value = values[field.name]
        if field.type in _PLAIN_TYPES:
            values[field.name] = checked(field.type, value)
        elif value is None and field.default is None:
            continue
        elif not isinstance(value, np.ndarray):
            raise ValueError("not an array")
        elif (value.dtype.kind == "i") != (field.name in _INTEGER_FIELDS):
            raise ValueError("an array of the wrong type")
    return values
