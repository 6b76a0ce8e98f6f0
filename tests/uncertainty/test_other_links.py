"""Uncertainty of Tweedie, negative binomial, probit, cloglog and expectile fits, and of shares."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import convexlearn as cl
from convexlearn.uncertainty.estimation import bias_reduction
from tests.evaluation.reference_data import frame_of
from tests.support.statistical_cases import errors_of
from tests.support.uncertainty_cases import QUICK

CLASSICAL = {"type": "standard_errors", "covariance": "classical", "weights": "precision"}
LINKS = sm.families.links
# Each loss with its target and statsmodels' family.
CASES = {
    "tweedie": ({"type": "tweedie", "power": 1.3}, "cost", sm.families.Tweedie(var_power=1.3)),
    "negative binomial": (cl.NegativeBinomial(2), "count", sm.families.NegativeBinomial(alpha=0.5)),
    "probit": ("probit", "yes", sm.families.Binomial(LINKS.Probit())),
    "cloglog": ("cloglog", "yes", sm.families.Binomial(LINKS.CLogLog())),
    "logistic shares": ("logistic", "share", sm.families.Binomial()),
    "probit shares": ("probit", "share", sm.families.Binomial(LINKS.Probit())),
    "expectile": (cl.Expectile(0.8), "cost", None),
}
FAMILIES = [name for name, case in CASES.items() if case[2] is not None]


def sample(n=200, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(n, 2)), columns=["a", "b"])
    mean = np.exp(data["a"] / 2 - data["b"] / 4).to_numpy()
    return data.assign(
        cost=random.gamma(2 * random.poisson(mean)),
        count=random.negative_binomial(2, 2 / (2 + 3 * mean)),
        yes=random.binomial(1, mean / (1 + mean)),
        share=random.binomial(8, mean / (1 + mean)) / 8,
        weight=random.integers(1, 4, n),
        shift=random.normal(size=n) / 5,
    )


def fit(case, method, data, /, **keys):
    loss, target, _ = CASES[case]
    spec = {"features": ["a", "b"], "outputs": {"target": target}, "loss": loss}
    return cl.solve(spec | {"uncertainty": method} | keys, data)


def first_errors(model, *terms):
    return pd.DataFrame(model.table()).set_index("term").loc[list(terms), "std_error"].tolist()


@pytest.mark.parametrize("method", [None, CLASSICAL], ids=["default", "asked"])
def test_errors_of_quine_are_rs(method):
    loss = {"type": "negative_binomial", "theta": "auto"}
    spec = {"outputs": {"target": "Days"}, "loss": loss, "uncertainty": method}
    model = cl.solve(spec, frame_of("quine.csv"))
    expected = [0.228425, 0.153333]
    assert first_errors(model, "(intercept)", "Eth=N") == pytest.approx(expected, abs=5e-7)


@pytest.mark.parametrize("method", [None, CLASSICAL], ids=["default", "asked"])
@pytest.mark.parametrize(
    ("loss", "target", "role", "expected"),
    [
        ("poisson", "numclaims", "exposure", [0.054490, 0.053918, 0.010707]),
        ("tweedie", "rate", "weight", [0.229266, 0.224668, 0.048555]),
    ],
    ids=["poisson", "tweedie"],
)
def test_errors_of_car_insurance_are_rs(loss, target, role, expected, method):
    cars = frame_of("car_insurance.csv.gz")
    spec = {
        "data": {role: "exposure"},
        "features": [
            {"columns": ["agecat"], "expand": "one_hot"},
            {"columns": ["area", "veh_value"]},
        ],
        "outputs": {"target": target},
        "loss": loss,
        "uncertainty": method,
    }
    model = cl.solve(spec, cars.assign(rate=cars["claimcst0"] / cars["exposure"]))
    found = first_errors(model, "(intercept)", "agecat=2", "veh_value")
    assert found == pytest.approx(expected, abs=5e-7)


@pytest.mark.parametrize("case", FAMILIES)
def test_classical_errors_and_sandwiches_are_statsmodels(case):
    data = sample()
    _, target, family = CASES[case]
    X = sm.add_constant(data[["a", "b"]])
    peer = sm.GLM(data[target], X, family, data["shift"], var_weights=data["weight"])
    keys = {"data": {"weight": "weight", "offset": "shift"}, "solve": {"tolerance": 1e-10}}
    expected = peer.fit(tol=1e-12).bse
    for method in (None, CLASSICAL):
        assert errors_of(fit(case, method, data, **keys)) == pytest.approx(expected, rel=1e-5)
    sandwich = fit(case, {"type": "standard_errors", "covariance": "sandwich"}, data, **keys)
    assert errors_of(sandwich) == pytest.approx(peer.fit(cov_type="HC0").bse, rel=1e-4)


def test_each_of_several_targets_has_its_own_information():
    data = sample()
    data.loc[:20, "cost"] = np.nan
    both = fit("tweedie", CLASSICAL, data, outputs={"target": ["cost", "count"]})
    alone = fit("tweedie", CLASSICAL, data.dropna())
    assert both.coef_std[:, 0] == pytest.approx(alone.coef_std, rel=1e-4)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "method", ["predictive", "laplace", "mcmc", "standard_errors", "bootstrap", "conformal"]
)
@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
def test_every_method_covers_new_rows(case, method, tmp_path):
    if (case, method) == ("expectile", "laplace"):
        with pytest.raises(cl.SpecError, match="second derivatives"):
            fit(case, method, sample())
        return
    model = fit(case, {"type": method, **QUICK.get(method, {})}, sample())
    model.save(tmp_path / "model.zip")
    metrics = cl.evaluate(tmp_path / "model.zip", sample(150, seed=1)).metrics
    assert metrics["coverage"] > 0.8
    if method not in ("predictive", "conformal"):
        sandwich = fit(case, {"type": "standard_errors", "covariance": "sandwich"}, sample())
        assert model.coef_std == pytest.approx(sandwich.coef_std, rel=0.6)


def test_firths_estimate_of_a_probit_solves_the_adjusted_equations():
    random = np.random.default_rng(0)
    X = random.normal(size=(150, 20))
    y = 1 * (X[:, :3].sum(axis=1) / 2 + random.normal(size=150) > 0)
    table = cl.solve({"loss": "probit", "uncertainty": "standard_errors"}, X, y).table()
    design = sm.add_constant(X)
    family = sm.families.Binomial(LINKS.Probit())

    def step(coef):
        """Return Newton's step on Kosmidis and Firth's equations, in standard errors."""
        z = design @ coef
        mean = family.fitted(z)
        weights = family.weights(mean)
        inverse = np.linalg.inv(design.T * weights @ design)
        leverages = weights * np.sum(design @ inverse * design, axis=1)
        scores = weights * (y - mean) * family.link.deriv(mean) - leverages * z / 2
        return inverse @ design.T @ scores / np.sqrt(inverse.diagonal())

    assert (
        np.abs(step(table["corrected"])).max() < 0.03 < 0.3 < np.abs(step(table["estimate"])).max()
    )


@pytest.mark.parametrize("method", ["standard_errors", "laplace"])
def test_sparse_rows_give_what_whitened_ones_do(method, monkeypatch):
    from scipy import sparse

    data = sample(300)
    levels = pd.get_dummies(np.append(np.arange(299) % 12, 12), drop_first=True)
    X = np.c_[levels, data["a"]].astype(float)
    spec = {"loss": "poisson", "uncertainty": {"type": method, "weights": "frequency"}}
    monkeypatch.setattr(bias_reduction, "_MOST_KEPT", 0)
    models = [
        cl.solve(spec, design, data["count"] + 1, weight=np.append(data["weight"][:-1], 1))
        for design in (X, sparse.csr_array(X))
    ]
    assert np.array(models[1].coef_interval()) == pytest.approx(
        np.array(models[0].coef_interval()), rel=1e-4
    )
