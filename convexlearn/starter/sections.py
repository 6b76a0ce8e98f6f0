"""The sections `data` and `features`, which every starter spec has."""

from typing import Any

import numpy as np

from convexlearn.data import Table
from convexlearn.errors import listing
from convexlearn.starter.survey import ColumnKind, ColumnProfile
from convexlearn.starter.text import comment, entry, names

HOLDOUT = 0.2
LEAST_FOR_HOLDOUT = 20
_MOST_LISTED = 40

_BLOCKS: dict[ColumnKind, tuple[str, dict[str, Any]]] = {
    "number": ("Numbers. For curves, add `expand: spline`.", {"standardize": True}),
    "date": ("Dates, as days since 1970.", {"standardize": True}),
    "category": ("Categories: a feature for each level.", {}),
    "codes": ("Codes: a feature for each value.", {"categorical": True}),
    "words": ("Free text: a feature for each word.", {"expand": "text"}),
    "characters": (
        "Strings: a feature for each run of up to three characters. If their places matter, use "
        "`kernel: {type: spectrum, aligned: true}` instead.",
        {"expand": {"type": "text", "unit": "characters", "ngrams": 3}},
    ),
    "graph": ("Graphs, which the kernel reads.", {}),
}


def feature_columns(table: Table, targets: list[str], data: dict[str, Any]) -> list[str]:
    """Return the columns that have no other role."""
    roles = [table.find(data[key]) for key in ("weight", "offset", "exposure") if data.get(key)]
    taken = {*targets, *roles, *table.reserved}
    return [name for name in table.names if name not in taken]


def data_section(keys: dict[str, Any], holds_out: bool, profiles: list[ColumnProfile]) -> list[str]:
    """Return the lines of `data`: these keys, any holdout, and what to do about gaps."""
    lines = ["data:"]
    notes = {
        "missing_values": "Missing among text too. Remove any that is a level.",
        "exposure": "The prediction is this times a rate.",
    }
    for key, value in keys.items():
        lines += entry(key, value, notes.get(key, ""), 2)
    if holds_out and not keys.keys() & {"holdout", "test"}:
        lines += entry("holdout", HOLDOUT, "Scored, but not fitted. Remove it to fit all rows.", 2)
    if "missing" in keys or not profiles:
        return lines
    if with_gaps := [each.name for each in profiles if each.gaps]:
        note = (
            f"Fills the gaps in {listing(with_gaps, 5)}, and marks them. Or drop, mean or median."
        )
        return lines + entry("missing", "indicator", note, 2)
    return [*lines, "  # missing: median  # If new rows may have gaps."]


def matrix_features(rows: Table, columns: list[str]) -> tuple[list[str], list[ColumnProfile]]:
    """Return the lines of `features`, and the profiles, for a file that holds a matrix.

    It may have too many columns to look at each.
    """
    matrix = rows.matrix(columns, as_stored=True, gaps=True)
    if isinstance(matrix, np.ndarray):
        gaps = np.isnan(matrix).sum(axis=0)
        lines = entry("features", {"standardize": True})
    else:
        gaps = np.asarray((matrix != matrix).sum(axis=0)).ravel()
        note = "Sparse columns keep their scale, since rare ones would grow large."
        lines = entry("features", {"standardize": False}, note)
    pairs = zip(columns, gaps.tolist(), strict=True)
    return lines, [ColumnProfile(name, "number", "", count) for name, count in pairs]


def features_section(profiles: list[ColumnProfile], table: Table) -> list[str]:
    """Return the lines of `features`: a block for each kind of column, and what is left out."""
    unused = [each for each in profiles if each.kind == "unused"]
    lines: list[str] = []
    for kind, (note, keys) in _BLOCKS.items():
        columns = [each.name for each in profiles if each.kind == kind]
        if not columns:
            continue
        if kind == "number" and len(columns) > _MOST_LISTED and table.has_distinct_names:
            note = f"The {len(columns):,} columns that are not named elsewhere are numbers."
            block = names("exclude", (each.name for each in unused), 4) if unused else []
        else:
            block = names("columns", columns, 4)
        block += [line for key, value in keys.items() for line in entry(key, value, "", 4)]
        lines += [*comment(note, 2), f"  - {block[0].lstrip()}", *block[1:]]
    lines.insert(0, "features:" if lines else "features: []  # No column is of use.")
    by_reason: dict[str, list[str]] = {}
    for each in unused:
        by_reason.setdefault(each.reason, []).append(each.name)
    for reason, columns in by_reason.items():
        lines += comment(f"Left out {listing(columns)}: {reason}.", 2)
    return lines
