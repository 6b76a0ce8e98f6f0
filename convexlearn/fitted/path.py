"""The fitted models of a regularization path."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from convexlearn.arrays import Array
from convexlearn.fitted.model import Model
from convexlearn.model.result import Result
from convexlearn.model.state import ModelState


class RegularizationPath:
    """A fit for each strength, from the strongest down. `path[i]` is an ordinary `Model`."""

    def __init__(self, strengths: list[float], records: list[ModelState]) -> None:
        self._records = records
        self.strengths: Array = np.array(strengths)
        self.results: list[Result] = [record.result for record in records]

    @cached_property
    def coefs(self) -> Any:
        """An array of shape (points, features), or (points, features, outputs). None where there
        is no one set of written-out coefficients: with a nonlinear kernel, in boosting, for codes,
        and for a matrix that is held as factors."""
        first = self._records[0]
        if first.machine or first.latent or not isinstance(first.coef, np.ndarray):
            return None
        if any(record.features is not first.features for record in self._records):
            return None
        return np.array([Model(record).coef for record in self._records])

    @cached_property
    def intercepts(self) -> Array:
        """An array of shape (points,), or (points, outputs)."""
        return np.array([Model(record).intercept for record in self._records])

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: SupportsIndex) -> Model:
        if not -len(self) <= (place := operator.index(index)) < len(self):
            raise IndexError(f"The path has {len(self):,} points, and none at {place}.")
        record = self._records[place]
        # A caller may change a model's coefficients, which must not change the path.
        if isinstance(record.coef, np.ndarray):
            record = replace(record, coef=record.coef.copy())
        if isinstance(record.intercept, np.ndarray):
            record = replace(record, intercept=record.intercept.copy())
        return Model(record)

    def __iter__(self) -> Iterator[Model]:
        return map(self.__getitem__, range(len(self)))

    def _repr_html_(self) -> str:
        from convexlearn.fitted.notebook import path_html
        from convexlearn.html.markup import for_notebook

        return for_notebook(path_html(self.strengths.tolist(), self._records))

    def __repr__(self) -> str:
        proved = sum(result.status == "optimal" for result in self.results)
        return (
            f"<convexlearn.RegularizationPath: strengths {self.strengths[0]:.4g} to "
            f"{self.strengths[-1]:.4g}, {proved:,} of {len(self):,} points optimal>"
        )
