"""The tolerance sweep, and the choice of the run that counts.

A run's error is (objective − best) / |best|, where best is the lowest objective that anybody
reached; over several data sets or the points of a path it is the largest such error. A run is
accurate at its problem's target.

A method tightens its tolerance until it is accurate or hits a cap, and then bisects back, to
within half a decade of the loosest tolerance that is accurate. One that is alone in being accurate
goes on, since it has only been compared with itself. Its fastest accurate run counts.

In a race, a run is stopped at a multiple of the fastest accurate time in its group: it could not
have been that group's best. The next job follows from the runs alone, so a sweep can be resumed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest

from solvers_bench.harness.runs import Job, Run, relative_error

_HOPELESS = ("unable", "missing")
_CAPPED = ("timeout", "outpaced", "memory", "crashed")
# No run is outpaced in fewer seconds than this.
SHORTEST_CAP = 0.5
# Bisection stops where it could save no more than this fraction of the time.
_NEGLIGIBLE_FRACTION = 0.05
_MOST_FAILURES = 3


def lowest_objectives(runs: Sequence[Run]) -> tuple[float, ...]:
    """Return the lowest objective that any run reached, for each data set or point of a path."""
    return tuple(map(min, zip_longest(*(run.objectives for run in runs), fillvalue=math.inf)))


def error(run: Run, runs: Sequence[Run]) -> float:
    """Return a run's relative error against the best of these runs. It is infinite if unscored."""
    scored = run.objectives or run.status == "ok"
    return relative_error(run.objectives, lowest_objectives(runs)) if scored else math.inf


def accurate(candidates: Sequence[Run], runs: Sequence[Run]) -> list[Run]:
    """Return the candidates that are within their target of the best of the runs."""
    best = lowest_objectives(runs)
    return [
        r for r in candidates if r.status == "ok" and relative_error(r.objectives, best) <= r.target
    ]


def fastest_accurate(candidates: Sequence[Run], runs: Sequence[Run]) -> Run | None:
    """Return the fastest of the accurate candidates, if any is accurate."""
    return min(accurate(candidates, runs), key=lambda run: run.seconds, default=None)


def sweep(
    first_jobs: Sequence[Job],
    execute: Callable[[Job], Run],
    done: Sequence[Run] = (),
    race: float | None = None,
) -> list[Run]:
    """Return every run for one problem, given a job for each method and the runs already `done`."""
    runs = list(done)
    while True:
        runs = [run for run in runs if not _outpaced_by_nobody(run, runs, race)]
        job = next(
            filter(None, (_next_job(first_job, runs, race) for first_job in first_jobs)), None
        )
        if job is None:
            return runs
        runs.append(execute(job))


def _confirmed(runs: Sequence[Run]) -> list[Run]:
    """Return the accurate runs if one of them is certified or two methods agree, else none."""
    candidates = accurate(runs, runs)
    certified = any(run.route for run in candidates)
    return candidates if certified or len({run.contestant for run in candidates}) > 1 else []


def _seconds_to_beat(group: str, name: str, runs: Sequence[Run]) -> float:
    """Return the fastest confirmed time among a method's rivals.

    `auto` is never outpaced, and sets the pace for the routes.
    """
    rivals = {"auto": (), "routes": ("auto", "routes")}.get(group, (group,))
    others = [run for run in _confirmed(runs) if run.group in rivals and run.contestant != name]
    return min((run.seconds for run in others), default=math.inf)


def _outpaced_by_nobody(run: Run, runs: Sequence[Run], race: float | None) -> bool:
    """Return whether a run's cap was set by a method that has since proved inaccurate, or left."""
    return run.cap is not None and (
        not race or run.cap < _seconds_to_beat(run.group, run.contestant, runs)
    )


def _next_job(first_job: Job, runs: Sequence[Run], race: float | None) -> Job | None:
    """Return the next job in a method's sweep, or None if its sweep is over."""
    method = first_job.method
    tolerances = method.tolerances or (first_job.tolerance,)
    made = [run for run in runs if run.contestant == method.name and run.tolerance in tolerances]
    tried = {tolerances.index(run.tolerance): run for run in made}
    if len(tried) == len(tolerances):
        return None
    pace = _seconds_to_beat(method.group, method.name, runs)
    behind = race * pace if race else math.inf
    cap = max(SHORTEST_CAP, behind) if behind < math.inf else None
    position = _next_position(len(tolerances), tried, runs, cap) if tried else method.start
    if position is None:
        return None
    return replace(
        first_job,
        tolerance=tolerances[position],
        cap=cap,
        behind=behind,
        best=lowest_objectives(runs),
    )


def _next_position(
    n_tolerances: int, tried: dict[int, Run], runs: Sequence[Run], cap: float | None
) -> int | None:
    """Return the position of the next tolerance to try on a grid of half decades, if any.

    It lies between a tolerance that is too loose and one that is accurate or too slow.
    """
    statuses = [run.status for run in tried.values()]
    if (
        any(status in _HOPELESS for status in statuses)
        or statuses.count("failed") >= _MOST_FAILURES
    ):
        return None
    confirmed = _confirmed(runs)
    tight = min(
        (k for k, r in tried.items() if r in confirmed or r.status in _CAPPED), default=None
    )
    loose = max((k for k in tried if tight is None or k < tight), default=None)
    if loose is None:
        assert tight is not None
        # CVXPY's sweeps start where its solvers have spent little, and each cap there is costly.
        is_worth_it = tried[tight] in confirmed or tried[tight].group != "cvxpy"
        return 0 if tight and is_worth_it else None
    loose_run = tried[loose]
    if cap and loose_run.samples and loose_run.seconds > cap:
        return None
    if tight is None:
        return (
            min(loose + _stride(loose_run, runs), n_tolerances - 1)
            if loose < n_tolerances - 1
            else None
        )
    tight_run = tried[tight]
    if (
        tight_run in confirmed
        and loose_run.samples
        and loose_run.seconds > (1 - _NEGLIGIBLE_FRACTION) * min(tight_run.samples)
    ):
        return None
    return (loose + tight) // 2 if tight - loose > 1 else None


def _stride(run: Run, runs: Sequence[Run]) -> int:
    """Return by how many half decades to tighten: half of those that the run lacks, from 2 to 6."""
    lacking = error(run, runs) / run.target
    return round(min(max(math.log10(lacking), 2), 6)) if lacking > 1 else 4
