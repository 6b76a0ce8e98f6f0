"""The certificate under `total_variation`, where it works on the chains' sums."""

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.certificate import chains, dual, weak_directions
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SOLVERS
from tests.support.cases import data_for, fit
from tests.support.oracle import Oracle

P = 260
STEPS = {"type": "total_variation", "strength": 30}
TWO_CHAINS = [STEPS | {"features": [f"x{j}" for j in part]} for part in (range(100), range(100, P))]
SUM = {"type": "linear", "terms": {f"x{j}": 1 + j % 2 for j in range(P)}, "at_least": 1}


@pytest.mark.parametrize("noise", [0, 1e-6, 1e-2, 1, 1e12])
@pytest.mark.parametrize("constraints", [[], {"type": "bounds", "lower": 0}, SUM])
def test_any_guess_gives_a_feasible_dual_and_a_true_bound(constraints, noise):
    spec = {"loss": "huber", "regularizer": STEPS, "constraints": constraints}
    X, y = data_for("huber", 0, 40, P)
    task = cl.compile(spec, X, y)._task
    problem = task.problem
    solver = SOLVERS["interior_point"]
    solution = next(solver.solutions(problem, 1e-8, Budget()))
    random = np.random.default_rng(0)
    guess = [
        term.function.clip(alpha + noise * random.normal(size=len(alpha)))
        for term, alpha in zip(problem.terms, solution.duals, strict=True)
    ]
    duals = chains.absorbed_along_chains(problem, guess, lambda *a: dual.feasible_dual(*a, 1.0))
    if duals is None:
        assert noise >= 1
        return
    assert np.all(np.abs(problem.adjoint(duals)) <= 1e-12 * problem.summands(duals))
    for term, alpha in zip(problem.terms, duals, strict=True):
        assert term.function.clip(alpha) == pytest.approx(alpha, rel=1e-14)
    optimum = Oracle(spec, X, y).solve()
    bound = dual.bound_at(problem, solution.w, duals).value
    assert bound <= optimum * (1 + 1e-8)
    assert noise > 1e-6 or bound >= optimum * (1 - 1e-4)


def test_chains_that_the_data_see_clearly_hide_nothing():
    spec = {"loss": "squared", "regularizer": STEPS}
    problem = cl.compile(spec, *data_for("squared", 0, 40, P))._task.problem
    assert weak_directions.weak_directions(problem) == []


@pytest.mark.parametrize("remainder", [0, 1e-13, 1e-9])
def test_a_chain_whose_columns_cancel_is_examined(remainder):
    X, y = data_for("squared", 0, 40, P)
    X -= X.mean(axis=1, keepdims=True)
    X[:, 0] += remainder * y
    problem = cl.compile({"loss": "squared", "regularizer": STEPS}, X, y)._task.problem
    assert weak_directions.weak_directions(problem)


@pytest.mark.parametrize("regularizer", [STEPS, TWO_CHAINS], ids=["one", "two"])
def test_classes_that_a_chains_sum_separates_are_unbounded(regularizer):
    X = np.random.default_rng(0).normal(size=(40, P))
    spec = {"loss": "logistic", "regularizer": regularizer}
    with pytest.raises(cl.UnboundedError, match="separable"):
        cl.solve(spec, X, X.sum(axis=1) > 0)
    y = X[:, 0] > 0
    assert fit(spec, X, y).result.objective == pytest.approx(
        Oracle(spec, X, 2.0 * y - 1).solve(), rel=1e-6
    )


def test_a_sum_that_cancels_along_a_chain_limits_nothing():
    names = [f"x{j}" for j in range(13)]
    terms = dict(zip(names, [1] * 6 + [-1] * 6 + [1], strict=True))
    spec = {
        "loss": "logistic",
        "intercept": False,
        "regularizer": {"type": "total_variation", "features": names[:12]},
        "constraints": [
            {"type": "bounds", "lower": 0},
            {"type": "linear", "terms": terms, "at_most": 1},
        ],
    }
    X = np.random.default_rng(0).normal(size=(60, 13))
    with pytest.raises(cl.UnboundedError):
        cl.solve(spec, X, X[:, :12].sum(axis=1) > 0)
