"""Problems with many outputs, written directly in CVXPY atoms. Nothing here imports convexlearn.

Y has a column for each output: targets, with NaN where one is missing, or each class's share.
"""

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

from tests.support.oracle import chosen, laplace_prior, listed, loss_of, mapping, optimum_of


def joint_loss(loss, Z, Y, weight):
    own = cp.sum(cp.multiply(Y, Z), axis=1)
    match loss.get("transfer", loss["type"]):
        case "softmax":
            entropy = xlogy(Y, Y).sum(axis=1) * (loss["type"] == "matching")
            return weight @ (cp.log_sum_exp(Z, axis=1) - own + entropy), []
        case "multiclass_hinge":
            costs = Y @ np.array(loss.get("costs", 1 - np.eye(Y.shape[1])))
            return weight @ (cp.max(Z + costs, axis=1) - own), []
        case "hard_margin":
            return cp.Constant(0), [cp.max(Z + 1 - Y, axis=1) <= own]
    raise NotImplementedError(f"add the loss {loss['type']!r} to the oracle")


def schatten(W, p):
    """By von Neumann's inequality: a norm of any x whose partial sums bound those of σ(W), which
    are the sums of the largest eigenvalues of [[0, W], [W', 0]]."""
    m, k = W.shape
    dilation = cp.bmat([[np.zeros((m, m)), W], [W.T, np.zeros((k, k))]])
    x = cp.Variable(min(m, k), nonneg=True)
    sums = [cp.lambda_sum_largest(dilation, j) <= cp.sum(x[:j]) for j in range(1, x.size + 1)]
    return cp.pnorm(x, p), [*sums, cp.diff(x) <= 0]


def norm_of(norm, W):
    """The norm, and the constraints that define it."""
    V, weights = chosen(W, norm.get("features")), np.array(norm.get("weights", [1.0]))[:, None]
    if norm["type"] == "schatten":
        return schatten(V, norm["p"])
    return {
        "l1": lambda: cp.sum(cp.abs(cp.multiply(weights, V))),
        "l2": lambda: cp.norm(cp.multiply(np.sqrt(weights), V), "fro"),
        "frobenius": lambda: cp.norm(V, "fro"),
        "linf": lambda: cp.max(cp.abs(V)),
        "l21": lambda: cp.sum(cp.norm(V, 2, axis=1)),
        "trace": lambda: cp.normNuc(V),
        "spectral": lambda: cp.sigma_max(V),
        "induced_l1": lambda: cp.max(cp.sum(cp.abs(V), axis=0)),
        "induced_linf": lambda: cp.max(cp.sum(cp.abs(V), axis=1)),
        "total_variation": lambda: cp.sum(cp.abs(cp.diff(V, norm.get("order", 1), axis=0))),
        "group_l2": lambda: sum(cp.norm(chosen(W, g), "fro") for g in norm["groups"]),
    }[norm["type"]](), []


def regularizer_of(regularizer, W):
    strength = regularizer.get("strength", 1)
    if regularizer["type"] == "relative_entropy":
        return laplace_prior(W, strength), []
    if regularizer["type"] == "elastic_net":
        ratio = regularizer.get("l1_ratio", 0.5)
        V = chosen(W, regularizer.get("features"))
        return strength * (ratio * cp.sum(cp.abs(V)) + (1 - ratio) / 2 * cp.sum_squares(V)), []
    norm, defining = norm_of(regularizer, W)
    if regularizer.get("squared", regularizer["type"] == "l2"):
        return strength / 2 * cp.square(norm), defining
    return strength * norm, defining


def constraints_of(constraint, W):
    V = chosen(W, constraint.get("features"))
    match constraint["type"]:
        case "simplex":
            return [V >= 0, cp.sum(V, axis=0) == 1]
        case "monotone":
            falls = constraint.get("direction") == "decreasing"
            return [chosen(W, [constraint["column"]]) * (-1 if falls else 1) >= 0]
        case "norm_ball":
            norm, defining = norm_of(mapping(constraint["norm"]), V)
            return [norm <= constraint["radius"], *defining]
        case "bounds":
            low, high = constraint.get("lower"), constraint.get("upper")
        case "linear":
            V = np.array(list(constraint["terms"].values())) @ chosen(W, constraint["terms"])
            low = constraint.get("equals", constraint.get("at_least"))
            high = constraint.get("equals", constraint.get("at_most"))
    return ([] if low is None else [low <= V]) + ([] if high is None else [high >= V])


def matrix_optimum(spec, X, Y, weight=None, joint=False, one_intercept=False):
    (n, k), loss = Y.shape, mapping(spec["loss"])
    weight = np.ones(n) if weight is None else weight
    W, b = cp.Variable((X.shape[1], k)), cp.Variable((1, 1 if one_intercept else k))
    Z = X @ W + b * spec.get("intercept", True)
    if joint:
        total, constraints = joint_loss(loss, Z, Y, weight)
    elif isinstance(taus := loss.get("tau"), list):
        each = [loss_of({**loss, "tau": t}, Z[:, c], Y[:, c], weight) for c, t in enumerate(taus)]
        total, ordered = sum(part for part, _ in each), Z[:, np.argsort(taus)]
        constraints = [cp.diff(ordered, axis=1) >= 0] if loss.get("noncrossing") else []
    else:
        seen = np.nonzero(~np.isnan(Y))
        weights = np.broadcast_to(weight.T, (k, n)).T[seen]
        total, constraints = loss_of(loss, Z[seen], Y[seen], weights)
    if loss.get("reduction") == "mean":
        total /= weight.sum()
    seen_by_norms = W
    if spec.get("features", {}).get("standardize"):
        seen_by_norms = cp.multiply(X.std(axis=0)[:, None], W)
    for regularizer in listed(spec.get("regularizer")):
        cost, defining = regularizer_of(regularizer, seen_by_norms)
        total, constraints = total + cost, constraints + defining
    for constraint in listed(spec.get("constraints")):
        constraints += constraints_of(constraint, W)
    return optimum_of(cp.Problem(cp.Minimize(total), constraints))
