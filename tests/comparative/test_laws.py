"""The functions against their definitions, and the certificate against the true optimum."""

import numpy as np
import pytest
from scipy.special import logsumexp

import convexlearn as cl
from convexlearn.certificate.gap import certify
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.functions.comparative import pair_sets
from convexlearn.pipeline import compile_task
from convexlearn.problem.terms import Solution
from convexlearn.spec.spec import as_spec
from tests.comparative.definitions import CASES, loss_at, optimum, sample, spec_of

SMOOTH = [case for case in CASES if not case.startswith("hinge")]


def problem_of(spec, table):
    return compile_task(as_spec(spec), FitArguments(table)).problem


@pytest.fixture(params=[0, 10**6], ids=["pairs in windows", "pairs listed"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(pair_sets, "_LISTED_PER_ROW", request.param)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("case", CASES)
def test_the_value_is_that_of_the_definition(case, seed, either_way):
    _, table = sample(seed, n=30 + 40 * seed)
    problem = problem_of(spec_of(case), table)
    scores = np.round(np.random.default_rng(seed).normal(size=problem.n_rows), 1)
    value = problem.value([scores + problem.blocks[0].shift])
    assert value == pytest.approx(loss_at(CASES[case], scores, table), rel=1e-8)


@pytest.mark.parametrize("case", [*SMOOTH, "hinge in groups"])
def test_slopes_and_curvatures_match_finite_differences(case, either_way):
    loss = problem_of(spec_of(case), sample(1, n=50)[1]).loss
    loss = loss if loss.has_gradient else loss.smoothed(0.5)
    z, *directions = np.random.default_rng(0).normal(size=(19, 50))
    local = loss.local(z)
    products = local.curvature().times(np.array(directions))
    for direction, product in list(zip(directions, products, strict=True))[::8]:
        ahead, behind = (loss.local(z + step * direction) for step in (1e-6, -1e-6))
        assert (ahead.value - behind.value) / 2e-6 == pytest.approx(
            local.slope @ direction, rel=1e-5
        )
        assert (ahead.slope - behind.slope) / 2e-6 == pytest.approx(product, abs=1e-6)
    shifts = np.random.default_rng(1).normal(size=loss.components.max() + 1)
    assert loss.value(z + 9 * shifts[loss.components]) == pytest.approx(local.value, rel=1e-11)


def test_risk_sets_lose_no_digits_to_scores_that_are_thousands_apart():
    random = np.random.default_rng(0)
    stop = random.permutation(300) + 1.0
    start = np.floor(stop * random.random(300))
    z = random.normal(size=300) * 3000
    y = np.column_stack([stop, np.ones(300), start, np.zeros(300)])
    local = cl.Cox().function(y, 1.0).local(z)
    in_risk_sets = np.where((start < stop[:, None]) & (stop[:, None] <= stop), z, -np.inf)
    logs = logsumexp(in_risk_sets, axis=1)
    assert local.value == pytest.approx(np.sum(logs - z), rel=1e-13)
    assert local.slope == pytest.approx(
        np.exp(in_risk_sets - logs[:, None]).sum(axis=0) - 1, abs=1e-11
    )


def test_thresholds_are_found_from_far_away():
    random = np.random.default_rng(0)
    levels = random.integers(6, size=200)
    loss = cl.Ordinal().function(1.0 * levels, 1.0)
    for spread in (1e4, 0.01, 300.0):
        z = spread * (levels + random.normal(size=200))
        assert abs(loss.local(z).slope.sum()) < 1e-9
        assert np.all(np.diff(loss.thresholds(z)) > 0)


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"regularizer": {"type": "l1", "features": ["x1", "x2"]}},
        {"constraints": {"type": "simplex"}},
    ],
    ids=["none", "l1", "simplex"],
)
@pytest.mark.parametrize(
    "case", ["late entry in strata", "weighted ordinal", "hinge", "squared hinge"]
)
def test_no_point_and_no_duals_give_a_bound_above_the_optimum(case, terms):
    X, table = sample(2, n=24)
    spec = spec_of(case, **terms)
    best = optimum(spec, X, table)
    task = compile_task(as_spec(spec), FitArguments(table))
    exact = task.coordinates.from_user(cl.solve(spec, table).coef, 0.0)
    random = np.random.default_rng(0)
    for distance in (1e-4, 1e-2, 1.0):
        duals = [random.normal(size=len(each)) for each in task.problem.zero_solution().duals]
        point = Solution(exact + distance * random.normal(size=len(exact)), duals)
        certificate = certify(task.problem, point, 1e-6)
        assert certificate.lower_bound <= best * (1 + 2e-8)
        assert not certificate.proves(1e-6) or certificate.objective <= best * (1 + 1.1e-6)
