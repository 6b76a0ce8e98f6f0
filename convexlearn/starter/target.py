"""What the target looks like, and so which loss to start from."""

import re
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Label, Table, label_text
from convexlearn.errors import DataError, listing
from convexlearn.starter.survey import has_few_levels, rows_with_value

_MOST_CODES = 100
_NAMES_CLASSES = re.compile(r"(?i)label|class|category|cluster|type")
_NAMES_AN_AMOUNT = re.compile(r"(?i)count|^n_|^num|rating|score|stars|visits|total")


class LossChoice(NamedTuple):
    """The loss that suits the targets."""

    loss: str
    # Why this loss, and what else to try.
    note: str
    # How many rows each class has, or for a real target all of them.
    class_sizes: Indices


def choose_loss(table: Table, targets: list[str], warnings: list[str]) -> LossChoice:
    """Return the loss to start from for these targets, and add to `warnings` any about them."""
    if len(targets) == 1:
        return _loss_for_column(table, targets[0], False, warnings)[0]
    per_target = [_loss_for_column(table, name, True, warnings) for name in targets]
    _, first_labels = per_target[0]
    sizes = np.array([table.n_rows])
    if all(choice.loss == "logistic" and labels == first_labels for choice, labels in per_target):
        return LossChoice("logistic", "A yes or no for each target. Or try hinge.", sizes)
    if texts := [name for name in targets if not table.is_numeric(name)]:
        raise DataError(
            f"{table.source}: several targets must all be numbers, or all have the same two "
            f"values, unlike {listing(texts)}. Make a spec for each."
        )
    return LossChoice("squared", "Their errors are summed, so give them like units.", sizes)


def _loss_for_column(
    table: Table, name: str, is_one_of_many: bool, warnings: list[str]
) -> tuple[LossChoice, list[Label]]:
    """Return the loss for one target, and its classes if it has any."""
    rows = rows_with_value(table, name)
    if rows.n_rows == 0:
        raise DataError(f"{table.source}: column {name!r} has no values. Name another target.")
    try:
        values = rows.numbers(name) if rows.is_numeric(name) else None
    except DataError as error:
        if is_one_of_many or not has_few_levels(rows, name):
            raise
        warnings.append(f"{error} It has few values, so the spec takes them as classes.")
        values = None
    labels, codes = rows.levels(name) if values is None or _are_few(values) else ([], np.zeros(0))
    if len(labels) == 1:
        raise DataError(
            f"{table.source}: column {name!r} is {labels[0]!r} in every row, so there is nothing "
            "to learn. Name another target."
        )
    if len(labels) == 2 and (values is None or rows.n_rows > 2):
        note = f"Two classes, of which {label_text(labels[1])!r:.40} is positive. Or try hinge."
        return LossChoice("logistic", note, np.bincount(codes)), labels
    if values is None or _are_codes(name, values):
        other = (
            "Or try multiclass_hinge." if values is None else "If they are amounts, use squared."
        )
        return LossChoice(
            "softmax", f"{len(labels):,} classes. {other}", np.bincount(codes)
        ), labels
    class_sizes = np.array([rows.n_rows])
    if _are_counts(values):
        return LossChoice("poisson", "Counts, with many zeros. Or try squared.", class_sizes), []
    return LossChoice("squared", "Or try huber against outliers, or quantile.", class_sizes), []


def _are_few(values: Array) -> bool:
    return len(np.unique(values)) <= _MOST_CODES


def _are_codes(name: str, values: Array) -> bool:
    """Return whether a column's numbers are codes for classes: whole ones from 0 or 1 on.

    Unless the name says so, they must be few, and none as rare as the tail of a count.
    """
    codes, counts = np.unique(values, return_counts=True)
    is_run = len(codes) <= _MOST_CODES and codes[0] in (0, 1) and (np.diff(codes) == 1).all()
    if not is_run or counts.min() < 3 or _NAMES_AN_AMOUNT.search(name):
        return False
    is_even = len(codes) <= 10 and counts.min() >= counts.max() / 20
    return bool(is_even or _NAMES_CLASSES.search(name))


def _are_counts(values: Array) -> bool:
    """Return whether the values are whole, often zero, and skewed to the right."""
    if values.min() != 0 or (values % 1).any():
        return False
    return bool(np.mean(values == 0) >= 0.05 and np.mean((values - values.mean()) ** 3) > 0)
