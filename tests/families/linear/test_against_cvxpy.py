"""Every loss with every regularizer and constraint, on every solver that can, against CVXPY."""

import numpy as np
import pytest
from scipy import sparse

import convexlearn as cl
from tests.support.cases import (
    ALL_CONSTRAINTS,
    ALL_LOSSES,
    ALL_REGULARIZERS,
    CONIC_LOSSES,
    able_solvers,
    data_for,
    fit,
    general_solver,
    label,
)
from tests.support.cvxpy_check import check
from tests.support.oracle import Oracle


@pytest.mark.parametrize("regularizer", [None, *ALL_REGULARIZERS], ids=label)
@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
@pytest.mark.grid
def test_loss_with_regularizer(loss, regularizer):
    spec, (X, y) = {"loss": loss, "regularizer": regularizer}, data_for(loss)
    solvers = able_solvers(spec, X, y)
    assert ({"clarabel", "scs"} <= set(solvers)) == (loss in CONIC_LOSSES)
    through_cvxpy = ["cvxpy:CLARABEL"] if loss in CONIC_LOSSES else []
    check(spec, X, y, ["auto", *through_cvxpy, *solvers])


@pytest.mark.parametrize("constraint", ALL_CONSTRAINTS, ids=label)
@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
@pytest.mark.grid
def test_loss_with_constraint(loss, constraint):
    spec, (X, y) = {"loss": loss, "constraints": constraint}, data_for(loss, seed=1)
    check(spec, X, y, ["auto", *able_solvers(spec, X, y)])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
@pytest.mark.grid
def test_everything_at_once(loss, intercept, layout):
    spec = {
        "loss": {**loss, "reduction": "mean"},
        "features": {"standardize": True},
        "intercept": intercept,
        "regularizer": [
            {"type": "l1", "strength": 0.02, "weights": [1, 0, 2, 0.5, 1]},
            {"type": "l2", "strength": 0.1, "features": ["x3", "x0"], "weights": [2, 0.5]},
            {"type": "total_variation", "strength": 0.01},
        ],
        "constraints": [
            {"type": "bounds", "lower": -8, "upper": 0.2, "features": ["x0", "x4"]},
            {"type": "linear", "terms": {"x1": 1, "x2": 1}, "at_least": -3, "at_most": 0.4},
        ],
    }
    X, y = data_for(loss, seed=2)
    random = np.random.default_rng(0)
    weight = random.integers(0, 4 if cl.Spec(loss=loss).loss.sums_over_rows else 2, len(y)) * 1.0
    weight[:3] = 1
    offset = 0.1 * random.normal(size=len(y))
    check(spec, X, y, ["auto", general_solver(loss)], layout(X), weight=weight, offset=offset)


@pytest.mark.parametrize("regularizer", ["l1", "l2", "elastic_net"])
@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
def test_more_columns_than_rows(loss, regularizer):
    X, y = data_for(loss, n=18, p=90)
    check({"loss": loss, "regularizer": regularizer}, X, y, ["auto"])


@pytest.mark.parametrize("loss", CONIC_LOSSES, ids=label)
def test_to_cvxpy_has_the_same_optimum(loss):
    spec, (X, y) = {"loss": loss, "regularizer": ["l2", "frobenius"]}, data_for(loss)
    problem, model = cl.to_cvxpy(spec, X, y), fit(spec, X, y)
    assert problem.solve("CLARABEL") == pytest.approx(Oracle(spec, X, y).solve(), rel=1e-6)
    assert problem.var_dict["coef"].value == pytest.approx(model.coef, abs=2e-3)


def test_to_cvxpy_takes_further_constraints():
    X, y = data_for({"type": "absolute"})
    problem = cl.to_cvxpy({"loss": "absolute"}, X, y)
    through_zero = type(problem)(
        problem.objective, [*problem.constraints, problem.var_dict["intercept"] == 0]
    )
    expected = Oracle({"loss": "absolute", "intercept": False}, X, y).solve()
    assert through_zero.solve("CLARABEL") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("regularizer", [None, "l1", "frobenius"])
def test_own_transfer_matches_the_named_one(regularizer):
    named = {"type": "matching", "transfer": "tanh"}
    X, y = data_for(named)
    own = cl.Matching(np.tanh, lambda z: np.logaddexp(z, -z))
    model = fit({"loss": own, "regularizer": regularizer}, X, y)
    optimum = Oracle({"loss": named, "regularizer": regularizer}, X, y).solve()
    assert model.result.objective == pytest.approx(optimum, rel=1e-6)
    assert model.result.program is None
    assert model.predict(X) == pytest.approx(np.tanh(X @ model.coef + model.intercept))
