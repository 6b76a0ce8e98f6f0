"""Intervals of coefficients where the fit is biased, by many features or by a regularizer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import convexlearn as cl

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
BOOTSTRAP = {"type": "bootstrap", "resamples": 20}


def drawn(loss, rows, features, seed=0):
    """Return rows whose first three features have the coefficient one, and the rest zero."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    z = X[:, :3].sum(axis=1)
    return X, {
        "squared": z + random.normal(size=rows),
        "logistic": z + random.logistic(size=rows) > 0,
        "softmax": (np.outer(z, [1, 0, -1]) + random.gumbel(size=(rows, 3))).argmax(axis=1),
        "poisson": random.poisson(np.exp(z / 3)),
        "gamma": random.gamma(2, np.exp(z) / 2),
    }[loss]


def errors(loss, **keys):
    return {"loss": loss, "uncertainty": {"type": "standard_errors", **keys}}


@pytest.mark.parametrize("covariance", [None, "bias_reduced"])
def test_wide_logistic_intervals_cover(covariance):
    hits = []
    for seed in range(25):
        model = cl.solve(
            errors("logistic", covariance=covariance), *drawn("logistic", 400, 80, seed)
        )
        lower, upper = model.coef_interval()
        hits.append((lower[:3] <= 1) & (upper[:3] >= 1))
    assert 0.8 < np.mean(hits) < 0.99


@pytest.mark.parametrize(("loss", "features"), [("logistic", 20), ("softmax", 8)])
def test_the_centre_is_the_mode_under_jeffreys_prior(loss, features, tmp_path):
    X, y = drawn(loss, 120, features)
    A, y = np.column_stack([np.ones(len(X)), X]), y.astype(int)
    k = y.max()

    def penalised(theta):
        log_p = special.log_softmax(np.column_stack([0 * y, A @ theta.reshape(-1, k)]), axis=1)
        p = np.exp(log_p[:, 1:])
        W = p[:, :, None] * (np.eye(k) - p[:, None, :])
        information = np.einsum("ia,icd,ib->acbd", A, W, A, optimize=True).reshape(len(theta), -1)
        return -log_p[np.arange(len(y)), y].sum() - np.linalg.slogdet(information)[1] / 2

    firth = optimize.minimize(penalised, np.zeros(A.shape[1] * k), tol=1e-3).x.reshape(-1, k)
    cl.solve(errors(loss), X, y).save(tmp_path / "m")
    model = cl.load(tmp_path / "m")
    centre = np.mean(model.coef_interval(), axis=0).reshape(features, -1)
    assert_allclose(centre if k == 1 else centre[:, 1:] - centre[:, :1], firth[1:], atol=0.02)
    plain = cl.solve({"loss": loss}, X, y)
    assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=1e-6)
    assert np.abs(model.coef - centre.reshape(model.coef.shape)).max() > 0.1


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_the_intercept_of_a_wide_log_linear_fit_is_centred(loss):
    misses = []
    for seed in range(15):
        found = cl.solve(errors(loss), *drawn(loss, 300, 50, seed)).result.uncertainty
        misses.append(found.coefficients[0].value / found.coefficients[0].std)
    assert abs(np.mean(misses)) < 0.6


@pytest.mark.parametrize(("features", "covariance"), [(3, None), (8, None), (80, "classical")])
def test_few_features_and_the_classical_formula_keep_the_textbook_limits(features, covariance):
    X, y = drawn("logistic", 600, features)
    model = cl.solve(errors("logistic", covariance=covariance), X, y)
    A, p = np.column_stack([X, np.ones(len(X))]), model.predict_proba(X)[:, 1]
    std = np.sqrt(np.linalg.inv(A.T * (p * (1 - p)) @ A).diagonal()[:-1])
    assert_allclose(model.coef_interval(), stats.norm(model.coef, std).interval(0.9), atol=1e-8)


def test_standard_errors_are_refused_where_no_correction_holds():
    with pytest.raises(cl.SpecError, match="Use the loss `logistic`"):
        cl.solve(errors("squared_hinge"), *drawn("logistic", 400, 40))
    with pytest.raises(cl.SpecError, match="logarithm"):
        cl.solve(errors("gamma"), *drawn("gamma", 100, 40))


@pytest.mark.parametrize(
    ("spec", "rows", "features"),
    [
        ({"loss": "squared", "regularizer": "l2"}, 30, 60),
        ({"loss": "squared", "regularizer": cl.L2(200)}, 200, 4),
        ({"loss": "absolute", "regularizer": cl.L1(30)}, 100, 4),
        ({"loss": "squared", "constraints": [cl.NormBall(norm="l2", radius=1)]}, 200, 4),
        ({"loss": "logistic"}, 400, 30),
        ({"loss": "logistic", "uncertainty": "laplace"}, 400, 60),
        ({"loss": "logistic", "uncertainty": cl.MCMC(chains=2, draws=20, warmup=50)}, 300, 40),
    ],
)
def test_limits_that_would_miss_are_withheld(spec, rows, features, tmp_path):
    X, y = drawn("logistic" if spec["loss"] == "logistic" else "squared", rows, features)
    model = cl.solve({"uncertainty": BOOTSTRAP} | spec, X, y)
    assert any(
        "no limits" in each and "`standard_errors`" in each for each in model.result.warnings
    )
    model.save(tmp_path / "m")
    model = cl.load(tmp_path / "m")
    assert np.isinf(model.coef_interval()).all()
    assert model.result.uncertainty.coefficients[1].lower is None
    assert np.isfinite(model.predict_interval(X)).all()


def test_only_the_coefficients_that_a_regularizer_moves_lose_their_limits():
    X, y = drawn("squared", 300, 6)
    spec = {"loss": "squared", "uncertainty": BOOTSTRAP}
    weak = cl.solve(spec | {"regularizer": "l2"}, X, y)
    assert np.isfinite(weak.coef_interval()).all() and not weak.result.warnings
    on_first = cl.L2(20, features=[weak.result.uncertainty.coefficients[1].name])
    lower, _ = cl.solve(spec | {"regularizer": on_first}, X, y).coef_interval()
    assert np.isinf(lower).tolist() == [True] + [False] * 5
