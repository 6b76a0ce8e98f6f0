"""The prox of a sum of penalties, and the gradient steps that use it, against CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import convexlearn as cl
from convexlearn.solvers.native.composite.prox import CompositeProx
from tests.support.cases import ball, data_for, fit
from tests.support.cvxpy_check import check

P = 14
NAMES = [f"x{j}" for j in range(P)]
SHUFFLED = np.random.default_rng(0).permutation(P)[:9]
FIVES = [list(range(first, min(first + 5, P))) for first in range(0, P - 2, 3)]
GROUPS = {"type": "group_l2", "strength": 0.4, "groups": [[NAMES[j] for j in g] for g in FIVES]}
SUM = {"type": "linear", "terms": {name: 1 + j % 3 for j, name in enumerate(NAMES)}}
FACTORS = np.array(list(SUM["terms"].values()))


def of_groups(w):
    return sum(cp.norm(w[group]) for group in FIVES)


# Each as the spec has it, and as CVXPY does.
REGULARIZERS = {
    "l1": ({"type": "l1", "strength": 0.3}, lambda w: 0.3 * cp.norm1(w)),
    "steps": ({"type": "total_variation", "strength": 0.5}, lambda w: 0.5 * cp.tv(w)),
    "shuffled_steps": (
        {"type": "total_variation", "features": [NAMES[j] for j in SHUFFLED]},
        lambda w: cp.tv(w[SHUFFLED]),
    ),
    "bends": (
        {"type": "total_variation", "order": 2, "strength": 0.1},
        lambda w: 0.1 * cp.norm1(cp.diff(w, 2)),
    ),
    "groups": (GROUPS, lambda w: 0.4 * of_groups(w)),
    "linf": ({"type": "linf", "strength": 2}, lambda w: 2 * cp.norm_inf(w)),
    "squared_linf": ({"type": "linf", "squared": True}, lambda w: cp.norm_inf(w) ** 2 / 2),
    "squared_l1": (
        {"type": "l1", "strength": 0.1, "squared": True},
        lambda w: 0.05 * cp.norm1(w) ** 2,
    ),
}
CONSTRAINTS = {
    "free": ([], lambda w: []),
    "nonnegative": ({"type": "bounds", "lower": 0}, lambda w: [w >= 0]),
    "box": ({"type": "bounds", "lower": -0.2, "upper": 0.4}, lambda w: [w >= -0.2, w <= 0.4]),
    "positive": ({"type": "bounds", "lower": 0.1}, lambda w: [w >= 0.1]),
    "simplex": ("simplex", lambda w: [w >= 0, cp.sum(w) == 1]),
    "interval": (
        SUM | {"at_least": 1, "at_most": 2},
        lambda w: [FACTORS @ w >= 1, FACTORS @ w <= 2],
    ),
    "l1_ball": (ball("l1", 1.5), lambda w: [cp.norm1(w) <= 1.5]),
    "l2_ball": (ball("l2", 0.6), lambda w: [cp.norm(w) <= 0.6]),
    "group_ball": (ball(GROUPS | {"strength": 1}, 1), lambda w: [of_groups(w) <= 1]),
}


@pytest.mark.parametrize("seed", range(40))
def test_it_is_the_prox(seed):
    random = np.random.default_rng(seed)
    chosen = [REGULARIZERS[name] for name in random.choice(list(REGULARIZERS), 2, replace=False)]
    constraint, in_cvxpy = list(CONSTRAINTS.values())[seed % len(CONSTRAINTS)]
    spec = {"regularizer": [term for term, _ in chosen], "constraints": constraint}
    X = random.normal(size=(30, P)) * random.uniform(0.3, 3, P)
    task = cl.compile(spec | {"loss": "squared", "intercept": False}, X, X.sum(axis=1))._task
    scale = task.coordinates.scale
    prox = CompositeProx(task.problem.penalties, P)
    # The second call starts from the duals of the first.
    for _ in range(2):
        v, mobility = random.normal(size=P), random.uniform(0.3, 3, P)
        for _ in range(5):
            x = prox(v * scale, mobility * scale**2, v * scale, 1e-12, 2000) / scale
        w = cp.Variable(P)
        cost = cp.sum_squares((w - v) / np.sqrt(mobility)) / 2 + sum(f(w) for _, f in chosen)
        cp.Problem(cp.Minimize(cost), in_cvxpy(w)).solve(
            "CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10
        )
        assert x == pytest.approx(w.value, abs=2e-4)
        pairs = zip(task.problem.penalties, prox.duals(), strict=True)
        pull = sum(term.operator.adjoint(alpha) for term, alpha in pairs)
        assert x == pytest.approx(v - mobility * scale * pull, abs=1e-8)


def test_rough_calls_leave_no_error_in_the_duals():
    spec = {"loss": "squared", "regularizer": GROUPS, "constraints": CONSTRAINTS["nonnegative"][0]}
    problem = cl.compile(spec, *data_for("squared", 0, 30, P))._task.problem
    prox = CompositeProx(problem.penalties, problem.width)
    random = np.random.default_rng(0)
    for _ in range(20):
        v = random.normal(size=problem.width)
        prox(v, random.uniform(0.3, 3, problem.width), v, 1.0, 0)
    pairs = zip(problem.penalties, prox.duals(), strict=True)
    assert prox.pull == pytest.approx(sum(t.operator.adjoint(a) for t, a in pairs), abs=1e-12)


@pytest.mark.parametrize("constraint", ["free", "nonnegative"])
def test_the_fused_lasso_needs_one_sweep(constraint):
    random = np.random.default_rng(0)
    penalties = ["total_variation"] + ["l1"] * (constraint == "free")
    spec = {"loss": "squared", "regularizer": penalties, "constraints": CONSTRAINTS[constraint][0]}
    problem = cl.compile(spec, *data_for("squared", 0, 30, 600))._task.problem
    prox = CompositeProx(problem.penalties, problem.width)
    v = 3 * random.normal(size=problem.width)
    x = prox(v, random.lognormal(size=problem.width), v, 1e-9, 100)
    assert prox.sweeps == 1 and 0 < np.count_nonzero(x) < 600
    assert prox.complementarity_gap(x) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize("regularizer", ["steps", "groups", "linf"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.grid
def test_gradient_steps_reach_the_optimum(loss, regularizer, constraint):
    X, y = data_for(loss, 0, 80, P)
    X *= np.random.default_rng(0).random(X.shape) < 0.3
    terms = [REGULARIZERS["l1"][0], REGULARIZERS[regularizer][0]]
    spec = {"loss": loss, "regularizer": terms, "constraints": CONSTRAINTS[constraint][0]}
    check(spec, X, y, ["proximal_gradient"], sparse.csr_array(X))


@pytest.mark.parametrize("loss", ["squared", "softmax"])
def test_many_outputs_under_a_sum_and_a_chain(loss):
    random = np.random.default_rng(0)
    X = random.normal(size=(60, P))
    Y = X[:, :3] + random.normal(size=(60, 3))
    y = Y if loss == "squared" else Y.argmax(axis=1)
    spec = {
        "loss": loss,
        "regularizer": ["l21", "total_variation"],
        "constraints": SUM | {"equals": 0},
    }
    ours, theirs = (fit(spec, X, y, solver=name) for name in ("proximal_gradient", "clarabel"))
    assert ours.result.objective == pytest.approx(theirs.result.objective, rel=2e-6)


def test_fused_coefficients_are_exactly_equal():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 900))
    y = X @ np.repeat([0.0, 0.3, -0.2], 300) + random.normal(size=200)
    model = fit({"loss": "squared", "regularizer": cl.TotalVariation(4000)}, X, y)
    assert model.result.solver == "proximal_gradient"
    assert 2 <= np.count_nonzero(np.diff(model.coef)) < 40


def test_a_thin_simplex_under_linf_is_not_mistaken_for_solved():
    random = np.random.default_rng(0)
    X = sparse.random_array((900, 900), density=0.02, format="csr", rng=random)
    spec = {"loss": "huber", "regularizer": cl.Linf(300), "constraints": "simplex"}
    result = fit(spec, X, random.standard_t(3, 900)).result
    assert result.solver == "proximal_gradient" and result.iterations < 100
