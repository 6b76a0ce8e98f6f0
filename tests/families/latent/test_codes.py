"""Codes and transduction, against closed forms and the problems written directly in CVXPY."""

import csv
import io
import warnings

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, softmax, xlogy

import convexlearn as cl
from tests.conftest import SPECS

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")


def codes(loss="squared", strength=1.0, norm="trace", **keys):
    regularizer = {"type": norm, "strength": strength}
    return {"outputs": {"type": "codes"}, "loss": loss, "regularizer": regularizer, **keys}


def low_rank(n, p, rank, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, rank)) @ random.normal(size=(rank, p)), random


def optimum(objective):
    return cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")


@settings(max_examples=15)
@given(st.integers(2, 12), st.integers(1, 12), st.floats(0.01, 0.9), st.booleans())
def test_squared_loss_is_singular_value_thresholding(n, p, share, intercept):
    X = np.random.default_rng([n, p]).normal(size=(n, p)) + 3
    mean = X.mean(axis=0) * intercept
    U, s, Vt = np.linalg.svd(X - mean, full_matrices=False)
    shrunk = np.maximum(s - share * s[0], 0)
    model = cl.solve(codes(strength=share * s[0], intercept=intercept), X)
    assert model.result.status == "optimal" and model.rank == np.count_nonzero(shrunk)
    np.testing.assert_allclose(model.reconstruct(), U * shrunk @ Vt + mean, atol=1e-10)
    np.testing.assert_allclose(np.abs(model.dictionary), np.abs(Vt[shrunk > 0]), atol=1e-8)
    np.testing.assert_allclose(model.predict(X), model.codes, atol=1e-10)


def test_a_planted_low_rank_plus_sparse_matrix_is_recovered():
    L, random = low_rank(200, 80, 3)
    errors = (random.random(L.shape) < 0.05) * random.normal(0, 30, L.shape)
    model = cl.solve(codes("absolute", 150**0.5), (L + errors)[:150])
    assert model.result.status == "optimal"
    assert np.abs(model.reconstruct() - L[:150]).max() < 1e-3
    assert np.abs(model.reconstruct((L + errors)[150:]) - L[150:]).max() < 1e-3


# For each loss: data from scores, and the loss of each cell.
LOSSES = {
    "squared": (lambda z, r: z, lambda z, y: cp.square(z - y) / 2),
    "absolute": (lambda z, r: z, lambda z, y: cp.abs(z - y)),
    "huber": (lambda z, r: 2 * z, lambda z, y: cp.huber(z - y) / 2),
    "logistic": (
        lambda z, r: 1.0 * (z > np.median(z, axis=0)),
        lambda z, y: cp.logistic(z) - cp.multiply(y, z),
    ),
    "hinge": (lambda z, r: np.sign(z), lambda z, y: cp.pos(1 - cp.multiply(y, z))),
    "poisson": (
        lambda z, r: 1.0 * r.poisson(np.exp(z / 2 + 1)),
        lambda z, y: cp.exp(z) - y - cp.multiply(y, z) + xlogy(y, y),
    ),
    "matching": (
        lambda z, r: expit(2 * z),
        lambda z, y: cp.logistic(z) - cp.multiply(y, z) + xlogy(y, y) + xlogy(1 - y, 1 - y),
    ),
}


@pytest.mark.parametrize(
    ("name", "norm"), [*((name, "trace") for name in LOSSES), ("absolute", "l1"), ("poisson", "l1")]
)
def test_codes_match_cvxpy_with_gaps_weights_and_offsets(name, norm, tmp_path):
    L, random = low_rank(10, 4, 2)
    X = LOSSES[name][0](L + 0.3 * random.normal(size=L.shape), random)
    seen, w, offset = random.random(X.shape) > 0.1, random.uniform(0.5, 2, 10), random.random(10)
    Z, b, strength = cp.Variable(X.shape), cp.Variable((1, 4)), 0.8
    each = LOSSES[name][1](Z + np.ones((10, 1)) @ b + offset[:, None], X)
    size = w @ cp.norm(Z, 2, axis=1) if norm == "l1" else cp.normNuc(np.diag(w**0.5) @ Z)
    expected = optimum(cp.sum(cp.multiply(seen * w[:, None], each)) + strength * size)
    loss = {"type": name, "transfer": "sigmoid"} if name == "matching" else name
    X = np.where(seen, X, np.nan)
    for solver in ("clarabel", "auto"):
        spec = codes(loss, strength, norm, solve={"solver": solver})
        compiled = cl.compile(spec, X, weight=w, offset=offset)
        (model := compiled.solve()).save(tmp_path / "m.zip")
        assert model.result.status == compiled.verify(tmp_path / "m.zip").status == "optimal"
        assert model.result.objective == pytest.approx(expected, rel=2e-6)
        assert model.result.lower_bound <= expected * (1 + 1e-7)
    again = cl.load(tmp_path / "m.zip").predict(X, offset=offset)
    np.testing.assert_allclose(again @ model.dictionary, model.codes @ model.dictionary, atol=5e-3)
    if name in ("absolute", "poisson"):
        assert compiled.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(expected, rel=1e-6)


