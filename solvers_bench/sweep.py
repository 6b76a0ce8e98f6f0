"""The tolerance sweep, and the choice of the run that counts.

A run's error is (objective − best) / |best|, where best is the lowest objective that anybody
reached; over several data sets it is the largest such error. A run is accurate at its problem's
target.

Contestants take turns to tighten their tolerance tenfold, until they are accurate or hit a cap. One
that is alone in being accurate goes on, since it has only been compared with itself. Each then
tries half a step looser than where it stopped. Its fastest accurate run counts.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from solvers_bench.measure import Job, Run

_FINAL = ("unable", "timeout", "memory", "crashed")


def error(run: Run, runs: Sequence[Run]) -> float:
    errors = []
    for index, value in enumerate(run.objectives):
        best = min(other.objectives[index] for other in runs if index < len(other.objectives))
        errors.append((value - best) / (abs(best) or 1))
    return max(errors, default=0.0 if run.status == "ok" else math.inf)


def accurate(run: Run, runs: Sequence[Run]) -> bool:
    return run.status == "ok" and error(run, runs) <= run.target


def fastest_accurate(candidates: Sequence[Run], runs: Sequence[Run]) -> Run | None:
    qualified = [run for run in candidates if accurate(run, runs)]
    return min(qualified, key=lambda run: run.seconds, default=None)


def sweep(entries: Sequence[Job], execute: Callable[[Job], Run]) -> list[Run]:
    """Every run made for one problem, given one job for each contestant."""
    runs: list[Run] = []
    while jobs := _next(_tighter, entries, runs) or _next(_half_step, entries, runs):
        runs += map(execute, jobs)
    return runs


_Rule = Callable[[Sequence[float], dict[float, Run], Sequence[Run]], float | None]


def _next(rule: _Rule, entries: Sequence[Job], runs: Sequence[Run]) -> list[Job]:
    jobs = []
    for job in entries:
        tried = {run.tolerance: run for run in runs if run.contestant == job.contestant.name}
        tolerance = rule(job.contestant.tolerances, tried, runs)
        if tolerance is not None and tolerance not in tried:
            jobs.append(replace(job, tolerance=tolerance))
    return jobs


def _tighter(ladder: Sequence[float], tried: dict[float, Run], runs: Sequence[Run]) -> float | None:
    agreeing = {run.contestant for run in runs if accurate(run, runs)}
    for run in tried.values():
        if run.status in _FINAL or (run.contestant in agreeing and len(agreeing) > 1):
            return None
    return next((tolerance for tolerance in ladder if tolerance not in tried), None)


def _half_step(
    ladder: Sequence[float], tried: dict[float, Run], runs: Sequence[Run]
) -> float | None:
    for index, tolerance in enumerate(ladder):
        run = tried.get(tolerance)
        if run and (accurate(run, runs) or run.status == "timeout"):
            return math.sqrt(tolerance * ladder[index - 1]) if index else None
    return None
