"""The fitted model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Label, Table
from convexlearn.data.memory import is_lazy
from convexlearn.distributed.prediction import Output, lazily, prototype
from convexlearn.errors import ConvexLearnWarning, SpecError
from convexlearn.families.clipping.outliers import outlier_weights
from convexlearn.families.latent.predictor.codes import Codes
from convexlearn.families.latent.predictor.methods import LatentMethods
from convexlearn.features.factors import Factors
from convexlearn.fitted import file
from convexlearn.fitted.as_json import as_json
from convexlearn.fitted.summary import summarise
from convexlearn.kernels.base import Kernel
from convexlearn.model.batches import goes_part_by_part
from convexlearn.model.numerals import figure
from convexlearn.model.result import Result
from convexlearn.model.state import ModelState
from convexlearn.spec.spec import Spec
from convexlearn.uncertainty.prediction.methods import UncertaintyMethods

T = TypeVar("T")
_NO_PROBABILITIES = (
    "This model gives no class probabilities. They need classes, and the loss `softmax`, "
    "`logistic`, their `matching` forms, or `crf` on labels with exact inference. Clusters have "
    "them under `method: exemplars`."
)


class Model(UncertaintyMethods, LatentMethods):
    """Coefficients in the columns' own units, with the proof of how good they are.

    `data` is anything that `solve` takes. Named columns are matched by name, arrays by position.
    With `lazy`, the default for a model fitted on Dask, a Dask frame or array gives a Dask result.
    """

    def __init__(self, record: ModelState) -> None:
        self._record = record
        self.spec: Spec = record.spec
        self.result: Result = record.result
        is_linear = record.machine is None and record.latent is None
        self._change = None if not is_linear else record.features.change_of_units(back=True)
        # The intercept is a number, or one for each output.
        self.intercept: Any
        self._coef: Array | Factors
        self._coef, self.intercept = (
            record.in_own_units() if self._change else (record.coef, record.intercept)
        )

    @property
    def coef(self) -> Any:
        """An array of shape (features,), or (features, outputs). None with a nonlinear kernel, and
        for codes, clusters or a transduction. A completed matrix that is held as `factors` is
        formed anew each time."""
        if self._record.machine is not None or self._record.latent is not None:
            return None
        if self.spec.structure == "custom" and self._record.structured:
            return self._record.structured.shared
        return self._coef.dense() if isinstance(self._coef, Factors) else self._coef

    @coef.setter
    def coef(self, value: Array) -> None:
        if self._record.machine is not None:
            raise SpecError("A model with a nonlinear kernel has no `coef`. See `dual_coef`.")
        if self._record.latent is not None:
            raise SpecError("This model has no `coef`. See `dictionary` or `centres`.")
        if self.spec.structure == "custom":
            self.coef[:] = value
        else:
            self._coef = np.asarray(value, float)

    @property
    def support(self) -> Indices | None:
        """With a nonlinear kernel, the positions in the data of the rows that the model keeps."""
        return self._record.machine.support.rows if self._record.machine else None

    @property
    def dual_coef(self) -> Any:
        """Their coefficients a, in the score Σ aᵢ·k(x, xᵢ) + b."""
        return self._coef if self._record.machine else None

    @property
    def kernel(self) -> Kernel | None:
        """The spec's, with the defaults filled in that depend on the data."""
        return self._record.machine.kernel if self._record.machine else self.spec.kernel

    @property
    def kernel_weights(self) -> Array | None:
        """Those of a kernel selection, in the order of its kernels or features."""
        return self._current().kernel_weights()

    @property
    def outlier_weights(self) -> Array | None:
        """Under `relaxed_clipping`, each training row's ρ: one if it is kept, zero if clipped."""
        return outlier_weights(self._record)

    @property
    def factors(self) -> tuple[Array, Array]:
        """U and V with coef = UV', as narrow as its rank."""
        if self._record.machine is not None:
            raise SpecError("A model with a nonlinear kernel has no `factors`. See `dual_coef`.")
        if self._record.latent is not None:
            raise SpecError("This model has no `factors`. See `codes` and `dictionary`.")
        coef = self._coef
        return coef if isinstance(coef, Factors) else Factors.of(coef.reshape(len(coef), -1))

    @property
    def rank(self) -> int | None:
        """That of `coef`, under a norm that lowers it."""
        values = self._current().singular_values()
        return None if values is None else len(values)

    @property
    def outputs(self) -> list[Label] | None:
        """What each column of `coef` is for: a class, target, quantile, task or matrix column."""
        return list(self._record.schema.names) or None

    @property
    def feature_names(self) -> list[str]:
        return self._record.features.names

    @property
    def classes(self) -> list[Label] | None:
        """In sorted order; None for a real target."""
        return list(self._record.schema.classes or ()) or None

    @property
    def structure_weights(self) -> dict[str, Any] | None:
        """By name, a structure's weights on pairs of labels or on rules."""
        return self._record.structured.named() if self._record.structured else None

    def _from_scores(
        self, use: Callable[[Table, Array], T], data: Any, offset: Any, groups: Any
    ) -> T:
        table = self._record.open(data, groups)
        found = use(table, self._current().scores(table, offset))
        for warning in table.warnings:
            warnings.warn(warning, ConvexLearnWarning, stacklevel=3)
        return found

    def _lazily(
        self, lazy: bool | None, predict: Callable[..., Any], output: Output, *rows: Any
    ) -> Any:
        """None unless the data are a Dask collection that can be predicted part by part."""
        is_wanted = self._record.spec.solve.on_dask if lazy is None else lazy
        if not is_wanted or not is_lazy(rows[0]) or not goes_part_by_part(self._record):
            return None
        if (empty := prototype(self._record, output)) is None:
            raise SpecError(_NO_PROBABILITIES)
        # Later changes to the coefficients must not reach a result that is not computed yet.
        own = Model(replace(self._current(), duals={}, result=replace(self.result, duals=None)))
        return lazily(own._record, partial(predict, deepcopy(own)), empty, output, *rows)

    def decision_function(
        self, data: Any, *, offset: Any = None, groups: Any = None, lazy: bool | None = None
    ) -> Any:
        """The scores x·w + b + offset."""
        later = self._lazily(lazy, Model.decision_function, "score", data, offset, groups)
        if later is not None:
            return later
        return self._from_scores(lambda _, scores: scores, data, offset, groups)

    def predict(
        self, data: Any, *, offset: Any = None, groups: Any = None, lazy: bool | None = None
    ) -> Any:
        """The class, or the value after the loss's transfer; in a structure, each row's part of the
        best output. `groups` then says which rows are one example, unless a column does."""
        later = self._lazily(lazy, Model.predict, "prediction", data, offset, groups)
        if later is not None:
            return later
        return self._from_scores(self._record.predicted, data, offset, groups)

    def predict_proba(
        self, data: Any, *, offset: Any = None, groups: Any = None, lazy: bool | None = None
    ) -> Any:
        """A column for each of `classes`, or for each label, from a loss that models them."""
        later = self._lazily(lazy, Model.predict_proba, "probability", data, offset, groups)
        if later is not None:
            return later
        probabilities = self._from_scores(self._record.chances, data, offset, groups)
        if probabilities is None:
            raise SpecError(_NO_PROBABILITIES)
        return probabilities

    def summary(self) -> str:
        """Coefficients, metrics and certificate, to read."""
        return summarise(self._current())

    def to_dict(self) -> dict[str, Any]:
        """What `convexlearn solve --json` prints."""
        return as_json(self._current())

    def save(self, path: str | os.PathLike[str]) -> None:
        file.write(self._current(), Path(path))

    def _current(self) -> ModelState:
        """The record with the coefficients as they stand, which a caller may have changed."""
        many = np.ndim(self._record.intercept)
        intercept = np.asarray(self.intercept, float) if many else float(self.intercept)
        if isinstance(latent := self._record.latent, Codes):
            latent = replace(latent, intercept=np.asarray(intercept))
        if self._change is None:
            return replace(self._record, coef=self._coef, intercept=intercept, latent=latent)
        # Only the difference goes the way back, which would cost the whole many digits.
        fitted = self._record
        (coef, level) = self._record.in_own_units()
        moved = self.coef - coef
        intercept = fitted.intercept + (intercept - level) + self._change.constant @ moved
        return replace(
            fitted, coef=fitted.dense_coef() + self._change.matrix @ moved, intercept=intercept
        )

    def _repr_html_(self) -> str:
        from convexlearn.fitted.notebook import model_html
        from convexlearn.html.markup import for_notebook

        return for_notebook(model_html(self._current()))

    def __repr__(self) -> str:
        result = self.result
        return (
            f"<convexlearn.Model: {self.spec.loss.type} loss, {len(self.feature_names):,} "
            f"features, {result.status}, objective {result.objective:.8g}, gap "
            f"{figure(result.gap, '.1e')}>"
        )
