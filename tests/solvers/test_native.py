"""The native solvers' fast paths, each against a plain twin."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import convexlearn as cl
from convexlearn import parallel
from convexlearn.features.operators import Dense, Sparse
from convexlearn.problem import normal
from convexlearn.solvers.native import interior_point
from tests.support.cases import ALL_LOSSES, data_for, fit, general_solver, label
from tests.support.oracle import Oracle

PIECEWISE = [
    "absolute",
    cl.Quantile(0.05),
    "epsilon_insensitive",
    "hinge",
    "minimax",
    "hard_margin",
]


@pytest.mark.parametrize(
    ("loss", "keys", "solver"),
    [
        ("squared", {"regularizer": "l2"}, "least_squares"),
        ("squared", {"regularizer": "l1", "constraints": "simplex"}, "interior_point"),
        ("absolute", {}, "interior_point"),
        ("minimax", {"regularizer": "linf"}, "interior_point"),
        ("hinge", {"regularizer": ["l2", "total_variation"]}, "interior_point"),
        ("huber", {"regularizer": "l1"}, "coordinate_descent"),
        ("huber", {"regularizer": "total_variation"}, "interior_point"),
        ("huber", {}, "newton"),
        (
            "logistic",
            {"regularizer": "l1", "constraints": cl.Bounds(lower=0)},
            "coordinate_descent",
        ),
        ("logistic", {"regularizer": "l1", "constraints": "simplex"}, "newton"),
        ("poisson", {"regularizer": "frobenius"}, "newton"),
        ("hinge", {"regularizer": "frobenius"}, "interior_point"),
    ],
)
def test_auto_takes_the_tuned_path(loss, keys, solver):
    compiled = cl.compile({"loss": loss, **keys}, *data_for(loss))
    assert compiled.explain().solver == compiled.solve().result.solver == solver


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
def test_the_cut_into_row_blocks_changes_nothing(loss, monkeypatch):
    spec, (X, y) = {"loss": loss, "regularizer": "elastic_net"}, data_for(loss, n=500)
    whole = fit(spec, X, y)
    monkeypatch.setattr(parallel, "_BLOCK_ROWS", 1)
    assert len(parallel.row_blocks(500, 5)) > 3
    for solver in ("auto", general_solver(loss)):
        cut = fit(spec, X, y, solver=solver)
        assert cut.result.objective == pytest.approx(whole.result.objective, rel=1e-6)


def test_threads_change_nothing_and_leave_blas_as_it_was():
    X, y = data_for("absolute", n=30_000, p=20)
    with threadpool_limits(1):
        serial = fit({"loss": "absolute"}, X, y)
    with threadpool_limits(2):
        before = threadpool_info()
        assert np.array_equal(fit({"loss": "absolute"}, X, y).coef, serial.coef)
        assert threadpool_info() == before


@pytest.mark.parametrize("too_bold", [False, True])
@pytest.mark.parametrize("loss", PIECEWISE, ids=str)
def test_setting_rows_aside_changes_nothing(loss, too_bold, monkeypatch):
    spec, (X, y) = {"loss": loss, "regularizer": "l1"}, data_for(loss, n=12_000, p=10)
    calls, undecided = [], interior_point.undecided

    def counted(state, caution):
        mask = undecided(state, caution / 100 if too_bold else caution)
        calls.append(mask.mean())
        return mask

    monkeypatch.setattr(interior_point, "undecided", counted)
    fast = fit(spec, X, y, solver="interior_point")
    assert min(calls) < 0.3
    monkeypatch.setattr(interior_point, "_LEAST_TO_SETTLE", np.inf)
    plain = fit(spec, X, y, solver="interior_point")
    assert fast.result.objective == pytest.approx(plain.result.objective, rel=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_least_absolute_deviations_ends_on_the_best_vertex(seed):
    """Small integers make ties, so the optimum is often a whole face."""
    random = np.random.default_rng(seed)
    X, y = random.integers(0, 4, (12, 2)), random.integers(0, 5, 12)
    A = np.c_[X, np.ones(12)]
    triples = [
        rows
        for rows in map(list, itertools.combinations(range(12), 3))
        if abs(np.linalg.det(A[rows])) > 0.5
    ]
    vertices = np.array([np.linalg.solve(A[rows], y[rows]) for rows in triples])
    model = fit({"loss": "absolute"}, X, y)
    assert model.result.objective == pytest.approx(np.abs(vertices @ A.T - y).sum(axis=1).min())
    assert np.abs(vertices - [*model.coef, model.intercept]).max(axis=1).min() < 1e-12


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_a_badly_conditioned_design(loss):
    x = np.linspace(1, 2, 200)
    y = np.sin(6 * x) + 0.1 * np.random.default_rng(0).normal(size=200)
    X = np.vander(x, 9, increasing=True)[:, 1:]
    well_conditioned = np.polynomial.legendre.legvander(2 * x - 3, 8)[:, 1:]
    expected = Oracle({"loss": loss}, well_conditioned, y).solve()
    assert fit({"loss": loss}, X, y).result.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("space", ["columns", "rows", "iterative"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_the_normal_equations_in_every_space(space, layout, monkeypatch):
    spec = {"loss": "squared", "regularizer": "l1", "constraints": cl.Linear({"x0": 1}, equals=1)}
    X, y = data_for("squared", n=20, p=200)
    problem, random = cl.compile(spec, layout(X), y)._task.problem, np.random.default_rng(0)
    weights = [random.uniform(0.1, 2, term.operator.shape[0]) for term in problem.terms]
    weights[1][:5] = 1e-9
    matrices = [term.operator.to_sparse().toarray() for term in problem.terms]
    system = sum(A.T @ (d[:, None] * A) for A, d in zip(matrices, weights, strict=True))
    monkeypatch.setattr(normal, "space_of", lambda _: space)
    x = random.normal(size=problem.width)
    assert normal.normal_equations(problem, weights)(system @ x) == pytest.approx(x, abs=1e-5)


@pytest.mark.parametrize("make", [Dense, lambda A: Sparse(sparse.csr_array(A))])
def test_a_gram_matrix_that_is_updated_equals_a_fresh_one(make):
    random = np.random.default_rng(0)
    A, d = random.normal(size=(9000, 20)), random.uniform(size=9000)
    d[0] = 1e16
    operator = make(A)
    for _ in range(4):
        assert operator.gram(d) == pytest.approx(A.T @ (d[:, None] * A), rel=1e-9, abs=1e-9)
        d = np.where(np.arange(9000) % 20 == 0, random.uniform(size=9000), d)


def test_a_large_sparse_problem_is_never_dense():
    X = sparse.random_array((6000, 9000), density=0.002, rng=np.random.default_rng(0), format="csr")
    y = X @ np.random.default_rng(1).normal(size=9000) > 0
    model = fit({"loss": "logistic", "regularizer": "l2"}, X, y)
    slope = 1 / (1 + np.exp(-model.decision_function(X))) - y
    assert model.result.solver == "newton_cg"
    assert X.T @ slope + model.coef == pytest.approx(np.zeros(9000), abs=1e-3)
