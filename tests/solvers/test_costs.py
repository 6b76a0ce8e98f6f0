"""The planner's choice among the general routes, and when one gives way to the next."""

import numpy as np
import pytest
from scipy import optimize, sparse

import convexlearn as cl
from convexlearn.certificate import dual
from convexlearn.certificate.gap import certify
from convexlearn.problem import linear_systems, spaces
from convexlearn.problem.groupwise import penalty_duals
from convexlearn.problem.terms import Solution
from convexlearn.solvers.attempts import BareProblem
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.registry import SOLVERS
from convexlearn.solvers.search import search
from tests.support.cases import fit

FUSED = [{"type": "l1", "strength": 8}, {"type": "total_variation", "strength": 8}]
NONNEGATIVE = {"type": "bounds", "lower": 0}


def generated(n, p, density=1.0):
    random = np.random.default_rng(0)
    X = (
        random.normal(size=(n, p))
        if density == 1
        else sparse.random_array((n, p), density=density, rng=random).tocsr()
    )
    return X, X[:, :10].sum(axis=1) + random.normal(size=n)


def ill_conditioned(n, p):
    """Sparse columns that are nearly their neighbours, and of unlike sizes."""
    random = np.random.default_rng(0)
    mixing = sparse.diags_array([1, 0.98, 0.3], offsets=[0, 1, 2], shape=(p, p))
    X = sparse.random_array((n, p), density=3 / p, rng=random) @ mixing @ mixing @ mixing
    X = sparse.csr_array(X @ sparse.diags_array(random.lognormal(0, 1.5, p)))
    return X, X @ np.abs(random.normal(size=p)) + 0.3 * random.normal(size=n)


@pytest.mark.parametrize(
    ("loss", "regularizer", "shape", "route"),
    [
        ("squared", FUSED, (300, 40), "interior_point"),
        ("squared", FUSED, (200, 2000), "proximal_gradient"),
        ("absolute", FUSED, (200, 2000), "working_set"),
        ("absolute", FUSED, (5000, 40), "interior_point"),
        ("absolute", "linf", (200, 2000), "interior_point"),
        ("absolute", "linf", (3000, 3000, 0.005), "primal_dual"),
        ("absolute", "total_variation", (3000, 3000, 0.005), "working_set"),
    ],
)
def test_the_cheapest_route_goes_first(loss, regularizer, shape, route):
    compiled = cl.compile({"loss": loss, "regularizer": regularizer}, *generated(*shape))
    assert compiled.explain().solver == route


def test_a_growing_working_set_gives_way_on_sparse_data():
    spec = {"loss": "absolute", "regularizer": {"type": "l1", "strength": 1}}
    X, y = generated(1500, 1500, 0.005)
    assert cl.compile(spec, X, y).explain().solver == "working_set"
    assert fit(spec, X, y).result.solver == "primal_dual"


def test_slow_gradient_steps_give_way_unless_the_next_route_would_be_too_late():
    spec = {"loss": "squared", "regularizer": cl.Linf(1)}
    X, y = generated(150, 1200)
    assert cl.compile(spec, X, y).explain().solver == "proximal_gradient"
    assert fit(spec, X, y).result.solver == "interior_point"
    compiled = cl.compile(spec | {"solve": {"time_limit": 1e-3}}, X, y)
    assert compiled._task.preferred_routes(is_on_path=False)[0].patience == np.inf


@np.errstate(all="ignore")
def test_a_near_miss_is_left_to_the_solver_until_it_has_no_more(monkeypatch):
    task = cl.compile({"loss": "squared", "regularizer": cl.L1(20)}, *generated(300, 400))._task
    exact = next(SOLVERS["coordinate_descent"].solutions(task.problem, 1e-12, Budget()))
    noise = 1e-6 * np.random.default_rng(0).normal(size=300)
    near = Solution(exact.w, [exact.duals[0] + noise, exact.duals[1]])
    widths, solve = [], dual.normal_equations
    monkeypatch.setattr(
        dual, "normal_equations", lambda p, d: widths.append(p.width) or solve(p, d)
    )

    def is_proved(*points):
        route = type(SOLVERS["coordinate_descent"])()
        route.solutions = lambda *_: iter(points)
        return search(BareProblem(task.problem), [route], 1e-7, Budget()).is_proved

    assert is_proved(near, exact) and 401 not in widths
    assert is_proved(near) and 401 in widths


def test_bounds_alone_are_certified_where_conjugate_gradients_fail(monkeypatch):
    monkeypatch.setattr(spaces, "LARGEST_FACTOR", 100)
    monkeypatch.setattr(linear_systems, "_MOST_PRODUCTS", 40)
    X, y = ill_conditioned(1000, 600)
    spec = {"loss": "squared", "constraints": NONNEGATIVE, "intercept": False}
    task = cl.compile(spec, X, y)._task
    problem = task.problem
    assert spaces.space_of(problem) == "iterative"
    w, length = optimize.nnls(X.toarray(), y, maxiter=100_000)
    assert fit(spec, X, y).result.objective == pytest.approx(length**2 / 2, rel=1e-6)
    # Another solver's answer, which is right to eight digits.
    w = w * task.coordinates.scale * (1 + 1e-8 * np.random.default_rng(0).normal(size=600))
    slopes = problem.loss.derivatives(problem.blocks[0].at(w))[0]
    duals = [
        slopes,
        *penalty_duals(problem.penalties, w, problem.blocks[0].operator.adjoint(slopes)),
    ]
    assert certify(problem, Solution(w, duals), 1e-6).proves(1e-6)
