"""A report's figures are those that other libraries compute, and its file harms no other."""

import json
import shutil

import numpy as np
import pytest
import yaml
from sklearn import linear_model, metrics

import convexlearn as cl
from convexlearn.html.markup import tag
from convexlearn.progress import Progress
from convexlearn.report import page
from convexlearn.report.history import History
from convexlearn.tuning import path_chart as path
from tests.conftest import SPECS
from tests.support.report_cases import NAMES, Parsed, awkward


@pytest.fixture
def reported(tmp_path, monkeypatch):
    """The model, its charts by title, and its page with none of them drawn, which is quicker."""

    def reported(spec, *data, traced=False, **more):
        charts = {}

        def keep(chart, _):
            charts[chart.title] = chart
            return tag("figure", chart.caption)

        monkeypatch.setattr(page, "drawn", keep)
        monkeypatch.setattr(path, "SPARE_SECONDS", 1e3 if traced else -1e3)
        model = cl.solve(spec, *data, report=tmp_path / "r.html", **more)
        return model, charts, Parsed((tmp_path / "r.html").read_text(encoding="utf-8"))

    return reported


def series(chart, kind):
    return [each for each in chart.series if each.kind == kind]


def made(n, p, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p))
    return X, X[:, :3] @ [3.0, -2.0, 1.0] + random.normal(size=n), random


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("engel_quantiles", ["Coverage", "Fitted curve: income"]),
        ("xor", ["Decision boundary", "ROC curve"]),
        ("tecator_trace", ["Singular values", "Residuals: fat"]),
        ("tecator_fused", ["Coefficients in order"]),
        ("diabetes_additive", ["Fitted curve: bmi"]),
        ("breast_cancer_boosting", ["Calibration", "Scores by class"]),
        ("ratings_completion", ["Singular values", "Residuals"]),
        ("exam_schools", ["Coefficients by task"]),
        ("tagging", ["Transitions", "Confusion matrix"]),
        ("labels_pairwise", ["Outcomes by label", "ROC curve"]),
        ("mutag_graphs", ["Confusion matrix"]),
    ],
)
def test_each_kind_of_model_gets_its_plots(reported, name, titles):
    model, charts, shown = reported(SPECS / f"{name}.yaml")
    assert set(titles) <= set(charts)
    assert shown.figures_of("Objective") == pytest.approx([model.result.objective], rel=1e-9)
    assert ("No rows were held out" in shown.text) == ("test" not in model.result.metrics)
    assert cl.compile(SPECS / f"{name}.yaml").explain().notation.split(", ")[0] in shown.text


def test_roc_and_confusion_are_for_the_test_file_and_its_weights(reported, tmp_path):
    X, z, random = made(300, 3)
    X, w = X.round(), random.integers(1, 4, 300)
    y = np.where(z + 2 * random.normal(size=300) > 0, "a", "b")
    for name, rows in (("train", slice(200)), ("test", slice(200, None))):
        lines = [",".join(map(str, r)) for r in zip(*X[rows].T, y[rows], w[rows], strict=True)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["p,q,r,y,w", *lines]))
    data = {name: str(tmp_path / f"{name}.csv") for name in ("train", "test")} | {"weight": "w"}
    spec = {"data": data, "outputs": {"target": "y", "positive": "a"}, "loss": "logistic"}
    model, charts, _ = reported(spec)
    z, y, w = X[200:] @ model.coef + model.intercept, y[200:], w[200:]
    false, true, _ = metrics.roc_curve(y == "a", z, sample_weight=w, drop_intermediate=False)
    (line,) = series(charts["ROC curve"], "line")
    assert np.allclose([line.x, line.y], [false, true])
    assert line.label == f"a (AUC {metrics.roc_auc_score(y == 'a', z, sample_weight=w):.3f})"
    found = charts["Confusion matrix"]
    counts = metrics.confusion_matrix(
        y, np.where(z > 0, "a", "b"), labels=found.rows, sample_weight=w
    )
    assert np.array_equal(found.values, counts)
    assert found.caption.startswith("100 held-out rows. They count by their weights.")


def test_rare_classes_are_pooled(reported):
    random = np.random.default_rng(0)
    y = np.append(np.repeat(np.arange(29), 8), np.repeat(np.arange(29, 45), 3))
    X = random.normal(size=(45, 6))[y] + 0.5 * random.normal(size=(len(y), 6))
    model, charts, _ = reported({"loss": "softmax", "regularizer": "l2"}, X, y)
    pooled = metrics.confusion_matrix(y.clip(max=29), model.predict(X).clip(max=29))
    assert np.array_equal(charts["Confusion matrix"].values, pooled)
    assert charts["Confusion matrix"].rows[-2:] == ["28", "(others)"]


def test_transitions_and_decoded_labels(reported):
    model, charts, _ = reported(SPECS / "tagging_trees.yaml")
    counts = charts["Confusion matrix"].values
    assert np.trace(counts) / counts.sum() == pytest.approx(
        model.result.metrics["test"]["accuracy"]
    )
    assert np.array_equal(charts["Transitions"].values, *model.structure_weights.values())


