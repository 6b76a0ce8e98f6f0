"""Kernel softmax, against scikit-learn on a factor of the kernel's matrix."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

from convexlearn.families.kernel.solvers import newton
from tests.support.cases import fit


@pytest.mark.parametrize("strength", [1.0, 1e-4])
@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize("is_sampled", [True, False])
def test_newton_reaches_the_optimum(strength, has_intercept, is_sampled, monkeypatch):
    random = np.random.default_rng(0)
    y = np.arange(150) % 4
    X = random.normal(size=(4, 8))[y] + random.normal(size=(150, 8))
    weight = random.integers(0, 4, 150).astype(float)
    if is_sampled:
        # The preconditioner then has a low rank and few rows, as on a large problem.
        monkeypatch.setattr(newton, "_CHEAP", 0.0)
        monkeypatch.setattr("convexlearn.families.kernel.solvers.among_classes._ROWS_PER_COLUMN", 1)
    spec = {
        "loss": "softmax",
        "regularizer": {"type": "l2", "strength": strength},
        "kernel": {"type": "rbf", "gamma": 0.02},
        "intercept": has_intercept,
    }
    result = fit(spec, X, y, solver="kernel_newton", weight=weight).result
    factor = np.linalg.cholesky(rbf_kernel(X, gamma=0.02))
    peer = LogisticRegression(
        C=1 / strength, fit_intercept=has_intercept, solver="newton-cg", tol=1e-11, max_iter=1000
    ).fit(factor, y, weight)
    loss = log_loss(y, peer.predict_proba(factor), sample_weight=weight, normalize=False)
    assert result.objective == pytest.approx(loss + strength * np.sum(peer.coef_**2) / 2, rel=2e-6)
