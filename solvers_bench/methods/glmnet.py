"""R's glmnet, timed inside R. Like adelie, it also tries one strength at the end of a short path.

It minimises the mean loss + λ·(α‖w‖₁ + (1 − α)/2·‖w‖²). Under the squared loss it first divides the
targets by their deviation s, which divides the ridge by s. `_penalty` makes up for both.
"""

from functools import partial
from typing import Any

import numpy as np

from solvers_bench.methods.base import (
    APPROACH,
    SEPARABLE,
    UNLIMITED,
    Fit,
    Library,
    Method,
    fit_of_strengths,
    is_linear,
    tolerance_grid,
)
from solvers_bench.methods.r_session import RSession
from solvers_bench.problems.base import Array
from solvers_bench.problems.tasks import Task

# No path is cut short. The two small fits load what R would load in the first timed one.
R = RSession("""
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, mxit = 10000, mxitnr = 10000)
for (x in list(diag(3), Matrix::sparseMatrix(1:3, 1:3, x = 1))) glmnet(x, 1:3, lambda = 1)
""")
LIBRARY = Library("r-glmnet", ())
_FAMILIES = {
    "squared": "'gaussian'",
    "logistic": "'binomial'",
    "poisson": "'poisson'",
    "softmax": "'multinomial'",
    "cox": "'cox'",
    "gamma": "Gamma('log')",
}
# Its covariance updates keep a matrix with a side for each column.
_WIDEST_COVARIANCE = 5000


def _takes(task: Task) -> bool:
    has_model = (
        is_linear(task, _FAMILIES, SEPARABLE, paths=True)
        or is_linear(task, ["cox"], SEPARABLE, paths=True, targets=True)
        or is_linear(task, ["softmax"], ["l21"], paths=True)
        or is_linear(task, ["squared"], ["l21"], paths=True, targets=True)
    )
    return has_model and task.X.shape[1] > 1


def _can_approach(task: Task) -> bool:
    return _takes(task) and not task.path and task.penalty != "none"


def suits_covariance(task: Task) -> bool:
    """Return whether a task is tall least squares, where covariance updates can pay."""
    is_least_squares = _takes(task) and task.loss == "squared" and task.y.ndim == 1
    return is_least_squares and task.X.shape[1] <= min(len(task.y), _WIDEST_COVARIANCE)


def load(task: Task) -> None:
    """Give R the task's data, as `x` and `y`."""
    R.assign("x", task.X)
    R.assign("y", task.y)
    if task.loss == "cox":
        R.run("colnames(y) <- c('time', 'status')")


def _penalty(task: Task, strengths: Array) -> tuple[Array, float]:
    """Return glmnet's λ for each of our strengths, and its α."""
    l1 = task.l1_ratio
    l2 = 1 - l1
    if task.loss == "squared":
        l2 *= task.y.std() if task.intercept else np.sqrt(np.mean(task.y**2))
    return strengths * (l1 + l2) / len(task.y), l1 / (l1 + l2)


def arguments(task: Task, strengths: Array, updates: str) -> str:
    """Give R the strengths, and return the arguments that pose the task to glmnet.

    `updates` is `naive` or `covariance`.
    """
    lambdas, alpha = _penalty(task, strengths)
    R.assign("lambda", lambdas)
    R.run(f"glmnet.control(epsnr = {task.tolerance})")
    n, p = task.X.shape
    has_targets = task.y.ndim > 1 and task.loss == "squared"
    options: dict[str, Any] = {
        "family": "'mgaussian'" if has_targets else _FAMILIES[task.loss],
        "lambda": "lambda",
        "alpha": alpha,
        "standardize": "FALSE",
        "intercept": "TRUE" if task.intercept else "FALSE",
        "thresh": task.tolerance,
        "maxit": UNLIMITED,
        "type.gaussian": f"'{updates}'",
        "type.multinomial": "'grouped'" if task.penalty == "l21" else "'ungrouped'",
    }
    if task.penalty == "l1" and task.loss != "softmax":
        # It sets aside room for this many coefficients, and a lasso has at most n.
        options["pmax"] = min(p, 2 * n + 20)
    return ", ".join(["x", "y", *(f"{name} = {value}" for name, value in options.items())])


def coefficients(task: Task, fit: str, n_strengths: int) -> tuple[Array, Array]:
    """Return the coefficients and intercepts at each strength of the fit that R has by a name."""
    from scipy import sparse

    (n_fitted,) = R.values(f"length({fit}$lambda)")
    if n_fitted < n_strengths:
        raise RuntimeError(f"it stopped after {n_fitted:.0f} of {n_strengths} strengths")
    p = task.X.shape[1]
    # Several outputs have a matrix each, and these are stacked.
    R.run(f"beta <- as(do.call(rbind, c({fit}$beta)), 'generalMatrix')")
    R.run("beta <- as(beta, 'CsparseMatrix')")
    if task.loss == "cox":
        R.run(f"{fit}$a0 <- numeric({n_strengths})")
    intercepts = R.values(f"{fit}$a0").reshape(n_strengths, -1)
    n_outputs = intercepts.shape[1]
    entries = tuple(R.values(f"beta@{slot}") for slot in "xip")
    coefs = sparse.csr_array(entries, (n_strengths, n_outputs * p)).toarray()
    if n_outputs == 1:
        return coefs, intercepts[:, 0]
    return coefs.reshape(n_strengths, n_outputs, p).transpose(0, 2, 1), intercepts


def _solve(approach: tuple[float, ...], updates: str, task: Task) -> Fit:
    strengths = np.append(np.multiply(approach, task.strength), task.strengths)
    seconds = R.seconds(f"fit <- glmnet({arguments(task, strengths, updates)})")
    coefs, intercepts = coefficients(task, "fit", len(strengths))
    fit = fit_of_strengths(task, coefs[len(approach) :], intercepts[len(approach) :])
    return fit._replace(seconds=seconds)


BASELINES = tuple(
    Method(
        name,
        partial(_solve, approach, updates),
        LIBRARY,
        takes,
        tolerance_grid(3, 18),
        "columns",
        start=8,
        prepare=load,
    )
    for name, approach, updates, takes in (
        ("glmnet-naive", (), "naive", _takes),
        ("glmnet-covariance", (), "covariance", suits_covariance),
        ("glmnet-approach", APPROACH, "naive", _can_approach),
    )
)
