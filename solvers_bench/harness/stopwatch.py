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


def timed(work: Callable[[], T], turns: int = 1) -> tuple[float, T]:
    """Return the fastest plain wall time of so many calls, and the last call's result."""
    times = []
    for _ in range(turns):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


class Overdue(BaseException):
    """Ends a call that is out of time. It is no `Exception`, so that no method catches it."""


class Timing(NamedTuple):
    """The seconds that a call took without compiling, and those that numba spent compiling."""

    seconds: float
    compiling: float


class _OnImport:
    """A finder that finds nothing, and tells when a module is asked for."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name = name
        self._callback = callback

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == self._name:
            self._callback()


class Stopwatch:
    """Times calls, and raises `Overdue` in one that passes its allowance."""

    def __init__(self, announce: Callable[[float | None], None]) -> None:
        """Take a function to tell the seconds that are left, or None while nothing is timed."""
        self._announce = announce
        self._running = False
        self._depth = 0
        self._paused_at = 0.0
        self._compiling = 0.0
        self._seconds_left = 0.0
        self._follows_numba = False

    def time(self, work: Callable[[], T], allowance: float) -> tuple[T, Timing]:
        """Return the result of a call and its timing."""
        previous = signal.signal(signal.SIGALRM, self._on_alarm)
        try:
            self._compiling = 0.0
            self._running = True
            self._arm(allowance)
            start = time.perf_counter()
            result = work()
            return result, Timing(time.perf_counter() - start - self._compiling, self._compiling)
        finally:
            self._running = False
            self._disarm()
            signal.signal(signal.SIGALRM, previous)

    def follow_numba(self) -> None:
        """Pause whenever numba compiles, from the moment that it is imported.

        Importing it here would add to the memory of a method that does not need it, and hide the
        time that it takes one that does.
        """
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

    def _on_alarm(self, *_: Any) -> None:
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
            self._seconds_left = self._disarm()

    def _resume(self, _: Any) -> None:
        self._depth -= 1
        if self._depth == 0 and self._running:
            self._arm(max(self._seconds_left, 1e-3))
            self._compiling += time.perf_counter() - self._paused_at
