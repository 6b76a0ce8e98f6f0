"""Warnings and refusals for a category whose levels suggest that it is none."""

import re
from collections.abc import Sequence

from convexlearn.data import Label, Table
from convexlearn.errors import DataError

MOST_LEVELS = 1_000_000
IDENTIFIER = "like an identifier, and each becomes a feature"
# In the smallest tables, even so few codes need not recur.
_FEW_CODES = 5
# Up to this many levels such as "3 doors" and "5 doors" are most likely meant as a category.
_FEW_QUANTITIES = 10
_QUANTITY = re.compile(r"[-+−]?\d[\d.,]*\s*(?P<unit>(?:[^\W\d]|°)\S{0,15})")


def check_category(
    table: Table, column: str, levels: Sequence[Label], n_rows: int, is_stated: bool
) -> None:
    """Make every check of a category that has these levels in the `n_rows` that have a value.

    If it `is_stated`, the spec says what kind of column it is.
    """
    if not is_stated:
        _check_codes(table, column, len(levels), n_rows)
        _check_units(table, column, levels)
    check_levels(table, column, len(levels), n_rows)


def _check_units(table: Table, column: str, levels: Sequence[Label]) -> None:
    """Warn if most of many levels are numbers with one unit written beside them."""
    if len(levels) <= _FEW_QUANTITIES:
        return
    sample = [str(level) for level in levels[:: len(levels) // 100 + 1]]
    matches = list(filter(None, map(_QUANTITY.fullmatch, sample)))
    if not matches:
        return
    middle = matches[len(matches) // 2]
    if 2 * sum(match["unit"] == middle["unit"] for match in matches) > len(sample):
        table.warn(
            f"{table.source}: column {column!r} has numbers with a unit, such as "
            f"{middle[0]!r:.40}, so it is taken for a category with {len(levels):,} levels. For "
            "quantities, remove the unit. `categorical: true` on its block confirms the category."
        )


def _check_codes(table: Table, column: str, n_levels: int, n_rows: int) -> None:
    """Warn if only its leading zeros make the column a category, and refuse if few values recur.

    Such numbers may be codes or padded quantities. `n_rows` have a value.
    """
    if not table.holds_codes(column) or not table.is_numeric(column):
        return
    subject = f"{table.source}: column {column!r} has whole numbers with leading zeros"
    # Values recur less within a fold, which must not be refused where all the rows are not.
    n_left_out = max(table.n_all_rows - table.n_rows, 0)
    if n_levels > max((n_rows + n_left_out) / 2, _FEW_CODES):
        raise DataError(
            f"{subject}, and most of them differ, so they may be quantities or codes. On its "
            "block in `features`, set `numeric: true` for quantities or `categorical: true` for "
            f"codes. To leave it out, write `features: {{exclude: [{column}]}}`."
        )
    table.warn(
        f"{subject}, so it is taken for a category with {n_levels:,} level(s). If they are "
        "quantities, set `numeric: true` on its block in `features`; `categorical: true` "
        "confirms the category."
    )


def check_levels(table: Table, column: str, n_levels: int, n_rows: int | None) -> None:
    """Refuse a category with too many levels, and warn of one that looks like an identifier.

    `n_rows` is how many rows have a value, or None where these are only some of the rows.
    """
    count = f"{table.source}: column {column!r} has {n_levels:,} different values"
    remedy = (
        f"To leave it out, write `features: {{exclude: [{column}]}}`; for free text, use "
        "`expand: text`."
    )
    if n_levels > MOST_LEVELS:
        raise DataError(f"{count}, and a category may have {MOST_LEVELS:,}. {remedy}")
    if n_rows is not None and n_levels > max(0.9 * n_rows, 10):
        table.warn(f"{count} in {n_rows:,} rows, {IDENTIFIER}. {remedy}")
