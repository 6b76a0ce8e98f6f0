"""Ignoring another library's warnings on one thread.

`warnings.catch_warnings` saves and restores the filters of the whole process. It silences other
threads too, and where two such blocks overlap, the last to end leaves the other's filter for good.
"""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class _OnThisThread:
    """A filter's pattern for messages, which matches only on the thread that made it."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread and bool(re.match(self.pattern, message))


@contextmanager
def ignoring_warnings(pattern: str = "") -> Iterator[None]:
    """Ignore this thread's warnings whose message begins with a regular expression."""
    matcher = _OnThisThread(pattern)
    entry = ("ignore", matcher, Warning, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        # Another thread's `catch_warnings` may have copied the list, with this entry in it.
        matcher.thread = None
        current: Any = warnings.filters
        for each in (filters, current):
            with suppress(ValueError):
                each.remove(entry)
