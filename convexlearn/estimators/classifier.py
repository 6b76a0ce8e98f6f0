"""A spec with classes, labels or structured outputs as a scikit-learn classifier."""

import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, column_or_1d

from convexlearn.arrays import Array
from convexlearn.data import Label, as_columns, as_table, label_text, match_levels
from convexlearn.errors import ConvexLearnWarning, DataError
from convexlearn.estimators.base import ConvexEstimator, with_keys
from convexlearn.fitted.model import Model
from convexlearn.spec.spec import Spec, error_in

# A class of weight zero scores this far below the mean of the others. A softmax gives it less than
# 2⁻⁵⁷, which rounding loses, while tools that average or calibrate scores still get finite numbers.
_ABSENT_MARGIN = 40.0


def _current_spec(estimator: "ConvexClassifier") -> Spec | None:
    """Return the spec that was fitted, or before a fit the one that is given, if it is valid."""
    return estimator._fitted_spec() if hasattr(estimator, "model_") else estimator._valid_spec()


def _has_probabilities(estimator: "ConvexClassifier") -> bool:
    spec = _current_spec(estimator)
    if spec is None:
        return True
    if spec.has_oracle:
        return spec.loss.type == "crf" and _has_row_scores(estimator)
    if spec.loss.across_classes == "always":
        return spec.loss.class_probabilities(np.zeros((1, 2))) is not None
    return spec.loss.log_odds(np.zeros(1)) is not None


def _has_row_scores(estimator: "ConvexClassifier") -> bool:
    spec = _current_spec(estimator)
    return spec is None or spec.structure not in ("parse", "custom")


def _takes_two_classes_only(spec: Spec) -> bool:
    outputs = spec.outputs
    if spec.structure is not None:
        return spec.structure in ("matching", "multilabel")
    keyed = outputs.positive or outputs.task or outputs.is_matrix
    return bool(keyed) or outputs.type in ("binary", "multilabel") or spec.loss.is_structured


def _takes_labels(spec: Spec) -> bool:
    """Return whether y may have a column for each of several labels."""
    outputs = spec.outputs
    if spec.has_oracle:
        return spec.structure == "multilabel"
    is_one_column = outputs.type == "multiclass" or outputs.task or outputs.is_matrix
    return not is_one_column and spec.loss.across_classes != "always"


def _classes_in(y: Any) -> list[Label]:
    """Return the classes in a single column, passing over the rows that have none."""
    table = as_columns(y, "y")
    rows = np.flatnonzero(~table.missing("y"))
    if not len(rows):
        raise DataError("y is missing (NaN) in every row. Give each row its class.")
    return table.take(rows).levels("y").values


def _weighted_classes(y: Any, weight: Any) -> list[Label] | None:
    """Return the classes that have some weight, if some weights are zero and all are valid.

    Otherwise return None. `solve` reports weights that are not valid.
    """
    values = np.asarray(weight)
    if values.dtype.kind not in "biuf" or values.shape != (len(y),):
        return None
    if values.all() or not values.any() or not (np.isfinite(values) & (values >= 0)).all():
        return None
    table = as_columns(y, "y")
    rows = np.flatnonzero(~table.missing("y") & (values > 0))
    return table.take(rows).levels("y").values if len(rows) else None


