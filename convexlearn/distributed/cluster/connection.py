"""The Dask cluster that a spec asks for."""

import logging
import os
import signal
import sys
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from convexlearn.errors import ConvexLearnError

_CONNECT_SECONDS = 10
_POLL_SECONDS = 5.0
_IDLE_SECONDS = 60.0
_current: ContextVar["Connection | None"] = ContextVar("connection", default=None)


class Connection:
    """A client of the scheduler that `solve` names, or of a local cluster.

    It lasts until it is closed, or nothing refers to it any more. If it `may_borrow`, as for data
    that Dask holds already, the user's own client serves where `solve` names no other, and is left
    open.
    """

    def __init__(self, solve: Any, may_borrow: bool = False) -> None:
        try:
            from distributed import Client, default_client
        except ImportError:
            raise ConvexLearnError(
                "`engine: dask` needs Dask. Install convexlearn with its extra, `[dask]`."
            ) from None
        self.client: Any = None
        if may_borrow and solve.scheduler is None and solve.workers is None:
            with suppress(ValueError):
                self.client = default_client()
        with ExitStack() as stack:
            if self.client is None:
                where = solve.scheduler or stack.enter_context(local_cluster(solve.workers))
                try:
                    self.client = Client(where, timeout=_CONNECT_SECONDS, set_as_default=False)
                except (OSError, ValueError, TypeError):
                    raise ConvexLearnError(
                        f"solve.scheduler: no scheduler answers at {where!r:.80}. Check the "
                        "address."
                    ) from None
                stack.callback(_close_client, self.client)
            _await_a_worker(self.client)
            self.close = weakref.finalize(self, _close, stack.pop_all(), os.getpid())


def connection(solve: Any, may_borrow: bool = False) -> Connection:
    """Return the connection of the enclosing `connected` block, or else a new one."""
    return _current.get() or Connection(solve, may_borrow)


@contextmanager
def connected(solve: Any) -> Iterator[Any]:
    """Provide a client for the length of the block. Nested blocks share it."""
    if (outer := _current.get()) is not None:
        yield outer.client
        return
    opened = Connection(solve)
    token = _current.set(opened)
    try:
        yield opened.client
    finally:
        _current.reset(token)
        opened.close()


def await_futures(client: Any, futures: list[Any]) -> None:
    """Wait until the futures are done, and raise if no worker runs for a minute.

    Dask pauses a worker whose memory is nearly full, and would wait for it without end.
    """
    idle = 0.0
    waiting = list(futures)
    while waiting:
        try:
            # Unlike Dask's `wait`, this needs no default client.
            if not waiting[-1].done():
                waiting[-1].exception(timeout=_POLL_SECONDS)
            waiting.pop()
        except CancelledError:
            return
        except TimeoutError:
            is_running = client.run_on_scheduler(
                lambda dask_scheduler: bool(dask_scheduler.running)
            )
            idle = 0.0 if is_running else idle + _POLL_SECONDS
            if idle >= _IDLE_SECONDS:
                raise ConvexLearnError(
                    f"No worker has run for {_IDLE_SECONDS:g} seconds: they are gone, or Dask has "
                    "paused them for lack of memory. Restart them with more, or use smaller parts."
                ) from None


def _await_a_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
    except TimeoutError:
        raise ConvexLearnError(
            "solve.scheduler: the scheduler has had no worker for a minute. Start some."
        ) from None


def _close_client(client: Any) -> None:
    """Close a client quietly. If its scheduler has gone, it would log a traceback."""
    with _hushed(logging.CRITICAL):
        client.close()


def _close(stack: ExitStack, owner: int) -> None:
    """Close what a connection opened, if this is the process that opened it.

    The garbage collector may call this within Dask's own loop, which cannot wait for itself.
    """
    import asyncio

    # A forked child has neither that loop nor any right to close its parent's cluster.
    if os.getpid() != owner:
        return
    if threading.current_thread() is not threading.main_thread():
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            return threading.Thread(target=stack.close).start()
    stack.close()


def _replace_offload_thread() -> None:
    """Give a forked child its own pool for the thread on which Dask packs large messages.

    It would wait for the parent's without end.
    """
    utilities: Any = sys.modules.get("distributed.utils")
    if utilities is not None:
        utilities._offload_executor = ThreadPoolExecutor(1, thread_name_prefix="Dask-Offload")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_offload_thread)


@contextmanager
def _hushed(least: int = logging.ERROR) -> Iterator[None]:
    """Hide Dask's log records below this level for the length of the block.

    Dask's `silence_logs` puts back the level that it found, which is wrong once clusters overlap. A
    filter for each can be removed in any order.
    """

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno >= least

    with ExitStack() as stack:
        for handler in logging.getLogger("distributed").handlers:
            handler.addFilter(is_shown)
            stack.callback(handler.removeFilter, is_shown)
        yield


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the end of the block.

    Dask cannot close a cluster that is half started. The threads and processes that begin in the
    block never get the signal.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if sys.platform == "win32" or not is_main or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    from multiprocessing import resource_tracker

    # Its start would unblock the signal.
    resource_tracker.ensure_running()
    caught: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
    if caught:
        signal.raise_signal(signal.SIGINT)


@contextmanager
def local_cluster(
    workers: int | None, memory_limit: int | None = None, folder: Path | None = None
) -> Iterator[Any]:
    """Run a cluster on this machine for the length of the block.

    Only a client that has its `security` is admitted.
    """
    from convexlearn.distributed.cluster import local

    with _hushed(), ExitStack() as stack:
        # A failure to start is raised as an error of ours, and needs no traceback in the log.
        with _hushed(logging.CRITICAL), _uninterrupted():
            cluster = stack.enter_context(local.start(workers, memory_limit, folder))
        yield cluster
