"""The order of a category's levels, and which of them is the reference."""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.data import Label, Table, label_text
from convexlearn.data.intervals import as_intervals
from convexlearn.data.labels import magnitude_of, match_levels, match_or_place
from convexlearn.errors import DataError, SpecError, listing, suggest


def stated_order(
    table: Table, column: str, levels: list[Label], listed: Sequence[str] | None
) -> Indices | None:
    """Return the levels' positions in the order that is `listed`, or else in their frame's.

    Intervals state their own order. The result is None if nothing states one. A listed level need
    not occur.
    """
    order = listed or table.declared_order(column)
    if order is None:
        intervals = as_intervals(levels)
        return (
            np.array(sorted(range(len(levels)), key=intervals.__getitem__)) if intervals else None
        )
    ranks = match_levels(levels, order, bool(table.meanings.merge_levels))
    if unlisted := [levels[j] for j in np.flatnonzero(ranks < 0)]:
        if listed is None:
            return None
        raise DataError(
            f"{table.source}: column {column!r} has {listing(unlisted)}, which its block's "
            "`levels` does not list. Add each to that list, or correct the data."
        )
    return np.argsort(ranks, kind="stable")


def absent_levels(
    table: Table, column: str, levels: list[Label], listed: Sequence[str] | None
) -> list[tuple[Label, int]]:
    """Return each stated level that is not among `levels`, which are in the stated order.

    With it comes the position of the nearest of them before it, or else of the first.
    """
    order = listed or table.declared_order(column) or ()
    if not order:
        return []
    ranks = match_levels(levels, order, bool(table.meanings.merge_levels))
    absent = np.setdiff1d(np.arange(len(order)), ranks)
    before = np.maximum(np.searchsorted(ranks, absent) - 1, 0)
    return [(order[rank], j) for rank, j in zip(absent.tolist(), before.tolist(), strict=True)]


def natural_order(levels: list[Label]) -> Indices | None:
    """Return the levels' positions from least to greatest, if they all are numbers or dates."""
    magnitudes = []
    for level in levels:
        if (magnitude := magnitude_of(level)) is None:
            return None
        magnitudes.append(magnitude)
    return np.argsort(magnitudes, kind="stable")


def reference_among(
    table: Table, column: str, levels: list[Label], named: str | None, is_fold: bool
) -> int:
    """Return the position of the reference level, which is the first unless one is `named`."""
    if named is None:
        return 0
    position = int(match_or_place([named], levels, bool(table.meanings.merge_levels))[0])
    if position < 0 and not is_fold:
        raise DataError(
            f"{table.source}: no training row of column {column!r} has the `reference` {named!r}. "
            f"{suggest(named, list(map(label_text, levels)))}"
        )
    return max(position, 0)


def no_order(column: str, levels: list[Label], purpose: str) -> SpecError:
    """Return the refusal of something that needs an order, such as "`monotone` needs one"."""
    return SpecError(
        f"The levels of {column!r} ({listing(levels)}) have no stated order, and {purpose}. List "
        f"them in order on the column's block, as in `features: [{{columns: {column}, levels: "
        "[low, middle, high]}, {}]`."
    )
