"""scikit-learn, with each of its solvers for a model."""

from functools import partial
from typing import Any

import numpy as np

from solvers_bench.methods.base import (
    UNLIMITED,
    CentredData,
    Fit,
    Library,
    Method,
    coefficient_by_row,
    is_linear,
    is_quantile_regression,
    tolerance_grid,
)
from solvers_bench.methods.libsvm import CACHE_MEGABYTES, is_svm
from solvers_bench.problems.frames import first_levels
from solvers_bench.problems.tasks import Task

_LIBRARY = Library("scikit-learn", ("sklearn.linear_model", "sklearn.svm"))
_TOLERANCES = tolerance_grid(0, 12)
_CLASSIFYING = ("logistic", "softmax")
_LOG_LINKED = ("poisson", "gamma", "tweedie")
# A frame of up to this many features is encoded densely, which is then faster.
_WIDEST_DENSE = 100
# A Hessian of more columns than this is too large to factorise at every step.
_WIDEST_HESSIAN = 5000


def _has_coordinate_descent(task: Task) -> bool:
    several = is_linear(task, ["squared"], ["l21"], paths=True, targets=True) and not task.is_sparse
    return several or is_linear(task, ["squared"], ["l1", "elastic_net"], paths=True)


def _coordinate_descent(task: Task) -> Fit:
    from sklearn.linear_model import enet_path

    centred = CentredData.of(task)
    n, p = task.X.shape
    _, coefs, _ = enet_path(
        centred.X,
        centred.y,
        l1_ratio=task.l1_ratio,
        alphas=task.strengths / n,
        precompute=bool(n > p and not task.is_sparse and task.y.ndim == 1),
        copy_X=False,
        tol=task.tolerance,
        max_iter=UNLIMITED,
        **centred.offsets,
    )
    return centred.fit(task, coefs)


def _has_glm(solver: str, task: Task) -> bool:
    if solver == "saga":
        return is_linear(task, _CLASSIFYING, ["none", "l1", "l2", "elastic_net"])
    losses = _CLASSIFYING if solver == "newton-cg" else (*_CLASSIFYING, *_LOG_LINKED)
    if task.loss == "tweedie":
        task = task.arranged("one_hot")
    return is_linear(task, losses, ["none", "l2"]) and (
        solver != "newton-cholesky" or task.X.shape[1] <= _WIDEST_HESSIAN
    )


def _glm(solver: str, task: Task) -> Fit:
    from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor

    options = {"solver": solver, "tol": task.tolerance, "max_iter": UNLIMITED}
    options["fit_intercept"] = task.intercept
    if task.loss in _CLASSIFYING:
        C = 1 / task.strength if task.strength else float("inf")
        model = LogisticRegression(C=C, l1_ratio=task.l1_ratio, random_state=0, **options)
        coef = model.fit(task.X, task.y).coef_
        return Fit(coef[0] if task.loss == "logistic" else coef.T, model.intercept_)
    if task.loss == "tweedie":
        return _tweedie(task, options)
    regressor = PoissonRegressor if task.loss == "poisson" else GammaRegressor
    model = regressor(alpha=task.strength / len(task.y), **options).fit(task.X, task.y)
    return Fit(model.coef_, model.intercept_)


def _tweedie(task: Task, options: dict[str, Any]) -> Fit:
    """Fit a Tweedie regression. A frame is encoded first, as others do within their own time."""
    from sklearn.linear_model import TweedieRegressor

    X = task.arranged("one_hot").X
    if task.kind == "frame":
        X = X.toarray() if X.shape[1] <= _WIDEST_DENSE else X
        if task.penalty == "none":
            X = X[:, np.delete(np.arange(X.shape[1]), first_levels(task.X))]
    power = task.spec["loss"]["power"]
    alpha = task.strength / task.total_weight
    model = TweedieRegressor(power=power, alpha=alpha, link="log", **options)
    return Fit(model.fit(X, task.y, task.weight).coef_, model.intercept_)


def _has_ridge(task: Task) -> bool:
    return any(is_linear(task, ["squared"], ["none", "l2"], targets=t) for t in (False, True))


def _ridge(task: Task) -> Fit:
    from sklearn.linear_model import Ridge

    model = Ridge(task.strength, fit_intercept=task.intercept, tol=task.tolerance)
    return Fit(model.fit(task.X, task.y).coef_.T, model.intercept_)


def _has_linear_svm(task: Task) -> bool:
    """Return whether a task is a linear SVM with no intercept, which this would penalise."""
    losses = ["hinge", "squared_hinge", "multiclass_hinge", "epsilon_insensitive"]
    return is_linear(task, losses, ["l2"]) and not task.intercept


def _linear_svm(task: Task) -> Fit:
    """Fit by its copy of LIBLINEAR, which unlike the original takes any number of iterations."""
    from sklearn.svm import LinearSVC, LinearSVR

    options = {"C": 1 / task.strength, "tol": task.tolerance, "max_iter": UNLIMITED}
    options |= {"fit_intercept": False, "random_state": 0}
    if task.loss == "multiclass_hinge":
        model = LinearSVC(multi_class="crammer_singer", **options)
        return Fit(model.fit(task.X, task.y).coef_.T, 0.0)
    if task.loss == "epsilon_insensitive":
        model = LinearSVR(epsilon=task.spec["loss"]["epsilon"], **options)
    else:
        model = LinearSVC(loss=task.loss, **options)
    return Fit(model.fit(task.X, task.y).coef_.ravel(), 0.0)


def _svc(task: Task) -> Fit:
    from sklearn.svm import SVC

    kernel = (
        {"gamma": task.spec["kernel"]["gamma"]} if task.kind == "kernel" else {"kernel": "linear"}
    )
    model = SVC(C=1 / task.strength, tol=task.tolerance, cache_size=CACHE_MEGABYTES, **kernel)
    dual = model.fit(task.X, task.y).dual_coef_
    coef = coefficient_by_row(task, model.support_, (dual.toarray() if task.is_sparse else dual)[0])
    if task.kind == "kernel":
        return Fit(coef, model.intercept_[0], predict=model.predict)
    return Fit(task.X.T @ coef, model.intercept_[0])


def _quantile(task: Task) -> Fit:
    from sklearn.linear_model import QuantileRegressor

    tau, strength = task.pinball
    model = QuantileRegressor(
        quantile=tau, alpha=strength / len(task.y), fit_intercept=task.intercept, solver="highs-ipm"
    )
    return Fit(model.fit(task.X, task.y).coef_, model.intercept_)


SVC = Method("sklearn-svc", _svc, _LIBRARY, is_svm, tolerance_grid(1, 9), "rows", start=4)
LIBLINEAR = Method("sklearn-liblinear", _linear_svm, _LIBRARY, _has_linear_svm, _TOLERANCES, "rows")
GLMS = tuple(
    Method(f"sklearn-{s}", partial(_glm, s), _LIBRARY, partial(_has_glm, s), _TOLERANCES, "rows")
    for s in ("lbfgs", "newton-cg", "newton-cholesky", "saga")
)
BASELINES = (
    Method(
        "sklearn-cd", _coordinate_descent, _LIBRARY, _has_coordinate_descent, _TOLERANCES, "columns"
    ),
    Method("sklearn-ridge", _ridge, _LIBRARY, _has_ridge, _TOLERANCES),
    *GLMS,
    LIBLINEAR,
    SVC,
    Method("sklearn-quantile", _quantile, _LIBRARY, is_quantile_regression),
)
