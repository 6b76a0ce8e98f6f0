"""The uncertainty that a model keeps, and the forecasts that it makes."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data import Table
from convexlearn.model.predictor import Decoded
from convexlearn.model.schema import OutputSchema

if TYPE_CHECKING:
    from convexlearn.model.state import ModelState
    from convexlearn.uncertainty.prediction.coefficient_posterior import Posterior


class Interval(NamedTuple):
    """A standard deviation and two limits, each of which may be unknown."""

    std: Array | None
    lower: Array | None = None
    upper: Array | None = None


@dataclass(frozen=True)
class Forecast:
    """What is expected of some rows.

    Its arrays have a row for each row of data, and a column for each of `names`, if any.
    """

    names: list[str]
    # Of a new outcome.
    outcome: Interval | None = None
    # Of the fitted curve: the mean, a quantile, a class's probability, or failing that its score.
    mean: Interval | None = None
    entropy: Array | None = None
    # By row, label and class, whether the class is in the set. One column of classes is one label.
    sets: Mask | None = None
    # The true output is no further than this from the predicted one, by the layout's distance.
    radius: float | None = None


class UncertaintyModel(ABC):
    """The part of a fitted model that gives intervals, sets and predictive distributions."""

    # What is unknown about the coefficients, if it says so.
    posterior: Posterior | None = None

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Return plain data and arrays, for the model file."""

    @abstractmethod
    def forecast(self, record: ModelState, table: Table, scores: Array, level: float) -> Forecast:
        """Return the intervals or sets at this level, for rows that the fit gives these scores."""

    def at_precisions(self, weight: Array) -> UncertaintyModel | None:
        """Return a copy for rows of these weights, or None if it makes no use of them."""
        return None

    @property
    def changes_predictions(self) -> bool:
        """Whether its predictions differ from those of the fitted coefficients."""
        return False

    def decoded(self, record: ModelState, table: Table, scores: Array, plain: Decoded) -> Decoded:
        """Return the predictions, given those of the fitted coefficients alone."""
        return plain


def uncertainty_model_of(record: ModelState) -> UncertaintyModel | None:
    """Return a model's uncertainty with its whole interface, of which the core knows a part."""
    fitted = record.uncertainty_model
    assert fitted is None or isinstance(fitted, UncertaintyModel)
    return fitted


def without_warnings(table: Table, rows: Indices | None = None) -> Table:
    """Return the table, or some of its rows, to be read again without repeating its warnings."""
    again = copy.copy(table) if rows is None else table.take(rows)
    again.warnings = []
    return again


def distance_of(record: ModelState) -> str | None:
    """Return the name of the distance, where a set is all outputs near the predicted one."""
    return record.decoder.distance if record.spec.structure else None


def has_sets(schema: OutputSchema) -> bool:
    """Return whether the outputs are classes, so that a forecast is a set of them."""
    return schema.classes is not None and schema.kind != "shares"


def by_label(record: ModelState, values: Array, opposite: Array) -> Array:
    """Return a number for each score, laid out by row, label and class.

    Where a score decides between two classes, the negative one gets the `opposite`.
    """
    if (two := record.schema.two_classes) is None:
        return values[:, None, :]
    sides = [each.reshape(len(values), -1) for each in (opposite, values)]
    return np.stack(sides if two.positive else sides[::-1], axis=2)


def probabilities_by_label(record: ModelState, probabilities: Array) -> Array:
    """Return class probabilities by row, label and class."""
    is_many = record.schema.kind == "targets"
    return (
        by_label(record, probabilities, 1 - probabilities) if is_many else probabilities[:, None, :]
    )


def truth_by_label(record: ModelState, y: Array) -> Mask:
    """Return whether each class is the true one, by row, label and class.

    A label that is missing, or a class that training did not have, is true nowhere.
    """
    return by_label(record, (y > 0).astype(float), (y <= 0).astype(float)) > 0


def scores_in_a_row(record: ModelState) -> int:
    """Return how many scores each row has."""
    return record.schema.n_outputs if record.schema.key is None else 1
