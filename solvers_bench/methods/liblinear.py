"""LIBLINEAR, through its authors' own binding. Its lists of nodes are made outside the timing.

Its primal solvers can leave the intercept free; its dual ones cannot.
"""

from functools import partial
from typing import Any

import numpy as np

from solvers_bench.methods.base import Fit, Library, Method, is_linear, tolerance_grid
from solvers_bench.problems.tasks import Task

# Its number for the solver of each loss and penalty.
_PRIMAL = {
    ("logistic", "l2"): 0,
    ("squared_hinge", "l2"): 2,
    ("squared_hinge", "l1"): 5,
    ("logistic", "l1"): 6,
}
_DUAL = {
    ("squared_hinge", "l2"): 1,
    ("hinge", "l2"): 3,
    ("multiclass_hinge", "l2"): 4,
    ("logistic", "l2"): 7,
    ("epsilon_insensitive", "l2"): 13,
}
_Solvers = dict[tuple[str, str], int]


def _takes(solvers: _Solvers, task: Task) -> bool:
    known = any(is_linear(task, [loss], [penalty]) for loss, penalty in solvers)
    return known and (solvers == _PRIMAL or not task.intercept)


def _prepare(task: Task) -> Any:
    from liblinear.liblinearutil import problem
    from scipy import sparse

    y = np.unique(task.y, return_inverse=True)[1] if task.loss == "multiclass_hinge" else task.y
    return problem(y, sparse.csr_matrix(task.X), 1 if task.intercept else -1)


def _train(solvers: _Solvers, task: Task) -> Fit:
    """Train with LIBLINEAR. The binding does not say how it ended, so what it prints is read."""
    from liblinear.liblinear import PRINT_STRING_FUN, parameter
    from liblinear.liblinearutil import train

    options = f"-s {solvers[task.loss, task.penalty]} -c {1 / task.strength} -e {task.tolerance}"
    options += f" -p {task.spec['loss'].get('epsilon', 0)}"
    if task.intercept:
        options += " -B 1 -R"
    settings = parameter(options)
    printed = list[bytes]()
    settings.print_func = PRINT_STRING_FUN(printed.append)
    model = train(task.prepared, settings)
    p = task.X.shape[1]
    claim = "warned" if any(b"WARNING" in text for text in printed) else "converged"
    if task.loss == "multiclass_hinge":
        weights = np.ctypeslib.as_array(model.w, (p, model.nr_class))
        return Fit(weights[:, np.argsort(model.get_labels())], 0.0, claim)
    sign = 1 if task.loss == "epsilon_insensitive" else model.label[0]
    weights = sign * np.ctypeslib.as_array(model.w, (p + task.intercept,))
    return Fit(weights[:p], weights[p:].sum(), claim)


BASELINES = tuple(
    Method(
        f"liblinear-{name}",
        partial(_train, solvers),
        Library("liblinear-official", ("liblinear.liblinearutil",)),
        partial(_takes, solvers),
        tolerance_grid(0, 12),
        "rows",
        prepare=_prepare,
    )
    for name, solvers in (("primal", _PRIMAL), ("dual", _DUAL))
)
