"""Running a step on every row block, or on any other parts of some work, on threads.

There are as many threads as BLAS is allowed, so OMP_NUM_THREADS and threadpoolctl set their number.
How work is divided depends on its size alone. A thread takes the next part when it is free, so one
that has lost its core to another program holds up no more than the part that it has begun.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from itertools import starmap
from typing import TYPE_CHECKING, Any, TypeVar

from convexlearn import blas_threads

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

_BLOCK_ROWS = 32_768
LEAST_THREADED_ENTRIES = 500_000
_WIDEST_THREADED = 400
# HiGHS's simplex and active-set methods are serial, but by default it starts threads all the same.
HIGHS_THREADS = 1

# Less work than this, in visits to a number in memory, is not worth waking a thread for.
LEAST_SHARED = 1e6
_MOST_THREADS = 256

# The threads of the fit that is running. They start when they are first needed.
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)
# How many of them `each` uses: zero outside any team, and one within a step.
_team_size: ContextVar[int] = ContextVar("team_size", default=0)


def _gains_from_threads(n_rows: int, width: int) -> bool:
    return n_rows * width >= LEAST_THREADED_ENTRIES and width <= min(_WIDEST_THREADED, n_rows // 16)


def row_blocks(n_rows: int, width: int, density: float = 1.0) -> list[slice]:
    """Return the rows in equal blocks, for a design that stores this fraction of its entries.

    They depend on the shape alone, so results do not depend on the threads.
    """
    # Each block yields a width × width matrix, which should stay small beside the block.
    count = max(n_rows // max(_BLOCK_ROWS, int(16 * width / density)), 1)
    if _gains_from_threads(n_rows, width):
        count += count % 2
    ends = [n_rows * k // count for k in range(count + 1)]
    return [slice(ends[k], ends[k + 1]) for k in range(count)]


def threads(n_rows: int, width: int) -> AbstractContextManager[None]:
    """Return a `team`, if a design of this shape gains from one."""
    return team() if _gains_from_threads(n_rows, width) else nullcontext()


@contextmanager
def own_threads() -> Iterator[None]:
    """Hold BLAS to one thread, and have ours at hand for any `team` within."""
    from concurrent.futures import ThreadPoolExecutor

    with blas_threads.one_thread(), ExitStack() as stack:
        if _pool.get() is None:
            pool = stack.enter_context(ThreadPoolExecutor(_MOST_THREADS))
            stack.callback(_pool.reset, _pool.set(pool))
        yield


@contextmanager
def team(wanted: bool = True, count: int | None = None) -> Iterator[None]:
    """Make `each` use threads within this context; by default as many as BLAS is allowed."""
    if not wanted or _team_size.get():
        yield
        return
    with own_threads() if _pool.get() is None else nullcontext():
        token = _team_size.set(count or blas_threads.allowed())
        try:
            yield
        finally:
            _team_size.reset(token)


def undivided(operations: float) -> AbstractContextManager[None]:
    """Return the context for one call to BLAS, which gets its threads if the call is long."""
    is_only_step = _team_size.get() != 1
    return (
        blas_threads.all_threads()
        if operations >= blas_threads.LONG_CALL and is_only_step
        else nullcontext()
    )


@contextmanager
def own_highs_threads() -> Iterator[None]:
    """Run HiGHS with a number of threads that binds no other run.

    The first run on a thread fixes that number, and a later run that asks for another fails.
    """
    import highspy

    highspy.Highs.resetGlobalScheduler(True)
    try:
        yield
    finally:
        highspy.Highs.resetGlobalScheduler(True)


def shares(items: Any, work: float) -> list[Any]:
    """Return an array in consecutive chunks, several if `work` operations are worth threads.

    The chunks do not depend on the threads, and so neither do results.
    """
    if work < LEAST_SHARED:
        wanted = 1
    elif work < 2e7:
        wanted = 2
    else:
        wanted = 8
    count = min(len(items), wanted)
    return [items[len(items) * k // count : len(items) * (k + 1) // count] for k in range(count)]


def each(step: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
    """Return what `map` would, in order, using the threads of any `team`.

    Steps must not touch each other's state.
    """
    count = min(_team_size.get(), len(arguments[0]))
    if count < 2:
        return list(starmap(step, zip(*arguments, strict=True)))
    calls = list(zip(*arguments, strict=True))
    results: list[Any] = [None] * len(calls)
    waiting = iter(range(len(calls)))

    def work() -> None:
        # A step that calls `each` must not wait for threads that are busy with its siblings.
        token = _team_size.set(1)
        try:
            for index in waiting:
                results[index] = step(*calls[index])
        finally:
            _team_size.reset(token)

    pool = _pool.get()
    assert pool is not None
    helpers = [pool.submit(copy_context().run, work) for _ in range(count - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            # One that has not yet got a core is no longer needed.
            if not helper.cancel():
                helper.result()
    return results
