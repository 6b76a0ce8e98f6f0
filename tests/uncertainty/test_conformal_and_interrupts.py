"""Conformal sets of whole outputs, Ctrl-C, and the estimators."""

import csv
import io
import pickle
import signal
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import convexlearn as cl
from convexlearn import pipeline
from convexlearn.uncertainty.estimation import bootstrap
from tests.support.uncertainty_cases import FIXTURES, frame, spec_of

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")


@pytest.mark.parametrize(("level", "radius", "covered"), [(0.3, 0, 53 / 80), (0.9, 0.5, 1)])
def test_a_parse_gets_a_radius(level, radius, covered, run, tmp_path):
    """The likelier of two trees is predicted. They share one phrase of two."""
    data, spec, out = tmp_path / "t.tree", tmp_path / "s.yaml", tmp_path / "m"
    data.write_text("".join(f"(S ({'BAA'[j % 3]} (N x) (N y)) (N z))\n" for j in range(80)))
    spec.write_text(
        "{data: {train: t.tree}, features: [word], outputs: {type: parse, target: tree}, "
        "loss: structured_hinge, regularizer: l2, "
        f"uncertainty: {{type: conformal, level: {level}}}}}"
    )
    status, printed, said = run("solve", spec, "--out", out, "--report", tmp_path / "r.html")
    assert status == 0 and "one less the F1" in printed, said
    assert run("verify", out, spec)[0] == 0
    assert cl.evaluate(cl.load(out), data).metrics["coverage"] == pytest.approx(covered)
    for model, expected in ((out, radius), (FIXTURES / "parse.zip", 0.5)):
        lines = csv.DictReader(io.StringIO(run("predict", model, data)[1]))
        assert {float(line["radius"]) for line in lines} == {expected}


def test_the_radius_of_a_structure_is_an_order_statistic_of_its_cost():
    fitted = set()

    def oracle(x, w, true):
        if true is not None:
            fitted.add(x[0, 0])
        return int(np.argmax(x @ w + (0 if true is None else abs(x[:, 0] - x[true[0], 0]))))

    random, pick = np.random.default_rng(0), lambda x, j: (j, float(x[j, 0]))
    own = cl.Structure(
        feature_map=lambda x, y: x[y[0]],
        oracle=lambda x, w, true: pick(x, oracle(x, w, true)),
        cost=lambda true, y: abs(true[1] - y[1]),
    )
    X = list(random.normal(size=(60, 4, 2)))
    y = [pick(x, int(np.argmax(x[:, 1] + 2 * random.normal(size=4)))) for x in X]
    spec = cl.Spec(outputs=own, objective=cl.StructuredHinge() + cl.L2(), uncertainty="conformal")
    model = cl.solve(spec, X, y)
    costs = np.array([abs(a[1] - b[1]) for a, b in zip(y, model.predict(X), strict=True)])
    apart = np.sort(costs[[x[0, 0] not in fitted for x in X]])
    assert len(apart) == 15 and model.result.uncertainty.radius == apart[14] > 0
    assert cl.evaluate(model, X, y).metrics["coverage"] == pytest.approx(
        np.mean(costs <= apart[14])
    )
    with pytest.raises(cl.SpecError, match="radius"):
        model.predict_set(X)


def test_bars_in_names_are_told_from_those_in_a_set(run, tmp_path):
    data = {"a": [0, 0, 0], "b": [0, 0, 0], "y": ["p\\", "p|q", "q"]}
    cl.solve(spec_of("predictive", "softmax"), data).save(tmp_path / "m")
    (tmp_path / "row.csv").write_text("a,b\n0,0\n")
    (line,) = csv.DictReader(io.StringIO(run("predict", tmp_path / "m", tmp_path / "row.csv")[1]))
    assert line["set"] == r"p\\|p\|q|q"


def test_remedies_lead_somewhere():
    spec = spec_of("standard_errors", features=["a", "copy"], regularizer=None)
    with pytest.raises(cl.SpecError, match="`l2` on them and use `laplace`"):
        cl.solve(spec, frame() | {"copy": frame()["a"]})
    # Least squares would end in its one step, whatever the limit.
    counts = spec_of("laplace", loss="poisson", outputs={"target": "count"})
    model = cl.solve(counts | {"solve": {"time_limit": 1e-9}}, frame())
    for method in (model.predict_std, model.predict_interval):
        with pytest.raises(cl.SpecError, match="cut short before `laplace`"):
            method(frame())


def test_ctrl_c_after_a_long_fit_keeps_the_resamples_so_far(monkeypatch):
    add, solve = bootstrap._Refits.add, pipeline.model_state_of

    def interrupting(self, factors):
        add(self, factors)
        if len(self.coefficients) == 12:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(bootstrap._Refits, "add", interrupting)
    monkeypatch.setattr(pipeline, "model_state_of", lambda *given: time.sleep(0.3) or solve(*given))
    try:
        result = cl.solve(spec_of("bootstrap"), frame()).result
    except KeyboardInterrupt:
        pytest.fail("the fit was lost")
    assert (result.status, result.uncertainty.resamples) == ("limit", 12)
    assert "Interrupted" in result.warnings[-1]


@pytest.mark.parametrize("method", ["gaussian_process", "laplace", "conformal"])
def test_estimators_are_cloned_fitted_and_pickled(method):
    data, spec = frame(), {"loss": "squared", "regularizer": "l2", "uncertainty": method}
    X, y = np.column_stack([data["a"], data["b"]]), data["y"]
    estimator = clone(cl.ConvexRegressor(spec)).set_params(spec__uncertainty__level=0.5).fit(X, y)
    again, model = pickle.loads(pickle.dumps(estimator)), cl.solve(spec, X, y)
    assert_allclose(again.predict(X), model.predict(X))
    assert_allclose(again.model_.predict_interval(X), model.predict_interval(X, level=0.5))
