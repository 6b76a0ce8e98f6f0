"""What a model keeps in order to say how sure it is."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask
from convexlearn.data import Table
from convexlearn.families.structured.layouts.base import Decoded
from convexlearn.model.schema import OutputSchema

if TYPE_CHECKING:
    from convexlearn.model.state import ModelState
    from convexlearn.uncertainty.prediction.coefficient_posterior import Posterior


class Interval(NamedTuple):
    std: Array | None
    lower: Array | None = None
    upper: Array | None = None


@dataclass(frozen=True)
class Forecast:
    """Its arrays have a row for each row of data, and a column for each of `names`, if any."""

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
    # What is unknown about the coefficients, if it says so.
    posterior: Posterior | None = None

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain data and arrays, for the model file."""

    @abstractmethod
    def forecast(
        self, record: ModelState, table: Table, scores: Array, level: float
    ) -> Forecast: ...

    def at_precisions(self, weight: Array) -> UncertaintyModel | None:
        """Return the belief about rows of these weights, or None if it makes no use of them."""
        return None

    @property
    def changes_predictions(self) -> bool:
        return False

    def decoded(self, record: ModelState, table: Table, scores: Array, plain: Decoded) -> Decoded:
        """The predictions, given those of the fitted coefficients alone."""
        return plain


def without_warnings(table: Table, rows: Indices | None = None) -> Table:
    """To read again, without repeating its warnings."""
    again = copy.copy(table) if rows is None else table.take(rows)
    again.warnings = []
    return again


def distance_of(record: ModelState) -> str | None:
    """In words, where a set is all outputs near the predicted one."""
    return record.structured.layout.distance if record.structured else None


def has_sets(schema: OutputSchema) -> bool:
    return schema.classes is not None and schema.kind != "shares"


def by_label(record: ModelState, values: Array, opposite: Array) -> Array:
    """By row, label and class, from a number for each score. Where a score decides between two
    classes, the negative one gets the `opposite`."""
    if (two := record.schema.two_classes) is None:
        return values[:, None, :]
    sides = [each.reshape(len(values), -1) for each in (opposite, values)]
    return np.stack(sides if two.positive else sides[::-1], axis=2)


def chances_by_label(record: ModelState, chances: Array) -> Array:
    is_many = record.schema.kind == "targets"
    return by_label(record, chances, 1 - chances) if is_many else chances[:, None, :]


def truth_by_label(record: ModelState, y: Array) -> Mask:
    """A label that is missing, or a class that training did not have, is true nowhere."""
    return by_label(record, (y > 0).astype(float), (y <= 0).astype(float)) > 0


def scores_in_a_row(record: ModelState) -> int:
    return record.schema.n_outputs if record.schema.key is None else 1
