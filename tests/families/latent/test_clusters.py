"""Clusters against enumeration, CVXPY and scikit-learn, and the saved models of each new kind."""

import itertools
import json
import zipfile
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import kl_div
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import convexlearn as cl
from tests.conftest import ROOT, SPECS

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
SAVED = ROOT / "tests" / "fixtures" / "latent"


def clusters(count=None, loss="squared", solver="auto", **keys):
    outputs = {"type": "clusters", "count": count, **keys}
    return {"outputs": outputs, "loss": loss, "solve": {"solver": solver}}


def partitions(n, k):
    for rest in itertools.product(range(k), repeat=n - 1):
        yield [np.flatnonzero(np.array((0, *rest)) == c) for c in {0, *rest}]


def inertia(X, w, parts):
    return sum(w[i] @ ((X[i] - w[i] @ X[i] / w[i].sum()) ** 2).sum(axis=1) / 2 for i in parts)


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(1, 3))
def test_the_bound_of_kmeans_is_below_every_clustering(seed, k):
    random = np.random.default_rng(seed)
    X, w = random.normal(size=(6, 3)), random.uniform(0.5, 2, 6)
    model = cl.solve(clusters(k), X, weight=w)
    best, found = min(inertia(X, w, parts) for parts in partitions(6, k)), model.result.relaxation
    assert model.result.status == "optimal" and found.bound <= best * (1 + 1e-12)
    assert found.rounded == pytest.approx(best)
    assert model.predict(X).tolist() == model.labels.tolist()


@pytest.mark.parametrize("solver", ["splitting", "clarabel", "scs"])
def test_the_relaxation_is_that_of_peng_and_wei(solver, tmp_path):
    X = np.random.default_rng(0).normal(size=(16, 4))
    Z = cp.Variable((16, 16), PSD=True)
    limits = [Z >= 0, cp.sum(Z, axis=1) == 1, cp.trace(Z) == 3]
    objective = cp.Minimize(((X**2).sum() - cp.trace(X @ X.T @ Z)) / 2)
    expected = cp.Problem(objective, limits).solve(solver="CLARABEL")
    compiled = cl.compile(clusters(3, solver=solver), X)
    (model := compiled.solve()).save(tmp_path / "m.zip")
    assert model.result.status == compiled.verify(tmp_path / "m.zip").status == "optimal"
    assert model.result.objective == pytest.approx(expected, rel=2e-6)
    assert model.result.relaxation.rounded > 1.001 * expected
    assert compiled.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(expected, rel=1e-6)
    compiled.export(tmp_path / "p.dat-s")
    model._state.duals["pairs"][:] = 0.0
    assert compiled.verify(model).status == "inaccurate"


@pytest.mark.parametrize(
    ("loss", "keys"),
    [
        ("squared", {"count": 4}),
        ("squared", {"method": "exemplars"}),
        ("absolute", {"count": 4}),
        ("poisson", {"count": 4}),
        ("logistic", {"count": 4}),
        ({"type": "matching", "transfer": "softmax"}, {"count": 4}),
    ],
)
def test_separated_clusters_are_recovered(loss, keys):
    random, truth = np.random.default_rng(0), np.arange(200) % 4
    is_high = np.eye(4)[truth].repeat(4, axis=1)
    X = 1.0 * random.poisson(1 + 30 * is_high)
    if loss == "logistic":
        X = np.abs(is_high - (random.random(X.shape) < 0.02))
    X = X / X.sum(axis=1, keepdims=True) if isinstance(loss, dict) else X
    compiled = cl.compile(clusters(loss=loss, **keys), X[:150])
    model = compiled.solve()
    assert model.result.status == compiled.verify(model).status == "optimal"
    assert adjusted_rand_score(truth, model.predict(X)) == 1
    if model.exemplars is None:
        assert model.result.relaxation.gap <= 1e-4
        np.testing.assert_allclose(model.centres[0], X[:150][model.labels == 0].mean(axis=0))
    model._state.predictor.clusters.centres[0] = model._state.predictor.clusters.centres[1]
    assert compiled.verify(model).status == "inaccurate"


