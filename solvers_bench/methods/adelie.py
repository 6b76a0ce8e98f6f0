"""adelie. It is made for paths, so it also tries a single strength at the end of a short one."""

from functools import partial

import numpy as np

from solvers_bench.methods.base import (
    APPROACH,
    UNLIMITED,
    Fit,
    Library,
    Method,
    fit_of_strengths,
    is_linear,
    tolerance_grid,
)
from solvers_bench.problems.evaluator import indicators
from solvers_bench.problems.tasks import Task


def _takes(paths: bool, task: Task) -> bool:
    """Return whether adelie has this model. Its groups must be runs of columns."""
    if is_linear(task, ["squared", "logistic", "poisson"], ["group_l2"], paths):
        return [j for group in task.groups for j in group] == list(range(task.X.shape[1]))
    return (
        is_linear(task, ["squared", "logistic", "poisson"], ["l1", "elastic_net"], paths)
        or is_linear(task, ["squared"], ["l21"], paths, targets=True)
        or is_linear(task, ["cox"], ["l1", "elastic_net"], paths, targets=True)
        or is_linear(task, ["softmax"], ["l21"], paths)
    )


def _solve(approach: tuple[float, ...], threaded: bool, task: Task) -> Fit:
    import adelie as ad

    y = task.y
    p = task.X.shape[1]
    threads = task.threads if threaded else 1
    if task.loss == "softmax":
        y = indicators(y).astype(float)
        family = ad.glm.multinomial(y)
    elif task.loss == "squared":
        family = (ad.glm.multigaussian if y.ndim > 1 else ad.glm.gaussian)(y)
    elif task.loss == "cox":
        family = ad.glm.cox(np.zeros(len(y)), *y.T.copy())
        y = y[:, 0]
    elif task.loss == "poisson":
        family = ad.glm.poisson(y)
    else:
        family = ad.glm.binomial(np.maximum(y, 0))
    group_starts = (
        np.array([g[0] for g in task.groups]) if task.penalty == "group_l2" else np.arange(p)
    )
    strengths = np.append(np.multiply(approach, task.strength), task.strengths)
    state = ad.grpnet(
        (ad.matrix.sparse if task.is_sparse else ad.matrix.dense)(task.X, n_threads=threads),
        family,
        groups=group_starts,
        penalty=np.ones(len(group_starts)),
        alpha=task.l1_ratio,
        lmda_path=strengths / y.size,
        intercept=task.intercept,
        tol=task.tolerance,
        irls_tol=task.tolerance,
        max_iters=UNLIMITED,
        n_threads=threads,
        early_exit=False,
        progress_bar=False,
    )
    if len(state.lmdas) < len(strengths):
        raise RuntimeError(f"it stopped after {len(state.lmdas)} of {len(strengths)} strengths")
    coefs = state.betas[len(approach) :].toarray().reshape(-1, p, *y.shape[1:])
    return fit_of_strengths(task, coefs, state.intercepts[len(approach) :])


BASELINES = tuple(
    Method(
        name,
        partial(_solve, approach, threaded),
        Library("adelie", ("adelie",)),
        partial(_takes, not approach),
        tolerance_grid(3, 18),
        "columns",
        start=6,
    )
    for name, approach, threaded in (
        ("adelie", (), False),
        ("adelie-threads", (), True),
        ("adelie-approach", APPROACH, False),
    )
)
