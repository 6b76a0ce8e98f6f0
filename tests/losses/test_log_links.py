"""`tweedie` and `negative_binomial`: their limits, their tails and their distributions."""

from decimal import Decimal, getcontext

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import TweedieRegressor

import convexlearn as cl
from convexlearn.losses.tweedie_law import TweedieLaw
from tests.support.cases import fit

random = np.random.default_rng(0)
X = random.normal(size=(120, 3))
COUNTS = random.poisson(np.exp(X @ [0.5, -0.4, 0]))
COSTS = random.gamma(2 * COUNTS, 300)
WEIGHT = random.uniform(0.1, 1, 120)


@pytest.mark.parametrize("power", [1.01, 1.5, 1.99])
def test_tweedie_is_scikit_learns(power):
    model = fit({"loss": cl.Tweedie(power), "regularizer": cl.L2(3)}, X, COSTS, weight=WEIGHT)
    peer = TweedieRegressor(power=power, alpha=3 / WEIGHT.sum(), solver="newton-cholesky", tol=1e-9)
    assert model.predict(X) == pytest.approx(peer.fit(X, COSTS, WEIGHT).predict(X), rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "limit"),
    [
        (cl.Tweedie(1), "poisson"),
        (cl.Tweedie(1 + 1e-9), "poisson"),
        (cl.Tweedie(2), "gamma"),
        (cl.Tweedie(2 - 1e-9), "gamma"),
        (cl.NegativeBinomial(1e12), "poisson"),
    ],
    ids=str,
)
def test_the_limits_are_poisson_and_gamma(loss, limit):
    y = COUNTS + (limit == "gamma")
    ours, theirs = (fit({"loss": each}, X, y).result.objective for each in (loss, limit))
    assert ours == pytest.approx(theirs, rel=1e-7)


def test_what_is_refused():
    for power in (0, 0.5, 3):
        with pytest.raises(cl.SpecError, match=r"power: .*not convex .* only from 1 to 2"):
            cl.Tweedie(power)
    with pytest.raises(cl.DataError, match="needs targets above 0"):
        cl.solve({"loss": cl.Tweedie(2)}, X, COSTS)
    with pytest.raises(cl.DataError, match="needs targets of at least 0"):
        cl.solve({"loss": "negative_binomial"}, X, COUNTS - 1)


@pytest.mark.parametrize("loss", [cl.Tweedie(), cl.NegativeBinomial(2), "negative_binomial"])
def test_a_column_that_marks_only_zeros_is_unbounded(loss):
    marked = np.column_stack([X, (COUNTS == 0) & (np.arange(120) % 2 == 0)])
    with pytest.raises(cl.UnboundedError, match="x3"):
        cl.solve({"loss": loss}, marked, COUNTS)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_units_of_costs_change_only_the_intercept(unit):
    before, after = (fit({"loss": "tweedie"}, X, COSTS * each) for each in (1, unit))
    assert after.predict(X) == pytest.approx(unit * before.predict(X), rel=1e-4)


def exactly(loss, z, y):
    getcontext().prec = 400
    y = Decimal(y)
    mean = Decimal(z).exp()
    if loss.type == "tweedie":
        p = Decimal(loss.power)
        of_target = y ** (2 - p) / ((1 - p) * (2 - p))
        return of_target - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p)
    theta = Decimal(loss.theta)
    return (y * (y / mean).ln() if y else 0) - (y + theta) * ((y + theta) / (mean + theta)).ln()


@pytest.mark.parametrize(
    "loss",
    [*map(cl.Tweedie, (1 + 1e-6, 1.5, 2 - 1e-6)), *map(cl.NegativeBinomial, (1e-6, 2, 1e10))],
    ids=str,
)
def test_values_keep_their_digits_far_out(loss):
    y, t = (each.ravel() for each in np.meshgrid([0, 3, 1e8], [-600, -30, -0.5, 0.01, 30, 600]))
    z = loss.anchor(y) + t
    expected = [float(exactly(loss, *pair)) for pair in zip(z, y, strict=True)]
    assert loss.function(y, 1.0).values(t) == pytest.approx(expected, rel=1e-11, abs=0)


@pytest.mark.parametrize(("power", "noise"), [(1.1, 3), (1.5, 8), (1.5, 0.01), (1.9, 0.7)])
def test_the_tweedie_distribution_is_that_of_simulated_claims(power, noise):
    law, z = TweedieLaw(noise, power), np.array([1.5])
    random = np.random.default_rng(0)
    rate = np.exp(z * (2 - power)) / (noise * (2 - power))
    shapes = random.poisson(rate, 200_000) * (2 - power) / (power - 1)
    drawn = random.gamma(shapes, noise * (power - 1) * np.exp(z * (power - 1)))
    assert [*law.mean(z), *law.std(z)] == pytest.approx([drawn.mean(), drawn.std()], rel=0.02)
    for q in (0.05, 0.5, 0.95):
        quantile = law.quantile(q, z)
        assert np.mean(drawn < quantile) - 0.004 <= q <= np.mean(drawn <= quantile) + 0.004
    positive = np.mean(drawn > 0)
    of_amounts = stats.differential_entropy(np.log(drawn[drawn > 0]))
    of_amounts += np.log(drawn[drawn > 0]).mean()
    entropy = stats.entropy([positive, 1 - positive]) + positive * of_amounts
    assert law.entropy(z) == pytest.approx(entropy, abs=0.02)


@pytest.mark.parametrize("loss", ["tweedie", "negative_binomial", cl.Expectile(0.8)], ids=str)
def test_predictive_intervals_cover(loss, tmp_path):
    random = np.random.default_rng(1)
    X = random.normal(size=(1600, 2))
    mean = np.exp(1.5 + X @ [0.5, -0.3])
    y = X[:, 0] + np.abs(random.normal(size=1600)) * random.choice([-1, 2], 1600, p=[1 / 3, 2 / 3])
    if loss == "tweedie":
        y = random.gamma(random.poisson(np.sqrt(mean)), np.sqrt(mean))
    elif loss == "negative_binomial":
        y = random.negative_binomial(2, 2 / (2 + mean))
    fit({"loss": loss, "uncertainty": "predictive"}, X[:800], y[:800]).save(tmp_path / "m.model")
    lower, upper = cl.load(tmp_path / "m.model").predict_interval(X[800:])
    assert 0.87 <= np.mean((lower <= y[800:]) & (y[800:] <= upper)) <= 0.97
