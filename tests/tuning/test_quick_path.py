"""Paths that go in batches, and folds that share their squares."""

import gc
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet

import convexlearn as cl
from convexlearn import parallel
from convexlearn.functions.piecewise import Piece, Piecewise
from convexlearn.solvers.native.coordinate import path_follower
from convexlearn.tuning import fold_fits, path
from tests.support.oracle import Oracle
from tests.support.path_cases import LOSSES, PENALTIES, rows_for, spec_at

STRENGTHS = [12.0, 9.0, 8.5, 3.0, 0.8]


@pytest.fixture
def no_single_solves(monkeypatch):
    for module in (path, fold_fits):
        monkeypatch.setattr(module, "points", lambda *_: pytest.fail("the quick path was lost"))


def check_path(loss, penalty, layout=np.asarray):
    X, y, rows = rows_for(loss)
    found = cl.solve_path(spec_at(loss, penalty, 1.0), layout(X), y, strengths=STRENGTHS, **rows)
    assert {result.status for result in found.results} == {"optimal"}
    for j in (1, -1):
        spec = spec_at(loss, penalty, STRENGTHS[j])
        oracle = Oracle(spec, X, y, **rows)
        optimum = oracle.solve()
        value, broken = oracle.evaluate(found.coefs[j], found.intercepts[j])
        assert (value, broken) == pytest.approx((optimum, 0.0), rel=1e-6)
        assert found.results[j].lower_bound <= optimum * (1 + 1e-8)
    assert cl.compile(spec, layout(X), y, **rows).verify(found[-1]).status == "optimal"


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.grid
@pytest.mark.usefixtures("no_single_solves")
def test_points_are_cvxpys_and_verify(loss, penalty, layout):
    check_path(loss, penalty, layout)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.usefixtures("no_single_solves")
def test_rows_in_blocks_give_the_same_path(loss, monkeypatch):
    monkeypatch.setattr(parallel, "row_blocks", lambda n, *_: [slice(0, 15), slice(15, n)])
    check_path(loss, "elastic_net")


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.usefixtures("no_single_solves")
def test_the_certificate_finds_what_the_strong_rule_misses(loss, monkeypatch):
    monkeypatch.setattr(path_follower, "_JOINING", 0.0)
    monkeypatch.setattr(path_follower, "_LEAST_GROWTH", 1)
    check_path(loss, "l1")


def test_single_solves_go_on_where_a_proof_fails(monkeypatch):
    propose = path_follower.PathFollower.propose

    def spoilt(self, factors):
        proposal = propose(self, factors)
        proposal.W[factors[: len(proposal.W)] < 0.5] *= 1.1
        return proposal

    monkeypatch.setattr(path_follower.PathFollower, "propose", spoilt)
    check_path("squared", "l1")


@pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")
def test_only_strengths_at_which_rounding_could_hide_a_gain_are_solved_singly(monkeypatch):
    X, y, _ = rows_for("squared")
    X = np.column_stack([X[:, :5], X[:, 0] + 1e-11 * y])
    single = []
    points = path.points
    monkeypatch.setattr(path, "points", lambda *a: single.extend(a[2]) or points(*a))
    cl.solve_path({"loss": "squared", "regularizer": "l1"}, X, y, strengths=[3, 1, 1e-13, 1e-14])
    assert single == [1e-13, 1e-14]


def test_metrics_are_those_of_each_points_predictions():
    X, y, _ = rows_for("squared")
    spec = {"loss": "squared", "regularizer": "l1", "data": {"holdout": 0.25}}
    found = cl.solve_path(spec, X + 5, y + 100, strengths=STRENGTHS)
    for model, result in zip(found, found.results, strict=True):
        squares = (
            30 * result.metrics["train"]["rmse"] ** 2 + 10 * result.metrics["test"]["rmse"] ** 2
        )
        assert squares == pytest.approx(np.sum((model.predict(X + 5) - y - 100) ** 2))


