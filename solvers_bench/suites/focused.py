"""Suites on one kind of problem, in which every contestant has a column and none is outpaced."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from solvers_bench.contestants import crfsuite, ours, scikit_learn, through_cvxpy
from solvers_bench.contestants.base import Contestant
from solvers_bench.harness import plots
from solvers_bench.harness.benchmark_run import PEER_COPIES, Sitting, UnknownNameError, check_names
from solvers_bench.harness.report import Report, duration, megabytes, ratio, summary
from solvers_bench.harness.runs import Run
from solvers_bench.harness.standings import standings
from solvers_bench.problems.base import MEDIAN_REGRESSIONS, PROBLEMS, TARGET, Problem
from solvers_bench.problems.chains import CHAINS
from solvers_bench.problems.kernels import KERNEL_QUANTILE, svm_problems
from solvers_bench.problems.matrices import COMPLETION, MATRIX_PROBLEMS
from solvers_bench.suites.accuracy import Case, fitted
from solvers_bench.suites.cases import NONLINEAR, OCR, STRUCTURED

CONVEXLEARN = replace(ours.AUTO, name="convexlearn")
SOLVERS = (
    CONVEXLEARN,
    *(replace(each, name=each.name.removeprefix("cvxpy-")) for each in through_cvxpy.PRIMAL),
)
_TO_TARGET = f"Time to a relative accuracy of {TARGET:g}"


def speed(sitting: Sitting) -> Report:
    title = f"{_TO_TARGET}, {sitting.settings.rows or 20_000:,} × 50."
    return _compare(title, PROBLEMS, SOLVERS, sitting)


def matrix(sitting: Sitting) -> Report:
    problems = [problem for problem in MATRIX_PROBLEMS if "softmax" not in problem.name]
    return _compare(f"{_TO_TARGET}, with many outputs.", problems, SOLVERS, sitting)


def classes(sitting: Sitting) -> Report:
    problems = [p for p in MATRIX_PROBLEMS if "digits" in p.name and "intercept" not in p.name]
    entrants = CONVEXLEARN, replace(scikit_learn.LIBLINEAR, name="liblinear"), *scikit_learn.GLMS
    return _compare(f"{_TO_TARGET}, on 1,797 digits.", problems, entrants, sitting)


def svm(sitting: Sitting) -> Report:
    title = f"{_TO_TARGET}, and to predict the training rows."
    problems = svm_problems(sitting.settings.data)
    return _compare(title, problems, [CONVEXLEARN, scikit_learn.SVC], sitting)


def quantile(sitting: Sitting) -> Report:
    return _compare(f"{_TO_TARGET}, with the RBF kernel.", [KERNEL_QUANTILE], SOLVERS[:-1], sitting)


def lowering(sitting: Sitting) -> Report:
    title = f"Time from arrays to conic matrices, {sitting.settings.rows or 100_000:,} × 50."
    problems = [replace(problem, rows=100_000) for problem in PROBLEMS]
    return _compare(title, problems, [ours.LOWERING, *through_cvxpy.LOWERING], sitting)


def small(sitting: Sitting) -> Report:
    rows = sitting.settings.rows or MEDIAN_REGRESSIONS.rows
    title = (
        f"Time per fit to a relative accuracy of {TARGET:g}, over {MEDIAN_REGRESSIONS.copies:,}"
        f" median regressions of {rows:,} × 2 (the first {PEER_COPIES} for peers)."
    )
    return _compare(title, [MEDIAN_REGRESSIONS], SOLVERS, sitting)


def completion(sitting: Sitting) -> Report:
    (problem,) = sitting.settings.problems([COMPLETION])
    (run,) = sitting.contest(problem, sitting.settings.entrants([CONVEXLEARN])).runs
    row = {"cells": f"{run.rows:,}", "time": summary(run), "peak memory": megabytes(run.peak_bytes)}
    return Report("A certified completion, with the whole process's peak memory.", [row], [run])


def chains(sitting: Sitting) -> Report:
    settings = sitting.settings
    most = {problem.name: problem.rows for problem in CHAINS}
    if settings.data is None:
        raise UnknownNameError("this suite needs --data")
    report = Report(
        "Time to a relative accuracy of 1e-3, unless the problem's name says otherwise."
    )
    # The QP with messages is judged as a peer is, by its coefficients alone.
    program = replace(ours.route("clarabel"), tolerances=(0.1,), required_claim=None)
    entrants = settings.entrants([CONVEXLEARN, crfsuite.CRFSUITE, crfsuite.WITH_DEFAULTS, program])
    for problem in settings.problems(CHAINS):
        left_out = [program] * ("30-words" not in problem.name)
        left_out += [crfsuite.WITH_DEFAULTS] * (problem.target == TARGET)
        sized = replace(problem, rows=min(problem.rows, most[problem.name]))
        contest = sitting.contest(sized, [each for each in entrants if each not in left_out])
        if contest.obstacle:
            report.table.append(
                {"problem": problem.name, "contestant": "", "time": contest.obstacle}
            )
        for name, (run, error, _) in standings(contest.runs).items():
            row = {"problem": problem.name, "contestant": name, "time": summary(run)}
            accuracy = f"{run.accuracy:.1%}" if run.accuracy else ""
            report.table.append(row | {"error": f"{error:.0e}", "test accuracy": accuracy})
        report.runs += contest.runs
    return report


def accuracy(sitting: Sitting) -> Report:
    return _accuracies(NONLINEAR, sitting)


def ocr(sitting: Sitting) -> Report:
    return _accuracies(OCR, sitting)


def structures(sitting: Sitting) -> Report:
    return _accuracies(STRUCTURED, sitting)


def _accuracies(cases: Sequence[Case], sitting: Sitting) -> Report:
    settings = sitting.settings
    check_names(settings.only, dict.fromkeys(case.data for case in cases))
    report = Report("One run of each, from the files to the certified model and its test metrics.")
    for case in [case for case in cases if not settings.only or case.data in settings.only]:
        report.table.append(fitted(case, settings.data, settings.limits.seconds))
        print(*report.table[-1].values(), sep=", ", file=sys.stderr)
    return report


def _compare(
    title: str, problems: Sequence[Problem], contestants: Sequence[Contestant], sitting: Sitting
) -> Report:
    report = Report(title)
    entrants = sitting.settings.entrants(contestants)
    contests = sitting.contests(sitting.settings.problems(problems), entrants)
    for contest in contests:
        row = {CONVEXLEARN.name: contest.obstacle} if contest.obstacle else columns(contest.runs)
        report.table.append({"problem": contest.problem.name, **row})
        report.runs += contest.runs
    if scored := [contest for contest in contests if any(r.objectives for r in contest.runs)]:
        report.plots["time_to_accuracy.png"] = partial(plots.time_to_accuracy, scored)
    return report


def columns(runs: Sequence[Run]) -> dict[str, str]:
    """Each contestant's counted time or the reason it has none, then the best peer against us."""
    found = standings(runs)
    counted = {name: each.run for name, each in found.items() if each.counts}
    own = counted.pop(CONVEXLEARN.name, None)
    best = min(counted.values(), key=lambda run: run.seconds, default=None)
    row = {name: str(standing) for name, standing in found.items()}
    row["best peer"] = best.contestant if best else ""
    row["best peer / ours"] = ratio(best.seconds / own.seconds) if best and own else ""
    if best and own and best.prediction and own.prediction:
        row["our prediction"] = duration(own.prediction)
        row["its prediction / ours"] = ratio(best.prediction / own.prediction)
    return row
