"""One run, as its own process sees it.

Imports, data generation, a warm-up on a tiny problem and scoring are outside the timing. Short runs
are repeated, and everybody is given the median. Peak memory is the whole process's, data included.
"""

import os
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np

from solvers_bench import machine
from solvers_bench.contestants import TARGET, Contestant, Task, UnableError
from solvers_bench.evaluator import objective
from solvers_bench.problems import Problem

# A run is repeated until it has this many repeats or has taken this long, for each pair.
REPEATS = ((3, 15.0), (15, 2.0))

T = TypeVar("T")
Status = Literal["ok", "uncertified", "failed", "unable", "timeout", "memory", "crashed"]


@dataclass(frozen=True)
class Job:
    problem: Problem
    contestant: Contestant
    tolerance: float

    def outcome(self, status: Status, detail: str = "") -> "Run":
        problem = self.problem
        names = problem.name, problem.rows, self.contestant.name
        return Run(*names, self.tolerance, status, detail, target=problem.target)


@dataclass(frozen=True)
class Run:
    problem: str
    rows: int
    contestant: str
    tolerance: float
    status: Status
    detail: str = ""  # the contestant's claims, or what went wrong
    samples: tuple[float, ...] = ()  # seconds per data set, one for each repeat
    objectives: tuple[float, ...] = ()  # one for each data set
    peak_bytes: int = 0
    prediction: float | None = None  # seconds to predict the training rows
    target: float = TARGET
    accuracy: float | None = None  # on test data

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)


def measure(job: Job, threads: int, clock: Callable[[bool], None]) -> Run:
    """Do the job, telling `clock` when each timed stretch starts and when the last one ends."""
    warnings.simplefilter("ignore")
    try:
        _warm_up(job, threads)
        return _time_and_score(job, threads, clock)
    except (UnableError, ImportError) as error:
        return job.outcome("unable", str(error))
    except MemoryError:
        return job.outcome("memory")
    except Exception as error:
        return job.outcome("failed", f"{type(error).__name__}: {error}")


def _tasks(problem: Problem, job: Job, threads: int) -> list[Task]:
    data = map(problem.generate, range(problem.copies))
    tasks = [Task(problem.spec, X, y, job.tolerance, threads) for X, y in data]
    return [task._replace(prepared=job.contestant.prepare(task)) for task in tasks]


def _warm_up(job: Job, threads: int) -> None:
    tiny = replace(job.problem, rows=job.problem.few_rows, columns=3, copies=1)
    with suppress(Exception):  # only a failure on the real problem is held against a contestant
        job.contestant.call(*_tasks(tiny, job, threads))


def _repeated(work: Callable[[], T], clock: Callable[[bool], None]) -> tuple[T, list[float]]:
    times: list[float] = []
    while any(len(times) < count and sum(times) < seconds for count, seconds in REPEATS):
        clock(True)
        start = time.perf_counter()
        done = work()
        times.append(time.perf_counter() - start)
    clock(False)
    return done, times


def _time_and_score(job: Job, threads: int, clock: Callable[[bool], None]) -> Run:
    tasks = _tasks(job.problem, job, threads)
    fits, times = _repeated(lambda: [job.contestant.call(task) for task in tasks], clock)
    peak, prediction = machine.peak_bytes(os.getpid()), None
    if predict := fits[0] and fits[0].predict:
        prediction = statistics.median(_repeated(lambda: predict(tasks[0].X), clock)[1])

    fits = [fit and fit._replace(coef=job.contestant.read(fit.coef)) for fit in fits]
    objectives = tuple(
        objective(task.spec, task.X, task.y, fit.coef, fit.intercept)
        for task, fit in zip(tasks, fits, strict=True)
        if fit
    )
    if not np.isfinite(objectives).all():
        return job.outcome("failed", "the objective is not finite")
    claims = {fit.claim for fit in fits if fit}
    required = job.contestant.required_claim
    status: Status = "uncertified" if required and claims != {required} else "ok"
    return replace(
        job.outcome(status, ", ".join(sorted(claims))),
        samples=tuple(seconds / len(tasks) for seconds in times),
        objectives=objectives,
        peak_bytes=peak,
        prediction=prediction,
        accuracy=job.problem.accuracy(fits[0].coef) if fits[0] else None,
    )
