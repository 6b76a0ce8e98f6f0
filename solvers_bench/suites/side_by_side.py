"""Suites on one kind of problem, in which every method has a column and none is outpaced."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from solvers_bench.harness import plots
from solvers_bench.harness.benchmark_run import (
    PEER_COPIES,
    BenchmarkRun,
    UnknownNameError,
    check_names,
)
from solvers_bench.harness.rankings import rankings
from solvers_bench.harness.report import Report, duration, megabytes, ratio, summary
from solvers_bench.harness.runs import Run
from solvers_bench.methods import crfsuite, ours, scikit_learn, through_cvxpy
from solvers_bench.methods.base import Method
from solvers_bench.problems.base import MEDIAN_REGRESSIONS, PROBLEMS, TARGET, Problem
from solvers_bench.problems.chains import CHAINS
from solvers_bench.problems.kernels import KERNEL_QUANTILE, svm_problems
from solvers_bench.problems.matrices import COMPLETION, MATRIX_PROBLEMS
from solvers_bench.suites.accuracy import AccuracyCase, accuracy_row
from solvers_bench.suites.cases import NONLINEAR, OCR, STRUCTURED

CONVEXLEARN = replace(ours.AUTO, name="convexlearn")
SOLVERS = (
    CONVEXLEARN,
    *(replace(each, name=each.name.removeprefix("cvxpy-")) for each in through_cvxpy.PRIMAL),
)
_TO_TARGET = f"Time to a relative accuracy of {TARGET:g}"


def speed(benchmark: BenchmarkRun) -> Report:
    """Compare us with CVXPY's solvers on five tall problems."""
    title = f"{_TO_TARGET}, {benchmark.settings.rows or 20_000:,} × 50."
    return _compare(title, PROBLEMS, SOLVERS, benchmark)


def matrix(benchmark: BenchmarkRun) -> Report:
    """Compare us with CVXPY's solvers on problems with many outputs."""
    problems = [problem for problem in MATRIX_PROBLEMS if "softmax" not in problem.name]
    return _compare(f"{_TO_TARGET}, with many outputs.", problems, SOLVERS, benchmark)


def classes(benchmark: BenchmarkRun) -> Report:
    """Compare us with scikit-learn on the digits."""
    problems = [p for p in MATRIX_PROBLEMS if "digits" in p.name and "intercept" not in p.name]
    methods = CONVEXLEARN, replace(scikit_learn.LIBLINEAR, name="liblinear"), *scikit_learn.GLMS
    return _compare(f"{_TO_TARGET}, on 1,797 digits.", problems, methods, benchmark)


def svm(benchmark: BenchmarkRun) -> Report:
    """Compare us with scikit-learn's SVC, in fitting and in predicting."""
    title = f"{_TO_TARGET}, and to predict the training rows."
    problems = svm_problems(benchmark.settings.data)
    return _compare(title, problems, [CONVEXLEARN, scikit_learn.SVC], benchmark)


def quantile(benchmark: BenchmarkRun) -> Report:
    """Compare us with CVXPY's solvers on kernel quantile regression."""
    return _compare(
        f"{_TO_TARGET}, with the RBF kernel.", [KERNEL_QUANTILE], SOLVERS[:-1], benchmark
    )


def lowering(benchmark: BenchmarkRun) -> Report:
    """Compare our time from arrays to conic matrices with CVXPY's."""
    title = f"Time from arrays to conic matrices, {benchmark.settings.rows or 100_000:,} × 50."
    problems = [replace(problem, rows=100_000) for problem in PROBLEMS]
    return _compare(title, problems, [ours.LOWERING, *through_cvxpy.LOWERING], benchmark)


def small(benchmark: BenchmarkRun) -> Report:
    """Compare us with CVXPY's solvers on many tiny fits."""
    rows = benchmark.settings.rows or MEDIAN_REGRESSIONS.rows
    title = (
        f"Time per fit to a relative accuracy of {TARGET:g}, over {MEDIAN_REGRESSIONS.copies:,}"
        f" median regressions of {rows:,} × 2 (the first {PEER_COPIES} for peers)."
    )
    return _compare(title, [MEDIAN_REGRESSIONS], SOLVERS, benchmark)


