"""A small portfolio of policies, on which designs are compared with those of other libraries."""

import warnings

import numpy as np
import pandas as pd

import convexlearn as cl


def policies(n=400, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, n),
            "value": random.lognormal(size=n).round(3),
            "x": random.normal(size=n).round(4),
            "z": random.normal(2, 1, size=n).round(4),
            "area": random.choice(["north", "south", "west"], n),
            "fuel": random.choice(["diesel", "petrol"], n),
            "code": random.integers(1, 5, n),
            "years": random.uniform(0.1, 2, n).round(3),
        }
    )
    score = 0.3 * frame.x * (frame.area == "south") - 0.01 * frame.age + 0.2 * np.log(frame.value)
    frame["y"] = (3 * score + random.normal(size=n)).round(4)
    frame["claims"] = random.poisson(frame.years * np.exp(1 + score))
    return frame


POLICIES = policies()
EXACT = {"tolerance": 1e-11}


def fit(data=POLICIES, target="y", **keys):
    """Fit precisely, and fail on any warning, such as one of collinear features."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return cl.solve({"loss": "squared", "solve": EXACT, **keys}, data, target)


def effects(model):
    return dict(zip(model.feature_names, model.coef, strict=True))


def reloaded(model, folder):
    model.save(folder / "model.clm")
    return cl.load(folder / "model.clm")
