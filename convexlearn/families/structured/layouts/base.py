"""What every layout offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.data import Table
from convexlearn.families.structured.structures.base import Structure
from convexlearn.model.capabilities import Truth
from convexlearn.model.comparison import agree
from convexlearn.model.predictor import Decoded
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec


class StructureLayout(ABC):
    """Turns a table's rows into a structure, and its best outputs into predictions.

    The methods take the scores as `cells`, with a row for each of the table's, and `shared`
    weights.
    """

    # Where rows have no classes: in words, what `distances` measures.
    distance: str | None = None

    def __init__(self, spec: Spec, schema: OutputSchema) -> None:
        self.spec = spec
        self.schema = schema

    @abstractmethod
    def structure(self, table: Table, truth: Truth | None = None) -> Structure:
        """Return the structure of these rows. With the truth, it is one to train on."""

    @abstractmethod
    def decode(self, table: Table, cells: Array, shared: Array) -> Decoded:
        """Return the best output of each example, and under `crf` the marginals."""

    def predictions(self, table: Table, cells: Array, shared: Array) -> np.ndarray:
        """Return the predictions of `decode`. A subclass may find them alone more cheaply."""
        return self.decode(table, cells, shared).predictions

    def probabilities(self, table: Table, cells: Array, shared: Array) -> Array | None:
        """Return the marginals of `decode`. A subclass may find them alone more cheaply."""
        return self.decode(table, cells, shared).probabilities

    @abstractmethod
    def measure(
        self, table: Table, truth: Truth, decoded: Decoded, weight: Array
    ) -> dict[str, Any]:
        """Return the metrics of these predictions by name. `weight` has one for each row."""

    def distances(self, table: Table, truth: Truth, decoded: Decoded) -> Array:
        """Return, for each row, how far its example's predicted output is from the true one."""
        raise NotImplementedError(f"{type(self).__name__} has no distance")

    @property
    def n_shared(self) -> int:
        return 0

    def named(self, shared: Array) -> dict[str, Any]:
        """Return the shared weights, as numbers or arrays by name."""
        return {}

    def state(self) -> dict[str, Any]:
        """Return what it has fitted, as plain data."""
        return {}

    def agrees_with(self, saved: StructureLayout) -> bool:
        """Return whether a saved model's layout has fitted the same as this one."""
        return agree(saved.state(), self.state())

    def _scales(self, lengths: Any) -> Array:
        """Return the factor on each example's Δ."""
        return 1 / lengths if getattr(self.spec.loss, "normalize", False) else np.ones(len(lengths))


def accuracies(table: Table, right: Mask, weight: Array) -> dict[str, Any]:
    """Return the accuracy over items and over whole examples. `right` may have several in a row."""
    right = right.reshape(len(weight), -1)
    whole = np.asarray(right.all(axis=1))
    places = table.places
    metrics = {"accuracy": np.average(right.mean(axis=1), weights=weight)}
    if places is not None:
        whole = np.logical_and.reduceat(whole[places.rows], places.ends[:-1])
        weight = weight[places.rows[places.ends[:-1]]]
    return metrics | {"example_accuracy": np.average(whole, weights=weight)}


def f1(true: dict[Any, float], predicted: dict[Any, float]) -> float:
    """Return the F₁ of two sets, each given with its members' weights."""
    both = sum(true.values()) + sum(predicted.values())
    return 2 * sum(true[key] for key in true.keys() & predicted.keys()) / both if both else np.nan


def f1_of_signs(true: Mask, predicted: Mask, weight: Array) -> float:
    """Return the F₁ of the entries that are positive, with a weight for each row."""
    hits = np.sum(weight * (true & predicted).T)
    both = np.sum(weight * (true.astype(int) + predicted).T)
    return float(2 * hits / both) if both else np.nan
