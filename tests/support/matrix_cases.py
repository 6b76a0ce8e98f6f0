"""Small data with three outputs, and the check of a fit on it against the oracle."""

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.losses import LOSSES
from tests.support.cases import MATRIX_REGULARIZERS, NEED_A_MATRIX, data_for, fit, is_hard
from tests.support.matrix_oracle import matrix_optimum

NORMS = [each for each in MATRIX_REGULARIZERS if each["type"] in (*NEED_A_MATRIX, "frobenius")]
SQUARES = [{**each, "squared": True} for each in NORMS]
BALLS = [
    {"type": "norm_ball", "norm": {k: v for k, v in each.items() if k != "strength"}, "radius": 0.4}
    for each in NORMS
]


def classes_for(loss, seed=0, n=36, p=5, k=3):
    """X, the labels, and their indicators. Only for a hard margin are the classes separable."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p)) * random.uniform(0.5, 2, p) + random.normal(size=p)
    y = np.arange(n) % k
    if loss["type"] == "hard_margin":
        X[:, :k] += 12 * np.eye(k)[y]
    else:
        X[:, :2] += random.normal(size=(k, 2))[y]
        # Some rows appear in every class.
        X[: k * min(p + 1, n // 6)] = np.repeat(X[: min(p + 1, n // 6)], k, axis=0)
    return X, y, np.eye(k)[y]


def targets_for(loss, seed=0, n=30, p=5, k=3):
    """X, and a column of Y for each of k targets that suit a loss of one score."""
    X, first = data_for(loss, seed, n, p)
    if is_hard(loss) and LOSSES.parse(loss).classifies:
        return X, np.column_stack([first, -first, first][:k])
    others = [data_for(loss, seed + 100 * c, n, p)[1] for c in range(1, k)]
    return X, np.column_stack([first, *others])


def agrees(spec, X, y, Y, solvers, given=None, weight=None, **how):
    """Every solver certifies the oracle's optimum. Returns the last model."""
    optimum = matrix_optimum(spec, X, Y, weight, **how)
    for solver in solvers:
        data = X if given is None else given
        if optimum == np.inf:
            with pytest.raises(cl.InfeasibleError):
                fit(spec, data, y, solver=solver, weight=weight)
            return None
        model = fit(spec, data, y, solver=solver, weight=weight)
        assert model.result.objective == pytest.approx(optimum, rel=1e-6, abs=1e-8), solver
        assert model.result.lower_bound <= optimum * (1 + 1e-7) + 1e-8, solver
    return model
