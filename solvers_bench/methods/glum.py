"""glum, with the solver that it chooses for the penalty. It takes a frame as it is."""

import numpy as np

from solvers_bench.methods.base import (
    SEPARABLE,
    Fit,
    Library,
    Method,
    is_linear,
    tolerance_grid,
)
from solvers_bench.problems.tasks import Task

_FAMILIES = {
    "squared": "normal",
    "logistic": "binomial",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie",
}
# It holds a dense Hessian, which at this width takes 0.8 GB.
_WIDEST = 10_000


def _takes(task: Task) -> bool:
    task = task.arranged("one_hot")
    return is_linear(task, _FAMILIES, SEPARABLE, paths=True) and task.X.shape[1] <= _WIDEST


def _fit(task: Task) -> Fit:
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    alphas = task.strengths / task.total_weight
    is_tweedie = task.loss == "tweedie"
    model = GeneralizedLinearRegressor(
        family=TweedieDistribution(task.spec["loss"]["power"])
        if is_tweedie
        else _FAMILIES[task.loss],
        drop_first=task.kind == "frame" and task.penalty == "none",
        alpha=alphas.tolist() if task.path else alphas[0],
        alpha_search=bool(task.path),
        l1_ratio=task.l1_ratio,
        fit_intercept=task.intercept,
        gradient_tol=task.tolerance,
        max_iter=10_000,
    )
    model.fit(task.X, np.maximum(task.y, 0) if task.loss == "logistic" else task.y, task.weight)
    if task.path:
        return Fit(model.coef_path_, model.intercept_path_)
    return Fit(model.coef_, model.intercept_)


BASELINES = (
    Method("glum", _fit, Library("glum", ("glum",)), _takes, tolerance_grid(0, 12), "columns"),
)
