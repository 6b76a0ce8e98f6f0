"""A process's first fit, which pays for imports and for compiling or loading the inner loops."""

import os
import pickle
import statistics
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from solvers_bench.harness.benchmark_run import BenchmarkRun
from solvers_bench.harness.report import Report, duration, summary
from solvers_bench.harness.runner import Limits, Runner
from solvers_bench.harness.runs import Job, Run
from solvers_bench.methods.ours import AUTO
from solvers_bench.problems.catalogue import FULL
from solvers_bench.problems.datasets import MissingDataError
from solvers_bench.problems.tasks import pose

PROBLEMS = tuple(each for each in FULL if each.name in ("lasso", "lasso-path", "crf-ocr"))
_LATER_PROCESSES = 3
# Whatever the fit imports beyond the package itself is part of its time.
_UNPREPARED = replace(AUTO, library=AUTO.library._replace(modules=("convexlearn",)))


def _run_in_new_process(job: Job, data: Path, limits: Limits) -> Run:
    with closing(Runner(limits)) as runner:
        return runner.run(job, data)


def _cells(runs: list[Run]) -> dict[str, str]:
    """Return the figures of a process that compiled and of those that came after it."""
    if failed := [run for run in runs if run.status != "ok"]:
        return {"nothing compiled": summary(failed[0])}
    cold, *later = runs
    first = statistics.median(run.first_seconds or 0 for run in later)
    warm = statistics.median(run.seconds for run in later)
    return {
        "nothing compiled": duration(cold.first_seconds or 0),
        "of which compiling": duration(cold.compile_seconds),
        "new process": duration(first),
        "warm": duration(warm),
        "new process less warm": duration(first - warm),
    }


def first_fit(benchmark: BenchmarkRun) -> Report:
    """Report the first fit with nothing in numba's cache, and in a later process, against warm."""
    settings = benchmark.settings
    report = Report("The first `cl.solve` of a process, after `import convexlearn`.")
    for problem in settings.problems(PROBLEMS):
        try:
            task = pose(problem)
        except MissingDataError as error:
            report.table.append({"problem": problem.name, "size": str(error)})
            continue
        job = Job(problem, _UNPREPARED, problem.target)
        with (
            tempfile.TemporaryDirectory() as scratch,
            patch.dict(os.environ, NUMBA_CACHE_DIR=scratch),
        ):
            data = Path(scratch, "tasks")
            data.write_bytes(pickle.dumps([task]))
            runs = [
                _run_in_new_process(job, data, settings.limits) for _ in range(1 + _LATER_PROCESSES)
            ]
        report.table.append({"problem": problem.name, "size": task.size(), **_cells(runs)})
        report.runs += runs
    return report
