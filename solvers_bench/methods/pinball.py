"""pinball-qr: quantreg's Frisch-Newton code, without and with Portnoy and Koenker's preprocessing.

The design is made outside the timing. Under `l1` it gains two rows for each feature, whose check
losses add up to the penalty.
"""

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
from solvers_bench.problems.base import Array
from solvers_bench.problems.tasks import Task


def _takes(task: Task) -> bool:
    return is_linear(task, ["absolute", "quantile"], ["none", "l1"]) and not task.is_sparse


def _design(task: Task) -> tuple[Array, Array]:
    X = with_intercept_column(task)
    if task.penalty == "none":
        return X, task.y
    rows = task.pinball[1] * np.eye(X.shape[1])[task.intercept :]
    return np.vstack([X, rows, -rows]), np.append(task.y, np.zeros(2 * len(rows)))


def _solve(preprocess: bool, task: Task) -> Fit:
    from pinball.linear.solvers.fnb import FNBSolver
    from pinball.linear.solvers.pfn import PreprocessingSolver

    solver = FNBSolver(eps=task.tolerance)
    solver = PreprocessingSolver(solver) if preprocess else solver
    result = solver.solve(*task.prepared, task.pinball[0])
    return fit_with_intercept_first(
        task, result.coefficients, "stopped" if result.status else "converged"
    )


BASELINES = tuple(
    Method(
        name,
        partial(_solve, preprocess),
        Library("pinball-qr", ("pinball",)),
        _takes,
        tolerance_grid(1, 9),
        "rows",
        prepare=_design,
    )
    for name, preprocess in (("pinball-pfn", True), ("pinball-fn", False))
)
