"""A saved model's metrics on other rows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import convexlearn as cl
from tests.conftest import ROOT


def test_the_metrics_are_scikit_learns(run, tmp_path):
    frame = pd.read_csv(ROOT / "specs/data/breast_cancer.csv")
    model = cl.solve({"loss": "logistic", "regularizer": "l2"}, frame[::2], "diagnosis")
    model.save(tmp_path / "model.zip")
    (rest := frame[1::2].iloc[:, ::-1]).to_csv(tmp_path / "rest.csv", index=False)
    status, printed, _ = run("evaluate", tmp_path / "model.zip", tmp_path / "rest.csv", "--json")
    found, chances = json.loads(printed), model.predict_proba(rest)
    assert (status, found["rows"]) == (0, len(rest))
    assert found["metrics"]["log_loss"] == pytest.approx(metrics.log_loss(rest.diagnosis, chances))
    assert found["metrics"]["accuracy"] == pytest.approx(
        np.mean(model.predict(rest) == rest.diagnosis)
    )
    rest.drop(columns="diagnosis").to_csv(tmp_path / "rest.csv", index=False)
    status, _, said = run("evaluate", tmp_path / "model.zip", tmp_path / "rest.csv")
    assert status == 2 and "no column 'diagnosis'" in said


@pytest.mark.parametrize("name", ["engel_quantiles", "co2_kernel", "tagging", "ratings_completion"])
def test_on_the_training_rows_they_are_the_fits(name):
    written = cl.Spec.from_yaml((ROOT / "specs" / f"{name}.yaml").read_text()).to_dict()
    path = ROOT / "specs" / written["data"].pop("train")
    written["data"] = {k: v for k, v in written["data"].items() if k not in ("test", "holdout")}
    model = cl.solve(written, path)
    assert cl.evaluate(model, path).metrics == pytest.approx(model.result.metrics["train"])


def test_arrays_need_their_targets():
    X, y, weight = np.arange(9.0), np.arange(9.0) ** 2, np.arange(9.0)
    model = cl.solve({"loss": "squared"}, X, y)
    theirs = metrics.mean_absolute_error(y, model.predict(X), sample_weight=weight)
    assert cl.evaluate(model, X, y, weight=weight).metrics["mae"] == pytest.approx(theirs)
    with pytest.raises(cl.DataError, match="as `y`"):
        cl.evaluate(model, X)
