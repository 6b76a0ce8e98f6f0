"""Every problem written directly in CVXPY atoms, from the formulas alone.

Nothing here imports convexlearn. Array columns are named x0, x1, ... as they are there.
"""

import warnings

import cvxpy as cp
import numpy as np
from scipy.special import log_ndtr, xlogy

from tests.support.smooth_atom import Smooth, minimised


def mapping(component):
    return {"type": component} if isinstance(component, str) else component


def listed(components):
    components = components or []
    return [mapping(c) for c in (components if isinstance(components, list) else [components])]


def negative_entropy(*shares):
    return sum(xlogy(share, share) for share in shares)


def per_row(loss, z, y):
    r, m = z - y, cp.multiply(y, z)
    kind = loss.get("transfer", "identity") if loss["type"] == "matching" else loss["type"]
    # Classes are −1 and 1.
    share = np.maximum(y, 0)
    has_shares = (np.abs(y) != 1).any()
    match kind:
        case "squared" | "identity":
            return cp.square(r) / 2
        case "absolute":
            return cp.abs(r)
        case "quantile":
            tau = loss.get("tau", 0.5)
            return cp.maximum(-tau * r, (1 - tau) * r)
        case "expectile":
            tau = loss.get("tau", 0.5)
            return tau * cp.square(cp.neg(r)) + (1 - tau) * cp.square(cp.pos(r))
        case "huber":
            return cp.huber(r, loss.get("delta", 1)) / 2
        case "epsilon_insensitive":
            return cp.pos(cp.abs(r) - loss.get("epsilon", 0.1))
        case "power":
            return cp.power(cp.abs(r), loss["p"]) / loss["p"]
        case "hinge":
            return cp.pos(1 - m)
        case "squared_hinge":
            return cp.square(cp.pos(1 - m))
        case "logistic":
            return cp.logistic(z) - cp.multiply(share, z) if has_shares else cp.logistic(-m)
        case "probit":
            return Smooth(z, lambda t: -share * log_ndtr(t) - (1 - share) * log_ndtr(-t))
        case "cloglog":
            return Smooth(
                z, lambda t: (1 - share) * np.exp(t) - xlogy(share, -np.expm1(-np.exp(t)))
            )
        case "exponential":
            return cp.exp(-m)
        case "poisson" | "exp":
            return cp.exp(z) - y - m + xlogy(y, y)
        case "gamma":
            return cp.multiply(y, cp.exp(-z)) + z - np.log(y) - 1
        case "tweedie":
            p = loss.get("power", 1.5)
            of_target = y ** (2 - p) / ((1 - p) * (2 - p))
            falling = cp.multiply(y / (p - 1), cp.exp((1 - p) * z))
            return of_target + falling + cp.exp((2 - p) * z) / (2 - p)
        case "negative_binomial":
            theta = loss["theta"]
            log_sum = cp.logistic(z - np.log(theta)) + np.log(theta)
            return xlogy(y, y) - m - cp.multiply(y + theta, np.log(y + theta) - log_sum)
        case "sigmoid":
            return cp.logistic(z) - m + negative_entropy(y, 1 - y)
        case "tanh":
            log_cosh = cp.logistic(2 * z) - z - np.log(2)
            return log_cosh - m + negative_entropy(1 + y, 1 - y) / 2
    raise NotImplementedError(f"add the loss {kind!r} to the oracle")


def loss_of(loss, z, y, weight):
    """The total loss, and its constraints."""
    kept = np.flatnonzero(weight)
    r, m = (z - y)[kept], cp.multiply(y, z)[kept]
    match loss["type"]:
        case "minimax":
            return cp.norm_inf(r), []
        case "residual_norm":
            return cp.norm2(r), []
        case "exact":
            return cp.Constant(0), [r == 0]
        case "hard_margin":
            return cp.Constant(0), [m >= 1]
        case "med":
            v = cp.Variable(len(kept))
            return weight[kept] @ (v - 1 - cp.log(v)), [v >= loss.get("c", 1) * (1 - m), v >= 1]
    return weight @ per_row(loss, z, y), []


def chosen(w, names):
    return w if names is None else w[[int(name[1:]) for name in names]]


def norm_of(norm, w):
    v = chosen(w, norm.get("features"))
    weights = np.array(norm.get("weights", 1.0))
    match norm["type"]:
        case "l1":
            return cp.norm1(cp.multiply(weights, v))
        case "l2" | "frobenius":
            return cp.norm2(cp.multiply(np.sqrt(weights), v))
        case "linf":
            return cp.norm_inf(v)
        case "total_variation":
            return cp.norm1(np.diff(np.eye(v.size), norm.get("order", 1), axis=0) @ v)
        case "group_l2":
            groups = norm.get("groups")
            return sum(cp.norm2(chosen(w, group)) for group in groups) if groups else cp.norm1(v)
    raise NotImplementedError(f"add the regularizer {norm['type']!r} to the oracle")


