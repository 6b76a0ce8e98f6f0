"""Whether new rows have dates in the columns in which training had them."""

from collections.abc import Collection

import numpy as np

from convexlearn.data import Table
from convexlearn.errors import DataError

# The end of the year 9999. A larger number is no count of days since 1970.
_LAST_DAY = 2_932_896


def check_dates(table: Table, names: list[str], trained: Collection[str]) -> None:
    """Refuse a column that holds dates where training had numbers, or the reverse."""
    with_dates = table.dates(names)
    if new := [column for column in with_dates if column not in trained]:
        raise DataError(
            f"{table.source}: column {new[0]!r} holds dates, but held numbers in training. "
            "Write numbers, or in a workbook format its cells as numbers."
        )
    for column in trained:
        if column in with_dates or table.missing(column).all():
            continue
        numbers = table.take(np.flatnonzero(~table.missing(column))).numbers(column)
        if table.form is not None or np.abs(numbers).max() > _LAST_DAY:
            raise DataError(
                f"{table.source}: column {column!r} held dates in training, but holds numbers "
                f"such as {numbers[0]:.15g}, which programs count in different ways. Write "
                "dates, as in 2024-03-04."
            )
        table.warn(
            f"{table.source}: column {column!r} held dates in training, so its numbers are "
            "taken as days since 1970-01-01."
        )
