"""What the estimators share: the spec as parameters, fitting, and the rows to predict."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import assert_all_finite, check_is_fitted, validate_data

from convexlearn import api
from convexlearn.arrays import Array
from convexlearn.data import as_table
from convexlearn.errors import DataError, SpecError
from convexlearn.estimators.errors import as_value_errors
from convexlearn.estimators.inputs import column_of, is_frame, rows_of, targets_of
from convexlearn.estimators.parameters import parameters_of, with_parameters
from convexlearn.fitted.model import Model
from convexlearn.model.result import Result
from convexlearn.spec.spec import Spec, SpecLike, as_spec, error_in
from convexlearn.spec.tuning import choices_of


class ConvexEstimator(BaseEstimator):
    """A scikit-learn estimator whose one parameter is a spec."""

    _default_spec: ClassVar[Mapping[str, Any]]
    _takes_targets: ClassVar[bool] = True
    model_: Model

    def __init__(self, spec: SpecLike | None = None) -> None:
        self.spec = spec

    def _spec_or_default(self) -> SpecLike:
        return self._default_spec if self.spec is None else self.spec

    def _valid_spec(self) -> Spec | None:
        """Return the spec, or None if it is wrong, which only `fit` may report."""
        with suppress(SpecError):
            return as_spec(self._spec_or_default())
        return None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return `spec`, and if `deep` each of its values, as in `spec__regularizer__strength`."""
        spec = self._valid_spec() if deep else None
        return super().get_params(deep=False) | (dict(parameters_of(spec)) if spec else {})

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Nested keys put a changed copy in the place of `spec`."""
        nested = {name: params.pop(name) for name in list(params) if name.startswith("spec__")}
        super().set_params(**params)
        if nested:
            with as_value_errors():
                self.spec = with_parameters(self._spec_or_default(), nested)
        return self

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, groups: Any = None
    ) -> Self:
        """Solve the spec on these rows. `offset` and `groups` are those of `cl.solve`."""
        self.__dict__.pop("model_", None)
        with as_value_errors():
            spec = as_spec(self._spec_or_default())
            spec = with_keys(spec, "data", train=None, test=None)
            if spec.outputs.is_unsupervised and self._takes_targets:
                message = "These have no target. Use `cl.ConvexEncoder` or `cl.ConvexClusterer`."
                raise error_in(spec, message, "outputs", "type")
            if spec.structure != "custom":
                y = targets_of(y, self) if self._takes_targets else None
                X = rows_of(X, self)
                validate_data(self, X, skip_check_array=True)
                _check_shape(spec, X)
            self._columns = as_table(X).names if is_frame(X) else None
            spec, y = self._adapt_to_targets(spec, _without_clashing_names(y, self._columns or ()))
            weight, offset, groups = map(column_of, (sample_weight, offset, groups))
            self._solve(spec, X, y, weight=weight, offset=offset, groups=groups)
        return self

    def _solve(self, spec: Spec, X: Any, y: Any, **rows: Any) -> None:
        self.model_ = api.solve(spec, X, y, **rows)

    def _fitted_spec(self) -> Spec:
        return self.model_.spec

    def _adapt_to_targets(self, spec: Spec, y: Any) -> tuple[Spec, Any]:
        """Return the spec with the type of outputs that this estimator and y call for, and y."""
        raise NotImplementedError

    def _call_model(self, method: Callable[..., Any], X: Any, offset: Any, groups: Any) -> Any:
        """Check these rows against those of `fit`, and call a method of the model on them."""
        check_is_fitted(self)
        with as_value_errors():
            if self._fitted_spec().structure != "custom":
                X = rows_of(X, self)
                validate_data(self, X, reset=False, skip_check_array=True)
                if self._columns is not None and (table := as_table(X)).names != self._columns:
                    X = table.renamed(self._columns)
            return method(self.model_, X, offset=column_of(offset), groups=column_of(groups))

    def _by_output(self, values: Array) -> Array:
        """Return scores or coefficients with the estimator's outputs on their last axis."""
        return values

    @property
    def coef_(self) -> Array:
        """The coefficients in the columns' own units, with a row for each output."""
        check_is_fitted(self)
        coef = self.model_.coef
        if coef is None:
            if self.model_.spec.outputs.latent:
                raise AttributeError("This model has no `coef_`. See `model_.dictionary`.")
            raise AttributeError("A nonlinear kernel has no `coef_`. See `model_.dual_coef`.")
        names = self.model_.feature_names
        width = getattr(self, "n_features_in_", 0)
        columns = self._columns or [f"x{j}" for j in range(width)]
        places = {name: j for j, name in enumerate(columns)}
        if names and all(name in places for name in names):
            # Feature selectors take these to be in the order of X.
            by_feature = coef
            coef = np.zeros((width, *coef.shape[1:]))
            coef[[places[name] for name in names]] = by_feature
        return self._by_output(coef).T

    @property
    def intercept_(self) -> Any:
        check_is_fitted(self)
        return self._by_output(np.asarray(self.model_.intercept)[None])[0]

    @property
    def result_(self) -> Result:
        """The status, the certificate, and any tuning."""
        check_is_fitted(self)
        if self.model_ is None:
            raise AttributeError("Only one class has any weight, so nothing was solved.")
        return self.model_.result

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if spec := self._valid_spec():
            tags.input_tags.pairwise = _is_pairwise(spec)
            rules = [getattr(each, "missing", None) for each in (spec.data, *(spec.features or ()))]
            tags.input_tags.allow_nan = any(rule not in (None, "error") for rule in rules)
            tags.input_tags.allow_nan |= bool(spec.outputs.transductive and not spec.data.missing)
        return tags


def _without_clashing_names(y: Any, columns: Collection[str]) -> Any:
    """Return y, without its names if X has a column of the same name.

    `cl.solve` would take that column for y itself, but here all of X is features.
    """
    names = y.columns if is_frame(y) else [getattr(y, "name", None)]
    return np.asarray(y) if any(name in columns for name in names) else y


def _is_pairwise(spec: Spec) -> bool:
    return spec.kernel is not None and spec.kernel.type == "precomputed" and not spec.kernel.columns


def _check_shape(spec: Spec, X: Any) -> None:
    if X.shape[0] == 1 and (spec.tune or choices_of(spec)):
        raise DataError("X has one sample, from which no parameter can be chosen. Give more rows.")
    if _is_pairwise(spec) and X.shape[0] != X.shape[1]:
        assert_all_finite(X, input_name="X")
        raise DataError(f"A precomputed kernel must be square, not of shape {X.shape}.")


def with_keys(spec: Spec, section: str, **values: Any) -> Spec:
    """Return the spec with these keys of one section changed.

    It keeps the spec's file and lines, for messages.
    """
    return spec.model_copy(update={section: getattr(spec, section).model_copy(update=values)})
