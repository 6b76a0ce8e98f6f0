"""Working sets under penalties that share or fuse coefficients, against CVXPY."""

import numpy as np
import pytest
from scipy import sparse

import convexlearn as cl
from tests.support.cases import data_for, fit
from tests.support.cvxpy_check import check

P = 320
L1 = {"type": "l1", "strength": 2}
FUSED = {"type": "total_variation", "strength": 2}
SIXES = [[f"x{j}" for j in range(first, min(first + 6, P))] for first in range(0, P - 2, 4)]
OVERLAPPING = {"type": "group_l2", "strength": 4, "groups": SIXES}
REGULARIZERS = {
    "fused": [L1, FUSED],
    "trend": [L1, FUSED | {"order": 2}],
    "fused_ridge": [L1, FUSED, {"type": "l2", "strength": 0.5}],
    "groups": [OVERLAPPING],
    "sparse_groups": [OVERLAPPING, {"type": "l1", "weights": [0, 0] + [1] * (P - 2)}],
}

EVERY = {f"x{j}": 1 for j in range(P)}
CONSTRAINTS = {
    "zero_sum": {"type": "linear", "terms": EVERY, "equals": 0},
    "far_sum": {"type": "linear", "terms": {"x7": 1, "x200": 2}, "at_least": 3},
    "box": {"type": "bounds", "lower": -0.01, "upper": 0.02},
    "positive": {"type": "bounds", "lower": 0.1, "features": ["x3", "x90"]},
    "simplex": "simplex",
    "l1_ball": {"type": "norm_ball", "norm": "l1", "radius": 0.2},
    "l2_ball": {"type": "norm_ball", "norm": "l2", "radius": 0.05},
}


def wide(loss):
    X, y = data_for(loss, 0, 40, P)
    return X * (np.random.default_rng(0).random(X.shape) < 0.7), y


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("regularizer", REGULARIZERS)
@pytest.mark.parametrize("loss", ["squared", "logistic", "absolute"])
@pytest.mark.grid
def test_a_working_set_reaches_the_optimum(loss, regularizer, layout):
    X, y = wide(loss)
    spec = {"loss": loss, "regularizer": REGULARIZERS[regularizer]}
    check(spec, X, y, ["working_set"], layout(X), weight=1.0 + np.arange(len(y)) % 3)


@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize("regularizer", [[L1], [FUSED], [L1, FUSED], [OVERLAPPING]])
@pytest.mark.parametrize("loss", ["huber", "hinge"])
@pytest.mark.grid
def test_it_takes_constraints(loss, regularizer, constraint):
    spec = {"loss": loss, "regularizer": regularizer, "constraints": CONSTRAINTS[constraint]}
    check(spec, *wide(loss), ["working_set"])


@pytest.mark.parametrize(
    "keys",
    [
        {"regularizer": [L1 | {"strength": 8}, FUSED]},
        {"regularizer": {"type": "l21", "strength": 12}, "constraints": CONSTRAINTS["zero_sum"]},
        {"constraints": CONSTRAINTS["l1_ball"]},
    ],
    ids=["fused", "zero_sum", "ball"],
)
@pytest.mark.parametrize("loss", ["absolute", "multiclass_hinge"])
def test_many_outputs_share_one_working_set(loss, keys):
    random = np.random.default_rng(0)
    X = random.normal(size=(25, P))
    Y = X[:, :3] + random.normal(size=(25, 3))
    y = Y if loss == "absolute" else Y.argmax(axis=1)
    spec = {"loss": loss, **keys}
    ours, theirs = (fit(spec, X, y, solver=name).result for name in ("working_set", "clarabel"))
    assert ours.objective == pytest.approx(theirs.objective, rel=2e-6)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_strong_penalty_leaves_exact_zeros(intercept):
    strong = [L1 | {"strength": 1e5}, FUSED]
    spec = {"loss": "squared", "regularizer": strong, "intercept": intercept}
    model = fit(spec, *data_for("squared", 0, 60, 900), solver="working_set")
    assert not model.coef.any()


def test_a_path_agrees_with_single_fits():
    X, y = wide("squared")
    spec = {"loss": "squared", "regularizer": [L1, FUSED]}
    path = cl.solve_path(spec | {"solve": {"solver": "working_set"}}, X, y, strengths=[8, 4, 2])
    assert [result.status for result in path.results] == ["optimal"] * 3
    alone = fit(spec, X, y, solver="clarabel").result
    assert path.results[-1].objective == pytest.approx(alone.objective, rel=2e-6)
