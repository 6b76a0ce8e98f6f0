"""Relaxed clipping among the rest: files, commands, tuning, reports and refusals."""

import json
from dataclasses import replace

import numpy as np
import pytest

import convexlearn as cl
from tests.clipping_cases import planted, solved, spec_for
from tests.conftest import ROOT, SPECS
from tests.test_export import read_cbf

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
STACKLOSS, FIXTURES = SPECS / "stackloss_clipped.yaml", ROOT / "tests" / "fixtures" / "clipping"


def test_the_commands_find_the_four_known_outliers(run, tmp_path):
    path, page = tmp_path / "model.zip", tmp_path / "fit.html"
    status, printed, _ = run("solve", STACKLOSS, "--json", "--out", path, "--report", page)
    found = json.loads(printed)
    assert (status, found["program"], found["outliers"]["rows"]) == (0, "SDP", [0, 2, 3, 20])
    assert found["lower_bound"] < found["relaxation"]["bound"] < found["relaxation"]["rounded"]
    assert "semidefinite relaxation" in found["notes"][0]
    assert "4 of the 21 training rows are clipped" in page.read_text(encoding="utf-8")
    assert run("verify", path, STACKLOSS)[0] == 0
    assert run("verify", path, STACKLOSS, "--set", "loss.cap=5")[0] == 4
    assert "Clipped: 4 of 21 rows" in cl.load(path).summary()


@pytest.mark.parametrize("kernel", [None, "rbf"])
def test_verify_rejects_a_spoilt_model(kernel):
    compiled = cl.compile(spec_for(kernel=kernel, data={"holdout": 0.2}), *planted(n=20))
    record = compiled.solve()._record
    claimed = record.result.relaxation

    def status(**changes):
        return compiled.verify(cl.Model(replace(record, **changes))).status

    assert status() == "optimal"
    assert status(coef=record.coef * 1.05) == "inaccurate"
    assert status(intercept=record.intercept + 0.1) == "inaccurate"
    for figure in ({"bound": claimed.bound * 1.02}, {"rounded": claimed.rounded * 0.98}):
        result = replace(record.result, relaxation=replace(claimed, **figure))
        assert status(result=result) == "inaccurate"
    for key in (f"relaxation/{part}" for part in ("point", "dual", "range", "slices")):
        for spoilt in (record.duals[key] * 0.5, record.duals[key][:-1]):
            assert status(duals=record.duals | {key: spoilt}) == "inaccurate", key
    assert status(duals=record.duals | {"outliers/kept": np.ones(20)}) == "inaccurate"


@pytest.mark.parametrize("name", ["linear", "kernel"])
def test_saved_models_still_open(name):
    recorded = json.loads((FIXTURES / "recorded.json").read_text(encoding="utf-8"))[name]
    model = cl.load(FIXTURES / f"{name}.zip")
    assert model.decision_function(np.array(recorded["X"])) == pytest.approx(recorded["scores"])
    assert model.outlier_weights.tolist() == recorded["weights"]
    assert model.result.relaxation.bound == pytest.approx(recorded["bound"])


def test_the_exported_program_has_the_same_optimum(tmp_path):
    compiled = cl.compile(spec_for("huber"), *planted(n=10))
    objective = compiled.solve().result.objective
    compiled.export(tmp_path / "relaxed.cbf")
    assert read_cbf(tmp_path / "relaxed.cbf")[0] == pytest.approx(objective, rel=1e-4)
    assert compiled.to_cvxpy().solve("CLARABEL") == pytest.approx(objective, rel=1e-5)
    rows, variables = compiled.conic_program().A.shape
    size = compiled.explain().size
    assert (size["constraints"], size["variables"]) == (rows, variables)
    with pytest.raises(cl.ConvexLearnError, match="class SDP"):
        compiled.export(tmp_path / "relaxed.mps")


def test_a_tight_relaxation_exports_the_users_coefficients():
    X, y = planted(n=10)
    compiled = cl.compile(spec_for(cap=1e4, intercept=False, features={"standardize": True}), X, y)
    problem = compiled.to_cvxpy()
    problem.solve("CLARABEL")
    assert problem.var_dict["coef"].value == pytest.approx(compiled.solve().coef, abs=1e-2)


