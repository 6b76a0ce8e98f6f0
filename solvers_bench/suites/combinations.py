"""Combinations of losses, regularizers and constraints, each beside its plain neighbour.

The fixed ones also run beside the specialists that have them, and the drawn ones beside CVXPY.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from solvers_bench.harness.benchmark_run import BenchmarkRun, check_names
from solvers_bench.harness.rankings import Best, best_of, rankings
from solvers_bench.harness.report import Report, duration, ratio
from solvers_bench.harness.runs import Run
from solvers_bench.methods import constrained, ours, through_cvxpy
from solvers_bench.methods.base import Method
from solvers_bench.problems.cliffs import cliffs
from solvers_bench.problems.drawn import SHAPES, Combination, draw
from solvers_bench.suites import max_margin

# No route or threshold may be tuned on these. Lower seeds are for that.
HELD_OUT_SEEDS = range(10_000, 10_150)
# A combination is near its neighbour if it takes at most this many times as long.
_NEAR = 10


class _Outcome(NamedTuple):
    """How we did on a combination and on its neighbour, and how the fastest peer did."""

    name: str
    run: Run
    neighbour: Run
    peer: Best | None

    @property
    def is_optimal(self) -> bool:
        return self.run.status == "ok"

    @property
    def slowdown(self) -> float:
        """Our time over the neighbour's, which is infinite unless both are certified."""
        are_certified = self.is_optimal and self.neighbour.status == "ok"
        return self.run.seconds / self.neighbour.seconds if are_certified else float("inf")

    def row(self) -> dict[str, str]:
        run = self.run
        row = {"problem": self.name, "route": run.route, "status": run.detail or run.status}
        if self.is_optimal:
            row["time"] = duration(run.seconds)
        if self.slowdown < float("inf"):
            row |= {"neighbour": duration(self.neighbour.seconds), "ratio": ratio(self.slowdown)}
        if self.is_optimal and self.peer is not None:
            row |= {"peer": str(self.peer), "peer / ours": ratio(self.peer.seconds / run.seconds)}
        return row


def _measure(
    benchmark: BenchmarkRun, combination: Combination, peers: Sequence[Method], report: Report
) -> _Outcome:
    """Time the neighbour, the combination and then its peers, and note their runs in the report."""
    settings = benchmark.settings
    problem, neighbour = (replace(each, rows=settings.rows or each.rows) for each in combination)
    (plain,) = benchmark.run_problem(neighbour, [ours.AUTO]).runs
    runs = benchmark.run_problem(problem, [ours.AUTO, *peers], racing=True, retiming=False).runs
    report.runs += [plain, *runs]
    peer = best_of(rankings(runs), ("cvxpy", "specialists"), settings.limits.seconds)
    run = next(each for each in runs if each.contestant == ours.AUTO.name)
    return _Outcome(problem.name, run, plain, peer)


def _totals(label: str, outcomes: Sequence[_Outcome]) -> dict[str, str]:
    """Return a row that sums these outcomes up. CVXPY counts only where it finished."""
    n_near = sum(each.slowdown <= _NEAR for each in outcomes)
    row = {
        "data": label,
        "optimal": f"{sum(each.is_optimal for each in outcomes)} of {len(outcomes)}",
        f"within {_NEAR}× of the neighbour": f"{n_near / len(outcomes):.0%}",
        "median ratio": ratio(statistics.median(each.slowdown for each in outcomes)),
    }
    gains = [
        each.peer.seconds / each.run.seconds
        for each in outcomes
        if each.is_optimal and each.peer and not each.peer.charged
    ]
    if gains:
        row["CVXPY finished"] = str(len(gains))
        row["its time / ours, geometric mean"] = ratio(statistics.geometric_mean(gains))
        row["least"] = ratio(min(gains))
    return row


def combinations(benchmark: BenchmarkRun) -> Report:
    """Compare combinations of terms with the plain problems that they are made from.

    `--only` takes the name of a fixed one, the seed of a drawn one, `fixed` or `drawn`.
    """
    settings = benchmark.settings
    fixed = cliffs()
    names = [*(each.problem.name for each in fixed), *max_margin.NAMES]
    words = [word for word in settings.only if not word.isdecimal()]
    check_names(words, dict.fromkeys([*names, "fixed", "drawn"]))
    only = settings.only or ("fixed", "drawn")
    peers = settings.chosen_methods([ours.AUTO, *constrained.BASELINES, *through_cvxpy.RACERS])
    report = Report("Warm time to a certificate, beside the nearest problem on a fixed menu.")
    specialists = [each for each in peers if each.group == "specialists"]
    for each in fixed:
        if "fixed" in only or each.problem.name in only:
            report.table.append(_measure(benchmark, each, specialists, report).row())
    if "fixed" in only or set(only) & set(max_margin.NAMES):
        wanted = replace(settings, only=()) if "fixed" in only else settings
        report.table += max_margin.max_margin_rows(wanted)
    seeds = HELD_OUT_SEEDS if "drawn" in only else [int(w) for w in only if w.isdecimal()]
    solvers = [each for each in peers if each.group == "cvxpy"]
    drawn = [_measure(benchmark, draw(seed), solvers, report) for seed in seeds]
    parts = {shape: [each for each in drawn if f"-{shape}-" in each.name] for shape in SHAPES}
    totals = [_totals(label, part) for label, part in (parts | {"all": drawn}).items() if part]
    report.sections["Drawn combinations, summed up."] = totals
    report.sections["Drawn combinations."] = [each.row() for each in drawn]
    return report
