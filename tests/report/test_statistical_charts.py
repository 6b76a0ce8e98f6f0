"""Lift, calibration and survival plots, against pandas and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import SurvfuncRight

import convexlearn as cl
from convexlearn.report import page
from tests.evaluation.reference_data import frame_of
from tests.support.report_cases import Parsed
from tests.support.statistical_cases import HOUSING, ROTTERDAM, SURVIVAL


@pytest.fixture
def charted(monkeypatch, tmp_path):
    """Solve with a report, and return the model and its charts by title. Nothing is drawn."""

    def solve(spec, data):
        charts = {}
        monkeypatch.setattr(
            page, "drawn", lambda chart, _: charts.update({chart.title: chart}) or ""
        )
        return cl.solve(spec, data, report=tmp_path / "report.html"), charts

    return solve


def test_lift_is_of_rates_where_rows_have_exposures(charted):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"band": random.choice(list("abcd"), 800), "log": random.normal(size=800)})
    rates = data["band"].map({"a": 3.0, "b": 1.0, "c": 2.0, "d": 5.0})
    data["claims"] = random.poisson(rates * np.exp(data["log"]))
    spec = {"data": {"offset": "log"}, "outputs": {"target": "claims"}, "loss": "poisson"}
    _, charts = charted(spec, data)
    sums = data.assign(years=np.exp(data["log"])).groupby("band")[["claims", "years"]].sum()
    expected = np.sort(sums["claims"] / sums["years"]) / (
        sums["claims"].sum() / sums["years"].sum()
    )
    _, actual, predicted = charts["Lift"].series
    assert actual.y == pytest.approx(expected)
    assert predicted.y == pytest.approx(expected, rel=1e-4)
    means = charts["Calibration"].series[1]
    assert means.y == pytest.approx(means.x, rel=0.2)


@pytest.mark.parametrize("late_entry", [False, True])
def test_survival_curves_are_kaplan_meiers(charted, late_entry):
    data = frame_of("rotterdam.csv")[::3].assign(entry=lambda rows: rows["dtime"] // 4 - 0.5)
    spec = ROTTERDAM | {"features": ["meno"]}
    if late_entry:
        spec["outputs"] = SURVIVAL | {"start": "entry"}
    model, charts = charted(spec, data)
    steps, dashed = charts["Survival by risk group"].series[2:]
    assert (steps.label, model.coef[0] > 0) == ("high risk", True)
    rows = data[data["meno"] == 1]
    peer = SurvfuncRight(rows["dtime"], rows["death"], rows["entry"] if late_entry else None)
    expected = np.append(1, peer.surv_prob)[np.searchsorted(peer.surv_times, steps.x, "right")]
    is_followed = steps.x <= rows["dtime"].max()
    assert steps.y[is_followed] == pytest.approx(expected[is_followed])
    assert dashed.y == pytest.approx(model.predict({"meno": [1]}, times=dashed.x)[0])


def test_ordinal_levels_are_calibrated_at_each_threshold(charted):
    data = frame_of("copenhagen_housing.csv")
    _, charts = charted(HOUSING | {"features": ["Cont"]}, data)
    _, _, line = charts["Calibration"].series
    counts = data.pivot_table("Freq", "Cont", "Sat", "sum")
    assert line.label == "above Medium"
    assert sorted(line.y) == pytest.approx(np.sort(counts["High"] / counts.sum(axis=1)))


CURVED = [{"columns": ["age"], "expand": "spline"}, {"columns": ["nodes", "size"]}]


@pytest.mark.parametrize(
    ("keys", "titles"),
    [
        (
            {
                "features": CURVED,
                "outputs": SURVIVAL | {"strata": "meno"},
                "data": {"holdout": 0.3},
            },
            {"Survival by risk group", "Calibration", "Fitted curve: age"},
        ),
        (
            {"features": ["age"], "kernel": "rbf", "regularizer": "l2"},
            {"Survival by risk group", "Fitted curve: age"},
        ),
        (
            {"loss": "ordinal", "outputs": {"target": "year"}, "uncertainty": "standard_errors"},
            {"Confusion matrix", "Calibration", "Coefficients and their intervals"},
        ),
        (
            {"loss": "pairwise", "outputs": {"target": "er", "group": "year"}, "regularizer": "l2"},
            {"Lift", "Fitted curve: age"},
        ),
        ({"loss": "pairwise", "outputs": {"target": "death"}}, {"Lift", "ROC curve"}),
        ({"loss": "hinge", "outputs": {"target": "death"}}, {"Lift", "ROC curve"}),
    ],
    ids=["strata", "kernel", "ordinal", "ranking", "auc", "hinge"],
)
def test_each_model_has_its_charts(charted, keys, titles):
    _, charts = charted(ROTTERDAM | {"features": CURVED} | keys, frame_of("rotterdam.csv")[::15])
    assert titles <= set(charts)


def test_the_page_of_a_cox_model_is_drawn(tmp_path):
    model = cl.solve(ROTTERDAM, frame_of("rotterdam.csv"), report=tmp_path / "report.html")
    parsed = Parsed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert parsed.tags.count("svg") >= 2
    assert parsed.figures_of("age")[4] == pytest.approx(np.exp(model.coef[0]), rel=1e-3)
