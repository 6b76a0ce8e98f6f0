"""The tolerance sweep, and the choice of the run that counts.

A run's error is (objective − best) / |best|, where best is the lowest objective that anybody
reached; over several data sets or the points of a path it is the largest such error. A run is
accurate at its problem's target.

A contestant tightens its tolerance until it is accurate or hits a cap, and then bisects back, to
within half a decade of the loosest tolerance that is accurate. One that is alone in being accurate
goes on, since it has only been compared with itself. Its fastest accurate run counts.

In a race, a run is stopped at a multiple of the fastest accurate time in its group: it could not
have been that group's best. The next job follows from the runs alone, so a sweep can be resumed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest

from solvers_bench.harness.runs import Job, Run, excess

_HOPELESS = ("unable", "missing")
_CAPPED = ("timeout", "outpaced", "memory", "crashed")
# No run is outpaced in fewer seconds than this.
SHORTEST_CAP = 0.5
# Bisection stops where it could save no more than this share of the time.
_NEGLIGIBLE = 0.05
_MOST_FAILURES = 3


def lowest(runs: Sequence[Run]) -> tuple[float, ...]:
    return tuple(map(min, zip_longest(*(run.objectives for run in runs), fillvalue=math.inf)))


def error(run: Run, runs: Sequence[Run]) -> float:
    scored = run.objectives or run.status == "ok"
    return excess(run.objectives, lowest(runs)) if scored else math.inf


def accurate(candidates: Sequence[Run], runs: Sequence[Run]) -> list[Run]:
    best = lowest(runs)
    return [r for r in candidates if r.status == "ok" and excess(r.objectives, best) <= r.target]


def fastest_accurate(candidates: Sequence[Run], runs: Sequence[Run]) -> Run | None:
    return min(accurate(candidates, runs), key=lambda run: run.seconds, default=None)


def sweep(
    entries: Sequence[Job],
    execute: Callable[[Job], Run],
    done: Sequence[Run] = (),
    race: float | None = None,
) -> list[Run]:
    """Every run for one problem, given a job for each contestant and the runs already `done`."""
    runs = list(done)
    while True:
        runs = [run for run in runs if not _outpaced_by_nobody(run, runs, race)]
        job = next(filter(None, (_next(entry, runs, race) for entry in entries)), None)
        if job is None:
            return runs
        runs.append(execute(job))


def _confirmed(runs: Sequence[Run]) -> list[Run]:
    """The accurate runs, if one of them is certified or two contestants agree."""
    found = accurate(runs, runs)
    certified = any(run.route for run in found)
    return found if certified or len({run.contestant for run in found}) > 1 else []


def _to_beat(group: str, name: str, runs: Sequence[Run]) -> float:
    """`auto` is never outpaced, and sets the pace for the routes."""
    rivals = {"auto": (), "routes": ("auto", "routes")}.get(group, (group,))
    others = [run for run in _confirmed(runs) if run.group in rivals and run.contestant != name]
    return min((run.seconds for run in others), default=math.inf)


def _outpaced_by_nobody(run: Run, runs: Sequence[Run], race: float | None) -> bool:
    """Whoever set its cap has since proved inaccurate, or is no longer in the race."""
    return run.cap is not None and (not race or run.cap < _to_beat(run.group, run.contestant, runs))


def _next(entry: Job, runs: Sequence[Run], race: float | None) -> Job | None:
    contestant = entry.contestant
    ladder = contestant.tolerances or (entry.tolerance,)
    own = [run for run in runs if run.contestant == contestant.name and run.tolerance in ladder]
    tried = {ladder.index(run.tolerance): run for run in own}
    if len(tried) == len(ladder):
        return None
    pace = _to_beat(contestant.group, contestant.name, runs)
    behind = race * pace if race else math.inf
    cap = max(SHORTEST_CAP, behind) if behind < math.inf else None
    place = _place(len(ladder), tried, runs, cap) if tried else contestant.start
    if place is None:
        return None
    return replace(entry, tolerance=ladder[place], cap=cap, behind=behind, best=lowest(runs))


def _place(rungs: int, tried: dict[int, Run], runs: Sequence[Run], cap: float | None) -> int | None:
    """The next place on a ladder of half decades, between a tolerance that is too loose and one
    that is accurate or too slow."""
    statuses = [run.status for run in tried.values()]
    if (
        any(status in _HOPELESS for status in statuses)
        or statuses.count("failed") >= _MOST_FAILURES
    ):
        return None
    good = _confirmed(runs)
    tight = min((k for k, r in tried.items() if r in good or r.status in _CAPPED), default=None)
    loose = max((k for k in tried if tight is None or k < tight), default=None)
    if loose is None:
        assert tight is not None
        # CVXPY's sweeps start where its solvers have spent little, and each cap there is costly.
        is_worth_it = tried[tight] in good or tried[tight].group != "cvxpy"
        return 0 if tight and is_worth_it else None
    below = tried[loose]
    if cap and below.samples and below.seconds > cap:
        return None
    if tight is None:
        return min(loose + _stride(below, runs), rungs - 1) if loose < rungs - 1 else None
    above = tried[tight]
    if above in good and below.samples and below.seconds > (1 - _NEGLIGIBLE) * min(above.samples):
        return None
    return (loose + tight) // 2 if tight - loose > 1 else None


def _stride(run: Run, runs: Sequence[Run]) -> int:
    """Half of the decades that it lacks, from one to three; in half decades."""
    lacking = error(run, runs) / run.target
    return round(min(max(math.log10(lacking), 2), 6)) if lacking > 1 else 4
