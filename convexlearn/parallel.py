"""Running a step on every row block, on threads where that pays.

BLAS threads a narrow Gram matrix poorly, so for narrow designs the blocks are shared among our own
threads and BLAS is held to one each. The thread count is whatever BLAS was allowed, so
OMP_NUM_THREADS and threadpoolctl govern both.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import starmap
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")

_BLOCK_ROWS = 32_768
LEAST_THREADED_ENTRIES = 500_000
_WIDEST_THREADED = 400
# HiGHS's simplex and active-set methods are serial, but by default it starts threads all the same.
HIGHS_THREADS = 1

_team: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("team", default=None)
# Held by the one solve that has changed the process-wide BLAS setting.
_blas_owner = threading.Lock()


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


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def allowed() -> int:
    """Return how many threads BLAS is allowed at present."""
    return min((library["num_threads"] for library in _blas().info()), default=1)


def threads(n_rows: int, width: int) -> AbstractContextManager[None]:
    """Return a `team`, if a design of this shape gains from one."""
    return team() if _gains_from_threads(n_rows, width) else nullcontext()


@contextmanager
def team(wanted: bool = True, count: int | None = None) -> Iterator[None]:
    """Make `each` use threads within this context; by default as many as are `allowed`."""
    if not wanted or not _blas_owner.acquire(blocking=False):
        yield
        return
    from concurrent.futures import ThreadPoolExecutor

    try:
        count = count or allowed()
        with _blas().limit(limits=1), ThreadPoolExecutor(max(count - 1, 1)) as pool:
            token = _team.set((pool, count))
            try:
                yield
            finally:
                _team.reset(token)
    finally:
        _blas_owner.release()


@cache
def _blas_with_scipy() -> Any:
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, for calls to SciPy's LAPACK between NumPy's products.

    Each library brings its own threads, which would spend their time waiting for each other's
    cores.
    """
    if not _blas_owner.acquire(blocking=False):
        yield
        return
    try:
        with _blas_with_scipy().limit(limits=1):
            yield
    finally:
        _blas_owner.release()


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
    if work < 1e6:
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
    members = _team.get()
    if members is None or len(arguments[0]) < 2:
        return list(starmap(step, zip(*arguments, strict=True)))
    calls = list(zip(*arguments, strict=True))
    pool, count = members
    results: list[Any] = [None] * len(calls)
    waiting = iter(range(len(calls)))

    def work() -> None:
        # A step that calls `each` must not wait for threads that are busy with its siblings.
        token = _team.set(None)
        try:
            for index in waiting:
                results[index] = step(*calls[index])
        finally:
            _team.reset(token)

    helpers = [pool.submit(copy_context().run, work) for _ in range(min(count, len(calls)) - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            helper.result()
    return results
