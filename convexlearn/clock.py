"""The clock that time limits run on. It stands still while numba loads or compiles.

So a first run, with nothing in numba's cache, gets as far within its `time_limit` as a later one.
There is one clock for the process, since numba compiles for one thread at a time and the others
wait for it.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class _Pauses:
    """The times at which the clock stood still."""

    def __init__(self, seconds: float = 0.0) -> None:
        self.lock = threading.RLock()
        # The length of all the pauses that have ended, and the start and end of the latest ones.
        self.seconds = seconds
        self.latest: deque[tuple[float, float]] = deque(maxlen=1000)
        # How many `paused` blocks are open, and when the first of them began.
        self.depth = 0
        self.began = 0.0


_pauses = _Pauses()


def now() -> float:
    """Return the time in seconds from an arbitrary origin, without the pauses."""
    with _pauses.lock:
        moment = _pauses.began if _pauses.depth else time.perf_counter()
        return moment - _pauses.seconds


@contextmanager
def paused() -> Iterator[None]:
    """Stop the clock for the length of a block. Blocks may overlap, on any threads."""
    pauses = _pauses
    with pauses.lock:
        if not pauses.depth:
            pauses.began = time.perf_counter()
        pauses.depth += 1
    try:
        yield
    finally:
        with pauses.lock:
            pauses.depth -= 1
            if not pauses.depth:
                ended = time.perf_counter()
                pauses.seconds += ended - pauses.began
                pauses.latest.append((pauses.began, ended))


def paused_within(seconds: float) -> float:
    """Return for how many of the last `seconds` the clock stood still."""
    with _pauses.lock:
        present = time.perf_counter()
        spans = list(_pauses.latest)
        if _pauses.depth:
            spans.append((_pauses.began, present))
    earliest = present - seconds
    return sum(end - max(start, earliest) for start, end in spans if end > earliest)


def set_back(seconds: float) -> None:
    """Take off the clock some time that was spent waiting for another process to compile."""
    with _pauses.lock:
        _pauses.seconds += seconds


def _restart_in_child() -> None:
    """Let the clock run in a forked process, which lacks the threads that may have stopped it."""
    global _pauses
    _pauses = _Pauses(_pauses.seconds)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
