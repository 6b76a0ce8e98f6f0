"""Metrics and duals that wait to be read are those that would have been worked out at once."""

import copy
import pickle

import numpy as np
import pytest

import convexlearn as cl

SPECS = [
    {"loss": "squared", "regularizer": {"type": "l1", "strength": 30}},
    {"loss": "hinge", "regularizer": "l2", "data": {"holdout": 0.25}},
    {"loss": "absolute", "constraints": {"type": "bounds", "lower": 0}},
]


def data(spec):
    random = np.random.default_rng(0)
    X = random.normal(size=(80, 5))
    y = X[:, 0] - X[:, 1] + random.normal(size=80)
    return X, np.sign(y) if spec["loss"] == "hinge" else y, np.arange(80.0) % 3


@pytest.mark.parametrize("spec", SPECS, ids=range(len(SPECS)))
def test_the_users_later_changes_reach_nothing_that_waits(spec, monkeypatch, tmp_path):
    X, y, weight = data(spec)
    waiting = [cl.solve(spec, X, y, weight=weight) for _ in range(4)]
    monkeypatch.setattr("convexlearn.evaluation.measures.MOST_WAITING_ROWS", 0)
    at_once = cl.solve(spec, X, y, weight=weight).result
    for array in (X, y, weight, waiting[0].coef):
        array[:] = 7.0
    waiting[1].save(tmp_path / "model.zip")
    models = [
        waiting[0],
        cl.load(tmp_path / "model.zip"),
        pickle.loads(pickle.dumps(waiting[2])),
        copy.deepcopy(waiting[3]),
    ]
    for model in models:
        assert model.result.metrics == at_once.metrics
        assert model.result.duals == at_once.duals
        assert np.array_equal(model.result.duals.pulls, at_once.duals.pulls)
        assert np.array_equal(model.result.duals.pinned, at_once.duals.pinned)


def test_nothing_is_measured_until_it_is_read(monkeypatch):
    calls = []
    monkeypatch.setattr(
        "convexlearn.evaluation.sample_metrics.measure", lambda *_: calls.append(1) or {}
    )
    model = cl.solve(SPECS[0], *data(SPECS[0])[:2])
    model.predict(np.ones((1, 5)))
    assert model.result.status == "optimal"
    assert not calls
    assert model.result.metrics is model.result.metrics
    assert calls == [1]
