"""LIBSVM, through its authors' own binding. Its lists of nodes are made outside the timing."""

from typing import Any

import numpy as np

from solvers_bench.methods.base import (
    Fit,
    Library,
    Method,
    coefficient_by_row,
    is_linear,
    tolerance_grid,
)
from solvers_bench.problems.tasks import Task

# As large as our default memory budget.
CACHE_MEGABYTES = 2000


def is_svm(task: Task) -> bool:
    """Return whether a task is an SVM with a free intercept, and the RBF kernel or none."""
    has_kernel = task.kind == "kernel" and (task.loss, task.penalty) == ("hinge", "l2")
    return (has_kernel or is_linear(task, ["hinge"], ["l2"])) and task.intercept


def _prepare(task: Task) -> Any:
    from libsvm.svmutil import svm_problem
    from scipy import sparse

    return svm_problem(task.y, sparse.csr_matrix(task.X))


def _train(task: Task) -> Fit:
    from libsvm.svmutil import svm_train

    kernel = f"-t 2 -g {task.spec['kernel']['gamma']}" if task.kind == "kernel" else "-t 0"
    options = f"-q {kernel} -c {1 / task.strength} -e {task.tolerance} -m {CACHE_MEGABYTES}"
    model = svm_train(task.prepared, options)
    sign = model.label[0]
    count = model.l
    support = np.array(model.sv_indices[:count]) - 1
    coef = coefficient_by_row(task, support, sign * np.array(model.sv_coef[0][:count]))
    return Fit(coef if task.kind == "kernel" else task.X.T @ coef, -sign * model.rho[0])


_LIBRARY = Library("libsvm-official", ("libsvm.svmutil",))
BASELINES = (
    Method(
        "libsvm", _train, _LIBRARY, is_svm, tolerance_grid(1, 9), "rows", start=4, prepare=_prepare
    ),
)