def completion(benchmark: BenchmarkRun) -> Report:
    """Time the completion of a large matrix."""
    (problem,) = benchmark.settings.problems([COMPLETION])
    (run,) = benchmark.run_problem(problem, benchmark.settings.chosen_methods([CONVEXLEARN])).runs
    row = {"cells": f"{run.rows:,}", "time": summary(run), "peak memory": megabytes(run.peak_bytes)}
    return Report("A certified completion, with the whole process's peak memory.", [row], [run])


def chains(benchmark: BenchmarkRun) -> Report:
    """Compare us with CRFsuite, and with the explicit program, on chains."""
    settings = benchmark.settings
    most = {problem.name: problem.rows for problem in CHAINS}
    if settings.data is None:
        raise UnknownNameError("this suite needs --data")
    report = Report(
        "Time to a relative accuracy of 1e-3, unless the problem's name says otherwise."
    )
    # The QP with messages is judged as a peer is, by its coefficients alone.
    program = replace(ours.route("clarabel"), tolerances=(0.1,), required_claim=None)
    methods = settings.chosen_methods(
        [CONVEXLEARN, crfsuite.CRFSUITE, crfsuite.WITH_DEFAULTS, program]
    )
    for problem in settings.problems(CHAINS):
        left_out = []
        if "30-words" not in problem.name:
            left_out.append(program)
        if problem.target == TARGET:
            left_out.append(crfsuite.WITH_DEFAULTS)
        sized = replace(problem, rows=min(problem.rows, most[problem.name]))
        result = benchmark.run_problem(sized, [each for each in methods if each not in left_out])
        if result.skipped_because:
            report.table.append(
                {"problem": problem.name, "contestant": "", "time": result.skipped_because}
            )
        for name, (run, error, _) in rankings(result.runs).items():
            row = {"problem": problem.name, "contestant": name, "time": summary(run)}
            accuracy = f"{run.accuracy:.1%}" if run.accuracy else ""
            report.table.append(row | {"error": f"{error:.0e}", "test accuracy": accuracy})
        report.runs += result.runs
    return report


def accuracy(benchmark: BenchmarkRun) -> Report:
    """Report the test accuracy of nonlinear models on real data."""
    return _accuracies(NONLINEAR, benchmark)


def ocr(benchmark: BenchmarkRun) -> Report:
    """Report the test accuracy of chain models on handwritten words."""
    return _accuracies(OCR, benchmark)


def structures(benchmark: BenchmarkRun) -> Report:
    """Report the test accuracy of each structure, beside a model without it."""
    return _accuracies(STRUCTURED, benchmark)


def _accuracies(cases: Sequence[AccuracyCase], benchmark: BenchmarkRun) -> Report:
    settings = benchmark.settings
    check_names(settings.only, dict.fromkeys(case.data for case in cases))
    report = Report("One run of each, from the files to the certified model and its test metrics.")
    for case in [case for case in cases if not settings.only or case.data in settings.only]:
        report.table.append(accuracy_row(case, settings.data, settings.limits.seconds))
        print(*report.table[-1].values(), sep=", ", file=sys.stderr)
    return report


def _compare(
    title: str, problems: Sequence[Problem], listed: Sequence[Method], benchmark: BenchmarkRun
) -> Report:
    report = Report(title)
    methods = benchmark.settings.chosen_methods(listed)
    results = benchmark.run_problems(benchmark.settings.problems(problems), methods)
    for result in results:
        row = (
            {CONVEXLEARN.name: result.skipped_because}
            if result.skipped_because
            else columns(result.runs)
        )
        report.table.append({"problem": result.problem.name, **row})
        report.runs += result.runs
    if scored := [result for result in results if any(r.objectives for r in result.runs)]:
        report.plots["time_to_accuracy.png"] = partial(plots.time_to_accuracy, scored)
    return report


def columns(runs: Sequence[Run]) -> dict[str, str]:
    """Return each method's counted time or why it has none, then the best peer against us."""
    ranked = rankings(runs)
    counted = {name: each.run for name, each in ranked.items() if each.counts}
    ours_counted = counted.pop(CONVEXLEARN.name, None)
    best = min(counted.values(), key=lambda run: run.seconds, default=None)
    row = {name: str(ranking) for name, ranking in ranked.items()}
    row["best peer"] = best.contestant if best else ""
    row["best peer / ours"] = (
        ratio(best.seconds / ours_counted.seconds) if best and ours_counted else ""
    )
    if best and ours_counted and best.prediction and ours_counted.prediction:
        row["our prediction"] = duration(ours_counted.prediction)
        row["its prediction / ours"] = ratio(best.prediction / ours_counted.prediction)
    return row
