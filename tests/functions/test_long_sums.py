"""Sums of a curve over many rows, and at extreme scores, against their formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import convexlearn as cl


def test_a_long_poisson_loss_has_the_value_slopes_and_conjugate_of_its_formula():
    random = np.random.default_rng(0)
    y = random.poisson(1.0, 70_001) * 1.0
    weight = random.uniform(0.5, 2.0, len(y))
    scores = random.normal(size=len(y))
    t = scores - np.log(np.maximum(y, 1))
    function = cl.Poisson().function(y, weight)
    value = weight @ (np.exp(scores) - y - y * t)
    slope, curvature = function.derivatives(t)
    assert function.value(t) == pytest.approx(value, rel=1e-12)
    assert_allclose(slope, weight * (np.exp(scores) - y), atol=1e-12)
    assert_allclose(curvature, weight * np.exp(scores))
    assert function.conjugate(slope) == pytest.approx(slope @ t - value, rel=1e-12)


def test_a_poisson_loss_overflows_to_infinity_and_underflows_to_its_limit():
    function = cl.Poisson().function(np.array([0.0, 0.0, 0.0, 2.0, 2.0]), 1.0)
    values = function.values(np.array([800.0, -800.0, -np.inf, 800.0, -800.0]))
    assert_array_equal(values, [np.inf, 0.0, 0.0, np.inf, 2 * 799.0])
