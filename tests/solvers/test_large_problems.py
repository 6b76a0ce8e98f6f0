"""The routes for wide, sparse and tall data, each against CVXPY or a route that visits
everything."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Lasso
from sklearn.svm import LinearSVC

import convexlearn as cl
from convexlearn import parallel
from convexlearn.features import design
from convexlearn.solvers.attempts import BareProblem
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native import subsample
from convexlearn.solvers.native.coordinate import costs, group_scales, quadratic_models
from convexlearn.solvers.native.coordinate import descent as coordinate_descent
from convexlearn.solvers.search import search
from tests.support.cases import data_for, fit, label
from tests.support.cvxpy_check import check
from tests.support.matrix_cases import agrees, classes_for, targets_for

LAYOUTS = pytest.mark.parametrize(
    "layout", [np.asarray, sparse.csr_array, sparse.csc_array], ids=["dense", "csr", "csc"]
)
FIVES = [[f"x{j}" for j in range(first, first + 5)] for first in range(0, 240, 5)]
SPARSE_PENALTIES = {
    "l1": {"regularizer": {"type": "l1", "strength": 1.5}},
    "elastic_net": {"regularizer": {"type": "elastic_net", "strength": 1.5}},
    "groups": {"regularizer": {"type": "group_l2", "strength": 3, "groups": FIVES}},
    "uneven_groups_and_ridge": {
        "regularizer": [
            {
                "type": "group_l2",
                "strength": 3,
                "groups": [FIVES[0] + FIVES[7], *FIVES[8:], ["x9"]],
            },
            {"type": "l2", "strength": 0.5},
        ]
    },
    "sparse_groups": {
        "regularizer": [{"type": "group_l2", "strength": 2, "groups": FIVES[1:]}, {"type": "l1"}]
    },
    "nonnegative": {
        "regularizer": {"type": "l1", "weights": [0, 0] + [1.5] * 238},
        "constraints": {"type": "bounds", "lower": 0, "upper": 0.3},
    },
}


def wide(loss, n=70, p=240, seed=0):
    X, y = data_for(loss, seed, n, p)
    return X * (np.random.default_rng(seed).random(X.shape) < 0.4), y


def text_like(n, p, per_row=30, seed=0):
    random, chance = np.random.default_rng(seed), 1 / (np.arange(p) + 10.0)
    words = random.choice(p, n * per_row, p=chance / chance.sum())
    X = sparse.csr_array((np.ones(len(words)), (np.arange(len(words)) // per_row, words)), (n, p))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    signal = X[:, :200] @ random.normal(size=200)
    return X / np.sqrt(per_row), (signal - signal.mean()) / signal.std() + random.normal(size=n) / 3


@LAYOUTS
@pytest.mark.parametrize("penalty", SPARSE_PENALTIES)
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber"])
@pytest.mark.grid
def test_coordinate_descent_on_wide_data(loss, penalty, layout):
    spec, (X, y) = {"loss": loss, **SPARSE_PENALTIES[penalty]}, wide(loss)
    weight = 1.0 + np.arange(len(y)) % 3
    check(spec, X, y, ["coordinate_descent"], layout(X), weight=weight, offset=X[:, 0] / 10)


@LAYOUTS
@pytest.mark.parametrize("on_gram", [True, False], ids=["gram", "columns"])
@pytest.mark.parametrize("penalty", ["l1", "elastic_net", "nonnegative"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber"])
@pytest.mark.grid
def test_the_compiled_loops_that_large_data_get(loss, penalty, on_gram, layout, monkeypatch):
    monkeypatch.setattr(quadratic_models, "_LEAST_FOR_NUMBA", 0)
    monkeypatch.setattr(quadratic_models.QuadraticModels, "_prefers_gram", lambda _: on_gram)
    monkeypatch.setattr(costs, "WIDEST_GRAM", 0)
    spec, (X, y) = {"loss": loss, **SPARSE_PENALTIES[penalty]}, wide(loss)
    weight = 1.0 + np.arange(len(y)) % 3
    check(spec, X, y, ["coordinate_descent"], layout(X), weight=weight, offset=X[:, 0] / 10)


@pytest.mark.parametrize("penalty", ["groups", "uneven_groups_and_ridge", "sparse_groups"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_rescaling_the_groups_proves_rough_sweeps(loss, penalty, monkeypatch):
    steps = []
    monkeypatch.setattr(group_scales, "LEAST_COSTLY", 0)
    monkeypatch.setattr(
        quadratic_models,
        "rescaled",
        lambda *a: steps.append(group_scales.rescaled(*a)) or steps[-1],
    )
    spec, (X, y) = {"loss": loss, **SPARSE_PENALTIES[penalty]}, wide(loss, n=100)
    check(spec, X, y, ["coordinate_descent"], weight=1.0 + np.arange(len(y)) % 3)
    assert steps[-1] is not None


@pytest.mark.parametrize("regularizer", ["l1", "l21"])
def test_the_length_of_many_outputs_residuals(regularizer):
    spec = {"loss": "residual_norm", "regularizer": {"type": regularizer, "strength": 2.5}}
    X, Y = targets_for({"type": "squared"}, p=130)
    ours, other = (
        fit(spec, X, Y, solver=each).result for each in ("coordinate_descent", "clarabel")
    )
    assert ours.objective == pytest.approx(other.objective, rel=2e-6)


@pytest.mark.parametrize("penalty", SPARSE_PENALTIES)
@pytest.mark.parametrize("loss", ["absolute", "hinge", "minimax"])
def test_a_working_set_for_losses_with_kinks(loss, penalty):
    X, y = wide(loss)
    spec = {"loss": loss, **SPARSE_PENALTIES[penalty]}
    check(spec, 20 * X if loss == "minimax" else X, y, ["working_set"])


@LAYOUTS
@pytest.mark.parametrize("regularizer", ["l1", "l21", "elastic_net"])
@pytest.mark.parametrize("loss", ["softmax", "squared", "logistic"])
def test_coordinate_descent_with_many_outputs(loss, regularizer, layout):
    spec = {"loss": {"type": loss}, "regularizer": {"type": regularizer, "strength": 1.5}}
    if loss == "softmax":
        X, y, Y = classes_for(spec["loss"], p=130)
    else:
        X, Y = targets_for(spec["loss"], p=130)
        Y[1::4, 1], y = np.nan if regularizer == "l21" else Y[1::4, 1], Y
    agrees(spec, X, y, Y, ["coordinate_descent"], layout(X), joint=loss == "softmax")


@pytest.mark.parametrize("regularizer", ["l1", "l21"])
def test_newton_steps_finish_many_outputs_on_nearly_equal_columns(regularizer):
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 1)) + 1e-2 * random.normal(size=(120, 30)).cumsum(axis=1)
    y = X @ random.normal(size=(30, 3)) + 0.01 * random.normal(size=(120, 3))
    spec = {"loss": "squared", "regularizer": {"type": regularizer, "strength": 1e-3}}
    agrees(spec, X, y, y, ["coordinate_descent"])


@pytest.mark.parametrize("loss", ["logistic", "huber"])
def test_large_gradients_at_bounds_do_not_loosen_the_others(loss):
    X, y = data_for(loss, 0, 300, 90)
    bounds = {"type": "bounds", "lower": -0.05, "upper": 0.1}
    spec = {"loss": loss, "regularizer": {"type": "l1", "strength": 0.02}, "constraints": bounds}
    check(spec, X, y, ["coordinate_descent"])


def test_coordinate_descent_gives_way_when_its_visits_are_spent(monkeypatch):
    monkeypatch.setattr(quadratic_models, "_LEAST_FOR_NUMBA", 0)
    X, y = wide("squared")
    problem = cl.compile({"loss": "squared", **SPARSE_PENALTIES["l1"]}, X, y)._task.problem
    proved = []
    for visits in (0, np.inf):
        routes = [coordinate_descent.CoordinateDescent(visits)]
        with np.errstate(all="ignore"):
            proved.append(search(BareProblem(problem), routes, 1e-6, Budget()).is_proved)
    assert proved == [False, True]


@pytest.mark.parametrize("strength", [1.0, 0.05])
def test_the_square_root_lasso_also_where_it_fits_exactly(strength):
    spec = {"loss": "residual_norm", "regularizer": {"type": "l1", "strength": 2 * strength}}
    check(spec, *wide("squared"), ["auto", *["coordinate_descent"] * (strength == 1)])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(0.02, 1.2), st.floats(0, 0.99), st.booleans())
def test_the_lasso_equals_scikit_learns(seed, share, correlation, intercept):
    random = np.random.default_rng(seed)
    X = random.normal(size=(40, 150))
    X = (1 - correlation) * X + correlation * X[:, :1] + random.normal(size=150)
    y = X[:, :4].sum(axis=1) + random.normal(size=40)
    strength = share * np.abs(X.T @ (y - intercept * y.mean())).max()
    spec = {"loss": "squared", "regularizer": cl.L1(strength), "intercept": intercept}
    ours = fit(spec, X, y, solver="coordinate_descent").result
    peer = Lasso(strength / 40, fit_intercept=intercept, tol=1e-10, max_iter=10**6).fit(X, y)
    reached = np.sum((peer.predict(X) - y) ** 2) / 2 + strength * np.abs(peer.coef_).sum()
    assert ours.lower_bound <= reached * (1 + 1e-12)
    assert ours.objective == pytest.approx(reached, rel=1e-6)


@LAYOUTS
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "loss", ["hinge", "squared_hinge", "epsilon_insensitive", "huber", "quantile", "hard_margin"]
)
def test_dual_coordinates(loss, intercept, layout):
    X, y = wide(loss, p=120)
    spec = {"loss": loss, "regularizer": "elastic_net", "intercept": intercept}
    check(spec, X, y, ["dual_coordinate"], layout(X), weight=1.0 + np.arange(len(y)) % 2)


@LAYOUTS
@pytest.mark.parametrize("shape", [(5000, 4), (90, 30)], ids=["sampled", "whole"])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "huber"])
def test_quasi_newton(loss, shape, layout):
    X, y = data_for(loss, 0, *shape)
    spec = {"loss": loss, "regularizer": "l2"}
    found, plain = (
        fit(spec, layout(X), y, solver="quasi_newton"),
        fit(spec, X, y, solver="clarabel"),
    )
    assert (found.result.status, found.result.solver) == ("optimal", "quasi_newton")
    assert found.result.objective == pytest.approx(plain.result.objective, rel=2e-6)


def test_the_sparse_svm_equals_liblinears():
    X, y = text_like(9000, 12_000)
    y = np.sign(y)
    model = fit({"loss": "hinge", "regularizer": "l2", "intercept": False}, X, y)
    peer = LinearSVC(loss="hinge", fit_intercept=False, tol=1e-7, max_iter=10**5).fit(X, y).coef_[0]
    assert model.result.solver == "dual_coordinate"
    reached = np.maximum(1 - y * (X @ peer), 0).sum() + peer @ peer / 2
    assert model.result.objective == pytest.approx(reached, rel=1e-6)


@pytest.mark.parametrize(
    ("loss", "regularizer"),
    [("squared", cl.L1(300)), ("logistic", cl.L1(100)), ("hinge", cl.L2(100)), ("logistic", "l2")],
    ids=str,
)
def test_standardised_sparse_data_is_never_dense(loss, regularizer):
    X, y = text_like(8000, 12_000)
    spec = {"loss": loss, "regularizer": regularizer, "features": {"standardize": True}}
    fit(spec, X[:7900], np.sign(y[:7900]))
    tracemalloc.start()
    fit(spec, X, np.sign(y))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.shape[0] * X.shape[1] / 10


@pytest.mark.parametrize("intercept", [True, False])
def test_compiled_sparse_passes_equal_scipys(intercept, monkeypatch):
    X, _ = text_like(300, 200)
    kept, d = np.array([70, 3, 11, 0, 200][: 4 + intercept]), np.arange(300.0) % 4
    (plain,), _ = design.conditioned(X, [slice(0, 300)], intercept, 0.0)
    A = plain.matrix.toarray()
    monkeypatch.setattr(design, "LEAST_COMPILED", 0)
    monkeypatch.setattr("convexlearn.features.operators.LEAST_COMPILED", 0)
    (fast,), _ = design.conditioned(X, [slice(0, 300)], intercept, 0.0)
    assert fast.counts is not None
    assert np.array_equal(fast.matrix.toarray(), A)
    assert np.array_equal(fast.columns(kept).toarray(), A[:, kept])
    assert fast.gram(d) == pytest.approx(A.T @ (d[:, None] * A))
    assert fast.column_norms == pytest.approx(np.linalg.norm(A, axis=0))


@pytest.mark.parametrize("band", [3.0, 0.05], ids=["usual", "too_narrow"])
@pytest.mark.parametrize(
    "loss",
    [
        {"type": "quantile", "tau": 0.05},
        *({"type": name} for name in ("huber", "epsilon_insensitive", "minimax")),
        *({"type": name} for name in ("hinge", "squared_hinge", "hard_margin")),
    ],
    ids=label,
)
def test_a_subsample_changes_nothing(loss, band, monkeypatch):
    sizes, solve = [], subsample.solve_subproblem
    monkeypatch.setattr(subsample, "_BAND", band)
    monkeypatch.setattr(parallel, "_BLOCK_ROWS", 4000)
    monkeypatch.setattr(
        subsample,
        "solve_subproblem",
        lambda part, *rest: sizes.append(part.n_rows) or solve(part, *rest),
    )
    X, y = data_for(loss, n=12_000, p=5)
    # A rare category, which the sample will miss.
    X = np.column_stack([X, np.arange(len(y)) % 5000 == 7])
    spec = {"loss": loss, "regularizer": "l1", "constraints": cl.Bounds(upper=1e3)}
    weight = None if loss["type"] == "minimax" else 1 + np.arange(len(y)) % 3
    fast = fit(spec, X, y, solver="subsample", weight=weight)
    plain = fit(spec, X, y, solver="interior_point", weight=weight)
    assert fast.result.objective == pytest.approx(plain.result.objective, rel=1e-6)
    assert sizes[0] < 0.4 * len(y) * (1 + (loss["type"] == "minimax"))


def test_a_subsample_of_tied_sparse_rows_in_sorted_order():
    random = np.random.default_rng(0)
    X = (random.random((6000, 8)) < 0.2) * 1.0
    y = np.round(X @ np.arange(8) + random.normal(size=6000))
    X, y = X[np.argsort(y)], np.sort(y)
    check({"loss": "absolute"}, X, y, ["subsample"], sparse.csr_array(X))


@pytest.mark.parametrize("used", [100, 300])
def test_twins_are_named_among_many_coefficients(used):
    random = np.random.default_rng(0)
    X = random.normal(size=(900, used))
    y = X @ random.uniform(1, 2, used) + random.normal(size=900)
    spec = {"loss": "squared", "regularizer": "l1"}
    assert not fit(spec, X, y).result.warnings
    (warning,) = fit(spec, np.column_stack([X, -X[:, 7]]), y).result.warnings
    assert f"of 'x7', 'x{used}' are not" in warning.replace(" and ", ", ")


def test_a_wide_design_keeps_its_digits_and_its_constant_columns():
    X, y = wide("squared")
    moved = np.column_stack([X + 1e7, np.full(len(y), 0.1)])
    spec = {"loss": "squared", "regularizer": "l1"}
    model = fit(spec, moved, y)
    assert model.coef[:-1] == pytest.approx(fit(spec, X, y).coef, abs=1e-4)
    assert model.coef[-1] == 0
