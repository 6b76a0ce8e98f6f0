"""Relaxed clipping: its bound, its program, and the model that it rounds to."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import convexlearn as cl
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.families.clipping.problem import InterceptRange
from convexlearn.families.clipping.solvers.routes import MomentNewton, RelaxedPoint
from convexlearn.losses import LOSSES as REGISTERED
from convexlearn.pipeline import compile_task
from convexlearn.solvers.budget import Budget
from tests.support.clipping_cases import (
    LOSSES,
    clipped_objective,
    enumerated,
    in_rows,
    planted,
    solved,
    spec_for,
)

pytestmark = pytest.mark.filterwarnings("ignore::convexlearn.ConvexLearnWarning")


@settings(max_examples=6)
@given(
    base=st.sampled_from(list(LOSSES)),
    cap=st.sampled_from([0.3, 1.0, 3.0]),
    strength=st.sampled_from([0.1, 3.0, 100.0]),
    intercept=st.sampled_from([True, True, False]),
    seed=st.integers(0, 1000),
)
def test_the_optimum_lies_between_the_bound_and_the_model(base, cap, strength, intercept, seed):
    X, y = planted(base, seed, n=6)
    X = X + 10 * intercept
    spec = spec_for(base, cap, strength, intercept=intercept)
    model, best = solved(spec, X, y), enumerated(base, cap, strength, X, y, intercept)
    result, found = model.result, model.result.relaxation
    assert 0 <= result.lower_bound <= found.bound + 1e-8
    assert found.bound <= best * (1 + 1e-5) + 1e-6
    assert best <= found.rounded * (1 + 1e-5) + 1e-6
    assert found.rounded == pytest.approx(clipped_objective(base, cap, strength, X, y, model))
    plain = solved(spec | {"loss": base}, X, y)
    assert found.rounded <= clipped_objective(base, cap, strength, X, y, plain) * (1 + 1e-6)


def test_slices_bring_the_bound_near_the_optimum_with_a_free_intercept():
    X, y = planted(n=7)
    result = solved(spec_for(strength=100), X, y + 1000).result
    best = enumerated("squared", 1.0, 100, X, y, True)
    assert result.lower_bound < 0.9 * best < result.relaxation.bound <= best


@pytest.mark.parametrize("kernel", [None, {"type": "rbf", "gamma": 0.5}], ids=["linear", "rbf"])
@pytest.mark.parametrize("base", ["squared", "hinge"])
def test_it_is_the_relaxation_in_the_rows_indicators(base, kernel):
    X, y = planted(base, n=9)
    K = rbf_kernel(X, gamma=0.5) if kernel else X @ X.T
    result = solved(spec_for(base, 1.5, 2, intercept=False, kernel=kernel), X, y).result
    assert (result.program, result.solver) == ("SDP", "moment_newton")
    assert result.objective == pytest.approx(in_rows(base, 1.5, K / 2, y), rel=1e-5)


def test_with_an_intercept_it_is_that_relaxation_at_the_regions_best_price():
    X, y = planted(n=9)
    model = solved(spec_for(strength=2), X, y)
    saved = model._state.duals
    limits, price = InterceptRange(*saved["relaxation/range"]), saved["relaxation/dual"][-1]
    centred = X - X[saved["relaxation/central"] > 0].mean(axis=0)
    at = [
        in_rows(
            "squared",
            1.0,
            centred @ centred.T / 2,
            y - np.median(y) - limits.middle,
            (*limits.region(), factor * price),
        )
        for factor in (0.8, 1.0, 1.2)
    ]
    assert at[0] < at[1] > at[2]
    assert model.result.objective == pytest.approx(at[1], rel=1e-5)


BASES = [*LOSSES, "epsilon_insensitive", "squared_hinge", "exponential", "poisson", "gamma"]
BASES += [{"type": "quantile", "tau": 0.8}, {"type": "power", "p": 1.5}]


@pytest.mark.parametrize("base", BASES, ids=str)
def test_conic_solvers_agree_on_every_base(base):
    X, y = planted(base, n=10)
    spec = spec_for(base, intercept=base == "squared")
    ours, theirs = (solved(spec | {"solve": {"solver": s}}, X, y) for s in ("native", "clarabel"))
    assert theirs.result.solver == "clarabel"
    assert ours.result.objective == pytest.approx(theirs.result.objective, rel=3e-6)


@pytest.mark.parametrize(
    "solve",
    [
        {"solver": "scs"},
        {"solver": "cvxpy:CLARABEL"},
        {"solver": "clarabel", "form": "dual"},
        {"form": "kernel"},
    ],
    ids=str,
)
def test_routes_agree(solve):
    (X, y), spec = planted(n=12), spec_for(intercept=False)
    expected = solved(spec, X, y).result.objective
    assert solved(spec | {"solve": solve}, X, y).result.objective == pytest.approx(expected, 3e-6)


@settings(max_examples=15)
@given(st.sampled_from(list(LOSSES)), st.floats(-6, 6), st.floats(1e-3, 30), st.floats(0.2, 5))
def test_the_envelope_is_the_least_over_two_point_scores(base, m, v, cap):
    rows = REGISTERED.parse({"type": "relaxed_clipping", "base": base, "cap": cap}).rowwise(
        np.ones(1)
    )
    z = m - (base not in ("hinge", "logistic"))
    d = np.append(np.sinh(np.linspace(-4, 4, 40_001)), 1 - m)
    least = np.min((cap * d**2 + v * LOSSES[base](m + d, np.ones(len(d))).value) / (v + d**2))
    assert least - 1e-4 <= rows.envelope(np.array([z]), np.array([v])).value[0] <= least + 1e-12


@pytest.mark.parametrize("base", ["squared", "hinge"])
def test_planted_rows_are_set_aside_and_the_rest_fitted(base):
    X, y = planted(base, n=50)
    if base == "hinge":
        y[10:] = np.resize([1, -1], 40)
        X[10:, 0] = y[10:] * (0.5 + np.abs(X[10:, 0]))
    model = solved(spec_for(base, cap=1.5), X, y)
    kept = model.outlier_weights == 1
    assert not kept[:10].any() and kept[10:].mean() >= 0.95
    clean = solved({"loss": base, "regularizer": "l2"}, X[kept], y[kept])
    assert model.coef == pytest.approx(clean.coef, abs=1e-2)
    assert model.to_dict()["outliers"]["rows"] == np.flatnonzero(~kept).tolist()


def test_a_cap_that_no_row_reaches_gives_the_plain_fit():
    X, y = planted()
    plain = solved({"loss": "absolute", "regularizer": "l2", "intercept": False}, X, y)
    result = solved(spec_for("absolute", 1e6, intercept=False), X, y).result
    assert result.objective == pytest.approx(plain.result.objective, rel=1e-4)
    assert result.relaxation.gap < 1e-4


def test_weights_offsets_shifts_and_sparsity_change_nothing_else():
    X, y = planted(n=20)
    counts, offset = np.arange(20) % 3, np.linspace(-1, 1, 20)
    weighted = solved(spec_for(), X + 1e4, y + offset, weight=counts, offset=offset)
    repeated = solved(spec_for(), sparse.csr_array(X.repeat(counts, axis=0)), y.repeat(counts))
    assert weighted.coef == pytest.approx(repeated.coef, rel=1e-5)
    assert weighted.result.objective == pytest.approx(repeated.result.objective, rel=1e-5)
    assert np.isnan(weighted.outlier_weights).tolist() == (counts == 0).tolist()


def test_a_mean_and_weights_on_features_are_folded_in():
    X, y = planted(n=20)
    spec = spec_for(intercept=False)
    spec["loss"]["reduction"] = "mean"
    spec["regularizer"] = {"type": "l2", "strength": 0.05, "weights": [4, 1]}
    mean, total = solved(spec, X, y), solved(spec_for(intercept=False), X / [2, 1], y)
    assert 20 * mean.result.objective == pytest.approx(total.result.objective, rel=1e-5)
    assert mean.coef * [2, 1] == pytest.approx(total.coef, rel=1e-5)


def test_more_features_than_rows_go_through_their_kernel():
    X, y = planted(n=8, p=20)
    model = solved(spec := spec_for(intercept=False), X, y)
    assert model.result.objective == pytest.approx(in_rows("squared", 1, X @ X.T, y), rel=1e-5)
    assert cl.compile(spec, X, y).verify(model).status == "optimal"


def test_two_thousand_rows():
    X, y = planted(n=2_000, p=25)
    assert np.flatnonzero(solved(spec_for(cap=2), X, y).outlier_weights == 0).max() == 399


def test_a_bound_holds_as_well_when_it_is_joined_to_another_point():
    random = np.random.default_rng(0)
    X = random.normal(size=(30, 2))
    y = X @ [1.0, -1.0] + random.normal(size=30) / 4
    loss = {"type": "relaxed_clipping", "base": "squared", "cap": 1}
    spec = cl.Spec.model_validate({"loss": loss, "regularizer": "l2", "intercept": False})
    task = compile_task(spec, FitArguments(X, y))
    solved_point = next(MomentNewton().solutions(task.problem, 1e-4, Budget()))
    bound = task.certify(solved_point, 1e-4).certificate.lower_bound
    joined = task.with_duals_of(RelaxedPoint(*task.problem.zero_point()), solved_point)
    assert bound > 0
    assert task.certify(joined, 1e-4).certificate.lower_bound == pytest.approx(bound, rel=1e-2)
