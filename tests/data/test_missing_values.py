"""Missing features. The oracle fills or drops them beforehand, with pandas or scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import convexlearn as cl
from convexlearn.features.gaps import centres
from tests.conftest import SPECS

PENGUINS = SPECS / "data" / "penguins.csv"
POLICIES = ["drop", "mean", "median", "indicator"]


def ridge(missing=None, **keys):
    return {"loss": "squared", "regularizer": "l2", "data": {"missing": missing}} | keys


def arrays(n=40):
    random = np.random.default_rng(0)
    X = random.exponential(size=(n, 4)) * (random.random((n, 4)) < [1, 1, 0.7, 0.2])
    y = X @ [1, -2, 3, 1] + random.normal(size=n)
    X[random.random((n, 4)) < [0.2, 0, 0.1, 0.1]] = np.nan
    return X, y


def frame(n=40):
    X, y = arrays(n)
    towns = np.random.default_rng(1).choice(["a", "b", "b", "b", "c", None], n)
    return pd.DataFrame({"u": X[:, 0], "town": towns, "v": X[:, 1], "y": y})


def test_by_default_a_gap_is_an_error_that_names_the_key():
    for name in ("u", "town"):
        with pytest.raises(cl.DataError, match=rf"row \d+, column '{name}'.*missing.*data.missing"):
            cl.solve(ridge(features=name), frame(), "y")


@pytest.mark.parametrize("kind", [np.array, sp.csr_array, sp.csc_array, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("policy", POLICIES)
def test_each_policy_is_scikit_learns(policy, kind, tmp_path):
    (X, y), strategy = arrays(), "median" if policy == "median" else "mean"
    rows = ~np.isnan(X).any(axis=1) if policy == "drop" else slice(None)
    imputer = SimpleImputer(strategy=strategy, add_indicator=policy == "indicator")
    peer = make_pipeline(imputer, Ridge(alpha=1.0)).fit(X[rows], y[rows])
    before = X.copy()
    model = cl.solve(ridge(policy, regularizer={"type": "l2", "strength": 1.0}), kind(X), y)
    model.save(tmp_path / "m")
    assert np.array_equal(X, before, equal_nan=True)
    # Also in the column that had no gap in training.
    X[:3, 1] = np.nan
    assert cl.load(tmp_path / "m").predict(kind(X)) == pytest.approx(peer.predict(X), abs=1e-4)


@pytest.mark.parametrize("policy", ["mean", "median", "indicator"])
def test_categories_take_the_commonest_level_or_one_of_their_own(policy):
    rows, features = frame(), ["town", "v"]
    model = cl.solve(ridge(policy, features={"columns": features}), rows, "y")
    clean = rows.fillna({"town": "z" if policy == "indicator" else "b"})
    expected = cl.solve(ridge(features={"columns": features}), clean, "y")
    assert model.coef == pytest.approx(expected.coef)
    assert model.predict(rows) == pytest.approx(expected.predict(clean))
    assert ("missing(town)" in model.feature_names) == (policy == "indicator")


@pytest.mark.parametrize("policy", POLICIES)
def test_weights_are_repeated_rows(policy):
    rows, weight = frame(), np.arange(40) % 4
    weight[rows.town == "c"] *= 9
    spec = ridge(policy, features={"standardize": True})
    weighted = cl.solve(spec, rows, "y", weight=weight)
    repeated = cl.solve(spec, rows.loc[rows.index.repeat(weight)], "y")
    assert weighted.predict(rows) == pytest.approx(repeated.predict(rows))


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from([0, 0, -1, 2.5, 7, np.nan]), st.integers(1, 3)), min_size=1),
    st.sampled_from([np.array, sp.csr_array]),
)
def test_weighted_centres(pairs, kind):
    x, weight = np.array(pairs, float).T
    known = np.repeat(x, weight.astype(int))
    known = known[~np.isnan(known)]
    found, _ = centres(kind(np.column_stack([x, x])), weight / 10, np.array([False, True]))
    assert found == pytest.approx([known.mean(), np.median(known)] if len(known) else [0, 0])


def test_a_block_overrules_the_default():
    rows = frame()
    blocks = [{"columns": "u", "missing": "median"}, {"columns": ["town", "v"]}]
    with pytest.warns(cl.ConvexLearnWarning, match="of 40 rows are left out for gaps in 'town'"):
        model = cl.solve(ridge("drop", features=blocks), rows, "y")
    clean = rows.dropna(subset="town")
    clean = clean.fillna({"u": clean.u.median()})
    assert model.coef == pytest.approx(cl.solve(ridge(), clean, "y").coef)
    blocks = [{"columns": "u", "missing": "error"}, {"columns": "v"}]
    with pytest.raises(cl.DataError, match=r"column 'u'.*missing"):
        cl.solve(ridge("mean", features=blocks), rows, "y")


def test_drop_looks_only_at_what_is_used():
    kernel = {"type": "rbf", "columns": ["v"]}
    for keys in ({"features": "v"}, {"kernel": kernel}):
        model = cl.solve(ridge("drop", **keys), frame(), "y")
        assert not any("left out" in warning for warning in model.result.warnings)
    with pytest.raises(cl.DataError, match=r"leaves no rows\. Column 'w'"):
        cl.solve(ridge("drop"), frame().assign(w=np.nan), "y")


def test_drop_takes_a_whole_sequence():
    rows = {"g": [1, 1, 2, 2, 3, 3], "x": [0, 1, np.nan, 5, 1, 0], "y": list("abbaba")}
    spec = ridge("drop", loss="crf", outputs={"type": "sequence", "group": "g", "target": "y"})
    clean = pd.DataFrame(rows).query("g != 2")
    assert cl.solve(spec, rows).coef == pytest.approx(cl.solve(spec, clean).coef)


@pytest.mark.parametrize(
    "keys",
    [
        {"kernel": "rbf", "features": {"standardize": True}},
        {"features": {"expand": "spline"}},
        {"features": {"expand": "polynomial", "standardize": True}},
        {"features": {"expand": "stumps"}},
        {"features": {"expand": "spline"}, "constraints": {"type": "monotone", "column": "u"}},
    ],
    ids=str,
)
def test_gaps_are_filled_before_expansions_and_kernels(keys, tmp_path):
    rows = frame()
    clean = rows.fillna({"u": rows.u.median(), "town": "b"})
    expected = cl.solve(ridge(**keys), clean, "y").predict(clean)
    assert cl.solve(ridge("median", **keys), rows, "y").predict(rows) == pytest.approx(
        expected, abs=1e-2
    )
    model = cl.solve(ridge("indicator", **keys), rows, "y")
    model.save(tmp_path / "m")
    assert cl.load(tmp_path / "m").predict(rows) == pytest.approx(model.predict(rows))
    assert cl.compile(ridge("indicator", **keys), rows, "y").verify(model).status == "optimal"


def test_a_polynomial_does_not_repeat_the_indicator():
    features = {"columns": ["u", "v"], "expand": "polynomial"}
    names = cl.solve(ridge("indicator", features=features), frame(), "y").feature_names
    assert names == ["u", "missing(u)", "v", "u^2", "u*v", "missing(u)*v", "v^2"]


def test_each_fold_has_fills_of_its_own():
    X, y = arrays()
    tune = {"folds": 4, "shuffle": False, "metric": "mae"}
    spec = ridge("mean", regularizer={"type": "l2", "strength": 1.0}, tune=tune)
    peer = make_pipeline(SimpleImputer(), Ridge(alpha=1.0))
    expected = -cross_val_score(peer, X, y, cv=KFold(4), scoring="neg_mean_absolute_error")
    assert cl.solve(spec, X, y).result.tuning.curve[0].scores == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("policy", ["median", "indicator"])
def test_a_column_may_be_empty_in_a_fold(policy):
    rows = frame().assign(a=[1.0] + [np.nan] * 39, b=["x"] + [None] * 39)
    model = cl.solve(ridge(policy, tune={"folds": 3}), rows, "y")
    assert None not in model.result.tuning.curve[0].scores
    with pytest.warns(cl.ConvexLearnWarning, match="'a', 'b' has no value"):
        cl.solve(ridge(policy), rows[1:], "y")


@pytest.mark.parametrize("policy", POLICIES)
def test_penguins_get_one_prediction_each(policy, run, write, tmp_path):
    data = f"data: {{train: '{PENGUINS}', missing: {policy}}}\noutputs: {{target: species}}\n"
    spec = write("s.yaml", data + "features: {standardize: true}\nloss: softmax\nregularizer: l2\n")
    assert run("solve", spec, "--out", tmp_path / "m")[0] == 0
    status, printed, said = run("predict", tmp_path / "m", PENGUINS)
    found = [line.split(",")[0] for line in printed.splitlines()[1:]]
    assert (status, len(found)) == (0, 344)
    assert np.mean(pd.read_csv(PENGUINS).species == found) > 0.98
    assert ("predicted with the column's mean" in said) == (policy == "drop")


def test_more_spellings_of_a_gap(write):
    rows = frame()
    expected = cl.solve(ridge("indicator"), rows, "y").predict(rows)
    spec = ridge() | {"data": {"missing": "indicator", "missing_values": [-999, "NA", "unknown"]}}
    coded = rows.fillna({"u": -999, "town": "NA"})
    worded = rows.to_csv(index=False, na_rep="unknown")
    for data in (coded, write("a.csv", coded.to_csv(index=False)), write("b.csv", worded)):
        assert cl.solve(spec, data, "y").predict(data) == pytest.approx(expected)
    X, y = arrays()
    expected = cl.solve(spec, X, y).coef
    for kind in (np.array, sp.csr_array):
        assert cl.solve(spec, kind(np.nan_to_num(X, nan=-999)), y).coef == pytest.approx(expected)


def test_na_is_missing_if_training_had_no_such_level():
    model = cl.solve(ridge("indicator"), {"c": ["FR", "DE", "DE", None]}, [0, 0, 0, 9])
    marked, empty, unseen = model.predict({"c": ["NA", "", "IT"]})
    assert marked == empty > unseen


def test_namibia_alone_is_still_namibia():
    model = cl.solve(ridge("mean"), {"c": ["NA", "DE", "DE", None]}, [9, 0, 0, 0])
    assert model.predict({"c": ["NA"]})[0] == model.predict({"c": ["NA", "DE"]})[0] > 3


@pytest.mark.parametrize("policy", POLICIES)
def test_infinities_and_stray_words_are_no_gaps(policy):
    with pytest.raises(cl.DataError, match=r"row 2.*infinite"):
        cl.solve(ridge(policy), [np.nan, 1, np.inf, 2], [1, 2, 3, 4])
    with pytest.raises(cl.DataError, match=r"row 2.*12o"):
        cl.solve(ridge(policy), {"x": ["", "1", "12o.5", "2"]}, [1, 2, 3, 4])


def test_drop_covers_a_column_that_only_a_constraint_reads():
    rows = {"x": [0.0, 1, 2, 3, 5], "age": [30, None, 20, 50, 45], "y": [0.0, 9, 1, 3, 4]}
    spec = {"loss": "squared", "features": "x", "data": {"missing": "drop"}}
    spec["constraints"] = {"type": "covariance", "column": "age", "bound": 1}
    complete = {name: values[:1] + values[2:] for name, values in rows.items()}
    assert cl.solve(spec, rows, "y").coef == pytest.approx(cl.solve(spec, complete, "y").coef)