def test_a_path_keeps_none_of_its_data_and_can_be_pickled():
    X, y, _ = rows_for("squared")
    compiled = cl.compile({"loss": "squared", "regularizer": "l1"}, X, y)
    kept = [weakref.ref(X), weakref.ref(compiled._task.problem.blocks[0].operator)]
    found = compiled.path(strengths=STRENGTHS)
    expected = found[3].predict(X[:2])
    rows = X[:2].copy()
    del X, compiled
    gc.collect()
    assert [each() for each in kept] == [None, None]
    assert np.array_equal(pickle.loads(pickle.dumps(found))[3].predict(rows), expected)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("dependent", "n_compiled"), [(False, 0), (True, 6)])
@pytest.mark.usefixtures("no_single_solves")
@pytest.mark.filterwarnings("ignore:.*not identified")
def test_folds_share_their_squares_unless_that_loses_digits(
    dependent, n_compiled, intercept, monkeypatch
):
    random = np.random.default_rng(0)
    X = random.normal(size=(90, 7)) * np.geomspace(0.1, 30, 7) + 3
    if dependent:
        X[:, 0] = X[:, 1] + X[:, 2]
    offset = random.normal(size=90)
    y = X[:, 1:4].sum(axis=1) + offset + random.normal(size=90)
    weight = random.uniform(0.5, 3, 90)
    compiled = []
    recompiled = fold_fits.recompiled
    monkeypatch.setattr(fold_fits, "recompiled", lambda *a: compiled.append(1) or recompiled(*a))
    monkeypatch.setattr(parallel, "row_blocks", lambda n, *_: [slice(0, 40), slice(40, n)])
    spec = {
        "loss": {"type": "squared", "reduction": "mean"},
        "regularizer": {"type": "elastic_net", "strength": [1, 0.1], "l1_ratio": [0.3, 0.9]},
        "intercept": intercept,
        "tune": {"folds": 3, "shuffle": False},
    }
    curve = cl.solve(spec, X, y, weight=weight, offset=offset).result.tuning.curve
    assert len(compiled) == n_compiled
    for candidate in curve:
        alpha = candidate.parameters["regularizer[0].strength"]
        l1_ratio = candidate.parameters["regularizer[0].l1_ratio"]
        peer = ElasticNet(alpha, l1_ratio=l1_ratio, fit_intercept=intercept, tol=1e-12)
        peer.max_iter = 10**6
        for k, score in enumerate(candidate.scores):
            test = np.arange(90) // 30 == k
            peer.fit(X[~test], (y - offset)[~test], sample_weight=weight[~test])
            errors = (peer.predict(X[test]) + offset[test] - y[test]) ** 2
            assert score == pytest.approx(np.average(errors, weights=weight[test]), rel=1e-4)


def test_small_fits_and_narrow_paths_load_no_numba():
    program = """
import sys
import numpy as np
import convexlearn as cl
X = np.random.default_rng(0).normal(size=(100, 300))
y = X[:, :5].sum(axis=1)
results = [
    cl.solve({"loss": "squared", "regularizer": cl.L1(5)}, X, y).result,
    cl.solve({"loss": "logistic", "regularizer": cl.L1(3)}, X, y > 0).result,
    cl.solve({"loss": "squared", "regularizer": cl.L1("auto")}, X[:, 1:40], y).result,
    *cl.solve_path({"loss": "logistic", "regularizer": "l1"}, X[:, 1:20], y > 0).results,
]
print({result.status for result in results}, "numba" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout == "{'optimal'} False\n", ran.stderr


@pytest.mark.usefixtures("no_single_solves")
def test_shared_squares_keep_the_scale_of_a_quadratic_loss(monkeypatch):
    def doubled(self, y, weight):
        return Piecewise(Piece(softness=0.5), weight=weight)

    monkeypatch.setattr(cl.Squared, "function", doubled)
    random = np.random.default_rng(0)
    X = random.normal(size=(90, 4))
    y = X.sum(axis=1) + random.normal(size=90)
    spec = {
        "loss": {"type": "squared", "reduction": "mean"},
        "regularizer": {"type": "l1", "strength": [1, 0.1]},
        "tune": {"folds": 3, "shuffle": False},
    }
    strongest = cl.solve(spec, X, y).result.tuning.curve[0]
    peer = ElasticNet(0.5, l1_ratio=1, tol=1e-12).fit(X[30:], y[30:])
    errors = peer.predict(X[:30]) - y[:30]
    assert strongest.scores[0] == pytest.approx(np.mean(errors**2), rel=1e-4)
