"""Rows and quick specs for every uncertainty method."""

import numpy as np

from tests.conftest import ROOT

FIXTURES = ROOT / "tests" / "fixtures" / "uncertainty"
QUICK = {"mcmc": {"chains": 2, "draws": 20, "warmup": 50}, "bootstrap": {"resamples": 20}}
QUICK["conformal"] = {"calibration": 0.4}


def frame(n=60):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, n))
    y, kinds = a - b + random.normal(size=n), np.array(["=x", "<b>", "z"])
    return {
        "a": a,
        "b": b,
        "y": y,
        "other": np.where(np.arange(n) % 7, 50 * (a + random.normal(size=n)), np.nan),
        "count": random.poisson(np.exp(a / 2)),
        "exposure": b / 10,
        "on": 1 * (y > 0),
        "off": 1 * (b + random.normal(size=n) > 0),
        "kind": kinds[np.digitize(y, [-1, 1])].tolist(),
        "task": np.arange(n) % 3,
        "word": np.arange(n) // 2,
    }


def spec_of(method, loss="squared", target="y", outputs=None, **keys):
    method = {"type": method, **QUICK.get(method, {})} if isinstance(method, str) else method
    return {
        "features": ["a", "b"],
        "outputs": {"target": target} | (outputs or {}),
        "loss": loss,
        "regularizer": "l2",
        "uncertainty": method,
    } | keys
