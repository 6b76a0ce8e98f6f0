"""Linear constraints and balls around the fast routes, against the problem written in CVXPY."""

import numpy as np
import pytest
from scipy import sparse

import convexlearn as cl
from tests.support.cases import ball, data_for, fit
from tests.support.cvxpy_check import check

P = 240
SUM = {"type": "linear", "terms": {f"x{j}": 1 for j in range(P)}}
HALF = {"type": "linear", "terms": {f"x{j}": (-2) ** (j % 3) for j in range(P // 2)}}
LINEAR = {
    "equation": [SUM | {"equals": 0}],
    "binding": [HALF | {"at_least": 3, "at_most": 4}],
    "slack": [HALF | {"at_most": 1e3}],
    "two": [SUM | {"equals": 1}, HALF | {"at_most": -2}],
    "simplex": ["simplex"],
}
FIVES = [[f"x{j}" for j in range(first, first + 5)] for first in range(0, P, 5)]
NORMS = {"l1": "l1", "l2": "l2", "groups": {"type": "group_l2", "groups": FIVES}}


def wide(loss):
    X, y = data_for(loss, 0, 70, P)
    return X * (np.random.default_rng(0).random(X.shape) < 0.7), y


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("constraints", LINEAR)
@pytest.mark.parametrize(
    ("loss", "regularizer"),
    [("squared", "l1"), ("logistic", "l1"), ("hinge", "l2"), ("absolute", "l1")],
)
@pytest.mark.grid
def test_multipliers_reach_the_optimum(loss, regularizer, constraints, layout):
    X, y = wide(loss)
    spec = {
        "loss": loss,
        "regularizer": {"type": regularizer, "strength": 3},
        "constraints": LINEAR[constraints],
    }
    check(spec, X, y, ["multipliers"], layout(X), weight=1.0 + np.arange(len(y)) % 3)


@pytest.mark.parametrize("radius", [0.05, 0.5])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("loss", ["squared", "poisson", "absolute"])
@pytest.mark.grid
def test_a_search_in_the_strength_reaches_the_optimum(loss, norm, radius):
    spec = {"loss": loss, "constraints": ball(NORMS[norm], radius)}
    check(spec, *wide(loss), ["strength_search"])


def test_a_ball_that_does_not_bind_changes_nothing():
    X, y = data_for("logistic", 0, 300, 5)
    free = fit({"loss": "logistic"}, X, y)
    held = fit({"loss": "logistic", "constraints": ball("l1", 1e3)}, X, y, solver="strength_search")
    assert held.result.objective == pytest.approx(free.result.objective, rel=1e-6)


def test_a_ball_and_an_equation_compose():
    X, y = wide("squared")
    spec = {"loss": "squared", "constraints": [ball("l1", 1), *LINEAR["equation"]]}
    check(spec, X, y, ["auto", "strength_search", "working_set"])


@pytest.mark.parametrize("constraint", [ball("l1", 1), *LINEAR["binding"], *LINEAR["equation"]])
def test_the_price_of_a_constraint_is_clarabels(constraint):
    spec = {
        "loss": "huber",
        "regularizer": {"type": "l1", "strength": 3},
        "constraints": constraint,
    }
    ours, theirs = (fit(spec, *wide("huber"), solver=name) for name in ("auto", "clarabel"))
    assert ours.result.solver in ("multipliers", "strength_search")
    prices = [[each.price for each in m.result.duals.constraints] for m in (ours, theirs)]
    assert any(prices[1])
    assert prices[0] == pytest.approx(prices[1], rel=1e-3)


def test_auto_prices_a_constraint_along_a_path():
    X, y = wide("squared")
    spec = {"loss": "squared", "regularizer": "l1", "constraints": LINEAR["equation"]}
    path = cl.solve_path(spec, X, y, strengths=[20, 10, 5])
    assert {(result.status, result.solver) for result in path.results} == {
        ("optimal", "multipliers")
    }
    assert np.sum(path.coefs, axis=1) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    "constraints",
    [[SUM | {"equals": 1}, SUM | {"equals": 2}], [ball("l1", 1), SUM | {"equals": 2}]],
)
def test_constraints_that_contradict_each_other_are_still_found(constraints):
    with pytest.raises(cl.InfeasibleError):
        cl.solve(
            {"loss": "squared", "regularizer": "l1", "constraints": constraints}, *wide("huber")
        )
