"""Kernel problems as linear ones on a square root of scikit-learn's kernel matrix."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

RBF = {"type": "rbf", "gamma": 0.15}
RIDGE = {"type": "l2", "strength": 0.3}


def root_of(K):
    values, vectors = np.linalg.eigh(K)
    kept = values > 1e-12 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def rbf_root(X):
    return root_of(rbf_kernel(X, gamma=RBF["gamma"]))


def assert_reaches(model, optimum, note=""):
    assert model.result.objective == pytest.approx(optimum, rel=1e-6, abs=1e-8), note
    assert model.result.lower_bound <= optimum * (1 + 1e-7) + 1e-8, note
