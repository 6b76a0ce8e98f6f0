"""Checking every claim that convexlearn makes about a case against the direct solution."""

import warnings
from typing import NamedTuple

import numpy as np

import convexlearn as cl
from tests.differential.direct import (
    Point,
    made_feasible,
    objective_at,
    solve_directly,
)

# The default tolerance, with room for the rounding of this check.
TOLERANCE = 2e-6
# A minimiser with scores beyond this may stand for one at infinity.
LARGE_SCORE = 8


class Finding(NamedTuple):
    status: str
    # Claims that the direct solution refutes.
    false_claims: list[str]
    # Whether we end short of `optimal` although CVXPY solves the problem as a user writes it.
    behind: bool


def compare(case):
    """Solve a case both ways, and return what is wrong with our answer."""
    try:
        with warnings.catch_warnings(action="ignore"):
            model = cl.solve(case.spec(), case.X, case.target(), weight=case.weight)
    except (cl.InfeasibleError, cl.UnboundedError) as error:
        return _check_refusal(case, error)
    raw = solve_directly(case, case.Y, conditioned=False)
    others = [solve_directly(case, Y, conditioned=True) for Y in _targets_to_try(case)]
    reached = [objective_at(case, case.Y, point) for point in (raw, *others) if point]
    ours = Point(
        model.coef.reshape(len(model.coef), -1),
        model.decision_function(case.X).reshape(len(case.X), -1),
    )
    result = model.result
    false_claims = []
    if reached and result.lower_bound > min(reached) * (1 + 1e-9) + _floor(case, case.Y) * 1e-6:
        false_claims.append(f"the bound {result.lower_bound!r} is above {min(reached)!r}")
    if result.status == "optimal":
        false_claims += _check_optimal(case, ours, result.objective)
        return Finding("optimal", false_claims, behind=False)
    if feasible := made_feasible(case, ours):
        reached.append(objective_at(case, case.Y, feasible))
    behind = raw is not None and reached[0] <= min(reached) * (1 + TOLERANCE)
    return Finding(result.status, false_claims, behind and not case.unresolvable)


def _targets_to_try(case):
    return [case.Y] if np.array_equal(case.Y, case.tame) else [case.Y, case.tame]


def _floor(case, Y):
    """Return about the objective below which the gap is measured against the constant's loss."""
    width = case.X.shape[1] + 6
    is_real = (Y > 0).all() or not np.isin(Y, (-1, 0, 1)).all()
    constant = np.median(Y, axis=0) * is_real
    if case.loss["type"] in ("poisson", "gamma", "tweedie", "negative_binomial"):
        constant = np.log(Y.mean(axis=0))
    point = Point(np.zeros((width, Y.shape[1])), np.broadcast_to(constant, Y.shape))
    return 1e-6 * objective_at(case, Y, point)


def _rounding(case, ours):
    """Return what the rounding of x·w on the user's own columns can add to a perfect fit."""
    if case.expansion or not case.is_of_residual:
        return 0.0
    blur = 4 * np.finfo(float).eps * np.abs(case.X) @ np.abs(ours.coef)
    return objective_at(case, 0 * blur, Point(0 * ours.coef, blur))


def _check_optimal(case, ours, claimed):
    """Return what is false in the claim that this point is optimal, with this objective."""
    allowed = TOLERANCE * max(claimed, _floor(case, case.Y)) + _rounding(case, ours)
    if abs((true := objective_at(case, case.Y, ours)) - claimed) > allowed:
        return [f"the objective is {true!r}, not {claimed!r}"]
    feasible = made_feasible(case, ours)
    if feasible is None:
        return ["the constraints are broken"]
    if (true := objective_at(case, case.Y, feasible)) > claimed + allowed:
        return [f"within the constraints the objective is {true!r}, not {claimed!r}"]
    # A far target has the same minimiser as a nearer one, while the fit stays short of both.
    is_far = case.tame != case.Y
    is_same = (np.abs(ours.scores[is_far]) < np.abs(case.tame[is_far])).all()
    Y = case.tame if is_same else case.Y
    parts = [(Y, feasible)]
    if case.has_independent_outputs:
        parts = [(Y[:, [column]], feasible.output(column)) for column in range(Y.shape[1])]
    false_claims = []
    for number, (targets, point) in enumerate(parts):
        if (direct := solve_directly(case, targets, conditioned=True)) is None:
            continue
        own = objective_at(case, targets, point)
        reached = objective_at(case, targets, direct)
        slack = 10 * TOLERANCE * max(reached, _floor(case, targets)) + _rounding(case, ours)
        if own > reached + slack:
            false_claims.append(f"part {number} ends at {own!r}, and can reach {reached!r}")
    return false_claims


def _check_refusal(case, error):
    direct = solve_directly(case, case.Y, conditioned=True)
    if isinstance(error, cl.InfeasibleError):
        return Finding("infeasible", ["a feasible point exists"] if direct else [], behind=False)
    has_minimiser = direct is not None and np.abs(direct.scores).max() < LARGE_SCORE
    return Finding("unbounded", ["a minimiser exists"] if has_minimiser else [], behind=False)
