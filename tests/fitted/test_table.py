"""`Model.table`, `Model.curve` and the summary, against statsmodels."""

import copy
import gc
import io
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import convexlearn as cl
from convexlearn.model.student_t import half_width, two_sided_tail
from tests.conftest import SPECS
from tests.evaluation.reference_data import frame_of
from tests.support.statistical_cases import HOUSING

FIGURES = ["estimate", "std_error", "statistic", "p_value", "lower", "upper"]
SPLINE = {"columns": ["x"], "expand": "spline"}


def sample(n=150):
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, n))
    kind = random.choice(["a", "b", "=c"], n)
    score = x / 2 + (kind == "b") / 2
    return pd.DataFrame(
        {
            "x": x + 3,
            "z": z,
            "kind": kind,
            "weight": random.integers(1, 4, n),
            "real": score + random.normal(size=n),
            "count": random.poisson(np.exp(score)),
            "amount": random.gamma(3, np.exp(score)),
            "yes": 1 * (score + random.logistic(size=n) > 0),
        }
    )


def fit(loss="squared", target="real", data=None, **keys):
    features = [{"columns": ["x"], "standardize": True}, {"columns": ["kind"], "reference": "a"}]
    spec = {"features": features, "outputs": {"target": target}, "loss": loss} | keys
    return cl.solve(spec, sample() if data is None else data)


def frame(estimates):
    return pd.DataFrame(estimates)


