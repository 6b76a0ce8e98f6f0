"""Rows below a table that give a statistic of its columns, such as `Min`, `Max` or `Count`."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array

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


def is_statistic_of(label: str, own: Array, others: Array) -> bool:
    """Return whether each of a row's numbers is what its label says of that column of `others`.

    A cell with no number is NaN.
    """
    statistic = _named(label)
    columns = np.flatnonzero(np.isfinite(own))
    if statistic is None or not len(columns):
        return False
    for j in columns:
        numbers = others[np.isfinite(others[:, j]), j]
        if len(numbers) < 2:
            return False
        with np.errstate(all="ignore"):
            if not np.isclose(statistic.values(numbers), own[j], statistic.tolerance, 0.0).any():
                return False
    return True
