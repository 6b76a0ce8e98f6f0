"""A case written directly in CVXPY, and evaluated from its formulas in extended precision.

CVXPY's word is not taken either. What it returns is moved onto the constraints, and counts only
as a point that reaches some objective. Nothing here imports convexlearn.
"""

import math
import warnings
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from tests.support.matrix_oracle import constraints_of, joint_loss, regularizer_of
from tests.support.oracle import loss_of
from tests.support.smooth_atom import minimised

# A sum meets its bound if it misses by this fraction of its terms.
ROUNDING = 1e-13
ORDERS = {"l1": 1, "l2": 2, "linf": np.inf}


class Point(NamedTuple):
    """The coefficients as the spec means them, and the scores that they give."""

    coef: np.ndarray
    scores: np.ndarray

    def output(self, column):
        return Point(self.coef[:, [column]], self.scores[:, [column]])


def features_of(case):
    """Return the documented features, in extended precision."""
    X = case.X.astype(np.longdouble)
    if case.expansion is None:
        return X
    x = X[:, -1]
    if case.expansion["type"] == "polynomial":
        made = [x**power for power in range(1, case.expansion["degree"] + 1)]
    elif case.expansion["type"] == "spline":
        made = [x, x**2, x**3, *(np.maximum(x - knot, 0) ** 3 for knot in case.expansion["knots"])]
    else:
        angles = [2 * np.pi * harmonic * x / case.expansion["period"] for harmonic in (1, 2)]
        made = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
    return np.column_stack([X[:, :-1], *made])


def conditioned_basis(case):
    """Return B and T such that Bv and the features times Tv differ only by a constant."""
    basis = features_of(case)
    change = np.eye(basis.shape[1], dtype=np.longdouble)
    kind = case.expansion and case.expansion["type"]
    if case.intercept and kind in ("polynomial", "spline"):
        x = case.X[:, -1].astype(np.longdouble)
        first = case.n_plain - 1
        for power in range(1, case.expansion.get("degree", 3) + 1):
            basis[:, first + power] = (x - x[0]) ** power
            for lower in range(1, power + 1):
                factor = math.comb(power, lower) * (-x[0]) ** (power - lower)
                change[first + lower, first + power] = factor
    if case.intercept:
        basis = basis - basis[0]
    sizes = np.sqrt(np.mean(basis**2, axis=0))
    sizes[sizes == 0] = 1
    return basis / sizes, change / sizes


def _deviations(case, width):
    """Return the factors by which regularizers see the coefficients."""
    factors = np.ones((width, 1))
    if case.standardize:
        plain = case.X[:, : case.n_plain].astype(np.longdouble)
        centred = plain - np.average(plain, axis=0, weights=case.weight)
        deviation = np.sqrt(np.average(centred**2, axis=0, weights=case.weight))
        factors[: case.n_plain, 0] = np.where(np.ptp(plain, axis=0) > 0, deviation, 1)
    return factors


def _objective(case, Y, coef, scores):
    if case.is_joint:
        total = joint_loss(case.loss, scores, Y, case.weight)[0]
    else:
        weight = np.repeat(case.weight, Y.shape[1])
        total = loss_of(case.loss, cp.vec(scores, order="C"), Y.ravel(), weight)[0]
    seen = cp.multiply(_deviations(case, coef.shape[0]), coef)
    return total + sum(regularizer_of(each, seen)[0] for each in case.regularizers)


def objective_at(case, Y, point):
    """Return the objective of a point on these targets."""
    coef, scores = (cp.Constant(each.astype(float)) for each in point)
    with np.errstate(all="ignore"):
        return float(_objective(case, Y, coef, scores).value)