@pytest.mark.parametrize("method", ["semidefinite", "exemplars"])
def test_kernels_and_sparse_rows_give_the_same_distances(method, tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 3))
    spec = clusters(3, method=method)
    plain = cl.solve(spec, X)
    linear = {"kernel": {"type": "polynomial", "degree": 1}}
    for keys, rows in (
        ({}, sparse.csr_array(X)),
        (linear, X),
        ({"kernel": "precomputed"}, X @ X.T),
    ):
        (compiled := cl.compile(spec | keys, rows)).solve().save(tmp_path / "m.zip")
        model = cl.load(tmp_path / "m.zip")
        assert compiled.verify(model).status == "optimal"
        assert model.predict(rows).tolist() == plain.labels.tolist()
        assert model.result.metrics["train"] == pytest.approx(plain.result.metrics["train"])


def test_a_kernel_parts_a_ring_from_its_middle():
    angle, truth = np.arange(100.0), np.arange(100) % 2
    X = np.column_stack([np.cos(angle), np.sin(angle)]) * (0.3 + 3 * truth[:, None])
    model = cl.solve(clusters(2) | {"kernel": {"type": "rbf", "gamma": 0.5}}, X[:70])
    assert model.result.status == "optimal" and adjusted_rand_score(truth, model.predict(X)) == 1


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_exemplars_match_cvxpy_and_bound_every_choice(loss):
    random, T = np.random.default_rng(1), 0.7
    X, w, q = random.uniform(0.5, 6, (5, 2)), random.uniform(0.5, 2, 5), cp.Variable(5, nonneg=True)
    d = cdist(X, X, "sqeuclidean") / 2 if loss == "squared" else kl_div(X[:, None], X).sum(axis=2)
    objective = cp.Minimize(-T * w @ cp.log(np.exp(-d / T) @ q))
    expected = cp.Problem(objective, [cp.sum(q) == 1]).solve(solver="CLARABEL")
    best = min(
        sum((w[i] @ d[i]).min() - T * w[i].sum() * np.log(w[i].sum() / w.sum()) for i in parts)
        for parts in partitions(5, 5)
    )
    for solver in ("auto", "clarabel"):
        compiled = cl.compile(clusters(None, loss, solver, temperature=T), X, weight=w)
        result = (model := compiled.solve()).result
        assert result.status == "optimal" and result.objective == pytest.approx(expected, rel=2e-6)
        assert result.relaxation.bound <= best <= result.relaxation.rounded * (1 + 1e-12)
    np.testing.assert_allclose(model.centres, X[model.exemplars])
    assert model.predict_proba(X).argmax(axis=1).tolist() == model.labels.tolist()
    assert compiled.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("method", ["semidefinite", "exemplars"])
def test_twins_single_rows_and_time_limits(method):
    X = np.repeat([[0.0, 1.0], [5.0, 2.0], [5.1, 2.0]], 3, axis=0) + 1e6
    model = cl.solve(clusters(3, method=method), X)
    assert model.result.status == "optimal" and model.labels.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert cl.solve(clusters(1, method=method), X[:1]).result.status == "optimal"
    with pytest.raises(cl.SpecError, match="one sample"):
        cl.solve(clusters(2, method=method), X[:1])
    spec = clusters(3, method=method) | {"solve": {"time_limit": 1e-9}}
    result = cl.solve(spec, np.random.default_rng(0).normal(size=(60, 3))).result
    assert result.status == "limit" and result.relaxation.bound < result.relaxation.rounded


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (clusters(), "how many"),
        (clusters(4), "only 3 different rows"),
        (clusters(2, "poisson", method="semidefinite"), "use `exemplars`"),
        (clusters(2, "hinge"), "no divergence"),
        (clusters(2, "residual_norm"), "on each cell"),
        (clusters(2, "relaxed_clipping"), "on each cell"),
        (clusters(2) | {"uncertainty": "conformal"}, "No uncertainty"),
        (clusters(2, {"type": "huber", "delta": [1, 2]}), "nothing is tuned"),
        (clusters(2) | {"regularizer": "l2"}, "take none"),
        (clusters(2, solver="newton"), "cannot cluster"),
        (clusters(2, solver="ecos"), "semidefinite"),
    ],
)
def test_refusals(spec, said):
    with pytest.raises(cl.SpecError, match=said):
        cl.solve(spec, np.eye(3).repeat(2, axis=0))


