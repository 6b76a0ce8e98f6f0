"""A process for each library, which is killed when a run passes the cap on time or memory.

Only one process works at a time. The time cap applies to each timed call, not to imports. The
memory cap is on resident memory and is watched from outside: a limit on address space would punish
threads for what they only reserve.
"""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path

from solvers_bench.harness import machine
from solvers_bench.harness.measure import JobTimer
from solvers_bench.harness.runs import Job, Run

POLL_SECONDS = 0.05
UNTIMED_SECONDS = 120.0  # the cap on setting up, on compiling, and on scoring
GRACE_SECONDS = 0.25  # in which an overdue call may end itself


@dataclass(frozen=True)
class Limits:
    """The threads, time and memory that each run may use."""

    threads: int = field(default_factory=machine.cores)
    seconds: float = 60.0
    gigabytes: float = 8.0


class _LibraryProcess:
    def __init__(self, limits: Limits) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(limits, child_end), daemon=True)
        with child_end, machine.children_limited_to(limits.threads):
            self.process.start()

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _serve(limits: Limits, pipe: Connection) -> None:
    """Answer the parent's requests: a job with its data, or None to let go of the data."""
    for stream in (1, 2):  # some solvers print from C, into our table
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's business
    timer = JobTimer(limits.threads, limits.seconds, pipe.send)
    with suppress(EOFError):
        while True:
            if request := pipe.recv():
                pipe.send(timer.measure(*request))
            else:
                timer.forget()
                pipe.send(None)


class Runner:
    """Runs each job in its library's process, which it starts when needed."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._processes: dict[str, _LibraryProcess] = {}

    def run(self, job: Job, data: Path) -> Run:
        """Run a job on the pickled tasks in the file `data`, within the limits."""
        library = job.method.library.distribution
        if library not in self._processes:
            self._processes[library] = _LibraryProcess(self._limits)
        child = self._processes[library]
        try:
            child.pipe.send((job, data))
            run, survives = self._watch(job, child)
        except (EOFError, ConnectionError):
            child.process.join(1)
            run = job.outcome("crashed", f"exit code {child.process.exitcode}")
            survives = False
        if not survives:
            self._processes.pop(library).end()
        return run

    def forget(self) -> None:
        """Have every process let go of its data."""
        for library, child in list(self._processes.items()):
            try:
                child.pipe.send(None)
                child.pipe.recv()
            except (EOFError, ConnectionError):
                self._processes.pop(library).end()

    def close(self) -> None:
        """End every process."""
        while self._processes:
            self._processes.popitem()[1].end()

    def _watch(self, job: Job, child: _LibraryProcess) -> tuple[Run, bool]:
        """Wait for a run, and return it with whether its process is fit for another."""
        deadline = time.monotonic() + UNTIMED_SECONDS
        limits = self._limits
        is_timed = False
        assert child.process.pid is not None
        while True:
            if child.pipe.poll(POLL_SECONDS):
                message = child.pipe.recv()
                if isinstance(message, Run):
                    if message.peak_bytes > limits.gigabytes * 1e9:
                        return replace(job.outcome("memory"), peak_bytes=message.peak_bytes), False
                    return message, message.status != "memory"
                # The stopwatch tells the seconds that a timed call has left, or None after one.
                is_timed = message is not None
                deadline = time.monotonic() + (
                    message + GRACE_SECONDS if is_timed else UNTIMED_SECONDS
                )
                continue
            peak = machine.peak_bytes(child.process.pid)
            if peak > limits.gigabytes * 1e9:
                return replace(job.outcome("memory"), peak_bytes=peak), False
            if time.monotonic() > deadline:
                late = (
                    job.overdue(limits.seconds) if is_timed else job.outcome("timeout", "untimed")
                )
                return replace(late, peak_bytes=peak), False
