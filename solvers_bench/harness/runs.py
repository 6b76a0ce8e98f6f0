"""A job, and the record of what came of it."""

import math
import statistics
from dataclasses import dataclass
from typing import Literal

from solvers_bench.methods.base import SUCCESS, Method
from solvers_bench.problems.base import TARGET, Problem

# `outpaced` is stopped before the time limit, for being far slower than another of its group.
Status = Literal[
    "ok", "uncertified", "failed", "unable", "missing", "timeout", "outpaced", "memory", "crashed"
]


@dataclass(frozen=True)
class Run:
    """What came of one method on one problem at one tolerance.

    Its fields' names are the keys of the JSON report and of the journal.
    """

    problem: str
    rows: int
    contestant: str  # the method's name
    tolerance: float
    status: Status
    detail: str = ""  # the method's claims, or what went wrong
    samples: tuple[float, ...] = ()  # seconds per data set, one for each repeat
    objectives: tuple[float, ...] = ()  # one for each data set, or each point of a path
    peak_bytes: int = 0
    prediction: float | None = None  # seconds to predict the training rows
    target: float = TARGET
    accuracy: float | None = None  # on test data
    group: str = ""
    library: str = ""
    route: str = ""  # the solver that convexlearn says it used
    cap: float | None = None  # the seconds that an outpaced run was given
    import_seconds: float | None = None  # where this run was the first of its process
    first_seconds: float | None = None  # where it held the method's first call on the problem
    compile_seconds: float = 0.0  # spent by numba, compiling or reading its cache
    sitting: str = ""  # when the command that made it was started
    heat: int = 0  # the round of repeat timings, counted from one; zero in the sweep

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def claims_success(self) -> bool:
        """Whether the method itself said that it had solved the problem."""
        return bool(self.objectives) and self.detail in SUCCESS


@dataclass(frozen=True)
class Job:
    """A run that is yet to be made."""

    problem: Problem
    method: Method
    tolerance: float
    cap: float | None = None  # seconds after which it is outpaced
    behind: float = math.inf  # seconds beyond which it is not worth many repeats
    # The lowest objectives so far. A run that is not within the target of them is not repeated.
    best: tuple[float, ...] = ()
    copies: int | None = None  # how many of the problem's data sets it fits; by default all
    heat: int = 0

    def outcome(self, status: Status, detail: str = "") -> Run:
        """Return a run of this job that has this status, and no measurements."""
        problem = self.problem
        method = self.method
        return Run(
            problem=problem.name,
            rows=problem.rows,
            contestant=method.name,
            tolerance=self.tolerance,
            status=status,
            detail=detail,
            target=problem.target,
            group=method.group,
            library=method.library.distribution,
            cap=self.cap if status == "outpaced" else None,
            heat=self.heat,
        )

    def allowance(self, limit: float) -> float:
        """Return the seconds that one call may take, under this time limit."""
        return min(limit, self.cap or limit)

    def overdue(self, limit: float) -> Run:
        """Return the run of this job that has used up its allowance."""
        return self.outcome("outpaced" if self.allowance(limit) < limit else "timeout")


def relative_error(objectives: tuple[float, ...], best: tuple[float, ...]) -> float:
    """Return the largest relative excess of these objectives over the best."""
    pairs = zip(objectives, best, strict=False)
    return max(((value - least) / (abs(least) or 1) for value, least in pairs), default=0.0)