def test_the_path_is_scikit_learns(reported):
    X, y, _ = made(80, 6)
    spec = {"loss": {"type": "squared", "reduction": "mean"}}
    spec["regularizer"] = {"type": "l1", "strength": 0.2}
    model, charts, shown = reported(spec, X, y, traced=True)
    lines = series(charts["Coefficient path"], "line")
    strengths = lines[0].x
    _, coefs, _ = linear_model.lasso_path(X - X.mean(0), y - y.mean(), alphas=strengths, tol=1e-10)
    assert len(strengths) == 26 and 0.2 in strengths and lines[0].label == "x0"
    for line in lines:
        assert line.y == pytest.approx(coefs[int(line.label[1:])], abs=5e-3)
    assert shown.figures_of("x1") == pytest.approx([model.coef[1]], rel=1e-3)
    assert np.array_equal(model.coef, cl.solve(spec, X, y).coef)
    _, charts, shown = reported(spec, X, y)
    assert "Coefficient path" not in charts and "could not be traced quickly" in shown.text


def test_curves_and_residuals_are_a_polynomial_fit(reported):
    x, _, random = made(60, 3)
    y = (x := x[:, 0]) ** 3 - x + random.normal(size=60)
    cubic = {"standardize": True, "expand": {"type": "polynomial", "degree": 3}}
    _, charts, _ = reported({"loss": "squared", "features": cubic}, {"dose": x}, y)
    fitted = np.polynomial.Polynomial.fit(x, y, 3)
    (line,), (dots,) = (
        series(charts["Fitted curve: dose"], "line"),
        series(charts["Residuals"], "dots"),
    )
    assert line.y == pytest.approx(fitted(line.x), abs=1e-6)
    assert dots.y == pytest.approx(y - fitted(x), abs=1e-6)
    assert charts["Residuals"].caption.startswith("60 training rows.")


def test_boosting_is_plotted_on_its_training_rows(reported):
    X, y, _ = made(60, 3)
    spec = {"loss": "squared", "regularizer": "l1", "features": {"expand": "stumps"}}
    model, charts, _ = reported(spec, X[:, :1], y)
    assert series(charts["Residuals"], "dots")[0].y == pytest.approx(y - model.predict(X[:, :1]))


def test_curves_cope_with_dates_and_missing_values(reported):
    days = [None, *(str(np.datetime64("2020-01-01") + 9 * j) for j in range(40))]
    data = {"day": days, "kind": ["a", "a", None, "b"] * 10 + ["a"], "empty": [np.nan] * 41}
    features = [{"columns": ["day"], "expand": "spline"}, {"columns": ["kind", "empty"]}]
    spec = {"loss": "squared", "features": features, "data": {"missing": "indicator"}}
    model, charts, _ = reported(spec, data, np.sin(np.arange(41) / 6))
    (line,), row = series(charts["Fitted curve: day"], "line"), {"kind": ["a"], "empty": [np.nan]}
    assert charts["Fitted curve: day"].x_scale == "dates" and line.x[0] == 18262
    assert line.y[0] == pytest.approx(model.predict(row | {"day": ["2020-01-01"]})[0])


def test_duals_are_shown(reported):
    X, y, _ = made(60, 5)
    bound = {"type": "bounds", "upper": 1, "features": ["x0"]}
    spec = {"loss": "absolute", "regularizer": {"type": "l1", "strength": 15}, "constraints": bound}
    model, _, shown = reported(spec, X, y)
    looser = cl.solve(spec | {"constraints": bound | {"upper": 1.001}}, X, y)
    price = next(row[-1] for row in shown.rows if row[1:2] == ["yes"] and "upper" in row[0])
    slope = (looser.result.objective - model.result.objective) / 0.001
    assert float(price.replace("−", "-")) == pytest.approx(slope, rel=1e-2)
    waiting = [row[0] for row in shown.rows if row[1].endswith("%")]
    assert sorted(waiting) == [f"x{j}" for j in np.flatnonzero(model.coef == 0)] != []
    assert any(row[-1] == "pinned" for row in shown.rows)


def test_a_validation_curve_for_each_parameter(reported):
    X, y, _ = made(60, 5)
    net = {"type": "elastic_net", "strength": [0.1, 10, 300], "l1_ratio": [0.2, 0.9]}
    model, charts, shown = reported({"loss": "squared", "regularizer": net}, X, y)
    tuning, keys = model.result.tuning, ["regularizer[0].strength", "regularizer[0].l1_ratio"]
    for key, other in (keys, keys[::-1]):
        (line,) = series(charts[f"Validation curve: {key}"], "joined")
        along = [c for c in tuning.curve if c.parameters[other] == tuning.chosen[other]]
        assert dict(zip(line.x, line.y, strict=True)) == {c.parameters[key]: c.mean for c in along}
        assert shown.figures_of(key) == [tuning.chosen[key]]


