"""`theta: auto`, against the likelihood of SciPy's negative binomial distribution."""

import jsonschema
import numpy as np
import pytest
from scipy import optimize, stats

import convexlearn as cl
from convexlearn.spec.schema import json_schema
from tests.support.cases import fit

random = np.random.default_rng(0)
X = random.normal(size=(200, 3))
OFFSET = random.uniform(-1, 1, 200)
MEAN = np.exp(1.5 + X @ [0.7, -0.4, 0] + OFFSET)
Y = random.negative_binomial(2, 2 / (2 + MEAN))
WEIGHT = random.integers(1, 4, 200)
AUTO = {"loss": {"type": "negative_binomial", "theta": "auto"}}


def cost(log_theta, mean, y=Y, weight=1.0):
    theta = np.exp(log_theta)
    return -np.nansum(weight * stats.nbinom.logpmf(y, theta, theta / (theta + mean)))


def likeliest(mean, y=Y):
    return np.exp(optimize.minimize_scalar(cost, (0, 1), args=(mean, y)).x)


def test_it_is_the_joint_maximum_and_is_labelled_as_no_cross_validation(tmp_path):
    spec = AUTO | {"regularizer": cl.L2(30)}
    rows = {"weight": WEIGHT, "offset": OFFSET}
    fit(spec, X, Y, **rows).save(tmp_path / "counts.model")
    model = cl.load(tmp_path / "counts.model")

    def penalised(v):
        return cost(v[0], np.exp(v[1] + X @ v[2:] + OFFSET), Y, WEIGHT) + 15 * v[2:] @ v[2:]

    found = [np.log(model.spec.loss.theta), model.intercept, *model.coef]
    assert found == pytest.approx(optimize.minimize(penalised, np.zeros(5)).x, abs=1e-4)
    assert model.result.tuning is None and not model.result.warnings
    assert "local search" in model.result.notes[0] and "local search" in model.summary()
    assert cl.compile(spec, X, Y, **rows).verify(model).status == "optimal"
    assert not fit(model.spec.to_dict(), X, Y, **rows).result.notes


@pytest.mark.parametrize(
    "keys",
    [
        {"regularizer": cl.L2(5), "kernel": "rbf"},
        {"regularizer": cl.L1(15), "features": {"expand": "stumps"}},
        {"regularizer": cl.L1("auto")},
        {"regularizer": cl.L2([0.1, 10]), "tune": {"folds": 3}},
    ],
    ids=["kernel", "boosting", "auto", "listed"],
)
def test_theta_is_the_likeliest_for_the_final_fit(keys):
    model = fit(AUTO | keys, X, Y)
    assert model.spec.loss.theta == pytest.approx(likeliest(model.predict(X)), rel=2e-3)
    assert cl.compile(AUTO | keys, X, Y).verify(model).status == "optimal"
    if tuning := model.result.tuning:
        assert list(tuning.chosen) == ["regularizer[0].strength"]
        assert tuning.metric == "deviance"


def test_each_point_of_a_path_has_its_own_theta():
    spec = AUTO | {"regularizer": cl.L1("auto")}
    path = cl.solve_path(spec, X, Y, count=4)
    assert not path[0].coef.any()
    for model in path:
        assert model.result.status == "optimal" and len(model.result.notes) == 1
        assert model.spec.loss.theta == pytest.approx(likeliest(model.predict(X)), rel=2e-3)


def test_explain_speaks_of_no_cross_validation():
    (warning,) = cl.compile(AUTO, X, Y).explain().warnings
    assert warning.startswith("Maximum likelihood will estimate 'loss.theta'")


def test_several_targets_share_one_theta():
    both = np.column_stack([Y, Y[::-1]]).astype(float)
    both[::7, 1] = np.nan
    model = fit(AUTO, X, both)
    assert model.spec.loss.theta == pytest.approx(likeliest(model.predict(X), both), rel=1e-4)


def test_a_large_theta_is_found():
    random = np.random.default_rng(1)
    y = random.negative_binomial(5000, 5000 / (5000 + 1e4 * MEAN))
    model = fit(AUTO, X, y, offset=OFFSET)
    expected = likeliest(model.predict(X, offset=OFFSET), y)
    assert model.spec.loss.theta == pytest.approx(expected, rel=1e-3)


def test_counts_that_are_not_overdispersed_get_poissons_fit():
    y = np.random.default_rng(1).binomial(10, 1 / (1 + np.exp(-X[:, 0] / 2)))
    with pytest.warns(cl.ConvexLearnWarning, match="not overdispersed.*`poisson`"):
        model = fit(AUTO, X, y)
    assert model.predict(X) == pytest.approx(fit({"loss": "poisson"}, X, y).predict(X), rel=1e-5)


def test_rates_and_an_unfinished_search_are_warned_of():
    with pytest.warns(cl.ConvexLearnWarning, match="not whole numbers"):
        fit(AUTO, X, Y * 1.5)
    with pytest.warns(cl.ConvexLearnWarning) as caught:
        cl.solve(AUTO | {"solve": {"time_limit": 1e-6}}, X, Y)
    assert any("theta was stopped unsettled" in str(each.message) for each in caught)


def test_auto_is_the_default_and_listed_values_are_cross_validated():
    assert cl.NegativeBinomial().to_dict()["theta"] == "auto"
    assert jsonschema.Draft202012Validator(json_schema()).is_valid(AUTO)
    model = fit({"loss": cl.NegativeBinomial([0.05, 2, 500])}, X, Y, offset=OFFSET)
    assert model.result.tuning.chosen == {"loss.theta": 2} and not model.result.notes


def test_what_needs_one_theta_refuses():
    with pytest.raises(cl.SpecError, match=r"loss\.theta: A program needs one value"):
        cl.to_cvxpy(AUTO, X, Y)
    clipped = {"type": "relaxed_clipping", "base": "negative_binomial"}
    with pytest.raises(cl.SpecError, match=r"loss\.base\.theta: .*Give a number"):
        cl.solve({"loss": clipped, "regularizer": "l2"}, X[:20], Y[:20])
