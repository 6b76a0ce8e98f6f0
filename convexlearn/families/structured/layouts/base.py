"""What every layout offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import Array, Mask
from convexlearn.data import Table
from convexlearn.families.structured.structures.base import Structure
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import Role


class Truth(NamedTuple):
    targets: list[Role]
    # As numbers: a column for each class, or signs.
    y: Array


class Decoded(NamedTuple):
    # One for each row, or a row of them for many labels.
    predictions: np.ndarray
    # Under `crf`: for each row, those of the classes or labels.
    chances: Array | None = None


class StructureLayout(ABC):
    # Where rows have no classes: in words, what `distances` measures.
    distance: str | None = None

    def __init__(self, spec: Spec, schema: OutputSchema) -> None:
        self.spec = spec
        self.schema = schema

    @abstractmethod
    def structure(self, table: Table, truth: Truth | None = None) -> Structure:
        """With the truth, one to train on."""

    @abstractmethod
    def decode(self, table: Table, cells: Array, shared: Array) -> Decoded: ...

    def predictions(self, table: Table, cells: Array, shared: Array) -> np.ndarray:
        """Those of `decode`, where they cost less alone."""
        return self.decode(table, cells, shared).predictions

    def chances(self, table: Table, cells: Array, shared: Array) -> Array | None:
        """Likewise."""
        return self.decode(table, cells, shared).chances

    @abstractmethod
    def measure(self, table: Table, truth: Truth, found: Decoded, weight: Array) -> dict[str, Any]:
        """`weight` has one for each row."""

    def distances(self, table: Table, truth: Truth, found: Decoded) -> Array:
        """For each row, how far its example's predicted output is from the true one."""
        raise NotImplementedError(f"{type(self).__name__} has no distance")

    @property
    def n_shared(self) -> int:
        return 0

    def named(self, shared: Array) -> dict[str, Any]:
        """The shared weights, as numbers or arrays by name."""
        return {}

    def state(self) -> dict[str, Any]:
        """What it has fitted, as plain data."""
        return {}

    def _scales(self, lengths: Any) -> Array:
        """The factor on each example's Δ."""
        return 1 / lengths if getattr(self.spec.loss, "normalize", False) else np.ones(len(lengths))


def accuracies(table: Table, right: Mask, weight: Array) -> dict[str, Any]:
    """Over items, and over whole examples. `right` may have several items in a row."""
    right = right.reshape(len(weight), -1)
    whole = np.asarray(right.all(axis=1))
    places = table.places
    found = {"accuracy": np.average(right.mean(axis=1), weights=weight)}
    if places is not None:
        whole = np.logical_and.reduceat(whole[places.rows], places.ends[:-1])
        weight = weight[places.rows[places.ends[:-1]]]
    return found | {"example_accuracy": np.average(whole, weights=weight)}


def f1(true: dict[Any, float], found: dict[Any, float]) -> float:
    """Of two sets, each with its members' weights."""
    both = sum(true.values()) + sum(found.values())
    return 2 * sum(true[key] for key in true.keys() & found.keys()) / both if both else np.nan


def f1_of_signs(true: Mask, found: Mask, weight: Array) -> float:
    hits, both = (np.sum(weight * each.T) for each in (true & found, 1 * true + found))
    return float(2 * hits / both) if both else np.nan
