"""The conjugate gradients and the L-BFGS history that several solvers share."""

import numpy as np
import pytest

from convexlearn.features.operators import Dense
from convexlearn.problem.linear_systems import conjugate_gradients
from convexlearn.solvers.native.lbfgs_history import LbfgsHistory


def _definite(size):
    factor = np.random.default_rng(0).normal(size=(2 * size, size))
    return factor.T @ factor


@pytest.mark.parametrize("shape", [(12,), (12, 3)])
def test_conjugate_gradients_agree_with_a_direct_solve(shape):
    matrix = _definite(12)
    right = np.random.default_rng(1).normal(size=shape)
    found = conjugate_gradients(
        lambda x: matrix @ x, lambda r: (r.T / matrix.diagonal()).T, right, 1e-12, 100
    )
    assert found.has_converged
    assert found.x == pytest.approx(np.linalg.solve(matrix, right))


@pytest.mark.parametrize(
    ("matrix", "most_products", "is_spent", "products"),
    [(np.zeros((5, 5)), 9, False, 1), (_definite(5), 2, False, 2), (_definite(5), 9, True, 0)],
    ids=["no curvature", "too few products", "no time"],
)
def test_conjugate_gradients_say_when_they_stop_short(matrix, most_products, is_spent, products):
    found = conjugate_gradients(
        lambda x: matrix @ x, np.copy, np.ones(5), 1e-12, most_products, lambda: is_spent
    )
    assert (found.has_converged, found.products) == (False, products)
    assert np.isfinite(found.x).all()


def test_the_history_is_the_bfgs_update_of_its_latest_curved_steps():
    hessian = _definite(6)
    steps = np.random.default_rng(1).normal(size=(5, 6))
    history = LbfgsHistory(memory=3)
    for step in steps:
        history.add(step, hessian @ step)
        history.add(step, -step)
    inverse = np.eye(6)
    for s in steps[-3:]:
        y = hessian @ s
        projection = np.eye(6) - np.outer(s, y) / (s @ y)
        inverse = projection @ inverse @ projection.T + np.outer(s, s) / (s @ y)
    assert history.solve(np.ones(6), np.copy) == pytest.approx(inverse @ np.ones(6))


def test_a_dense_product_is_right_however_its_support_moves():
    random = np.random.default_rng(0)
    matrix = np.asfortranarray(random.normal(size=(300, 500)))
    operator = Dense(matrix)
    order = random.permutation(500)
    for size in (0, 20, 15, 21, 180, 180, 150, 181, 170, 60, 400, 10, 0):
        w = np.zeros(500)
        w[order[:size]] = random.normal(size=size)
        np.testing.assert_allclose(operator.apply(w), matrix @ w, atol=1e-11)
