"""Default intervals where the textbook formulas fail: against formulas, and by simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import convexlearn as cl
from convexlearn.losses.negative_binomial_law import NegativeBinomial
from solvers_bench.suites.coverage import CASES, simulate
from tests.support.regression_cases import method, ridge, rows

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
# The other cases of these methods are left to the benchmark.
SLOW = ("mcmc", "bootstrap")
QUICK_CASES = [case for case in CASES if not case.method.startswith(SLOW)]
QUICK_CASES = [case for case in QUICK_CASES if case.is_default and case.design.features == 3]


@pytest.mark.parametrize("case", QUICK_CASES, ids=lambda c: f"{c.design.name}, {c.method}")
def test_ninety_percent_are_covered(case):
    found = simulate(case, 12)
    assert {each.data_sets for each in found.values()} == {12}
    if "outcomes" in found:
        assert 0.82 < found["outcomes"][0] < 0.98
    if "coefficients" in found:
        assert found["coefficients"][0] > 0.65


def bell_mccaffrey(A, y, groups):
    """Return CR2's standard errors and degrees of freedom, from the n × n matrices."""
    bread = np.linalg.inv(A.T @ A)
    left = np.eye(len(A)) - A @ bread @ A.T
    members = [groups == each for each in np.unique(groups)]
    adjusted = [np.linalg.solve(linalg.sqrtm(left[np.ix_(m, m)]).real, A[m]) for m in members]
    terms = np.array([left[:, m] @ own @ bread for m, own in zip(members, adjusted, strict=True)])
    grams = np.einsum("gij,hij->jgh", terms, terms)
    freedom = np.trace(grams, axis1=1, axis2=2) ** 2 / np.sum(grams**2, axis=(1, 2))
    return np.sqrt(np.sum(np.einsum("gij,i->gj", terms, y) ** 2, axis=0)), freedom


@pytest.mark.parametrize("sizes", [[1] * 25, [4, 9, 5, 14, 6, 7]], ids=["rows", "groups"])
def test_the_bias_reduced_sandwich_is_bell_and_mccaffreys(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    X, z, random = rows(len(groups))
    errors = random.normal(size=len(groups))
    if max(sizes) > 1:
        # Groups then show no shared shift, and the working model is Bell and McCaffrey's.
        errors -= (np.bincount(groups, errors) / sizes)[groups]
    spec = {"loss": "squared"} | method("standard_errors", covariance="bias_reduced")
    model = cl.solve(spec, X, z + errors, groups=groups if max(sizes) > 1 else None)
    std, freedom = bell_mccaffrey(np.column_stack([X, np.ones(len(X))]), z + errors, groups)
    assert_allclose(model.coef_std, std[:3], 1e-6)
    expected = stats.t(freedom[:3], model.coef, std[:3]).interval(0.9)
    assert_allclose(model.coef_interval(), expected, 1e-6)


@pytest.mark.parametrize("kind", ["standard_errors", "laplace", "mcmc", "bootstrap", "predictive"])
def test_overdispersed_counts_get_their_true_spread(kind, tmp_path):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(3000, 1)), random.poisson(random.gamma(1, 50, 3000))
    few = {"mcmc": {"chains": 2, "draws": 100, "warmup": 50}, "bootstrap": {"resamples": 40}}
    spec = {"loss": "poisson"} | method(kind, **few.get(kind, {}))
    cl.solve(spec, X[:1000], y[:1000]).save(tmp_path / "m")
    model = cl.load(tmp_path / "m")
    lower, upper = model.predict_interval(X[1000:])
    assert 0.87 < np.mean((lower <= y[1000:]) & (y[1000:] <= upper)) < 0.94
    if kind != "predictive":
        assert model.coef_std[0] == pytest.approx(np.sqrt((1 + 1 / 50) / 1000), rel=0.25)


def test_the_poisson_likelihood_is_available_by_name():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(500, 1)), random.poisson(random.gamma(1, 50, 500))
    model = cl.solve({"loss": "poisson"} | method("laplace", noise=1), X, y)
    assert model.coef_std[0] == pytest.approx(1 / np.sqrt(y.sum()), rel=0.1)


@pytest.mark.parametrize("mean", [0.3, 12, 4000])
def test_the_negative_binomial_law_is_scipys(mean):
    ours, z = NegativeBinomial(2.0, 0.1), np.log([mean])
    variance = 2 * (mean + 0.1 * mean**2)
    peer = stats.nbinom(mean**2 / (variance - mean), mean / variance)
    found = [ours.std(z), ours.quantile(0.05, z), ours.quantile(0.95, z), ours.entropy(z)]
    chances = peer.pmf(np.arange(100_000))
    assert_allclose(
        np.ravel(found), [peer.std(), *peer.interval(0.9), stats.entropy(chances)], 1e-4
    )


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("predictive", {}),
        ("predictive", {"regularizer": "l1"}),
        ("predictive", {"loss": "absolute"}),
        ("predictive", {"loss": "epsilon_insensitive"}),
        ("predictive", {"loss": {"type": "quantile", "tau": 0.9}}),
        ("mcmc", {"loss": "absolute", "regularizer": ["l2", {"type": "l1", "strength": 0.01}]}),
        ("mcmc", {"loss": "epsilon_insensitive"}),
        ("predictive", {"kernel": {"type": "polynomial", "degree": 2}}),
        ("gaussian_process", {}),
        ("laplace", {}),
    ],
    ids=str,
)
def test_outcomes_are_covered_when_the_fit_interpolates(kind, keys):
    random = np.random.default_rng(0)
    X = 10 * random.normal(size=(1030, 60))
    y = 0.3 * X[:, 0] + random.normal(size=1030)
    few = {"chains": 2, "draws": 60, "warmup": 50} if kind == "mcmc" else {}
    model = cl.solve(ridge(1) | keys | method(kind, **few), X[:30], y[:30])
    lower, upper = model.predict_interval(X[30:])
    assert 0.78 < np.mean((lower <= y[30:]) & (y[30:] <= upper)) < 0.995


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_skewed_outcomes_are_covered_when_the_fit_interpolates(loss, tmp_path):
    random = np.random.default_rng(2)
    X = 3 * random.normal(size=(1040, 50))
    mean = np.exp(1 + 0.25 * X[:, 0])
    y = random.poisson(mean) if loss == "poisson" else random.exponential(mean)
    cl.solve(ridge(1) | {"loss": loss} | method("predictive"), X[:40], y[:40]).save(tmp_path / "m")
    lower, upper = cl.load(tmp_path / "m").predict_interval(X[40:])
    assert 0.8 < np.mean((lower <= y[40:]) & (y[40:] <= upper)) < 0.995
    assert loss == "gamma" or not (upper % 1).any()


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_wild_row_does_not_shrink_the_intervals_to_zero(loss):
    random = np.random.default_rng(0)
    y = 1.0 + random.poisson(8, 3000)
    y[0] = 1e5
    spec = {"loss": loss} | method("predictive")
    X = np.resize([0.0, 1.0], (3000, 1))
    lower, upper = cl.solve(spec, X[:1000], y[:1000]).predict_interval(X[1000:])
    assert np.mean((lower <= y[1000:]) & (y[1000:] <= upper)) > 0.85
