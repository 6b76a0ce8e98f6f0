"""R's quantreg, through the fitting functions that `rq` calls, and timed inside R.

The design is made outside the timing.
"""

from collections.abc import Callable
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
from solvers_bench.methods.r_session import RSession
from solvers_bench.problems.tasks import Task

_R = RSession("suppressMessages(library(quantreg))")
_TOLERANCES = tolerance_grid(1, 9)
# The simplex method's time grows with the square of the rows.
_MOST_SIMPLEX_ROWS = 10_000
# The sparse method is given room for a full Cholesky factor.
_WIDEST_SPARSE = 10_000
_SPARSE_CONTROL = "list(small = tolerance, tmpmax = room, nnzlmax = room, nsubmax = room)"


def _is_dense(task: Task) -> bool:
    return is_quantile_regression(task) and not task.is_sparse


def _is_short(task: Task) -> bool:
    return _is_dense(task) and len(task.y) <= _MOST_SIMPLEX_ROWS


def _is_tall(task: Task) -> bool:
    """Return whether the rows outnumber the sample of n^⅔·√p that preprocessing starts from."""
    return _is_dense(task) and len(task.y) > (task.X.shape[1] + 1) ** 1.5


def _is_sparse(task: Task) -> bool:
    return is_quantile_regression(task) and task.is_sparse and task.X.shape[1] <= _WIDEST_SPARSE


def _load(task: Task) -> None:
    X, y = quantile_design(task)
    _R.assign("x", X)
    _R.assign("y", y)
    _R.run(f"tau <- {task.pinball[0]}")
    if task.is_sparse:
        _R.run("""
        x <- as(x, "RsparseMatrix")
        room <- ncol(x) * (ncol(x) + 6)
        x <- new("matrix.csr", ra = x@x, ja = x@j + 1L, ia = x@p + 1L, dimension = dim(x))
        """)


def _solve(call: str, task: Task) -> Fit:
    _R.run(f"tolerance <- {task.tolerance}")
    seconds = _R.seconds(f"fit <- rq.fit.{call}")
    return fit_with_intercept_first(task, _R.values("fit$coefficients"))._replace(seconds=seconds)


def _method(call: str, takes: Callable[[Task], bool]) -> Method:
    """Return the method for a call in R. Its tolerance is swept if the call has one."""
    return Method(
        f"quantreg-{call.partition('(')[0]}",
        partial(_solve, call),
        Library("r-quantreg", ()),
        takes,
        _TOLERANCES if "tolerance" in call else (),
        prepare=_load,
    )


BASELINES = (
    _method("pfnb(x, y, tau)", _is_tall),
    _method("pfn(x, y, tau, eps = tolerance)", _is_tall),
    _method("fnb(x, y, tau, rhs = (1 - tau) * colSums(x), eps = tolerance)", _is_dense),
    _method("br(x, y, tau)", _is_short),
    _method(f"sfn(x, y, tau, control = {_SPARSE_CONTROL})", _is_sparse),
)
