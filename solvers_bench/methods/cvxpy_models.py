"""The problems in CVXPY, each in the fastest form that we know of.

Piecewise linear losses have one slack for each example, which puts X in the constraints once.
`norm1` puts it there twice, and about doubles Clarabel's time. `pos` would give the same program
as the slack, but with it CVXPY 1.9 refuses SCS the absolute loss and gets a wrong hinge fit from
HiGHS.
"""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np

from solvers_bench.problems.base import Array, Spec
from solvers_bench.problems.evaluator import group_columns, indicators, linear_row, rbf

_Loss = tuple[cp.Expression, list[cp.Constraint]]


def _two_slopes(u: cp.Expression, above: float = 1.0, below: float = 0.0) -> _Loss:
    """Return Σ max(above · u, −below · u), with the constraint on its slack."""
    slack = cp.Variable(u.shape, nonneg=True)
    total = (above + below) * cp.sum(slack)
    return (total - below * cp.sum(u) if below else total), [slack >= u]


def _true_class_scores(z: cp.Expression, y: Array) -> cp.Expression:
    return cp.sum(cp.multiply(indicators(y), z))


def _crammer_singer(z: cp.Expression, y: Array) -> _Loss:
    """Return the multiclass hinge, with one bound for each example.

    That puts each row of X in the constraints once per class.
    """
    highest = cp.Variable((len(y), 1))
    return cp.sum(highest) - _true_class_scores(z, y), [highest >= z + ~indicators(y)]


def _squared_hinge(z: cp.Expression, y: Array) -> _Loss:
    slack = cp.Variable(z.shape)
    return cp.sum_squares(slack), [slack >= 1 - cp.multiply(y, z)]


def _tube(z: cp.Expression, y: Array, epsilon: float) -> _Loss:
    above = cp.Variable(z.shape, nonneg=True)
    below = cp.Variable(z.shape, nonneg=True)
    inside = cp.Variable(z.shape, bounds=[-epsilon, epsilon])
    return cp.sum(above + below), [z - y == above - below + inside]


def _poisson(z: cp.Expression, y: Array) -> _Loss:
    constant = np.sum(y * np.log(np.where(y > 0, y, 1)) - y)
    return cp.sum(cp.exp(z)) - cp.sum(cp.multiply(y, z)) + constant, []


def _gamma(z: cp.Expression, y: Array) -> _Loss:
    return cp.sum(cp.multiply(y, cp.exp(-z)) + z) - np.sum(np.log(y) + 1), []


def _tweedie(z: cp.Expression, y: Array, power: float, weight: Any = 1.0) -> _Loss:
    a = 2 - power
    b = power - 1
    positive = np.flatnonzero(y)
    rising = cp.sum(cp.multiply(weight / a, cp.exp(a * z)))
    falling = (weight * y / b)[positive] @ cp.exp(-b * z[positive])
    return rising + falling - np.sum(weight * y**a) / (a * b), []


def _elastic_net(w: cp.Expression, strength: Any, l1_ratio: float) -> cp.Expression:
    return strength * (l1_ratio * cp.sum(cp.abs(w)) + (1 - l1_ratio) / 2 * cp.sum_squares(w))


def _row_norms(w: cp.Expression, strength: Any) -> cp.Expression:
    return strength * cp.sum(cp.norm(w, 2, axis=1) if w.ndim > 1 else cp.abs(w))


def _group_l2(w: cp.Expression, strength: Any, groups: list[list[str]]) -> cp.Expression:
    """Return the group lasso's penalty.

    Groups of one size are the rows of one matrix, which builds far faster than a norm for each.
    """
    columns = group_columns(groups)
    total = cp.Constant(0)
    for size in sorted(set(map(len, columns))):
        alike = [group for group in columns if len(group) == size]
        total += _row_norms(cp.reshape(w[np.ravel(alike)], (len(alike), -1), order="C"), strength)
    return total


LOSSES: dict[str, Callable[..., _Loss]] = {
    "absolute": lambda z, y: _two_slopes(z - y, below=1),
    "quantile": lambda z, y, tau: _two_slopes(y - z, above=tau, below=1 - tau),
    "huber": lambda z, y, delta: (cp.sum(cp.huber(z - y, delta)) / 2, []),
    "hinge": lambda z, y: _two_slopes(1 - cp.multiply(y, z)),
    "logistic": lambda z, y: (cp.sum(cp.logistic(cp.multiply(-y, z))), []),
    "squared": lambda z, y: (cp.sum_squares(z - y) / 2, []),
    "squared_hinge": _squared_hinge,
    "epsilon_insensitive": _tube,
    "poisson": _poisson,
    "gamma": _gamma,
    "tweedie": _tweedie,
    "residual_norm": lambda z, y: (cp.norm(cp.vec(z - y, order="F"), 2), []),
    "softmax": lambda z, y: (cp.sum(cp.log_sum_exp(z, axis=1)) - _true_class_scores(z, y), []),
    "multiclass_hinge": _crammer_singer,
}

