"""How our time and memory grow with the data."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from solvers_bench.harness import plots
from solvers_bench.harness.benchmark_run import BenchmarkRun, ProblemResult
from solvers_bench.harness.report import Report, megabytes, ratio, summary
from solvers_bench.problems.base import PROBLEMS, Problem
from solvers_bench.problems.catalogue import FULL
from solvers_bench.problems.comparisons import RANKINGS
from solvers_bench.suites.side_by_side import CONVEXLEARN

_NAMED = {problem.name: problem for problem in FULL}
_IN_COLUMNS = replace(_NAMED["lasso"], name="lasso-wide")
_MORE = (
    _IN_COLUMNS,
    _NAMED["lasso-text"],
    _NAMED["logistic-l1-text"],
    _NAMED["svm-text"],
    replace(_NAMED["quantile-1m"], name="quantile-tall", rows=100_000),
    *RANKINGS,
)


def _grown(problem: Problem) -> Iterator[tuple[int, Problem]]:
    """Yield the problem at multiples of its size. Text grows in rows, and so in nonzeros."""
    dense_and_tall = problem.name in [each.name for each in PROBLEMS]
    for factor in (1, 5, 10, 50) if dense_and_tall else (1, 3, 10):
        if problem.name == _IN_COLUMNS.name:
            yield factor, replace(problem, columns=factor * problem.columns)
        else:
            yield factor, replace(problem, rows=factor * problem.rows)


def scaling(benchmark: BenchmarkRun) -> Report:
    """Report our time and peak memory on each problem at growing sizes."""
    report = Report(
        "Time, and the peak memory of a whole process that has done nothing else. Growth is over "
        "the figure for a tenth of the size."
    )
    methods = benchmark.settings.chosen_methods([CONVEXLEARN])
    series = dict[str, list[ProblemResult]]()
    for problem in benchmark.settings.problems([*PROBLEMS, *_MORE]):
        solved = {}
        for factor, sized in _grown(problem):
            result = benchmark.run_problem(sized, methods)
            benchmark.close()
            (run,) = result.runs
            row = {"problem": run.problem, "rows": f"{run.rows:,}", "size": result.size}
            row |= {"time": summary(run), "growth": "", "route": run.route}
            if run.peak_bytes:
                row["peak memory"] = megabytes(run.peak_bytes)
                row["peak / data"] = ratio(run.peak_bytes / result.data_bytes)
            if run.status == "ok":
                solved[float(factor)] = run
                if tenth := solved.get(factor / 10):
                    row["growth"] = ratio(run.seconds / tenth.seconds)
                    row["its growth"] = ratio(run.peak_bytes / tenth.peak_bytes)
            report.table.append(row)
            report.runs.append(run)
            series.setdefault(problem.name, []).append(result)
    if any(run.status == "ok" for run in report.runs):
        report.plots["scaling.png"] = partial(plots.scaling, series)
    return report