@pytest.mark.parametrize("freedom", [None, 1, 2, 7.5, 100, 1e4, 1e7])
def test_students_distribution_is_scipys(freedom):
    peer = stats.norm() if freedom is None else stats.t(freedom)
    for value in (0.0, 1e-9, 0.3, -1.0, 1.74, 2.5, 8.0, 30.0):
        assert two_sided_tail(value, freedom) == pytest.approx(2 * peer.sf(abs(value)), 1e-6, 0)
    for level in (0.1, 0.95, 0.9999):
        assert half_width(level, freedom) == pytest.approx(peer.ppf((1 + level) / 2), rel=1e-6)


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize(
    ("loss", "target", "family"),
    [
        ("squared", "real", sm.families.Gaussian()),
        ("poisson", "count", sm.families.Poisson()),
        ("gamma", "amount", sm.families.Gamma(sm.families.links.Log())),
        ("logistic", "yes", sm.families.Binomial()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_plain_likelihood_has_statsmodels_table(loss, target, family, reduction):
    data = sample()
    spec = {"data": {"weight": "weight"}, "solve": {"tolerance": 1e-10}}
    model = cl.solve(
        spec
        | {
            "features": [{"columns": ["x"]}, {"columns": ["kind"], "reference": "a"}],
            "outputs": {"target": target},
            "loss": {"type": loss, "reduction": reduction},
        },
        data,
    )
    table = frame(model.table(level=0.8))
    assert table["term"].tolist() == ["(intercept)", "x", "kind==c", "kind=a", "kind=b"]
    assert table["level"].tolist() == ["", "", "=c", "a", "b"]
    peer = smf.glm(
        f"{target} ~ C(kind, Treatment('a')) + x", data, family=family, var_weights=data["weight"]
    ).fit(use_t=loss in ("squared", "gamma"), tol=1e-12)
    expected = np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.2)]
    assert table.loc[[0, 2, 4, 1], FIGURES].to_numpy() == pytest.approx(expected, rel=1e-3)
    reference = table.loc[3].dropna()
    assert (reference["kind"], reference["estimate"]) == ("reference", 0)
    assert "std_error" not in reference
    if loss == "squared":
        assert "ratio" not in table
    else:
        ratios = table[["ratio", "ratio_lower", "ratio_upper"]].to_numpy()
        logs = table[["estimate", "lower", "upper"]].to_numpy()
        assert ratios == pytest.approx(np.exp(logs), nan_ok=True)


def test_each_of_several_targets_has_its_own_errors():
    data = sample()
    data.loc[:30, "amount"] = np.nan
    table = frame(fit(target=["real", "amount"], data=data).table())
    for target in ("real", "amount"):
        alone = frame(fit(target=target, data=data.dropna(subset=target)).table())
        rows = table.loc[table["output"] == target, FIGURES].to_numpy()
        assert rows == pytest.approx(alone[FIGURES].to_numpy(), rel=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    "keys",
    [
        {"loss": "softmax", "target": "kind", "features": ["x", "z"]},
        {"outputs": {"target": "real", "task": "yes"}},
        {"features": [{"columns": ["x"], "expand": "polynomial", "standardize": True}]},
    ],
    ids=["classes", "tasks", "polynomial"],
)
def test_default_errors_are_those_of_the_classical_method(keys):
    asked = {"type": "standard_errors", "covariance": "classical", "level": 0.95}
    expected = frame(fit(**keys, uncertainty=asked).table())
    pd.testing.assert_frame_equal(frame(fit(**keys).table()), expected, rtol=1e-5)


def test_only_what_is_identified_has_an_error():
    data = sample().assign(twin=lambda data: 2 * data["z"] + 1)
    with pytest.warns(cl.ConvexLearnWarning):
        table = fit(features=["x", "z", "twin"], data=data).table()
    expected = fit(features=["x", "z"]).table()["std_error"][1]
    assert table["std_error"] == pytest.approx([np.nan, expected, np.nan, np.nan], nan_ok=True)
    assert "not identified" in table.notes[-1]


@pytest.mark.parametrize(
    ("keys", "remedy"),
    [
        ({"regularizer": "l1"}, "bootstrap"),
        ({"constraints": {"type": "bounds", "lower": 0}}, "bootstrap"),
        ({"loss": "huber"}, "bootstrap"),
        ({"target": "yes", "outputs": {"type": "binary", "target": "yes"}}, "bootstrap"),
        ({"uncertainty": "conformal"}, "bootstrap"),
        ({"data": sample()[:4], "features": ["x", "z", "amount"]}, "standard_errors"),
    ],
    ids=range(6),
)
def test_a_table_with_no_errors_says_how_to_get_some(keys, remedy):
    table = fit(**keys).table()
    assert list(table) == ["term", "column", "level", "kind", "estimate"]
    assert remedy in table.notes[-1]


def test_overdispersion_is_pointed_out():
    assert "too small" in cl.solve(SPECS / "randhie_poisson.yaml").summary()
    assert "too small" not in fit("poisson", "count").summary()


def test_a_method_gives_its_own_figures_and_no_test_that_it_lacks():
    model = fit(uncertainty={"type": "bootstrap", "resamples": 30})
    table = frame(model.table(0.5)).query("kind == 'coefficient'")
    assert "p_value" not in table
    assert table["estimate"].tolist() == model.coef.tolist()
    assert np.array_equal(table[["lower", "upper"]].T, model.coef_interval(0.5))
    assert model.summary().count("kind=b") == 1


def test_errors_survive_saving_and_not_editing(tmp_path):
    model = cl.solve(HOUSING, frame_of("copenhagen_housing.csv"))
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    model.save(tmp_path / "model.zip")
    expected = frame(model.table())
    for other in (*copies, cl.load(tmp_path / "model.zip")):
        pd.testing.assert_frame_equal(frame(other.table()), expected)
    thresholds = expected.query("kind == 'threshold'")
    assert thresholds["term"].tolist() == ["Low|Medium", "Medium|High"]
    assert thresholds["ratio"].isna().all()
    assert pl.DataFrame(model.table()).shape == expected.shape
    model.coef[0] = 1.0
    model.save(tmp_path / "model.zip")
    assert "std_error" not in model.table() | cl.load(tmp_path / "model.zip").table()


def test_an_edited_intercept_has_no_errors():
    model = fit("poisson", "count")
    assert "p_value" in model.table()
    model.intercept += 1
    assert "p_value" not in model.table()
    model = cl.solve({"loss": "softmax"}, sample()[["x", "z"]], sample()["kind"])
    assert "p_value" in model.table()
    model.intercept[0] += 1
    assert "p_value" not in model.table()


def test_default_errors_keep_no_data_and_change_no_prediction(run, tmp_path):
    X = sample()[["x", "z"]].to_numpy(copy=True)
    model = cl.solve({"loss": "poisson"}, X, sample()["count"].to_numpy())
    alive = weakref.ref(X)
    del X
    gc.collect()
    assert alive() is None
    assert (model.table()["std_error"] > 0).all()
    fit().save(tmp_path / "model.zip")
    sample().to_csv(tmp_path / "rows.csv", index=False)
    printed = run("predict", tmp_path / "model.zip", tmp_path / "rows.csv")[1]
    assert printed.startswith("prediction,score\n")


def test_the_command_writes_the_table_and_curves(run, tmp_path):
    model = fit("poisson", "count")
    saved, out = tmp_path / "model.zip", tmp_path / "table.csv"
    model.save(saved)
    status, printed, said = run("table", saved, "--level", 0.9)
    written = pd.read_csv(io.StringIO(printed))
    assert (status, written["level"][2]) == (0, "'=c")
    assert written["ratio_upper"].tolist() == pytest.approx(
        model.table(0.9)["ratio_upper"], nan_ok=True
    )
    assert "classical" in said
    assert run("table", saved, "--out", out)[0] == 0
    assert run("table", saved, "--out", out, "--curve", "x", "--at", 2, "--at", 4)[0] == 0
    assert pd.read_csv(out)["ratio"].tolist() == pytest.approx(model.curve("x", at=[2, 4])["ratio"])
    sample().to_csv(out)
    assert "would be lost" in run("table", saved, "--out", out)[2]


def test_rows_are_in_the_summary_where_they_are_few_or_asked_for(run):
    data = sample()
    data["sign"] = np.sign(data["x"] - 3)
    heading = "Rows that hold the fit"
    assert heading in fit("hinge", "sign", data, regularizer="l2").summary()
    assert heading not in fit().summary()
    assert heading in fit().summary(duals=True)
    assert heading in run("solve", SPECS / "stackloss.yaml", "--duals")[1]
    assert "Shadow prices" in fit(constraints={"type": "bounds", "upper": 0.1}).summary()


def test_bands_and_interactions_have_their_reference_levels():
    data = sample(400)
    bands = {"columns": ["x"], "expand": {"type": "bins", "edges": [2, 4]}}
    products = {"columns": ["kind"], "by": "yes"}
    data["yes"] = data["yes"].map({0: "no", 1: "yes"})
    model = fit("poisson", "count", data, features=[bands, {"columns": ["kind", "yes"]}, products])
    table = frame(model.table())
    assert table.query("column == 'x'")["level"].tolist() == ["(-inf, 2]", "(2, 4]", "(4, inf)"]
    # A rating table prices any row as the product of one ratio from each term.
    ratios = table.set_index(["column", "level"])["ratio"]
    rows = data[:20].assign(band=lambda rows: np.searchsorted([2, 4], rows["x"]))
    prices = [
        ratios["", ""]
        * table.query("column == 'x'")["ratio"].iloc[row.band]
        * ratios["kind", row.kind]
        * ratios["yes", row.yes]
        * ratios["kind:yes", f"{row.kind}:{row.yes}"]
        for row in rows.itertuples()
    ]
    assert prices == pytest.approx(model.predict(rows))
    assert model.curve("x", at=[1, 3])["ratio"] == pytest.approx([1, ratios["x", "(2, 4]"]])


# Curves.


def test_by_gives_each_level_the_curve_of_a_fit_of_its_own():
    data = sample(300)
    cubic = {"columns": ["x"], "expand": {"type": "polynomial", "degree": 3}}
    model = fit("poisson", "count", data, features=[{"columns": ["kind"]}, cubic | {"by": "kind"}])
    curves = frame(model.curve("x", at=[2, 3, 4]))
    assert curves["kind"].tolist() == [level for level in ("=c", "a", "b") for _ in range(3)]
    for level, curve in curves.groupby("kind"):
        alone = fit("poisson", "count", data[data["kind"] == level], features=[cubic])
        expected = alone.decision_function({"x": [2, 3, 4]})
        assert np.diff(curve["estimate"]) == pytest.approx(np.diff(expected), abs=1e-3)


def test_a_number_in_by_gives_a_curve_at_each_of_its_few_values():
    model = fit(features=[{"columns": ["x", "yes"]}, {"columns": ["x"], "by": "yes"}])
    curve = model.curve("x", at=[0, 1])
    assert curve["yes"].tolist() == [0, 0, 1, 1]
    assert np.diff(curve["estimate"])[::2] == pytest.approx(np.cumsum(model.coef[::2]))


def test_a_curve_is_statsmodels_contrast_with_its_mean_over_the_rows(tmp_path):
    data = sample(200)
    block = {"columns": ["x"], "expand": {"type": "polynomial", "degree": 3}, "standardize": True}
    model = fit("poisson", "count", data, features=[block, {"columns": ["z", "kind"]}])
    model.save(tmp_path / "model.zip")
    curve = cl.load(tmp_path / "model.zip").curve("x", points=7, level=0.9)
    assert curve["x"][[0, -1]].tolist() == [data["x"].min(), data["x"].max()]
    formula = "count ~ kind + z + x + I(x**2) + I(x**3)"
    peer = smf.glm(formula, data, family=sm.families.Poisson()).fit()
    powers = np.arange(1, 4)
    centre = (data["x"].to_numpy()[:, None] ** powers).mean(axis=0)
    test = peer.t_test(np.c_[np.zeros((7, 4)), curve["x"][:, None] ** powers - centre])
    assert curve["estimate"] == pytest.approx(test.effect, abs=0.01)
    assert np.diff(curve["estimate"]) == pytest.approx(np.diff(test.effect), abs=1e-5)
    assert np.c_[curve["lower"], curve["upper"]] == pytest.approx(test.conf_int(0.1), abs=0.02)
    assert curve["ratio"] == pytest.approx(np.exp(curve["estimate"]))


@pytest.mark.parametrize(
    "method", [None, {"type": "bootstrap", "resamples": 30}, "standard_errors", "laplace"], ids=str
)
def test_the_curve_of_a_category_is_its_part_of_the_table(method):
    model = fit("poisson", "count", uncertainty=method)
    table = frame(model.table()).query("column == 'kind'").fillna(0.0)
    curve = frame(model.curve("kind"))
    assert curve["kind"].tolist() == table["level"].tolist()
    keys = ["estimate", "std_error", "lower", "upper"]
    assert curve[keys].to_numpy() == pytest.approx(table[keys].to_numpy(), abs=0.01)


def test_a_curve_of_many_outputs_has_each_in_turn():
    both = frame(fit(target=["real", "amount"], features=[SPLINE]).curve("x", points=4))
    for target in ("real", "amount"):
        alone = frame(fit(target=target, features=[SPLINE]).curve("x", points=4))
        rows = both[both["output"] == target].drop(columns="output").reset_index(drop=True)
        pd.testing.assert_frame_equal(rows, alone, rtol=1e-5)


def test_the_curve_of_a_kernel_is_its_score_with_the_posteriors_band():
    model = cl.solve(SPECS / "mcycle_gaussian_process.yaml")
    curve = model.curve("times", points=5)
    rows = {"times": curve["times"]}
    assert 2 < curve["times"][0] < 10 < 50 < curve["times"][-1] < 60
    assert curve["estimate"] == pytest.approx(model.decision_function(rows))
    assert curve["upper"] == pytest.approx(model.predict_interval(rows, of="mean")[1])
    with pytest.raises(cl.SpecError, match="no table"):
        model.table()


@pytest.mark.parametrize(
    ("terms", "column", "expected"),
    [
        ("C(weight) + weight:z", "weight", [1, 2, 3]),
        ("bins(x, c(2, 4)) + bins(x, c(3)):z", "x", None),
    ],
)
def test_the_curve_of_a_column_that_is_read_in_two_ways_follows_the_scores(terms, column, expected):
    model = cl.solve({"formula": f"real ~ {terms}", "loss": "squared"}, sample())
    curves = frame(model.curve(column, points=7))
    values = expected or np.linspace(sample()[column].min(), sample()[column].max(), 7)
    for _, curve in curves.groupby("z"):
        assert curve[column].tolist() == pytest.approx(values)
        assert np.diff(curve["estimate"]) == pytest.approx(np.diff(model.predict(curve)))


def test_a_curve_of_dates_takes_and_gives_dates():
    data = sample().assign(day=pd.date_range("2024-01-01", periods=150))
    model = fit(features=["day"], data=data)
    assert frame(model.curve("day"))["day"].iloc[-1] == data["day"].iloc[-1]
    estimate = model.curve("day", at=["2024-02-01", "2024-02-11"])["estimate"]
    assert np.diff(estimate) == pytest.approx(10 * model.coef)


@pytest.mark.parametrize(
    ("column", "keys", "message"),
    [
        ("knid", {}, "no column 'knid'.*'kind'"),
        ("kind", {"at": "d"}, "no level 'd'"),
        ("x", {"points": 1}, "`points`"),
        ("x", {"level": 95}, "`level`"),
        ("x", {"at": [1, np.nan]}, "missing"),
        ("x", {"at": []}, "`at`"),
        ("x", {"at": ["one"]}, "`at` takes finite numbers for 'x'.*'one'"),
    ],
    ids=range(7),
)
def test_a_bad_request_for_a_curve_is_refused(column, keys, message):
    with pytest.raises(cl.ConvexLearnError, match=message):
        fit().curve(column, **keys)
