"""`logistic`, `probit` and `cloglog`: their probabilities, their tails, and shares as targets."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

import convexlearn as cl
from convexlearn.losses import LOSSES
from tests.support.cases import fit
from tests.support.oracle import Oracle

LINKS = {
    "logistic": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda z: -np.expm1(-np.exp(z)),
}
every_link = pytest.mark.parametrize("loss", LINKS)
random = np.random.default_rng(0)
X = random.normal(size=(60, 3))
TRIALS = random.integers(1, 8, 60)
SUCCESSES = random.binomial(TRIALS, special.expit(X @ [1, -1, 0]))
SHARES = SUCCESSES / TRIALS
CLASSES = np.where(SHARES > 0.5, "yes", "no")


@every_link
def test_a_share_costs_what_its_trials_do(loss, tmp_path):
    spec = {"loss": loss, "regularizer": "l1"}
    model = fit(spec, X, SHARES, weight=TRIALS)
    outcomes = np.concatenate([np.arange(n) < k for n, k in zip(TRIALS, SUCCESSES, strict=True)])
    by_trial = fit(spec, X.repeat(TRIALS, axis=0), outcomes)
    optimum = Oracle(spec, X, SHARES, TRIALS).solve()
    assert [model.result.objective, by_trial.result.objective] == pytest.approx([optimum] * 2)
    model.save(tmp_path / "shares.model")
    saved = cl.load(tmp_path / "shares.model")
    assert saved.classes is None
    assert saved.predict(X) == pytest.approx(by_trial.predict_proba(X)[:, 1], abs=1e-4)
    assert cl.compile(spec, X, SHARES, weight=TRIALS).verify(saved).status == "optimal"


@every_link
@pytest.mark.parametrize("positive", ["yes", "no"])
def test_classes_get_the_links_probability_and_the_likelier_is_predicted(loss, positive):
    spec = {"loss": loss, "outputs": {"positive": positive}}
    model = fit(spec, X, CLASSES)
    new = np.random.default_rng(1).normal(size=(500, 3))
    chances = model.predict_proba(new)
    expected = LINKS[loss](new @ model.coef + model.intercept)
    assert chances[:, model.classes.index(positive)] == pytest.approx(expected)
    assert (model.predict(new) == np.array(model.classes)[chances.argmax(axis=1)]).all()
    estimator = cl.ConvexClassifier(spec).fit(X, CLASSES)
    assert ((estimator.decision_function(new) > 0) == (estimator.predict(new) == "yes")).all()


def test_two_values_are_classes_unless_shares_are_asked_for():
    y = np.where(SHARES > 0.5, 0.75, 0.25)
    assert fit({"loss": "probit"}, X, y).classes == [0.25, 0.75]
    model = fit({"loss": "logistic", "outputs": {"type": "real"}}, X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean())
    regressor = cl.ConvexRegressor({"loss": "logistic"}).fit(X, y)
    assert regressor.predict(X) == pytest.approx(model.predict(X))


@every_link
def test_a_part_of_the_rows_with_only_zeros_and_ones_still_holds_shares(loss):
    y = (SHARES > 0.5) * 1.0
    y[0] = 0.4
    for seed in range(4):
        spec = {"loss": loss, "regularizer": {"type": "l2", "strength": [0.1, 1]}, "seed": seed}
        model = fit(spec | {"data": {"holdout": 0.5}, "tune": {"folds": 2}}, X, y)
        assert model.classes is None and not model.result.warnings
        assert all(None not in each.scores for each in model.result.tuning.curve)
        assert model.result.metrics["test"]["deviance"] > 0


def test_explain_gives_the_formula_for_shares():
    explanation = cl.compile({"loss": "logistic"}, X, SHARES).explain()
    assert "Σᵢ (log(1 + exp(z)) − y·z)" in explanation.objective
    assert "m =" not in explanation.notation


def test_several_targets_are_shares_if_any_is():
    Y = np.column_stack([SHARES > 0.5, SHARES])
    Y[::5, 1] = np.nan
    model = fit({"loss": "probit"}, X, Y)
    assert model.coef[:, 0] == pytest.approx(fit({"loss": "probit"}, X, Y[:, 0]).coef, abs=1e-4)
    assert 0 < model.predict(X).min() < model.predict(X).max() <= 1


def test_numbers_that_are_no_shares_are_refused():
    with pytest.raises(cl.DataError, match="Shares are from 0 to 1, with the number of trials"):
        cl.solve({"loss": "probit"}, X, SUCCESSES)
    with pytest.raises(cl.DataError, match="needs targets of at most 1"):
        cl.solve({"loss": "cloglog", "outputs": {"type": "real"}}, X, 100 * SHARES)
    with pytest.raises(cl.SpecError, match="needs classes"):
        cl.solve({"loss": "hinge", "outputs": {"type": "real"}}, X, SHARES)


@every_link
def test_separation_is_unbounded(loss):
    with pytest.raises(cl.UnboundedError, match="x0"):
        cl.solve({"loss": loss}, X, X[:, 0] > 0)
    for extreme in (0, 1):
        marked = np.column_stack([X, (extreme == SHARES) & (np.arange(60) % 2 == 0)])
        with pytest.raises(cl.UnboundedError, match="x3"):
            cl.solve({"loss": loss}, marked, SHARES, weight=TRIALS)


@pytest.mark.parametrize("loss", ["probit", "cloglog"])
def test_there_is_no_conic_form(loss):
    assert fit({"loss": loss}, X, CLASSES).result.program is None
    with pytest.raises(cl.SpecError, match="no conic form"):
        cl.solve({"loss": loss, "solve": {"solver": "clarabel"}}, X, CLASSES)
    with pytest.raises(cl.SpecError, match="no conic form"):
        cl.to_cvxpy({"loss": loss}, X, CLASSES)


def at(loss, z, y):
    function = LOSSES.parse(loss).function(np.array([y]), 1.0)
    z = np.array([float(z)])
    return [function.value(z), *(each[0] for each in function.derivatives(z))]


def closely(*expected):
    return pytest.approx(expected, rel=1e-11, abs=0)


@pytest.mark.parametrize("m", [99.0, 101.0, 1e4, 1e9])
def test_probit_far_on_the_wrong_side(m):
    x = m**-2
    value = m * m / 2 + math.log(m * math.sqrt(2 * math.pi)) + x - 2.5 * x * x
    ratio = m * (1 + x - 2 * x * x + 10 * x**3)
    assert at("probit", -m, 1.0) == closely(value, -ratio, 1 - x + 6 * x * x - 50 * x**3)
    assert at("probit", m, 0.0)[:2] == closely(value, ratio)


def test_tails_on_the_right_side_and_those_of_cloglog():
    density = math.exp(-450) / math.sqrt(2 * math.pi)
    tail = math.erfc(30 / math.sqrt(2)) / 2
    assert at("probit", 30, 1.0) == closely(tail, -density, 30 * density)
    assert at("cloglog", -40, 1.0) == closely(40, -1, math.exp(-40) / 2)
    assert at("cloglog", -1e5, 1.0)[:2] == closely(1e5, -1)
    h = math.exp(5)
    assert at("cloglog", 5, 1.0) == closely(*(np.array([1, -h, h * (h - 1)]) * math.exp(-h)))
    assert at("cloglog", 1e5, 1.0) == at("probit", 1e5, 1.0) == [0, 0, 0]
    assert cl.Probit().mean(np.array([-30.0])) == closely(tail)
    assert cl.Cloglog().mean(np.array([-600.0, 1e4])) == closely(math.exp(-600), 1)


@pytest.mark.xdist_group("dask")
def test_shares_on_a_cluster_where_a_part_has_only_zeros_and_ones(cluster, tmp_path):
    order = np.argsort(SHARES % 1 > 0, kind="stable")
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=SHARES, n=TRIALS).iloc[order]
    frame[:10].to_csv(tmp_path / "0.csv", index=False)
    frame[10:].to_csv(tmp_path / "1.csv", index=False)
    spec = {"loss": "probit", "outputs": {"target": "y"}}
    spec["data"] = {"train": str(tmp_path / "*.csv"), "weight": "n"}
    there = fit(spec | {"solve": {"scheduler": cluster}})
    assert there.classes is None
    assert there.result.objective == pytest.approx(fit(spec).result.objective, rel=1e-6)
