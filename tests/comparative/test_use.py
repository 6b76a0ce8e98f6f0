"""Reading the targets, refusals, files, commands and tuning, for the losses that compare rows."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

import convexlearn as cl
from tests.comparative.definitions import CASES, SURVIVAL, loss_at, sample, spec_of

TABLE = sample(n=80)[1]
COX = cl.solve(spec_of("cox"), TABLE).coef


@pytest.mark.parametrize(
    ("words", "keys"),
    [
        ([False, True], {}),
        (["no", "Yes"], {}),
        ([1, 2], {"positive": 2}),
        (["lost", "dead"], {"positive": "dead"}),
    ],
)
def test_events_as_people_write_them(words, keys):
    table = TABLE | {"event": np.array(words)[TABLE["event"]]}
    assert cl.solve(spec_of("cox", outputs=SURVIVAL | keys), table).coef == pytest.approx(COX)


def test_survival_targets_passed_apart():
    X = sample(n=80)[0]
    frame = pd.DataFrame(TABLE)
    records = np.rec.fromarrays([TABLE["event"] == 1, TABLE["time"]], names="status,days")
    for y in (frame[["time", "event"]], frame[["event", "time"]], records):
        model = cl.solve({"loss": "cox"}, X, y)
        assert model.coef == pytest.approx(COX)
        metrics = cl.evaluate(model, X, y).metrics
        assert metrics["log_likelihood"] == pytest.approx(-model.result.objective)


def test_columns_with_a_role_are_no_features():
    table = {key: TABLE[key] for key in ("x0", "time", "event", "start", "group")}
    outputs = SURVIVAL | {"start": "start", "strata": "group"}
    assert cl.solve({"loss": "cox", "outputs": outputs}, table).feature_names == ["x0"]


def test_an_ordered_category_has_its_frames_order():
    names = ["poor", "fair", "good", "best"]
    frame = pd.DataFrame(TABLE)
    frame["level"] = pd.Categorical.from_codes(TABLE["level"], names, ordered=True)
    model = cl.solve(spec_of("ordinal"), frame)
    assert model.classes == names
    assert model.coef == pytest.approx(cl.solve(spec_of("ordinal"), TABLE).coef)


def test_two_levels_are_logistic_regression():
    table = TABLE | {"level": TABLE["level"] > 1}
    ordinal = cl.solve(spec_of("ordinal"), table)
    logistic = cl.solve(spec_of("ordinal", loss="logistic"), table)
    assert ordinal.coef == pytest.approx(logistic.coef, abs=1e-7)
    assert ordinal.thresholds == pytest.approx([-logistic.intercept], abs=1e-7)


def test_ranking_two_classes_reports_the_auc():
    X = sample(n=80)[0]
    y = np.where(TABLE["level"] > 1, "good", "poor")
    model = cl.solve({"loss": "pairwise", "outputs": {"positive": "good"}}, X, y)
    auc = roc_auc_score(y == "good", np.round(model.predict(X), 12))
    assert model.result.metrics["train"]["auc"] == pytest.approx(auc) and auc > 0.6


def test_groups_passed_apart():
    X = sample(n=80)[0]
    apart = cl.solve({"loss": "pairwise"}, X, TABLE["level"], groups=TABLE["group"])
    named = cl.solve(spec_of("hinge", outputs={"target": "level", "group": "group"}), TABLE)
    assert apart.result.objective == pytest.approx(named.result.objective, rel=1e-6)


@pytest.mark.parametrize(
    ("spec", "changes", "message"),
    [
        (spec_of("cox"), {"event": TABLE["event"] + 1}, "row .*'event': 2 is neither.*positive"),
        (spec_of("cox"), {"event": 0 * TABLE["event"]}, "no row has an event"),
        (spec_of("late entry in strata"), {"start": TABLE["time"]}, "not before the time"),
        (spec_of("cox", outputs={"target": "time"}), {}, "outputs.event: Name the column"),
        (spec_of("cox", intercept=True), {}, "has no intercept"),
        (spec_of("cox", loss="squared"), {}, "cannot fit survival outputs. Use `cox`"),
        (spec_of("cox", outputs=SURVIVAL | {"group": "group"}), {}, "takes no `group`"),
        (spec_of("ordinal"), {"level": np.array(list("bdca"))[TABLE["level"]]}, "have no order"),
        (
            spec_of("ordinal", outputs={"target": "level", "levels": [0, 1, 2]}),
            {},
            "3 is not among",
        ),
        (spec_of("ordinal"), {"level": 0 * TABLE["level"]}, "every other row has the level 0"),
        (spec_of("squared hinge"), {"level": TABLE["group"]}, "nothing to rank"),
    ],
)
def test_refusals(spec, changes, message):
    with pytest.raises((cl.SpecError, cl.DataError), match=message):
        cl.solve(spec, TABLE | changes)


@pytest.mark.parametrize(
    ("case", "column", "cause"),
    [
        ("cox", 1 - TABLE["event"], "partial likelihood is monotone"),
        ("late entry in strata", -TABLE["time"], "partial likelihood is monotone"),
        ("ordinal", TABLE["level"] == 3, "levels are separable"),
    ],
)
def test_monotone_likelihood_is_unbounded_and_names_its_column(case, column, cause):
    table = TABLE | {"x2": 1.0 * column}
    with pytest.raises(cl.UnboundedError, match=f"{cause}.* by 'x2', so"):
        cl.solve(spec_of(case), table)
    for cure in (
        {"regularizer": "l2"},
        {"constraints": {"type": "bounds", "lower": -3, "upper": 3}},
    ):
        assert cl.solve(spec_of(case, **cure), table).result.status == "optimal"


@pytest.mark.parametrize("case", ["late entry in strata", "hinge in groups", "squared hinge"])
def test_a_column_that_is_constant_within_groups_is_not_identified(case):
    with pytest.warns(cl.ConvexLearnWarning, match="x3"):
        model = cl.solve(spec_of(case), TABLE | {"x3": 0.1 + TABLE["group"] / 7})
    without = cl.solve(spec_of(case, 3), TABLE)
    assert model.result.status == "optimal"
    assert model.result.objective == pytest.approx(without.result.objective, rel=1e-6)


def test_a_column_far_from_zero_changes_no_curve():
    far = TABLE | {"x0": TABLE["x0"] + 1e6}
    curves = cl.solve(spec_of("cox"), far).predict(far, times=[1, 4])
    assert curves == pytest.approx(cl.solve(spec_of("cox"), TABLE).predict(TABLE, times=[1, 4]))


@pytest.mark.parametrize("kernel", [{}, {"kernel": "rbf"}], ids=["linear", "kernel"])
@pytest.mark.parametrize("case", ["late entry in strata", "weighted ordinal", "hinge in groups"])
def test_every_command(case, kernel, run, tmp_path):
    pd.DataFrame(TABLE).to_csv(data := tmp_path / "rows.csv", index=False)
    spec = spec_of(case, regularizer="l2", **kernel)
    spec["data"] = spec["data"] | {"train": "rows.csv", "holdout": 0.3}
    (path := tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
    saved = tmp_path / "model.zip"
    status, printed, _ = run("solve", path, "--out", saved, "--json")
    assert status == 0 and json.loads(printed)["metrics"]["test"]["concordance"] > 0.5
    for command in (["verify", saved, path], ["explain", path], ["evaluate", saved, data]):
        assert run(*command)[0] == 0
    is_cox = spec["loss"]["type"] == "cox"
    options = ["--times", "2,5.5"] * is_cox
    assert run("predict", saved, data, "--out", tmp_path / "out.csv", *options)[0] == 0
    written = pd.read_csv(tmp_path / "out.csv")
    model = cl.solve(path)
    assert written["prediction"].to_numpy() == pytest.approx(model.predict(data))
    if is_cox:
        assert written["survival_5.5"].to_numpy() == pytest.approx(
            model.predict(data, times=5.5)[:, 0]
        )
    elif model.classes:
        assert written["p_2"].to_numpy() == pytest.approx(model.predict_proba(data)[:, 2])


def test_curves_are_refused_for_an_unseen_stratum_and_for_other_models():
    model = cl.solve(spec_of("late entry in strata"), TABLE)
    with pytest.raises(cl.DataError, match="no baseline hazard"):
        model.predict(TABLE | {"group": TABLE["group"] + 1}, times=[1])
    with pytest.raises(cl.DataError, match="times must be numbers"):
        model.predict(TABLE, times="soon")
    with pytest.raises(cl.SpecError, match="no survival curves"):
        cl.solve(spec_of("ordinal"), TABLE).predict(TABLE, times=[1])


@pytest.mark.parametrize("case", ["cox", "ordinal", "squared hinge"])
def test_tuning_keeps_the_features_that_matter(case):
    table = sample(7, n=150, p=30)[1]
    spec = spec_of(case, 30, regularizer={"type": "l1", "strength": "auto"}, tune={"folds": 3})
    model = cl.solve(spec, table)
    assert model.result.status == "optimal"
    assert model.coef[0] > 0 > model.coef[1] and np.count_nonzero(model.coef) < 28
    penalty = model.spec.regularizer[0].strength * np.abs(model.coef).sum()
    loss = loss_at(CASES[case], model.decision_function(table), table)
    assert model.result.objective == pytest.approx(loss + penalty, rel=1e-7)


def test_ranking_takes_memory_in_proportion_to_the_rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 3))
    y = X[:, 0] + random.normal(size=6000)
    cl.solve({"loss": "pairwise"}, X[:200], y[:200])
    tracemalloc.start()
    try:
        result = cl.solve({"loss": "pairwise"}, X, y).result
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # One byte for each pair would be 18 MB.
    assert result.status == "optimal" and peak < 10e6
