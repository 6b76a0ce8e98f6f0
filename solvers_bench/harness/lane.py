"""One problem's whole contest, in a process that a cluster's worker starts.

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
from solvers_bench.contestants.base import Contestant
from solvers_bench.harness import machine
from solvers_bench.harness.benchmark_run import JOURNAL, Contest, Settings, Sitting
from solvers_bench.problems.base import Problem

# By order, the pipe whose closing ends its process.
_lifelines: dict[str, IO[bytes]] = {}


class Order(NamedTuple):
    # Apart, since a problem leaves its data out of its pickle.
    kind: type[Problem]
    fields: dict[str, Any]
    entrants: list[Contestant]
    racing: bool
    settings: Settings
    started: str
    journal: bytes
    # This worker's place among those on its host, and their number.
    place: tuple[int, int]


class Answer(NamedTuple):
    contest: Contest
    # The lines that it added.
    journal: bytes
    conditions: dict[str, str]


def carry_out(name: str, order: bytes) -> bytes:
    """On a worker: from a pickled `Order` to a pickled `Answer` or error."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "order").write_bytes(order)
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"TMPDIR": scratch, "PYTHONPATH": os.pathsep.join(paths)}
        # Dask sets it, and it slows whoever allocates much.
        environment.pop("MALLOC_TRIM_THRESHOLD_", None)
        command = [sys.executable, "-c", f"import {__name__} as lane; lane.main()", scratch]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, env=environment, start_new_session=True
        ) as process:
            assert process.stdin is not None
            _lifelines[name] = process.stdin
            status = process.wait()
            _lifelines.pop(name, None)
        if (answer := Path(scratch, "answer")).exists():
            return answer.read_bytes()
    return pickle.dumps(ConvexLearnError(f"its process ended with status {status}"))


def call_off(names: list[str]) -> None:
    for lifeline in filter(None, map(_lifelines.get, names)):
        lifeline.close()


def _end_with_the_worker() -> None:
    os.read(0, 1)
    # The group is this process and the contestants that it started.
    os.killpg(os.getpid(), signal.SIGKILL)


def _take_cores(place: int, count: int) -> int:
    """Workers on one host divide its cores."""
    cores = machine.cores()
    first = place * cores // count
    share = max(cores // count, 1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[first : first + share])
    return share


def _answer(order: Order, folder: Path) -> Answer:
    conditions = machine.describe()
    (place, count) = order.place
    crowded = count > machine.cores()
    settings = order.settings
    assert settings.cluster is not None
    share = _take_cores(place, count)
    limits = replace(settings.limits, threads=min(settings.cluster.threads or share, share))
    conditions["Threads"] = f"{limits.threads}{', on cores that workers share' * crowded}"
    (folder / JOURNAL).write_bytes(order.journal)
    with closing(Sitting(replace(settings, limits=limits, out=folder, cluster=None))) as sitting:
        sitting.started = order.started
        contest = sitting.contest(order.kind(**order.fields), order.entrants, order.racing)
    return Answer(contest, (folder / JOURNAL).read_bytes()[len(order.journal) :], conditions)


def main() -> None:
    threading.Thread(target=_end_with_the_worker, daemon=True).start()
    folder = Path(sys.argv[1])
    try:
        answer: object = _answer(pickle.loads((folder / "order").read_bytes()), folder)
    except ConvexLearnError as error:
        answer = error
    (folder / "answer").write_bytes(pickle.dumps(answer))
