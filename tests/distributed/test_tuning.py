"""Folds and benchmark runs on a cluster's workers, against the same in one process."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import convexlearn as cl
from convexlearn.distributed import tuning as spread
from convexlearn.tuning import fold_fits
from tests.support.chain_cases import SPEC as CRF
from tests.support.chain_cases import chains
from tests.support.checkpoint_cases import (
    BINARY,
    KEPT,
    LOGISTIC,
    REAL,
    TUNED,
    Counted,
)

pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def on(cluster, spec):
    return spec | {"solve": spec.get("solve", {}) | {"scheduler": cluster}}


def assert_same(model, expected):
    ours, theirs = model.result.tuning, expected.result.tuning
    assert model.result.status == "optimal" and ours.complete
    assert (ours.chosen, ours.metric) == (theirs.chosen, theirs.metric)
    assert np.allclose([c.scores for c in ours.curve], [c.scores for c in theirs.curve], 1e-5)
    assert model.result.objective == pytest.approx(expected.result.objective, 1e-6)


@pytest.mark.parametrize(
    ("spec", "data"),
    [
        (TUNED | {"regularizer": {"type": "l1", "strength": "auto"}}, REAL),
        (LOGISTIC | {"kernel": {"type": "rbf", "gamma": [0.01, 1]}}, BINARY),
        (CRF | {"tune": {"folds": 2, "metric": "accuracy"}}, chains(8)),
    ],
)
def test_the_curve_is_that_in_memory(cluster, monkeypatch, spec, data):
    expected = cl.solve(spec, data)
    here = Counted(monkeypatch, fold_fits.FoldFits, "_fit")
    compiled = cl.compile(on(cluster, spec), data)
    assert_same(model := compiled.solve(), expected)
    assert here.count == 0 and "ran on 2 worker(s)" in model.result.tuning.notes[-1]
    assert compiled.verify(model).status == "optimal"


def test_a_killed_worker_costs_only_time(cluster, monkeypatch):
    killed, submit = [], spread.DistributedFolds._submit

    def fatal(self, order, workers):
        future, home = submit(self, order, workers), self._worker_of_fold[order.fold]
        if order.first and not killed:
            killed.append((self._client.run(os.getpid, workers=[home])[home], home))
            os.kill(killed[0][0], signal.SIGKILL)
        return future

    monkeypatch.setattr(spread.DistributedFolds, "_submit", fatal)
    spec = TUNED | {"regularizer": {"type": "l1", "strength": "auto"}}
    assert_same(cl.solve(on(cluster, spec), REAL), cl.solve(spec, REAL))
    from distributed import Client

    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        assert killed[0][1] not in client.nthreads()


def test_finished_folds_are_not_sent_again(cluster, monkeypatch):
    spec = TUNED | {"loss": {"type": "quantile", "tau": {"try": [0.4, 0.6]}}}
    orders = Counted(monkeypatch, spread.DistributedFolds, "_submit")
    orders.kill(3, on(cluster, spec), REAL)
    model, left = orders.solve(on(cluster, spec), REAL, checkpoint=KEPT, resume=True)
    assert left == 3
    assert_same(model, cl.solve(spec, REAL))


def test_a_workers_error_is_the_usual_one(cluster):
    with pytest.raises(cl.SpecError, match="This model has no 'auc'"):
        cl.solve(on(cluster, TUNED | {"tune": {"metric": "auc"}}), REAL)


def test_rows_that_a_worker_cannot_hold_are_refused(cluster, monkeypatch):
    monkeypatch.setattr(spread, "workers_of", lambda *_: {"small": {"memory_limit": 1000}})
    with pytest.raises(cl.SpecError, match=r"each worker all the rows.*Tune on a sample"):
        cl.solve(on(cluster, TUNED), REAL)


def test_parts_are_judged_before_they_are_read(cluster, monkeypatch):
    import dask.dataframe as dd

    Path("parts").mkdir()
    for k in (0, 1):
        REAL[60 * k : 60 * k + 60].to_parquet(f"parts/{k}.parquet", index=False)
    assert_same(cl.solve(on(cluster, TUNED), "parts"), expected := cl.solve(TUNED, REAL))
    frame = dd.from_pandas(REAL, npartitions=2)
    assert_same(cl.solve(on(cluster, TUNED), frame), expected)
    # Reading this one would be an error of another kind.
    Path("parts/2.parquet").write_text("damaged")
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 20_000)
    with pytest.raises(cl.SpecError, match="each worker all the rows, which takes about"):
        cl.solve(TUNED | {"solve": {"engine": "dask", "workers": 1}}, "parts")
    with pytest.raises(cl.SpecError, match="each worker all the rows, which takes about"):
        cl.solve(on(cluster, TUNED), frame)


def test_a_benchmark_is_spread_and_resumed(cluster, run):
    flags = [
        "--only",
        "median-2k,lasso-100x500",
        "--rows",
        "40",
        "--contestants",
        "interior_point",
        "--out",
        "kept",
    ]
    command = "bench", "quick", *flags, "--scheduler", cluster
    status, printed, said = run(*command)
    assert status == 0 and "each problem ran whole on one worker" in printed, said
    first = json.loads(Path("kept/report.json").read_text())
    assert len({each["problem"] for each in first["runs"] if each["status"] == "ok"}) == 2
    assert first["conditions"]["Worker"].count("tcp://") == 2
    assert "interior_point" not in run(*command)[2]
    assert json.loads(Path("kept/report.json").read_text())["runs"] == first["runs"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [("scaling --workers 1", "runs on one machine"), ("quick --workers 1 --scheduler x", "both")],
)
def test_what_cannot_be_spread_is_refused(run, flags, message):
    status, _, said = run("bench", *flags.split())
    assert status == 2 and message in said
