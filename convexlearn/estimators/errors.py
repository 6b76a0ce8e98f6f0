"""scikit-learn's tools expect a ValueError for bad input, so an estimator's errors are both."""

from collections.abc import Iterator
from contextlib import contextmanager

from convexlearn.errors import DataError, SpecError


class InvalidSpecError(SpecError, ValueError):
    pass


class InvalidDataError(DataError, ValueError):
    pass


@contextmanager
def as_value_errors() -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise InvalidSpecError(str(error), error.key) from None
    except DataError as error:
        raise InvalidDataError(str(error)) from None
