"""Parts of a result that are worked out only when somebody reads or saves them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

T = TypeVar("T")

# Waiting keeps a few numbers for each row alive. With more rows, the work is done at once.
MOST_WAITING_ROWS = 50_000


class _Deferred:
    """A value that is worked out once, at its first use. A pickle or a deep copy has the value."""

    def __init__(self, work_out: Callable[[], Any]) -> None:
        self._work_out: Callable[[], Any] | None = work_out
        self._value = None

    def value(self) -> Any:
        if (work_out := self._work_out) is not None:
            # These are the floating-point rules of the fit.
            with np.errstate(all="ignore"):
                self._value = work_out()
            self._work_out = None
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return cast, (Any, self.value())


def deferred(work_out: Callable[[], T]) -> T:
    """Return a stand-in for a value, to be put in a field of a `ReadOnDemand`.

    `work_out` must hold neither the features nor any array that the user could still change.
    """
    return cast(T, _Deferred(work_out))


class ReadOnDemand:
    """A record whose fields may be `deferred`. Reading such a field gives its value."""

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            held = object.__getattribute__(self, name)
            return held.value() if type(held) is _Deferred else held