def laplace_prior(w, strength):
    """Its conjugate is −log(1 − a/√β) − log(1 + a/√β), so it is an infimal convolution."""
    low = cp.Variable(w.shape)
    return cp.sum(cp.kl_div(1, low) + cp.kl_div(1, low + np.sqrt(strength) * w))


def regularizer_of(regularizer, w):
    if regularizer["type"] == "relative_entropy":
        return laplace_prior(w, regularizer["strength"])
    strength, v = regularizer.get("strength", 1), chosen(w, regularizer.get("features"))
    if regularizer["type"] == "elastic_net":
        ratio = regularizer.get("l1_ratio", 0.5)
        return strength * (ratio * cp.norm1(v) + (1 - ratio) / 2 * cp.sum_squares(v))
    if regularizer["type"] == "l2":
        return strength / 2 * cp.sum(cp.multiply(regularizer.get("weights", 1.0), cp.square(v)))
    norm = norm_of(regularizer, w)
    return strength / 2 * cp.square(norm) if regularizer.get("squared") else strength * norm


def constraints_of(constraint, w):
    v = chosen(w, constraint.get("features"))
    match constraint["type"]:
        case "simplex":
            return [v >= 0, cp.sum(v) == 1]
        case "monotone":
            falls = constraint.get("direction") == "decreasing"
            return [chosen(w, [constraint["column"]]) * (-1 if falls else 1) >= 0]
        case "norm_ball":
            return [norm_of(mapping(constraint["norm"]), v) <= constraint["radius"]]
        case "bounds":
            low, high = constraint.get("lower"), constraint.get("upper")
        case "linear":
            v = np.array(list(constraint["terms"].values())) @ chosen(w, constraint["terms"])
            if "equals" in constraint:
                return [v == constraint["equals"]]
            low, high = constraint.get("at_least"), constraint.get("at_most")
        case other:
            raise NotImplementedError(f"add the constraint {other!r} to the oracle")
    return ([] if low is None else [v >= low]) + ([] if high is None else [v <= high])


def optimum_of(problem):
    """Infinity if it is infeasible."""
    return minimised(problem, conic_optimum)


def conic_optimum(problem):
    tight = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
    attempts = [
        ("CLARABEL", tight),
        ("CLARABEL", {"max_step_fraction": 0.8, **tight}),
        ("CLARABEL", {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-8, "tol_feas": 1e-9}),
        ("SCS", {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 50_000}),
    ]
    for solver, options in attempts:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                problem.solve(solver, warm_start=False, **options)
            except cp.SolverError:
                continue
        if problem.status in (cp.OPTIMAL, cp.INFEASIBLE):
            # CVXPY's own value is infinite at a point that is a rounding error outside a domain.
            return problem.value if np.isfinite(problem.value) else problem.solution.opt_val
    raise RuntimeError(f"the oracle ended {problem.status}")


class Oracle:
    def __init__(self, spec, X, y, weight=None, offset=0.0):
        weight = np.ones(len(y)) if weight is None else np.asarray(weight, float)
        self.w, self.b = cp.Variable(X.shape[1]), cp.Variable()
        self.loss = mapping(spec["loss"])
        self.z = X @ self.w + offset + self.b
        self.y, self.weight = y, weight
        self.divisor = weight.sum() if self.loss.get("reduction") == "mean" else 1
        self.total, self.constraints = loss_of(self.loss, self.z, y, weight)
        seen = self.w
        if spec.get("features", {}).get("standardize"):
            centred = X - np.average(X, axis=0, weights=weight)
            deviation = np.sqrt(np.average(centred**2, axis=0, weights=weight))
            seen = cp.multiply(np.where(np.ptp(X[weight > 0], axis=0) > 0, deviation, 1), self.w)
        self.penalty = sum(
            (regularizer_of(each, seen) for each in listed(spec.get("regularizer"))), cp.Constant(0)
        )
        self.limits = [
            c for each in listed(spec.get("constraints")) for c in constraints_of(each, self.w)
        ]
        self.limits += [] if spec.get("intercept", True) else [self.b == 0]

    def solve(self):
        objective = cp.Minimize(self.total / self.divisor + self.penalty)
        return optimum_of(cp.Problem(objective, self.constraints + self.limits))

    def evaluate(self, coef, intercept):
        """The objective at these coefficients, and the most that a constraint is broken by."""
        self.w.value, self.b.value = coef, intercept
        if self.loss["type"] == "med":
            u = np.maximum(self.loss.get("c", 1) * (1 - self.y * self.z.value), 1)
            total, checked = self.weight @ (u - 1 - np.log(u)), self.limits
        else:
            total, checked = self.total.value, self.constraints + self.limits
        broken = max((np.max(c.violation()) for c in checked), default=0.0)
        return total / self.divisor + self.penalty.value, broken
