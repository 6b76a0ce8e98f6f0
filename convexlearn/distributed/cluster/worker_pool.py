"""The workers of a cluster, for work that is handed to each of them by name."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from convexlearn import clock
from convexlearn.errors import ConvexLearnError

POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 60.0
_ANSWER_SECONDS = 2.0


def workers_of(client: Any, gives_up: Callable[[], bool] = lambda: False) -> dict[str, Any]:
    """Return the scheduler's description of each worker, by address.

    This waits for a first worker, and returns none only if the caller `gives_up`.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not gives_up():
        try:
            if client.status != "running":
                raise OSError
            workers = client.sync(client.scheduler.identity)["workers"]
        except OSError:
            raise ConvexLearnError("The Dask scheduler is gone. Start it again.") from None
        if workers:
            return dict(sorted(workers.items()))
        if time.monotonic() > deadline:
            raise ConvexLearnError(
                f"The cluster has had no worker for {_PATIENCE_SECONDS:g} s. Start some."
            )
        time.sleep(POLL_SECONDS)
    return {}


def await_any(futures: Collection[Any]) -> None:
    """Wait until one of the futures is done, or it is time to look at the workers again.

    Dask's own `wait` takes only the default client's futures.
    """
    deadline = time.monotonic() + POLL_SECONDS
    while time.monotonic() < deadline and not any(each.done() for each in futures):
        time.sleep(0.002)


def discount_compiling(client: Any, since: float) -> None:
    """Take off our clock the longest time that any worker has spent compiling.

    `since` is a moment of `time.perf_counter`. A worker that is lost meanwhile is left for the next
    step to notice.
    """
    waited = time.perf_counter() - since
    with suppress(OSError):
        by_worker = client.run(
            clock.paused_within, waited, on_error="ignore", callback_timeout=_ANSWER_SECONDS
        )
        clock.set_back(max(by_worker.values(), default=0.0))
