"""Deviance, log likelihood, AIC and Gini, against R, statsmodels, scikit-learn and enumeration."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit
from sklearn import metrics

import convexlearn as cl
from convexlearn.model import lorenz
from tests.evaluation.reference_data import frame_of

EXACT = {"solve": {"tolerance": 1e-11}}
OF_R = "deviance", "null_deviance", "log_likelihood", "aic"
FAMILIES = sm.families
TARIFF = [{"columns": ["agecat"], "categorical": True}, {"columns": ["area", "veh_value"]}]


def train(spec, *data, **rows):
    return cl.solve(spec | EXACT, *data, **rows).result.metrics["train"]


def portfolio(seed, n=200):
    """Return features with few distinct rows, log exposures, whole weights and mean scores."""
    random = np.random.default_rng(seed)
    X = random.integers(0, 3, (n, 3)) / 2
    offset = random.normal(size=n)
    return random, X, offset, random.integers(1, 5, n), X @ [0.8, -0.5, 0] + offset


def test_the_poisson_tariff_is_that_of_r():
    cars = frame_of("car_insurance.csv.gz")
    spec = {"loss": "poisson", "features": TARIFF}
    found = train(spec, cars, "numclaims", offset=np.log(cars.exposure))
    assert next(iter(found)) == "deviance" and found.keys() >= {"rmse", "mae", "r2"}
    figures = [found[key] for key in ("deviance", "null_deviance", "aic")]
    assert figures == pytest.approx([25383.732, 25506.972, 34842.431], abs=5e-4)


def test_the_tweedie_tariff_is_that_of_r():
    cars = frame_of("car_insurance.csv.gz")
    spec = {"loss": "tweedie", "features": TARIFF}
    found = train(spec, cars, cars.claimcst0 / cars.exposure, weight=cars.exposure)
    figures = [found["deviance"], found["null_deviance"]]
    assert figures == pytest.approx([3309990.7, 3352179.6], abs=0.05)
    assert "aic" not in found and "log_likelihood" not in found


def test_the_negative_binomial_is_that_of_r():
    found = train({"loss": cl.NegativeBinomial(2)}, frame_of("quine.csv"), "Days")
    expected = 239.111055498, 280.180672249, -553.259602270, 1120.519204540
    assert [found[key] for key in OF_R] == pytest.approx(expected, rel=1e-9)
    # As in glm.nb, an estimated theta is one more parameter.
    found = train({"loss": "negative_binomial"}, frame_of("quine.csv"), "Days")
    expected = 167.9518, 195.2866, -546.5755, 1109.1510
    assert [found[key] for key in OF_R] == pytest.approx(expected, abs=5e-5)


def test_classes_are_counted_as_they_are_predicted():
    random, X, _, _, z = portfolio(0)
    y = z > random.logistic(size=len(z))
    model = cl.solve({"loss": "cloglog"}, X, y)
    found = model.result.metrics["train"]
    assert found["accuracy"] == pytest.approx(np.mean(model.predict(X) == y))
    assert found["brier"] == pytest.approx(np.mean((model.predict_proba(X)[:, 1] - y) ** 2))


def test_a_dispersion_is_estimated_and_counted_as_in_r():
    engel = frame_of("engel.csv")
    weight = 1.0 + np.arange(len(engel)) % 3
    # glm(foodexp ~ income, gaussian, weights = w)
    found = train({"loss": "squared"}, engel, "foodexp", weight=weight)
    assert list(found) == ["rmse", "mae", "r2", "log_likelihood", "aic"]
    assert [found["log_likelihood"], found["aic"]] == pytest.approx([-1461.091629, 2928.183258])
    # glm(foodexp ~ income, Gamma("log"), weights = w, offset = log(w))
    found = train({"loss": "gamma"}, engel, "foodexp", weight=weight, offset=np.log(weight))
    expected = 103.016640578, 185.659313386, -3285.575570848, 6577.151141697
    assert [found[key] for key in OF_R] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize(
    ("loss", "family", "outcome"),
    [
        ("poisson", FAMILIES.Poisson(), "counts"),
        (cl.NegativeBinomial(2), FAMILIES.NegativeBinomial(alpha=1 / 2), "counts"),
        ("logistic", FAMILIES.Binomial(), "classes"),
        ("probit", FAMILIES.Binomial(FAMILIES.links.Probit()), "classes"),
        ("logistic", FAMILIES.Binomial(), "shares"),
        ("cloglog", FAMILIES.Binomial(FAMILIES.links.CLogLog()), "shares"),
        ({"type": "matching", "transfer": "sigmoid"}, FAMILIES.Binomial(), "shares"),
    ],
)
def test_weights_and_offsets_are_those_of_statsmodels(loss, family, outcome, has_offset, seed):
    random, X, offset, weight, z = portfolio(seed)
    offset = offset / 2 if has_offset else None
    if outcome == "shares":
        hits = random.binomial(weight, expit(z))
        y, of_peer = hits / weight, {"endog": np.column_stack([hits, weight - hits])}
    else:
        y = random.poisson(np.exp(z)) if outcome == "counts" else random.binomial(1, expit(z))
        of_peer = {"endog": y, "freq_weights": weight}
    peer, null = (
        sm.GLM(exog=design, family=family, offset=offset, **of_peer).fit(tol=1e-12)
        for design in (sm.add_constant(X), np.ones(len(X)))
    )
    found = train({"loss": loss}, X, y, weight=weight, offset=offset)
    expected = peer.deviance, null.deviance, peer.llf, peer.aic
    assert [found[key] for key in OF_R] == pytest.approx(expected, rel=1e-8)
    assert found["deviance_explained"] == pytest.approx(1 - peer.deviance / null.deviance)


def test_many_classes_are_those_of_statsmodels():
    random, X, _, _, z = portfolio(0)
    y = np.digitize(z + random.normal(size=len(z)), [-0.5, 1])
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=False)
    found = train({"loss": "softmax"}, X, y)
    expected = -2 * peer.llf, -2 * peer.llnull, peer.llf, peer.aic
    assert [found[key] for key in OF_R] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
@pytest.mark.parametrize("width", [3, 70])
def test_aic_counts_the_rank(width):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, width))
    y = random.poisson(2, len(X))
    redundant = np.column_stack([X, X[:, 0] - X[:, 1], np.ones(len(X))])
    for design in (X, redundant):
        found = train({"loss": "poisson"}, design, y)
        assert found["aic"] + 2 * found["log_likelihood"] == pytest.approx(2 * (width + 1))


@pytest.mark.parametrize(
    "keys",
    [
        {"regularizer": "l1"},
        {"constraints": {"type": "bounds", "lower": 0}},
        {"outputs": {"class_weight": "balanced"}},
    ],
)
def test_only_a_plain_fit_has_an_aic(keys):
    random, X, _, _, z = portfolio(0)
    found = train({"loss": "logistic"} | keys, X, z > random.logistic(size=len(z)))
    assert "aic" not in found and found["log_likelihood"] < 0


def test_other_rows_have_their_own_null_model_and_no_aic(tmp_path):
    random, X, _, _, z = portfolio(1)
    y = random.poisson(np.exp(z))
    cl.solve({"loss": "poisson", "data": {"holdout": 0.3}}, X, y).save(tmp_path / "model.zip")
    model = cl.load(tmp_path / "model.zip")
    assert model.result.metrics["train"]["aic"] > 0 and model.result.metrics["test"]["aic"] is None
    X, y = X[:50], y[:50]
    found, means = cl.evaluate(model, X, y).metrics, model.predict(X)
    assert found["aic"] is None
    assert found["deviance"] == pytest.approx(50 * metrics.mean_poisson_deviance(y, means))
    assert found["deviance_explained"] == pytest.approx(metrics.d2_tweedie_score(y, means, power=1))
    assert found["log_likelihood"] == pytest.approx(stats.poisson.logpmf(y, means).sum())


def test_what_the_rows_do_not_define_is_none():
    random, X, offset, _, z = portfolio(2)
    model = cl.solve({"loss": "poisson"}, X, random.poisson(np.exp(z)) / 2, offset=offset)
    assert model.result.metrics["train"]["log_likelihood"] is None
    assert "aic" not in model.summary()
    found = cl.evaluate(model, X, np.zeros(len(X)), offset=offset).metrics
    assert found["null_deviance"] == 0 < found["deviance"]
    assert found["deviance_explained"] is None and found["gini"] is None
    model = cl.solve({"loss": "logistic"}, X, z > random.logistic(size=len(z)), offset=offset)
    found = cl.evaluate(model, X, np.ones(len(X), bool), offset=offset).metrics
    assert found["null_deviance"] == 0 and found["deviance_explained"] is None


def test_the_null_model_is_found_from_far_away():
    random = np.random.default_rng(0)
    offset = np.where(np.arange(200) < 5, 900.0, random.normal(size=200))
    y = random.random(200) < expit(offset)
    model = cl.solve({"loss": "logistic", "regularizer": "l2"}, np.eye(200, 1), y)
    model = cl.solve(model.spec, np.eye(200, 1), y, offset=np.zeros(200))
    null = sm.GLM(1.0 * y[5:], np.ones(195), sm.families.Binomial(), offset=offset[5:]).fit()
    found = cl.evaluate(model, np.eye(200, 1), y, offset=offset).metrics
    assert found["null_deviance"] == pytest.approx(null.deviance)


def test_several_targets_each_have_a_null_model():
    random, X, _, _, z = portfolio(3)
    Y = random.poisson(np.exp([z, 2 - z])).T.astype(float)
    Y[:20, 1] = np.nan
    found = train({"loss": "poisson"}, X, Y)
    apart = train({"loss": "poisson"}, X, Y[:, 0]), train({"loss": "poisson"}, X[20:], Y[20:, 1])
    for key in OF_R[:3]:
        assert found[key] == pytest.approx(apart[0][key] + apart[1][key])
    assert found["gini"] == pytest.approx((apart[0]["gini"] + apart[1]["gini"]) / 2)


def gini_by_pairs(rates, claims, exposures):
    """Return how much more often a claim outranks a unit of exposure than the other way round."""
    return claims @ np.sign(rates[:, None] - rates) @ exposures


@pytest.mark.parametrize("least_packed", [0, 10**6])
@pytest.mark.parametrize("seed", range(3))
def test_gini_orders_by_rate_and_weighs_by_exposure(seed, least_packed, monkeypatch):
    monkeypatch.setattr(lorenz, "_LEAST_PACKED", least_packed)
    random, X, offset, weight, z = portfolio(seed)
    y = random.poisson(np.exp(z))
    model = cl.solve({"loss": "poisson"}, X, y, weight=weight, offset=offset)
    sizes = weight * y, weight * np.exp(offset)
    rates = np.sum(X * model.coef, axis=1)
    expected = gini_by_pairs(rates, *sizes) / gini_by_pairs(y / np.exp(offset), *sizes)
    assert model.result.metrics["train"]["gini"] == pytest.approx(expected)
    flat = train({"loss": "poisson", "features": []}, pd.DataFrame(X), y, offset=offset)
    assert [flat["gini"], flat["deviance_explained"]] == pytest.approx([0, 0], abs=1e-9)


def test_each_quantile_has_its_share_below():
    engel = frame_of("engel.csv")
    found = train({"loss": {"type": "quantile", "tau": [0.1, 0.9]}}, engel, "foodexp")
    assert list(found)[:3] == ["pinball", "share_below_q0.1", "share_below_q0.9"]
    for tau in (0.1, 0.9):
        # The fit passes through two rows, which count as below it.
        assert tau <= found[f"share_below_q{tau}"] <= tau + 2 / len(engel)
        alone = train({"loss": {"type": "quantile", "tau": tau}}, engel, "foodexp")
        assert alone["share_below"] == pytest.approx(found[f"share_below_q{tau}"])


def test_the_points_of_a_path_are_measured_like_single_fits():
    random, X, offset, weight, z = portfolio(4)
    data, rows = (X, random.poisson(np.exp(z))), {"weight": weight, "offset": offset}
    spec = {"loss": "poisson", "data": {"holdout": 0.25}} | EXACT
    path = cl.solve_path(spec | {"regularizer": "l1"}, *data, strengths=[30, 3], **rows)
    for strength, point in zip([30, 3], path.results, strict=True):
        alone = cl.solve(spec | {"regularizer": cl.L1(strength)}, *data, **rows)
        for sample, expected in alone.result.metrics.items():
            assert point.metrics[sample] == pytest.approx(expected, rel=1e-5)


def test_dear_metrics_wait_also_on_many_rows_and_keep_their_own_copies(monkeypatch):
    random, X, offset, _, z = portfolio(5)
    y = random.poisson(np.exp(z)).astype(float)
    expected = train({"loss": "poisson"}, X, y, offset=offset)
    monkeypatch.setattr("convexlearn.evaluation.measures.MOST_WAITING_ROWS", 0)
    with monkeypatch.context() as patched:
        patched.setattr(lorenz, "gini", None)
        model = cl.solve({"loss": "poisson"} | EXACT, X, y, offset=offset)
    monkeypatch.setattr("convexlearn.evaluation.measures._MOST_WAITING_NUMBERS", 0)
    assert train({"loss": "poisson"}, X, y, offset=offset) == pytest.approx(expected)
    y[:] = offset[:] = 1.0
    assert model.result.metrics["train"] == expected
