"""Memory follows the data, and what cannot fit is refused before it is allocated."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import convexlearn as cl
from convexlearn import memory
from convexlearn.certificate import existence
from convexlearn.cli import predict
from convexlearn.compiler.inputs import size_checks
from convexlearn.families.linear.diagnosis import separation
from convexlearn.features.operators import Dense, Sparse
from convexlearn.features.per_output import Contrasts

SOFTMAX = {"loss": "softmax", "regularizer": "l2"}


def classes(n, p, k):
    return np.random.default_rng(0).normal(size=(n, p)), np.arange(n) % k


def peak_of(action):
    """Return the most bytes that the second run holds. The first makes the imports."""
    action()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("k", [3, 40])
@pytest.mark.parametrize("held", [Dense, lambda X: Sparse(sparse.csr_array(X))])
def test_contrasts_act_like_the_matrix_that_they_stand_for(k, held):
    random, n, p = np.random.default_rng(k), 60, 4
    X, reference = random.normal(size=(n, p)), random.integers(0, k, n)
    others = [[c for c in range(k) if c != own] for own in reference]
    signs = [
        np.eye(k)[others[i][j]] - np.eye(k)[reference[i]] for j in range(k - 1) for i in range(n)
    ]
    A = np.array([np.kron(sign, X[e % n]) for e, sign in enumerate(signs)])
    design = Contrasts(held(X), k, reference)
    w, d, q = random.normal(size=k * p), random.random(len(A)), random.random((k, n))
    rows, columns = random.integers(0, len(A), 9), np.arange(0, k * p, 2)
    assert np.allclose(design.apply(w), A @ w)
    assert np.allclose(design.adjoint(d), d @ A)
    assert np.allclose(design.gram(d), A.T * d @ A)
    assert np.allclose(design.row_norms, np.linalg.norm(A, axis=1))
    assert np.allclose(design.take(rows, columns), A[np.ix_(rows, columns)])
    assert np.allclose(design.rows(rows).to_sparse().toarray(), A[rows])
    curvatures = [np.diag(own[1:]) - np.outer(own[1:], own[1:]) / own.sum() for own in q.T]
    hessian = sum(A[i::n].T @ each @ A[i::n] for i, each in enumerate(curvatures))
    assert np.allclose(design.coupled_gram(q), hessian)
    pairs, weights = design.pairs(q, most=n * k * k)
    assert np.allclose(pairs.gram(weights), hessian)
    assert design.pairs(q, most=n) is None


def test_many_classes_get_scikit_learns_fit_within_the_estimate():
    X, y = classes(2000, 3, 400)
    model = cl.solve(SOFTMAX, X, y)
    expected = LogisticRegression(tol=1e-9, max_iter=500).fit(X, y).predict_proba(X)
    assert model.result.status == "optimal"
    assert np.allclose(model.predict_proba(X), expected, rtol=2e-2)
    assert peak_of(lambda: cl.solve(SOFTMAX, X, y)) < 8 * size_checks._PER_CONTRAST * 2000 * 400


@pytest.mark.parametrize(
    "spec",
    [
        SOFTMAX,
        SOFTMAX | {"kernel": "rbf"},
        {"loss": "softmax"},
        {"loss": "logistic", "regularizer": "l2", "outputs": {"type": "multiclass"}},
    ],
)
@pytest.mark.parametrize("largest_factor", [4000, 10])
def test_many_outputs_need_no_linear_program_to_have_a_minimiser(spec, largest_factor, monkeypatch):
    monkeypatch.delattr(separation, "_free_direction")
    monkeypatch.setattr(existence, "LARGEST_FACTOR", largest_factor)
    assert cl.solve(spec, *classes(400, 2, 40)).result.status == "optimal"


@pytest.mark.parametrize("largest_factor", [4000, 10])
@pytest.mark.parametrize("loss", ["softmax", "logistic"])
def test_one_separable_class_among_many_is_found(loss, largest_factor, monkeypatch):
    monkeypatch.setattr(existence, "LARGEST_FACTOR", largest_factor)
    X, y = classes(400, 2, 40)
    X[y == 17, 1] += 20
    with pytest.raises(cl.UnboundedError, match="'x1'"):
        cl.solve({"loss": loss, "outputs": {"type": "multiclass"}}, X, y)


def test_separation_on_sparse_data_stays_sparse():
    n, levels = 12_000, 6000
    data, counts = {"shop": np.arange(n) % levels}, 1.0 * (np.arange(n) % levels != 77)

    def diagnose():
        with pytest.raises(cl.UnboundedError, match="shop=77"):
            cl.solve({"loss": "poisson", "features": {"categorical": True}}, data, counts)

    assert peak_of(diagnose) < 8 * n * levels / 20


@pytest.mark.parametrize(
    "spec, X, y, said",
    [
        (
            SOFTMAX,
            *classes(20_000, 2, 2000),
            "2,000 classes on 20,000 rows would take about 5.1 GB",
        ),
        (SOFTMAX, sparse.eye_array(200, 500_000), np.arange(200) % 100, "500,000 features"),
        (
            {"loss": {"type": "quantile", "tau": list(np.arange(1, 50) / 50), "noncrossing": True}},
            *classes(40_000, 2, 7),
            "49 outputs on 40,000 rows",
        ),
    ],
)
def test_what_cannot_fit_is_refused_with_its_estimate(spec, X, y, said, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1e9)

    def refuse():
        with pytest.raises(cl.SpecError, match=f"{said}.*1.0 GB is available"):
            cl.solve(spec, X, y)

    assert peak_of(refuse) < 2e8


def test_label_lists_are_refused_before_they_are_spread_out(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1e9)
    (path := tmp_path / "tags.svm").write_text("".join(f"{i},{i + 1} 1:1\n" for i in range(5000)))

    def refuse():
        with pytest.raises(cl.SpecError, match="5,001 outputs on 5,000 rows"):
            cl.solve({"loss": "logistic", "regularizer": "l2"}, path)

    assert peak_of(refuse) < 5000**2


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a limit on address space.")
def test_a_limit_on_address_space_counts():
    program = (
        "import resource; from convexlearn.memory import available;"
        "resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)); print(available())"
    )
    assert 5e8 < float(subprocess.check_output([sys.executable, "-c", program])) < 1e9


def test_what_follows_a_fit_is_held_to_the_memory_too(monkeypatch):
    X, y = classes(1000, 2, 100)
    model, compiled = cl.solve(SOFTMAX, X, y), cl.compile(SOFTMAX, X, y)
    monkeypatch.setattr(memory, "available", lambda: 3e7)
    with pytest.raises(cl.SpecError, match=r"A path of 100 points would take about 0\.1 GB"):
        compiled.path()
    assert len(compiled.path(strengths=[10, 1])) == 2
    with pytest.raises(cl.DataError, match="100 scores for each of 20,000 rows"):
        model.predict(np.tile(X, (20, 1)))
    assert compiled.explain().size is None


@pytest.mark.parametrize("name, read", [("p.csv", pd.read_csv), ("p.parquet", pd.read_parquet)])
def test_predictions_that_are_written_in_slices_are_whole(name, read, run, tmp_path, monkeypatch):
    X, y = classes(50, 2, 4)
    (model := cl.solve(SOFTMAX, X, y)).save(tmp_path / "model.zip")
    np.savez(tmp_path / "rows.npz", X=X)
    monkeypatch.setattr(predict, "_CELLS_AT_ONCE", 70)
    run("predict", tmp_path / "model.zip", tmp_path / "rows.npz", "--out", tmp_path / name)
    written = read(tmp_path / name)
    assert written["prediction"].tolist() == model.predict(X).tolist()
    assert np.allclose(written.filter(like="p_"), model.predict_proba(X))
