"""Periods, knots, bounds and searches mean the same in any units."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear
from sklearn.gaussian_process.kernels import ExpSineSquared

import convexlearn as cl
from convexlearn.expansions.knots import at_quantiles
from tests.support.cases import fit

RANDOM = np.random.default_rng(0)
HOURS = 5000 + RANDOM.uniform(0, 240, (60, 1))
DAILY = np.sin(2 * np.pi * HOURS[:, 0] / 24)
LATER = HOURS[:7] + 1000.5
PERIODIC = {"type": "periodic", "period": 24}
WAVES = {"type": "trigonometric", "period": 24}


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_period_is_in_the_columns_own_unit(loss):
    model = fit({"loss": loss, "features": {"standardize": True, "expand": WAVES}}, HOURS, DAILY)
    assert model.feature_names == ["sin(2π*x0/24)", "cos(2π*x0/24)"]
    assert model.coef == pytest.approx([1, 0], abs=1e-6)


@pytest.mark.parametrize("is_factored", [False, True])
def test_so_is_that_of_a_kernel(is_factored, tmp_path):
    spec = {"loss": "squared", "regularizer": "l2", "intercept": False}
    if is_factored:
        landmarks = {"type": "nystroem", "kernel": PERIODIC, "components": 60}
        spec["features"] = {"standardize": True, "expand": landmarks}
    else:
        spec |= {"features": {"standardize": True}, "kernel": PERIODIC}
    fit(spec, HOURS, DAILY).save(tmp_path / "m.zip")
    kernel = ExpSineSquared(1.0, 24.0)
    expected = kernel(LATER, HOURS) @ np.linalg.solve(kernel(HOURS) + np.eye(60), DAILY)
    assert cl.load(tmp_path / "m.zip").predict(LATER) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("basis", ["bspline", "truncated_power"])
def test_listed_knots_are_in_the_columns_own_unit(basis):
    def spec(knot):
        spline = {"type": "spline", "knots": [knot], "degree": 1, "basis": basis}
        return {"loss": "squared", "features": {"standardize": True, "expand": spline}}

    kink = np.abs(HOURS[:, 0] - 5100)
    assert fit(spec(5100), HOURS, kink).predict(HOURS) == pytest.approx(kink, abs=1e-6)
    with pytest.raises(cl.SpecError, match=r"knot 0.5 is not inside .* of x0, 5000.\d+ to 52"):
        cl.solve(spec(0.5), HOURS, kink)


@settings(max_examples=60)
@given(st.lists(st.sampled_from([1.0, 1.0, 7.0, 1e3, 1e6]), min_size=4, max_size=30), st.data())
def test_ties_cost_no_knots(weights, data):
    count = data.draw(st.integers(0, len(weights) - 3))
    places = at_quantiles(np.arange(len(weights), dtype=float), np.array(weights), count).positions
    assert len(set(places)) == count
    assert set(places) <= set(range(1, len(weights) - 1))


def test_knots_without_ties_are_the_plain_quantiles():
    x = np.sort(HOURS[:, 0])
    expected = np.quantile(x, np.arange(1, 5) / 5, method="inverted_cdf")
    assert np.array_equal(at_quantiles(x, np.ones(60), 4).positions, expected)


@pytest.mark.parametrize("tie", [0.0, 3000.0, 1e9], ids=["lowest", "inside", "highest"])
def test_a_mostly_tied_column_keeps_its_knots(tie):
    random = np.random.default_rng(1)
    x = np.where(random.random(1000) < 0.9, tie, random.lognormal(8, 1.5, 1000))
    model = fit({"loss": "squared", "features": {"expand": "spline"}}, x[:, None], np.log1p(x))
    assert len(model.feature_names) == 8
    assert model.result.metrics["train"]["r2"] > 0.995


X = RANDOM.normal(size=(50, 3)) * [1, 100, 0.01]
Y = X @ [1, 0.01, -100]


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("standardize", [False, True])
def test_bounds_for_each_feature(standardize, solver):
    bounds = {"type": "bounds", "lower": {"x2": -30, "x0": 0}, "upper": {"x0": 0.2, "x1": 0.004}}
    spec = {"loss": "squared", "constraints": bounds, "features": {"standardize": standardize}}
    limits = [0, -np.inf, -30, -np.inf], [0.2, 0.004, np.inf, np.inf]
    expected = lsq_linear(np.column_stack([X, np.ones(50)]), Y, limits, method="bvls").x
    assert fit(spec, X, Y, solver=solver).coef == pytest.approx(expected[:3], rel=1e-5)


def test_a_level_overrides_its_column_for_every_output():
    rows = pd.DataFrame({"kind": list("abcd") * 5})
    bounds = {"type": "bounds", "upper": {"kind=c": 0.5, "kind": 0.25}, "lower": 0.25}
    spec = {"loss": "squared", "constraints": bounds, "intercept": False}
    expected = [[0.25, 0.25], [0.25, 0.25], [0.5, 0.25], [0.25, 0.25]]
    assert fit(spec, rows, np.tile([9.0, -9.0], (20, 1))).coef == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"upper": {"x9": 1}}, "no feature 'x9'"),
        ({"upper": {"x0": 1}, "lower": 2}, "is above its `upper`"),
        ({"upper": {"x0": 1}, "features": ["x1"]}, "`features` leaves out"),
        ({"upper": {"x0": "high"}}, "x0"),
    ],
)
def test_bad_bounds_are_refused(keys, message):
    with pytest.raises(cl.SpecError, match=message):
        cl.solve({"loss": "squared", "constraints": {"type": "bounds", **keys}}, X, Y)


@pytest.mark.parametrize(
    "keys",
    [
        {"constraints": {"type": "bounds", "upper": [1, 2, 3]}},
        {"constraints": {"type": "bounds", "lower": np.zeros(3)}},
        {"features": {"expand": WAVES | {"period": [24, 168]}}},
        {"kernel": PERIODIC | {"period": [24, 168]}},
        {"kernel": {"type": "matern", "columns": ["x0", "x1"], "length_scale": [1, 2]}},
    ],
)
def test_a_list_with_two_meanings_is_refused(keys):
    with pytest.raises(cl.SpecError, match=r"ambiguous.*\{try: "):
        cl.solve({"loss": "squared", **keys}, X, Y)


def test_bounds_are_tuned_on_request():
    bounds = {"type": "bounds", "upper": {"try": [0.1, 5]}}
    model = fit({"loss": "squared", "constraints": bounds}, X, Y)
    assert model.result.tuning.chosen == {"constraints[0].upper": 5}


def held_out_r2(spec, n_features, target_unit=1.0, column_units=1.0):
    random = np.random.default_rng(2)
    rows = random.normal(size=(360, n_features))
    y = target_unit * (9 + rows[:, :3] @ [1, 2, 3] + random.normal(size=360))
    rows = rows * column_units
    model = cl.solve({"loss": "squared", "tune": {"folds": 3}, **spec}, rows[:60], y[:60])
    return 1 - np.mean((model.predict(rows[60:]) - y[60:]) ** 2) / y[60:].var(), model


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_an_elastic_net_suits_a_target_in_any_unit(unit):
    spec = {"regularizer": {"type": "elastic_net", "strength": "auto"}}
    assert held_out_r2(spec, 80, unit)[0] > held_out_r2(spec, 80)[0] - 0.03


def test_a_stated_ratio_is_kept_and_its_path_goes_far_enough():
    spec = {"regularizer": {"type": "elastic_net", "strength": "auto", "l1_ratio": 0.5}}
    r2, model = held_out_r2(spec, 5, 1e9)
    assert r2 > 0.9
    assert model.spec.regularizer[0].l1_ratio == 0.5


@pytest.mark.parametrize("regularizer", ["l1", "l2"])
def test_a_path_reaches_the_smallest_column(regularizer):
    spec = {"regularizer": {"type": regularizer, "strength": "auto"}}
    assert held_out_r2(spec, 5, column_units=[1, 1e-4, 1e-7, 1e7, 1])[0] > 0.9
