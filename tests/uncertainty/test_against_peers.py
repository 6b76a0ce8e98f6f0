"""Each method against what shares no code with it: peers, closed forms, quadrature, simulation."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, WhiteKernel

import convexlearn as cl
from convexlearn.uncertainty.estimation.diagnostics import mixing
from tests.support.regression_cases import method, ridge, rows

SHORT = {"type": "mcmc", "chains": 2, "draws": 500, "warmup": 100}
unmixed = pytest.mark.filterwarnings("ignore:The draws may not")


@pytest.mark.parametrize("kernel", [None, {"type": "rbf", "gamma": 0.5}])
@settings(max_examples=3)
@given(st.floats(0.05, 5), st.floats(0.01, 3), st.integers(0, 99))
def test_the_process_is_scikit_learns(kernel, beta, noise, seed):
    X, z, random = rows(seed=seed)
    y, w, new = z + random.normal(size=60), random.uniform(0.5, 2, 60), random.normal(size=(9, 3))
    spec = ridge(beta) | {"kernel": kernel, "intercept": False}
    spec |= method("gaussian_process", noise=noise, weights="precision")
    model = cl.solve(spec, X, y, weight=w)
    prior = ConstantKernel(noise / beta) * (RBF(1.0) if kernel else DotProduct(1e-150))
    peer = GaussianProcessRegressor(prior, alpha=noise / w, optimizer=None).fit(X, y)
    mean, std = peer.predict(new, return_std=True)
    assert_allclose(model.predict(new), mean, rtol=0, atol=1e-8)
    assert_allclose(model.predict_std(new, weight=4) ** 2, std**2 + noise / 4, rtol=0, atol=1e-8)
    found = model.result.uncertainty.log_marginal_likelihood
    assert found == pytest.approx(peer.log_marginal_likelihood_value_, rel=1e-9)


def test_a_flat_intercept_is_the_same_in_both_forms_and_frequencies_are_repeats():
    X, z, random = rows(30)
    y, w = z + random.normal(size=30), random.integers(1, 4, 30)
    spec = ridge(2) | method("gaussian_process", weights="frequency")
    dot = {"type": "polynomial", "degree": 1}
    models = [
        cl.solve(spec, X.repeat(w, axis=0), y.repeat(w)),
        cl.solve(spec, X, y, weight=w),
        cl.solve(spec | {"kernel": dot | {"coef0": 0}}, X, y, weight=w),
    ]
    A = np.column_stack([np.ones(30), X])
    inverse = np.linalg.inv(A.T * w @ A + np.diag([0, 2, 2, 2]))
    fit, hat = A @ inverse @ A.T @ (w * y), np.sum(A @ inverse * A, axis=1)
    noise = w @ (y - fit) ** 2 / (w.sum() - w @ hat)
    for model in models:
        assert_allclose(model.predict(X), fit, atol=1e-9)
        assert_allclose(model.predict_std(X) ** 2, noise * (1 + hat), rtol=1e-8)
    assert np.ptp([m.result.uncertainty.log_marginal_likelihood for m in models]) < 1e-7


@pytest.mark.parametrize("kernel", [None, "rbf"])
def test_the_search_reaches_scikit_learns_marginal_likelihood(kernel):
    X, z, random = rows(50, 2)
    y = np.sin(2 * z) + 0.2 * random.normal(size=50)
    spec = ridge(1) | {"kernel": kernel, "intercept": False}
    compiled = cl.compile(spec | method("gaussian_process", optimize=True), X, y)
    model = compiled.solve()
    prior = ConstantKernel() * (RBF() if kernel else DotProduct(1e-150, "fixed")) + WhiteKernel()
    peer, found = GaussianProcessRegressor(prior).fit(X, y), model.result.uncertainty
    assert found.log_marginal_likelihood == pytest.approx(peer.log_marginal_likelihood(), abs=1e-4)
    assert found.noise == pytest.approx(peer.kernel_.k2.noise_level, rel=1e-2)
    assert compiled.verify(model).status == "optimal"


def test_laplace_on_a_kernel_is_the_process_for_squared_loss():
    X, z, random = rows(80, 1)
    y, new = np.sin(3 * z) + 0.1 * random.normal(size=80), np.linspace(-6, 6, 30)[:, None]
    spec = ridge(0.1) | {"kernel": "rbf"}
    exact, near = (cl.solve(spec | method(m), X, y) for m in ("gaussian_process", "laplace"))
    assert_allclose(near.predict_std(new), exact.predict_std(new), rtol=1e-3)


@pytest.mark.parametrize("covariance", ["classical", "sandwich"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "gamma", "softmax"])
def test_standard_errors_are_statsmodels(loss, covariance):
    X, z, random = rows(200)
    A, families = sm.add_constant(X), sm.families
    y = {
        "squared": z + random.normal(size=200),
        "logistic": 1 * (z + random.logistic(size=200) > 0),
        "poisson": random.poisson(np.exp(z)),
        "gamma": np.exp(z) * random.gamma(3, size=200),
        "softmax": (np.outer(z, [0, 1, -1]) + random.gumbel(size=(200, 3))).argmax(axis=1),
    }[loss]
    family = {"logistic": families.Binomial(), "poisson": families.Poisson()}.get(loss)
    peer = sm.GLM(y, A, family or families.Gamma(families.links.Log()))
    peer = {"squared": sm.OLS, "softmax": sm.MNLogit}.get(loss, lambda *_: peer)(y, A)
    quiet = {"disp": 0} if loss == "softmax" else {}
    peer = peer.fit(cov_type="nonrobust" if covariance == "classical" else "HC0", **quiet)
    spec = {"loss": loss, "solve": {"tolerance": 1e-11}}
    model = cl.solve(spec | method("standard_errors", covariance=covariance), X, y)
    if loss == "softmax":
        against_first = np.kron(np.eye(4), [[-1, 1, 0], [-1, 0, 1]])
        variances = np.diag(against_first @ model.covariance @ against_first.T)
        return assert_allclose(np.sqrt(variances), peer.bse.ravel(), rtol=1e-5)
    ours = np.array(
        [[e.std, e.lower, e.upper, e.p_value] for e in model.result.uncertainty.coefficients]
    )
    assert_allclose(ours[:, 0], peer.bse, rtol=1e-5)
    assert_allclose(ours[:, 1:], np.column_stack([peer.conf_int(0.1), peer.pvalues]), atol=1e-5)
    if (loss, covariance) == ("squared", "classical"):
        frame = peer.get_prediction(A).summary_frame(0.1)
        assert_allclose(model.predict_interval(X), frame[["obs_ci_lower", "obs_ci_upper"]].T)
        assert_allclose(model.predict_std(X, of="mean"), frame["mean_se"])


def test_precisions_and_clusters_are_statsmodels():
    X, z, random = rows(120)
    y, w, groups = z + random.normal(size=120), random.uniform(1, 3, 120), np.arange(120) // 4
    spec = {"loss": {"type": "squared", "reduction": "mean"}}
    model = cl.solve(spec | method("standard_errors", covariance="classical"), X, y, weight=w)
    assert_allclose(model.coef_std, sm.WLS(y, sm.add_constant(X), w).fit().bse[1:])
    spec |= {"tune": {}} | method("standard_errors", covariance="sandwich")
    compiled = cl.compile(spec, X, y, groups=groups)
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose(compiled.solve().coef_std, peer.bse[1:])


def near(draws, mean, std):
    """Within four Monte Carlo standard errors."""
    _, bulk, tail = mixing(draws)
    assert min(bulk, tail) > 60
    assert abs(draws.mean() - mean) < 4 * std / np.sqrt(bulk)
    assert abs(draws.std() / std - 1) < 4 / np.sqrt(min(bulk, tail))


@unmixed
def test_draws_match_the_gaussian_posterior_of_each_target():
    X, z, random = rows(25)
    y = z[:, None] + random.normal(size=(25, 2)) * [1, 30]
    model, A = cl.solve(ridge(3) | {"uncertainty": SHORT}, X, y), np.column_stack([np.ones(25), X])
    inverse = np.linalg.inv(A.T @ A + np.diag([0, 3, 3, 3]))
    noise = model.result.uncertainty.noise
    assert_allclose(
        noise, cl.solve(ridge(3) | method("gaussian_process"), X, y).result.uncertainty.noise
    )
    for j, c in np.ndindex(3, 2):
        std = np.sqrt(noise[c] * inverse[j + 1, j + 1])
        near(model.draws["coef"][..., j, c], (inverse @ A.T @ y)[j + 1, c], std)
    means = model.draws["coef"].mean(axis=(0, 1)), model.draws["intercept"].mean(axis=(0, 1))
    assert_allclose(model.predict(X), X @ means[0] + means[1])


POSTERIORS = {
    "l1": (
        {"loss": "absolute", "regularizer": {"type": "l1", "strength": 3}},
        lambda r, w: abs(r).sum(-1) + 3 * abs(w).sum(-1),
    ),
    "norm": (
        {"regularizer": {"type": "frobenius", "strength": 4}},
        lambda r, w: (r**2).sum(-1) / 2 + 4 * np.hypot(*w.T),
    ),
    "bounds": (
        {"constraints": {"type": "bounds", "lower": 0}},
        lambda r, w: (r**2).sum(-1) / 2 + 1e9 * (w.min(-1) < 0),
    ),
    "ball": (
        {"constraints": {"type": "norm_ball", "norm": 2, "radius": 0.5}},
        lambda r, w: (r**2).sum(-1) / 2 + 1e9 * (np.hypot(*w.T) > 0.5),
    ),
}


@unmixed
@pytest.mark.parametrize("name", POSTERIORS)
def test_draws_match_quadrature(name):
    (X, z, random), (spec, cost) = rows(10, 2), POSTERIORS[name]
    y, line = z + random.normal(size=10), np.linspace(-2.995, 2.995, 600)
    spec = {"loss": "squared", "intercept": False, "uncertainty": SHORT | {"noise": 0.7}} | spec
    draws, grid = (
        cl.solve(spec, X, y).draws["coef"],
        np.dstack(np.meshgrid(line, line)).reshape(-1, 2),
    )
    mass = np.exp(-cost(grid @ X.T - y, grid) / 0.7)
    for j, values in enumerate(grid.T):
        mean = np.average(values, weights=mass)
        near(draws[..., j], mean, np.sqrt(np.average((values - mean) ** 2, weights=mass)))


def test_diagnostics_know_correlation_and_disagreement():
    from scipy.signal import lfilter

    chains = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(4, 5000)))
    assert mixing(chains).ess_bulk == pytest.approx(20_000 * 0.4 / 1.6, rel=0.12)
    assert mixing(chains).r_hat < 1.005
    assert (
        mixing(chains + np.eye(4, 1)).r_hat > 1.04 < mixing(chains * (1 + 2 * np.eye(4, 1))).r_hat
    )


@pytest.mark.parametrize("loss", ["squared", "gamma", "poisson", "absolute", "quantile"])
def test_predictive_distributions_are_scipys(loss):
    X, z, random = rows(300)
    y = random.poisson(np.exp(z)) if loss == "poisson" else np.exp(z) * random.gamma(3, size=300)
    spec = {"loss": {"type": loss, "tau": 0.2} if loss == "quantile" else loss}
    model = cl.solve(spec | method("predictive", predictor="median"), X, y)
    z, noise = model.decision_function(X), model.result.uncertainty.noise
    law, estimate = {
        "squared": lambda: (stats.norm(z, noise**0.5), np.sum((y - z) ** 2)),
        "gamma": lambda: (
            stats.gamma(1 / noise, scale=noise * np.exp(z)),
            np.sum((y / np.exp(z) - 1) ** 2),
        ),
        "poisson": lambda: (stats.poisson(np.exp(z)), None),
        "absolute": lambda: (stats.laplace(z, noise), abs(y - z).sum()),
        "quantile": lambda: (
            stats.laplace_asymmetric(0.5, z, noise / 0.4),
            np.maximum(0.2 * (y - z), 0.8 * (z - y)).sum(),
        ),
    }[loss]()
    assert noise == (estimate and pytest.approx(estimate / 296, rel=1e-4))
    ours = [
        model.predict(X),
        model.predict_std(X),
        *model.predict_interval(X),
        model.predict_entropy(X),
    ]
    assert_allclose(ours, [law.median(), law.std(), *law.interval(0.9), law.entropy()], 1e-4, 1e-3)


def test_a_conformal_interval_is_an_order_statistic_of_rows_that_were_not_fitted():
    X, z, random = rows(200)
    y = z + random.normal(size=200)
    model = cl.solve({"loss": "squared", "uncertainty": "conformal"}, X, y)
    apart = np.isin(np.arange(200), np.random.default_rng(0).permutation(200)[:50])
    w = np.linalg.lstsq((A := np.column_stack([X, np.ones(200)]))[~apart], y[~apart])[0]
    reach = np.sort(abs(y - A @ w)[apart])[int(np.ceil(0.9 * 51)) - 1]
    assert_allclose(model.predict_interval(X), [A @ w - reach, A @ w + reach])
    assert np.isinf(model.predict_interval(X, level=0.999)).all()


def test_the_bootstrap_agrees_with_the_sandwich():
    X, z, random = rows(300)
    y, spec = z + X[:, 0] * random.normal(size=300), {"loss": "squared"}
    methods = method("bootstrap", resamples=120), method("standard_errors", covariance="sandwich")
    assert_allclose(*(cl.solve(spec | each, X, y).coef_std for each in methods), rtol=0.2)