def test_rows_of_shares_take_the_softmax():
    X = softmax(low_rank(8, 4, 2)[0], axis=1)
    Z, b = cp.Variable(X.shape), cp.Variable((1, 4))
    scores = Z + np.ones((8, 1)) @ b
    loss = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(X, scores))
    model = cl.solve(codes({"type": "matching", "transfer": "softmax"}, 0.1), X)
    expected = optimum(loss + xlogy(X, X).sum() + 0.1 * cp.normNuc(Z))
    assert model.result.objective == pytest.approx(expected, rel=2e-6)
    np.testing.assert_allclose(model.reconstruct(X), model.reconstruct(), atol=1e-3)


def test_l1_codes_give_each_example_an_atom_and_say_so():
    X = low_rank(9, 4, 4)[0]
    with pytest.warns(cl.ConvexLearnWarning, match="an atom of its own"):
        model = cl.solve(codes(norm="l1", strength=0.1, intercept=False), X)
    lengths = np.linalg.norm(X, axis=1)
    np.testing.assert_allclose(np.abs(model.codes), np.diag(lengths - 0.1), atol=1e-12)
    default = cl.Spec(objective=cl.Squared(), outputs=cl.Codes())
    assert default.regularizer == [cl.Trace()] and cl.Spec.from_yaml(default.to_yaml()).to_dict()


def test_weights_repeat_rows_and_standardising_removes_units():
    X, random = low_rank(12, 4, 4)
    X[2, 1], w = np.nan, random.integers(0, 3, 12)
    spec = codes("huber", features={"standardize": True})
    weighted = cl.solve(spec, X, weight=w)
    repeated = cl.solve(spec, np.repeat(X, w, axis=0) * [1, 1e3, 1, 1e-3] + 50)
    assert weighted.result.objective == pytest.approx(repeated.result.objective, rel=3e-6)
    assert weighted.rows.tolist() == np.flatnonzero(w).tolist()
    scaled = (X - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0)
    by_hand = cl.solve(codes("huber"), sparse.csr_array(scaled)).result.objective
    assert cl.solve(spec, X).result.objective == pytest.approx(by_hand, rel=3e-6)


def test_paths_begin_at_rank_zero_and_tuning_finds_the_signal():
    L, random = low_rank(60, 12, 2)
    X = L + 0.5 * random.normal(size=L.shape)
    path = cl.solve_path(codes("absolute"), X, count=4, ratio=0.3)
    assert [model.rank > 0 for model in path] == [False, True, True, True]
    assert all(result.status == "optimal" for result in path.results)
    spec = codes(strength=[30, 3, 300], tune={"folds": 2})
    model = cl.solve(spec, X)
    assert model.result.tuning.chosen == {"regularizer[0].strength": 3}
    assert cl.compile(spec, X).verify(model).status == "optimal"


@pytest.mark.parametrize("spoilt", ["codes", "dictionary", "intercept"])
def test_verify_rejects_a_spoilt_model(spoilt):
    compiled = cl.compile(codes("absolute", 3), low_rank(15, 5, 2)[0] + 1)
    getattr(model := compiled.solve(), spoilt)[...] *= 1.05
    assert compiled.verify(model).status == "inaccurate"


