"""The suites. Each chooses problems and contestants, and arranges their runs in a table."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from solvers_bench import runner
from solvers_bench.accuracy import Case, fitted
from solvers_bench.cases import NONLINEAR, OCR, STRUCTURED
from solvers_bench.chains import entries
from solvers_bench.contestants import (
    LIBSVM,
    LOWERERS,
    OURS,
    SOLVERS,
    SPECIALISTS,
    TARGET,
    Contestant,
)
from solvers_bench.kernel_problems import KERNEL_QUANTILE, svm_problems
from solvers_bench.matrix_problems import COMPLETION, MATRIX_PROBLEMS
from solvers_bench.measure import Job, Run
from solvers_bench.problems import MEDIAN_REGRESSIONS, PROBLEMS, Problem
from solvers_bench.report import Report, duration, ratio, summary
from solvers_bench.startup import PAIRS, time_pair
from solvers_bench.sweep import error, fastest_accurate, sweep

PEER_COPIES = 50
_Named = TypeVar("_Named", Problem, Contestant)


class UnknownNameError(ValueError):
    """A problem or contestant was asked for that the suite does not have."""


@dataclass(frozen=True)
class Settings:
    limits: runner.Limits
    only: Sequence[str] = ()
    contestants: Sequence[str] = ()
    rows: int | None = None
    progress: Callable[[Run], None] = lambda run: None
    # The folder of the data sets that cannot be distributed with the project.
    data: Path | None = None

    def execute(self, job: Job) -> Run:
        run = runner.run(job, self.limits)
        self.progress(run)
        return run


def speed(settings: Settings) -> Report:
    """Arrays in to coefficients out at 20,000 × 50, against CVXPY with each open solver."""
    rows = settings.rows or 20_000
    title = f"Time to a relative accuracy of {TARGET:g}, {rows:,} × 50."
    return _compare(title, PROBLEMS, rows, SOLVERS, settings)


def matrix(settings: Settings) -> Report:
    """Many outputs, against CVXPY with each open solver."""
    title = f"Time to a relative accuracy of {TARGET:g}, with many outputs."
    problems = [problem for problem in MATRIX_PROBLEMS if "softmax" not in problem.name]
    return _compare(title, problems, settings.rows, SOLVERS, settings)


def classes(settings: Settings) -> Report:
    """Ten classes of digits, against LIBLINEAR and each of scikit-learn's solvers."""
    title = f"Time to a relative accuracy of {TARGET:g}, on 1,797 digits."
    problems = [p for p in MATRIX_PROBLEMS if "digits" in p.name and "intercept" not in p.name]
    return _compare(title, problems, settings.rows, SOLVERS[:1] + SPECIALISTS, settings)


def completion(settings: Settings) -> Report:
    """Our time and peak memory on a million cells of a 5,000 × 5,000 matrix."""
    _check(settings.only, [COMPLETION.name])
    (ours,) = _select(SOLVERS[:1], settings.contestants)
    run = settings.execute(
        Job(replace(COMPLETION, rows=settings.rows or COMPLETION.rows), ours, TARGET)
    )
    row = {
        "cells": f"{run.rows:,}",
        "time": summary(run),
        "peak memory": f"{run.peak_bytes / 1e6:,.0f} MB",
    }
    return Report("A certified completion, with the whole process's peak memory.", [row], [run])


def svm(settings: Settings) -> Report:
    """The RBF SVM and its predictions, against scikit-learn's SVC; with --data, also on spam."""
    title = f"Time to a relative accuracy of {TARGET:g}, and to predict the training rows."
    problems = svm_problems(settings.data)
    return _compare(title, problems, settings.rows, [SOLVERS[0], LIBSVM], settings)


def quantile(settings: Settings) -> Report:
    """Kernel quantile regression on 2,000 rows, against CVXPY with each open solver."""
    title = f"Time to a relative accuracy of {TARGET:g}, with the RBF kernel."
    return _compare(title, [KERNEL_QUANTILE], settings.rows, SOLVERS[:-1], settings)


def accuracy(settings: Settings) -> Report:
    """Test accuracy of nonlinear models on real data, most of it from --data."""
    return _accuracies(NONLINEAR, settings)


def ocr(settings: Settings) -> Report:
    """Handwritten words from --data, trained on one fold and tested on nine."""
    return _accuracies(OCR, settings)


def structures(settings: Settings) -> Report:
    """Test accuracy of each structure on real data from --data, beside a model without it."""
    return _accuracies(STRUCTURED, settings)


def chains(settings: Settings) -> Report:
    """The CRF against CRFsuite, and the max-margin network against its QP, on data from --data."""
    if settings.data is None:
        raise UnknownNameError("this suite needs --data")
    report = Report(
        "Time to a relative accuracy of 1e-3, unless the problem's name says otherwise."
    )
    listed = {problem.name: (problem, entrants) for problem, entrants in entries(settings.data)}
    _check(settings.only, listed)
    for problem, entrants in (listed[name] for name in settings.only or listed):
        sized = replace(problem, rows=min(settings.rows or problem.rows, problem.rows))
        chosen = [each for each in entrants if each.name in (settings.contestants or [each.name])]
        runs = sweep([Job(sized, each, problem.target) for each in chosen], settings.execute)
        for each in chosen:
            own = [run for run in runs if run.contestant == each.name]
            run = fastest_accurate(own, runs) or own[-1]
            row = {"problem": problem.name, "contestant": each.name, "time": summary(run)}
            row["error"] = f"{error(run, runs):.0e}"
            report.table.append(
                row | {"test accuracy": f"{run.accuracy:.1%}" if run.accuracy else ""}
            )
        report.runs += runs
    return report


