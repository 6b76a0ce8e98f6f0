"""Runs a suite. The report goes to standard output, and progress to standard error."""

import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from convexlearn.atomic import has_content, replacing
from convexlearn.errors import ConvexLearnError, suggest
from convexlearn.printable import printable
from solvers_bench.harness import machine
from solvers_bench.harness.benchmark_run import Settings, Sitting
from solvers_bench.harness.report import Report, escaped, summary
from solvers_bench.harness.runs import Run
from solvers_bench.harness.spread import SpreadSitting
from solvers_bench.suites.registry import RACES, SUITES, own_specs

RESULTS = Path("bench-results")
_OWN = "specs"
# The suites whose problems are independent contests.
_SPREADING = (*RACES, _OWN, "speed", "matrix", "lowering")


def run(what: Sequence[str], settings: Settings, json: Path | None = None) -> None:
    """`what` is a suite's name, or the paths of specs."""
    name, suite = _suite(what, settings)
    if settings.cluster and name not in _SPREADING:
        raise ConvexLearnError(
            f"{name} is one problem, or compares times between problems, so it runs on one "
            f"machine. --scheduler and --workers are for {', '.join(_SPREADING)}."
        )
    if settings.out is None and name in (*RACES, _OWN):
        settings = replace(settings, out=RESULTS / name)
    if json and (json.is_dir() or not json.parent.is_dir()):
        raise ConvexLearnError(f"--json needs a file in a folder that exists, not {json}")
    if json and json.exists() and name == _OWN and any(map(json.samefile, what)):
        raise ConvexLearnError(f"{json} is an input, and would be lost. Give --json another name.")
    if json and has_content(json) and not _is_report(json):
        raise ConvexLearnError(
            f"{json} holds something other than a benchmark's report, and would be lost. Give "
            "--json another name, or remove the file first."
        )
    if settings.data and not settings.data.is_dir():
        raise ConvexLearnError(f"there is no folder {settings.data}")
    if settings.out and settings.out.exists() and not settings.out.is_dir():
        raise ConvexLearnError(f"--out needs a folder, and {settings.out} is a file")

    kind = Sitting if settings.cluster is None else SpreadSitting
    with closing(kind(replace(settings, progress=_print_progress))) as sitting:
        try:
            report = suite(sitting)
        except KeyboardInterrupt:
            if settings.out:
                _say(f"Interrupted. The same command goes on from the journal in {settings.out}.")
            raise
    conditions = _conditions(report, sitting, raced=name in (*RACES, _OWN))
    print(report.markdown(conditions), flush=True)
    if json:
        _write(json, report.json(conditions))
    if out := settings.out:
        out.mkdir(parents=True, exist_ok=True)
        _write(out / "report.md", report.markdown(conditions))
        _write(out / "report.json", report.json(conditions))
        for file, draw in report.plots.items():
            draw(out / file)
        _say(f"Wrote {', '.join(['report.md', 'report.json', *report.plots])} in {out}.")


def _suite(what: Sequence[str], settings: Settings) -> tuple[str, Callable[[Sitting], Report]]:
    if len(what) == 1 and what[0] in SUITES:
        return what[0], SUITES[what[0]]
    for word in what:
        if word in SUITES:
            raise ConvexLearnError(f"give one suite, or specs; {word} is not alone")
        if not Path(word).exists() and not Path(word).suffix:
            raise ConvexLearnError(f"there is no suite or spec {word!r}. {suggest(word, SUITES)}")
    if settings.rows:
        raise ConvexLearnError("--rows is for the named problems; a spec has its own rows")
    return _OWN, partial(own_specs, [Path(word) for word in what])


def _conditions(report: Report, sitting: Sitting, raced: bool) -> dict[str, str]:
    limits = sitting.settings.limits
    race = sitting.settings.race
    caps = f"{limits.seconds:g} s and {limits.gigabytes:g} GB for each run"
    caps += f", and {race:g} times the fastest of its group" if raced and race else ""
    conditions = machine.describe() | {"Threads": str(limits.threads), "Caps": caps}
    conditions |= _on_cluster(sitting.elsewhere)
    sittings: dict[str, set[str]] = {}
    for each in report.runs:
        if each.sitting and each.status != "missing":
            sittings.setdefault(each.sitting, set()).add(each.library or each.contestant)
    if sittings.keys() - {sitting.started}:
        listed = [f"{at[:19]} ({', '.join(sorted(who))})" for at, who in sorted(sittings.items())]
        several = "different sittings" if len(sittings) > 1 else "an earlier sitting"
        conditions["Sittings"] = f"the runs are from {several}: {'; '.join(listed)}"
    return conditions


def _on_cluster(elsewhere: dict[str, dict[str, str]]) -> dict[str, str]:
    """The workers' conditions, with the problems that had each where they differ."""
    told: dict[str, dict[str, list[str]]] = {}
    for problem, conditions in elsewhere.items():
        for name, value in conditions.items():
            told.setdefault(name, {}).setdefault(value, []).append(escaped(problem))
    found = {
        name: "; ".join(
            f"{value} ({', '.join(problems)})" if len(values) > 1 else value
            for value, problems in values.items()
        )
        for name, values in told.items()
    }
    said = (
        "each problem ran whole on one worker, so its ratios are from one machine. Workers on one "
        "host divide its cores, and share its caches and memory."
    )
    return found and found | {"Cluster": said}


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"".join(file.read(64).split()).startswith(b'{"conditions":')


def _write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(f"{text}\n".encode(errors="backslashreplace"))


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _print_progress(run: Run) -> None:
    if run.status != "unable":
        at = f" at {run.tolerance:.0e}" if run.tolerance else ""
        score = f"objective {run.objectives[-1]:.10g}" if run.objectives else ""
        told = ", ".join(filter(None, [summary(run), score, run.detail[:200]]))
        _say(f"{run.problem}, {run.contestant}{at}: {told}")
