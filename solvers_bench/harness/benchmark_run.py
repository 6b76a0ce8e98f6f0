"""One sitting: the settings, and the processes and journal with which problems are contested."""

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
from solvers_bench.contestants.base import Contestant
from solvers_bench.harness import machine
from solvers_bench.harness.heats import heats
from solvers_bench.harness.journal import Journal
from solvers_bench.harness.runner import Limits, Runner
from solvers_bench.harness.runs import Job, Run
from solvers_bench.harness.sweep import sweep
from solvers_bench.problems.base import Problem
from solvers_bench.problems.datasets import MissingDataError
from solvers_bench.problems.tasks import Task, pose

# Of a problem's many data sets, peers fit only this many.
PEER_COPIES = 50
JOURNAL = "journal.jsonl"


class UnknownNameError(ConvexLearnError):
    """A problem or contestant was asked for that the suite does not have."""


def check_names(names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UnknownNameError(f"this suite has no {name!r}; it has {', '.join(known)}")


def _aliases(contestant: Contestant) -> list[str]:
    """Its name, that of its library's family, and those of its groups."""
    ours = ["ours"] * (contestant.group in ("auto", "routes"))
    return [contestant.name, contestant.name.partition("-")[0], contestant.group, *ours, "all"]


def _quietly(run: Run) -> None:
    """No lambda, since settings travel to workers."""


class Cluster(NamedTuple):
    """The address of a Dask scheduler, or else how many workers to start here."""

    scheduler: str | None
    workers: int | None
    # For each run; by default a worker's share of its host's cores.
    threads: int | None = None


@dataclass(frozen=True)
class Settings:
    limits: Limits = field(default_factory=Limits)
    only: Sequence[str] = ()
    contestants: Sequence[str] = ()
    rows: int | None = None
    progress: Callable[[Run], None] = _quietly
    # The folder of the data sets that cannot be distributed with the project.
    data: Path | None = None
    # The folder of the journal, the report and the plots.
    out: Path | None = None
    # Contestants whose runs in the journal are made again.
    redo: Sequence[str] = ()
    # How many times slower than the best of its group a run may get before it is stopped.
    race: float | None = 2.0
    cluster: Cluster | None = None

    def problems(self, listed: Sequence[Problem]) -> list[Problem]:
        check_names(self.only, dict.fromkeys(problem.name for problem in listed))
        return [
            replace(problem, rows=self.rows or problem.rows, folder=self.data)
            for problem in listed
            if not self.only or problem.name in self.only
        ]

    def entrants(self, listed: Sequence[Contestant]) -> list[Contestant]:
        """A word means the contestant of that name, if there is one."""
        known = [each.name for each in listed] + [a for each in listed for a in _aliases(each)]
        check_names([*self.contestants, *self.redo], dict.fromkeys(known))
        names = {each.name for each in listed}
        return [
            each
            for each in listed
            if any(w == each.name if w in names else w in _aliases(each) for w in self.contestants)
            or not self.contestants
        ]


class Contest(NamedTuple):
    """A problem, and every run that was made for it."""

    problem: Problem
    runs: list[Run]
    size: str = ""
    data_bytes: int = 0
    obstacle: str = ""  # why there are no runs


class Sitting:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.started = datetime.now().astimezone().isoformat(timespec="milliseconds")
        self.journal = Journal(settings.out and settings.out / JOURNAL)
        # By problem that ran on a cluster, the conditions there.
        self.elsewhere: dict[str, dict[str, str]] = {}
        self._runner = Runner(settings.limits)
        self._machine = machine.describe()

    def close(self) -> None:
        """End the processes. Any later run starts a fresh one."""
        self._runner.close()

    def contests(
        self, problems: Sequence[Problem], entrants: Sequence[Contestant], racing: bool = False
    ) -> list[Contest]:
        return [self.contest(problem, entrants, racing) for problem in problems]

    def contest(
        self, problem: Problem, entrants: Sequence[Contestant], racing: bool = False
    ) -> Contest:
        """Sweep each of them that takes the problem."""
        try:
            tasks = [pose(problem, seed) for seed in range(problem.copies)]
        except MissingDataError as error:
            return Contest(problem, [], obstacle=str(error))
        entrants = [each for each in entrants if each.takes(tasks[0])]
        if not entrants:
            return Contest(problem, [], tasks[0].size(), obstacle="no chosen contestant takes it")
        described = _fingerprint(tasks), problem.name, problem.target
        keys = {each.name: self._key(described, each) for each in entrants}
        for each in entrants:
            if set(self.settings.redo) & set(_aliases(each)):
                self.journal.strike(keys[each.name])
        jobs = [
            Job(problem, each, problem.target, copies=None if each.group == "auto" else PEER_COPIES)
            for each in entrants
        ]
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, "tasks")

            def execute(job: Job) -> Run:
                if not data.exists():
                    with data.open("wb") as file:
                        pickle.dump(tasks, file, pickle.HIGHEST_PROTOCOL)
                return self._record(keys[job.contestant.name], self._run(job, data))

            done = self.journal.runs(keys.values())
            swept = [run for run in done if not run.heat]
            runs = sweep(jobs, execute, swept, self.settings.race if racing else None)
            runs += heats(jobs, execute, runs, done) if racing else []
            self._runner.forget()
        return Contest(problem, runs, tasks[0].size(), sum(a.nbytes for a in tasks[0].arrays()))

    def once(self, name: str, make: Callable[[], Run]) -> Run:
        """One of our runs that is no part of a sweep, from the journal if it is there."""
        key = self._key(name, None)
        if {"all", "ours", "auto"} & set(self.settings.redo):
            self.journal.strike(key)
        return next(iter(self.journal.runs([key])), None) or self._record(key, make())

    def _run(self, job: Job, data: Path) -> Run:
        library = job.contestant.library.distribution
        if machine.version(library) is None:
            return job.outcome("missing", f"{library} is not installed")
        return self._runner.run(job, data)

    def _record(self, key: str, run: Run) -> Run:
        run = replace(run, sitting=self.started)
        if run.status != "missing":
            self.journal.add(key, run)
        self.settings.progress(run)
        return run

    def _key(self, problem: object, contestant: Contestant | None) -> str:
        library = contestant.library.distribution if contestant else "convexlearn"
        versions = [machine.version(name) for name in ("numpy", "scipy", library)]
        parts = problem, contestant and contestant.name, self.settings.limits, versions
        return hashlib.sha256(repr((parts, self._machine["Machine"])).encode()).hexdigest()[:24]


def _fingerprint(tasks: Sequence[Task]) -> str:
    digest = hashlib.sha256()
    for task in tasks:
        digest.update(repr((task.spec, task.path, task.size())).encode())
        for array in task.arrays():
            digest.update(np.ravel(array, order="K").data)
    return digest.hexdigest()