def test_history_is_bounded_and_counts_on_across_solvers():
    heard = []
    history = History(heard.append)
    for solver, count in (("first", 5001), ("second", 12)):
        for j in range(count + 1):
            history(Progress(solver, j, 1 / j if j else None))
    kept = history.estimates
    assert len(heard) == 5015 and 200 <= len(kept) <= 401
    assert (kept[0], kept[-1]) == (Progress("first", 1, 1.0), Progress("second", 5013, 1 / 12))


def test_a_page_stays_small_and_quiet_on_many_rows(run, write, tmp_path):
    data = {"train": str(SPECS / "data/diamonds.csv.gz")}
    spec = write(
        "s.yaml", json.dumps({"data": data, "outputs": {"target": "price"}, "loss": "gamma"})
    )
    status, printed, _ = run("solve", spec, "--json", "--report", tmp_path / "r.html")
    shown = Parsed(text := (tmp_path / "r.html").read_text(encoding="utf-8"))
    assert status == 0 and len(text) < 250_000
    assert "A random 1,200 of the 53,940 training rows" in shown.text
    assert shown.figures_of("R²") == pytest.approx(
        [json.loads(printed)["metrics"]["train"]["r2"]], rel=1e-3
    )
    assert "solver's own estimate" in shown.text


def test_only_the_largest_of_many_coefficients_are_listed(reported):
    X, y, _ = made(50, 3000)
    model, _, shown = reported({"loss": "squared", "regularizer": "l2"}, X, y)
    names = set(model.feature_names)
    listed = [row[0] for row in shown.rows if row[0] in names]
    assert listed == [f"x{j}" for j in np.argsort(-np.abs(model.coef))[:30]]


def test_names_stay_text(reported):
    model, _, shown = reported(*awkward())
    assert not {"script", "img"} & set(shown.tags)
    assert all(name in shown.texts for name in NAMES)
    spec = yaml.safe_load(next(text for text in shown.texts if text.startswith("version:")))
    assert cl.Spec(**spec).to_dict() == model.spec.to_dict()


def test_a_fit_that_stops_early_says_so(run, tmp_path):
    limit = "--set", "solve.time_limit=1e-6"
    status, _, _ = run("solve", SPECS / "engel.yaml", *limit, "--report", tmp_path / "r.html")
    text = Parsed((tmp_path / "r.html").read_text(encoding="utf-8")).text
    assert status == 4 and "Stopped at the time limit" in text and "Proved optimal" not in text


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("s.html", "is an input"),
        ("link.html", "is an input"),
        ("sub/../model.html", "where the model goes"),
        ("old.zip", "other than a page"),
        ("sub", "is a folder"),
        ("absent/r.html", "does not exist"),
        ("x" * 300, "cannot be written"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_name_is_refused_before_any_work(run, write, tmp_path, name, cause):
    """The data are unreadable, so reading them first would give another error."""
    spec = write("s.html", "{data: {train: d.csv}, outputs: {target: y}, loss: squared}")
    (tmp_path / "link.html").symlink_to(write("d.csv", "nothing"))
    (tmp_path / "sub").mkdir()
    write("old.zip", "PK")
    before = {each: each.is_file() and each.read_bytes() for each in tmp_path.iterdir()}
    status, _, said = run(
        "solve", spec, "--out", tmp_path / "model.html", "--report", tmp_path / name
    )
    assert status == 2 and cause in said
    assert {each: each.is_file() and each.read_bytes() for each in tmp_path.iterdir()} == before


def test_python_refuses_its_own_data_and_what_is_no_name(tmp_path):
    data = shutil.copy(SPECS / "data/engel.csv", tmp_path / "engel.html")
    spec = {"outputs": {"target": "foodexp"}, "loss": "squared"}
    with pytest.raises(cl.ConvexLearnError, match="is an input"):
        cl.solve(spec, data, report=data)
    with pytest.raises(cl.ConvexLearnError, match="is an input"):
        cl.compile(spec, data).solve(report=data)
    with pytest.raises(cl.ConvexLearnError, match="is a file name"):
        cl.solve(spec, data, report=True)


def test_a_failed_write_costs_neither_the_model_nor_the_old_page(reported, write, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    old = write("r.html", "<p>old</p>")
    monkeypatch.setattr("os.fsync", full)
    with pytest.warns(cl.ConvexLearnWarning, match="No space left"):
        model, _, shown = reported(SPECS / "stackloss.yaml")
    assert model.result.status == "optimal" and shown.text == "old"
    assert list(old.parent.iterdir()) == [old]


def test_no_model_no_report(run, write, tmp_path):
    write("d.csv", "x,y\n0,0\n1,0\n2,1\n3,1\n")
    spec = write("s.yaml", "{data: {train: d.csv}, outputs: {target: y}, loss: logistic}")
    status, _, said = run("solve", spec, "--report", tmp_path / "r.html")
    assert status == 3 and "is not written" in said and not (tmp_path / "r.html").exists()
