"""The search for the highest marginal likelihood depends on neither units nor its start."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import convexlearn as cl
from convexlearn.uncertainty.estimation import likelihood_search as search

ROWS = 90
RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(ROWS, 1))
WAVE = np.sin(16 * np.pi * X[:, 0])
NOISE = 0.1 * RANDOM.normal(size=ROWS)


def searched(kernel, X=X, y=WAVE + NOISE, **keys):
    method = {"type": "gaussian_process", "optimize": True}
    spec = {"loss": "squared", "regularizer": "l2", "kernel": kernel, "uncertainty": method}
    return cl.solve(spec | keys, X, y)


def best_on_a_grid(y):
    """Return the highest log marginal likelihood of an RBF kernel with no intercept."""
    strengths, best = np.geomspace(1e-10, 1e3, 150)[:, None], -np.inf
    for gamma in np.geomspace(1e-3, 1e6, 120):
        values, vectors = np.linalg.eigh(np.exp(-gamma * (X - X.T) ** 2))
        variances = 1 + np.maximum(values, 0) / strengths
        noise = np.mean((y @ vectors) ** 2 / variances, axis=1)
        costs = ROWS * (1 + np.log(2 * np.pi * noise)) + np.log(variances).sum(axis=1)
        best = max(best, -costs.min() / 2)
    return best


@pytest.mark.parametrize(
    "signal",
    [WAVE, WAVE + 100, WAVE + 30 * X[:, 0] ** 2, X[:, 0], np.sign(X[:, 0] - 0.5)],
    ids=["wave", "raised wave", "wave on a trend", "line", "step"],
)
def test_no_point_of_a_grid_is_likelier(signal):
    found = searched("rbf", y=signal + NOISE, intercept=False).result.uncertainty
    assert -0.02 < found.log_marginal_likelihood - best_on_a_grid(signal + NOISE) < 1


@pytest.mark.parametrize("kernel", ["rbf", "matern", "laplacian", "polynomial", None])
@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_units_and_the_starting_strength_do_not_matter(kernel, unit):
    y = WAVE + 2 * X[:, 0] + NOISE
    other = searched(kernel, unit * X, y / unit, regularizer={"type": "l2", "strength": unit})
    assert_allclose(unit * other.predict(unit * X), searched(kernel, y=y).predict(X), atol=0.02)


@pytest.mark.parametrize("joined_by", ["sum", "product"])
def test_a_period_is_found_from_a_wrong_start(joined_by):
    kernel = {"type": joined_by, "kernels": ["rbf", {"type": "periodic", "period": 1}]}
    y = WAVE + 3 * X[:, 0] ** 2 + NOISE
    chosen = searched(kernel, X[:50], y[:50]).result.uncertainty.chosen
    assert chosen["kernel.kernels[1].period"] == pytest.approx(1 / 8, rel=0.02)


def test_a_scan_of_some_rows_ends_at_the_maximum_of_all(monkeypatch):
    whole = searched("rbf").result.uncertainty.chosen
    monkeypatch.setattr(search, "_MOST_SCANNED", 60)
    assert searched("rbf").result.uncertainty.chosen == pytest.approx(whole, rel=0.01)
