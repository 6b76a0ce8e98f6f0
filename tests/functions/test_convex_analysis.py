"""Checks that every registered component's mathematics gets, and the lowering of each."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import convexlearn as cl
from convexlearn.features.columns import Columns
from convexlearn.features.fitted import Features
from convexlearn.losses import LOSSES
from convexlearn.penalties import CONSTRAINTS, REGULARIZERS
from tests.support.cases import (
    ALL_CONSTRAINTS,
    ALL_LOSSES,
    ALL_REGULARIZERS,
    CONIC_LOSSES,
    JOINT_LOSSES,
    MATRIX_REGULARIZERS,
    data_for,
    label,
)
from tests.support.matrix_cases import BALLS, SQUARES, classes_for


def functions_of(component, seed):
    """Its functions, each with the length of its argument."""
    if component in JOINT_LOSSES and component not in ALL_LOSSES:
        X, y, _ = classes_for(component, seed, n=6)
        (block,) = cl.compile(
            {"loss": component}, X, y, weight=np.linspace(0.5, 2, 6)
        )._task.problem.blocks
        return [(block.function, 12)]
    if component["type"] in LOSSES.classes:
        y, loss = data_for(component, seed, n=9)[1], LOSSES.parse(component)
        return [
            (loss.function(y, np.linspace(0.5, 2, len(y)) if loss.sums_over_rows else 1.0), len(y))
        ]
    features, k = Features([Columns([f"x{j}" for j in range(5)])]), 1 + seed % 3
    coefficients = SimpleNamespace(
        select=features.select,
        by_source=features.by_source,
        chains=lambda names: [features.select(names)],
        n_outputs=k,
        rises=lambda name: sparse.eye_array(5, format="csr")[features.select([name])],
    )
    parts = (
        (REGULARIZERS if "strength" in component else CONSTRAINTS)
        .parse(component)
        .parts(coefficients)
    )
    return [(part.function, k * len(part.view)) for part in parts]


def gradient(function, z, step=1e-6):
    steps = step * np.eye(len(z))
    return np.array([function.value(z + e) - function.value(z - e) for e in steps]) / (2 * step)


COMPONENTS = ALL_LOSSES + JOINT_LOSSES + MATRIX_REGULARIZERS + SQUARES


@pytest.mark.parametrize("component", COMPONENTS, ids=label)
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_fenchel_young(component, seed):
    random = np.random.default_rng(seed)
    for function, size in functions_of(component, seed):
        z, other = random.normal(size=(2, size))
        slope = function.clip(gradient(function, z))
        assert function.value(z) + function.conjugate(slope) == pytest.approx(slope @ z, abs=1e-5)
        if not function.is_constraint:
            alpha = function.clip(3 * other)
            assert function.value(z) + function.conjugate(alpha) >= alpha @ z - 1e-12
        # The certificate relies on this: nothing is negative, so the zero dual bounds by zero.
        assert function.conjugate(np.zeros(size)) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    "loss", [loss for loss in ALL_LOSSES if functions_of(loss, 0)[0][0].smooth], ids=label
)
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_derivatives(loss, seed):
    [(function, size)] = functions_of(loss, seed)
    z = np.random.default_rng(seed).normal(size=size)
    slope, curvature = function.derivatives(z)
    assert slope == pytest.approx(gradient(function, z), rel=1e-5, abs=1e-6)
    change = (function.derivatives(z + 1e-7)[0] - function.derivatives(z - 1e-7)[0]) / 2e-7
    assert curvature == pytest.approx(change, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("component", COMPONENTS + BALLS + ALL_CONSTRAINTS, ids=label)
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6))
def test_gradients_and_proxes_with_their_curvatures(component, seed):
    random = np.random.default_rng(seed)
    for function, size in functions_of(component, seed):
        v, change = random.normal(size=(2, size))
        near = function.local if function.has_gradient else partial(function.envelope, sigma=1.7)
        here, above, below = near(v), near(v + 1e-7 * change), near(v - 1e-7 * change)
        assert (above.value - below.value) / 2e-7 == pytest.approx(here.slope @ change, abs=1e-5)
        expected = (above.slope - below.slope) / 2e-7
        assert here.curvature().times(change) == pytest.approx(expected, rel=1e-4, abs=1e-5)
        # Equality here says that the slope is a subgradient at the prox, which defines the prox.
        z = v if function.has_gradient else v - here.slope / 1.7
        total = function.value(z) + function.conjugate(here.slope)
        assert total == pytest.approx(here.slope @ z, abs=1e-9)
        assert function.clip(here.slope) == pytest.approx(here.slope, abs=1e-12)
        assert not function.is_constraint or function.excess(z).max() < 1e-12


def class_of(program):
    cones = program.cones
    needed = [("EXP", cones.exponential), ("POW", cones.power), ("SOCP", cones.second_order)]
    return next((name for name, has in [*needed, ("QP", program.P.nnz)] if has), "LP")


@pytest.mark.parametrize(
    "keys",
    [{"loss": loss} for loss in CONIC_LOSSES]
    + [{"regularizer": each} for each in ALL_REGULARIZERS]
    + [{"constraints": each} for each in ALL_CONSTRAINTS],
    ids=lambda keys: label(*keys.values()),
)
def test_explain_describes_the_program_that_is_built(keys):
    spec = {"loss": {"type": "absolute"}, **keys}
    compiled = cl.compile(spec, *data_for(spec["loss"]))
    explanation, program = compiled.explain(), compiled.conic_program()
    assert explanation.program == class_of(program)
    assert (explanation.size["constraints"], explanation.size["variables"]) == program.A.shape


@pytest.mark.parametrize(
    ("loss", "regularizer", "expected"),
    [
        ("absolute", None, "LP"),
        ("absolute", "l1", "LP"),
        ("minimax", ["linf", "total_variation"], "LP"),
        ({"type": "power", "p": 1}, {"type": "elastic_net", "l1_ratio": 1}, "LP"),
        ("hinge", {"type": "l2", "strength": 0}, "LP"),
        ("hinge", "group_l2", "LP"),
        ("hinge", "l2", "QP"),
        ({"type": "power", "p": 2}, "l1", "QP"),
        ("absolute", {"type": "frobenius", "squared": True}, "QP"),
        ("residual_norm", "l1", "SOCP"),
        ({"type": "power", "p": 1.5}, "frobenius", "POW"),
        ("logistic", "frobenius", "EXP"),
    ],
)
def test_the_weakest_cones_are_used(loss, regularizer, expected):
    compiled = cl.compile({"loss": loss, "regularizer": regularizer}, *data_for(loss))
    assert class_of(compiled.conic_program()) == compiled.solve().result.program == expected


@pytest.mark.parametrize("loss", CONIC_LOSSES, ids=label)
def test_the_data_appear_once_in_the_program(loss):
    X, y = data_for(loss)
    program = cl.compile({"loss": loss}, X, y).conic_program()
    # Centring on the median makes a few entries zero.
    assert 0.7 * X.size < program.A[:, : X.shape[1]].nnz <= X.size
