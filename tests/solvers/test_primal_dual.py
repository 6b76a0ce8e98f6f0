"""The primal-dual solver, against the problem written in CVXPY."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import convexlearn as cl
from convexlearn.certificate.gap import certify
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.pipeline import compile_task
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.native.primal_dual import restricted
from convexlearn.solvers.native.primal_dual.solver import PrimalDual
from convexlearn.spec.spec import as_spec
from tests.support.cases import able_solvers, ball, data_for, fit
from tests.support.cvxpy_check import check
from tests.support.oracle import Oracle

P = 60
NAMES = [f"x{j}" for j in range(P)]
LOSSES = {
    "hinge": "hinge",
    "quantile": {"type": "quantile", "tau": 0.8},
    "epsilon_insensitive": {"type": "epsilon_insensitive", "epsilon": 0.3},
    "huber": "huber",
    "squared": "squared",
}


def norm(name, strength, **keys):
    return {"type": name, "strength": strength, **keys}


def groups(strength, stride):
    return norm("group_l2", strength, groups=[NAMES[j : j + 5] for j in range(0, P, stride)])


L1 = norm("l1", 1)
BOX = {"type": "bounds", "lower": -0.2, "upper": 0.3}
NONNEGATIVE = {"type": "bounds", "lower": 0}
SUM = {"type": "linear", "terms": dict.fromkeys(NAMES[:30], 1)}
# The regularizers and the constraints of each case.
PENALTIES = {
    "none": ([], []),
    "l1": ([L1], []),
    "l1-on-some": ([L1 | {"features": NAMES[:40]}], []),
    "elastic_net": ([norm("elastic_net", 2)], []),
    "squared-l1": ([norm("l1", 0.1, squared=True)], []),
    "linf": ([norm("linf", 20)], []),
    "squared-linf": ([norm("linf", 20, squared=True)], []),
    "linf-l2": ([norm("linf", 20), norm("l2", 1)], []),
    "groups": ([groups(4, 5)], []),
    "groups-l1-nonnegative": ([groups(2, 5), L1], [NONNEGATIVE]),
    "groups-box": ([groups(4, 5)], [BOX]),
    "overlapping": ([groups(3, 3)], []),
    "total_variation": ([norm("total_variation", 2)], []),
    "trend": ([norm("total_variation", 2, order=2)], []),
    "fused": ([L1, norm("total_variation", 1)], []),
    "l1-ball": ([], [ball("l1", 3)]),
    "l2-ball": ([L1], [ball("l2", 0.5)]),
    "two-balls": ([], [ball("l1", 3), ball("l2", 0.6)]),
    "slack-ball": ([L1], [ball("l1", 1e3)]),
    "variation-ball": ([L1], [ball("total_variation", 2)]),
    "box": ([], [BOX]),
    "nonnegative": ([], [NONNEGATIVE]),
    "equation": ([L1], [SUM | {"equals": 1}]),
    "interval": ([L1], [SUM | {"at_least": 3, "at_most": 4}]),
    "simplex": ([], ["simplex"]),
}


def scattered(loss, n=150, p=P, density=0.15):
    """Nonnegative columns of unlike sizes, with an empty row and an empty column."""
    random = np.random.default_rng(0)
    X = random.random((n, p)) * (random.random((n, p)) < density) * random.uniform(0.5, 3, p)
    X[0] = 0.0
    X[:, 7] = 0.0
    y = X @ (random.normal(size=p) * (np.arange(p) % 20 < 8)) + random.normal(size=n)
    return X, np.where(y > np.median(y), 1.0, -1.0) if loss == "hinge" else y


def spec_of(loss, penalties):
    regularizers, constraints = PENALTIES[penalties]
    return {"loss": loss, "regularizer": regularizers, "constraints": constraints}


def fitted(spec, X, y):
    return fit(spec, sparse.csr_array(X), y, solver="primal_dual")


def median_problem():
    X, y = scattered("absolute", 400, 300, 0.05)
    arguments = FitArguments(sparse.csr_array(X), y)
    return compile_task(as_spec(spec_of("absolute", "l1")), arguments).problem


def first_solution(solver, problem, budget):
    return next(solver.solutions(problem, 1e-6, budget), None)


@pytest.mark.parametrize("penalties", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.grid
def test_it_reaches_the_optimum(loss, penalties):
    X, y = scattered(loss)
    spec = spec_of(LOSSES[loss], penalties)
    check(spec, X, y, ["primal_dual"], sparse.csr_array(X), weight=1.0 + np.arange(len(y)) % 3)


@pytest.mark.parametrize("keys", [{"intercept": False}, {"features": {"standardize": True}}])
def test_it_solves_wide_problems_without_an_intercept_or_standardised(keys):
    X, y = scattered("hinge", 60, 200)
    check(spec_of("hinge", "l1") | keys, X, y, ["primal_dual"], sparse.csc_array(X))


@pytest.mark.parametrize("loss", ["hard_margin", "exact"])
def test_it_meets_a_loss_that_is_a_constraint(loss):
    X, y = data_for(loss, 0, 30, P)
    check(spec_of(loss, "l1"), X, y, ["primal_dual"], sparse.csr_array(X))


def test_repeated_rows_and_frequent_words_do_not_upset_the_working_set():
    random = np.random.default_rng(0)
    X = 1.0 * (random.random((500, 300)) < 1 / (2 + np.arange(300)))
    X[:40] = X[40]
    y = np.where(X @ random.normal(size=300) > 1.5, 1.0, -1.0)
    spec = {"loss": "hinge", "regularizer": norm("l1", 0.1)}
    check(spec, X, y, ["primal_dual"], sparse.csr_array(X))


@pytest.mark.parametrize(
    "penalties", ["l1", "groups", "overlapping", "fused", "l1-ball", "simplex"]
)
def test_zeros_are_exact(penalties):
    X, y = scattered("absolute")
    spec = spec_of("absolute", penalties)
    oracle = Oracle(spec, X, y)
    oracle.solve()
    is_zero = np.abs(oracle.w.value) < 1e-7
    assert is_zero.sum() > 1
    np.testing.assert_array_equal(fitted(spec, X, y).coef == 0, is_zero)


def test_neighbours_that_total_variation_ties_are_equal():
    X, y = scattered("absolute")
    steps = np.abs(np.diff(fitted(spec_of("absolute", "total_variation"), X, y).coef))
    assert (steps < 1e-14).sum() > P / 3
    assert not np.any((steps >= 1e-14) & (steps < 1e-5))


def test_bounds_hold_exactly():
    coef = fitted(spec_of("absolute", "groups-box"), *scattered("absolute")).coef
    assert (coef.min(), coef.max()) == (-0.2, 0.3)


def test_many_ordered_levels_get_a_monotone_fit():
    random = np.random.default_rng(0)
    levels = np.repeat(np.arange(1000), 3)
    y = levels / 10 + random.normal(size=len(levels))
    table = pd.DataFrame({"size": pd.Categorical(levels, ordered=True)})
    spec = {"loss": "absolute", "constraints": {"type": "monotone", "column": "size"}}
    model = fit(spec, table, y, solver="primal_dual")
    curve = cp.Variable(1000)
    direct = cp.Problem(cp.Minimize(cp.norm1(curve[levels] - y)), [cp.diff(curve) >= 0])
    assert model.result.objective == pytest.approx(direct.solve(cp.CLARABEL), rel=1e-6)
    assert np.diff(model.predict(table)).min() >= -1e-12


def test_constraints_that_contradict_each_other_are_reported():
    X, y = scattered("absolute")
    spec = {"loss": "absolute", "constraints": [BOX, SUM | {"at_least": 100}]}
    with pytest.raises(cl.InfeasibleError):
        fitted(spec, X, y)


def test_a_step_that_is_too_long_is_shortened(monkeypatch):
    operator_norm = restricted.operator_norm
    monkeypatch.setattr(restricted, "operator_norm", lambda *given: 0.6 * operator_norm(*given))
    fitted(spec_of("absolute", "l1"), *scattered("absolute"))


def test_results_repeat_and_a_warm_start_saves_iterations():
    problem = median_problem()
    cold = Budget()
    solution = first_solution(PrimalDual(), problem, cold)
    assert certify(problem, solution).proves(1e-6)
    np.testing.assert_array_equal(first_solution(PrimalDual(), problem, Budget()).w, solution.w)
    warm = Budget()
    again = first_solution(PrimalDual().warmed(solution), problem, warm)
    assert certify(problem, again).proves(1e-6)
    assert warm.iterations < cold.iterations / 4


def test_it_gives_way_where_its_allowance_is_too_small():
    problem = median_problem()
    entries = problem.blocks[0].operator.n_stored
    budget = Budget()
    assert first_solution(PrimalDual(visits=1000 * entries), problem, budget) is None
    assert budget.iterations < 200
    assert first_solution(PrimalDual(visits=1e6 * entries), problem, Budget()) is not None


def test_it_reports_offers_checkpoints_and_stops_once_the_budget_is_spent():
    problem = median_problem()
    gaps = []
    kept = []

    def listen(progress):
        gaps.append(progress.gap)
        budget.interrupted = len(gaps) == 5

    budget = Budget(listener=listen)
    budget.checkpointer = lambda make: kept.append(make())
    (last,) = PrimalDual().solutions(problem, 1e-6, budget)
    assert len(gaps) == len(kept) == 5
    assert gaps[-1] < gaps[0]
    np.testing.assert_array_equal(last.w, kept[-1].w)


def test_it_refuses_what_it_is_not_for():
    X, y = scattered("hinge")
    stored = sparse.csr_array(X)
    spec = spec_of("hinge", "l1")
    entropy = {"type": "relative_entropy", "prior": "laplace"}
    assert "primal_dual" in able_solvers(spec, stored, y)
    assert "primal_dual" not in able_solvers(spec, X, y)
    assert "primal_dual" not in able_solvers(spec | {"loss": "logistic"}, stored, y)
    assert "primal_dual" not in able_solvers(spec | {"regularizer": entropy}, stored, y)
    assert "primal_dual" not in able_solvers(spec | {"loss": "absolute"}, stored, np.c_[y, -y])
