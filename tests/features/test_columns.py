"""Columns, roles and test rows, through the public functions."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import convexlearn as cl
from tests.support.cases import data_for, fit

RIDGE = {"loss": "squared", "regularizer": "l2", "features": {"standardize": True}}


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    size, colour = random.normal(size=60), random.choice(["red", "blue", "green"], 60)
    y = 2 * size + 3 * (colour == "red") + random.normal(size=60)
    return pd.DataFrame({"colour": colour, "size": size, "y": y})


def test_every_kind_of_input_gives_one_model_and_is_left_alone(tmp_path):
    X, y = data_for("squared")
    X[X < 0] = 0
    expected, columns = fit(RIDGE, X.copy(), y.copy()), {f"x{j}": X[:, j] for j in range(5)}
    pd.DataFrame(columns).to_csv(tmp_path / "x.csv", index=False)
    X.flags.writeable = y.flags.writeable = False
    stored = sparse.csr_matrix(X)
    untouched = copy.deepcopy(stored)
    kinds = [X, np.asfortranarray(X), X.tolist(), stored, sparse.csc_array(X), columns]
    for data in [*kinds, pd.DataFrame(columns), pl.DataFrame(columns), tmp_path / "x.csv"]:
        model = fit(RIDGE, data, y)
        assert model.coef == pytest.approx(expected.coef)
        assert model.predict(data) == pytest.approx(expected.predict(data))
        assert model.predict(X) == pytest.approx(expected.predict(X))
    assert (stored != untouched).nnz == 0


@pytest.mark.parametrize(
    ("keys", "baseline"),
    [
        ({}, True),
        ({"regularizer": cl.L2(features=["size"])}, True),
        ({"regularizer": "l2"}, False),
        ({"regularizer": cl.L2(features=["colour"])}, False),
        ({"regularizer": cl.GroupL2(groups=[["colour=red", "colour=blue"]])}, False),
        ({"intercept": False}, False),
    ],
)
def test_the_first_level_is_dropped_only_without_a_regularizer(frame, keys, baseline):
    names = ["colour=blue", "colour=green", "colour=red", "size"][baseline:]
    model = fit({"loss": "squared", **keys}, frame, "y")
    assert model.feature_names == names
    indicators = pd.get_dummies(frame, prefix_sep="=")[names].to_numpy(float)
    assert model.predict(frame) == pytest.approx(indicators @ model.coef + model.intercept)


def test_the_group_lasso_groups_by_source_column(frame):
    default = fit({"loss": "squared", "regularizer": cl.GroupL2(9)}, frame, "y")
    groups = {"a": ["colour=blue", "colour=green", "colour=red"], "b": "size"}
    assert default.coef == pytest.approx(
        fit({"loss": "squared", "regularizer": cl.GroupL2(9, groups=groups)}, frame, "y").coef
    )


def test_many_levels_make_a_sparse_design_and_an_identifier_a_warning():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"p{k}" for k in range(1500)], "x": random.normal(size=1500)})
    y = random.normal(size=1500)
    with pytest.warns(cl.ConvexLearnWarning, match=r"'id'.*identifier"):
        model = fit({"loss": "squared", "regularizer": "l2"}, frame, y)
    assert sparse.issparse(cl.compile(model.spec, frame, y)._task.samples["train"].inputs.matrix)
    # With an indicator of its own, each row's coefficient equals its residual.
    own = dict(zip(model.feature_names, model.coef, strict=True))
    assert [own[f"id={name}"] for name in frame.id] == pytest.approx(
        y - model.predict(frame), abs=1e-8
    )


def test_prediction_matches_columns_by_name(frame):
    model = fit({"loss": "squared"}, frame, "y")
    assert model.predict(frame[["size", "colour"]].assign(extra="?")) == pytest.approx(
        model.predict(frame)
    )
    with pytest.raises(cl.DataError, match="no column 'size'"):
        model.predict(frame[["colour"]])
    with pytest.warns(cl.ConvexLearnWarning, match="not seen in training.*'pink'"):
        assert model.predict({"colour": ["pink"], "size": [0]}) == pytest.approx(model.intercept)
    with pytest.raises(cl.DataError, match="has 3 columns, but the model takes 2"):
        model.predict(np.ones((1, 3)))


def test_an_exposure_is_an_offset():
    frame = {"claims": [1, 2, 9], "log_years": np.log([1, 1, 4])}
    spec = {"loss": "poisson", "data": {"offset": "log_years"}}
    assert fit(spec, frame, "claims").predict(frame) == pytest.approx([2, 2, 8])
    apart = fit(
        {"loss": "poisson", "features": []}, [0, 0, 0], [1, 2, 9], offset=frame["log_years"]
    )
    assert apart.predict([0], offset=[np.log(3)]) == pytest.approx([6])
    with pytest.raises(cl.DataError, match="Pass `offset=`"):
        apart.predict([0])


def test_a_test_file_is_scored_but_not_fitted(frame, tmp_path):
    frame[:40].to_csv(tmp_path / "a.csv", index=False)
    frame[40:].to_csv(tmp_path / "b.csv", index=False)
    model = fit(
        {
            **RIDGE,
            "data": {"train": tmp_path / "a.csv", "test": tmp_path / "b.csv"},
            "outputs": {"target": "y"},
        }
    )
    assert model.coef == pytest.approx(fit(RIDGE, frame[:40], "y").coef)
    assert model.result.metrics["test"]["mae"] == pytest.approx(
        np.abs(model.predict(frame[40:]) - frame.y[40:]).mean()
    )


def test_a_holdout_is_seeded_stratified_and_keeps_groups_whole():
    X, y = np.arange(40.0), np.arange(40) < 8

    def held(seed=0, **rows):
        spec = {"loss": "hinge", "data": {"holdout": 0.25}, "seed": seed}
        return cl.compile(spec, X, y, **rows)._task.samples["test"].inputs.matrix[:, 0].astype(int)

    assert (len(held()), y[held()].sum()) == (10, 2)
    assert list(held()) == list(held()) != list(held(seed=1))
    assert set(np.bincount(held(groups=np.arange(40) % 8) % 8)) == {0, 5}


@pytest.mark.parametrize("labels", [["b", "a"], [10, 9], [2.5, 0.5], [True, False]], ids=str)
def test_classes_are_sorted_and_come_back_as_they_were(labels):
    X, y = [3, 4, 0, 1], np.repeat(labels, 2)
    for outputs, sign in (({}, 1), ({"positive": labels[1]}, -1)):
        model = fit({"loss": "logistic", "regularizer": cl.L2(0.01), "outputs": outputs}, X, y)
        assert (model.classes, np.sign(model.coef[0])) == (labels[::-1], sign)
        assert model.predict(X).dtype == y.dtype and list(model.predict(X)) == list(y)
        assert model.predict_proba(X)[0, 1] > 0.9


def test_a_regression_loss_on_classes_fits_plus_and_minus_one():
    X, y = data_for("hinge")
    classifier = fit({"loss": "squared"}, X, np.where(y > 0, "yes", "no"))
    assert classifier.coef == pytest.approx(fit({"loss": "squared"}, X, y).coef)
    assert set(classifier.predict(X)) == {"yes", "no"}


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        (
            {"regularizer": cl.L1(features=["sise"])},
            cl.SpecError,
            r"regularizer\[0\].*Did you mean 'size'",
        ),
        ({"regularizer": cl.L1(weights=[1])}, cl.SpecError, "1 numbers for 4 features"),
        ({"constraints": cl.Bounds(0, features=["colour=blue"])}, cl.SpecError, "baseline"),
        ({"features": ["size", "size"]}, cl.SpecError, "a feature already"),
        ({"features": ["y"]}, cl.SpecError, "is the target"),
        ({"features": [], "intercept": False}, cl.SpecError, "nothing to fit"),
        ({"features": [], "constraints": "simplex"}, cl.SpecError, "too few coefficients"),
        ({"loss": "gamma"}, cl.DataError, r"row \d+, column 'y'.*above 0"),
        ({"loss": cl.Matching("tanh")}, cl.DataError, "needs targets of at"),
        ({"loss": "hinge"}, cl.DataError, "60 classes"),
        ({"loss": "hinge", "outputs": cl.Real()}, cl.SpecError, "needs classes"),
        ({"data": {"holdout": 0.001}}, cl.SpecError, "none to test on"),
        ({"solve": {"solver": "clarable"}}, cl.SpecError, "Did you mean 'clarabel'"),
    ],
)
def test_a_spec_that_does_not_fit_its_data(frame, keys, error, message):
    with pytest.raises(error, match=message):
        cl.solve({"loss": "squared", **keys}, frame, "y")


def test_values_too_large_to_square_are_refused():
    with pytest.raises(cl.DataError, match=r"'x0'.*Change the column's units"):
        cl.solve({"loss": "squared"}, [1e200, 2e200, -1e200], [1, 2, 3])