def solve_directly(case, Y, conditioned):
    """Return CVXPY's optimum, made feasible, or None. A user writes the raw problem; the
    conditioned one, in a good basis and units, shows what can be reached."""
    basis = features_of(case)
    change = np.eye(basis.shape[1], dtype=np.longdouble)
    unit = 1.0
    size = 1.0
    if conditioned:
        basis, change = conditioned_basis(case)
        unit = float(np.median(np.abs(Y))) if case.is_of_residual else 1.0
        nothing = Point(np.zeros((len(change), Y.shape[1])), np.zeros(Y.shape))
        size = objective_at(case, Y, nothing) / len(Y) or 1.0
    V = cp.Variable((len(change), Y.shape[1]))
    b = cp.Variable((1, Y.shape[1]))
    coef = (unit * change).astype(float) @ V
    scores = unit * (basis.astype(float) @ V + np.ones((len(Y), 1)) @ b * case.intercept)
    limits = [limit for each in case.constraints for limit in constraints_of(each, coef)]
    problem = cp.Problem(cp.Minimize(_objective(case, Y, coef, scores) / size), limits)

    def solve(program):
        program.solve("CLARABEL", **({"tol_gap_rel": 1e-10} if conditioned else {}))
        return program.value if program.status == cp.OPTIMAL else math.nan

    with warnings.catch_warnings(action="ignore"):
        try:
            if math.isnan(minimised(problem, solve)):
                return None
        except cp.SolverError:
            return None
    values = unit * V.value.astype(np.longdouble)
    found = Point(change @ values, basis @ values + unit * b.value * case.intercept)
    return made_feasible(case, found)


def _columns(names):
    return [int(name[1:]) for name in names]


def _linear_constraints(case):
    """Return the coefficients' bounds, and each sum as its factors and its two bounds."""
    lower = np.full(case.n_plain, -np.inf)
    upper = np.full(case.n_plain, np.inf)
    sums = []
    for each in case.constraints:
        columns = _columns(each.get("features") or each["terms"])
        factors = np.zeros(case.n_plain, np.longdouble)
        if each["type"] == "bounds":
            lower[columns] = np.maximum(lower[columns], each.get("lower", -np.inf))
            upper[columns] = np.minimum(upper[columns], each.get("upper", np.inf))
        elif each["type"] == "simplex":
            lower[columns] = np.maximum(lower[columns], 0)
            factors[columns] = 1
            sums.append((factors, 1, 1))
        elif each["type"] == "linear":
            factors[columns] = list(each["terms"].values())
            least = each.get("equals", each.get("at_least", -np.inf))
            most = each.get("equals", each.get("at_most", np.inf))
            sums.append((factors, least, most))
    return lower[:, None], upper[:, None], sums


def made_feasible(case, point):
    """Return a nearby point that meets the constraints to rounding, or None if none is found."""
    plain = case.X[:, : case.n_plain].astype(np.longdouble)
    plain = plain - plain.mean(axis=0) * case.intercept
    before = point.coef[: case.n_plain].astype(np.longdouble)
    lower, upper, sums = _linear_constraints(case)
    balls = [each for each in case.constraints if each["type"] == "norm_ball"]
    cheapest_first = np.argsort(np.abs(plain).max(axis=0))
    W = before.copy()
    for _ in range(200):
        earlier = W.copy()
        W = np.clip(W, lower, upper)
        is_met = (earlier == W).all()
        for ball in balls:
            columns = _columns(ball["features"])
            length = np.linalg.norm(W[columns].ravel(), ORDERS[ball["norm"]])
            if length > (1 + ROUNDING) * ball["radius"]:
                W[columns] *= ball["radius"] / length
                is_met = False
        for factors, least, most in sums:
            for j in cheapest_first[factors[cheapest_first] != 0]:
                miss = np.clip(factors @ W, least, most) - factors @ W
                miss[np.abs(miss) <= ROUNDING * (np.abs(factors) @ np.abs(W))] = 0
                W[j] = np.clip(W[j] + miss / factors[j], lower[j], upper[j])
                is_met = is_met and not miss.any()
        if is_met:
            return Point(
                np.vstack([W, point.coef[case.n_plain :]]), point.scores + plain @ (W - before)
            )
    return None
