"""Runs a job in a fresh process, and kills it when it passes the cap on time or memory.

The time cap applies to each timed stretch, not to imports. The memory cap is on resident memory and
is watched from outside: a limit on address space would punish threads for what they only reserve.
"""

import multiprocessing
import os
import time
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection

from solvers_bench import machine
from solvers_bench.measure import Job, Run, measure

POLL_SECONDS = 0.05
UNTIMED_SECONDS = 120.0  # the cap on setting up, and on scoring


@dataclass(frozen=True)
class Limits:
    threads: int = field(default_factory=machine.cores)
    seconds: float = 60.0
    gigabytes: float = 8.0


def run(job: Job, limits: Limits) -> Run:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(job, limits.threads, sender))
    with receiver:
        with sender, machine.children_limited_to(limits.threads):
            process.start()
        try:
            assert process.pid is not None
            return _watch(job, limits, process.pid, receiver)
        except EOFError:
            process.join(1)
            return job.outcome("crashed", f"exit code {process.exitcode}")
        finally:
            process.kill()
            process.join()


def _work(job: Job, threads: int, sender: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some solvers print from C, into our table
    sender.send(measure(job, threads, clock=sender.send))


def _watch(job: Job, limits: Limits, pid: int, receiver: Connection) -> Run:
    deadline = time.monotonic() + UNTIMED_SECONDS
    while True:
        message = receiver.recv() if receiver.poll(POLL_SECONDS) else None
        peak = message.peak_bytes if isinstance(message, Run) else machine.peak_bytes(pid)
        if peak > limits.gigabytes * 1e9:
            return replace(job.outcome("memory"), peak_bytes=peak)
        if isinstance(message, Run):
            return message
        if time.monotonic() > deadline:
            return replace(job.outcome("timeout"), peak_bytes=peak)
        if message is not None:
            deadline = time.monotonic() + (limits.seconds if message else UNTIMED_SECONDS)
