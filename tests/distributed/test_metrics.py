"""The metrics of a likelihood, merged from partitions, are those in memory."""

import numpy as np
import pandas as pd
import pytest

import convexlearn as cl
from convexlearn.distributed import evaluation
from convexlearn.distributed.rows import metrics

CASES = [
    ("poisson", "count"),
    ("gamma", "amount"),
    ("squared", "amount"),
    ("logistic", "side"),
    ("softmax", "grade"),
    ("probit", "share"),
    ("negative_binomial", "count"),
    ({"type": "quantile", "tau": 0.8}, "amount"),
]


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """A frame, and a folder with its rows in three parts that are nothing like each other."""
    random, n = np.random.default_rng(0), 900
    frame = pd.DataFrame({"x": np.sort(random.normal(size=n)), "shift": random.normal(size=n) / 2})
    z = frame.x + frame["shift"]
    frame["w"] = random.integers(1, 5, n)
    frame["count"] = random.poisson(np.exp(z))
    frame["amount"] = random.gamma(2, np.exp(z))
    frame["side"] = z > random.logistic(size=n)
    frame["grade"] = np.digitize(z + random.logistic(size=n), [-1, 1])
    frame["share"] = random.binomial(frame.w, 1 / (1 + np.exp(-z))) / frame.w
    folder = tmp_path_factory.mktemp("parts")
    for j, rows in enumerate((frame[:3], frame[3:400], frame[400:])):
        rows.to_parquet(folder / f"part-{j}.parquet")
    return frame, str(folder)


def spec_of(loss, target):
    data = {"weight": "w"} | ({} if loss == "softmax" else {"offset": "shift"})
    return {"loss": loss, "features": ["x"], "outputs": {"target": target}, "data": data}


@pytest.mark.parametrize("thresholds", [1000, 200])
@pytest.mark.parametrize(("loss", "target"), CASES)
def test_parts_are_evaluated_as_the_whole(loss, target, thresholds, parts, monkeypatch):
    frame, folder = parts
    model = cl.solve(spec_of(loss, target), frame)
    expected = cl.evaluate(model, frame).metrics
    monkeypatch.setattr(evaluation, "JOINED_BYTES", 0)
    monkeypatch.setattr("convexlearn.data.joined_table._Joined", None)
    monkeypatch.setattr(metrics, "_THRESHOLDS", thresholds)
    found = cl.evaluate(model, folder).metrics
    assert list(found) == list(expected)
    assert expected.pop("aic", None) is None
    for name, value in expected.items():
        is_binned = thresholds < len(frame) and name in ("auc", "gini", "average_precision")
        assert found[name] == pytest.approx(value, rel=1e-2 if is_binned else 1e-9), name


@pytest.mark.xdist_group("dask")
def test_a_fit_on_a_cluster_has_its_aic(parts, cluster):
    frame, folder = parts
    spec = spec_of("poisson", "count")
    expected = cl.solve(spec, frame).result.metrics["train"]
    found = cl.solve(spec | {"solve": {"scheduler": cluster}}, folder).result.metrics["train"]
    assert found["aic"] > 0 and found == pytest.approx(expected, rel=1e-4)
