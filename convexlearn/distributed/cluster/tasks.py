"""One Dask task for each partition: submitting them, and gathering their results or errors."""

import sys
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from convexlearn.distributed.cluster.connection import await_futures
from convexlearn.errors import ConvexLearnError
from convexlearn.quiet import ignoring_warnings


class OpaqueTask:
    """A call whose shared arguments Dask does not search for keys, and sends once in a graph."""

    def __init__(self, function: Callable[..., Any], *shared: Any) -> None:
        self._function = function
        self._shared = shared

    def __call__(self, item: Any) -> Any:
        """Return the function's result, or our error, which Dask would log with a traceback."""
        if isinstance(item, ConvexLearnError):
            return item
        try:
            with np.errstate(all="ignore"):
                return self._function(item, *self._shared)
        except ConvexLearnError as error:
            return error.with_traceback(None)


def submit_each(
    client: Any, function: Callable[..., Any], items: list[Any], *shared: Any, name: str = ""
) -> list[Any]:
    """Return a future of `function(item, *shared)` for each item, which may be a future itself."""
    prefix = f"{(name or function.__name__).strip('_')}-{uuid.uuid4().hex}"
    keys = [f"{prefix}-{j}" for j in range(len(items))]
    # Only what is in the graph can be computed again when a worker is lost.
    with ignoring_warnings("Sending large graph"):
        return list(client.map(OpaqueTask(function, *shared), items, key=keys, pure=False))


def gather(client: Any, futures: list[Any]) -> list[Any]:
    """Return the futures' results, or raise the earliest partition's error, as one file would."""
    # A client without Dask has no workers to lose.
    killed_worker = getattr(sys.modules.get("distributed"), "KilledWorker", ())
    if hasattr(client, "run_on_scheduler"):
        await_futures(client, futures)
    try:
        results = list(client.gather(futures))
    except killed_worker:
        raise ConvexLearnError(
            "Several workers died on the same part, most likely for lack of memory. Write smaller "
            "parts, or give each worker more memory, as by fewer `solve.workers`."
        ) from None
    for result in results:
        if isinstance(result, ConvexLearnError):
            raise result
    return results


class SerialClient:
    """A client with no workers. A future is computed here when it is asked for, and not kept."""

    def map(self, function: Callable[..., Any], items: list[Any], **_: Any) -> list[Any]:
        return [_LazyCall(function, item) for item in items]

    def compute(self, delayed: list[Any]) -> list[Any]:
        return [_LazyCall(each.compute) for each in delayed]

    def gather(self, futures: list[Any]) -> list[Any]:
        return [future.result() for future in futures]

    def scheduler_info(self) -> dict[str, Any]:
        return {"workers": {}}


class _LazyCall:
    """The future of a `SerialClient`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function = function
        self._arguments = arguments

    def result(self) -> Any:
        return self._function(*map(_resolved, self._arguments))


def _resolved(value: Any) -> Any:
    """Return a value with its futures computed. Like Dask, this looks inside lists."""
    if type(value) is list:
        return list(map(_resolved, value))
    return value.result() if isinstance(value, _LazyCall) else value
