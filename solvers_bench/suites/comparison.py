"""The report on many problems: `auto` against our routes, CVXPY and the specialists."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from solvers_bench.harness import plots
from solvers_bench.harness.benchmark_run import ProblemResult
from solvers_bench.harness.rankings import Ranking, Ratio, best_of, claim_is_true, rankings
from solvers_bench.harness.report import Report, Table, duration, escaped, megabytes
from solvers_bench.harness.runs import Run

NEAR = 1.5  # times our best route
# A fit that takes a specialist longer than this is more than its fixed cost.
SUBSTANTIAL_SECONDS = 0.005
# Each column's groups. `auto` takes one of our routes, so it is among them.
_SIDES = {
    "our best route": ("auto", "routes"),
    "CVXPY's best": ("cvxpy",),
    "fastest specialist": ("specialists",),
}
_ROUTES, _CVXPY, _SPECIALISTS = _SIDES


class _ProblemFigures:
    """One problem's best times by group, and their ratios to that of `auto`."""

    def __init__(self, result: ProblemResult, limit: float) -> None:
        self.result = result
        self.name = escaped(result.problem.name)
        self.rankings = rankings(result.runs)
        self.auto = best_of(self.rankings, ["auto"], limit)
        self.best = {side: best_of(self.rankings, of, limit) for side, of in _SIDES.items()}
        if not any(run.group == "routes" for run in result.runs):
            self.best[_ROUTES] = None
        self.ratios = {side: Ratio.of(best, self.auto) for side, best in self.best.items()}
        self.ratios[_ROUTES] = Ratio.of(self.auto, self.best[_ROUTES])

    @property
    def is_substantial(self) -> bool:
        """Whether the fastest specialist takes over `SUBSTANTIAL_SECONDS`."""
        specialist = self.best[_SPECIALISTS]
        return specialist is not None and specialist.seconds > SUBSTANTIAL_SECONDS

    def ratio_to_rival(self, limit: float) -> Ratio | None:
        """Return the time of the problem's rival library over ours, if it had an accurate run."""
        rival = self.result.problem.rival
        counted = {
            name: each
            for name, each in self.rankings.items()
            if each.run.library == rival and each.counts
        }
        return Ratio.of(best_of(counted, ["specialists"], limit), self.auto)

    def row(self) -> dict[str, str]:
        """Return the problem's row of the main table."""
        result = self.result
        row = {"problem": self.name, "family": result.problem.family, "size": result.size}
        if result.skipped_because:
            row["auto"] = escaped(result.skipped_because)
        elif auto := self.rankings.get("auto"):
            row["auto"] = f"{auto}, {auto.run.route}" if auto.counts else f"{auto}, charged"
        headings = "auto / best route", "CVXPY / auto", "specialist / auto"
        for (side, groups), heading in zip(_SIDES.items(), headings, strict=True):
            absent = {r.library for r in result.runs if r.status == "missing" and r.group in groups}
            cell = [str(self.best[side])] if self.best[side] else []
            if absent:
                cell.append(f"missing {', '.join(sorted(absent))}")
            if cell:
                row[side] = "; ".join(cell)
                row[heading] = str(self.ratios[side] or "")
        return row

    def figures(self) -> dict[str, Any]:
        """Return the problem's numbers for the JSON report."""
        sides = {"auto": self.auto, **self.best}
        return {
            "problem": self.result.problem.name,
            "obstacle": self.result.skipped_because or None,
            "best": {side: best and best._asdict() for side, best in sides.items()},
            "ratios": {side: each and each._asdict() for side, each in self.ratios.items()},
            "seconds": {
                name: each.run.seconds if each.counts else None
                for name, each in self.rankings.items()
                if each.competes
            },
        }


def compare(title: str, results: Sequence[ProblemResult], limit: float) -> Report:
    """Return the report on these results. A group that fails is charged the time `limit`."""
    problems = [_ProblemFigures(result, limit) for result in results]
    report = Report(title, [problem.row() for problem in problems])
    report.runs = [run for result in results for run in result.runs]
    report.figures["problems"] = [problem.figures() for problem in problems]
    _summarise(problems, limit, report)
    report.sections = {
        "Every contestant that can take each problem.": [
            {"problem": problem.name, "contestant": name, **_details(ranking)}
            for problem in problems
            for name, ranking in problem.rankings.items()
            if ranking.run.status != "unable"
        ],
        "Claims of success, over all runs of the sweeps.": _claims(results),
        "Start-up, which is in none of the times above.": _start_up(report.runs),
    }
    if scored := [result for result in results if any(r.objectives for r in result.runs)]:
        report.plots["time_to_accuracy.png"] = partial(plots.time_to_accuracy, scored)
        report.plots["profiles.png"] = partial(plots.profiles, scored, limit)
    return report


