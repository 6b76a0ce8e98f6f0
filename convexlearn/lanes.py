"""The workers of a cluster, for work that is handed to each of them by name."""

import time
from collections.abc import Callable
from typing import Any

from convexlearn.errors import ConvexLearnError

POLL_SECONDS = 0.2
_PATIENCE = 60.0


def workers_of(client: Any, gives_up: Callable[[], bool] = lambda: False) -> dict[str, Any]:
    """By address. It waits for a first one, and has none only if the caller `gives_up`."""
    end = time.monotonic() + _PATIENCE
    while not gives_up():
        try:
            if client.status != "running":
                raise OSError
            found = client.sync(client.scheduler.identity)["workers"]
        except OSError:
            raise ConvexLearnError("The Dask scheduler is gone. Start it again.") from None
        if found:
            return dict(sorted(found.items()))
        if time.monotonic() > end:
            raise ConvexLearnError(
                f"The cluster has had no worker for {_PATIENCE:g} s. Start some."
            )
        time.sleep(POLL_SECONDS)
    return {}