def test_a_time_limit_keeps_a_model_and_a_column_of_zeros_has_none():
    X = np.abs(low_rank(30, 6, 6)[0]).round()
    for solver in ("auto", "clarabel"):
        model = cl.solve(codes("poisson", solve={"time_limit": 1e-9, "solver": solver}), X)
        assert model.result.status == "limit" and np.isfinite(model.predict(X)).all()
    with pytest.raises(cl.UnboundedError, match="'x0'"):
        cl.solve(codes("poisson"), X * np.arange(6))


def _each_class(z, y):
    return cp.sum(cp.logistic(-cp.multiply(2 * y - 1, z)))


TARGETS = {
    "binary": ("logistic", _each_class),
    "multilabel": ("logistic", _each_class),
    "real": ("absolute", lambda z, y: cp.sum(cp.abs(z - y))),
    "multiclass": ("logistic", _each_class),
    "softmax": ("softmax", lambda z, y: cp.sum(cp.log_sum_exp(z, 1)) - cp.sum(cp.multiply(y, z))),
    "margins": (
        "multiclass_hinge",
        lambda z, y: cp.sum(cp.max(z + 1 - y, axis=1)) - cp.sum(cp.multiply(y, z)),
    ),
}


@pytest.mark.parametrize("kind", TARGETS)
def test_transduction_matches_cvxpy(kind, tmp_path):
    (X, random), (loss, formula) = low_rank(13, 3, 3, seed=1), TARGETS[kind]
    own = {"binary": 1.0 * (X[:, :1] > 0), "multilabel": 1.0 * (X[:, :2] > 0), "real": X[:, :1] * 2}
    Y = own.get(kind, np.eye(3)[np.arange(13) % 3])
    y = (Y if kind in own else Y.argmax(axis=1) * 1.0).squeeze().copy()
    y[9:], seen = np.nan, random.random(X.shape) > 0.1
    Z, b = cp.Variable((13, 3 + Y.shape[1])), cp.Variable((1, 3 + Y.shape[1]))
    scores = Z + np.ones((13, 1)) @ b
    fit = cp.sum_squares(cp.multiply(seen, scores[:, :3] - X)) / 2
    expected = optimum(fit + 2 * formula(2 * scores[:9, 3:], Y[:9]) + 0.7 * cp.normNuc(Z))
    outputs = {"transductive": True, "label_weight": 2, "label_scale": 0.5}
    outputs["type"] = kind if kind == "multiclass" else None
    X = np.where(seen, X, np.nan)
    for solver in ("clarabel", "auto"):
        spec = codes(loss, 0.7, solve={"solver": solver}) | {"outputs": outputs}
        (model := (compiled := cl.compile(spec, X, y)).solve()).save(tmp_path / "m.zip")
        assert model.result.status == compiled.verify(tmp_path / "m.zip").status == "optimal"
        assert model.result.objective == pytest.approx(expected, rel=2e-6)
    found = cl.load(tmp_path / "m.zip").decision_function(X[9:])
    theirs = 2 * scores.value[9:, 3:].squeeze()
    if kind in ("softmax", "margins"):
        theirs = theirs - 2 * b.value[0, 3:].mean()
    np.testing.assert_allclose(found, theirs, atol=5e-3)
    np.testing.assert_allclose(model.labels[9:], model.predict(X[9:]), atol=5e-3)


def test_few_labels_are_enough_for_a_matrix_of_low_rank():
    X, random = low_rank(150, 20, 2)
    truth = np.where(X[:, 0] > 0, "yes", "no")
    y = [label if i < 30 else None for i, label in enumerate(truth[:100])]
    X[random.random(X.shape) < 0.3] = np.nan
    spec = cl.Spec(objective=cl.Logistic() + cl.Trace([1, 1e3]), outputs=cl.Transductive())
    model = cl.solve(spec, X[:100], y)
    assert model.result.tuning.chosen == {"regularizer[0].strength": 1}
    assert np.mean(model.labels[30:] == truth[30:100]) > 0.85
    assert np.mean(model.predict(X[100:]) == truth[100:]) > 0.85


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"outputs": {}}, "`codes` or `clusters`"),
        ({"outputs": {"count": 2}}, "`type: clusters`"),
        ({"outputs": {"type": "codes", "target": "x0"}}, "exclude"),
        ({"outputs": {"type": "codes", "count": 9}}, "at most as many"),
        ({"regularizer": "l2"}, "one regularizer"),
        ({"regularizer": {"type": "trace", "strength": 0}}, "positive"),
        ({"loss": "minimax"}, "each cell"),
        ({"loss": "logistic"}, "column 'x0'.*0 and 1"),
        ({"loss": "poisson", "features": {"standardize": True}}, "standardize"),
        ({"kernel": "rbf"}, "nystroem"),
        ({"constraints": "simplex"}, "constrain"),
        ({"solve": {"memory": 1e-9}}, "cells are over"),
        ({"solve": {"solver": "highs"}}, "semidefinite"),
    ],
)
def test_refusals(keys, said):
    with pytest.raises(cl.ConvexLearnError, match=said):
        cl.solve(codes() | keys, low_rank(6, 3, 3)[0])


