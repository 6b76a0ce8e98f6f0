"""The fitted model that `solve` and `load` return."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Label, Table
from convexlearn.data.memory import is_lazy
from convexlearn.errors import ConvexLearnWarning, SpecError
from convexlearn.features.factors import Factors
from convexlearn.fitted.uncertainty_methods import UncertaintyMethods
from convexlearn.kernels.base import Kernel
from convexlearn.model.capabilities import AffinePredictor
from convexlearn.model.nuisance import Thresholds
from convexlearn.model.numerals import figure
from convexlearn.model.result import Result
from convexlearn.model.state import ModelState
from convexlearn.spec.kept import unshared
from convexlearn.spec.spec import Spec

if TYPE_CHECKING:
    from convexlearn.distributed.prediction import Output
    from convexlearn.fitted.estimates import Estimates

T = TypeVar("T")
_NO_PROBABILITIES = (
    "This model gives no class probabilities. They need classes, and the loss `softmax`, "
    "`logistic`, their `matching` forms, or `crf` on labels with exact inference. Clusters have "
    "them under `method: exemplars`."
)


class Model(UncertaintyMethods):
    """Coefficients in the columns' own units, with the proof of how good they are.

    A property that belongs to another kind of model, such as `support` without a kernel, is None.
    `data` is anything that `solve` takes. Named columns are matched by name, arrays by position.
    With `lazy`, the default for a model fitted on Dask, a Dask frame or array gives a Dask result.
    """

    def __init__(self, state: ModelState) -> None:
        self._state = state
        self.result: Result = state.result
        coef, intercept = state.predictor.editable(state.is_optimal)
        # None where the predictor holds no such array.
        self._coef = coef
        # A number, or one for each output.
        self.intercept: Any = intercept

    @cached_property
    def spec(self) -> Spec:
        """The spec that was fitted, with any parameters that tuning chose."""
        return unshared(self._state.spec)

    def _current(self) -> ModelState:
        """Return the state with the coefficients as they stand, which a caller may have changed."""
        state = self._state
        is_array = np.ndim(state.intercept) > 0
        intercept = np.asarray(self.intercept, float) if is_array else float(self.intercept)
        predictor = state.predictor.edited(self._coef, intercept, state.is_optimal)
        return replace(state, predictor=predictor)

    def _attribute(self, name: str) -> Any:
        """Return what the predictor has under this name, as the coefficients stand."""
        return self._current().predictor.attribute(name)

    # Features, outputs and coefficients.

    @cached_property
    def feature_names(self) -> list[str]:
        return list(self._state.features.names)

    @property
    def classes(self) -> list[Label] | None:
        """The classes in sorted order, an ordinal target's levels in theirs, or else None."""
        return list(self._state.predictor.classes or ()) or None

    @property
    def outputs(self) -> list[Label] | None:
        """What each column of `coef` is for: a class, target, quantile, task or matrix column."""
        return list(self._state.schema.names) or None

    @property
    def coef(self) -> Any:
        """An array of shape (features,), or (features, outputs).

        It is None with a nonlinear kernel, and for codes, clusters or a transduction. A completed
        matrix that is held as `factors` is formed anew each time.
        """
        return self._attribute("coef") if self._coef is None else self._coef

    @coef.setter
    def coef(self, value: Array) -> None:
        self._require_coef("coef", "`dictionary` or `centres`")
        self._coef = np.asarray(value, float)

    @property
    def factors(self) -> tuple[Array, Array]:
        """U and V with coef = UV', as narrow as its rank."""
        self._require_coef("factors", "`codes` and `dictionary`")
        coef = self._coef
        if coef is None:
            held: Factors = self._attribute("factors")
            return held
        return Factors.of(coef if coef.ndim == 2 else coef[:, None])

    def _require_coef(self, name: str, alternatives: str) -> None:
        """Refuse a name that needs coefficients for the features, if the model has none."""
        predictor = self._state.predictor
        if predictor.expansion is not None:
            raise SpecError(f"A model with a nonlinear kernel has no `{name}`. See `dual_coef`.")
        if not isinstance(predictor, AffinePredictor):
            raise SpecError(f"This model has no `{name}`. See {alternatives}.")

    @property
    def rank(self) -> int | None:
        """The rank of `coef`, under a norm that lowers it."""
        values = self._current().predictor.singular_values()
        return None if values is None else len(values)

    @property
    def structure_weights(self) -> dict[str, Any] | None:
        """By name, a structure's weights on pairs of labels or on rules."""
        return self._attribute("structure_weights")

    @property
    def outlier_weights(self) -> Array | None:
        """Under `relaxed_clipping`, each training row's ρ: one if it is kept, zero if clipped."""
        return self._attribute("outlier_weights")

    @property
    def thresholds(self) -> Array | None:
        """The rising θ of an ordinal model, in which P(y ≤ classes[k]) = σ(θₖ − score)."""
        nuisance = self._state.predictor.nuisance
        return nuisance.values.copy() if isinstance(nuisance, Thresholds) else None

    def baseline_hazard(self) -> dict[str, np.ndarray]:
        """Return a Cox model's baseline, for a score of zero, as columns for a data frame.

        They are any `stratum`, each `time` with an event, the `cumulative_hazard` and `survival`.
        """
        from convexlearn.model.survival import baseline_columns

        return baseline_columns(self._state.predictor)

    # Kernels.

    @property
    def kernel(self) -> Kernel | None:
        """The spec's kernel, with the defaults filled in that depend on the data."""
        expansion = self._state.predictor.expansion
        return self.spec.kernel if expansion is None else expansion.kernel

    @property
    def support(self) -> Indices | None:
        """With a nonlinear kernel, the positions in the data of the rows that the model keeps."""
        return self._attribute("support")

    @property
    def dual_coef(self) -> Any:
        """The coefficients a of those rows, in the score Σ aᵢ·k(x, xᵢ) + b."""
        return self._attribute("dual_coef")

    @property
    def kernel_weights(self) -> Array | None:
        """The weights of a kernel selection, in the order of its kernels or features."""
        return self._attribute("kernel_weights")

    # Codes, clusters and transductions.

    @property
    def rows(self) -> Indices | None:
        """The positions in the data of the rows that `codes` and `labels` are for."""
        return self._attribute("rows")

    @property
    def codes(self) -> Array | None:
        """The training rows' codes, of shape (rows, atoms)."""
        return self._attribute("codes")

    @property
    def dictionary(self) -> Array | None:
        """Atoms of length one, of shape (atoms, features). A transduction's outputs come last."""
        return self._attribute("dictionary")

    @property
    def labels(self) -> np.ndarray | None:
        """The training rows' clusters, or their targets in the completed matrix."""
        return self._attribute("labels")

    @property
    def centres(self) -> Array | None:
        """The centres in the columns' units, of shape (clusters, features). A kernel has none."""
        return self._attribute("centres")

    @property
    def exemplars(self) -> Indices | None:
        """The position in the data of each cluster's exemplar."""
        return self._attribute("exemplars")

    def reconstruct(self, data: Any = None, *, offset: Any = None) -> Array:
        """Return the features of these rows from their codes, or those of the training rows.

        They are in the columns' own units, and have no gaps.
        """
        table = None if data is None else self._open(data)
        features = self._current().reconstruct(table, offset)
        for warning in table.warnings if table else ():
            warnings.warn(warning, ConvexLearnWarning, stacklevel=2)
        return features

    # Predicting.

    def decision_function(
        self, data: Any, *, offset: Any = None, groups: Any = None, lazy: bool | None = None
    ) -> Any:
        """Return the scores x·w + b + offset."""
        if self._is_deferred(data, lazy):
            return self._deferred(Model.decision_function, "score", data, offset, groups)
        return self._from_scores(lambda _, __, scores: scores, data, offset, groups)

    def predict(
        self,
        data: Any,
        *,
        offset: Any = None,
        groups: Any = None,
        lazy: bool | None = None,
        times: Any = None,
    ) -> Any:
        """Return each row's class, or its value after the loss's transfer.

        In a structure it is the row's part of the best output. `groups` then says which rows are
        one example, unless a column does. A Cox model predicts its score, the logarithm of the
        relative hazard, or with `times` a column for each: the probability of outliving it.
        """
        if times is not None:
            from convexlearn.model.survival import checked_times, survival_curves

            at = checked_times(times)

            def curves(state: ModelState, table: Table, scores: Array) -> Array:
                return survival_curves(state.predictor, table, scores, at)

            return self._from_scores(curves, data, offset, groups)
        if self._is_deferred(data, lazy):
            return self._deferred(Model.predict, "prediction", data, offset, groups)
        return self._from_scores(ModelState.decode_predictions, data, offset, groups)

    def predict_proba(
        self, data: Any, *, offset: Any = None, groups: Any = None, lazy: bool | None = None
    ) -> Any:
        """Return a column of probabilities for each of `classes`, or for each label."""
        if self._is_deferred(data, lazy):
            return self._deferred(Model.predict_proba, "probability", data, offset, groups)
        probabilities = self._from_scores(ModelState.decode_probabilities, data, offset, groups)
        if probabilities is None:
            raise SpecError(_NO_PROBABILITIES)
        return probabilities

    def _from_scores(
        self, use: Callable[[ModelState, Table, Array], T], data: Any, offset: Any, groups: Any
    ) -> T:
        """Read and score some rows, return what `use` makes of them, and pass on any warnings."""
        state = self._current()
        table = self._open(data, groups)
        outputs = use(state, table, state.scores(table, offset))
        for warning in table.warnings:
            warnings.warn(warning, ConvexLearnWarning, stacklevel=3)
        return outputs

    def _is_deferred(self, data: Any, lazy: bool | None) -> bool:
        """Return whether the data are a Dask collection that is to be predicted part by part."""
        is_wanted = self._state.spec.solve.on_dask if lazy is None else lazy
        return is_wanted and is_lazy(data) and self._state.predictor.predicts_in_parts

    def _deferred(self, predict: Callable[..., Any], output: Output, *rows: Any) -> Any:
        """Return a Dask collection. The `rows` are the data, the offset and the groups."""
        from convexlearn.distributed.prediction import lazily, prototype

        empty = prototype(self._state, output)
        if empty is None:
            raise SpecError(_NO_PROBABILITIES)
        state = replace(self._current(), duals={}, result=replace(self.result, duals=None))
        # Later changes to the coefficients must not reach a result that is not computed yet.
        snapshot = deepcopy(Model(state))
        return lazily(state, partial(predict, snapshot), empty, output, *rows)

    # Showing and saving.

    def table(self, level: float | None = None) -> Estimates:
        """Return a linear model's terms with their errors, as columns for a data frame.

        There is a row for the intercept, each feature, each reference level and each threshold, and
        that for each `output` if there are several. Every row has its `term`, `column`, `level`,
        `kind` and `estimate`. With errors come `std_error`, `lower` and `upper`, and where a test
        holds its `statistic` and `p_value`. A log or logit link adds `ratio`, `ratio_lower` and
        `ratio_upper`. The result's `notes` say what the errors rest on, or how to get some.

        `level` is that of the intervals: by default that of the spec's `uncertainty`, or else 0.95.

        >>> pandas.DataFrame(model.table(level=0.9))  # doctest: +SKIP
        """
        from convexlearn.fitted.coefficient_table import coefficient_table

        return coefficient_table(self._current(), level)

    def curve(
        self, column: str, *, at: Any = None, points: int = 100, level: float | None = None
    ) -> Estimates:
        """Return what one column adds to the score, with its band, as columns for a data frame.

        A category's levels are measured from its reference. A number is taken `at` some values, or
        at so many `points` across its training range, and measured from its mean effect. There is
        a curve for each level of a category that the column interacts with, as under `by`. With a
        kernel, the curve is the whole score. The figures and `level` are as in `table`.

        >>> pandas.DataFrame(model.curve("age", at=[30, 50, 70]))  # doctest: +SKIP
        """
        from convexlearn.fitted.term_curve import term_curve

        return term_curve(self._current(), column, at, points, level)

    def summary(self, *, duals: bool = False) -> str:
        """Return the coefficients, metrics and certificate, to read.

        `duals` adds the rows that hold the fit, and the unused features nearest to entering it.
        """
        from convexlearn.fitted.summary import summarise

        return summarise(self._current(), duals)

    def to_dict(self) -> dict[str, Any]:
        """Return what `convexlearn solve --json` prints."""
        from convexlearn.fitted.as_json import as_json

        return as_json(self._current())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `load` reads."""
        from convexlearn.fitted import file

        file.write(self._current(), Path(path))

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
