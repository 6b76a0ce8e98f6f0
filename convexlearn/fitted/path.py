"""The fitted models of a regularization path."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from convexlearn.arrays import Array
from convexlearn.fitted.model import Model
from convexlearn.model.result import Result
from convexlearn.model.state import ModelState

if TYPE_CHECKING:
    from convexlearn.tuning.path_models import PathModel


class RegularizationPath:
    """A fit for each strength, from the strongest down. `path[i]` is an ordinary `Model`."""

    def __init__(self, strengths: list[float], models: "list[PathModel]") -> None:
        self._models = models
        self.strengths: Array = np.array(strengths)
        self.results: list[Result] = [model.result for model in models]

    @cached_property
    def _states(self) -> list[ModelState]:
        """The models, some of them without their duals."""
        return [model.summary() for model in self._models]

    @cached_property
    def coefs(self) -> Any:
        """An array of shape (points, features), or (points, features, outputs).

        It is None where there is no one set of written-out coefficients: with a nonlinear kernel,
        in boosting, for codes, and for a matrix that is held as factors.
        """
        states = self._states
        if any(state.features is not states[0].features for state in states):
            return None
        coefs = [state.predictor.editable(state.is_optimal)[0] for state in states]
        return None if coefs[0] is None else np.array(coefs)

    @cached_property
    def intercepts(self) -> Array:
        """An array of shape (points,), or (points, outputs)."""
        return np.array([Model(state).intercept for state in self._states])

    def __len__(self) -> int:
        return len(self._models)

    def __getitem__(self, index: SupportsIndex) -> Model:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"The path has {len(self):,} points, and none at {position}.")
        state = self._models[position].whole()
        # A caller may change a model's coefficients, which must not change the path.
        return Model(replace(state, predictor=state.predictor.copied()))

    def __iter__(self) -> Iterator[Model]:
        return map(self.__getitem__, range(len(self)))

    def _repr_html_(self) -> str:
        from convexlearn.fitted.notebook import path_html
        from convexlearn.html.markup import for_notebook

        return for_notebook(path_html(self.strengths.tolist(), self._states))

    def __repr__(self) -> str:
        n_optimal = sum(result.status == "optimal" for result in self.results)
        return (
            f"<convexlearn.RegularizationPath: strengths {self.strengths[0]:.4g} to "
            f"{self.strengths[-1]:.4g}, {n_optimal:,} of {len(self):,} points optimal>"
        )
