"""Relaxed clipping among the rest: files, commands, tuning, reports and refusals."""

import json
from dataclasses import replace

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.families.clipping.solvers.rounding import Alternation
from convexlearn.solvers.budget import Budget
from tests.conftest import ROOT, SPECS
from tests.support.clipping_cases import enumerated, planted, solved, spec_for
from tests.support.exported_programs import read_cbf

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
STACKLOSS, FIXTURES = SPECS / "stackloss_clipped.yaml", ROOT / "tests" / "fixtures" / "clipping"


def test_the_commands_find_the_four_known_outliers(run, tmp_path):
    path, page = tmp_path / "model.zip", tmp_path / "fit.html"
    status, printed, _ = run("solve", STACKLOSS, "--json", "--out", path, "--report", page)
    found = json.loads(printed)
    assert (status, found["program"], found["outliers"]["rows"]) == (0, "SDP", [0, 2, 3, 20])
    assert found["lower_bound"] < found["relaxation"]["bound"] < found["relaxation"]["rounded"]
    assert "semidefinite relaxation" in found["notes"][0]
    assert "Clipped: 4 of 21 rows" in page.read_text(encoding="utf-8")
    assert run("verify", path, STACKLOSS)[0] == 0
    assert run("verify", path, STACKLOSS, "--set", "loss.cap=5")[0] == 4
    assert "Clipped: 4 of 21 rows" in cl.load(path).summary()


@pytest.mark.parametrize("kernel", [None, "rbf"])
def test_verify_rejects_a_spoilt_model(kernel):
    compiled = cl.compile(spec_for(kernel=kernel, data={"holdout": 0.2}), *planted(n=20))
    record = compiled.solve()._state
    claimed = record.result.relaxation

    def status(**changes):
        return compiled.verify(cl.Model(replace(record, **changes))).status

    assert status() == "optimal"
    fitted = record.predictor
    scaled = {"dual_coef" if kernel else "coef": fitted.dense_coef() * 1.05}
    assert status(predictor=replace(fitted, **scaled)) == "inaccurate"
    assert status(predictor=replace(fitted, intercept=fitted.intercept + 0.1)) == "inaccurate"
    for bound, rounded in ((1.02, 1), (1, 0.98), (1, 1)):
        spoilt = replace(claimed, bound=claimed.bound * bound, rounded=claimed.rounded * rounded)
        gap = 0.0 if bound == rounded else 1 - spoilt.bound / spoilt.rounded
        result = replace(record.result, relaxation=replace(spoilt, gap=gap))
        assert status(result=result) == "inaccurate"
    keys = [f"relaxation/{part}" for part in ("point", "dual", "range", "slices")]
    for key in [*keys, "outliers/losses"]:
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


def test_a_time_limit_leaves_time_for_rounding(monkeypatch):
    # A clock on which each step of the relaxation takes a second, and nothing else takes any.
    clock = property(lambda budget: budget.time_limit - budget.iterations)
    monkeypatch.setattr(Budget, "seconds_left", clock)
    refit, steps = Alternation._refit, []
    monkeypatch.setattr(
        Alternation, "_refit", lambda s, kept: steps.append(s.budget.iterations) or refit(s, kept)
    )
    result = cl.solve(spec_for(solve={"time_limit": 4 + 1e-9}), *planted()).result
    assert (result.status, steps[-1]) == ("limit", 4)
    assert 0 < result.relaxation.bound < result.relaxation.rounded


@pytest.mark.parametrize("kernel", [None, "rbf"])
def test_where_no_row_is_worth_clipping_the_plain_fit_is_proved_best(kernel):
    compiled = cl.compile(spec_for(cap=1e6, kernel=kernel), *planted(n=10))
    model = compiled.solve()
    assert model.result.relaxation.gap <= 1e-6
    assert compiled.verify(model).status == "optimal"


def test_an_unproved_relaxation_under_a_huge_cap_says_what_to_use(monkeypatch):
    monkeypatch.setattr("convexlearn.families.clipping.solvers.moment_newton._MOST_STEPS", 1)
    result = cl.solve(spec_for(cap=1e6, solve={"solver": "native"}), *planted(n=10)).result
    assert "use the base loss itself" in result.warnings[-1]


def test_with_no_intercept_one_class_may_be_kept_alone():
    X, y = np.array([[1.0], [2.0], [3.0], [4.0]]), np.array([1.0, 1.0, 1.0, -1.0])
    model = solved(spec_for("logistic", 0.8, 0.1, intercept=False), X, y)
    best = enumerated("logistic", 0.8, 0.1, X, y, False)
    assert model.result.relaxation.rounded == pytest.approx(best, rel=1e-4)


def test_conformal_intervals_suit_it_and_posteriors_do_not():
    X, y = planted(n=60)
    model = solved(spec_for(intercept=False, uncertainty="conformal"), X, y - 1)
    assert np.isnan(model.outlier_weights).sum() == 15
    for method in ("predictive", "laplace", "mcmc", "standard_errors", "bootstrap"):
        with pytest.raises(cl.SpecError, match="`conformal` suits"):
            cl.solve(spec_for(uncertainty=method), X, y)


def test_a_cap_that_clips_too_much_is_pointed_out():
    X, y = planted(n=12)
    assert (
        "describes a minority" in solved(spec_for(intercept=False), X, 1e3 * y).result.warnings[0]
    )
    for base in ("hinge", "exponential"):
        spec = spec_for(base, 0.5, 1e4)
        assert "a whole class" in solved(spec, *planted(base, n=12)).result.warnings[0]


def test_a_constant_target_costs_nothing():
    model = solved(spec_for(), planted()[0], np.full(30, 7.0))
    assert (model.result.relaxation.rounded, model.intercept) == pytest.approx((0, 7))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"regularizer": None}, "costs nothing.*Add `regularizer: l2`"),
        (spec_for(strength=0), "positive `strength`"),
        ({"regularizer": {"type": "l2", "features": ["x0"]}}, "Cover 'x1' too"),
        ({"regularizer": ["l2", "l1"]}, r"regularizer\[1\].*no other regularizer"),
        ({"constraints": {"type": "bounds", "lower": 0}}, "no constraints"),
        ({"features": {"expand": "stumps"}}, "written out"),
        ({"kernel": {"type": "multiple", "kernels": ["rbf", "linear"]}}, "one fixed kernel"),
        ({"solve": {"solver": "ecos"}}, "no semidefinite cones"),
        ({"solve": {"solver": "newton"}}, "no semidefinite cones"),
        ({"solve": {"solver": "clarable"}}, "Did you mean"),
        (spec_for("softmax"), "loss.base.*several scores.*each pair"),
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


def test_many_classes_are_refused_with_a_remedy_that_works():
    from sklearn.multiclass import OneVsOneClassifier

    y = np.arange(12) % 3
    X, estimator = 5 * np.eye(3)[y], cl.ConvexClassifier(spec_for("hinge", 2))
    with pytest.raises(cl.SpecError, match=r"one real target or two classes.*OneVsOne"):
        estimator.fit(X, y)
    assert OneVsOneClassifier(estimator).fit(X, y).score(X, y) == 1


def test_large_problems_are_refused():
    X, y = planted(n=3_001, p=80)
    for kernel in (None, "rbf"):
        with pytest.raises(cl.SpecError, match="up to 3,000 rows"):
            cl.solve(spec_for(kernel=kernel), X, y)
    with pytest.raises(cl.SpecError, match="cannot be written out"):
        cl.compile(spec_for(), X[:1000], y[:1000]).conic_program()