REGULARIZERS: dict[str, Callable[..., cp.Expression]] = {
    "l1": lambda w, strength: strength * cp.sum(cp.abs(w)),
    "l2": lambda w, strength: strength / 2 * cp.sum_squares(w),
    "elastic_net": _elastic_net,
    "group_l2": _group_l2,
    "total_variation": lambda w, strength: strength * cp.sum(cp.abs(cp.diff(w))),
    "linf": lambda w, strength: strength * cp.max(cp.abs(w)),
    "l21": _row_norms,
    "trace": lambda w, strength: strength * cp.normNuc(w),
}


def _constraints(constraint: Spec, w: cp.Variable) -> list[cp.Constraint]:
    if constraint["type"] == "bounds":
        lower = [w >= constraint["lower"]] if "lower" in constraint else []
        return [*lower, w <= constraint["upper"]] if "upper" in constraint else lower
    if constraint["type"] == "simplex":
        return [w >= 0, cp.sum(w) == 1]
    if constraint["type"] == "norm_ball":
        return [cp.norm(w, 1 if constraint["norm"] == "l1" else 2) <= constraint["radius"]]
    total = linear_row(constraint, w.size) @ w
    return [
        total == constraint["equals"] if "equals" in constraint else total <= constraint["at_most"]
    ]


def _dual_variable(spec: Spec, y: Array) -> cp.Variable:
    """Return the variable α over which a loss with one kink is the greatest α·(y − z)."""
    loss = spec["loss"]
    if loss["type"] == "hinge":
        return cp.Variable(len(y), bounds=[np.minimum(y, 0), np.maximum(y, 0)])
    return cp.Variable(len(y), bounds=[loss["tau"] - 1, loss["tau"]] if "tau" in loss else [-1, 1])


def build_dual(spec: Spec, X: Array, y: Array) -> tuple[cp.Problem, cp.Expression, cp.Expression]:
    """Return the dual of a loss with one kink, under `l1`, `l2` or no penalty.

    It has a constraint for each feature, not for each example. The coefficients and the intercept
    are their multipliers, and are returned too.
    """
    alpha = _dual_variable(spec, y)
    p = X.shape[1]
    cost = -y @ alpha
    penalty_dual = np.zeros(p)
    for term in spec.get("regularizer", []):
        if term["type"] == "l1":
            penalty_dual = cp.Variable(p, bounds=[-term["strength"], term["strength"]])
        else:
            penalty_dual = cp.Variable(p)
            cost += cp.sum_squares(penalty_dual) / (2 * term["strength"])
    constraints = [X.T @ alpha == penalty_dual]
    if spec.get("intercept", True):
        constraints.append(cp.sum(alpha) == 0)
    multipliers = [*(each.dual_variables[0] for each in constraints), cp.Constant(0)]
    return cp.Problem(cp.Minimize(cost), constraints), multipliers[0], multipliers[1]


def _kernel_dual(spec: Spec, X: Array, y: Array) -> tuple[cp.Problem, cp.Expression, Any]:
    """Return the dual, which has K once and no other matrix. The intercept is a multiplier."""
    strength = spec["regularizer"][0]["strength"]
    K = cp.psd_wrap(rbf(X, X, spec["kernel"]["gamma"]))
    alpha = _dual_variable(spec, y)
    balance = cp.sum(alpha) == 0
    cost = cp.quad_form(alpha, K) / (2 * strength) - y @ alpha
    problem = cp.Problem(cp.Minimize(cost), [balance])
    return problem, alpha / strength, balance.dual_variables[0]


def build(spec: Spec, X: Array, y: Array) -> tuple[cp.Problem, cp.Expression, cp.Expression]:
    """Return the problem, with its variables for the coefficients and the intercept."""
    if "kernel" in spec:
        return _kernel_dual(spec, X, y)
    loss = dict(spec["loss"])
    outputs = y.shape[1:]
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
    for constraint in spec.get("constraints", []):
        constraints += _constraints(constraint, coef)
    return cp.Problem(cp.Minimize(total), constraints), coef, intercept
