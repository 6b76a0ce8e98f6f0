"""The Dask cluster that a spec asks for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from convexlearn.errors import ConvexLearnError

_CONNECT_SECONDS = 10
_client: ContextVar[Any] = ContextVar("client", default=None)


@contextmanager
def connected(solve: Any) -> Iterator[Any]:
    """A client of the scheduler that `solve` names, or of a local cluster that ends with it."""
    if (client := _client.get()) is not None:
        yield client
        return
    try:
        from distributed import Client, LocalCluster
    except ImportError:
        raise ConvexLearnError(
            "`engine: dask` needs Dask. Install convexlearn with its extra, `[dask]`."
        ) from None
    with ExitStack() as stack:
        where = solve.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=solve.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
            )
        )
        try:
            client = Client(where, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError):
            raise ConvexLearnError(
                f"solve.scheduler: no scheduler answers at {where!r:.80}. Check the address."
            ) from None
        stack.callback(_client.reset, _client.set(stack.enter_context(client)))
        yield client
