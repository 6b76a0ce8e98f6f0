"""Many outputs as users meet them: specs, files, predictions and mistakes."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from tests.conftest import FIXTURES, run_cli
from tests.support.cases import fit

KINDS = {
    "classes": ({"loss": "softmax"}, {"target": "kind"}),
    "shares": ({"loss": "softmax"}, {"target": ["s", "t"]}),
    "targets": ({"loss": "huber"}, {"target": ["a", "b"]}),
    "quantiles": ({"loss": {"type": "quantile", "tau": [0.25, 0.75]}}, {"target": "a"}),
    "labels": ({"loss": "logistic"}, {"target": ["on", "off"]}),
    "tasks": ({"loss": "squared"}, {"target": "a", "task": "kind"}),
    "matrix": (
        {"loss": "squared", "features": None},
        {"target": "a", "row": "r", "column": "kind"},
    ),
}
COLUMNS = {
    "classes": "prediction score score_=SUM(A1) score_cat score_dog p_=SUM(A1) p_cat p_dog",
    "shares": "s t score_s score_t p_s p_t",
    "targets": "a b score_a score_b",
    "quantiles": "a_q0.25 a_q0.75 score_a_q0.25 score_a_q0.75",
    "labels": "on off score_on score_off p_on p_off",
    "tasks": "prediction score",
    "matrix": "prediction score",
}


def rows():
    i = np.arange(48)
    x, z = np.sin(1.7 * i), np.cos(0.9 * i)
    kind, share = np.array(["cat", "dog", "=SUM(A1)"])[i % 3], (1 + x * z) / 2
    columns = {"x": x, "z": z, "a": x + i % 3, "b": np.where(i % 5, z - x**2, np.nan), "r": i // 4}
    labels = {"on": x + z > 0.2, "off": np.sin(i) > x, "s": share, "t": 1 - share}
    return pd.DataFrame({**columns, **labels, "kind": kind})


def spec_for(kind, **keys):
    own, outputs = KINDS[kind]
    regularizer = {"type": "trace", "strength": 0.3}
    return {"features": ["x", "z"], **own, "outputs": outputs, "regularizer": regularizer, **keys}


@pytest.mark.parametrize("kind", KINDS)
def test_solve_predict_and_verify_from_the_shell(kind, tmp_path, write):
    rows().to_csv(data := tmp_path / "rows.csv", index=False)
    spec = write(
        "spec.yaml", json.dumps(spec_for(kind, data={"train": "rows.csv", "holdout": 0.2}))
    )
    result = json.loads(run_cli("solve", spec, "--json", "--out", tmp_path / "m").stdout)
    model = cl.load(tmp_path / "m")
    assert (result["status"], result["program"], result["rank"]) == ("optimal", "SDP", model.rank)
    assert result["outputs"] == model.outputs
    assert list(result["coefficients"].values()) == model.coef.tolist()
    assert None not in result["metrics"]["test"].values()
    assert cl.compile(spec).verify(model).status == "optimal"
    assert "semidefinite cones" in str(cl.compile(spec).explain())
    assert cl.Spec.from_yaml(model.spec.to_yaml()) == model.spec

    written = pd.read_csv(io.StringIO(run_cli("predict", tmp_path / "m", data).stdout))
    assert list(written) == COLUMNS[kind].split()
    expected = model.predict(rows()).reshape(48, -1)
    if kind == "classes":
        assert list(written.prediction) == [c.replace("=", "'=") for c in expected[:, 0]]
    else:
        assert written.iloc[:, : expected.shape[1]].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("kind", [*KINDS, "factors"])
def test_format_1_models_with_many_outputs_still_open(kind):
    """These files were written by the first release. Never write them again."""
    model = cl.load(FIXTURES / "format_1_outputs" / f"{kind}.zip")
    expected = json.loads((FIXTURES / "format_1_outputs" / "scores.json").read_text("utf-8"))[kind]
    assert model.decision_function(rows()[:3]) == pytest.approx(np.array(expected))
    assert cl.compile(model.spec, rows()).verify(model).status == "optimal"


def test_a_row_with_no_target_is_left_out_with_a_warning():
    spec = {
        "loss": "squared",
        "features": {"columns": "x", "standardize": True},
        "regularizer": "l2",
    }
    with pytest.warns(cl.ConvexLearnWarning, match=r"row 0, column 'b'.*10 such row"):
        model = cl.solve(spec, rows(), "b")
    assert model.coef == pytest.approx(fit(spec, rows().dropna(), "b").coef)


def test_quantiles_of_several_targets():
    loss = {"type": "quantile", "tau": [0.3, 0.6], "noncrossing": True}
    both = fit(spec_for("targets", loss=loss, regularizer="l2"), rows())
    assert both.outputs == ["a_q0.3", "a_q0.6", "b_q0.3", "b_q0.6"]
    alone = fit(spec_for("quantiles", loss=loss, regularizer="l2"), rows())
    assert both.coef[:, :2] == pytest.approx(alone.coef, abs=1e-4)


def test_a_new_task_gets_the_mean_and_a_new_row_the_intercept():
    new = rows()[:2].assign(kind="bird", r=99)
    tasks, matrix = (fit(spec_for(kind), rows()) for kind in ("tasks", "matrix"))
    with pytest.warns(cl.ConvexLearnWarning, match="'bird'.*mean of all tasks"):
        predicted = tasks.predict(new)
    assert predicted == pytest.approx((new[["x", "z"]] @ tasks.coef + tasks.intercept).mean(axis=1))
    with pytest.warns(cl.ConvexLearnWarning, match="intercept alone"):
        assert list(matrix.predict(new)) == [matrix.intercept] * 2


def hinge(costs):
    return {"loss": {"type": "multiclass_hinge", "costs": costs}}


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("classes", {"loss": "hinge"}, "3 classes.*`softmax` or `multiclass_hinge`"),
        ("classes", {"outputs": {"target": "a"}}, "too many for classes"),
        ("classes", {"data": {"offset": "a"}}, "would change nothing"),
        (
            "classes",
            {"outputs": {"target": "kind", "class_weight": {"dgo": 2}}},
            "Did you mean 'dog'",
        ),
        ("classes", {"outputs": {"target": "kind", "class_weight": "auto"}}, "Write `balanced`"),
        ("classes", hinge([[0, 1], [1, 0]]), "3 lists of 3"),
        ("classes", hinge({"cat": {"cat": 1}}), "getting 'cat' right"),
        ("classes", hinge({"cat": {"cow": 1}}), "'cow', which is not a class"),
        ("classes", hinge({"cat": {"dog": -1}}), r"costs\.cat\.dog"),
        ("classes", {"regularizer": {"type": "schatten", "p": 0.5}}, "not convex.*`trace`"),
        ("shares", {"outputs": {"target": ["s", "on"]}}, "shares add up to"),
        ("shares", {"loss": "multiclass_hinge"}, "one column of classes"),
        ("targets", {"outputs": {"target": ["a", "a"]}}, "listed twice"),
        ("targets", {"outputs": {"target": ["a", "x"]}}, "is the target"),
        (
            "targets",
            {"outputs": {"target": ["a", "b"], "class_weight": "balanced"}},
            "needs classes",
        ),
        ("labels", {"outputs": {"target": ["on", "kind"]}}, "row 0, column 'kind'"),
        ("quantiles", {"loss": {"type": "quantile", "tau": [0.5, 1.5]}}, r"tau\[1\]"),
        ("tasks", {"loss": "softmax"}, "one output here"),
        ("tasks", {"outputs": {"target": "a", "task": "a"}}, "another role"),
        ("matrix", {"outputs": {"target": "a", "type": "matrix"}}, "Name the two columns"),
        ("matrix", {"features": ["x"]}, "only rows and columns"),
        ("matrix", {"regularizer": "l1", "solve": {"solver": "low_rank"}}, "plain `trace`"),
        ("classes", {"solve": {"solver": "ecos"}}, "no semidefinite cones.*clarabel"),
    ],
)
def test_mistakes_are_explained(kind, keys, message):
    with pytest.raises(cl.ConvexLearnError, match=message):
        cl.solve(spec_for(kind, **keys), rows())