def test_by_default_few_labels_do_about_as_well_as_supervised_learning():
    table = np.genfromtxt(SPECS / "data" / "breast_cancer.csv", str, delimiter=",", skip_header=1)
    X, y, known = table[:, :30].astype(float), table[:, 30], np.arange(len(table)) % 14 == 0
    spec = {
        "loss": "logistic",
        "features": {"standardize": True},
        "outputs": {"transductive": True},
    }
    assert np.mean(cl.solve(spec, X, np.where(known, y, None)).labels == y) > 0.9


def test_blank_labels_lead_to_transduction():
    with pytest.warns(cl.ConvexLearnWarning, match="transductive: true"):
        cl.solve({"loss": "squared"}, np.arange(4.0)[:, None], [1, 2, np.nan, 3])


def test_the_command_line(run, write, tmp_path):
    data = write("d.csv", "a,=b,kind\n1,2,x\n2,,y\n3,7,\n4,8,x\n5,9,y\n")
    spec = write("s.yaml", "data: {train: d.csv}\noutputs: {type: codes, count: 2}\nloss: squared")
    model, page = tmp_path / "m.zip", tmp_path / "r.html"
    assert run("solve", spec, "--json", "--out", model, "--report", page)[0] == 0
    assert "Codes in the plane" in page.read_text(encoding="utf-8")
    assert run("predict", model, data)[1].startswith("code_1,code_2\n")
    heading, *rows = csv.reader(io.StringIO(run("predict", model, data, "--reconstruct")[1]))
    assert heading == ["a", "'=b", "kind=x", "kind=y"] and 2 < float(rows[1][1]) < 9
    assert run("path", spec, "--count", 3, "--out", tmp_path / "p.csv")[0] == 0
    assert run("export", spec, "--out", tmp_path / "p.cbf")[0] == 0
    assert run("evaluate", model, data)[0] == run("explain", spec)[0] == 0


def test_the_defaults_of_a_transduction_are_stated():
    X, y = low_rank(12, 3, 2)[0], np.where(np.arange(12) < 6, np.arange(12) % 2, np.nan)
    spec = {"loss": "logistic", "outputs": {"transductive": True}}
    told, notes = cl.compile(spec, X, y).explain(), cl.solve(spec, X, y).result.notes
    assert told.rows == 12 and told.defaults == notes and notes[0] in str(told)
    keys = [note.split("`")[1] for note in notes]
    assert keys == ["regularizer", "outputs.label_weight", "outputs.label_scale"]
    spec["outputs"] |= {"label_weight": 1, "label_scale": 1}
    assert not cl.solve(spec | {"regularizer": "trace"}, X, y).result.notes


def test_a_fit_that_copies_the_data_warns_but_a_path_does_not():
    X = np.random.default_rng(0).normal(size=(12, 3))
    assert "reconstructed exactly" in cl.solve(codes("absolute"), X).result.warnings[0]
    assert not cl.solve(codes("absolute", 2.5), X).result.warnings
    with warnings.catch_warnings(action="error"):
        cl.solve_path(codes("absolute"), X, count=3)


def test_verify_rejects_a_model_that_would_code_by_another_loss():
    compiled = cl.compile(codes(), low_rank(12, 3, 2)[0])
    record = (model := compiled.solve())._state
    vars(record.predictor)["spec"] = record.spec.model_copy(update={"loss": cl.Absolute()})
    assert compiled.verify(model).status == "inaccurate"
