"""statsmodels, on dense data with no penalty. The column of ones is added outside the timing."""

from functools import partial

import numpy as np

from solvers_bench.methods.base import (
    Fit,
    Library,
    Method,
    fit_with_intercept_first,
    is_linear,
    tolerance_grid,
    with_intercept_column,
)
from solvers_bench.problems.tasks import Task


def _takes(task: Task) -> bool:
    losses = ["absolute", "quantile", "huber", "logistic", "poisson"]
    return is_linear(task, losses, ["none"]) and not task.is_sparse


def _fit(task: Task) -> Fit:
    import statsmodels.api as sm

    X = task.prepared
    y = task.y
    tolerance = task.tolerance
    if task.loss == "huber":
        # With its scale held at 1, the threshold is ours.
        model = sm.RLM(y, X, M=sm.robust.norms.HuberT(task.spec["loss"]["delta"]))
        options = {"update_scale": False, "start_scale": 1.0, "conv": "coefs"}
        fitted = model.fit(maxiter=10_000, tol=tolerance, **options)
    elif task.loss in ("absolute", "quantile"):
        fitted = sm.QuantReg(y, X).fit(task.pinball[0], p_tol=tolerance, max_iter=100_000)
    else:
        family, y = (sm.Poisson, y) if task.loss == "poisson" else (sm.Logit, np.maximum(y, 0))
        model = family(y, X, check_rank=False)
        fitted = model.fit(method="newton", tol=tolerance, maxiter=1000, disp=False)
    return fit_with_intercept_first(task, fitted.params)


def _fit_ordinal(method: str, task: Task) -> Fit:
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    model = OrderedModel(task.y, task.X, distr="logit")
    tolerances = {"bfgs": {"gtol": task.tolerance}, "lbfgs": {"pgtol": task.tolerance, "factr": 10}}
    options = tolerances.get(method, {"tol": task.tolerance})
    # We give errors too, but it is spared its numerical Hessian.
    fitted = model.fit(method=method, maxiter=1000, disp=False, skip_hessian=True, **options)
    thresholds = model.transform_threshold_params(fitted.params)[1:-1]
    return Fit(fitted.params[: task.X.shape[1]], thresholds)


def _takes_ordinal(task: Task) -> bool:
    return is_linear(task, ["ordinal"], ["none"])


_LIBRARY = Library("statsmodels", ("statsmodels.api", "statsmodels.miscmodels.ordinal_model"))
BASELINES = (
    Method(
        "statsmodels", _fit, _LIBRARY, _takes, tolerance_grid(0, 10), prepare=with_intercept_column
    ),
    *(
        Method(
            f"statsmodels-{name}",
            partial(_fit_ordinal, name),
            _LIBRARY,
            _takes_ordinal,
            tolerance_grid(1, 10),
            start=4,
        )
        for name in ("lbfgs", "bfgs", "newton")
    ),
)
