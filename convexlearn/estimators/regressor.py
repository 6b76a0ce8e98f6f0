"""A spec with real targets as a scikit-learn regressor."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from convexlearn import api
from convexlearn.estimators.base import ConvexEstimator, with_keys
from convexlearn.estimators.inputs import column_of, targets_of
from convexlearn.fitted.model import Model
from convexlearn.spec.spec import Spec, error_in


class ConvexRegressor(RegressorMixin, ConvexEstimator):
    """A scikit-learn regressor that fits `spec`: a `cl.Spec`, a dict or a path.

    By default that is the squared loss with `l2`. After `fit`, `model_` is the `cl.Model`, and
    `result_` holds its certificate.
    """

    _default_spec: ClassVar = {"loss": "squared", "regularizer": "l2"}

    def _adapt_to_targets(self, spec: Spec, y: Any) -> tuple[Spec, Any]:
        loss = spec.loss
        outputs = spec.outputs
        advice = "Use `cl.ConvexClassifier`, or"
        if spec.structure or outputs.type not in (None, "real", "matrix") or outputs.positive:
            raise error_in(spec, f"These outputs are classes. {advice} `type: real`.", "outputs")
        has_shares = loss.takes_shares or (
            loss.across_classes == "always" and np.shape(y)[1:] > (1,)
        )
        if (loss.classifies or loss.across_classes == "always") and not has_shares:
            message = f"The {loss.type} loss is for classes. {advice} a regression loss."
            raise error_in(spec, message, "loss")
        if not outputs.is_matrix:
            spec = with_keys(spec, "outputs", type="real")
        return spec, y

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return each row's value after the loss's transfer, with a column for each output."""
        return self._call_model(Model.predict, X, offset, None)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return R², as the mean over the outputs. Each of several quantiles is an output.

        Under a loss that compares rows the scores do not estimate y, so it is their concordance.
        """
        check_is_fitted(self)
        if self.model_.spec.loss.compares_rows:
            evaluate = partial(api.evaluate, y=targets_of(y, self), weight=column_of(sample_weight))
            return float(self._call_model(evaluate, X, offset, None).metrics["concordance"])
        predicted = self.predict(X, offset=offset)
        if variants := self.model_.spec.loss.variants():
            y = np.repeat(np.asarray(y).reshape(len(y), -1), len(variants), axis=1)
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if spec := self._valid_spec():
            tags.target_tags.multi_output = not (spec.outputs.task or spec.outputs.is_matrix)
            tags.target_tags.positive_only = bool(spec.loss.target_range()[0] >= 0)
        return tags
