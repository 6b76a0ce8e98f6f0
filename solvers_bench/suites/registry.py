"""The suites by name."""

from collections.abc import Callable, Sequence
from pathlib import Path

from solvers_bench import contestants
from solvers_bench.contestants.base import Contestant
from solvers_bench.harness.benchmark_run import Sitting
from solvers_bench.harness.report import Report, escaped
from solvers_bench.problems.base import STRUCTURED_TARGET, TARGET, Problem
from solvers_bench.problems.catalogue import FULL, HELD_OUT, QUICK
from solvers_bench.problems.user_specs import from_file
from solvers_bench.suites import focused
from solvers_bench.suites.comparison import compare
from solvers_bench.suites.coverage import coverage
from solvers_bench.suites.partitioned import partitioned
from solvers_bench.suites.robust import robust
from solvers_bench.suites.scaling import scaling
from solvers_bench.suites.startup import first_run, startup
from solvers_bench.suites.tuning import tuning
from solvers_bench.suites.unsupervised import unsupervised

_TITLE = (
    f"Warm time to a relative accuracy of {TARGET:g}, or {STRUCTURED_TARGET:g} for structures. "
    "A peer's ratio above 1 is in our favour."
)


def _race(problems: Sequence[Problem], listed: Sequence[Contestant], sitting: Sitting) -> Report:
    settings = sitting.settings
    entrants = settings.entrants(listed)
    chosen = settings.problems(problems)
    contests = sitting.contests(chosen, entrants, racing=True)
    return compare(_TITLE, contests, settings.limits.seconds)


def quick(sitting: Sitting) -> Report:
    return _race(QUICK, contestants.everybody(), sitting)


def full(sitting: Sitting) -> Report:
    return _race(FULL, contestants.everybody(), sitting)


def held_out(sitting: Sitting) -> Report:
    return _race(HELD_OUT, contestants.own(), sitting)


def own_specs(paths: Sequence[Path], sitting: Sitting) -> Report:
    problems = [from_file(path) for path in dict.fromkeys(paths)]
    report = _race(problems, contestants.everybody(), sitting)
    if in_files := [escaped(each.name) for each in problems if "file" in each.spec]:
        report.summary.append(
            f"Scored by convexlearn's certificate, and timed from the files: {', '.join(in_files)}."
            " The evaluator and the specialists do not have such a model, and `cvxpy:NAME` is "
            "CVXPY on our conic program."
        )
    return report


RACES = {suite.__name__: suite for suite in (quick, full, held_out)}
SUITES: dict[str, Callable[[Sitting], Report]] = RACES | {
    suite.__name__: suite
    for suite in (
        *(scaling, first_run, startup, focused.speed, focused.lowering, focused.small),
        *(focused.matrix, focused.classes, focused.completion, focused.svm, focused.quantile),
        *(tuning, focused.accuracy, focused.ocr, focused.structures, focused.chains),
        robust,
        coverage,
        unsupervised,
        partitioned,
    )
}
