"""Every loss that compares rows, under every kind of penalty and on every route."""

import numpy as np
import pytest
from scipy import sparse

import convexlearn as cl
from convexlearn.solvers.registry import SOLVERS
from tests.comparative.definitions import CASES, optimum, sample, spec_of
from tests.conftest import installed

pytestmark = pytest.mark.filterwarnings("error::convexlearn.ConvexLearnWarning")

TERMS = {
    "none": {},
    "l2": {"regularizer": {"type": "l2", "strength": 2.0}},
    "l1": {"regularizer": {"type": "l1", "strength": 0.3}},
    "l1 on some": {"regularizer": {"type": "l1", "strength": 3.0, "features": ["x2", "x3"]}},
    "elastic net": {"regularizer": {"type": "elastic_net", "strength": 1.0}},
    "groups": {"regularizer": {"type": "group_l2", "groups": [["x0", "x1"], ["x2", "x3"]]}},
    "linf": {"regularizer": {"type": "linf", "strength": 1.0}},
    "fused": {"regularizer": [{"type": "total_variation"}, {"type": "l1", "strength": 0.1}]},
    "bounds": {"constraints": {"type": "bounds", "lower": 0.0}},
    "simplex": {"constraints": {"type": "simplex"}},
    "sum": {"constraints": {"type": "linear", "terms": {"x0": 1, "x1": 2}, "equals": 1.0}},
    "ball": {"constraints": {"type": "norm_ball", "norm": "l2", "radius": 0.3}},
}


def assert_is_optimal(result, best):
    assert result.status == "optimal"
    assert result.objective == pytest.approx(best, rel=1.1e-6)
    assert result.lower_bound <= best + 2e-8 * abs(best)


@pytest.mark.grid
@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("case", CASES)
def test_the_optimum_is_that_of_cvxpy(case, terms):
    X, table = sample()
    spec = spec_of(case, **TERMS[terms])
    model = cl.solve(spec, table)
    assert_is_optimal(model.result, optimum(spec, X, table))
    assert model.result.solver != "clarabel"


@pytest.mark.grid
@pytest.mark.parametrize("solver", installed(SOLVERS))
@pytest.mark.parametrize("terms", ["l2", "l1", "sum"])
@pytest.mark.parametrize("case", ["late entry in strata", "ordinal", "hinge", "squared hinge"])
def test_a_named_solver_reaches_the_same_optimum_or_says_why_it_cannot(case, terms, solver):
    _, table = sample(1, n=24)
    spec = spec_of(case, **TERMS[terms])
    try:
        result = cl.solve(spec | {"solve": {"solver": solver}}, table).result
    except cl.SpecError as error:
        assert solver != "clarabel" and solver in str(error)
    else:
        assert_is_optimal(result, cl.solve(spec, table).result.objective)


@pytest.mark.grid
@pytest.mark.parametrize("terms", ["l2", "l1", "fused"])
@pytest.mark.parametrize("case", ["cox", "ordinal", "hinge", "squared hinge"])
def test_more_features_than_rows(case, terms):
    X, table = sample(2, n=24, p=120)
    spec = spec_of(case, 120, **TERMS[terms])
    assert_is_optimal(cl.solve(spec, table).result, optimum(spec, X, table))


@pytest.mark.parametrize("terms", ["none", "l1"])
@pytest.mark.parametrize("case", ["cox", "ordinal", "hinge"])
def test_sparse_features_and_targets_passed_apart(case, terms):
    X, table = sample(3, n=60)
    X *= np.random.default_rng(0).random(X.shape) < 0.4
    spec = {"loss": CASES[case]["loss"], **TERMS[terms]}
    y = np.column_stack([table["time"], table["event"]]) if case == "cox" else table["level"]
    result = cl.solve(spec, sparse.csr_array(X), y).result
    assert_is_optimal(result, optimum(CASES[case] | TERMS[terms], X, table))


@pytest.mark.parametrize("case", ["late entry in strata", "weighted ordinal", "hinge in groups"])
def test_a_kernel_is_a_linear_model_on_its_factor(case):
    X, table = sample(4, n=30)
    kernel = np.exp(-0.1 * ((X[:, None] - X) ** 2).sum(axis=2))
    spec = spec_of(case, regularizer={"type": "l2", "strength": 0.1})
    result = cl.solve(spec | {"kernel": {"type": "rbf", "gamma": 0.1}}, table).result
    assert_is_optimal(result, optimum(spec, np.linalg.cholesky(kernel), table))


@pytest.mark.parametrize("case", ["cox", "ordinal", "squared hinge", "hinge"])
def test_boosted_stumps_are_a_lasso_on_all_stumps(case):
    X, table = sample(5, n=24, p=2)
    stumps = np.hstack([np.sign(x[:, None] - np.sort(x)[1:] + 1e-9) for x in X.T])
    spec = spec_of(case, 2, regularizer={"type": "l1", "strength": 1.5})
    features = {"columns": ["x0", "x1"], "expand": "stumps"}
    result = cl.solve(spec | {"features": features}, table).result
    assert_is_optimal(result, optimum(spec, stumps, table))


@pytest.mark.parametrize("terms", ["l1", "l1 on some", "groups", "l2", "fused"])
@pytest.mark.parametrize("case", ["late entry in strata", "weighted ordinal", "hinge"])
def test_each_point_of_a_path_is_the_fit_at_its_strength(case, terms):
    _, table = sample(6, n=60)
    spec = spec_of(case, **TERMS[terms])
    regularizer = np.ravel(spec["regularizer"])[0]
    path = cl.solve_path(spec | {"regularizer": regularizer}, table, count=6)
    for j in (1, 5):
        alone = cl.solve(
            spec | {"regularizer": regularizer | {"strength": path.strengths[j]}}, table
        )
        on_path = path[j]
        assert on_path.result.status == "optimal"
        assert on_path.result.objective == pytest.approx(alone.result.objective, rel=2e-6)
        if "ordinal" in case:
            assert on_path.predict_proba(table) == pytest.approx(
                alone.predict_proba(table), abs=2e-3
            )
        elif case != "hinge":
            curves = on_path.predict(table, times=[2, 5])
            assert curves == pytest.approx(alone.predict(table, times=[2, 5]), abs=2e-3)
    if terms.startswith("l1") and case != "hinge":
        penalised = path.coefs[:, 2:] if terms == "l1 on some" else path.coefs
        assert not penalised[0].any() and penalised[1].any()


def test_a_penalty_written_in_cvxpy():
    import cvxpy as cp

    X, table = sample()
    spec = spec_of("cox", regularizer=cl.CustomPenalty(cp.norm1))
    best = optimum(spec_of("cox", regularizer={"type": "l1"}), X, table)
    assert_is_optimal(cl.solve(spec, table).result, best)
