"""Runs, as their own process sees them.

Imports, compiling, reading and arranging the data, and scoring are outside the timing. A
contestant's first call on a problem is a warm-up, unless it is long. An accurate run is repeated,
and everybody is given the median. Peak memory is the whole process's during one call, with its
libraries and the data.
"""

import gc
import math
import os
import pickle
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from solvers_bench.contestants.base import Contestant, Fit, Library, UnableError
from solvers_bench.harness import machine
from solvers_bench.harness.runs import Job, Run, Status, excess
from solvers_bench.harness.stopwatch import Overdue, Stopwatch
from solvers_bench.problems.evaluator import objective
from solvers_bench.problems.tasks import Task

# A run is repeated until it has this many repeats or has taken this long, for each pair.
REPEATS = ((3, 3.0), (15, 0.5))
# The same, for a run that is too far behind to be the fastest of its group.
FEW_REPEATS = ((3, 0.3),)
# Beside a call of this many seconds, warming up is lost in the noise.
LONG = 2.0
# What a first call is allowed on top, for the modules that it loads.
WARMING = 0.5


def scores(task: Task, fit: Fit) -> list[float]:
    """The objective, at each point if it is a path."""
    if fit.objective is not None:
        return [fit.objective]
    if not task.path:
        return [objective(task.spec, task.X, task.y, fit.coef, fit.intercept)]
    points = zip(task.path, fit.coef, fit.intercept, strict=True)
    return [objective(task.at(strength), task.X, task.y, w, b) for strength, w, b in points]


def _wants_more(times: Sequence[float], behind: float = math.inf) -> bool:
    rules = FEW_REPEATS if min(times, default=0) > behind else REPEATS
    return any(len(times) < count and sum(times) < seconds for count, seconds in rules)


class Bench:
    """Does one library's jobs, keeping the data from one to the next."""

    def __init__(
        self, threads: int, limit: float, announce: Callable[[float | None], None]
    ) -> None:
        self._threads = threads
        self._limit = limit
        self._watch = Stopwatch(announce)
        self._imported = False
        self._held: tuple[Path, str] | None = None
        self._tasks: list[Task] = []
        self._warm = False

    def measure(self, job: Job, data: Path) -> Run:
        """`data` holds the pickled tasks."""
        warnings.simplefilter("ignore")
        try:
            imported = self._import(job.contestant.library)
        except ImportError as error:
            return job.outcome("missing", str(error))
        try:
            self._load(job, data)
            run = self._time_and_score(job)
        except Overdue:
            run = job.overdue(self._limit)
        except UnableError as error:
            run = job.outcome("unable", str(error))
        except MemoryError:
            run = job.outcome("memory")
        except Exception as error:
            run = job.outcome("failed", f"{type(error).__name__}: {error}")
        return replace(run, import_seconds=imported)

    def forget(self) -> None:
        self._held = None
        self._tasks = []
        self._warm = False
        gc.collect()
        machine.release_memory()

    def _import(self, library: Library) -> float | None:
        if self._imported:
            return None
        start = time.perf_counter()
        for module in library.modules:
            import_module(module)
        seconds = time.perf_counter() - start
        self._imported = True
        if library.compiles:
            self._watch.follow_numba()
        # The modules will never be garbage, and looking through them would slow every collection.
        gc.freeze()
        return seconds

    def _load(self, job: Job, data: Path) -> None:
        contestant = job.contestant
        if self._held == (data, contestant.name):
            return
        self.forget()
        with data.open("rb") as file:
            tasks = [task.arranged(contestant.layout) for task in pickle.load(file)[: job.copies]]
        tasks = [task._replace(threads=self._threads) for task in tasks]
        self._tasks = [task._replace(prepared=contestant.prepare(task)) for task in tasks]
        self._held = data, contestant.name

    def _time_and_score(self, job: Job) -> Run:
        contestant = job.contestant
        allowance = job.allowance(self._limit)
        tasks = [task._replace(tolerance=job.tolerance) for task in self._tasks]

        def work() -> list[Fit | None]:
            return [contestant.call(task) for task in tasks]

        first = None
        compiling = 0.0
        while True:
            machine.forget_peak()
            with warnings.catch_warnings(record=True, action="always") as raised:
                fits, lap = self._watch.time(work, allowance + WARMING * (not self._warm))
            peak = machine.peak_bytes(os.getpid())
            compiling = compiling + lap.compiling
            was_warm = self._warm
            self._warm = True
            first = first if was_warm else sum(lap) / len(tasks)
            if was_warm or lap.seconds > LONG:
                break
            del fits
        if lap.seconds > allowance:
            raise Overdue

        warned = any(_doubts_convergence(each) for each in raised or ())
        run = _judged(job, tasks, fits, warned)
        times = [lap.seconds]
        prediction = None
        if run.status == "ok" and excess(run.objectives, job.best) <= run.target:
            # Having finished once, it is not cut short for an unlucky repeat.
            while _wants_more(times, job.behind * len(tasks)):
                times.append(self._watch.time(work, 2 * self._limit)[1].seconds)
            if predict := fits[0] and fits[0].predict:
                prediction = self._median(lambda: predict(tasks[0].X))
        return replace(
            run,
            samples=tuple(seconds / len(tasks) for seconds in times),
            peak_bytes=peak,
            prediction=prediction,
            first_seconds=first,
            compile_seconds=compiling,
        )

    def _median(self, work: Callable[[], object]) -> float:
        times: list[float] = []
        while _wants_more(times):
            times.append(self._watch.time(work, 2 * self._limit)[1].seconds)
        return statistics.median(times)


def _doubts_convergence(warning: warnings.WarningMessage) -> bool:
    return any(word in warning.category.__name__ for word in ("Convergence", "IterationLimit"))


def _judged(job: Job, tasks: list[Task], found: list[Fit | None], warned: bool) -> Run:
    contestant: Contestant = job.contestant
    fits = [fit._replace(coef=contestant.read(fit.coef)) for fit in found if fit]
    objectives = tuple(v for task, fit in zip(tasks, fits, strict=False) for v in scores(task, fit))
    if not np.isfinite(objectives).all():
        return job.outcome("failed", "the objective is not finite")
    claims = {"warned"} if warned else {fit.claim for fit in fits}
    required = contestant.required_claim
    status: Status = "uncertified" if required and claims != {required} else "ok"
    if status != "ok" and tasks[0].kind == "files":
        objectives = ()  # it may have reached them by breaking a constraint
    return replace(
        job.outcome(status, ", ".join(sorted(claims))),
        objectives=objectives,
        route=fits[0].route if fits else "",
        accuracy=job.problem.accuracy(fits[0].coef) if fits else None,
    )
