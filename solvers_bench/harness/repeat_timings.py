"""After a sweep, the fastest methods of each group are timed again, in turns.

A shared machine's speed drifts, and the fastest of a sweep's many runs is partly luck. The repeat
timings have neither fault, and replace those of the sweep.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from solvers_bench.harness.runs import Job, Run
from solvers_bench.harness.sweep import accurate, fastest_accurate, lowest_objectives

ROUNDS = 3
# Those within this factor of their group's fastest are timed again, up to two of them.
_NEAR_FACTOR = 1.5
_MOST_PER_GROUP = 2
_LONGEST_SECONDS = 2.0


def _runs_to_repeat(swept: Sequence[Run]) -> list[Run]:
    """Return the counted runs at or near the top of each group, unless there is only one."""
    names = dict.fromkeys(run.contestant for run in swept)
    fastest = (fastest_accurate([r for r in swept if r.contestant == n], swept) for n in names)
    counted = sorted(filter(None, fastest), key=lambda run: run.seconds)
    chosen = []
    for group in dict.fromkeys(run.group for run in counted):
        top = [run for run in counted if run.group == group][:_MOST_PER_GROUP]
        slowest = min(_NEAR_FACTOR * top[0].seconds, _LONGEST_SECONDS)
        chosen += [run for run in top if run.seconds <= slowest]
    return chosen if len(chosen) > 1 else []


def repeat_timings(
    jobs: Sequence[Job], execute: Callable[[Job], Run], swept: Sequence[Run], done: Sequence[Run]
) -> list[Run]:
    """Return the repeated runs that follow a sweep, making those that are not `done` already."""
    job_of = {job.method.name: job for job in jobs}
    known = {(run.contestant, run.tolerance, run.heat): run for run in done}
    best = lowest_objectives(swept)
    repeated = []
    for heat in range(1, ROUNDS + 1):
        for run in _runs_to_repeat(swept):
            job = replace(job_of[run.contestant], tolerance=run.tolerance, best=best, heat=heat)
            repeated.append(known.get((run.contestant, run.tolerance, heat)) or execute(job))
    return repeated


def retimed(run: Run, runs: Sequence[Run]) -> Run:
    """Return the run with the times of its method's repeat timings, if it had any."""
    repeats = [each for each in runs if each.heat and each.contestant == run.contestant]
    samples = tuple(seconds for each in accurate(repeats, runs) for seconds in each.samples)
    return replace(run, samples=samples or run.samples)
