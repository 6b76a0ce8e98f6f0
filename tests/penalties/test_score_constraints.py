"""Constraints on the fit, against the same problems written directly in CVXPY."""

import json

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import convexlearn as cl
from convexlearn import parallel
from tests.conftest import SPECS
from tests.support.cases import fit
from tests.support.fairness_cases import FEATURES, matrix, people, spec_of, sums

LOSSES = {
    "squared": lambda z, y: cp.square(z - y) / 2,
    "absolute": lambda z, y: cp.abs(z - y),
    "huber": lambda z, y: cp.huber(z - y, 1) / 2,
    "hinge": lambda z, y: cp.pos(1 - cp.multiply(y, z)),
    "logistic": lambda z, y: cp.logistic(-cp.multiply(y, z)),
    "poisson": lambda z, y: cp.exp(z) - y - cp.multiply(y, z) + y * np.log(np.maximum(y, 1)),
}


def limits(constraints, *rest):
    return [cp.abs(s) <= c.get("bound", 0) for c in constraints for s in sums(c, *rest)]


def optimum(objective, constraints):
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve("CLARABEL")
    return problem.value


COVARIANCES = [
    {"type": "covariance", "column": "age", "bound": 0.2},
    {"type": "covariance", "column": "age"},
    {"type": "covariance", "column": "sex", "bound": 0.01},
    {"type": "covariance", "column": "group", "bound": 0.02},
    {"type": "covariance", "column": "group"},
    {"type": "covariance", "column": "w", "categorical": True},
]
CALIBRATIONS = [{"type": "calibration", "column": "group", "bound": b} for b in (0, 0.02)]


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    loss=st.sampled_from(list(LOSSES)),
    constraint=st.sampled_from(COVARIANCES + CALIBRATIONS),
    penalty=st.sampled_from(["l1", "l2"]),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_the_optimum_is_cvxpys(seed, loss, constraint, penalty, flags):
    intercept, standardize, weighted, offset = flags
    if constraint["type"] == "calibration" and loss in ("hinge", "logistic", "poisson"):
        loss = "absolute"
    data = people(seed, loss=loss)
    X, y, weight = matrix(data), data["y"], data["w"] if weighted else np.ones(60)
    spec = spec_of([constraint], loss, intercept=intercept, regularizer=penalty)
    spec["features"]["standardize"] = standardize
    model = fit(spec, data, weight=weight, offset=data["o"] if offset else None)
    w, b = cp.Variable(5), cp.Variable()
    z = X @ w + b * intercept + data["o"] * offset
    seen = cp.multiply(np.sqrt(np.cov(X.T, aweights=weight, ddof=0).diagonal()) ** standardize, w)
    total = weight @ LOSSES[loss](z, y)
    total += cp.norm1(seen) if penalty == "l1" else cp.sum_squares(seen) / 2
    expected = optimum(total, limits([constraint], data, z, y, weight))
    assert model.result.objective == pytest.approx(expected, rel=3e-6)
    scores = X @ model.coef + model.intercept + data["o"] * offset
    assert (
        np.abs(sums(constraint, data, scores, y, weight)).max() <= constraint.get("bound", 0) + 1e-7
    )


@pytest.mark.parametrize("solver", ["native", "clarabel", "ecos", "scs", "osqp", "highs"])
def test_solvers_agree(solver):
    spec = spec_of([COVARIANCES[0], CALIBRATIONS[0]], "absolute", regularizer="l1")
    data = people()
    expected = fit(spec, data).result.objective
    assert fit(spec, data, solver=solver).result.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("constraint", [COVARIANCES[0], COVARIANCES[4], *CALIBRATIONS], ids=str)
