"""X and y under scikit-learn's rules for shapes and names. Their values are left to `data/`."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from convexlearn.errors import DataError


def is_frame(X: Any) -> bool:
    """Return whether X is a data frame, of any library."""
    return hasattr(type(X), "columns")


def rows_of(X: Any, estimator: Any) -> Any:
    """Return a frame as it is, and anything else as a matrix. A list of texts is one column."""
    if is_frame(X):
        return X
    if not sparse.issparse(X) and not isinstance(X, np.ndarray):
        X = _array(X)
    if X.ndim == 1 and X.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in X):
        X = X[:, None]
    if X.dtype.kind == "O":
        for kind in set(map(type, X.flat)):
            if issubclass(kind, Collection) and not issubclass(kind, str | bytes):
                raise TypeError(
                    f"The X argument must be made of strings and numbers, but holds a "
                    f"{kind.__name__}. Give each of its parts a column."
                )
    layouts = ["csr", "csc"]
    return check_array(X, layouts, dtype=None, ensure_all_finite=False, estimator=estimator)


def column_of(values: Any) -> Any:
    """Return values for each row as an array. A frame, a series or a name stays as it is."""
    if values is None or isinstance(values, str) or hasattr(values, "to_numpy"):
        return values
    return values.toarray() if sparse.issparse(values) else np.asarray(values)


def targets_of(y: Any, estimator: Any) -> Any:
    """Return y as `column_of` does, but refuse None and a column's name."""
    if y is None or isinstance(y, str):
        raise DataError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is {y!r}. Give "
            "a value for each row."
        )
    return column_of(y)


def _array(X: Any) -> np.ndarray:
    array = np.asarray(X)
    # Numpy would turn the numbers and NaNs of a mixed list into text.
    return np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