@pytest.mark.parametrize("method", ["semidefinite", "exemplars"])
@pytest.mark.parametrize("spoilt", ["labels", "centres", "gap", "data"])
def test_verify_rejects_clusters_that_are_not_those_judged(method, spoilt):
    X = np.random.default_rng(0).normal(size=(16, 4))
    spec = clusters(3, method=method)
    model = cl.solve(spec, X)
    assert cl.compile(spec, X).verify(model).status == "optimal"
    record = model._state
    if spoilt == "labels":
        record.predictor.clusters.labels[0] = (record.predictor.clusters.labels[0] + 1) % 3
    elif spoilt == "centres":
        record.predictor.clusters.centres[0, 0] += 0.01
    elif spoilt == "gap":
        vars(record.result)["relaxation"] = replace(record.result.relaxation, gap=0.0)
    assert cl.compile(spec, X + 0.01 * (spoilt == "data")).verify(model).status == "inaccurate"


def test_only_large_kmeans_has_a_looser_tolerance_and_says_so():
    X = np.eye(2)[np.arange(501) % 2]
    assert cl.solve(clusters(2), X[:500]).result.tolerance == 1e-6
    compiled = cl.compile(clusters(2), X)
    result, (said,) = compiled.solve().result, compiled.explain().defaults
    assert result.tolerance == 1e-4 and "0.0001" in said and said in result.notes
    assert not cl.compile(clusters(2, solver="scs"), X)._task.is_loose
    assert cl.solve(clusters(2) | {"solve": {"tolerance": 1e-6}}, X).result.tolerance == 1e-6


def test_the_defaults_of_exemplars_are_stated():
    compiled = cl.compile(clusters(2, "poisson"), np.eye(3).repeat(2, axis=0))
    found, said = compiled.solve().to_dict(), compiled.explain().defaults
    assert "temperature" in said[0] and "smoothing` is 0.1" in said[1]
    assert set(said) <= set(found["notes"]) and found["intercept"] is None


def test_too_many_rows_are_refused_before_any_work():
    with pytest.raises(cl.SpecError, match="at most 2,000 rows"):
        cl.compile(clusters(2), np.zeros((2001, 1)))


def test_the_estimators_make_a_pipeline():
    truth = np.arange(30) % 2
    X = np.random.default_rng(0).normal(size=(30, 4)) + 8 * truth[:, None]
    pipeline = make_pipeline(cl.ConvexEncoder(), cl.ConvexClusterer())
    assert adjusted_rand_score(truth, pipeline.fit_predict(X)) == 1
    assert adjusted_rand_score(truth, pipeline.predict(X + 0.1)) == 1
    spec = {"loss": "logistic", "outputs": {"transductive": True}}
    few = np.where(np.arange(30) < 6, truth, np.nan)
    assert cl.ConvexClassifier(spec).fit(X, few).predict(X).tolist() == truth.tolist()


@pytest.mark.parametrize("name", ["codes", "kmeans", "kernel", "exemplars", "transduction"])
def test_saved_models_predict_as_they_did_and_damage_is_noticed(name, tmp_path):
    recorded = json.loads((SAVED / "scores.json").read_text(encoding="utf-8"))[name]
    scores = cl.load(SAVED / f"{name}.zip").decision_function(SPECS / "data" / "stackloss.csv")
    np.testing.assert_allclose(scores[:3], recorded, rtol=1e-6, atol=1e-8)
    with zipfile.ZipFile(SAVED / f"{name}.zip") as old, zipfile.ZipFile(tmp_path / "m", "w") as new:
        header = json.loads(old.read("model.json"))
        header["latent"]["rows"] = header["latent"].get("centres") or header["latent"]["dictionary"]
        for member in old.namelist():
            new.writestr(member, json.dumps(header) if member == "model.json" else old.read(member))
    with pytest.raises(cl.ModelFileError, match="damaged"):
        cl.load(tmp_path / "m")
