"""All the runs of one problem, in a process that a cluster's worker starts.

A worker may have no children of `multiprocessing`, and its other threads would disturb the timing.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from convexlearn.errors import ConvexLearnError
from solvers_bench.harness import machine
from solvers_bench.harness.benchmark_run import JOURNAL, BenchmarkRun, ProblemResult, Settings
from solvers_bench.methods.base import Method
from solvers_bench.problems.base import Problem

# By request, the pipe whose closing ends its process.
_pipes: dict[str, IO[bytes]] = {}


class ProblemRequest(NamedTuple):
    """All that a worker needs to run one problem."""

    # The problem's class and fields go apart, since a problem leaves its data out of its pickle.
    kind: type[Problem]
    fields: dict[str, Any]
    methods: list[Method]
    racing: bool
    settings: Settings
    started: str
    journal: bytes
    # This worker's place among those on its host, and their number.
    place: tuple[int, int]


class ProblemReply(NamedTuple):
    """A problem's runs, with the conditions of the worker that made them."""

    result: ProblemResult
    # The lines that it added.
    journal: bytes
    conditions: dict[str, str]


def run_in_new_process(name: str, request: bytes) -> bytes:
    """Run a pickled `ProblemRequest`, and return a pickled `ProblemReply` or error."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "request").write_bytes(request)
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"TMPDIR": scratch, "PYTHONPATH": os.pathsep.join(paths)}
        # Dask sets it, and it slows whoever allocates much.
        environment.pop("MALLOC_TRIM_THRESHOLD_", None)
        command = [sys.executable, "-c", f"import {__name__} as module; module.main()", scratch]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, env=environment, start_new_session=True
        ) as process:
            assert process.stdin is not None
            _pipes[name] = process.stdin
            status = process.wait()
            _pipes.pop(name, None)
        if (answer := Path(scratch, "answer")).exists():
            return answer.read_bytes()
    return pickle.dumps(ConvexLearnError(f"its process ended with status {status}"))


def end_processes(names: list[str]) -> None:
    """End this worker's processes for the requests that have these names."""
    for pipe in filter(None, map(_pipes.get, names)):
        pipe.close()


def _end_with_the_worker() -> None:
    """Wait until the worker closes our standard input or dies, and then end."""
    os.read(0, 1)
    # The group is this process and the methods that it started.
    os.killpg(os.getpid(), signal.SIGKILL)


def _take_cores(place: int, count: int) -> int:
    """Keep to this worker's part of its host's cores, and return how many that is."""
    cores = machine.cores()
    first = place * cores // count
    n_cores = max(cores // count, 1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[first : first + n_cores])
    return n_cores


def _run_request(request: ProblemRequest, folder: Path) -> ProblemReply:
    conditions = machine.describe()
    place, count = request.place
    is_crowded = count > machine.cores()
    settings = request.settings
    assert settings.cluster is not None
    n_cores = _take_cores(place, count)
    limits = replace(settings.limits, threads=min(settings.cluster.threads or n_cores, n_cores))
    conditions["Threads"] = f"{limits.threads}"
    if is_crowded:
        conditions["Threads"] += ", on cores that workers share"
    (folder / JOURNAL).write_bytes(request.journal)
    with closing(
        BenchmarkRun(replace(settings, limits=limits, out=folder, cluster=None))
    ) as benchmark:
        benchmark.started = request.started
        result = benchmark.run_problem(
            request.kind(**request.fields), request.methods, request.racing
        )
    return ProblemReply(result, (folder / JOURNAL).read_bytes()[len(request.journal) :], conditions)


def main() -> None:
    """Answer the request in the folder that the command line names."""
    threading.Thread(target=_end_with_the_worker, daemon=True).start()
    folder = Path(sys.argv[1])
    try:
        answer: object = _run_request(pickle.loads((folder / "request").read_bytes()), folder)
    except ConvexLearnError as error:
        answer = error
    (folder / "answer").write_bytes(pickle.dumps(answer))
