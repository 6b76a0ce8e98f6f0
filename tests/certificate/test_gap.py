"""The certificate trusts nothing that it is given."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convexlearn as cl
from convexlearn.certificate.gap import certify
from convexlearn.compiler.outcome import duals_by_term
from convexlearn.functions.piecewise import Piecewise
from convexlearn.problem.terms import Solution
from convexlearn.solvers.conic.base import Answer
from convexlearn.solvers.conic.osqp import OSQP
from convexlearn.solvers.native.interior_point import InteriorPoint
from tests.support.cases import ALL_LOSSES, ALL_REGULARIZERS, data_for, fit, label
from tests.support.oracle import Oracle


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
def test_a_spoilt_solution_fails(loss):
    compiled = cl.compile({"loss": loss, "regularizer": "elastic_net"}, *data_for(loss))
    model = compiled.solve()
    assert compiled.verify(model).status == "optimal"
    model.coef = model.coef + np.array([0.02, 0, 0, 0, 0]) * np.sign(model.coef[0] or 1)
    spoilt = compiled.verify(model)
    assert spoilt.status == "inaccurate"
    assert spoilt.gap > 1e-6 or spoilt.violation > 1e-8


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
@settings(max_examples=4)
@given(regularizer=st.sampled_from([None, *ALL_REGULARIZERS]), seed=st.integers(0, 10**6))
def test_no_guess_at_the_duals_gives_a_false_bound(loss, regularizer, seed):
    bounds = {"type": "bounds", "upper": 0.1, "features": ["x2"]}
    spec = {"loss": loss, "regularizer": regularizer, "constraints": bounds}
    X, y = data_for(loss)
    optimum, task = Oracle(spec, X, y).solve(), cl.compile(spec, X, y)._task
    model, random = fit(spec, X, y), np.random.default_rng(seed)
    w = task.coordinates.from_user(model.coef, model.intercept)
    duals = duals_by_term(task.problem, model._state.duals)
    for noise in (1e-7, 1e-3, 1.0):
        guess = [1.5**noise * a + noise * random.normal(size=len(a)) for a in duals]
        with np.errstate(all="ignore"):
            found = certify(task.problem, Solution(w, guess))
        assert found.lower_bound <= optimum * (1 + 1e-8) + 1e-9
        assert not found.inconsistent
        if noise < 1e-6:
            assert found.lower_bound >= optimum * (1 - 1e-3) - 1e-9


def test_a_broken_constraint_is_not_optimal_however_low_the_objective():
    X, y = data_for("squared")
    limit = {"type": "linear", "terms": {"x0": 1}, "equals": 2}
    found = cl.compile({"loss": "squared", "constraints": limit}, X, y).verify(
        free := fit({"loss": "squared"}, X, y)
    )
    assert found.status == "inaccurate"
    assert found.violation == pytest.approx(abs(free.coef[0] - 2) / 2)


def test_the_gap_of_a_tiny_objective_is_relative_to_the_best_constant():
    X = np.random.default_rng(0).normal(size=(31, 2))
    y = X @ [1.0, 2.0]
    compiled = cl.compile({"loss": {"type": "quantile", "tau": 0.9}}, X, y)
    model = compiled.solve()
    model.intercept += 1e-8
    r = y[:, None] - y[None, :]
    s = np.maximum(-0.9 * r, 0.1 * r).sum(axis=1).min()
    found = compiled.verify(model)
    assert found.gap == pytest.approx((found.objective - found.lower_bound) / (1e-6 * s), rel=1e-6)


def test_a_solver_that_lies_is_not_believed(monkeypatch):
    X, y = data_for("absolute")

    def claims_success(self, program, effort, budget):
        return Answer("solved", np.full(len(program.q), 9.0), np.zeros(len(program.b)))

    for liar in (claims_success, lambda *_: Answer("unbounded"), lambda *_: Answer("infeasible")):
        monkeypatch.setattr(OSQP, "run", liar)
        spec = {"loss": "huber", "regularizer": "linf", "solve": {"solver": "osqp"}}
        with pytest.warns(cl.ConvexLearnWarning, match="Not proved optimal"):
            model = cl.solve({**spec, "constraints": {"type": "bounds", "upper": 20}}, X, y)
        assert model.result.status == "inaccurate"


def test_auto_moves_on_when_a_route_stops_short(monkeypatch):
    monkeypatch.setattr(InteriorPoint, "solutions", lambda *_: iter(()))
    assert fit({"loss": "absolute"}, *data_for("absolute")).result.solver == "clarabel"


def test_a_bound_above_the_objective_is_reported_as_our_bug(monkeypatch):
    monkeypatch.setattr(Piecewise, "conjugate", lambda self, alpha: -1.0)
    with pytest.warns(cl.ConvexLearnWarning, match="bug in convexlearn"):
        assert cl.solve({"loss": "absolute"}, *data_for("absolute")).result.status == "inaccurate"


def test_verify_does_not_take_the_models_word_that_a_minimiser_exists():
    X, y = np.arange(4.0)[:, None], np.array([0, 0, 1, 1])
    model = fit({"loss": "logistic", "regularizer": "l2"}, X, y)
    forged = model._state.with_predictor(
        spec=cl.Spec(loss="logistic"), coef=np.array([200.0]), intercept=-300.0
    )
    assert cl.compile({"loss": "logistic"}, X, y).verify(cl.Model(forged)).status == "inaccurate"


def plain_rows(seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(200, 3))
    return X, X @ [1.5, -1, 0.5] + random.normal(size=200)


@pytest.mark.parametrize("loss", ["squared", "absolute", "hinge", "logistic"])
@pytest.mark.parametrize(
    "constraints",
    [
        [cl.Linear({"x0": 1, "x1": 1}, at_least=1), cl.Linear({"x0": 1, "x1": 1}, at_most=0)],
        [cl.Bounds(lower=0), cl.Bounds(upper=-1, features=["x0"])],
        [cl.Bounds(lower=0), cl.Bounds(upper=-1e-10, features=["x0"])],
    ],
    ids=["linear", "bounds", "barely"],
)
def test_a_diverging_iterate_does_not_pass_for_feasible(loss, constraints):
    for seed in range(3):
        X, y = plain_rows(seed)
        with pytest.raises(cl.InfeasibleError):
            cl.solve({"loss": loss, "constraints": constraints}, X, np.sign(y))


@pytest.mark.parametrize(
    ("loss", "shift"), [("squared", 1e8), (cl.Power(4), 1e5), (cl.Power(10), 100)], ids=str
)
def test_a_poor_starting_point_does_not_loosen_the_gap(loss, shift):
    X, y = plain_rows()
    penalty = cl.L1(20, features=["x0", "x1", "x2"])
    expected = fit({"loss": loss, "regularizer": penalty}, X, y).result.objective
    spec = {"loss": loss, "regularizer": penalty, "intercept": False}
    result = cl.solve(spec, np.c_[X, np.ones(200)], y + shift).result
    assert result.lower_bound <= expected * (1 + 1e-7)
    allowed = 2e-6 if result.status == "optimal" else 1e-5
    assert result.objective == pytest.approx(expected, rel=allowed)


@pytest.mark.parametrize("loss", ["gamma", "poisson", "exponential"])
def test_wild_offsets(loss):
    X, y = plain_rows()
    y = np.sign(y) if loss == "exponential" else np.exp(y / 3)
    offset = 10 * np.random.default_rng(1).normal(size=200)
    constant = fit({"loss": loss, "features": []}, X, y, offset=offset).result.objective
    assert fit({"loss": loss}, X, y, offset=offset).result.objective < constant


@pytest.mark.parametrize("wild", [999999999, 1e14, 1e20])
@pytest.mark.parametrize(
    "spec",
    [
        {"loss": "hinge", "regularizer": "l2"},
        {"loss": "logistic", "regularizer": "l2"},
        {"loss": "logistic"},
    ],
    ids=["svm", "ridge", "logistic"],
)
def test_one_wild_value_never_gives_a_false_claim(spec, wild):
    """The row is so far on its own side that the optimum is that of the other rows."""
    X, y = plain_rows()
    row, y = y.argmax(), np.sign(y)
    optimum = fit(spec, np.delete(X, row, 0), np.delete(y, row)).result.objective
    X[row, 0] = wild
    with pytest.warns(cl.ConvexLearnWarning, match=f"row {row}, column 'x0'.*missing value"):
        result = cl.solve(spec, X, y).result
    assert result.lower_bound <= optimum * (1 + 1e-9)
    assert result.status == "optimal" or wild > 1e9
    assert result.status != "optimal" or result.objective == pytest.approx(optimum, rel=2e-6)


def test_exact_fits_are_judged_by_the_spread_of_the_target():
    X, y = plain_rows()
    with pytest.raises(cl.InfeasibleError):
        cl.solve({"loss": "exact"}, X, y + 1.7e9)
    assert fit({"loss": "exact"}, X, X @ [1, 2, 3] + 1.7e9).coef == pytest.approx([1, 2, 3])


@pytest.mark.parametrize(
    ("loss", "x", "y", "weight"),
    [
        ("squared", 1e-170, 1, 1),
        ("squared", 1, 1e-170, 1),
        ("squared", 1, 1, 1e308),
        (cl.Power(80), 1, 1e-5, 1),
    ],
    ids=["column", "target", "weight", "power"],
)
def test_sizes_beyond_floating_point_are_refused(loss, x, y, weight):
    X, target = plain_rows()
    with pytest.raises(cl.DataError, match=r"units|between"):
        cl.solve({"loss": loss}, X * [x, 1, 1], target * y, weight=np.full(200, weight))
