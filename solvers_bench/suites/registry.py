"""The suites by name."""

from collections.abc import Callable, Sequence
from pathlib import Path

from solvers_bench.harness.benchmark_run import BenchmarkRun
from solvers_bench.harness.report import Report, escaped
from solvers_bench.methods import SPECIALISTS, all_methods, our_methods
from solvers_bench.methods.base import Method
from solvers_bench.methods.ours import AUTO
from solvers_bench.problems.base import STRUCTURED_TARGET, TARGET, Problem
from solvers_bench.problems.catalogue import FULL, HELD_OUT, QUICK, TWEEDIE
from solvers_bench.problems.comparisons import COMPARISONS
from solvers_bench.problems.user_specs import from_file
from solvers_bench.suites import side_by_side
from solvers_bench.suites.combinations import combinations
from solvers_bench.suites.comparison import compare
from solvers_bench.suites.coverage import coverage
from solvers_bench.suites.first_fit import first_fit
from solvers_bench.suites.latency import latency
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


def _race(problems: Sequence[Problem], listed: Sequence[Method], benchmark: BenchmarkRun) -> Report:
    """Compare the chosen methods on the chosen problems, stopping runs that fall far behind."""
    settings = benchmark.settings
    methods = settings.chosen_methods(listed)
    results = benchmark.run_problems(settings.problems(problems), methods, racing=True)
    return compare(_TITLE, results, settings.limits.seconds)


def quick(benchmark: BenchmarkRun) -> Report:
    """Compare all methods on small problems that need no data files."""
    return _race(QUICK, all_methods(), benchmark)


def full(benchmark: BenchmarkRun) -> Report:
    """Compare all methods on every class of problem."""
    return _race(FULL, all_methods(), benchmark)


def statistical(benchmark: BenchmarkRun) -> Report:
    """Compare us with the specialists on Tweedie, Cox and ordinal regression."""
    return _race((*TWEEDIE, *COMPARISONS), [AUTO, *SPECIALISTS], benchmark)


def held_out(benchmark: BenchmarkRun) -> Report:
    """Compare `auto` with our routes, on problems that it was not tuned on."""
    return _race(HELD_OUT, our_methods(), benchmark)


def user_specs(paths: Sequence[Path], benchmark: BenchmarkRun) -> Report:
    """Compare all methods on the user's own specs."""
    problems = [from_file(path) for path in dict.fromkeys(paths)]
    report = _race(problems, all_methods(), benchmark)
    if in_files := [escaped(each.name) for each in problems if "file" in each.spec]:
        report.summary.append(
            f"Scored by convexlearn's certificate, and timed from the files: {', '.join(in_files)}."
            " The evaluator and the specialists do not have such a model, and `cvxpy:NAME` is "
            "CVXPY on our conic program."
        )
    return report


RACES = {suite.__name__: suite for suite in (quick, full, statistical, held_out)}
_OTHERS = (
    scaling,
    first_run,
    first_fit,
    startup,
    latency,
    side_by_side.speed,
    side_by_side.lowering,
    side_by_side.small,
    side_by_side.matrix,
    side_by_side.classes,
    side_by_side.completion,
    side_by_side.svm,
    side_by_side.quantile,
    tuning,
    combinations,
    side_by_side.accuracy,
    side_by_side.ocr,
    side_by_side.structures,
    side_by_side.chains,
    robust,
    coverage,
    unsupervised,
    partitioned,
)
SUITES: dict[str, Callable[[BenchmarkRun], Report]] = RACES | {s.__name__: s for s in _OTHERS}
