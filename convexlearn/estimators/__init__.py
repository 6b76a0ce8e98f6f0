"""Any spec as a scikit-learn estimator."""

try:
    from sklearn.utils.validation import validate_data as _since_1_6  # noqa: F401
except ImportError as error:
    raise ImportError(
        "cl.ConvexRegressor and cl.ConvexClassifier need scikit-learn 1.6 or later. Install it "
        "with `pip install 'scikit-learn>=1.6'`, or fit with `cl.solve`, which does not need it.",
        name="sklearn",
    ) from error

from convexlearn.estimators.classifier import ConvexClassifier
from convexlearn.estimators.regressor import ConvexRegressor
from convexlearn.estimators.unsupervised import ConvexClusterer, ConvexEncoder

__all__ = ["ConvexClassifier", "ConvexClusterer", "ConvexEncoder", "ConvexRegressor"]
