"""Timing and scoring runs, within the process of their library.

Imports, compiling, reading and arranging the data, and scoring are outside the timing. A method's
first call on a problem is a warm-up, unless it is long. An accurate run is repeated, and its time
is the median. Peak memory is the whole process's during one call, with its libraries and the data.
A peer in R is timed there, and its memory is not measured.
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

from solvers_bench.harness import machine
from solvers_bench.harness.runs import Job, Run, Status, relative_error
from solvers_bench.harness.stopwatch import Overdue, Stopwatch, Timing
from solvers_bench.methods.base import Fit, Library, Method, UnableError
from solvers_bench.problems.evaluator import objective
from solvers_bench.problems.frames import with_first_levels
from solvers_bench.problems.tasks import Task

# A run is repeated until it has this many repeats or has taken this long, for each pair.
REPEATS = ((3, 3.0), (15, 0.5))
# The same, for a run that is too far behind to be the fastest of its group.
FEW_REPEATS = ((3, 0.3),)
# Beside a call of this many seconds, warming up is lost in the noise.
LONG_SECONDS = 2.0
# What a first call is allowed on top, for the modules that it loads.
WARMING_SECONDS = 0.5


def scores(task: Task, fit: Fit) -> list[float]:
    """Return the objective of a fit, at each of its points if it is a path."""
    if fit.objective is not None:
        return [fit.objective]
    if task.kind == "frame" and not task.path:
        fit = fit._replace(coef=with_first_levels(task.X, fit.coef))
    task = task.arranged("one_hot")
    if not task.path:
        return [objective(task.spec, task.X, task.y, fit.coef, fit.intercept, task.weight)]
    points = zip(task.path, fit.coef, fit.intercept, strict=True)
    return [
        objective(task.at(strength), task.X, task.y, w, b, task.weight) for strength, w, b in points
    ]


def _needs_more_repeats(times: Sequence[float], behind: float = math.inf) -> bool:
    """Return whether to time a run again. One slower than `behind` gets few repeats."""
    rules = FEW_REPEATS if min(times, default=0) > behind else REPEATS
    return any(len(times) < count and sum(times) < seconds for count, seconds in rules)


class JobTimer:
    """Runs one library's jobs, keeping the data from one to the next."""

    def __init__(
        self, threads: int, limit: float, announce: Callable[[float | None], None]
    ) -> None:
        self._threads = threads
        self._limit = limit
        self._stopwatch = Stopwatch(announce)
        self._is_imported = False
        self._loaded: tuple[Path, str] | None = None
        self._tasks: list[Task] = []
        self._is_warm = False

    def measure(self, job: Job, data: Path) -> Run:
        """Run a job on the pickled tasks in the file `data`. A failure is a run's status."""
        warnings.simplefilter("ignore")
        try:
            import_seconds = self._import(job.method.library)
        except ImportError as error:
            return job.outcome("missing", str(error))
        try:
            self._load(job, data)
            run = self._time_and_score(job)
        except Overdue:
            run = job.overdue(self._limit)
            if job.method.library.is_in_r:
                # R was ended with the call, and the data went with it.
                self.forget()
        except UnableError as error:
            run = job.outcome("unable", str(error))
        except MemoryError:
            run = job.outcome("memory")
        except Exception as error:
            run = job.outcome("failed", f"{type(error).__name__}: {error}")
        return replace(run, import_seconds=import_seconds)

    def forget(self) -> None:
        """Let go of the data."""
        self._loaded = None
        self._tasks = []
        self._is_warm = False
        gc.collect()
        machine.release_memory()

    def _import(self, library: Library) -> float | None:
        """Import the library, and return the seconds that it took, or None if none is due."""
        if self._is_imported or library.is_in_r:
            return None
        start = time.perf_counter()
        for module in library.modules:
            import_module(module)
        seconds = time.perf_counter() - start
        self._is_imported = True
        if library.compiles:
            self._stopwatch.follow_numba()
        # The modules will never be garbage, and looking through them would slow every collection.
        gc.freeze()
        return seconds

    def _load(self, job: Job, data: Path) -> None:
        """Read the tasks and put them into the method's form, unless they are held already."""
        method = job.method
        if self._loaded == (data, method.name):
            return
        self.forget()
        with data.open("rb") as file:
            tasks = [task.arranged(method.layout) for task in pickle.load(file)[: job.copies]]
        tasks = [task._replace(threads=self._threads) for task in tasks]
        self._tasks = [task._replace(prepared=method.prepare(task)) for task in tasks]
        self._loaded = data, method.name

    def _time_and_score(self, job: Job) -> Run:
        method = job.method
        allowance = job.allowance(self._limit)
        tasks = [task._replace(tolerance=job.tolerance) for task in self._tasks]

        def time_fits(allowed: float) -> tuple[list[Fit | None], Timing]:
            fits, timing = self._stopwatch.time(lambda: list(map(method.call, tasks)), allowed)
            own_times = [fit.seconds for fit in fits if fit and fit.seconds is not None]
            return fits, timing._replace(seconds=sum(own_times)) if own_times else timing

        first_seconds = None
        compiling = 0.0
        while True:
            was_warm = self._is_warm
            allowed = allowance if was_warm else allowance + WARMING_SECONDS
            machine.forget_peak()
            with warnings.catch_warnings(record=True, action="always") as raised:
                fits, timing = time_fits(allowed)
            peak = 0 if method.library.is_in_r else machine.peak_bytes(os.getpid())
            compiling += timing.compiling
            self._is_warm = True
            if not was_warm:
                first_seconds = (timing.seconds + timing.compiling) / len(tasks)
            if was_warm or timing.seconds > LONG_SECONDS:
                break
            del fits
        if timing.seconds > allowance:
            raise Overdue

        warned = any(_doubts_convergence(each) for each in raised or ())
        run = _scored_run(job, tasks, fits, warned)
        times = [timing.seconds]
        prediction = None
        if run.status == "ok" and relative_error(run.objectives, job.best) <= run.target:
            # Having finished once, it is not cut short for an unlucky repeat.
            while _needs_more_repeats(times, job.behind * len(tasks)):
                times.append(time_fits(2 * self._limit)[1].seconds)
            if predict := fits[0] and fits[0].predict:
                prediction = self._median_seconds(lambda: predict(tasks[0].X))
        return replace(
            run,
            samples=tuple(seconds / len(tasks) for seconds in times),
            peak_bytes=peak,
            prediction=prediction,
            first_seconds=first_seconds,
            compile_seconds=compiling,
        )

    def _median_seconds(self, work: Callable[[], object]) -> float:
        times: list[float] = []
        while _needs_more_repeats(times):
            times.append(self._stopwatch.time(work, 2 * self._limit)[1].seconds)
        return statistics.median(times)


def _doubts_convergence(warning: warnings.WarningMessage) -> bool:
    return any(word in warning.category.__name__ for word in ("Convergence", "IterationLimit"))


def _scored_run(job: Job, tasks: list[Task], returned: list[Fit | None], warned: bool) -> Run:
    """Return the run with its objectives and status, but no times yet."""
    method: Method = job.method
    fits = [fit._replace(coef=method.read(fit.coef)) for fit in returned if fit]
    objectives = tuple(v for task, fit in zip(tasks, fits, strict=False) for v in scores(task, fit))
    if not np.isfinite(objectives).all():
        return job.outcome("failed", "the objective is not finite")
    claims = {"warned"} if warned else {fit.claim for fit in fits}
    required = method.required_claim
    status: Status = "uncertified" if required and claims != {required} else "ok"
    if status != "ok" and tasks[0].kind == "files":
        objectives = ()  # it may have reached them by breaking a constraint
    return replace(
        job.outcome(status, ", ".join(sorted(claims))),
        objectives=objectives,
        route=fits[0].route if fits else "",
        accuracy=job.problem.accuracy(fits[0].coef) if fits else None,
    )
