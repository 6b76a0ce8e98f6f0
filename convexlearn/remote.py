"""Values that stay with the workers, one for each block of rows, and steps on them.

`held` and `summed` are plain calls unless an argument is remote. Then the step runs on every block,
with that block's own value in the argument's place. So one piece of code serves rows in memory and
rows on a cluster. Such a step must be deterministic, since it is run again to rebuild a lost block,
and must not write into an array that an earlier step made, since that may be on disk.
A block whose first remote argument is None sits the step out, and its result is None.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, NoReturn, TypeVar

from convexlearn import parallel

T = TypeVar("T")


class Slot(NamedTuple):
    """The name of a remote value among those of its block."""

    number: int


class Step(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    # Where its result is kept, or how the results of two blocks become one.
    into: int | None = None
    add: Callable[[Any, Any], Any] | None = None

    def run(self, values: dict[int, Any]) -> Any:
        first = next(a for a in self.arguments if type(a) is Slot)
        given = (values[a.number] if type(a) is Slot else a for a in self.arguments)
        found = None if values[first.number] is None else self.function(*given)
        if self.into is not None:
            values[self.into] = found
        return found


class Executor(ABC):
    """Those who hold the blocks. Each block begins with its term, in slot 0."""

    def __init__(self) -> None:
        self.slots = count(1)

    @abstractmethod
    def post(self, step: Step) -> None:
        """A step that needs no answer, and so travels with the next that does."""

    @abstractmethod
    def forget(self, slot: int) -> None: ...

    @abstractmethod
    def ask(self, step: Step) -> Any:
        """One round trip."""


class Remote:
    def __init__(self, executor: Executor, slot: int) -> None:
        self.executor = executor
        self.slot = slot

    @property
    def remote(self) -> Remote:
        return self

    def update(self, step: Callable[[Any], Any]) -> None:
        self.executor.post(Step(step, (Slot(self.slot),), self.slot))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a remote value goes to a step as an argument of its own")

    def __del__(self) -> None:
        self.executor.forget(self.slot)


def added(a: Any, b: Any) -> Any:
    """Numbers, arrays, or tuples of them."""
    if not isinstance(a, tuple):
        return a + b
    return getattr(type(a), "_make", tuple)(map(added, a, b))


def listed(a: list[T], b: list[T]) -> list[T]:
    return a + b


def _crew_of(arguments: Sequence[Any]) -> Executor | None:
    for argument in arguments:
        if hasattr(argument, "remote"):
            executor: Executor = argument.remote.executor
            return executor
    return None


def _named(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(Slot(a.remote.slot) if hasattr(a, "remote") else a for a in arguments)


def held(step: Callable[..., Any], *arguments: Any) -> Any:
    """The result, left where the rows are."""
    if (executor := _crew_of(arguments)) is None:
        return step(*arguments)
    found = Remote(executor, next(executor.slots))
    executor.post(Step(step, _named(arguments), found.slot))
    return found


def summed(step: Callable[..., T], *arguments: Any, add: Callable[[Any, Any], Any] = added) -> T:
    """The result, added up over the blocks."""
    if (executor := _crew_of(arguments)) is None:
        return step(*arguments)
    found: T = executor.ask(Step(step, _named(arguments), add=add))
    return found


def each_held(step: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
    return parallel.each(partial(held, step), *arguments)


def each_summed(
    step: Callable[..., T], *arguments: Sequence[Any], add: Callable[[Any, Any], Any] = added
) -> list[T]:
    return parallel.each(partial(summed, step, add=add), *arguments)
