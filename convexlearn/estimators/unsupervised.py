"""A spec with no target as a scikit-learn transformer or clusterer."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from convexlearn.estimators.base import ConvexEstimator
from convexlearn.fitted.model import Model
from convexlearn.spec.spec import Spec, error_in


class _Unsupervised(ConvexEstimator):
    _takes_targets = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **rows: Any) -> Self:
        """Solve the spec on these rows. `y` is ignored, as pipelines expect."""
        return super().fit(X, None, sample_weight, **rows)

    def _adapt_to_targets(self, spec: Spec, y: Any) -> tuple[Spec, Any]:
        kind = self._default_spec["outputs"]["type"]
        if spec.outputs.type != kind:
            raise error_in(spec, f"This estimator takes `type: {kind}`.", "outputs", "type")
        return spec, None


class ConvexEncoder(TransformerMixin, _Unsupervised):
    """A scikit-learn transformer that fits `spec`, whose outputs are codes.

    By default that is the squared loss with `trace`.
    """

    _default_spec: ClassVar = {"loss": "squared", "outputs": {"type": "codes"}}

    def transform(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Return each row's codes."""
        return self._call_model(Model.predict, X, offset, None)

    @property
    def components_(self) -> Any:
        check_is_fitted(self)
        return self.model_.dictionary

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.model_.outputs, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if spec := self._valid_spec():
            tags.input_tags.allow_nan = spec.data.missing != "error"
        return tags


class ConvexClusterer(ClusterMixin, _Unsupervised):
    """A scikit-learn clusterer that fits `spec`; by default k-means with two clusters."""

    _default_spec: ClassVar = {"loss": "squared", "outputs": {"type": "clusters", "count": 2}}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **rows: Any) -> Self:
        """Find the clusters. `labels_` also has the rows that took no part, as at weight zero."""
        super().fit(X, y, sample_weight, **rows)
        self.labels_ = self.predict(X)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's cluster."""
        return self._call_model(Model.predict, X, None, None)

    @property
    def cluster_centers_(self) -> Any:
        check_is_fitted(self)
        return self.model_.centres