def _add_mean(
    report: Report, key: str, subject: str, ratios: Sequence[tuple[Ratio | None, str]]
) -> None:
    """Add the geometric mean and the worst of these ratios, each with its problem's name."""
    named_ratios = [(each, name) for each, name in ratios if each]
    if not named_ratios:
        return
    mean = Ratio.geometric_mean([each for each, _ in named_ratios])
    worst, where = min(named_ratios)
    report.figures[key] = {"geometric_mean": mean._asdict(), "worst": worst._asdict()}
    text = f"{subject}: a geometric mean of {mean} over "
    text += f"{_count_of_problems(len(named_ratios))}; at worst {worst}, on {where}."
    uncharged = [each for each, _ in named_ratios if not (each.at_least or each.at_most)]
    if 0 < len(uncharged) < len(named_ratios):
        text += f" Over the {len(uncharged)} with no charge, {Ratio.geometric_mean(uncharged)}."
    report.summary.append(text)


def _summarise(problems: Sequence[_ProblemFigures], limit: float, report: Report) -> None:
    """Add the mean and the worst ratios to the report's summary and figures."""

    def ratios(side: str, among: Sequence[_ProblemFigures] = problems) -> list[tuple[Ratio, str]]:
        return [(each, problem.name) for problem in among if (each := problem.ratios[side])]

    _add_mean(report, "cvxpy", "CVXPY's best / `auto`", ratios(_CVXPY))
    _add_mean(report, "specialists", "Fastest specialist / `auto`", ratios(_SPECIALISTS))
    substantial = [problem for problem in problems if problem.is_substantial]
    subject = f"The same where that specialist takes over {duration(SUBSTANTIAL_SECONDS)}"
    _add_mean(report, "substantial", subject, ratios(_SPECIALISTS, substantial))
    for rival in sorted({problem.result.problem.rival for problem in problems} - {""}):
        posed = [problem for problem in problems if problem.result.problem.rival == rival]
        to_rival = [(problem.ratio_to_rival(limit), problem.name) for problem in posed]
        _add_mean(report, rival, f"{rival} / `auto`, on the problems posed for it", to_rival)
    if named_ratios := ratios(_ROUTES):
        far = [
            f"{name} ({each})" for each, name in named_ratios if each.value > NEAR or each.at_least
        ]
        near = len(named_ratios) - len(far)
        report.figures["auto_near_best_route"] = near / len(named_ratios)
        text = f"`auto` is within {NEAR}× of our best route on {near} of "
        text += f"{_count_of_problems(len(named_ratios))} ({near / len(named_ratios):.0%})"
        if far:
            text += f"; not on {', '.join(far)}"
        report.summary.append(f"{text}.")
    if any(
        best and best.charged
        for problem in problems
        for best in (problem.auto, *problem.best.values())
    ):
        report.summary.append(
            "A group with no accurate run is charged the time limit. A ratio that rests on a "
            "peer's charge is a lower bound (≥), on ours an upper bound (≤), and on both "
            "neither (≈)."
        )


def _count_of_problems(count: int) -> str:
    return "1 problem" if count == 1 else f"{count} problems"


def _details(ranking: Ranking) -> dict[str, str]:
    run = ranking.run
    counts = ranking.counts
    spread = f"{duration(min(run.samples))} to {duration(max(run.samples))}" if counts else ""
    note = f"stopped at {duration(run.cap)}" if run.cap else escaped(run.detail[:100])
    return {
        "time": str(ranking),
        "spread": spread if len(run.samples) > 1 else "",
        "repeats": str(len(run.samples)) if counts else "",
        "tolerance": f"{run.tolerance:.0e}" if ranking.competes else "",
        "error": f"{ranking.error:.0e}" if math.isfinite(ranking.error) else "",
        "peak memory": megabytes(run.peak_bytes),
        "note": "" if counts and run.claims_success else note,
    }


def _claims(results: Sequence[ProblemResult]) -> Table:
    """Return for each method how often it claimed success, and how often that was true."""
    verdicts = defaultdict(list)
    for result in results:
        for run in result.runs:
            if run.claims_success and not run.heat:
                verdicts[run.contestant].append(claim_is_true(run, result.runs))
    return [
        {
            "contestant": name,
            "claims": str(len(are_true)),
            "true": f"{sum(are_true) / len(are_true):.0%}",
        }
        for name, are_true in verdicts.items()
    ]


def _start_up(runs: Sequence[Run]) -> Table:
    """Return for each library the times of the first run that it finished in a fresh process."""
    rows = {}
    for run in runs:
        if run.import_seconds is None or run.first_seconds is None or run.library in rows:
            continue
        compiling = sum(other.compile_seconds for other in runs if other.library == run.library)
        rows[run.library] = {
            "library": run.library,
            "import": duration(run.import_seconds),
            "first problem": escaped(run.problem),
            "first call": duration(run.first_seconds),
            "warm call": duration(run.seconds),
            "compiling or reading its cache, in all": duration(compiling) if compiling else "",
        }
    return list(rows.values())
