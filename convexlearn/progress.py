"""What a running solver says of itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    solver: str
    iteration: int
    # The solver's own estimate, not the certificate's.
    gap: float | None


class AbandonedError(Exception):
    """A long step was given up, because the time is spent."""


# Set while the step that is running may be given up.
is_spent: ContextVar[Callable[[], bool]] = ContextVar("is_spent", default=lambda: False)


def raise_if_abandoned() -> None:
    if is_spent.get()():
        raise AbandonedError


@contextmanager
def abandoned_once(is_over: Callable[[], bool]) -> Iterator[None]:
    """Drop the work within at the first checkpoint at which `is_over` holds."""
    token = is_spent.set(is_over)
    try:
        with suppress(AbandonedError):
            yield
    finally:
        is_spent.reset(token)


def bar(done: int, total: int) -> str:
    """How far cross-validation is."""
    filled = 20 * done // max(total, 1)
    return f"tuning [{'#' * filled}{'-' * (20 - filled)}] {done:,} of at most {total:,} fits"
