"""Whether the rows being compiled are one fold's. The spec has then been checked on all the rows,
so a knot, a class or a level that it names and the fold lacks is passed over."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

is_fold: ContextVar[bool] = ContextVar("is_fold", default=False)


@contextmanager
def in_a_fold() -> Iterator[None]:
    token = is_fold.set(True)
    try:
        yield
    finally:
        is_fold.reset(token)
