"""scikit-learn's tools expect a ValueError for bad input, so an estimator's errors are both."""

from collections.abc import Iterator
from contextlib import contextmanager

from convexlearn.errors import DataError, SpecError


class InvalidSpecError(SpecError, ValueError):
    """A `SpecError` from an estimator."""


class InvalidDataError(DataError, ValueError):
    """A `DataError` from an estimator."""


@contextmanager
def as_value_errors() -> Iterator[None]:
    """Raise any error about the spec or the data as one that is also a `ValueError`."""
    try:
        yield
    except SpecError as error:
        raise InvalidSpecError(str(error), error.key) from None
    except DataError as error:
        raise InvalidDataError(str(error)) from None
