"""Many outputs against published values, peer libraries and planted answers, and the hard cases."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, MultiTaskLasso
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_class_weight

import convexlearn as cl
from convexlearn import memory
from convexlearn.families.completion.spectral_bound import spectral_bound
from convexlearn.rewrite import lowering
from tests.conftest import SPECS
from tests.support.cases import JOINT_LOSSES, MATRIX_REGULARIZERS, fit, label
from tests.support.matrix_cases import classes_for, targets_for

ROOT_2 = np.sqrt(2)
NORM_TABLE = [
    ([[1, 1], [0, 0]], [1, 2, ROOT_2, ROOT_2, ROOT_2, ROOT_2]),
    ([[1, 0], [1, 0]], [2, 1, ROOT_2, ROOT_2, 2, ROOT_2]),
    ([[1, 0], [0, 1]], [1, 1, 1, 2, 2, ROOT_2]),
]


@pytest.mark.parametrize("solver", ["native", "clarabel", "scs"])
@pytest.mark.parametrize(("W", "values"), NORM_TABLE)
def test_the_table_of_norms(W, values, solver):
    """Fitting W exactly from the identity leaves just its norm, which the bound must prove."""
    names = ["induced_l1", "induced_linf", "spectral", "trace", "l21", "frobenius"]
    for name, value in zip(names, values, strict=True):
        spec = {"loss": "exact", "regularizer": name, "intercept": False}
        result = fit(spec, np.eye(2), np.array(W), solver=solver).result
        assert (result.objective, result.lower_bound) == pytest.approx((value, value), rel=1e-6)


@pytest.fixture(scope="module")
def digits():
    table = pd.read_csv(SPECS / "data" / "digits.csv.gz").to_numpy()[:600]
    return table[:, :-1] / 16, table[:, -1]


@pytest.mark.parametrize("solver", ["dual_block", "interior_point", "augmented_lagrangian"])
def test_the_multiclass_svm_is_liblinears(digits, solver):
    options = {"fit_intercept": False, "tol": 1e-8, "max_iter": 10**6}
    peer = LinearSVC(multi_class="crammer_singer", C=0.25, **options).fit(*digits)
    spec = {"loss": "multiclass_hinge", "regularizer": cl.L2(4), "intercept": False}
    assert fit(spec, *digits, solver=solver).coef == pytest.approx(peer.coef_.T, abs=2e-3)


def test_softmax_is_scikit_learns_with_its_metrics(digits):
    X, y = digits
    peer = LogisticRegression(C=0.1, solver="newton-cg", tol=1e-10).fit(X, y)
    model = fit({"loss": "softmax", "regularizer": cl.L2(10)}, X, y)
    assert model.result.solver == "newton_cg"
    assert model.predict_proba(X) == pytest.approx(peer.predict_proba(X), abs=1e-4)
    assert model.intercept == pytest.approx(peer.intercept_ - peer.intercept_.mean(), abs=1e-3)
    predicted = peer.predict(X)
    assert dict(list(model.result.metrics["train"].items())[:3]) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted),
            "f1": metrics.f1_score(y, predicted, average="macro"),
            "log_loss": metrics.log_loss(y, peer.predict_proba(X)),
        },
        rel=1e-4,
    )


@pytest.mark.parametrize("solver", ["auto", "augmented_lagrangian", "clarabel"])
def test_l21_selects_the_rows_of_the_multi_task_lasso(solver):
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 12))
    Y = X[:, :3] @ random.normal(size=(3, 4)) + 0.3 * random.normal(size=(60, 4))
    peer = MultiTaskLasso(alpha=0.3, tol=1e-12).fit(X, Y)
    model = fit({"loss": "squared", "regularizer": cl.L21(0.3 * 60)}, X, Y, solver=solver)
    assert model.coef == pytest.approx(peer.coef_.T, abs=1e-4)
    assert model.to_dict()["selected"] == ["x0", "x1", "x2"]
    assert "Selected rows, 3 of 12: 'x0', 'x1', 'x2'" in model.summary()
    expected = {
        "r2": metrics.r2_score(Y, peer.predict(X)),
        "mae": np.abs(peer.predict(X) - Y).mean(),
    }
    assert {k: model.result.metrics["train"][k] for k in expected} == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize("solver", ["auto", "augmented_lagrangian", "clarabel", "scs"])
def test_the_trace_norm_thresholds_singular_values_exactly(solver):
    Y = np.random.default_rng(0).normal(size=(7, 5))
    left, values, right = np.linalg.svd(Y, full_matrices=False)
    strength = values[1:3].mean()
    spec = {"loss": "squared", "regularizer": cl.Trace(strength), "intercept": False}
    model = fit(spec, np.eye(7), Y, solver=solver)
    assert model.coef == pytest.approx(left * np.maximum(values - strength, 0) @ right, abs=1e-3)
    assert model.rank == np.linalg.matrix_rank(model.coef, 1e-13) == 2
    assert "Rank 2" in model.summary()


def test_independent_labels_are_separate_fits():
    X, Y = targets_for("logistic", n=60)
    labels = pd.DataFrame(np.where(Y > 0, "yes", "no"), columns=["a", "b", "c"])
    spec = {"loss": "logistic", "regularizer": "l2", "outputs": {"class_weight": "balanced"}}
    model = fit(spec, X[5:], labels[5:])
    assert (model.outputs, model.classes) == (["a", "b", "c"], ["no", "yes"])
    for c, name in enumerate(labels):
        peer = LogisticRegression(class_weight="balanced", tol=1e-10).fit(X[5:], labels[name][5:])
        assert model.predict_proba(X)[:, c] == pytest.approx(peer.predict_proba(X)[:, 1], abs=1e-4)
        assert list(model.predict(X)[:, c]) == list(peer.predict(X))


@pytest.mark.parametrize(("loss", "kind"), [("squared", None), ("hinge", "multiclass")])
def test_a_loss_of_one_score_fits_each_class_against_the_rest(loss, kind):
    X, y, Y = classes_for({"type": loss})
    spec = {"loss": loss, "regularizer": "l2"}
    model = fit({**spec, "outputs": {"type": kind}}, X, np.array(["a", "b", "c"])[y])
    apart = [fit(spec, X, 2 * column - 1) for column in Y.T]
    assert model.result.objective == pytest.approx(sum(m.result.objective for m in apart))
    assert list(model.predict(X)) == ["abc"[c] for c in model.decision_function(X).argmax(axis=1)]


@pytest.mark.parametrize(("loss", "k"), [("softmax", 3), ("multiclass_hinge", 3), ("logistic", 2)])
def test_balanced_class_weights_use_the_weighted_counts(loss, k):
    X, y, _ = classes_for({"type": loss}, k=k)
    weight, spec = 1.0 + 5 * (y == 1) + np.arange(len(y)) % 2, {"loss": loss, "regularizer": "l2"}
    factors = compute_class_weight("balanced", classes=np.arange(k), y=y, sample_weight=weight)
    expected = fit(spec, X, y, weight=weight * factors[y]).result.objective
    for class_weight in ("balanced", dict(enumerate(factors))):
        model = fit({**spec, "outputs": {"class_weight": class_weight}}, X, y, weight=weight)
        assert model.result.objective == pytest.approx(expected, rel=2e-6)


def test_an_sdp_that_would_not_fit_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 32e9)
    monkeypatch.delattr(lowering, "lower")
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 400))
    Y = X[:, :3] @ random.normal(size=(3, 100)) + random.normal(size=(500, 100))
    spec = {"loss": "squared", "regularizer": cl.Trace(1500)}
    for solver in ("clarabel", "cvxpy:CLARABEL"):
        with pytest.raises(cl.SpecError, match=r"63 GB.*proximal_gradient.*`auto`"):
            fit(spec, X, Y, solver=solver)
    explanation = cl.compile(spec, X, Y).explain()
    assert (explanation.program, explanation.size["rows_in_the_largest_matrix"]) == ("SDP", 500)
    assert fit(spec, X, Y).rank == 3


def test_partial_svds_reach_the_optimum_of_full_ones():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 90))
    Y = X[:, :4] @ random.normal(size=(4, 80)) + random.normal(size=(300, 80))
    spec = {"loss": "huber", "regularizer": cl.Trace(215)}
    partial, full = (
        fit(spec, X, Y, solver=s) for s in ("proximal_gradient", "augmented_lagrangian")
    )
    assert partial.result.objective == pytest.approx(full.result.objective, rel=1e-6)
    assert 4 <= partial.rank == full.rank < 18


def planted(shape, rank, n_cells, seed=0):
    random = np.random.default_rng(seed)
    left, right = random.normal(size=(shape[0], rank)), random.normal(size=(shape[1], rank))
    cells = np.column_stack(np.divmod(random.choice(shape[0] * shape[1], n_cells, False), shape[1]))
    return cells, np.einsum("ij,ij->i", left[cells[:, 0]], right[cells[:, 1]])


@pytest.mark.parametrize(
    ("spec", "shape", "share", "error"),
    [
        ({"loss": "exact", "regularizer": "trace"}, (40, 30), 0.55, 1e-5),
        ({"loss": "squared", "regularizer": cl.Trace(0.01)}, (200, 150), 0.2, 3e-3),
    ],
    ids=["exactly", "as_factors"],
)
def test_a_planted_matrix_is_recovered_from_some_of_its_entries(spec, shape, share, error):
    cells, values = planted(shape, 2, shape[0] * shape[1])
    seen = int(share * len(values))
    model = fit({**spec, "outputs": cl.Matrix(), "intercept": False}, cells[:seen], values[:seen])
    assert model.rank == 2
    missed = model.predict(cells[seen:]) - values[seen:]
    assert np.linalg.norm(missed) < error * np.linalg.norm(values[seen:])


def test_a_large_matrix_is_never_formed(tmp_path):
    cells, values = planted((3000, 2500), 2, 120_000)
    spec = {"loss": "squared", "regularizer": cl.Trace(10), "outputs": cl.Matrix()}
    fit(spec, *planted((60, 60), 2, 900))
    tracemalloc.start()
    model = fit(spec, cells, values)
    model.save(tmp_path / "model")
    loaded = cl.load(tmp_path / "model")
    assert cl.compile(spec, cells, values).verify(loaded).status == "optimal"
    assert loaded.to_dict()["coefficients"] is None
    assert "chance of at most 1e-12" in loaded.summary()
    predicted, peak = loaded.predict(cells), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000 * 2500
    assert np.sqrt(np.mean((predicted - values) ** 2)) == pytest.approx(
        model.result.metrics["train"]["rmse"]
    )
    with pytest.raises(cl.SpecError, match=r"3,000 × 2,500 cells.*low_rank.*smooth loss"):
        cl.solve({**spec, "loss": "absolute"}, cells, values)


@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), guessed=st.sampled_from(["none", "right", "wrong"]))
def test_the_spectral_bound_holds_whatever_the_guess(seed, guessed):
    random = np.random.default_rng(seed)
    # A permuted diagonal, so that the norm is known, with values that crowd below it.
    values = np.append([3.0, 3.0], random.uniform(0, 2.9, 1098))
    rows, columns = random.permutation(1100), random.permutation(1100)
    matrix = sparse.csr_array((values, (rows, columns)))
    right = np.eye(1100)[:, columns[: 2 * (guessed != "none")]]
    if guessed == "wrong":
        right = np.linalg.qr(right + 0.02 * random.normal(size=right.shape))[0]
    bound = spectral_bound(matrix, right, right, enough=3.3).value
    assert 3.0 <= bound <= {"none": 3.3, "right": 3.3, "wrong": 4.0}[guessed]
    assert guessed != "right" or spectral_bound(matrix, right, right, 3.0).value == pytest.approx(3)


@pytest.mark.parametrize("regularizer", ["l2", "trace"])
@pytest.mark.parametrize("loss", [*JOINT_LOSSES, "matrix"], ids=label)
def test_a_spoilt_model_fails(loss, regularizer):
    if loss == "matrix":
        spec, data = {"loss": "squared", "outputs": cl.Matrix()}, planted((60, 50), 2, 1500)
    else:
        spec, data = {"loss": loss}, classes_for(loss, p=60)[:2]
    compiled = cl.compile({**spec, "regularizer": regularizer}, *data)
    model = compiled.solve()
    optimum = compiled.verify(model)
    model.coef = 0.97 * model.coef
    spoilt = compiled.verify(model)
    assert (optimum.status, spoilt.status) == ("optimal", "inaccurate")
    assert spoilt.lower_bound <= optimum.objective * (1 + 1e-9)


@pytest.mark.parametrize("loss", [*JOINT_LOSSES, {"type": "huber"}, {"type": "hinge"}], ids=label)
@settings(max_examples=8)
@given(regularizer=st.sampled_from(MATRIX_REGULARIZERS), seed=st.integers(0, 10**6))
def test_the_laws_hold_for_many_outputs(loss, regularizer, seed):
    """Shifts, units, repeated rows, order and names, all at once."""
    X, y, _ = classes_for(loss, seed)
    random = np.random.default_rng(seed)
    spec = {"loss": loss, "regularizer": [regularizer, "l2"], "features": {"standardize": True}}
    spec["outputs"] = cl.Multiclass()
    counts = np.append([1, 1, 1], random.integers(0, 4, len(y) - 3))
    before = fit(spec, X, y, weight=counts)
    rows = random.permutation(np.repeat(np.arange(len(y)), counts))
    changed = (X + np.array([0, 100, 0, -1e5, 3])) * [1e-6, 1, 1e7, 30, 0.01]
    after = fit(spec, changed[rows], np.array(["c", "a", "b"])[y[rows]], solver="clarabel")
    assert after.result.objective == pytest.approx(before.result.objective, rel=2e-6)
    seen = [
        np.array(list(m.to_dict()["standardized_coefficients"].values())) for m in (before, after)
    ]
    assert seen[1][:, [2, 0, 1]] == pytest.approx(seen[0], abs=2e-2)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_what_all_classes_share_is_reported_as_zero(solver):
    X, y, _ = classes_for({"type": "softmax"})
    model = fit(
        {"loss": "softmax", "regularizer": cl.L1(features=["x0"])}, X + 50, y, solver=solver
    )
    assert model.result.warnings == []
    assert [model.intercept.sum(), *model.coef[1:].sum(axis=1)] == pytest.approx([0] * 5, abs=1e-9)


def test_separable_classes_are_explained():
    X, y, _ = classes_for({"type": "softmax"})
    X[:, 3] = y == 2
    with pytest.raises(cl.UnboundedError, match=r"separable.*'x3'"):
        cl.solve({"loss": "softmax"}, X, y)
    with pytest.raises(cl.InfeasibleError, match="multiclass_hinge"):
        cl.solve({"loss": "hard_margin"}, X, y)
    labels = pd.DataFrame({"some": y == 1, "never": False})
    with pytest.raises(cl.UnboundedError, match="target of 'never'"):
        cl.solve({"loss": "logistic", "regularizer": "l2"}, X, labels)


def test_a_column_that_is_constant_within_a_task_is_named():
    frame = pd.read_csv(SPECS / "data" / "exam.csv.gz")
    spec = {
        "loss": "squared",
        "features": ["standLRT", "schavg"],
        "outputs": cl.Real("normexam", "school"),
    }
    with pytest.warns(cl.ConvexLearnWarning, match=r"of 'schavg'.*some task's rows"):
        model = cl.solve(spec, frame)
    own = frame[frame.school == 7]
    assert model.coef[0, model.outputs.index(7)] == pytest.approx(
        np.polyfit(own.standLRT, own.normexam, 1)[0]
    )
