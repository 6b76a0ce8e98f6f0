"""After a sweep, the leaders of each group are timed again, in turns.

A shared machine's speed drifts, and the fastest of a sweep's many runs is partly luck. Times from
heats have neither fault, and replace those of the sweep.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from solvers_bench.harness.runs import Job, Run
from solvers_bench.harness.sweep import accurate, fastest_accurate, lowest

HEATS = 3
# Those within this factor of their group's fastest are leaders, up to two of them.
_NEAR = 1.5
_MOST = 2
_LONGEST = 2.0  # seconds


def leaders(swept: Sequence[Run]) -> list[Run]:
    names = dict.fromkeys(run.contestant for run in swept)
    each = (fastest_accurate([r for r in swept if r.contestant == name], swept) for name in names)
    counted = sorted(filter(None, each), key=lambda run: run.seconds)
    found = []
    for group in dict.fromkeys(run.group for run in counted):
        own = [run for run in counted if run.group == group][:_MOST]
        found += [run for run in own if run.seconds <= min(_NEAR * own[0].seconds, _LONGEST)]
    return found if len(found) > 1 else []


def heats(
    entries: Sequence[Job], execute: Callable[[Job], Run], swept: Sequence[Run], done: Sequence[Run]
) -> list[Run]:
    jobs = {job.contestant.name: job for job in entries}
    found = []
    known = {(run.contestant, run.tolerance, run.heat): run for run in done}
    for heat in range(1, HEATS + 1):
        for leader in leaders(swept):
            name = leader.contestant
            tolerance = leader.tolerance
            job = replace(jobs[name], tolerance=tolerance, best=lowest(swept), heat=heat)
            found.append(known.get((name, tolerance, heat)) or execute(job))
    return found


def retimed(run: Run, runs: Sequence[Run]) -> Run:
    """With the times of its heats, if it had any."""
    own = [each for each in runs if each.heat and each.contestant == run.contestant]
    samples = tuple(seconds for each in accurate(own, runs) for seconds in each.samples)
    return replace(run, samples=samples or run.samples)
