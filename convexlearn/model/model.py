"""The fitted model."""

from __future__ import annotations

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.data import Label
from convexlearn.errors import ConvexLearnWarning, SpecError
from convexlearn.model import file
from convexlearn.model.record import Record
from convexlearn.model.result import Result
from convexlearn.model.summary import summarise
from convexlearn.spec.spec import Spec
from convexlearn.spec.tables import open_table


class Model:
    """Coefficients in the columns' own units, with the proof of how good they are.

    `data` is anything that `solve` takes. Named columns are matched by name, arrays by position.
    """

    def __init__(self, record: Record) -> None:
        self._record = record
        self.spec: Spec = record.spec
        self.result: Result = record.result
        self.coef: Array = record.coef
        self.intercept: float = record.intercept

    @property
    def feature_names(self) -> list[str]:
        return self._record.features.names

    @property
    def classes(self) -> list[Label] | None:
        """In sorted order; None for a real target."""
        return None if self._record.classes is None else list(self._record.classes.labels)

    def decision_function(self, data: Any, *, offset: Any = None) -> Array:
        """The scores x·w + b + offset."""
        table = open_table(self.spec, data)
        scores = self._current().scores(table, offset)
        for warning in table.warnings:
            warnings.warn(warning, ConvexLearnWarning, stacklevel=2)
        return scores

    def predict(self, data: Any, *, offset: Any = None) -> np.ndarray:
        """The class, or the value after the loss's transfer."""
        return self._record.predictions(self.decision_function(data, offset=offset))

    def predict_proba(self, data: Any, *, offset: Any = None) -> Array:
        """A column for each of `classes`, from a loss that models probabilities."""
        probabilities = self._record.probabilities(self.decision_function(data, offset=offset))
        if probabilities is None:
            raise SpecError(
                "This model gives no class probabilities. They need two classes and the loss "
                "`logistic`, or `matching` with a sigmoid or tanh transfer."
            )
        return probabilities

    def summary(self) -> str:
        """Coefficients, metrics and certificate, to read."""
        return summarise(self._current())

    def to_dict(self) -> dict[str, Any]:
        """What `convexlearn solve --json` prints."""
        return self._current().to_dict()

    def save(self, path: str | os.PathLike[str]) -> None:
        file.write(self._current(), Path(path))

    def _current(self) -> Record:
        """The record with the coefficients as they stand, which a caller may have changed."""
        return replace(
            self._record, coef=np.asarray(self.coef, float), intercept=float(self.intercept)
        )

    def __repr__(self) -> str:
        result = self.result
        return (
            f"<convexlearn.Model: {self.spec.loss.type} loss, {len(self.coef):,} features, "
            f"{result.status}, objective {result.objective:.8g}, gap {result.gap:.1e}>"
        )
