"""The report on many problems: `auto` against our routes, CVXPY and the specialists."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from solvers_bench.harness import plots
from solvers_bench.harness.benchmark_run import Contest
from solvers_bench.harness.report import Report, Table, duration, escaped, megabytes
from solvers_bench.harness.runs import Run
from solvers_bench.harness.standings import Ratio, Standing, best_of, claim_is_true, standings

NEAR = 1.5  # times our best route
# Each column's groups. `auto` takes one of our routes, so it is among them.
_SIDES = {
    "our best route": ("auto", "routes"),
    "CVXPY's best": ("cvxpy",),
    "fastest specialist": ("specialists",),
}
_ROUTES, _CVXPY, _SPECIALISTS = _SIDES


class _Line:
    """One problem's figures."""

    def __init__(self, contest: Contest, limit: float) -> None:
        self.contest = contest
        self.name = escaped(contest.problem.name)
        self.standings = standings(contest.runs)
        self.auto = best_of(self.standings, ["auto"], limit)
        self.best = {side: best_of(self.standings, of, limit) for side, of in _SIDES.items()}
        if not any(run.group == "routes" for run in contest.runs):
            self.best[_ROUTES] = None
        self.ratios = {side: Ratio.of(best, self.auto) for side, best in self.best.items()}
        self.ratios[_ROUTES] = Ratio.of(self.auto, self.best[_ROUTES])

    def row(self) -> dict[str, str]:
        contest = self.contest
        row = {"problem": self.name, "family": contest.problem.family, "size": contest.size}
        if contest.obstacle:
            row["auto"] = escaped(contest.obstacle)
        elif auto := self.standings.get("auto"):
            row["auto"] = f"{auto}, {auto.run.route}" if auto.counts else f"{auto}, charged"
        headings = "auto / best route", "CVXPY / auto", "specialist / auto"
        for (side, groups), heading in zip(_SIDES.items(), headings, strict=True):
            absent = {
                r.library for r in contest.runs if r.status == "missing" and r.group in groups
            }
            notes = [f"missing {', '.join(sorted(absent))}"] * bool(absent)
            if self.best[side] or absent:
                row[side] = "; ".join([str(self.best[side])] * bool(self.best[side]) + notes)
                row[heading] = str(self.ratios[side] or "")
        return row

    def figures(self) -> dict[str, Any]:
        sides = {"auto": self.auto, **self.best}
        return {
            "problem": self.contest.problem.name,
            "obstacle": self.contest.obstacle or None,
            "best": {side: best and best._asdict() for side, best in sides.items()},
            "ratios": {side: each and each._asdict() for side, each in self.ratios.items()},
            "seconds": {
                name: each.run.seconds if each.counts else None
                for name, each in self.standings.items()
                if each.competes
            },
        }


def compare(title: str, contests: Sequence[Contest], limit: float) -> Report:
    lines = [_Line(contest, limit) for contest in contests]
    report = Report(title, [line.row() for line in lines])
    report.runs = [run for contest in contests for run in contest.runs]
    report.figures["problems"] = [line.figures() for line in lines]
    _summarise(lines, report)
    report.sections = {
        "Every contestant that can take each problem.": [
            {"problem": line.name, "contestant": name, **_details(standing)}
            for line in lines
            for name, standing in line.standings.items()
            if standing.run.status != "unable"
        ],
        "Claims of success, over all runs of the sweeps.": _claims(contests),
        "Start-up, which is in none of the times above.": _start_up(report.runs),
    }
    if scored := [contest for contest in contests if any(r.objectives for r in contest.runs)]:
        report.plots["time_to_accuracy.png"] = partial(plots.time_to_accuracy, scored)
        report.plots["profiles.png"] = partial(plots.profiles, scored, limit)
    return report


def _summarise(lines: Sequence[_Line], report: Report) -> None:
    def ratios(side: str) -> list[tuple[Ratio, str]]:
        return [(each, line.name) for line in lines if (each := line.ratios[side])]

    for side, key in ((_CVXPY, "cvxpy"), (_SPECIALISTS, "specialists")):
        if found := ratios(side):
            mean = Ratio.geometric_mean([each for each, _ in found])
            (worst, where) = min(found)
            report.figures[key] = {"geometric_mean": mean._asdict(), "worst": worst._asdict()}
            text = f"{side[0].upper()}{side[1:]} / `auto`: a geometric mean of {mean} over "
            text += f"{_problems(len(found))}; at worst {worst}, on {where}."
            plain = [each for each, _ in found if not (each.at_least or each.at_most)]
            if 0 < len(plain) < len(found):
                text += f" Over the {len(plain)} with no charge, {Ratio.geometric_mean(plain)}."
            report.summary.append(text)
    if found := ratios(_ROUTES):
        far = [f"{name} ({each})" for each, name in found if each.value > NEAR or each.at_least]
        near = len(found) - len(far)
        report.figures["auto_near_best_route"] = near / len(found)
        report.summary.append(
            f"`auto` is within {NEAR}× of our best route on {near} of {_problems(len(found))} "
            f"({near / len(found):.0%})" + f"; not on {', '.join(far)}" * bool(far) + "."
        )
    if any(best and best.charged for line in lines for best in (line.auto, *line.best.values())):
        report.summary.append(
            "A group with no accurate run is charged the time limit. A ratio that rests on a "
            "peer's charge is a lower bound (≥), on ours an upper bound (≤), and on both "
            "neither (≈)."
        )


def _problems(count: int) -> str:
    return f"{count} problem{'s' * (count != 1)}"


def _details(standing: Standing) -> dict[str, str]:
    run = standing.run
    counts = standing.counts
    spread = f"{duration(min(run.samples))} to {duration(max(run.samples))}" if counts else ""
    note = f"stopped at {duration(run.cap)}" if run.cap else escaped(run.detail[:100])
    return {
        "time": str(standing),
        "spread": spread if len(run.samples) > 1 else "",
        "repeats": str(len(run.samples)) if counts else "",
        "tolerance": f"{run.tolerance:.0e}" if standing.competes else "",
        "error": f"{standing.error:.0e}" if math.isfinite(standing.error) else "",
        "peak memory": megabytes(run.peak_bytes),
        "note": "" if counts and run.claims_success else note,
    }


def _claims(contests: Sequence[Contest]) -> Table:
    verdicts = defaultdict(list)
    for contest in contests:
        for run in contest.runs:
            if run.claims_success and not run.heat:
                verdicts[run.contestant].append(claim_is_true(run, contest.runs))
    return [
        {"contestant": name, "claims": str(len(its)), "true": f"{sum(its) / len(its):.0%}"}
        for name, its in verdicts.items()
    ]


def _start_up(runs: Sequence[Run]) -> Table:
    """For each library, the first run that it finished in a fresh process."""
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
