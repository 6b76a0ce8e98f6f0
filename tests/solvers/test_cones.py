"""Second-order cones in the interior-point method, against the problem written in CVXPY."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import convexlearn as cl
from convexlearn.problem.spaces import space_with_cones
from tests.support.cases import ball, data_for, fit
from tests.support.cvxpy_check import check


def groups(p, size, stride):
    return [[f"x{j}" for j in range(first, min(first + size, p))] for first in range(0, p, stride)]


def penalties(p):
    apart = {"type": "group_l2", "groups": groups(p, 4, 4)}
    return {
        "groups": {"regularizer": apart | {"strength": 3}},
        "overlaps": {"regularizer": apart | {"strength": 2, "groups": groups(p, 5, 3)}},
        "squared_groups": {"regularizer": apart | {"squared": True}},
        "squared_l1": {"regularizer": {"type": "l1", "squared": True}},
        "frobenius": {"regularizer": {"type": "frobenius", "strength": 6}},
        "l1_ball": {"constraints": ball("l1", 0.5)},
        "group_ball": {"constraints": ball(apart, 0.3)},
        "fused_in_a_ball": {
            "regularizer": ["l1", "total_variation"],
            "constraints": ball("l2", 0.1),
        },
        "two_balls": {"regularizer": "linf", "constraints": [ball("l1", 1), ball("l2", 0.2)]},
    }


@pytest.mark.parametrize("shape", [(60, 12), (24, 420)], ids=["tall", "wide"])
@pytest.mark.parametrize("name", penalties(8))
@pytest.mark.parametrize("loss", ["absolute", "hinge", "huber", "logistic"])
@pytest.mark.grid
def test_it_reaches_the_optimum(loss, name, shape):
    X, y = data_for(loss, 1, *shape)
    X *= np.random.default_rng(0).random(X.shape) < 0.6
    spec = {"loss": loss, **penalties(shape[1])[name]}
    check(spec, X, y, ["interior_point"], sparse.csr_array(X) if loss == "hinge" else X)


@pytest.mark.parametrize("shape", [(60, 12), (24, 50), (24, 450)])
def test_the_loss_may_be_a_cone(shape):
    spec = {"loss": "residual_norm", "regularizer": ["l1", "total_variation"]}
    check(spec, *data_for("squared", 2, *shape), ["interior_point"])


def test_groups_that_drop_out_are_exactly_zero():
    X, y = data_for("absolute", 3, 200, 12)
    X[:, 8:] = np.random.default_rng(0).normal(size=(200, 4))
    spec = {"loss": "absolute", "regularizer": penalties(12)["groups"]["regularizer"]}
    spec["regularizer"]["strength"] = 30
    coef = fit(spec, X, y, solver="interior_point").coef
    assert coef[:8].any() and not coef[8:].any()


@pytest.mark.parametrize("seed", range(3))
def test_a_few_cones_do_not_jam_among_many_rows(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(8000, 30))
    y = X[:, :5].sum(axis=1) + random.logistic(size=8000) > 0
    penalty = {"type": "group_l2", "strength": 1500, "groups": groups(30, 10, 10)}
    result = fit({"loss": "hinge", "regularizer": penalty}, X, y).result
    assert result.solver == "interior_point" and result.iterations <= 20


def test_a_path_agrees_with_single_fits():
    X, y = data_for("absolute", 4, 80, 12)
    spec = {"loss": "absolute", **penalties(12)["overlaps"], "constraints": ball("l2", 0.4)}
    path = cl.solve_path(spec, X, y, strengths=[16, 8, 2])
    assert {(each.status, each.solver) for each in path.results} == {("optimal", "interior_point")}
    alone = fit(spec, X, y, solver="clarabel").result
    assert path.results[-1].objective == pytest.approx(alone.objective, rel=2e-6)


def test_fixed_effects_are_each_levels_median():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"firm": np.repeat([f"f{j}" for j in range(4500)], 3)})
    y = random.normal(size=len(frame))
    model = fit({"loss": "absolute"}, frame, y)
    medians = np.median(y.reshape(-1, 3), axis=1).repeat(3)
    assert model.result.solver == "interior_point"
    assert model.predict(frame) == pytest.approx(medians, abs=1e-5)


@pytest.mark.parametrize(
    ("keys", "space"),
    [
        ({}, "levels"),
        ({"regularizer": "l1"}, "levels"),
        ({"regularizer": "l2"}, "levels"),
        ({"regularizer": "total_variation"}, "sparse"),
        ({"regularizer": {"type": "group_l2", "groups": groups(454, 5, 3)}}, "sparse"),
        ({"constraints": ball("l2", 5)}, "sparse"),
        ({"regularizer": "l1", "constraints": {"type": "simplex"}}, "sparse"),
    ],
)
def test_levels_beside_numbers_and_another_category(keys, space):
    random = np.random.default_rng(1)
    firms, years = np.arange(1350) % 450, random.integers(4, size=1350)
    numbers = random.normal(size=(1350, 2))
    X = np.hstack([numbers[:, :1], np.eye(450)[firms, 1:], np.eye(4)[years, 1:], numbers[:, 1:]])
    y = numbers.sum(axis=1) + random.normal(size=450)[firms] + random.standard_t(3, 1350)
    spec = {"loss": {"type": "quantile", "tau": 0.7}, **keys}
    assert space_with_cones(cl.compile(spec, sparse.csr_array(X), y)._task.problem) == space
    check(spec, X, y, ["interior_point"], sparse.csr_array(X))


def test_levels_that_separate_the_classes_are_certified():
    random = np.random.default_rng(0)
    levels, numbers = random.integers(600, size=2000), random.normal(size=(2000, 8))
    X = sparse.hstack([sparse.eye_array(600, format="csr")[levels], numbers], format="csr")
    y = (levels > 300) + numbers[:, 0] + random.normal(size=2000) > 0.5
    limit = {"type": "linear", "terms": {f"x{j}": 1 for j in range(40)}, "at_most": 0.1}
    fit({"loss": "squared_hinge", "constraints": limit}, X, y, solver="interior_point")


@pytest.mark.parametrize("solver", ["interior_point", "clarabel"])
def test_the_price_of_an_empty_ball_beside_l1_is_the_derivative(solver):
    X, y = data_for("squared", 0, 40, 6)
    spec = {"loss": "squared", "regularizer": cl.L1(5), "constraints": ball("l2", 0)}
    gradient = X.T @ (y - y.mean())
    expected = -np.linalg.norm(np.maximum(np.abs(gradient) - 5, 0))
    (constraint,) = fit(spec, X, y, solver=solver).result.duals.constraints
    assert constraint.price == pytest.approx(expected)