@pytest.mark.parametrize("kind", ["targets", "missing", "tasks"])
def test_many_outputs(kind, constraint):
    data = people()
    X, y, weight, W, b = matrix(data), data["y"], data["w"], cp.Variable((5, 2)), cp.Variable(2)
    data |= {"y2": people(1)["y"] + 100 + data["a"], "task": np.arange(60) // 30}
    seen = np.arange(60) >= 10 * (kind == "missing")
    scores = [X @ W[:, c] + b[c] for c in range(2)]
    if kind == "tasks":
        outputs = {"target": "y", "task": "task"}
        z = cp.hstack([scores[0][:30], scores[1][30:]])
        total, held = weight @ cp.square(z - y) / 2, limits([constraint], data, z, y, weight)
    else:
        outputs, total, held = {"target": ["y", "y2"]}, 0, []
        for z, target, own in zip(scores, (y, data["y2"]), (weight * seen, weight), strict=True):
            total += own @ cp.square(z - target) / 2
            counted = own if constraint["type"] == "calibration" else weight
            held += limits([constraint], data, z, target, counted)
        data["y"] = np.where(seen, y, np.nan)
    model = fit(spec_of([constraint], outputs=outputs, regularizer="l1"), data, weight="w")
    expected = optimum(total + cp.sum(cp.abs(W)), held)
    assert model.result.objective == pytest.approx(expected, rel=3e-6)


@pytest.mark.parametrize("strength", [0, 1])
def test_each_class_is_limited(strength):
    data, W, b = people(), cp.Variable((5, 3)), cp.Variable((1, 3))
    classes = np.digitize(data["y"], [-0.3, 0.7])
    Z = matrix(data) @ W + np.ones((60, 1)) @ b
    total = cp.sum(cp.log_sum_exp(Z, axis=1)) - cp.sum(cp.multiply(np.eye(3)[classes], Z))
    held = [c for k in range(3) for c in limits(COVARIANCES[:1], data, Z[:, k], 0, np.ones(60))]
    spec = spec_of(COVARIANCES[:1], "softmax", regularizer={"type": "l2", "strength": strength})
    expected = optimum(total + strength * cp.sum_squares(W) / 2, held)
    assert fit(spec, data | {"y": classes}).result.objective == pytest.approx(expected, rel=3e-6)


def test_quantiles_and_matrices_are_limited():
    data = people()
    loss = {"type": "quantile", "tau": [0.2, 0.8], "noncrossing": True}
    scores = fit(spec_of(COVARIANCES[1], loss), data).decision_function(data)
    assert np.cov(scores.T, data["age"])[2, :2] == pytest.approx([0, 0], abs=1e-7)
    data |= {"i": np.arange(60) // 6, "j": np.arange(60) % 6}
    outputs = {"type": "matrix", "target": "y", "row": "i", "column": "j"}
    spec = {"outputs": outputs, "loss": "squared", "regularizer": "trace"}
    scores = fit(spec | {"constraints": CALIBRATIONS[0]}, data).predict(data)
    assert sums(CALIBRATIONS[0], data, scores, data["y"], np.ones(60)) == pytest.approx(
        [0] * 3, abs=1e-7
    )


def test_sparse_data_in_row_blocks_give_the_same(monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(90, 12)) * (random.random((90, 12)) < 0.4)
    X[:, 0] = np.arange(90) % 3
    y = X @ random.normal(size=12) + random.normal(size=90)
    constraints = [cl.Covariance("x1", 0.05), cl.Calibration("x0", 0.1)]
    spec = {"features": {"exclude": ["x0"]}, "loss": "huber", "regularizer": "l1"}
    whole = fit(spec | {"constraints": constraints}, X, y)
    assert [each.binds for each in whole.result.duals.constraints] == [True, True]
    monkeypatch.setattr(parallel, "row_blocks", lambda *shape: [slice(0, 40), slice(40, 90)])
    for stored in (X, sparse.csr_array(X), sparse.csc_array(X)):
        model = fit(spec | {"constraints": constraints}, stored, y)
        assert model.result.objective == pytest.approx(whole.result.objective, rel=2e-6)
        assert model.result.duals.pulls == pytest.approx(whole.result.duals.pulls, abs=1e-3)


@pytest.mark.parametrize("expand", ["polynomial", "spline", "nystroem", "stumps"])
def test_expansions_are_limited(expand):
    data = people()
    spec = spec_of([COVARIANCES[2], CALIBRATIONS[0]], regularizer="l2")
    spec["features"] |= {"standardize": True, "expand": expand}
    found = fit(spec, data).predict({name: data[name] for name in FEATURES})
    assert np.abs(sums(COVARIANCES[2], data, found, 0, np.ones(60))).max() <= 0.01 + 1e-8
    assert sums(CALIBRATIONS[0], data, found, data["y"], np.ones(60)) == pytest.approx(
        [0] * 3, abs=1e-7
    )


def test_units_of_the_column_and_target_do_not_matter():
    data, constraints = people(), [COVARIANCES[0], CALIBRATIONS[1]]
    plain = fit(spec_of(constraints), data)
    moved = data | {"age": 1.7e9 + 1e3 * data["age"], "y": data["y"] + 1e7}
    other = fit(spec_of([COVARIANCES[0] | {"bound": 200}, CALIBRATIONS[1]]), moved)
    assert other.coef == pytest.approx(plain.coef, rel=1e-4)


def test_a_balanced_design_is_not_constrained_by_rounding():
    data = {"a": np.tile([0.1, 0.7, 1.3], 14), "s": np.repeat([0.3, 0.9], 21)}
    y = 2 * data["a"] + data["s"]
    spec = {"features": {"columns": ["a"]}, "loss": "squared", "constraints": cl.Covariance("s")}
    model = fit(spec, data, y)
    assert model.coef == pytest.approx([2])
    assert not model.result.duals.constraints[0].binds
    with pytest.raises(cl.InfeasibleError, match=r"no coefficient has any effect.*to 0\.09009"):
        cl.solve(spec, data, y, offset=data["s"])


def test_infeasible_calibration_names_the_levels():
    data = people()
    spec = spec_of(CALIBRATIONS[0], features={"columns": ["d"]})
    with pytest.raises(cl.InfeasibleError, match=r"constraints\[0\].*'group=q'.*Raise its `bound`"):
        cl.solve(spec, data)
    pinned = [COVARIANCES[0], {"type": "bounds", "lower": 1, "upper": 1.1}]
    with pytest.raises(cl.InfeasibleError, match=r"cov\(z, age\).* cannot hold together"):
        cl.solve(spec_of(pinned), data)


@pytest.mark.parametrize("constraint", [COVARIANCES[0], CALIBRATIONS[1]], ids=str)
def test_a_path_is_its_points(constraint):
    data, spec = people(), spec_of(constraint, regularizer="l1")
    path = cl.solve_path(spec, data, count=4)
    for strength, model in zip(path.strengths, path, strict=True):
        alone = fit(spec | {"regularizer": {"type": "l1", "strength": strength}}, data)
        assert model.result.objective == pytest.approx(alone.result.objective, rel=3e-6)
        assert model.result.duals is None


def test_each_fold_is_limited_on_its_own_rows():
    data = people() | {"fold": np.arange(60) // 20}
    tune = {"by": "fold", "split": "grouped", "folds": 3, "metric": "rmse"}
    model = fit(spec_of(COVARIANCES[0] | {"bound": [0.1, 1.0]}, tune=tune), data)
    expected = []
    for fold in range(3):
        out = data["fold"] == fold
        own = fit(spec_of(COVARIANCES[0] | {"bound": 0.1}), {k: v[~out] for k, v in data.items()})
        expected.append(np.sqrt(np.mean((own.predict(data) - data["y"])[out] ** 2)))
    assert sorted(model.result.tuning.curve[0].scores) == pytest.approx(sorted(expected), rel=1e-4)
    assert model.result.duals.constraints[0].binds


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_link_is_refused_and_the_advice_calibrates(loss):
    data = people(loss=loss)
    with pytest.raises(cl.SpecError, match=r"constraints\[0\].*not convex.*no regularizer covers"):
        cl.solve(spec_of(CALIBRATIONS[0], loss), data)
    spec = spec_of([], loss, regularizer={"type": "l2", "features": FEATURES})
    model = fit(spec | {"features": {"columns": [*FEATURES, "group"]}}, data, weight="w")
    mean = model.predict(data) if loss == "poisson" else model.predict_proba(data)[:, 1]
    gaps = sums(CALIBRATIONS[0], data, mean, np.maximum(data["y"], 0), data["w"])
    assert gaps == pytest.approx([0] * 3, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "rbf", "regularizer": "l2"}, "No kernel.*nystroem"),
        ({"solve": {"form": "kernel"}, "regularizer": "l2"}, "No kernel form"),
        ({"loss": "crf", "outputs": {"type": "sequence", "target": "sex", "group": "w"}}, "whole"),
        ({"constraints": cl.Covariance("agee")}, r"constraints\[0\].column.*Did you mean 'age'"),
        ({"constraints": cl.Calibration("age")}, "1,100 different values"),
        ({"constraints": CALIBRATIONS[0], "loss": cl.Quantile([0.1, 0.9])}, "Each quantile"),
        ({"constraints": CALIBRATIONS[0], "outputs": {"target": "sex"}}, "is a class"),
        ({"constraints": {"type": "covariance", "column": "age", "bound": -1}}, "bound"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(cl.SpecError, match=message):
        cl.solve(spec_of(COVARIANCES[0]) | change, people(n=1100))


def test_a_missing_value_in_the_column_is_named():
    data = people()
    data["age"][7] = np.nan
    with pytest.raises(cl.DataError, match="row 7, column 'age'"):
        cl.solve(spec_of(COVARIANCES[0]), data)


def test_cvxpy_gets_the_constraints():
    spec, data = spec_of([COVARIANCES[0], CALIBRATIONS[1]]), people()
    found = cl.to_cvxpy(spec, data).solve("CLARABEL")
    assert found == pytest.approx(fit(spec, data).result.objective, rel=1e-5)


def test_the_example_from_the_command_line(run, write, tmp_path):
    spec, saved = SPECS / "exam_fairness.yaml", tmp_path / "m.cvx"
    status, printed, _ = run("solve", spec, "--json", "--out", saved)
    assert status == 0
    assert [each["binds"] for each in json.loads(printed)["duals"]["constraints"]] == [True, True]
    assert "|cov(z, sex)| ≤ 0.005" in run("explain", spec)[1]
    assert run("export", spec, "--out", tmp_path / "p.mps")[0] == 0
    assert run("verify", saved, spec)[0] == 0
    tighter = spec.read_text().replace("0.005", "0.004").replace("data/", f"{SPECS}/data/")
    assert run("verify", saved, write("tighter.yaml", tighter))[0] == 4
    new = write("new.csv", "standLRT,schavg,schgend,vr\n0.5,0.1,mixed,mid 50%\n")
    assert run("predict", saved, new)[0] == 0