def _accuracies(cases: Sequence[Case], settings: Settings) -> Report:
    _check(settings.only, dict.fromkeys(case.data for case in cases))
    report = Report("One run of each, from the files to the certified model and its test metrics.")
    for case in [case for case in cases if not settings.only or case.data in settings.only]:
        report.table.append(fitted(case, settings.data, settings.limits.seconds))
        print(*report.table[-1].values(), sep=", ", file=sys.stderr)
    return report


def lowering(settings: Settings) -> Report:
    """Arrays in to conic matrices out at 100,000 × 50, against each of CVXPY's backends."""
    rows = settings.rows or 100_000
    title = f"Time from arrays to conic matrices, {rows:,} × 50."
    return _compare(title, PROBLEMS, rows, LOWERERS, settings)


def small(settings: Settings) -> Report:
    """Time per fit over 2,000 median regressions of 90 × 2; peers fit the first 50."""
    rows = settings.rows or MEDIAN_REGRESSIONS.rows
    title = (
        f"Time per fit to a relative accuracy of {TARGET:g}, over {MEDIAN_REGRESSIONS.copies:,}"
        f" median regressions of {rows:,} × 2 (the first {PEER_COPIES} for peers)."
    )
    return _compare(title, [MEDIAN_REGRESSIONS], rows, SOLVERS, settings)


def scaling(settings: Settings) -> Report:
    """Our time and peak memory at 20,000, 100,000, 200,000 and 1,000,000 rows."""
    report = Report(
        "Time and the whole process's peak memory, 50 columns. Growth is the time over that for a"
        " tenth of the rows."
    )
    (ours,) = _select(SOLVERS[:1], settings.contestants)
    for problem in _select(PROBLEMS, settings.only):
        seconds: dict[float, float] = {}
        for factor in (1, 5, 10, 50):
            sized = replace(problem, rows=factor * (settings.rows or 20_000))
            run = settings.execute(Job(sized, ours, TARGET))
            row = {"problem": run.problem, "rows": f"{run.rows:,}", "time": summary(run)}
            if run.status == "ok":
                seconds[factor] = run.seconds
            known = factor in seconds and factor / 10 in seconds
            row["growth"] = ratio(run.seconds / seconds[factor / 10]) if known else ""
            if run.peak_bytes:
                row["peak memory"] = f"{run.peak_bytes / 1e6:,.0f} MB"
                row["peak / data"] = ratio(run.peak_bytes / sized.data_bytes)
            report.table.append(row)
            report.runs.append(run)
    return report


def startup(settings: Settings) -> Report:
    """Whole commands from the shell, against importing NumPy and CVXPY."""
    report = Report("Time for a whole command in a fresh process.")
    _check(settings.only, PAIRS)
    for name in settings.only or PAIRS:
        ours, baseline = time_pair(name, settings.limits)
        row = {"command": f"`{ours.contestant}`", "time": summary(ours)}
        row |= {"baseline": f"`{baseline.contestant}`", "baseline time": summary(baseline)}
        if ours.status == baseline.status == "ok":
            row["ours / baseline"] = ratio(ours.seconds / baseline.seconds)
        report.table.append(row)
        report.runs += [ours, baseline]
    return report


SUITES = {
    suite.__name__: suite
    for suite in (
        *(speed, scaling, lowering, startup, small),
        *(matrix, classes, completion, svm, quantile, accuracy),
        *(ocr, structures, chains),
    )
}


def _compare(
    title: str,
    problems: Sequence[Problem],
    rows: int | None,
    contestants: Sequence[Contestant],
    settings: Settings,
) -> Report:
    report = Report(title)
    entrants = _select(contestants, settings.contestants)
    for problem in _select(problems, settings.only):
        whole = replace(problem, rows=rows or problem.rows)
        sample = replace(whole, copies=min(whole.copies, PEER_COPIES))
        entries = [Job(whole if each.name == OURS else sample, each, TARGET) for each in entrants]
        runs = sweep(entries, settings.execute)
        report.table.append({"problem": problem.name, **standings(runs)})
        report.runs += runs
    return report


def standings(runs: Sequence[Run]) -> dict[str, str]:
    """Each contestant's counted time or the reason it has none, then the best peer against us."""
    row, seconds, predictions = {}, {}, {}
    for name in dict.fromkeys(run.contestant for run in runs):
        own = [run for run in runs if run.contestant == name]
        tightest = min(own, key=lambda run: run.tolerance)
        if counted := fastest_accurate(own, runs):
            seconds[name] = counted.seconds
            row[name] = duration(counted.seconds)
            if counted.prediction:
                predictions[name] = counted.prediction
        elif tightest.status == "ok":
            row[name] = f"inaccurate ({min(error(run, runs) for run in own):.1e})"
        else:
            row[name] = tightest.status
    ours = seconds.pop(OURS, None)
    best = min(seconds, key=seconds.__getitem__, default=None)
    row["best peer"] = best or ""
    row["best peer / ours"] = ratio(seconds[best] / ours) if best and ours else ""
    if best in predictions and OURS in predictions:
        row["our prediction"] = duration(predictions[OURS])
        row["its prediction / ours"] = ratio(predictions[best] / predictions[OURS])
    return row


def _select(items: Sequence[_Named], names: Sequence[str]) -> list[_Named]:
    _check(names, [item.name for item in items])
    return [item for item in items if not names or item.name in names]


def _check(names: Sequence[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise UnknownNameError(f"this suite has no {name!r}; it has {', '.join(known)}")
