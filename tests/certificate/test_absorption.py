"""The cheap repair of duals gives exactly feasible ones, whatever guess it starts from."""

import numpy as np
import pytest

from convexlearn.certificate.absorption import absorbed
from convexlearn.certificate.dual import bound_at, feasible_dual
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.pipeline import compile_task
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SOLVERS
from convexlearn.spec.spec import as_spec
from tests.support.cases import data_for
from tests.support.oracle import Oracle

P = 8
NAMES = [f"x{j}" for j in range(P)]
BOX = {"type": "bounds", "lower": -0.2, "upper": 0.3}
NONNEGATIVE = {"type": "bounds", "lower": 0}
SUM = {"type": "linear", "terms": {name: 1 + j for j, name in enumerate(NAMES)}}
ABSORBING = {
    "ridge": {"regularizer": "l2"},
    "box": {"constraints": BOX},
    "two-boxes": {"constraints": [BOX, {"type": "bounds", "lower": -0.1, "upper": 0.5}]},
    "box-beside-l1": {
        "regularizer": {"type": "l1", "features": NAMES[:5]},
        "constraints": BOX | {"features": NAMES[3:]},
    },
    "simplex": {"constraints": "simplex"},
    "budget": {"constraints": [NONNEGATIVE, SUM | {"at_most": 1}]},
    "nonpositive": {"constraints": [{"type": "bounds", "upper": 0}, SUM | {"equals": -1}]},
}


def posed(keys):
    X, y = data_for("absolute", 0, 40, P)
    spec = {"loss": "absolute", **keys}
    return compile_task(as_spec(spec), FitArguments(X, y)).problem, Oracle(spec, X, y)


def repaired(problem, duals):
    clipped = [term.function.clip(a) for term, a in zip(problem.terms, duals, strict=True)]
    return absorbed(problem, clipped, lambda part, guess: feasible_dual(part, guess, 1.0))


def guess(problem, random, size):
    """Duals of the loss inside their domain, and those of the penalties of this size."""
    of_loss = [random.uniform(-0.5, 0.5, problem.n_rows)]
    return of_loss + [size * random.normal(size=t.operator.shape[0]) for t in problem.penalties]


@pytest.mark.parametrize("size", [1.0, 1e30])
@pytest.mark.parametrize("case", ABSORBING)
def test_any_guess_gives_a_feasible_dual_or_none(case, size):
    problem, oracle = posed(ABSORBING[case])
    optimum = oracle.solve()
    random = np.random.default_rng(0)
    results = [repaired(problem, guess(problem, random, size)) for _ in range(20)]
    assert any(results)
    for duals, residual in filter(None, results):
        for term, alpha in zip(problem.terms, duals, strict=True):
            np.testing.assert_allclose(term.function.clip(alpha), alpha, rtol=1e-15)
        assert np.all(np.abs(problem.adjoint(duals)) <= 1e-13 * problem.summands(duals))
        assert bound_at(problem, np.zeros(problem.width), duals, residual).value <= optimum


@pytest.mark.parametrize("case", ABSORBING)
def test_nearly_optimal_duals_give_a_tight_bound(case):
    problem, oracle = posed(ABSORBING[case])
    solution = next(SOLVERS["interior_point"].solutions(problem, 1e-9, Budget()))
    bound = bound_at(problem, solution.w, *repaired(problem, solution.duals))
    assert bound.value == pytest.approx(oracle.solve(), rel=1e-6)


@pytest.mark.parametrize(
    "constraints",
    [
        [NONNEGATIVE],
        [NONNEGATIVE, SUM | {"at_least": 1}],
        [NONNEGATIVE, {"type": "linear", "terms": {"x0": 1, "x1": 1}, "equals": 1}],
    ],
    ids=["orthant", "floor-on-the-sum", "sum-of-some"],
)
def test_an_unbounded_set_is_left_to_the_general_repair(constraints):
    problem, _ = posed({"constraints": constraints})
    assert repaired(problem, guess(problem, np.random.default_rng(0), 0.0)) is None
