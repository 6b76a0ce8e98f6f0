"""`bins`, `log` and levels that are intervals, against pandas, statsmodels and CVXPY."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import convexlearn as cl
from tests.support.design_cases import POLICIES, effects, fit, reloaded
from tests.support.parts_cases import assert_as_in_memory, write_parts

EDGES = [25, 40, 60, 70]
AGE = {"columns": "age", "expand": {"type": "bins", "edges": EDGES}}
BAND = np.searchsorted(EDGES, POLICIES.age)


@pytest.mark.parametrize("closed", ["left", "right"])
def test_bands_are_those_of_pandas_with_the_first_as_the_reference(closed):
    bands = pd.cut(POLICIES.age, [-np.inf, *EDGES, np.inf], right=closed == "right")
    peer = smf.ols("y ~ band + x", POLICIES.assign(band=bands)).fit()
    model = fit(features=[cl.Block("age", cl.Bins(EDGES, closed=closed)), "x"])
    assert [model.intercept, *model.coef] == pytest.approx(peer.params.tolist())
    assert model.feature_names[0] == ("age=(25, 40]" if closed == "right" else "age=[25, 40)")


def test_a_count_cuts_at_quantiles_and_ties_make_fewer_bands():
    model = fit(features={"columns": "x", "expand": {"type": "bins", "count": 4}})
    expected = POLICIES.groupby(pd.qcut(POLICIES.x, 4)).y.transform("mean")
    assert model.predict(POLICIES) == pytest.approx(expected)
    for rare, name in ((0, "x=(0, inf)"), (2, "x=(1, inf)")):
        tied = POLICIES.assign(x=np.where(POLICIES.index < 9, rare, 1))
        assert fit(tied, features={"columns": "x", "expand": "bins"}).feature_names == [name]


def test_bands_fuse_and_stay_monotone_as_in_cvxpy():
    w = cp.Variable(5)
    cost = cp.sum_squares(w[BAND] - POLICIES.y.to_numpy()) / 2 + 12 * cp.norm1(cp.diff(w))
    cp.Problem(cp.Minimize(cost), [cp.diff(w) <= 0]).solve("CLARABEL")
    falling = cl.Monotone("age", "decreasing")
    model = fit(features=AGE, regularizer=cl.TotalVariation(12), constraints=falling, solve={})
    assert model.predict(POLICIES) == pytest.approx(w.value[BAND], abs=1e-3)


def test_a_saved_model_takes_values_beyond_the_edges_and_names_of_bands(tmp_path):
    spec = {"loss": "squared", "features": AGE | {"reference": 50}}
    model = reloaded(cl.solve(spec, POLICIES, "y"), tmp_path)
    means = POLICIES.groupby(BAND).y.mean()
    assert model.intercept == pytest.approx(means[2])
    assert model.predict({"age": [-5, 25, 25.01, 900]}) == pytest.approx(means[[0, 0, 1, 4]])
    assert model.predict({"age": ["(25, 40]", "(60.0,70.0]"]}) == pytest.approx(means[[1, 3]])
    assert cl.compile(spec, POLICIES, "y").verify(model).status == "optimal"
    with pytest.raises(cl.DataError, match="row 0, column 'age': 'old' is not a number"):
        model.predict({"age": ["old"]})


def test_a_band_without_training_rows_counts_as_its_neighbour():
    model = fit(features=cl.Block("age", cl.Bins([0, 50, 100])))
    with pytest.warns(cl.ConvexLearnWarning, match="counts as its neighbour"):
        assert model.predict({"age": [-1, 101]}) == pytest.approx(model.predict({"age": [20, 70]}))


@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
@pytest.mark.parametrize("policy", ["drop", "median", "indicator"])
def test_gaps_in_a_binned_column_follow_the_policy(policy):
    is_gap = POLICIES.index % 9 == 0
    data = POLICIES.assign(age=POLICIES.age.mask(is_gap))
    model = cl.solve({"loss": "squared", "features": AGE | {"missing": policy}}, data, "y")
    commonest = np.bincount(BAND[~is_gap]).argmax()
    groups = np.where(is_gap, commonest if policy == "median" else -1, BAND)
    means = data.y.groupby(groups).mean()
    expected = means[np.where(is_gap & (policy == "drop"), commonest, groups)]
    assert model.predict(data) == pytest.approx(expected.to_numpy())


def test_dates_are_cut_at_dates_and_arrays_by_position():
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(POLICIES.age, "D")
    model = fit(POLICIES.assign(age=days), features=cl.Block("age", cl.Bins(["2020-02-01"])))
    assert model.feature_names == ["age=(2020-02-01, inf)"]
    assert model.predict({"age": ["2020-02-01"]}) == pytest.approx(model.intercept)
    blocks = [cl.Block(0, cl.Bins(EDGES)), cl.Block(0)]
    both = fit(POLICIES[["age"]].to_numpy(), POLICIES.y, features=blocks)
    peer = smf.ols("y ~ C(band) + age", POLICIES.assign(band=BAND)).fit()
    assert both.coef == pytest.approx(peer.params.tolist()[1:])


def test_logarithms_match_statsmodels_and_are_what_is_standardised(tmp_path):
    blocks = ["value", cl.Block("value", "log"), cl.Block("claims", cl.Log(1))]
    model = reloaded(fit(features=blocks), tmp_path)
    peer = smf.ols("y ~ value + np.log(value) + np.log1p(claims)", POLICIES).fit()
    assert list(effects(model)) == ["value", "log(value)", "log(claims+1)"]
    assert model.predict(POLICIES) == pytest.approx(peer.fittedvalues)
    logged = POLICIES.assign(value=np.log(POLICIES.value))
    for steps in ([], ["spline"]):
        block = {"columns": "value", "standardize": True}
        found = fit(features=block | {"expand": ["log", *steps]}, regularizer=cl.L2(50))
        expected = fit(logged, features=block | {"expand": steps}, regularizer=cl.L2(50))
        assert found.coef == pytest.approx(expected.coef)


def test_a_curve_in_a_logarithm_can_be_monotone():
    blocks = cl.Block(["value", "years"], "log")
    model = fit(features=blocks, constraints=cl.Monotone("value", "decreasing"), solve={})
    assert effects(model)["log(value)"] == pytest.approx(0, abs=1e-6)


def test_a_value_without_a_logarithm_is_refused_with_its_place():
    with pytest.raises(cl.DataError, match=r"row \d+, column 'claims'.*as in log\(claims\+1\)"):
        fit(features=cl.Block("claims", "log"))
    with pytest.raises(cl.DataError, match=r"row 1, column 'value': the value is -2"):
        fit(features=cl.Block("value", "log")).predict({"value": [1, -2]})


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"expand": {"type": "bins", "edges": [3, 2]}}, "must rise"),
        ({"expand": {"type": "bins", "edges": 4}}, "use `count`"),
        ({"expand": {"type": "bins", "edges": [1], "count": 3}}, "not both"),
        ({"expand": ["spline", "log"]}, "Put it first"),
        ({"expand": "log", "categorical": True}, "takes numbers"),
        ({"columns": "area", "expand": "bins"}, "'area' is a category"),
    ],
)
def test_mistakes_are_refused(block, message):
    with pytest.raises(cl.SpecError, match=message):
        fit(features={"columns": "age", **block})


@pytest.mark.parametrize("kind", ["category", "interval", "text"])
def test_intervals_are_ordered_levels_in_frames_and_in_files(kind, tmp_path):
    bands = pd.cut(POLICIES.age * 3, [50, 90, 120, 200, 240])
    as_kind = {"category": bands, "interval": bands.astype("interval"), "text": bands.astype(str)}
    data = POLICIES.assign(band=as_kind[kind])
    model = reloaded(fit(data, features="band"), tmp_path)
    assert model.feature_names == ["band=(90, 120]", "band=(120, 200]", "band=(200, 240]"]
    expected = POLICIES.groupby(bands).y.transform("mean")
    data.to_csv(tmp_path / "rows.csv")
    floats = {"band": pd.cut(POLICIES.age * 3, [50.0, 90.0, 120.0, 200.0, 240.0])}
    for rows in (data, tmp_path / "rows.csv", floats, {"band": POLICIES.age * 3}):
        assert model.predict(rows) == pytest.approx(expected)
    fused = fit(data, features="band", regularizer=cl.TotalVariation(1e4), solve={})
    assert fused.predict(data) == pytest.approx(POLICIES.y.mean())


def test_parts_give_the_bands_and_logarithms_of_the_whole(tmp_path):
    data = POLICIES.assign(x=POLICIES.x.mask(POLICIES.index % 7 == 0))
    blocks = [
        AGE,
        {"columns": "x", "expand": "bins", "missing": "indicator"},
        {"columns": "value", "expand": "log", "standardize": True},
    ]
    spec = {"loss": "poisson", "outputs": {"target": "claims"}, "features": blocks}
    assert_as_in_memory(spec | {"data": {"exposure": "years"}}, write_parts(tmp_path, data), data)
