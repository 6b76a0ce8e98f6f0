"""The problems in CVXPY, each in the fastest form that we know of.

Piecewise linear losses have one slack for each example, which puts X in the constraints once.
`norm1` puts it there twice, and about doubles Clarabel's time. `pos` would give the same program
as the slack, but with it CVXPY 1.9 refuses SCS the absolute loss and gets a wrong hinge fit from
HiGHS.
"""

from collections.abc import Callable
from typing import Any

import cvxpy as cp

from solvers_bench.evaluator import indicators, rbf
from solvers_bench.problems import Array, Spec

_Loss = tuple[cp.Expression, list[cp.Constraint]]


def _two_slopes(u: cp.Expression, above: float = 1.0, below: float = 0.0) -> _Loss:
    """Σ max(above · u, −below · u)."""
    slack = cp.Variable(u.shape, nonneg=True)
    total = (above + below) * cp.sum(slack)
    return (total - below * cp.sum(u) if below else total), [slack >= u]


def _own_class(z: cp.Expression, y: Array) -> cp.Expression:
    return cp.sum(cp.multiply(indicators(y), z))


def _crammer_singer(z: cp.Expression, y: Array) -> _Loss:
    """One bound for each example, which puts each row of X in the constraints once per class."""
    highest = cp.Variable((len(y), 1))
    return cp.sum(highest) - _own_class(z, y), [highest >= z + ~indicators(y)]


LOSSES: dict[str, Callable[..., _Loss]] = {
    "absolute": lambda z, y: _two_slopes(z - y, below=1),
    "quantile": lambda z, y, tau: _two_slopes(y - z, above=tau, below=1 - tau),
    "huber": lambda z, y, delta: (cp.sum(cp.huber(z - y, delta)) / 2, []),
    "hinge": lambda z, y: _two_slopes(1 - cp.multiply(y, z)),
    "logistic": lambda z, y: (cp.sum(cp.logistic(cp.multiply(-y, z))), []),
    "squared": lambda z, y: (cp.sum_squares(z - y) / 2, []),
    "softmax": lambda z, y: (cp.sum(cp.log_sum_exp(z, axis=1)) - _own_class(z, y), []),
    "multiclass_hinge": _crammer_singer,
}

REGULARIZERS: dict[str, Callable[..., cp.Expression]] = {
    "l1": lambda w, strength: strength * cp.norm1(w),
    "l2": lambda w, strength: strength / 2 * cp.sum_squares(w),
    "trace": lambda w, strength: strength * cp.normNuc(w),
}


def _kernel_quantile(spec: Spec, X: Array, y: Array) -> tuple[cp.Problem, cp.Expression, Any]:
    """The dual, which has K once and no other matrix. The intercept is a multiplier."""
    tau, strength = spec["loss"]["tau"], spec["regularizer"][0]["strength"]
    K, alpha = cp.psd_wrap(rbf(X, X, spec["kernel"]["gamma"])), cp.Variable(len(y))
    balance = cp.sum(alpha) == 0
    cost = cp.quad_form(alpha, K) / (2 * strength) - y @ alpha
    problem = cp.Problem(cp.Minimize(cost), [balance, alpha >= tau - 1, alpha <= tau])
    return problem, alpha / strength, balance.dual_variables[0]


def build(spec: Spec, X: Array, y: Array) -> tuple[cp.Problem, cp.Expression, cp.Expression]:
    """The problem, with its variables for the coefficients and the intercept."""
    if "kernel" in spec:
        return _kernel_quantile(spec, X, y)
    loss, outputs = dict(spec["loss"]), y.shape[1:]
    if loss["type"] in ("softmax", "multiclass_hinge"):
        outputs = indicators(y).shape[1:]
    coef = cp.Variable((X.shape[1], *outputs))
    intercept = (
        cp.Variable((1, *outputs) if outputs else ())
        if spec.get("intercept", True)
        else cp.Constant(0)
    )
    total, constraints = LOSSES[loss.pop("type")](X @ coef + intercept, y, **loss)
    for term in map(dict, spec.get("regularizer", [])):
        total += REGULARIZERS[term.pop("type")](coef, **term)
    return cp.Problem(cp.Minimize(total), constraints), coef, intercept
