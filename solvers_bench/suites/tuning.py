"""Cross-validation and the refit, against scikit-learn's on the same folds and grid."""

import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from solvers_bench.harness import machine
from solvers_bench.harness.benchmark_run import BenchmarkRun, UnknownNameError
from solvers_bench.harness.report import Report, duration, ratio
from solvers_bench.problems.base import TARGET, Array, gaussian, make_spec, noisy_labels
from solvers_bench.problems.catalogue import FULL
from solvers_bench.problems.datasets import MissingDataError, Tabular
from solvers_bench.problems.evaluator import objective
from solvers_bench.problems.generated import Correlated, Text
from solvers_bench.problems.tasks import Task, pose

_FOLDS = 5
_TURNS = 3
_NAMED = {problem.name: problem for problem in FULL}
_LASSO = _NAMED["lasso"].spec
_LOGISTIC = make_spec("logistic", "l2")
_PATH: dict[str, Any] = {"strength_fraction": 0.01, "points": 100}
_DIABETES: dict[str, Any] = {"file": "diabetes.csv", "column": "progression", "standardised": True}
PROBLEMS = (
    Tabular("lasso-diabetes", _LASSO, rows=442, **_DIABETES, **_PATH),
    Correlated("lasso-tall", _LASSO, gaussian, 5000, 500, **_PATH),
    Correlated("lasso-wide", _LASSO, gaussian, 500, 5000, **_PATH),
    Text("lasso-text", _LASSO, gaussian, 2000, 4000, **_PATH),
    Correlated("logistic-dense", _LOGISTIC, noisy_labels, 5000, 200),
    _NAMED["logistic-a9a"],
)


class TunedFit(NamedTuple):
    """The position on the grid that cross-validation chose, and the refit there."""

    position: int
    coef: Array
    intercept: float


def _grid(task: Task) -> Array:
    """Return the strengths for a summed loss.

    The lasso is fitted with a mean one, as scikit-learn's is.
    """
    return task.strengths if task.path else np.geomspace(1e4, 1e-2, 20)


def _ours(task: Task) -> TunedFit:
    import convexlearn as cl

    is_lasso = task.loss == "squared"
    strengths = _grid(task) / (len(task.y) if is_lasso else 1)
    spec = {
        "loss": {"type": task.loss, "reduction": "mean" if is_lasso else "sum"},
        "regularizer": {"type": task.penalty, "strength": strengths},
        "tune": {"folds": _FOLDS, "shuffle": False},
    }
    model = cl.solve(spec, task.X, task.y)
    assert model.result.status == "optimal" and model.result.tuning is not None
    return TunedFit(model.result.tuning.chosen_index, model.coef, model.intercept)


def _lasso(task: Task, jobs: int, tolerance: float) -> TunedFit:
    from sklearn.linear_model import LassoCV

    alphas = _grid(task) / len(task.y)
    model = LassoCV(alphas=alphas, cv=_FOLDS, tol=tolerance, max_iter=10**6, n_jobs=jobs)
    model.fit(task.X, task.y)
    return TunedFit(int(np.abs(alphas - model.alpha_).argmin()), model.coef_, model.intercept_)


def _logistic(task: Task, solver: str, jobs: int, tolerance: float) -> TunedFit:
    from sklearn.linear_model import LogisticRegressionCV

    Cs = 1 / _grid(task)
    options = {"tol": tolerance, "max_iter": 10**5, "n_jobs": jobs}
    model = LogisticRegressionCV(Cs=Cs, cv=_FOLDS, scoring="neg_log_loss", solver=solver, **options)
    model.fit(task.X, task.y)
    return TunedFit(int(np.abs(Cs - model.C_).argmin()), model.coef_[0], model.intercept_[0])


def _peers(task: Task) -> Iterator[tuple[str, Callable[[float], TunedFit]]]:
    """Yield scikit-learn's ways to tune this task, by name, as functions of their tolerance."""
    for jobs in sorted({1, machine.cores()}):
        if task.loss == "squared":
            yield f"LassoCV, {jobs} job(s)", partial(_lasso, task, jobs)
        elif task.loss == "logistic":
            for solver in ("lbfgs", "newton-cholesky"):
                yield f"{solver}, {jobs} job(s)", partial(_logistic, task, solver, jobs)


def _timed(work: Callable[[], TunedFit]) -> tuple[float, TunedFit]:
    start = time.perf_counter()
    fit = work()
    return time.perf_counter() - start, fit


def _row(task: Task) -> dict[str, str]:
    """Time us against the fastest way in which scikit-learn reaches the same model."""

    def objective_of(fit: TunedFit) -> float:
        spec = task.at(_grid(task)[fit.position])
        return objective(spec, task.X, task.y, fit.coef, fit.intercept)

    ours = _ours(task)
    accurate = []
    for name, peer in _peers(task):
        for tolerance in 10.0 ** -np.arange(2, 11):
            seconds, fit = _timed(partial(peer, tolerance))
            if fit.position == ours.position and objective_of(fit) <= (1 + TARGET) * objective_of(
                ours
            ):
                accurate.append((seconds, name, tolerance, peer))
                break
    if not accurate:
        return {"scikit-learn": "chooses another strength"}
    _, name, tolerance, peer = min(accurate, key=lambda each: each[0])
    works = partial(_ours, task), partial(peer, tolerance)
    turns = [[_timed(work)[0] for work in works] for _ in range(_TURNS)]
    our_seconds, their_seconds = map(statistics.median, zip(*turns, strict=True))
    return {
        "both choose": f"{ours.position + 1} of {len(_grid(task))}",
        "convexlearn": duration(our_seconds),
        "scikit-learn": f"{duration(their_seconds)}, {name}, tol {tolerance:g}",
        "theirs / ours": ratio(their_seconds / our_seconds),
    }


def tuning(benchmark: BenchmarkRun) -> Report:
    """Compare cross-validation and the refit with scikit-learn's."""
    if machine.version("scikit-learn") is None:
        raise UnknownNameError("this suite needs scikit-learn, which is not installed")
    report = Report(
        f"{_FOLDS}-fold cross-validation and the refit. scikit-learn runs at the loosest tolerance "
        f"at which it makes the same choice, and its refit is within {TARGET:g} of the optimum."
    )
    for problem in benchmark.settings.problems(PROBLEMS):
        try:
            task = pose(problem)
        except MissingDataError as error:
            report.table.append({"problem": problem.name, "size": str(error)})
            continue
        with warnings.catch_warnings(action="ignore"):
            report.table.append({"problem": problem.name, "size": task.size(), **_row(task)})
    return report
