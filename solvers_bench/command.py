"""Running a suite. The report goes to standard output, and progress to standard error."""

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
from solvers_bench.harness.benchmark_run import BenchmarkRun, Settings
from solvers_bench.harness.on_cluster import DistributedBenchmarkRun
from solvers_bench.harness.report import Report, escaped, summary
from solvers_bench.harness.runs import Run
from solvers_bench.suites.registry import RACES, SUITES, user_specs

RESULTS = Path("bench-results")
_USER_SPECS = "specs"
# The suites whose problems are independent of each other.
_DISTRIBUTABLE = (*RACES, _USER_SPECS, "speed", "matrix", "lowering")


def run(what: Sequence[str], settings: Settings, json: Path | None = None) -> None:
    """Run a suite, given by its name or as paths of specs, and print and write its report."""
    name, suite = _suite(what, settings)
    if settings.cluster and name not in _DISTRIBUTABLE:
        raise ConvexLearnError(
            f"{name} is one problem, or compares times between problems, so it runs on one "
            f"machine. --scheduler and --workers are for {', '.join(_DISTRIBUTABLE)}."
        )
    is_race = name in (*RACES, _USER_SPECS)
    if settings.out is None and is_race:
        settings = replace(settings, out=RESULTS / name)
    if json:
        _check_json_path(json, inputs=what if name == _USER_SPECS else ())
    if settings.data and not settings.data.is_dir():
        raise ConvexLearnError(f"there is no folder {settings.data}")
    if settings.out and settings.out.exists() and not settings.out.is_dir():
        raise ConvexLearnError(f"--out needs a folder, and {settings.out} is a file")

    kind = BenchmarkRun if settings.cluster is None else DistributedBenchmarkRun
    with closing(kind(replace(settings, progress=_print_progress))) as benchmark:
        try:
            report = suite(benchmark)
        except KeyboardInterrupt:
            if settings.out:
                _say(f"Interrupted. The same command goes on from the journal in {settings.out}.")
            raise
    conditions = _conditions(report, benchmark, is_race)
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


def _check_json_path(json: Path, inputs: Sequence[str]) -> None:
    """Refuse a path for the JSON report that cannot be written, or would replace another file."""
    if json.is_dir() or not json.parent.is_dir():
        raise ConvexLearnError(f"--json needs a file in a folder that exists, not {json}")
    if json.exists() and any(map(json.samefile, inputs)):
        raise ConvexLearnError(f"{json} is an input, and would be lost. Give --json another name.")
    if has_content(json) and not _is_report(json):
        raise ConvexLearnError(
            f"{json} holds something other than a benchmark's report, and would be lost. Give "
            "--json another name, or remove the file first."
        )


def _suite(what: Sequence[str], settings: Settings) -> tuple[str, Callable[[BenchmarkRun], Report]]:
    """Return the name and the function of the suite that the arguments ask for."""
    if len(what) == 1 and what[0] in SUITES:
        return what[0], SUITES[what[0]]
    for word in what:
        if word in SUITES:
            raise ConvexLearnError(f"give one suite, or specs; {word} is not alone")
        if not Path(word).exists() and not Path(word).suffix:
            raise ConvexLearnError(f"there is no suite or spec {word!r}. {suggest(word, SUITES)}")
    if settings.rows:
        raise ConvexLearnError("--rows is for the named problems; a spec has its own rows")
    return _USER_SPECS, partial(user_specs, [Path(word) for word in what])


def _conditions(report: Report, benchmark: BenchmarkRun, is_race: bool) -> dict[str, str]:
    """Return what a report says of the machine, the caps, and when its runs were made."""
    limits = benchmark.settings.limits
    race = benchmark.settings.race
    caps = f"{limits.seconds:g} s and {limits.gigabytes:g} GB for each run"
    if is_race and race:
        caps += f", and {race:g} times the fastest of its group"
    conditions = machine.describe() | {"Threads": str(limits.threads), "Caps": caps}
    conditions |= _cluster_conditions(benchmark.worker_conditions)
    libraries_by_start: dict[str, set[str]] = {}
    for each in report.runs:
        if each.sitting and each.status != "missing":
            libraries_by_start.setdefault(each.sitting, set()).add(each.library or each.contestant)
    if libraries_by_start.keys() - {benchmark.started}:
        listed = "; ".join(
            f"{started[:19]} ({', '.join(sorted(libraries))})"
            for started, libraries in sorted(libraries_by_start.items())
        )
        origin = "different sittings" if len(libraries_by_start) > 1 else "an earlier sitting"
        conditions["Sittings"] = f"the runs are from {origin}: {listed}"
    return conditions


def _cluster_conditions(by_problem: dict[str, dict[str, str]]) -> dict[str, str]:
    """Return the workers' conditions, with the problems that had each value where they differ."""
    problems_by_value: dict[str, dict[str, list[str]]] = {}
    for problem, conditions in by_problem.items():
        for name, value in conditions.items():
            problems_by_value.setdefault(name, {}).setdefault(value, []).append(escaped(problem))
    if not problems_by_value:
        return {}
    conditions = {
        name: "; ".join(
            f"{value} ({', '.join(problems)})" if len(values) > 1 else value
            for value, problems in values.items()
        )
        for name, values in problems_by_value.items()
    }
    conditions["Cluster"] = (
        "each problem ran whole on one worker, so its ratios are from one machine. Workers on one "
        "host divide its cores, and share its caches and memory."
    )
    return conditions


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
        outcome = ", ".join(filter(None, [summary(run), score, run.detail[:200]]))
        _say(f"{run.problem}, {run.contestant}{at}: {outcome}")
