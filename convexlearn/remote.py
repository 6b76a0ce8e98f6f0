"""Values that stay with the workers, one for each block of rows, and steps on them.

This is all that the core knows of a cluster. The rest is in `distributed`.

`held` and `summed` are plain calls unless an argument is remote. Then the step runs on every block,
with that block's own value in the argument's place. So one piece of code serves rows in memory and
rows on a cluster. Such a step must be deterministic, since it is run again to rebuild a lost block,
and must not write into an array that an earlier step made, since that may be on disk. A block whose
first remote argument is None sits the step out, and its result is None.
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
    """A call to make on every block. An argument that is a `Slot` stands for the block's value."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    # The slot in which its result is kept, or else how the results of two blocks become one.
    into: int | None = None
    add: Callable[[Any, Any], Any] | None = None

    def run(self, values: dict[int, Any]) -> Any:
        """Make the call on one block, whose values are given by slot, and return its result."""
        first = next(a for a in self.arguments if type(a) is Slot)
        arguments = (values[a.number] if type(a) is Slot else a for a in self.arguments)
        result = None if values[first.number] is None else self.function(*arguments)
        if self.into is not None:
            values[self.into] = result
        return result


class Executor(ABC):
    """Runs steps on the blocks, wherever they are. Each block begins with its term in slot 0."""

    def __init__(self) -> None:
        self.slots = count(1)

    @abstractmethod
    def post(self, step: Step) -> None:
        """Queue a step that needs no answer, to travel with the next that does."""

    @abstractmethod
    def forget(self, slot: int) -> None:
        """Queue the emptying of a slot in every block."""

    @abstractmethod
    def ask(self, step: Step) -> Any:
        """Run the queued steps and this one in one round trip, and return its summed result."""


class Remote:
    """A handle on a value that every block has. The values are freed with the handle."""

    def __init__(self, executor: Executor, slot: int) -> None:
        self.executor = executor
        self.slot = slot

    @property
    def remote(self) -> Remote:
        """The handle itself. Any object with this attribute counts as a remote argument."""
        return self

    def update(self, step: Callable[[Any], Any]) -> None:
        """Replace each block's value by what the step makes of it."""
        self.executor.post(Step(step, (Slot(self.slot),), self.slot))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a remote value goes to a step as an argument of its own")

    def __del__(self) -> None:
        self.executor.forget(self.slot)


def added(a: Any, b: Any) -> Any:
    """Return the sum of two numbers, arrays, or tuples of them."""
    if not isinstance(a, tuple):
        return a + b
    return getattr(type(a), "_make", tuple)(map(added, a, b))


def listed(a: list[T], b: list[T]) -> list[T]:
    """Return two blocks' lists joined, as the `add` of a step that collects."""
    return a + b


def _executor_of(arguments: Sequence[Any]) -> Executor | None:
    """Return the executor of the first remote argument, or None if there is none."""
    for argument in arguments:
        if hasattr(argument, "remote"):
            executor: Executor = argument.remote.executor
            return executor
    return None


def _with_slots(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(Slot(a.remote.slot) if hasattr(a, "remote") else a for a in arguments)


def held(step: Callable[..., Any], *arguments: Any) -> Any:
    """Call the step and return its result, which is remote if any argument is."""
    if (executor := _executor_of(arguments)) is None:
        return step(*arguments)
    result = Remote(executor, next(executor.slots))
    executor.post(Step(step, _with_slots(arguments), result.slot))
    return result


def summed(step: Callable[..., T], *arguments: Any, add: Callable[[Any, Any], Any] = added) -> T:
    """Call the step and return its result, added up over the blocks if any argument is remote."""
    if (executor := _executor_of(arguments)) is None:
        return step(*arguments)
    result: T = executor.ask(Step(step, _with_slots(arguments), add=add))
    return result


def each_held(step: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
    """Map `held` over sequences of arguments, in parallel where threads are in use."""
    return parallel.each(partial(held, step), *arguments)


def each_summed(
    step: Callable[..., T], *arguments: Sequence[Any], add: Callable[[Any, Any], Any] = added
) -> list[T]:
    """Map `summed` over sequences of arguments, in parallel where threads are in use."""
    return parallel.each(partial(summed, step, add=add), *arguments)