class ConvexClassifier(ClassifierMixin, ConvexEstimator):
    """A scikit-learn classifier that fits `spec`: a `cl.Spec`, a dict or a path.

    By default that is the logistic loss with `l2`. A loss of one score fits each of more than two
    classes against the rest.

    After `fit`, `model_` is the `cl.Model`, and `result_` holds its certificate.
    """

    _default_spec: ClassVar = {"loss": "logistic", "regularizer": "l2"}

    def _adapt_to_targets(self, spec: Spec, y: Any) -> tuple[Spec, Any]:
        # The classes of y, whatever their weights, where it is one column of plain classes.
        self._classes: list[Label] = []
        if spec.structure == "custom":
            return spec, y
        loss = spec.loss
        outputs = spec.outputs
        values = np.asarray(y)
        is_joint = loss.across_classes == "always"
        if outputs.type == "real" or loss.variants() or not (is_joint or loss.class_codes()):
            message = "This is for real targets. Use `cl.ConvexRegressor`, or a loss for classes."
            raise error_in(spec, message, "outputs" if outputs.type == "real" else "loss")
        if values.dtype.kind == "f" and (values[np.isfinite(values)] % 1).any():
            raise DataError(
                "Unknown label type: continuous. y has fractions, so it holds no classes. Use "
                "`cl.ConvexRegressor`, or write the classes as text."
            )
        self._dtype = values.dtype
        self._n_labels = values.shape[1] if values.ndim == 2 and values.shape[1] > 1 else 0
        if self._n_labels:
            if not _takes_labels(spec):
                raise DataError(
                    f"y has {self._n_labels} columns, but this spec takes one column of classes. "
                    "For labels use `logistic` or `hinge`; for shares, `cl.ConvexRegressor`."
                )
            return with_keys(spec, "outputs", type=outputs.type or "multilabel"), y
        if values.ndim == 2 and not _takes_labels(spec):
            y = column_or_1d(values, warn=True)
        if spec.structure is not None:
            return spec, y
        classes = _classes_in(y)
        self._classes = classes
        if len(classes) == 1:
            raise DataError(f"y has only one class, {classes[0]!r}. Add rows of another.")
        if len(classes) > 2 and _takes_two_classes_only(spec):
            raise DataError(
                f"Only binary classification is supported by this spec, but y has {len(classes)} "
                "classes. Merge them, or use the loss `softmax`."
            )
        if is_joint:
            return spec, y
        if outputs.is_matrix:
            return with_keys(
                spec, "outputs", positive=outputs.positive or label_text(classes[1])
            ), y
        kind = "binary" if len(classes) == 2 else "multiclass"
        return with_keys(spec, "outputs", type=outputs.type or kind), y

    def _solve(self, spec: Spec, X: Any, y: Any, **rows: Any) -> None:
        weighted = _weighted_classes(y, rows["weight"]) if self._classes else None
        if weighted is not None and len(weighted) == 1 and len(y) == X.shape[0]:
            message = f"Only the class {weighted[0]!r} has any weight, so it is always predicted."
            warnings.warn(message, ConvexLearnWarning, stacklevel=3)
            self.model_ = None  # type: ignore[assignment]
            self._unsolved_spec = spec
            self._fitted_classes = weighted
            return
        factors = spec.outputs.class_weight
        if weighted is not None and isinstance(factors, dict):
            names = list(factors)
            is_known = match_levels(names, self._classes) >= 0
            is_absent = is_known & (match_levels(names, weighted) < 0)
            kept = {name: factors[name] for j, name in enumerate(names) if not is_absent[j]}
            spec = with_keys(spec, "outputs", class_weight=kept or None)
        super()._solve(spec, X, y, **rows)
        self._fitted_classes = self.model_.classes or []

    def _fitted_spec(self) -> Spec:
        return self._unsolved_spec if self.model_ is None else self.model_.spec

    @property
    def _lacks_classes(self) -> bool:
        return len(self._fitted_classes) < len(self._classes)

    def _for_all_classes(self, values: Array, absent: Array | float) -> Array:
        """Return columns for all of `classes_`, from those for the classes that were fitted."""
        whole = np.empty((len(values), len(self._classes)))
        whole[:] = absent
        whole[:, match_levels(self._fitted_classes, self._classes)] = values
        return whole

    @property
    def classes_(self) -> np.ndarray:
        """The sorted classes, with any of weight zero; for labels, their columns' positions."""
        check_is_fitted(self)
        if not _has_row_scores(self):
            raise AttributeError("This structure's outputs are not classes.")
        if self._n_labels:
            return np.arange(self._n_labels)
        return np.array(self._classes or self._fitted_classes, self._dtype)

    @property
    def coef_(self) -> Array:
        """The coefficients in the columns' own units: a row for each class, or one for two."""
        check_is_fitted(self)
        if self.model_ is None:
            return self._by_output(np.zeros((self.n_features_in_, 1))).T
        return super().coef_

    @property
    def intercept_(self) -> Any:
        check_is_fitted(self)
        intercept = np.zeros(1) if self.model_ is None else np.asarray(self.model_.intercept)
        return self._by_output(intercept[None], _ABSENT_MARGIN)[0]

    def _by_output(self, values: Array, margin: float = 0.0) -> Array:
        """Return scores or coefficients with the estimator's classes on their last axis.

        Of two classes there is one score, which is positive for the later. A class of weight zero
        has the mean of the others' values, less the margin.
        """
        if self._lacks_classes:
            whole = self._for_all_classes(values, values.mean(axis=1, keepdims=True) - margin)
            return np.diff(whole) if len(self._classes) == 2 else whole
        two_classes = self.model_._state.schema.two_classes
        if two_classes is not None:
            values = values if two_classes.positive else -values
            return values[:, None] if values.ndim == 1 else values
        has_two_scores = len(self.model_.classes or ()) == 2 and values.shape[-1] == 2
        return np.diff(values) if has_two_scores else values

    def _call_model_or_repeat(
        self, constant: Any, method: Any, X: Any, offset: Any, groups: Any
    ) -> Any:
        """Call the model, or where a single class has weight, give each row the constant."""
        check_is_fitted(self)
        if self.model_ is not None:
            return self._call_model(method, X, offset, groups)
        count = self._call_model(lambda _, rows, **__: as_table(rows).n_rows, X, offset, groups)
        return np.repeat(np.array([constant]), count, axis=0)

    def predict(self, X: Any, *, offset: Any = None, groups: Any = None) -> np.ndarray:
        """Return each row's class, or its labels, or its part of the best structured output."""
        check_is_fitted(self)
        only_class = self._fitted_classes[0] if self.model_ is None else None
        predicted = self._call_model_or_repeat(only_class, Model.predict, X, offset, groups)
        return predicted.astype(self._dtype) if _has_row_scores(self) else predicted

    @available_if(_has_row_scores)
    def decision_function(self, X: Any, *, offset: Any = None, groups: Any = None) -> Array:
        """Return a score for each class or label; of two classes, one that favours the later.

        It is measured from the score at which the loss is undecided, which for `cloglog` is not 0.
        """
        scores = self._call_model_or_repeat([0.0], Model.decision_function, X, offset, groups)
        if self.model_ is not None:
            scores = scores - self.model_.spec.loss.threshold
        scores = self._by_output(scores, _ABSENT_MARGIN)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, *, offset: Any = None, groups: Any = None) -> Array:
        """Return a probability for each of `classes_`. A label's is that of its later value."""
        probabilities = self._call_model_or_repeat([1.0], Model.predict_proba, X, offset, groups)
        if self._lacks_classes:
            return self._for_all_classes(probabilities, 0.0)
        two_classes = self.model_._state.schema.two_classes
        return (
            1 - probabilities
            if self._n_labels and two_classes and not two_classes.positive
            else probabilities
        )

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, *, offset: Any = None, groups: Any = None) -> Array:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, offset=offset, groups=groups))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, groups: Any = None
    ) -> float:
        """Return the fraction of rows that are predicted right, in all their labels."""
        predicted = self.predict(X, offset=offset, groups=groups)
        if self._fitted_spec().structure == "custom":
            cost = self.model_.spec.outputs.structure.cost  # type: ignore[union-attr]
            right = [cost(true, guess) == 0 for true, guess in zip(y, predicted, strict=True)]
        elif self._n_labels and np.shape(y) == predicted.shape and not hasattr(y, "toarray"):
            right = (np.asarray(y) == predicted).all(axis=1)
        else:
            return float(accuracy_score(y, predicted, sample_weight=sample_weight))
        return float(np.average(right, weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if spec := self._valid_spec():
            tags.classifier_tags.multi_class = not _takes_two_classes_only(spec)
            tags.classifier_tags.multi_label = tags.target_tags.multi_output = _takes_labels(spec)
        return tags
