"""Whole commands in fresh processes: starting up, and the first run after installing."""

import compileall
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import convexlearn
from convexlearn.errors import ConvexLearnError
from solvers_bench.harness import machine
from solvers_bench.harness.benchmark_run import BenchmarkRun, check_names
from solvers_bench.harness.report import Report, duration, escaped, ratio, summary
from solvers_bench.harness.runner import Limits
from solvers_bench.harness.runs import Run
from solvers_bench.problems.datasets import specs_folder

REPEATS = 11
PATIENCE = 20.0  # the seconds within which a first run should end
_PROGRAMS = {
    "python": sys.executable,
    "convexlearn": str(Path(sysconfig.get_path("scripts"), "convexlearn")),
}

# Our command, and the one it is held against.
PAIRS = {
    "help": (("convexlearn", "--help"), ("python", "-c", "import numpy")),
    "stackloss": (
        ("convexlearn", "solve", "specs/stackloss.yaml"),
        ("python", "-c", "import cvxpy"),
    ),
}


def startup(benchmark: BenchmarkRun) -> Report:
    """Report the time of whole commands, each beside a baseline command."""
    settings = benchmark.settings
    report = Report("Time for a whole command in a fresh process.")
    check_names(settings.only, PAIRS)
    _write_bytecode()
    for name in settings.only or PAIRS:
        ours, baseline = _time_pair(name, settings.limits)
        row = {"command": f"`{ours.contestant}`", "time": summary(ours)}
        row |= {"baseline": f"`{baseline.contestant}`", "baseline time": summary(baseline)}
        if ours.status == baseline.status == "ok":
            row["ours / baseline"] = ratio(ours.seconds / baseline.seconds)
        report.table.append(row)
        report.runs += [ours, baseline]
    return report


def first_run(benchmark: BenchmarkRun) -> Report:
    """Report the time to solve each example spec with nothing in numba's cache."""
    settings = benchmark.settings
    specs = {path.stem: path for path in sorted(specs_folder().glob("*.yaml"))}
    if not specs:
        raise ConvexLearnError("this suite needs the example specs, in a folder named specs here")
    check_names(settings.only, specs)
    _write_bytecode()
    report = Report("`convexlearn solve SPEC` from the shell, with nothing in numba's cache.")
    for name in settings.only or specs:
        solve = partial(_solve_cold, specs[name], settings.limits)
        run = benchmark.once(f"first run of {name}: {specs[name].read_bytes()!r}", solve)
        row = {"spec": escaped(name), "time": summary(run), "route": run.route}
        report.table.append(row | {"first words on standard error": escaped(run.detail[:100])})
        report.runs.append(run)
    done = [run for run in report.runs if run.status == "ok"]
    quick = [r for r in done if r.seconds < PATIENCE]
    slowest = max(done, key=_seconds, default=None)
    text = f"{len(quick)} of {len(report.runs)} are solved in under {duration(PATIENCE)}."
    if slowest:
        text += f" The slowest is {escaped(slowest.problem)}, at {duration(slowest.seconds)}."
    report.summary.append(text)
    return report


def _seconds(run: Run) -> float:
    return run.seconds


def _write_bytecode() -> None:
    """Compile the package's modules, as installing has done for the baselines."""
    compileall.compile_dir(Path(convexlearn.__file__).parent, quiet=2)


def _time_pair(name: str, limits: Limits) -> list[Run]:
    """Return a run for our command and one for its baseline.

    They take turns, so that both meet the same load on the machine. The first round fills caches
    and is left out.
    """
    commands = PAIRS[name]
    runs = [Run(name, 0, subprocess.list2cmdline(command), 0.0, "ok") for command in commands]
    for _ in range(1 + REPEATS):
        runs = [
            _time_once_more(run, command, limits)[0] if run.status == "ok" else run
            for run, command in zip(runs, commands, strict=True)
        ]
    return [replace(run, samples=run.samples[1:]) for run in runs]


def _solve_cold(spec: Path, limits: Limits) -> Run:
    command = "convexlearn", "solve", str(spec), "--json"
    with tempfile.TemporaryDirectory() as cache:
        run = Run(spec.stem, 0, "convexlearn", 0.0, "ok")
        run, printed = _time_once_more(run, command, limits, NUMBA_CACHE_DIR=cache)
    return replace(run, route=json.loads(printed)["solver"]) if run.status == "ok" else run


def _time_once_more(
    run: Run, command: tuple[str, ...], limits: Limits, **variables: str
) -> tuple[Run, str]:
    """Run a command with these environment variables added.

    Return the run with one more sample, and what the command printed.
    """
    with machine.children_limited_to(limits.threads):
        start = time.perf_counter()
        try:
            ended = subprocess.run(
                [_PROGRAMS[command[0]], *command[1:]],
                cwd=specs_folder().parent,
                env=os.environ | variables,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=limits.seconds,
            )
        except subprocess.TimeoutExpired:
            return replace(run, status="timeout"), ""
        except OSError as error:
            return replace(run, status="failed", detail=str(error)), ""
        seconds = time.perf_counter() - start
    error_lines = ended.stderr.strip().splitlines() or [""]
    if ended.returncode:
        return replace(
            run, status="failed", detail=f"exit {ended.returncode}: {error_lines[-1]}"
        ), ""
    return replace(run, samples=(*run.samples, seconds), detail=error_lines[0]), ended.stdout
