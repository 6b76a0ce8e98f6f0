"""Small regressions whose intervals are known in closed form."""

import numpy as np


def rows(n=60, p=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p)) + 0.5
    return X, X @ np.linspace(0.6, -0.4, p) + 0.3, random


def method(kind, **keys):
    return {"uncertainty": {"type": kind, **keys}}


def ridge(strength):
    return {"loss": "squared", "regularizer": {"type": "l2", "strength": strength}}
