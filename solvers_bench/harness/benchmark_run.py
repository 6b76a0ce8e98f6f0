"""One run of the benchmark command: its settings, processes and journal."""

import hashlib
import pickle
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convexlearn.errors import ConvexLearnError
from solvers_bench.harness import machine
from solvers_bench.harness.journal import Journal
from solvers_bench.harness.repeat_timings import repeat_timings
from solvers_bench.harness.runner import Limits, Runner
from solvers_bench.harness.runs import Job, Run
from solvers_bench.harness.sweep import sweep
from solvers_bench.methods.base import Method
from solvers_bench.problems.base import Problem
from solvers_bench.problems.datasets import MissingDataError
from solvers_bench.problems.tasks import Task, pose

# Of a problem's many data sets, peers fit only this many.
PEER_COPIES = 50
JOURNAL = "journal.jsonl"


class UnknownNameError(ConvexLearnError):
    """A problem or method was asked for that the suite does not have."""


def check_names(names: Sequence[str], known: Collection[str]) -> None:
    """Raise if any of these names is not a known one."""
    for name in names:
        if name not in known:
            raise UnknownNameError(f"this suite has no {name!r}; it has {', '.join(known)}")


def _aliases(method: Method) -> list[str]:
    """Return the words that choose a method: its name, its library's family and its groups."""
    aliases = [method.name, method.name.partition("-")[0], method.group]
    if method.group in ("auto", "routes"):
        aliases.append("ours")
    return [*aliases, "all"]


def _ignore_progress(run: Run) -> None:
    """Do nothing. This is no lambda, since settings are pickled for the workers."""


class Cluster(NamedTuple):
    """The address of a Dask scheduler, or else how many workers to start here."""

    scheduler: str | None
    workers: int | None
    # For each run; by default a worker's share of its host's cores.
    threads: int | None = None


@dataclass(frozen=True)
class Settings:
    """The options of the command."""

    limits: Limits = field(default_factory=Limits)
    only: Sequence[str] = ()
    contestants: Sequence[str] = ()
    rows: int | None = None
    progress: Callable[[Run], None] = _ignore_progress
    # The folder of the data sets that cannot be distributed with the project.
    data: Path | None = None
    # The folder of the journal, the report and the plots.
    out: Path | None = None
    # Methods whose runs in the journal are made again.
    redo: Sequence[str] = ()
    # How many times slower than the best of its group a run may get before it is stopped.
    race: float | None = 2.0
    cluster: Cluster | None = None

    def problems(self, listed: Sequence[Problem]) -> list[Problem]:
        """Return the problems that were asked for, with the rows and data folder that were."""
        check_names(self.only, dict.fromkeys(problem.name for problem in listed))
        return [
            replace(problem, rows=self.rows or problem.rows, folder=self.data)
            for problem in listed
            if not self.only or problem.name in self.only
        ]

    def chosen_methods(self, listed: Sequence[Method]) -> list[Method]:
        """Return the methods that were asked for. A word that is a method's name means only it."""
        names = [method.name for method in listed]
        aliases = [alias for method in listed for alias in _aliases(method)]
        check_names([*self.contestants, *self.redo], dict.fromkeys(names + aliases))
        if not self.contestants:
            return list(listed)

        def means(word: str, method: Method) -> bool:
            return word == method.name if word in names else word in _aliases(method)

        return [method for method in listed if any(means(w, method) for w in self.contestants)]


class ProblemResult(NamedTuple):
    """A problem, and every run that was made for it."""

    problem: Problem
    runs: list[Run]
    size: str = ""
    data_bytes: int = 0
    skipped_because: str = ""  # why there are no runs


class BenchmarkRun:
    """Runs methods on problems, reusing the runs that its journal has."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.started = datetime.now().astimezone().isoformat(timespec="milliseconds")
        self.journal = Journal(settings.out and settings.out / JOURNAL)
        # By problem that ran on a cluster, the conditions there.
        self.worker_conditions: dict[str, dict[str, str]] = {}
        self._runner = Runner(settings.limits)
        self._machine = machine.describe()

    def close(self) -> None:
        """End the processes. Any later run starts a fresh one."""
        self._runner.close()

    def run_problems(
        self, problems: Sequence[Problem], methods: Sequence[Method], racing: bool = False
    ) -> list[ProblemResult]:
        """Return the result of `run_problem` for each problem."""
        return [self.run_problem(problem, methods, racing) for problem in problems]

    def run_problem(
        self,
        problem: Problem,
        methods: Sequence[Method],
        racing: bool = False,
        retiming: bool = True,
    ) -> ProblemResult:
        """Sweep the tolerance of each method that takes the problem.

        When `racing`, slow runs are stopped early, and if `retiming` the fastest are timed again.
        """
        try:
            tasks = [pose(problem, seed) for seed in range(problem.copies)]
        except MissingDataError as error:
            return ProblemResult(problem, [], skipped_because=str(error))
        methods = [each for each in methods if each.takes(tasks[0])]
        if not methods:
            return ProblemResult(
                problem, [], tasks[0].size(), skipped_because="no chosen contestant takes it"
            )
        identity = _fingerprint(tasks), problem.name, problem.target
        keys = {each.name: self._key(identity, each) for each in methods}
        for each in methods:
            if set(self.settings.redo) & set(_aliases(each)):
                self.journal.strike(keys[each.name])
        jobs = [
            Job(problem, each, problem.target, copies=None if each.group == "auto" else PEER_COPIES)
            for each in methods
        ]
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, "tasks")

            def execute(job: Job) -> Run:
                if not data.exists():
                    with data.open("wb") as file:
                        pickle.dump(tasks, file, pickle.HIGHEST_PROTOCOL)
                return self._record(keys[job.method.name], self._run(job, data))

            done = self.journal.runs(keys.values())
            swept = [run for run in done if not run.heat]
            runs = sweep(jobs, execute, swept, self.settings.race if racing else None)
            if racing and retiming:
                runs += repeat_timings(jobs, execute, runs, done)
            self._runner.forget()
        return ProblemResult(
            problem, runs, tasks[0].size(), sum(a.nbytes for a in tasks[0].arrays())
        )

    def once(self, name: str, make: Callable[[], Run]) -> Run:
        """Return a run of ours that is no part of a sweep, from the journal if it is there."""
        key = self._key(name, None)
        if {"all", "ours", "auto"} & set(self.settings.redo):
            self.journal.strike(key)
        return next(iter(self.journal.runs([key])), None) or self._record(key, make())

    def _run(self, job: Job, data: Path) -> Run:
        library = job.method.library.distribution
        if machine.version(library) is None:
            return job.outcome("missing", f"{library} is not installed")
        return self._runner.run(job, data)

    def _record(self, key: str, run: Run) -> Run:
        run = replace(run, sitting=self.started)
        if run.status != "missing":
            self.journal.add(key, run)
        self.settings.progress(run)
        return run

    def _key(self, problem: object, method: Method | None) -> str:
        """Return the journal's key for all that a run's time depends on."""
        library = method.library.distribution if method else "convexlearn"
        versions = [machine.version(name) for name in ("numpy", "scipy", library)]
        parts = problem, method and method.name, self.settings.limits, versions
        return hashlib.sha256(repr((parts, self._machine["Machine"])).encode()).hexdigest()[:24]


def _fingerprint(tasks: Sequence[Task]) -> str:
    """Return a digest of the tasks' specs and data."""
    digest = hashlib.sha256()
    for task in tasks:
        digest.update(repr((task.spec, task.path, task.size())).encode())
        for array in task.arrays():
            digest.update(np.ravel(array, order="K").data)
    return digest.hexdigest()
