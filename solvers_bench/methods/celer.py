"""celer, through the path functions that its estimators call, with their pruning."""

from typing import Any

import numpy as np

from solvers_bench.methods.base import (
    CentredData,
    Fit,
    Library,
    Method,
    fit_of_strengths,
    is_linear,
    tolerance_grid,
)
from solvers_bench.problems.tasks import Task


def _takes(task: Task) -> bool:
    """Return whether celer has this model.

    Its logistic regression has no intercept, and its several targets no sparse data.
    """
    return (
        is_linear(task, ["squared"], ["l1", "elastic_net", "group_l2"], paths=True)
        or (is_linear(task, ["logistic"], ["l1"], paths=True) and not task.intercept)
        or (is_linear(task, ["squared"], ["l21"], paths=True, targets=True) and not task.is_sparse)
    )


def _solve(task: Task) -> Fit:
    from celer.homotopy import celer_path, mtl_path

    options: dict[str, Any] = {"tol": task.tolerance, "max_iter": 1000, "prune": True}
    if task.loss == "logistic":
        path = celer_path(task.X, task.y, "logreg", alphas=task.strengths, use_PN=True, **options)
        return fit_of_strengths(task, path[1].T, np.zeros(len(task.strengths)))
    centred = CentredData.of(task)
    alphas = task.strengths / len(task.y)
    if task.penalty == "l21":
        return centred.fit(task, mtl_path(centred.X, centred.y, alphas=alphas, **options)[1])
    grouped = task.penalty == "group_l2"
    options |= {"groups": task.groups} if grouped else {"l1_ratio": task.l1_ratio}
    model = "grouplasso" if grouped else "lasso"
    path = celer_path(centred.X, centred.y, model, alphas=alphas, **options, **centred.offsets)
    return centred.fit(task, path[1])


BASELINES = (
    Method("celer", _solve, Library("celer", ("celer",)), _takes, tolerance_grid(0, 12), "columns"),
)
