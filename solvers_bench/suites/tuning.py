"""Cross-validation and the refit, against scikit-learn and glmnet on the same folds and grid."""

import statistics
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from solvers_bench.harness import machine
from solvers_bench.harness.benchmark_run import BenchmarkRun
from solvers_bench.harness.report import Report, duration, ratio
from solvers_bench.harness.stopwatch import timed
from solvers_bench.methods import glmnet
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
    Correlated(
        "lasso-300x3000", _LASSO, gaussian, 300, 3000, correlation=0.3, relevant=20, **_PATH
    ),
    Text("lasso-text", _LASSO, gaussian, 2000, 4000, **_PATH),
    Correlated("logistic-dense", _LOGISTIC, noisy_labels, 5000, 200),
    _NAMED["logistic-a9a"],
)


class TunedFit(NamedTuple):
    """The position on the grid that cross-validation chose, and the refit there."""

    position: int
    coef: Array
    intercept: float
    seconds: float | None = None  # by its own clock, where it ran in R


class _Peer(NamedTuple):
    """One way in which a library tunes a task."""

    name: str
    tune: Callable[[float], TunedFit]  # from its tolerance
    exponents: range  # of the tolerances 10^−k, from loose to tight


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


def _cv_glmnet(task: Task, updates: str, jobs: int, tolerance: float) -> TunedFit:
    grid = _grid(task)
    arguments = glmnet.arguments(task._replace(tolerance=tolerance), grid, updates)
    if jobs > 1:
        glmnet.R.run(f"doParallel::registerDoParallel(cores = {jobs})")
        arguments += ", parallel = TRUE"
    seconds = glmnet.R.seconds(f"tuned <- cv.glmnet({arguments}, foldid = folds)")
    coefs, intercepts = glmnet.coefficients(task, "tuned$glmnet.fit", len(grid))
    position = int(glmnet.R.values("tuned$index")[0]) - 1
    return TunedFit(position, coefs[position], intercepts[position], seconds)


def _scikit_learn_peers(task: Task) -> Iterator[_Peer]:
    exponents = range(2, 11)
    for jobs in sorted({1, machine.cores()}):
        if task.loss == "squared":
            yield _Peer(f"LassoCV, {jobs} job(s)", partial(_lasso, task, jobs), exponents)
        elif task.loss == "logistic":
            for solver in ("lbfgs", "newton-cholesky"):
                tune = partial(_logistic, task, solver, jobs)
                yield _Peer(f"{solver}, {jobs} job(s)", tune, exponents)


def _glmnet_peers(task: Task) -> Iterator[_Peer]:
    """Yield the ways in which `cv.glmnet` tunes a lasso.

    Its loss is a mean, so in the folds it cannot have the strengths of our summed logistic loss.
    """
    if task.loss != "squared":
        return
    glmnet.load(task)
    folds = np.array_split(task.y, _FOLDS)
    glmnet.R.assign("folds", np.repeat(1 + np.arange(_FOLDS), list(map(len, folds))))
    most_jobs = machine.cores() if machine.version("r-doParallel") else 1
    for updates in ("naive", "covariance") if glmnet.suits_covariance(task) else ("naive",):
        for jobs in sorted({1, most_jobs}):
            tune = partial(_cv_glmnet, task, updates, jobs)
            yield _Peer(f"{updates}, {jobs} job(s)", tune, range(5, 17))


# By distribution, its column's heading and its ways to tune a task.
_LIBRARIES = {
    "scikit-learn": ("scikit-learn", _scikit_learn_peers),
    glmnet.LIBRARY.distribution: ("cv.glmnet", _glmnet_peers),
}


class _Setting(NamedTuple):
    """A peer at a tolerance, with its time there."""

    seconds: float
    peer: _Peer
    tolerance: float


def _time(work: Callable[[], TunedFit]) -> tuple[float, TunedFit]:
    """Return a fit's seconds, by its own clock if it has one, and the fit."""
    seconds, fit = timed(work)
    return fit.seconds or seconds, fit


def _loosest_accurate(peer: _Peer, is_accurate: Callable[[TunedFit], bool]) -> _Setting | None:
    """Return the peer at the loosest tolerance that is accurate, to within half a decade."""

    def at(exponent: float) -> _Setting | None:
        tolerance = 10.0**-exponent
        seconds, fit = _time(partial(peer.tune, tolerance))
        return _Setting(seconds, peer, tolerance) if is_accurate(fit) else None

    for exponent in peer.exponents:
        if setting := at(exponent):
            return at(exponent - 0.5) or setting
    return None


def _compare(task: Task) -> tuple[dict[str, str], dict[str, float]]:
    """Time us against the fastest way in which each library reaches the same model.

    Return the cells of the table, and by heading the library's time over ours.
    """
    ours = _ours(task)
    spec = task.at(_grid(task)[ours.position])
    highest = (1 + TARGET) * objective(spec, task.X, task.y, ours.coef, ours.intercept)

    def is_accurate(fit: TunedFit) -> bool:
        reached = objective(spec, task.X, task.y, fit.coef, fit.intercept)
        return fit.position == ours.position and reached <= highest

    row = {"we choose": f"{ours.position + 1} of {len(_grid(task))}", "convexlearn": ""}
    fastest = {}
    for distribution, (heading, peers) in _LIBRARIES.items():
        if machine.version(distribution) is None:
            row[heading] = f"missing {distribution}"
            continue
        settings = [_loosest_accurate(peer, is_accurate) for peer in peers(task)]
        if any(settings):
            fastest[heading] = min(filter(None, settings), key=lambda each: each.seconds)
        elif settings:
            row[heading] = "chooses another strength"

    works = [partial(_ours, task)]
    works += [partial(each.peer.tune, each.tolerance) for each in fastest.values()]
    turns = [[_time(work)[0] for work in works] for _ in range(_TURNS)]
    our_seconds, *their_seconds = map(statistics.median, zip(*turns, strict=True))
    row["convexlearn"] = duration(our_seconds)
    ratios = {}
    for (heading, setting), seconds in zip(fastest.items(), their_seconds, strict=True):
        ratios[heading] = seconds / our_seconds
        row[heading] = f"{duration(seconds)}, {setting.peer.name}, tol {setting.tolerance:.0e}"
        row[f"{heading} / ours"] = ratio(ratios[heading])
    return row, ratios


def tuning(benchmark: BenchmarkRun) -> Report:
    """Compare cross-validation and the refit with scikit-learn's and glmnet's."""
    report = Report(
        f"{_FOLDS}-fold cross-validation and the refit. A peer runs at the loosest tolerance "
        f"at which it makes the same choice, and its refit is within {TARGET:g} of the optimum."
    )
    for problem in benchmark.settings.problems(PROBLEMS):
        try:
            task = pose(problem)
        except MissingDataError as error:
            report.table.append({"problem": problem.name, "size": str(error)})
            continue
        with warnings.catch_warnings(action="ignore"), closing(glmnet.R):
            row, ratios = _compare(task)
        report.table.append({"problem": problem.name, "size": task.size(), **row})
        for heading, value in ratios.items():
            report.figures.setdefault(heading, {})[problem.name] = value
    for heading, by_problem in report.figures.items():
        worst = min(by_problem, key=by_problem.get)
        n_no_slower = sum(value >= 1 for value in by_problem.values())
        report.summary.append(
            f"We are no slower than {heading} on {n_no_slower} of {len(by_problem)}; its time over "
            f"ours is at worst {ratio(by_problem[worst])}, on {worst}."
        )
    return report
