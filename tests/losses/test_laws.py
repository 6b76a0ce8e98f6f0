"""Six laws that hold for every registered loss, regularizer and route."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convexlearn as cl
from convexlearn.losses import LOSSES
from convexlearn.losses.base import ResidualLoss
from tests.support.cases import (
    ALL_LOSSES,
    ALL_REGULARIZERS,
    able_solvers,
    data_for,
    fit,
    general_solver,
    label,
)

every_loss = pytest.mark.parametrize("loss", ALL_LOSSES, ids=label)
few = settings.get_profile("few")
drawn = given(
    regularizer=st.sampled_from(ALL_REGULARIZERS), seed=st.integers(0, 10**6), data=st.data()
)
# Its curvature makes the slopes unique, so that they can be compared too.
RIDGE = {"type": "l2", "strength": 0.5}


def case(loss, regularizer, seed, data, **keys):
    spec = {"loss": loss, "regularizer": [regularizer, RIDGE], **keys}
    X, y = data_for(loss, seed, n=30)
    return spec, X, y, data.draw(st.sampled_from(["auto", *able_solvers(spec, X, y)]))


def assert_same(a, b, objective_factor=1.0, coef_factor=1.0):
    objective = a.result.objective
    assert b.result.objective / objective_factor == pytest.approx(objective, rel=2e-6, abs=1e-9)
    # A gap g moves the slopes by at most √(2g/strength).
    allowed = 2 * np.sqrt(2 * (1e-9 + max(a.result.gap, b.result.gap)) * (objective + 1) / 0.5)
    assert b.coef / coef_factor == pytest.approx(a.coef, abs=allowed / 0.3)


@every_loss
@few
@drawn
def test_shifting_a_feature_changes_only_the_intercept(loss, regularizer, seed, data):
    spec, X, y, solver = case(loss, regularizer, seed, data)
    shift = np.array([0, 100, 0, -1e5, 3])
    assert_same(fit(spec, X, y, solver=solver), fit(spec, X + shift, y, solver=solver))


@every_loss
@few
@drawn
def test_units_of_standardised_features_do_not_matter(loss, regularizer, seed, data):
    spec, X, y, solver = case(loss, regularizer, seed, data, features={"standardize": True})
    units = np.array([1e-6, 1, 1e7, 30, 0.01])
    before, after = fit(spec, X, y, solver=solver), fit(spec, X * units, y, solver=solver)
    assert after.result.objective == pytest.approx(before.result.objective, rel=2e-6, abs=1e-9)
    standardised = [
        list(m.to_dict()["standardized_coefficients"].values()) for m in (before, after)
    ]
    assert standardised[1] == pytest.approx(standardised[0], abs=2e-2)


@pytest.mark.parametrize(
    "loss", [loss for loss in ALL_LOSSES if isinstance(LOSSES.parse(loss), ResidualLoss)], ids=label
)
@few
@drawn
def test_units_of_the_target_do_not_matter(loss, regularizer, seed, data):
    if regularizer["type"] == "relative_entropy":  # No strength makes up for the loss's units.
        regularizer = RIDGE
    spec, X, y, solver = case(loss, regularizer, seed, data)
    unit = data.draw(st.sampled_from([1e-6, 1e5]))
    converted = {k: v * unit if k in ("delta", "epsilon") else v for k, v in loss.items()}
    # How the loss grows with the unit, read off the loss itself; a constraint takes any factor.
    r = np.array([5.0])
    small, large = (LOSSES.parse(each).function(r, 1.0) for each in (loss, converted))
    factor = 1.0 if small.is_constraint else large.value(unit * r) / small.value(r)

    def rescaled(each):
        if each["type"] == "elastic_net":
            ratio, strength = each["l1_ratio"], each["strength"]
            halves = {"l1": strength * ratio, "l2": strength * (1 - ratio)}
            return [rescaled({"type": k, "strength": v})[0] for k, v in halves.items()]
        degree = 2 if each["type"] == "l2" or each.get("squared") else 1
        return [{**each, "strength": each["strength"] * factor / unit**degree}]

    other = {"loss": converted, "regularizer": rescaled(regularizer) + rescaled(RIDGE)}
    before, after = fit(spec, X, y, solver=solver), fit(other, X, y * unit, solver=solver)
    assert_same(before, after, factor, unit)


@every_loss
@few
@drawn
def test_integer_weights_are_repeated_rows(loss, regularizer, seed, data):
    spec, X, y, solver = case(loss, regularizer, seed, data)
    most = 3 if LOSSES.parse(loss).sums_over_rows else 1
    counts = np.random.default_rng(seed).integers(0, most + 1, len(y))
    counts[[y.argmin(), y.argmax()]] = 1
    rows = np.repeat(np.arange(len(y)), counts)
    for features in ({}, {"standardize": True}):
        spec["features"] = features
        weighted = fit(spec, X, y, weight=counts, solver=solver)
        assert_same(weighted, fit(spec, X[rows], y[rows], solver=solver))


@every_loss
@few
@drawn
def test_order_and_class_names_do_not_matter(loss, regularizer, seed, data):
    spec, X, y, solver = case(loss, regularizer, seed, data)
    before, order = fit(spec, X, y, solver=solver), np.random.default_rng(seed).permutation(len(y))
    # The complementary log-log link treats its two classes differently.
    if not LOSSES.parse(loss).classifies or loss["type"] == "cloglog":
        assert_same(before, fit(spec, X[order], y[order], solver=solver))
        return
    # The positive class now sorts first, which turns the signs over.
    after = fit(spec, X[order], np.where(y > 0, "apple", "pear")[order], solver=solver)
    assert_same(before, after, coef_factor=-1.0)


@every_loss
@few
@given(seed=st.integers(0, 10**6))
def test_primal_dual_and_linear_kernel_forms_agree(loss, seed):
    spec, (X, y) = {"loss": loss, "regularizer": RIDGE}, data_for(loss, seed, n=12)
    primal = fit(spec, X, y)
    for form in get_args(cl.Solve.model_fields["form"].annotation):
        assert_same(primal, fit(spec, X, y, form=form))
    assert_same(primal, fit({**spec, "kernel": "linear"}, X, y))
    # The kernel form sees the rows only through K = XX', as does a fit on its square root.
    values, vectors = np.linalg.eigh(X @ X.T)
    kernel = fit(spec, vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T, y)
    assert kernel.result.objective == pytest.approx(primal.result.objective, rel=2e-6, abs=1e-9)
    # The dual form's solution gives back the slopes.
    from_dual = -X.T @ primal._state.duals["loss"] / RIDGE["strength"]
    assert from_dual == pytest.approx(primal.coef, abs=1e-2)


@every_loss
@few
@drawn
def test_solvers_agree_within_their_gaps(loss, regularizer, seed, data):
    spec, X, y, solver = case(loss, regularizer, seed, data)
    spec["constraints"] = {"type": "bounds", "upper": 0.1, "features": ["x2"]}
    if solver not in able_solvers(spec, X, y):
        solver = general_solver(loss)
    ours, theirs = fit(spec, X, y), fit(spec, X, y, solver=solver)
    slack = 1e-9 * (1 + ours.result.objective)
    assert ours.result.lower_bound <= theirs.result.objective + slack
    assert theirs.result.lower_bound <= ours.result.objective + slack
    assert max(ours.coef[2], theirs.coef[2]) <= 0.1
