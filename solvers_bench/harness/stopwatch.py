"""Times one call, without the time that numba spends compiling, and ends it when it is overdue.

An alarm ends a call that comes back to Python, which leaves its process fit for the next one. For
a call that does not, the parent process is told of each deadline.
"""

import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Overdue(BaseException):
    """Not an `Exception`, so that no contestant catches it."""


class Lap(NamedTuple):
    seconds: float
    compiling: float


class _OnImport:
    """A finder that finds nothing, and tells when a module is asked for."""

    def __init__(self, name: str, tell: Callable[[], None]) -> None:
        self._name = name
        self._tell = tell

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == self._name:
            self._tell()


class Stopwatch:
    def __init__(self, announce: Callable[[float | None], None]) -> None:
        """`announce` is given the seconds that are left, or None when nothing is being timed."""
        self._announce = announce
        self._running = False
        self._depth = 0
        self._paused_at = self._compiling = self._left = 0.0
        self._follows_numba = False

    def time(self, work: Callable[[], T], allowance: float) -> tuple[T, Lap]:
        previous = signal.signal(signal.SIGALRM, self._ring)
        try:
            self._compiling = 0.0
            self._running = True
            self._arm(allowance)
            start = time.perf_counter()
            done = work()
            return done, Lap(time.perf_counter() - start - self._compiling, self._compiling)
        finally:
            self._running = False
            self._disarm()
            signal.signal(signal.SIGALRM, previous)

    def follow_numba(self) -> None:
        """From when it is imported. Importing it here would add to the memory of a contestant that
        does not need it, and hide the time that one takes who does."""
        if "numba" in sys.modules:
            self._listen()
        else:
            sys.meta_path.insert(0, _OnImport("numba.extending", self._listen))

    def _listen(self) -> None:
        from numba.core import event

        class Pauser(event.Listener):
            on_start = self._pause
            on_end = self._resume

        if not self._follows_numba:
            event.register("numba:compiler_lock", Pauser())
        self._follows_numba = True

    def _ring(self, *_: Any) -> None:
        if self._running:
            raise Overdue

    def _arm(self, seconds: float) -> None:
        self._announce(seconds)
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def _disarm(self) -> float:
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        self._announce(None)
        return left

    def _pause(self, _: Any) -> None:
        self._depth += 1
        if self._depth == 1 and self._running:
            self._paused_at = time.perf_counter()
            self._left = self._disarm()

    def _resume(self, _: Any) -> None:
        self._depth -= 1
        if self._depth == 0 and self._running:
            self._arm(max(self._left, 1e-3))
            self._compiling += time.perf_counter() - self._paused_at
