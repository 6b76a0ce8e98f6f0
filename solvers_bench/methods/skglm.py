"""skglm's solvers, called directly, so that its estimators' checks and copies are not timed."""

from functools import partial
from typing import Any

import numpy as np

from solvers_bench.methods.base import (
    SEPARABLE,
    UNLIMITED,
    CentredData,
    Fit,
    Library,
    Method,
    fit_of_strengths,
    is_linear,
    tolerance_grid,
)
from solvers_bench.problems.tasks import Task

_ROUNDS = 1000  # of the working set


def _takes(task: Task) -> bool:
    """Return whether skglm has this model. Its square-root lasso and groups need dense data."""
    needs_dense = is_linear(task, ["residual_norm"], ["l1"], paths=True) or is_linear(
        task, ["squared", "logistic"], ["group_l2"], paths=True
    )
    losses = ["squared", "huber", "logistic", "poisson", "gamma"]
    return (
        is_linear(task, losses, SEPARABLE, paths=True)
        or is_linear(task, ["squared"], ["l21"], paths=True, targets=True)
        or (needs_dense and not task.is_sparse)
    )


def _has_gram(task: Task) -> bool:
    tall = is_linear(task, ["squared"], ["l1", "elastic_net"]) and len(task.y) > task.X.shape[1]
    return tall and not task.is_sparse


def _components(task: Task) -> tuple[Any, Any, Any]:
    """Return the solver's class, the datafit, and the penalty as a function of its strength."""
    from skglm import datafits, penalties, solvers
    from skglm.experimental.sqrt_lasso import SqrtQuadratic
    from skglm.utils.data import grp_converter

    if task.penalty == "l21":
        return solvers.MultiTaskBCD, datafits.QuadraticMultiTask(), penalties.L2_1
    if task.penalty == "group_l2":
        groups = task.groups
        indices, starts = grp_converter(groups, task.X.shape[1])
        layout = {"weights": np.ones(len(groups)), "grp_ptr": starts, "grp_indices": indices}
        penalty = partial(penalties.WeightedGroupL2, **layout)
        if task.loss == "squared":
            return solvers.GroupBCD, datafits.QuadraticGroup(starts, indices), penalty
        return solvers.GroupProxNewton, datafits.LogisticGroup(starts, indices), penalty
    mixed = partial(penalties.L1_plus_L2, l1_ratio=task.l1_ratio)
    penalty = penalties.L1 if task.penalty == "l1" else mixed
    if task.loss == "huber":
        return solvers.AndersonCD, datafits.Huber(task.spec["loss"]["delta"]), penalty
    if task.loss == "squared":
        return solvers.AndersonCD, datafits.Quadratic(), penalty
    nonquadratic = {
        "logistic": datafits.Logistic,
        "poisson": datafits.Poisson,
        "gamma": datafits.Gamma,
    }
    return solvers.ProxNewton, nonquadratic.get(task.loss, SqrtQuadratic)(), penalty


def _solve(task: Task) -> Fit:
    solver_class, datafit, penalty = _components(task)
    X = task.X
    y = np.asfortranarray(task.y)
    n, p = task.X.shape
    solver = solver_class(tol=task.tolerance, max_iter=_ROUNDS, fit_intercept=task.intercept)
    w = np.zeros((p + task.intercept, *y.shape[1:]))
    scores = np.zeros(y.shape)
    path = []
    worst_violation = 0.0
    for alpha in task.strengths / (1 if task.loss == "residual_norm" else n):
        # It updates both in place, which warms the next start.
        w, _, violation = solver.solve(X, y, datafit, penalty(alpha), w, scores)
        path.append(w.copy())
        worst_violation = max(worst_violation, violation)
    coefs = np.array(path)
    claim = "converged" if worst_violation <= task.tolerance else "stopped"
    return fit_of_strengths(task, coefs[:, :p], coefs[:, p:].sum(axis=1), claim)


def _gram(task: Task) -> Fit:
    from skglm.penalties import L1_plus_L2
    from skglm.solvers import GramCD

    centred = CentredData.of(task)
    penalty = L1_plus_L2(task.strength / len(task.y), task.l1_ratio)
    solver = GramCD(max_iter=UNLIMITED, tol=task.tolerance, fit_intercept=False)
    return centred.fit(task, solver.solve(centred.X, centred.y, None, penalty)[0][:, None])


_LIBRARY = Library("skglm", ("skglm", "skglm.experimental"), compiles=True)
BASELINES = (
    Method("skglm", _solve, _LIBRARY, _takes, tolerance_grid(0, 12), "columns"),
    Method("skglm-gram", _gram, _LIBRARY, _has_gram, tolerance_grid(0, 12), "columns"),
)
