"""The results of R 4.2, with survival 3.5-3 and MASS 7.3-58.2, to the digits that were recorded."""

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from tests.conftest import SPECS

DATA = SPECS / "data"
ROTTERDAM = {
    "data": {"train": DATA / "rotterdam.csv"},
    "features": [
        {"columns": ["age", "nodes", "grade", "hormon"]},
        {"columns": "size", "levels": ["<=20", "20-50", ">50"]},
    ],
    "outputs": {"type": "survival", "target": "dtime", "event": "death"},
    "loss": "cox",
}
HOUSING = {
    "data": {"train": DATA / "copenhagen_housing.csv", "weight": "Freq"},
    "features": [
        {"columns": "Infl", "levels": ["Low", "Medium", "High"]},
        {"columns": "Type", "reference": "Tower"},
        {"columns": "Cont", "reference": "Low"},
    ],
    "outputs": {"type": "ordinal", "target": "Sat", "levels": ["Low", "Medium", "High"]},
    "loss": "ordinal",
}


def test_cox_with_ties():
    model = cl.solve(ROTTERDAM)
    expected = [0.0147319, 0.0741516, 0.3524637, -0.0472240, 0.4493033, 0.8260764]
    assert model.result.status == "optimal"
    assert model.coef == pytest.approx(expected, abs=6e-8)
    assert model.result.objective == pytest.approx(9271.722131, abs=6e-7)
    assert model.result.metrics["train"]["concordance"] == pytest.approx(0.689132, abs=6e-7)


def test_cox_with_late_entry():
    outputs = cl.Survival("stop", "event", start="start")
    spec = cl.Spec(features=["age", "year", "surgery", "transplant"], outputs=outputs, loss="cox")
    model = cl.solve(spec, DATA / "stanford_heart.csv")
    assert model.coef == pytest.approx([0.0271666, -0.1463463, -0.6372099, -0.0102508], abs=6e-8)
    assert model.result.objective == pytest.approx(290.565616, abs=6e-7)


def test_proportional_odds_with_frequency_weights():
    model = cl.solve(HOUSING)
    expected = [0.566394, 1.288819, -0.572350, -0.366186, -1.091015, 0.360284]
    assert model.coef == pytest.approx(expected, abs=6e-7)
    assert model.thresholds == pytest.approx([-0.496135, 0.690708], abs=6e-7)
    assert 2 * model.result.objective == pytest.approx(3479.1493, abs=6e-5)
    frame = pd.read_csv(DATA / "copenhagen_housing.csv")
    probabilities = model.predict_proba(frame)
    own = probabilities[np.arange(72), [model.classes.index(each) for each in frame["Sat"]]]
    assert -2 * frame["Freq"] @ np.log(own) == pytest.approx(3479.1493, abs=6e-5)
    assert list(model.predict(frame)) == [model.classes[j] for j in probabilities.argmax(axis=1)]


def test_survival_curves_are_those_of_survfit():
    outputs = ROTTERDAM["outputs"] | {"strata": "meno"}
    spec = ROTTERDAM | {"features": ["age", "nodes", "year"], "outputs": outputs}
    model = cl.solve(spec)
    patients = {"age": [45, 70], "nodes": [0, 5], "year": [1985, 1990], "meno": [0, 1]}
    expected = [[1.0, 0.90312349, 0.69502890], [1.0, 0.83958691, 0.50975242]]
    assert model.predict(patients, times=[10, 1000, 3000]) == pytest.approx(
        np.array(expected), abs=1e-7
    )
    baseline = pd.DataFrame(model.baseline_hazard())
    hazard = baseline.query("stratum == 1 and time <= 3000")["cumulative_hazard"].iloc[-1]
    assert np.exp(-hazard * np.exp(model.predict(patients)[1])) == pytest.approx(expected[1][2])
