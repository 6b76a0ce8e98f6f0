"""Blocks with `by`, against statsmodels and CVXPY. The tests of formulas have more designs."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import convexlearn as cl
from tests.support.design_cases import POLICIES, effects, fit, reloaded

Y = POLICIES.y.to_numpy()
AREA = pd.factorize(POLICIES.area, sort=True)[0]
BAND = np.searchsorted([30, 45, 60], POLICIES.age)
BANDS = {"columns": "age", "expand": {"type": "bins", "edges": [30, 45, 60]}}


def assert_fits_as(model, terms, data=POLICIES):
    """Compare fitted values, and require as many coefficients as the peer's design has rank."""
    design = smf.ols(f"y ~ {terms}", data).exog
    coef, _, rank, _ = np.linalg.lstsq(design, data.y)
    assert model.predict(data) == pytest.approx(design @ coef, abs=1e-7)
    assert len(model.coef) + 1 == rank


def test_the_order_of_blocks_does_not_decide_the_coding():
    model = fit(features=[{"columns": ["x", "z"], "by": "area"}, "area", "x"])
    assert model.feature_names[:3] == ["z:area=north", "x:area=south", "z:area=south"]
    assert_fits_as(model, "x * area + z:area")


def test_a_bare_name_is_read_as_its_own_block_has_it():
    code = {"columns": "code", "categorical": True, "reference": 3}
    model = fit(features=["x", code, {"columns": "x", "by": "code"}])
    assert model.feature_names[-3:] == ["x:code=1", "x:code=2", "x:code=4"]
    assert fit(features={"columns": "x", "by": "code"}).feature_names == ["x:code"]


@pytest.mark.parametrize(("by", "others"), [("area", []), ("area", ["area"]), ("z", ["z"])])
def test_a_spline_gives_each_level_a_whole_curve(by, others):
    model = fit(features=[cl.Block("x", cl.Spline([0.0]), by=by), *others])
    assert_fits_as(model, f"{by} + bs(x, knots=[0]):{by}")


def test_empty_cells_have_no_feature_and_warn_when_predicted(tmp_path):
    # One cell of the reference level is empty, and one other.
    cells = POLICIES.area + POLICIES.code.astype(str)
    data = POLICIES[~cells.isin(["north2", "west3"])]
    model = reloaded(fit(data, None, formula="y ~ area * C(code)"), tmp_path)
    assert_fits_as(model, "area * C(code)", data)
    with pytest.warns(cl.ConvexLearnWarning, match="not seen in training.*'area=west:code=3'"):
        model.predict({"area": ["west"], "code": [3]})
    nested = POLICIES.assign(town=cells)
    assert_fits_as(fit(nested, None, formula="y ~ area / town"), "town", nested)


def test_an_unseen_level_counts_as_the_reference():
    model = fit(features={"columns": "x", "by": {"columns": "area", "reference": "west"}})
    with pytest.warns(cl.ConvexLearnWarning, match="count as its baseline level"):
        unseen = model.predict({"x": [2.0], "area": ["east"]})
    assert unseen == model.predict({"x": [2.0], "area": ["west"]})


def test_a_penalty_on_the_products_keeps_every_level_and_standardises_them():
    blocks = ["x", "area", {"columns": "x", "by": "area", "standardize": True}]
    model = fit(features=blocks, regularizer=cl.L2(80, features="area:x"))
    indicators = np.eye(3)[AREA]
    products = indicators * POLICIES[["x"]].to_numpy()
    levels, slope, w = cp.Variable(3), cp.Variable(), cp.Variable(3)
    scores = indicators @ levels + slope * POLICIES.x.to_numpy() + products @ w
    cost = cp.sum_squares(scores - Y) + 80 * cp.sum_squares(cp.multiply(products.std(axis=0), w))
    cp.Problem(cp.Minimize(cost)).solve("CLARABEL")
    assert model.coef[-3:] == pytest.approx(w.value, abs=1e-6)


@pytest.mark.parametrize("others", [[], ["area"]])
def test_bands_fuse_and_fall_within_each_level(others):
    W = cp.Variable((4, 3))
    steps = cp.diff(W, axis=0)
    cost = cp.sum_squares(W[BAND, AREA] - Y) / 2 + 4 * cp.sum(cp.abs(steps))
    cp.Problem(cp.Minimize(cost), [steps <= 0]).solve("CLARABEL")
    model = fit(
        features=[BANDS | {"by": "area"}, *others],
        regularizer=cl.TotalVariation(4, features="age"),
        constraints=cl.Monotone("age", "decreasing"),
        solve={"tolerance": 1e-8},
    )
    assert model.predict(POLICIES) == pytest.approx(W.value[BAND, AREA], abs=1e-3)


def test_slopes_fuse_along_bands():
    w, constant = cp.Variable(4), cp.Variable()
    scores = cp.multiply(w[BAND], POLICIES.x.to_numpy()) + constant
    cp.Problem(cp.Minimize(cp.sum_squares(scores - Y) / 2 + 5 * cp.tv(w))).solve("CLARABEL")
    model = fit(features={"columns": "x", "by": BANDS}, regularizer=cl.TotalVariation(5), solve={})
    assert model.coef == pytest.approx(w.value, abs=1e-3)


@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
def test_gaps_in_the_by_column_follow_the_blocks_policy():
    data = POLICIES.assign(area=POLICIES.area.mask(POLICIES.index % 5 == 0))
    spec = {"loss": "squared", "outputs": {"target": "y"}}
    block = {"columns": "x", "by": "area"}
    dropped = cl.solve(spec | {"features": block | {"missing": "drop"}}, data)
    assert_fits_as(dropped, "x:area", data.dropna())
    flagged = cl.solve(spec | {"features": block | {"missing": "indicator"}}, data)
    expected = fit(data.fillna("zz"), features=block)
    assert effects(flagged)["x:missing(area)"] == pytest.approx(effects(expected)["x:area=zz"])


def test_many_levels_stay_sparse():
    random = np.random.default_rng(0)
    a, b = random.integers(2000, size=(2, 3000))
    data = {"a": a, "b": b, "y": random.normal(size=3000)}
    model = fit(data, None, formula="y ~ C(a):C(b) - 1", regularizer="l2", solve={})
    cells = pd.Series(data["y"]).groupby([a, b])
    shrunk = cells.transform("sum") / (cells.transform("size") + 1)
    assert model.predict(data) == pytest.approx(shrunk, abs=1e-2)


def test_verify_notices_another_product():
    model = fit(features={"columns": "x", "by": BANDS})
    spec = {"loss": "squared", "features": {"columns": "x", "by": "area"}}
    with pytest.raises(cl.DataError, match="does not belong"):
        cl.compile(spec, POLICIES, "y").verify(model)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"by": "y"}, "is the target"),
        ({"columns": "area", "by": "area"}, "multiply itself"),
        ({"by": {"columns": ["area", "fuel"]}}, "is one column"),
        ({"by": "area", "expand": "stumps"}, "no products"),
        ({"by": list("abcdefgh")}, "at most 8"),
    ],
)
def test_mistakes_are_refused(keys, message):
    with pytest.raises(cl.SpecError, match=rf"features\[0\].by.*{message}"):
        fit(features={"columns": "x", **keys})
