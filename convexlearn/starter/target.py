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
_NAMES_AN_AMOUNT = re.compile(r"(?i)count|^n_|^num|rating|score|stars|visits|total|claims")
_NAMES_A_COUNT = re.compile(r"(?i)(^|[\W_])(counts?|cnt|visits|claims)$|^n_|^num")
_NAMES_A_RATING = re.compile(r"(?i)rating|score|stars|grade|rank")
# Counts whose variance is this many times their mean are clearly not Poisson's of one rate.
_OVERDISPERSED = 1.5
# Whole numbers that are zero or else mostly above this are amounts, such as costs, and not counts.
_LARGEST_USUAL_COUNT = 100
_LOG_LINKS = ("poisson", "tweedie", "gamma")


class LossChoice(NamedTuple):
    """The loss that suits the targets."""

    loss: str
    # Why this loss, and what else to try.
    note: str
    # How many rows each class has, or for a real target all of them.
    class_sizes: Indices

    @property
    def has_log_link(self) -> bool:
        """Whether an exposure would multiply its predictions."""
        return self.loss in _LOG_LINKS

    @property
    def has_classes(self) -> bool:
        return self.loss in ("logistic", "softmax")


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


def loss_with_exposure(rows: Table, target: str, exposure: str) -> LossChoice | None:
    """Return the loss for a target that grows with this exposure, or None if it is no amount."""
    try:
        values = rows.numbers(target) if rows.is_numeric(target) else None
    except DataError:
        return None
    if values is None or values.min() < 0:
        return None
    sizes = np.array([rows.n_rows])
    if _may_be_counts(values):
        return LossChoice("poisson", _note_on_counts(values, rows.numbers(exposure)), sizes)
    if values.min() > 0:
        return LossChoice("gamma", "Positive amounts. Or try tweedie.", sizes)
    return LossChoice("tweedie", _note_on_amounts(values), sizes)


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
    if _are_counts(name, values):
        return LossChoice("poisson", _note_on_counts(values, np.ones(len(values))), class_sizes), []
    if _are_amounts_with_zeros(values):
        return LossChoice("tweedie", _note_on_amounts(values), class_sizes), []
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


def _skewness(values: Array) -> float:
    deviations = values / np.abs(values).max()
    deviations -= deviations.mean()
    return float(np.mean(deviations**3) / np.mean(deviations**2) ** 1.5)


def _may_be_counts(values: Array) -> bool:
    """Return whether the values are whole, never negative, and do not leap from zero to sums."""
    if values.min() < 0 or (values % 1).any():
        return False
    positive = values[values > 0]
    is_leap = np.mean(values == 0) >= 0.1 and np.quantile(positive, 0.1) > _LARGEST_USUAL_COUNT
    return not is_leap


def _are_counts(name: str, values: Array) -> bool:
    """Return whether they may be counts, and are named so or are skewed up from about zero."""
    if not _may_be_counts(values):
        return False
    if _NAMES_A_COUNT.search(name) or (np.mean(values == 0) >= 0.05 and _skewness(values) > 0):
        return True
    return values.min() <= 1 and _skewness(values) > 0.5 and not _NAMES_A_RATING.search(name)


def _are_amounts_with_zeros(values: Array) -> bool:
    """Return whether a tenth of the values are zero and the rest positive, and are not shares."""
    is_often_zero = values.min() == 0 and np.mean(values == 0) >= 0.1
    return bool(is_often_zero and values.max() > 1 and _skewness(values) > 0)


def _note_on_counts(counts: Array, exposures: Array) -> str:
    expected = exposures * (counts.sum() / exposures.sum())
    dispersion = np.sum((counts - expected) ** 2) / counts.sum()
    if not dispersion > _OVERDISPERSED:
        return "Counts. Or try squared."
    advice = "try `{type: negative_binomial, theta: auto}`"
    return f"Counts, with {dispersion:,.1f} times Poisson's variance. So also {advice}."


def _note_on_amounts(amounts: Array) -> str:
    return f"Amounts, of which {np.mean(amounts == 0):.0%} are zero. Its `power` is 1.5."
