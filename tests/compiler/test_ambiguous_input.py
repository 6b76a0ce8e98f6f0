"""Input that is legal but easily gives something other than what was meant."""

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from tests.conftest import SPECS, run_cli
from tests.support.cases import data_for, fit


@pytest.mark.parametrize("solver", ["auto", "clarabel", "highs"])
@pytest.mark.parametrize("loss", ["absolute", cl.Quantile(0.8), cl.Huber(0.5)], ids=str)
def test_a_gross_outlier_in_the_target_does_not_move_a_robust_fit(loss, solver):
    X, y = data_for("absolute", n=101)
    y[3] = 100
    expected = fit({"loss": loss}, X, y).coef
    y[3] = 999999999
    assert fit({"loss": loss}, X, y, solver=solver).coef == pytest.approx(expected, abs=1e-5)


def test_a_high_power_is_solved_to_the_end():
    frame = pd.read_csv(SPECS / "data" / "stackloss.csv")
    spec = {"loss": cl.Power(30), "outputs": {"target": "stack_loss"}}
    largest = np.abs(fit(spec, frame).predict(frame) - frame.stack_loss).max()
    least = fit({**spec, "loss": "minimax"}, frame).result.objective
    assert least <= largest <= least * len(frame) ** (1 / 30)


def test_names_passed_in_the_call_stay_with_the_model(tmp_path):
    X, y = data_for("squared")
    frame = pd.DataFrame({"x": X[:, 0], "shift": X[:, 1], "y": y})
    frame.to_csv(tmp_path / "test.csv", index=False)
    spec = {"loss": "squared", "data": {"test": tmp_path / "test.csv"}}
    model = fit(spec, frame, "y", offset="shift")
    assert model.result.metrics["test"] == pytest.approx(
        model.result.metrics["train"] | {"aic": None}
    )
    assert model.predict(frame) == pytest.approx(X[:, 0] * model.coef + X[:, 1] + model.intercept)


def test_a_target_taken_from_the_frame_is_not_also_a_feature():
    X, y = data_for("squared")
    frame = pd.DataFrame({"x": X[:, 0], "y": y})
    with pytest.warns(cl.ConvexLearnWarning, match="has the name of y"):
        assert cl.solve({"loss": "squared"}, frame, frame["y"]).feature_names == ["x"]


@pytest.mark.parametrize(
    "keys",
    [
        {"regularizer": cl.TotalVariation(1e-3)},
        {"regularizer": cl.Linf(1e-3)},
        {"constraints": cl.NormBall("l2", 1e3)},
    ],
    ids=["total_variation", "linf", "ball"],
)
def test_a_slack_penalty_does_not_hide_an_unidentified_column(keys):
    X, _ = data_for("squared", p=3)
    y, X[:, 1] = X[:, 2] * 5 + X[:, 0], 1.0
    with pytest.warns(cl.ConvexLearnWarning, match="'x1'.* not identified"):
        cl.solve({"loss": "squared", **keys}, X, y)


def test_med_says_when_it_has_nothing_to_learn():
    with pytest.warns(cl.ConvexLearnWarning, match="Raise `c`"):
        cl.solve({"loss": "med", "regularizer": "l2"}, *data_for("hinge"))


def test_predict_warns_of_the_empty_lines_that_it_skips(tmp_path, write):
    cl.solve(SPECS / "engel.yaml").save(tmp_path / "model.zip")
    done = run_cli("predict", tmp_path / "model.zip", write("new.csv", "income,a\n1,\n2,\n\n3,\n"))
    assert len(done.stdout.splitlines()) == 4
    assert "line 5 (row 3) follows an empty row" in done.stderr


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: cl.Hinge() + cl.Bounds(0), "constraints="),
        (lambda: cl.L2(1e-320), "between 1e-100"),
        (lambda: cl.L2(features=[]), "cannot be empty"),
        (lambda: cl.solve({"loss": "squared", "data": {"train": "~nobody_here/x"}}), "nobody_here"),
        (lambda: cl.solve({"loss": "poisson"}, [[1], [2]], ["a", "b"]), "needs numbers"),
    ],
)
def test_slips_get_a_message(attempt, message):
    with pytest.raises(cl.ConvexLearnError, match=message):
        attempt()


def test_empty_sections_mean_their_defaults():
    assert cl.Spec.from_yaml("loss: huber\nsolve:\noutputs:\n").solve == cl.Solve()


@pytest.mark.parametrize("unit", [" mm", "kg", " °C", " m/s"])
def test_numbers_with_a_unit_are_not_quietly_a_category(unit):
    y = np.arange(60.0)
    spec = {"loss": "squared", "regularizer": "l2"}
    many = {"size": [f"{row % 20 + 0.5}{unit}" for row in range(60)]}
    few = {"size": [f"{row % 3}{unit}" for row in range(60)]}
    (warning,) = cl.solve(spec, many, y).result.warnings
    assert "column 'size' has numbers with a unit" in warning
    assert cl.solve(spec, few, y).result.warnings == []
    assert cl.solve(spec | {"features": {"categorical": True}}, many, y).result.warnings == []
