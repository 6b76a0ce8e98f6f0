"""What running work reports of its progress, and how a long step is given up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Progress:
    """Where a solver stands after an iteration."""

    solver: str
    iteration: int
    # The solver's own estimate, not the certificate's.
    gap: float | None


# Is told of each iteration of a solve.
Listener: TypeAlias = Callable[[Progress], None]
# Is told how many fits of a longer job are done, and how many there are at most.
FitCounter: TypeAlias = Callable[[int, int], None]


class AbandonedError(Exception):
    """A long step was given up, because the time is spent."""


# Set while the step that is running may be given up.
is_spent: ContextVar[Callable[[], bool]] = ContextVar("is_spent", default=lambda: False)


def raise_if_abandoned() -> None:
    """Give up the running step, if it is within `abandoned_once` and its time is over."""
    if is_spent.get()():
        raise AbandonedError


@contextmanager
def abandoned_once(is_over: Callable[[], bool]) -> Iterator[None]:
    """Drop the work within at the first `raise_if_abandoned` at which `is_over` holds."""
    token = is_spent.set(is_over)
    try:
        with suppress(AbandonedError):
            yield
    finally:
        is_spent.reset(token)
