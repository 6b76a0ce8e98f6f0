"""A Dask cluster on this machine that admits only the process that started it.

Whoever can reach a scheduler or a worker can run code on it, and loopback is open to every user of
the machine. So each port asks for a certificate that is made for this one cluster, and there are no
HTTP ports, which would ask for none.
"""

import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT
from distributed import Nanny, Scheduler, Security, SpecCluster, Worker
from distributed.system import MEMORY_LIMIT

from convexlearn.errors import ConvexLearnError

# Ctrl-C reaches every process of a terminal, and is for the one that keeps the best model.
# A heartbeat that the cluster's closing cuts short is logged with a traceback.
_PRELOAD = """
import logging, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
logging.getLogger("distributed.worker").addFilter(lambda r: "during heartbeat" not in str(r.msg))
"""


class _SchedulerWithoutHttp(Scheduler):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Serve nothing. Even without a dashboard, Dask would serve its logs and call stacks."""

    async def close(self, *arguments: Any, **options: Any) -> None:
        await super().close(*arguments, **options)
        logging.getLogger("distributed.scheduler").removeHandler(self._deque_handler)


class _WorkerWithoutHttp(Worker):
    def start_http_server(self, *_: Any, **__: Any) -> None:
        """Serve nothing."""


class _SpawnGuard:
    """The changes to this process that a new worker inherits, undone once the last has started.

    Dask sets variables such as OMP_NUM_THREADS in our own environment, and leaves them there.
    Spawning fixes multiprocessing's start method, which the program could then no longer set. And
    a new process imports its parent's script unless that is named as a package's main, so we name
    it so: a script then needs no `if __name__ == "__main__"`.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starting = 0
        self._main_spec: ModuleSpec | None = None
        self._had_start_method = False
        self._added_variables: set[str] = set()

    @contextmanager
    def worker(self, variables: Collection[str]) -> Iterator[None]:
        """Start one worker within this. Dask sets those of the `variables` that have no value."""
        main: Any = sys.modules["__main__"]
        with self._lock:
            if not self._starting:
                self._main_spec = getattr(main, "__spec__", None)
                main.__spec__ = ModuleSpec("__main__", None)
                self._had_start_method = bool(multiprocessing.get_start_method(allow_none=True))
            self._added_variables |= set(variables) - os.environ.keys()
            self._starting += 1
        try:
            yield
        finally:
            with self._lock:
                self._starting -= 1
                if not self._starting:
                    main.__spec__ = self._main_spec
                    if not self._had_start_method:
                        multiprocessing.set_start_method(None, force=True)
                    while self._added_variables:
                        os.environ.pop(self._added_variables.pop(), None)


_spawn_guard = _SpawnGuard()


class _TidyNanny(Nanny):
    """A nanny that leaves this process as it found it."""

    async def instantiate(self) -> Any:
        self.silence_logs = logging.ERROR  # For the worker's process alone.
        with _spawn_guard.worker([*self.pre_spawn_env, "__DASK_PARENT_PID"]):
            return await super().instantiate()


def start(workers: int | None, memory_limit: int | None, folder: Path | None) -> Any:
    """Start a cluster of processes with one thread each, and return it for the caller to close.

    By default there is a worker for each core, they divide the machine's memory, and they spill to
    Dask's temporary folder.
    """
    try:
        security = Security.temporary()
    except ImportError:
        raise ConvexLearnError(
            "A local cluster needs the package cryptography, with which it admits only this "
            "process. Install convexlearn with its extra, `[dask]`."
        ) from None
    count = workers or CPU_COUNT
    private = {"host": "127.0.0.1", "protocol": "tls://", "security": security, "dashboard": False}
    worker_options = {
        "worker_class": _WorkerWithoutHttp,
        "nthreads": 1,
        "memory_limit": memory_limit or MEMORY_LIMIT // count,
        "local_directory": folder and str(folder),
        "preload": [_PRELOAD],
    }
    worker = {"cls": _TidyNanny, "options": private | worker_options}
    try:
        return SpecCluster(
            scheduler={"cls": _SchedulerWithoutHttp, "options": private | {"port": 0}},
            workers=dict.fromkeys(range(count), worker),
            security=security,
        )
    except (RuntimeError, OSError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise ConvexLearnError(
            f"The local cluster did not start ({cause}). A worker may have been killed, as for "
            "lack of memory. Solve again, with fewer `solve.workers` or `solve.engine: memory`."
        ) from None
