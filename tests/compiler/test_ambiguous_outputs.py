"""Input for many outputs that is legal but easily gives something other than what was meant."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from tests.conftest import run_cli
from tests.support.cases import fit

RIDGE = {"loss": "squared", "regularizer": "l2"}


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    columns = {name: random.normal(size=30) for name in ("x", "z", "a", "b")}
    return pd.DataFrame(columns | {"kind": np.arange(30) % 3, "r": np.arange(30) % 5})


def test_codes_that_are_equal_as_numbers_keep_their_own_task(write):
    rows = [
        f"{task},{x},{x * slope}"
        for task, slope in (("1.1", 1), ("1.10", 5), ("a", 9))
        for x in (1, 2)
    ]
    train = write("train.csv", "\n".join(["task,x,y", *rows]))
    model = fit({"loss": "squared", "outputs": {"target": "y", "task": "task"}}, train)
    assert model.predict(write("new.csv", "task,x\n1.10,2\n1.1,2\n")) == pytest.approx([10, 2])
    with pytest.warns(cl.ConvexLearnWarning, match="'1.1' and '1.10', which are one number"):
        fit(
            {**RIDGE, "outputs": {"target": "y", "task": "task"}},
            write("t.csv", "\n".join(["task,x,y", *rows[:4]])),
        )


def test_predicted_columns_never_share_a_name(frame, tmp_path):
    frame = frame.rename(columns={"b": "score_a"})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    fit({**RIDGE, "outputs": {"target": ["a", "score_a"]}}, frame).save(tmp_path / "model.zip")
    done = run_cli("predict", tmp_path / "model.zip", tmp_path / "rows.csv")
    assert done.stdout.splitlines()[0] == "a,score_a,score_a_,score_score_a"
    assert "Two columns" in done.stderr


def test_the_spec_orders_and_names_targets_that_are_passed_apart(frame):
    spec, X = {**RIDGE, "outputs": {"target": ["b", "a"]}}, frame[["x", "z"]]
    expected = fit(spec, frame[["x", "z", "a", "b"]])
    for data, y in ((X, frame[["a", "b"]]), (X, frame[["b", "a"]].to_numpy())):
        model = fit(spec, data, y)
        assert model.outputs == ["b", "a"] and model.coef == pytest.approx(expected.coef)
    assert fit(RIDGE, frame[["x", "z", "a", "b"]], ["b", "a"]).coef == pytest.approx(expected.coef)
    with pytest.raises(cl.SpecError, match="y has the columns"):
        fit(spec, X, frame[["a", "b", "r"]].to_numpy())


@pytest.mark.parametrize("outputs", [{"task": "kind"}, {"row": "r", "column": "kind"}], ids=str)
def test_rows_without_names_are_matched_by_position(frame, outputs, tmp_path):
    inputs = frame[["kind", "x"] if "task" in outputs else ["r", "kind"]]
    fit({**RIDGE, "outputs": outputs}, inputs, frame.a.to_numpy()).save(tmp_path / "model.zip")
    model = cl.load(tmp_path / "model.zip")
    assert model.predict(inputs.to_numpy()) == pytest.approx(model.predict(inputs))
    places = {key: f"x{list(inputs).index(name)}" for key, name in outputs.items()}
    unnamed = fit({**RIDGE, "outputs": places}, inputs.to_numpy(), frame.a.to_numpy())
    assert unnamed.predict(inputs) == pytest.approx(model.predict(inputs))
    with pytest.raises(cl.DataError, match="has 3 columns"):
        model.predict(np.ones((2, 3)))


def test_a_mark_among_yes_and_no_is_a_missing_label(write):
    def coef(mark):
        rows = ["1,yes,no", f"2,no,{mark}", "3,yes,yes", f"4,{mark},yes", "5,no,no"]
        spec = {"loss": "logistic", "regularizer": "l2", "outputs": {"target": ["a", "b"]}}
        return fit(spec, write("rows.csv", "\n".join(["x,a,b", *rows]))).coef

    assert coef("NA") == pytest.approx(coef("")) and coef("?") == pytest.approx(coef(""))


@pytest.mark.parametrize("seed", range(6))
def test_a_holdout_leaves_every_label_its_rare_class(frame, seed):
    labels = np.column_stack([np.arange(30) == 7, np.arange(30) % 2])
    spec = {"loss": "logistic", "regularizer": "l2", "data": {"holdout": 0.7}, "seed": seed}
    assert np.isfinite(fit(spec, frame[["x"]], labels).intercept).all()


def test_a_new_class_in_the_test_file_is_a_mistake_and_no_error(write):
    train = write("train.csv", "x,y\n0,a\n0.1,a\n5,b\n5.1,b\n9,c\n9.1,c\n")
    spec = {"loss": "softmax", "regularizer": cl.L2(0.01), "outputs": {"target": "y"}}
    with pytest.warns(cl.ConvexLearnWarning, match="'d'.*count as mistakes"):
        model = fit({**spec, "data": {"test": write("test.csv", "x,y\n0,a\n0,d\n")}}, train)
    found = model.result.metrics["test"]
    assert found["accuracy"] == 0.5 and found["log_loss"] is None


def test_each_class_against_the_rest_has_probabilities(frame):
    spec = {"loss": "logistic", "regularizer": "l2", "outputs": cl.Multiclass()}
    model = fit(spec, frame[["x", "z"]], frame.kind)
    each = 1 / (1 + np.exp(-model.decision_function(frame)))
    assert model.predict_proba(frame) == pytest.approx(each / each.sum(axis=1, keepdims=True))


def test_quantiles_are_named_plainly_and_judged_by_their_loss(frame):
    model = fit({"loss": cl.Quantile([0.1 + 0.2, 0.9])}, frame[["x", "a"]], "a")
    assert model.outputs == ["a_q0.3", "a_q0.9"]
    assert model.result.metrics["train"]["pinball"] == pytest.approx(model.result.objective / 60)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("outputs", "key", []),
        ("features", "parts", "x"),
        ("outputs", "names", 3),
        (None, "classes", []),
    ],
)
def test_a_damaged_header_is_refused(frame, tmp_path, section, key, value):
    fit({**RIDGE, "outputs": {"target": "a", "task": "kind"}}, frame).save(tmp_path / "good.zip")
    with (
        zipfile.ZipFile(tmp_path / "good.zip") as good,
        zipfile.ZipFile(tmp_path / "bad.zip", "w") as bad,
    ):
        header = json.loads(good.read("model.json"))
        (header[section] if section else header)[key] = value
        for name in good.namelist():
            bad.writestr(name, json.dumps(header) if name == "model.json" else good.read(name))
    with pytest.raises(cl.ModelFileError, match="damaged"):
        cl.load(tmp_path / "bad.zip")
