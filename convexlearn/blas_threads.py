"""Holding BLAS to one thread while a fit runs.

BLAS's threads wait for each other by spinning, several times in a call. Where another program has
one of their cores, each wait lasts until the scheduler's next turn, and a fit of many short calls
takes ten times as long. NumPy's and SciPy's libraries also take each other's cores. So `parallel`
shares work among threads that sleep, and BLAS gets its own back only for one long call.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

# A product or a Cholesky factorisation of this many operations is long beside a scheduler's turn.
LONG_CALL = 2e9
# BLAS runs a call of fewer operations than this on one thread anyway.
LEAST_THREADED = 2.5e5


class _Hold:
    """One thread's wish for the hold. The setting binds the process, so one at a time has it."""

    def __init__(self) -> None:
        self.undoing = ExitStack()
        # The libraries that it holds, once it does.
        self.libraries: Any = None


_owner = threading.Lock()
_of_thread = threading.local()
# How many threads BLAS had before the present hold, if there is one.
_allowed_before: int | None = None


@cache
def _loaded(has_scipy: bool) -> Any:
    """Return the BLAS libraries of the process. Importing SciPy's linear algebra may add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _libraries() -> Any:
    return _loaded("scipy.linalg" in sys.modules)


def allowed() -> int:
    """Return how many threads the user allows BLAS, and so a fit."""
    # A user's limit binds them all, whereas some solvers bring a library built with no threads.
    counts = (library.num_threads for library in _libraries().lib_controllers)
    return _allowed_before or max(counts, default=1)


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS to one thread, unless a fit on another thread does so already."""
    if getattr(_of_thread, "hold", None) is not None:
        renew()
        yield
        return
    hold = _Hold()
    with hold.undoing:
        hold.undoing.callback(setattr, _of_thread, "hold", None)
        _of_thread.hold = hold
        renew()
        yield


def renew() -> None:
    """Extend this thread's hold to a library loaded since, or take it over from a finished fit."""
    global _allowed_before
    hold: _Hold | None = getattr(_of_thread, "hold", None)
    if hold is None or hold.libraries is _libraries():
        return
    if hold.libraries is None:
        if not _owner.acquire(blocking=False):
            return
        hold.undoing.callback(_release)
        _allowed_before = allowed()
    hold.libraries = _libraries()
    hold.undoing.enter_context(hold.libraries.limit(limits=1))


def _release() -> None:
    global _allowed_before
    _allowed_before = None
    _owner.release()


def all_threads() -> AbstractContextManager[Any]:
    """Return a context in which BLAS has its threads back, if it is this thread that holds it."""
    hold: _Hold | None = getattr(_of_thread, "hold", None)
    if hold is None or hold.libraries is None:
        return nullcontext()
    context: AbstractContextManager[Any] = hold.libraries.limit(limits=allowed())
    return context
