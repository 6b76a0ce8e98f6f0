"""The specialists for least squares with one constraint: c-lasso, and SPGL1.

Neither has an intercept of its own here, so the data are centred, which is part of their time.
"""

import numpy as np

from solvers_bench.methods.base import UNLIMITED, CentredData, Fit, Library, Method, tolerance_grid
from solvers_bench.problems.evaluator import linear_row
from solvers_bench.problems.tasks import Task


def _only_constraint(task: Task) -> dict[str, object]:
    constraints = task.spec.get("constraints", [])
    is_least_squares = task.kind == "linear" and task.loss == "squared"
    return constraints[0] if is_least_squares and len(constraints) == 1 else {}


def _is_lasso_with_a_zero_sum(task: Task) -> bool:
    return _only_constraint(task).get("equals") == 0 and task.penalty == "l1" and not task.is_sparse


def _is_in_an_l1_ball(task: Task) -> bool:
    is_ball = _only_constraint(task).get("norm") == "l1"
    return is_ball and task.penalty == "none" and not task.is_sparse


def _c_lasso(task: Task) -> Fit:
    """Fit by its path algorithm, which is exact and the fastest of its four."""
    from classo.compact_func import Classo

    # It still uses this name, which NumPy 2 has dropped.
    vars(np).setdefault("infty", np.inf)
    centred = CentredData.of(task)
    row = linear_row(task.spec["constraints"][0], task.X.shape[1])
    # Its loss is the sum of squares, without the half.
    matrices = centred.X, row[None, :], centred.y
    coef = Classo(matrices, 2 * task.strength, "R1", "Path-Alg", true_lam=True)
    return centred.fit(task, coef[:, None])


def _spgl1(task: Task) -> Fit:
    from spgl1 import spg_lasso

    centred = CentredData.of(task)
    radius = task.spec["constraints"][0]["radius"]
    coef = spg_lasso(centred.X, centred.y, radius, opt_tol=task.tolerance, iter_lim=UNLIMITED)[0]
    return centred.fit(task, coef[:, None])


BASELINES = (
    Method("c-lasso", _c_lasso, Library("c-lasso", ("classo",)), _is_lasso_with_a_zero_sum),
    Method("spgl1", _spgl1, Library("spgl1", ("spgl1",)), _is_in_an_l1_ball, tolerance_grid(1, 10)),
)
