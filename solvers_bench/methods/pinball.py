"""pinball-qr: quantreg's Frisch-Newton code, without and with Portnoy and Koenker's preprocessing.

The design is made outside the timing.
"""

from functools import partial

from solvers_bench.methods.base import (
    Fit,
    Library,
    Method,
    fit_with_intercept_first,
    is_quantile_regression,
    quantile_design,
    tolerance_grid,
)
from solvers_bench.problems.tasks import Task


def _takes(task: Task) -> bool:
    return is_quantile_regression(task) and not task.is_sparse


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
        prepare=quantile_design,
    )
    for name, preprocess in (("pinball-pfn", True), ("pinball-fn", False))
)
