"""Gives each library a process, and kills it when a run passes the cap on time or memory.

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
from solvers_bench.harness.measure import Bench
from solvers_bench.harness.runs import Job, Run

POLL_SECONDS = 0.05
UNTIMED_SECONDS = 120.0  # the cap on setting up, on compiling, and on scoring
GRACE_SECONDS = 0.25  # in which an overdue call may end itself


@dataclass(frozen=True)
class Limits:
    threads: int = field(default_factory=machine.cores)
    seconds: float = 60.0
    gigabytes: float = 8.0


class _Worker:
    def __init__(self, limits: Limits) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(limits, theirs), daemon=True)
        with theirs, machine.children_limited_to(limits.threads):
            self.process.start()

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _serve(limits: Limits, pipe: Connection) -> None:
    for stream in (1, 2):  # some solvers print from C, into our table
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's business
    bench = Bench(limits.threads, limits.seconds, pipe.send)
    with suppress(EOFError):
        while True:
            if order := pipe.recv():
                pipe.send(bench.measure(*order))
            else:
                bench.forget()
                pipe.send(None)


class Runner:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._workers: dict[str, _Worker] = {}

    def run(self, job: Job, data: Path) -> Run:
        library = job.contestant.library.distribution
        if library not in self._workers:
            self._workers[library] = _Worker(self._limits)
        worker = self._workers[library]
        try:
            worker.pipe.send((job, data))
            run, survives = self._watch(job, worker)
        except (EOFError, ConnectionError):
            worker.process.join(1)
            run = job.outcome("crashed", f"exit code {worker.process.exitcode}")
            survives = False
        if not survives:
            self._workers.pop(library).end()
        return run

    def forget(self) -> None:
        """Have every process let go of its data."""
        for library, worker in list(self._workers.items()):
            try:
                worker.pipe.send(None)
                worker.pipe.recv()
            except (EOFError, ConnectionError):
                self._workers.pop(library).end()

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].end()

    def _watch(self, job: Job, worker: _Worker) -> tuple[Run, bool]:
        """The run, and whether the process is fit for another."""
        deadline = time.monotonic() + UNTIMED_SECONDS
        limits = self._limits
        timed = False
        assert worker.process.pid is not None
        while True:
            if worker.pipe.poll(POLL_SECONDS):
                message = worker.pipe.recv()
                if isinstance(message, Run):
                    if message.peak_bytes > limits.gigabytes * 1e9:
                        return replace(job.outcome("memory"), peak_bytes=message.peak_bytes), False
                    return message, message.status != "memory"
                timed = message is not None
                deadline = time.monotonic() + (
                    message + GRACE_SECONDS if timed else UNTIMED_SECONDS
                )
                continue
            peak = machine.peak_bytes(worker.process.pid)
            if peak > limits.gigabytes * 1e9:
                return replace(job.outcome("memory"), peak_bytes=peak), False
            if time.monotonic() > deadline:
                late = job.overdue(limits.seconds) if timed else job.outcome("timeout", "untimed")
                return replace(late, peak_bytes=peak), False
