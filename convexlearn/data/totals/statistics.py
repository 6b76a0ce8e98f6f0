"""Rows below a table that give a statistic of its columns, such as `Min`, `Max` or `Count`."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.data.table import Table
from convexlearn.data.totals.arithmetic import as_terms, doubtful_row, file_of_row, has_digits

_EXACT = 1e-9
_ROUNDED = 1e-2


class _Statistic(NamedTuple):
    label: str
    # The values that a column's numbers give, by each of the usual definitions.
    values: Callable[[Array], list[float]]
    tolerance: float


_STATISTICS = (
    _Statistic(r"min|minimum", lambda x: [x.min()], _EXACT),
    _Statistic(r"max|maximum", lambda x: [x.max()], _EXACT),
    _Statistic(r"count|n", lambda x: [len(x)], _EXACT),
    _Statistic(r"median|50%", lambda x: [np.quantile(x, 0.5)], _ROUNDED),
    _Statistic(r"25%", lambda x: [np.quantile(x, 0.25)], _ROUNDED),
    _Statistic(r"75%", lambda x: [np.quantile(x, 0.75)], _ROUNDED),
    _Statistic(r"var|variance", lambda x: [x.var(), x.var(ddof=1)], _ROUNDED),
    _Statistic(
        r"sd|std|std?\.? ?dev|standard deviation", lambda x: [x.std(), x.std(ddof=1)], _ROUNDED
    ),
)
# Max and Min are people too, SD is a state, the median a method, and 50% a dose.
_ALSO_A_NAME = re.compile(r"min|max|n|sd|var|median|\d\d%", re.IGNORECASE)


def _named(label: str) -> _Statistic | None:
    bare = label.removesuffix(".").lower()
    return next((each for each in _STATISTICS if re.fullmatch(each.label, bare)), None)


def names_a_statistic(label: str) -> bool:
    """Return whether the label is that of a statistic other than a sum or a mean."""
    return _named(label) is not None


def may_be_a_name(label: str) -> bool:
    """Return whether an ordinary row may well have this label of a statistic."""
    return bool(_ALSO_A_NAME.fullmatch(label.removesuffix(".")))


def is_statistic_of(label: str, row_numbers: Array, others: Array) -> bool:
    """Return whether each of a row's numbers is what its label says of that column of `others`.

    A cell with no number is NaN.
    """
    statistic = _named(label)
    columns = np.flatnonzero(np.isfinite(row_numbers))
    if statistic is None or not len(columns):
        return False
    for j in columns:
        numbers = others[np.isfinite(others[:, j]), j]
        if len(numbers) < 2:
            return False
        with np.errstate(all="ignore"):
            if not np.isclose(
                statistic.values(numbers), row_numbers[j], statistic.tolerance, 0.0
            ).any():
                return False
    return True


def statistic_rows(
    table: Table, numbers: Array, claimed: dict[int, str], totals: list[int], is_ordinary: Mask
) -> dict[int, str]:
    """Return those of the `claimed` rows that are statistics. `totals` close their files."""

    def agrees(row: int) -> bool:
        spans = file_of_row(table, row), slice(None)
        others = (numbers[span][is_ordinary[span]] for span in spans)
        return any(is_statistic_of(claimed[row], numbers[row], each) for each in others)

    agreeing = list(filter(agrees, claimed))
    confirmed = {}
    for row, label in claimed.items():
        part = file_of_row(table, row)
        follows_total = any(part.start <= other < row for other in totals)
        has_company = any(part.start <= other < part.stop and other != row for other in agreeing)
        if row not in agreeing:
            if follows_total and np.isfinite(numbers[row]).any():
                raise doubtful_row(table, row, f"follows a total, but is not the others' {label!r}")
        elif follows_total or has_company or not may_be_a_name(label):
            confirmed[row] = label
        elif np.count_nonzero(has_digits(as_terms(numbers[row]))) > 1:
            raise doubtful_row(table, row, f"may only give the others' {label!r}")
    return confirmed