def test_tuning_is_not_misled_by_held_out_outliers():
    X, y = planted(n=30)
    spec = spec_for(strength=[1e3, 0.1], intercept=False, tune={"folds": 2})
    tuning = solved(spec, X, y - 1).result.tuning
    assert (tuning.metric, tuning.chosen) == ("loss", {"regularizer[0].strength": 0.1})
    assert all(each.mean <= 1 for each in tuning.curve)
    spec = spec_for(cap=[1e3, 1], intercept=False, tune={"folds": 2})
    assert solved(spec, X, y - 1).result.tuning.metric == "mae"


def test_a_path_has_the_single_fits():
    (X, y), spec = planted(n=12), spec_for(intercept=False)
    path = cl.solve_path(spec, X, y, strengths=[10, 1])
    assert path[1].result.objective == pytest.approx(solved(spec, X, y).result.objective)


def test_the_estimator_has_probabilities():
    X, y = planted("logistic")
    spec = cl.Spec(objective=cl.RelaxedClipping(cl.Logistic(), 2) + cl.L2(), intercept=False)
    assert cl.Spec.from_yaml(spec.to_yaml()) == spec
    fitted = cl.ConvexClassifier(spec).fit(X, y)
    assert fitted.predict_proba(X)[:, 1] == pytest.approx(1 / (1 + np.exp(-X @ fitted.model_.coef)))


def test_a_time_limit_keeps_a_model_and_a_valid_bound():
    result = cl.solve(spec_for(solve={"time_limit": 1e-9}), *planted()).result
    assert result.status == "limit"
    assert 0 <= result.relaxation.bound <= result.relaxation.rounded


def test_a_cap_that_clips_too_much_is_pointed_out():
    X, y = planted()
    assert "describes a minority" in solved(spec_for(), X, 1e3 * y).result.warnings[0]
    for base in ("hinge", "exponential"):
        spec = spec_for(base, 0.5, 1e4)
        assert "a whole class" in solved(spec, *planted(base)).result.warnings[0]


def test_a_constant_target_costs_nothing():
    model = solved(spec_for(), planted()[0], np.full(30, 7.0))
    assert (model.result.relaxation.rounded, model.intercept) == pytest.approx((0, 7))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"regularizer": None}, "zero on any data. Add `regularizer: l2`"),
        ({"regularizer": {"type": "l2", "features": ["x0"]}}, "Cover 'x1' too"),
        ({"regularizer": ["l2", "l1"]}, r"regularizer\[1\].*no other regularizer"),
        ({"constraints": {"type": "bounds", "lower": 0}}, "no constraints"),
        ({"features": {"expand": "stumps"}}, "written out"),
        ({"kernel": {"type": "multiple", "kernels": ["rbf", "linear"]}}, "one fixed kernel"),
        ({"solve": {"solver": "ecos"}}, "cannot solve the relaxation"),
        ({"solve": {"solver": "newton"}}, "cannot solve the relaxation"),
        ({"solve": {"solver": "clarable"}}, "Did you mean"),
        (spec_for("softmax"), "loss.base.*several scores"),
        (spec_for("hard_margin"), "no row a cost"),
        (spec_for("relaxed_clipping"), "clipped already"),
        (spec_for({"type": "huber", "reduction": "mean"}), "beside `cap`"),
        (spec_for(cap=0), "loss.cap"),
        ({"loss": "clipped"}, "not convex.*`relaxed_clipping`"),
        ({"loss": "robust_hinge"}, "not convex.*`relaxed_clipping`"),
    ],
)
def test_refusals_say_what_to_do(keys, message):
    with pytest.raises(cl.SpecError, match=message):
        cl.solve(spec_for() | keys, *planted())


def test_many_classes_and_large_problems_are_refused():
    with pytest.raises(cl.SpecError, match="one real target or two classes"):
        cl.solve(spec_for("hinge", outputs={"type": "multiclass"}), planted()[0], np.arange(30) % 3)
    X, y = planted(n=3_001, p=80)
    for kernel in (None, "rbf"):
        with pytest.raises(cl.SpecError, match="up to 3,000 rows"):
            cl.solve(spec_for(kernel=kernel), X, y)
    with pytest.raises(cl.SpecError, match="cannot be written out"):
        cl.compile(spec_for(), X[:1000], y[:1000]).conic_program()
