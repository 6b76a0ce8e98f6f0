"""A CRF whose examples stay with the workers, against the same in memory and against CRFsuite."""

import os
import signal

import numpy as np
import pandas as pd
import pycrfsuite
import pytest

import convexlearn as cl
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.distributed.cluster.spill import SpilledBlock
from convexlearn.pipeline import compile_task
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import as_spec
from tests.support.cases import solve_task
from tests.support.chain_cases import SPEC, chains

pytestmark = pytest.mark.xdist_group("dask")


def on(cluster, spec):
    return spec | {"solve": spec["solve"] | {"scheduler": cluster}}


def assert_same(model, expected):
    ours, theirs = model.result, expected.result
    assert ours.status == theirs.status == "optimal" and ours.solver == theirs.solver
    assert ours.objective == pytest.approx(theirs.objective, 1e-6)
    assert ours.metrics["train"] == pytest.approx(theirs.metrics["train"], abs=0.02)


def test_it_is_crfsuites(cluster, tmp_path):
    frame, trainer = chains(), pycrfsuite.Trainer(verbose=False)
    for _, rows in frame.groupby("g"):
        trainer.append(rows[["u", "v"]].to_dict("records"), list(rows.y))
    every = {f"feature.possible_{kind}": True for kind in ("states", "transitions")}
    trainer.set_params({"c2": 0.35, "delta": 0, "epsilon": 1e-7, "feature.minfreq": -1e9, **every})
    trainer.train(str(tmp_path / "crf"))
    compiled = cl.compile(on(cluster, SPEC), frame)
    model = compiled.solve(report=tmp_path / "report.html")
    assert f"{len(frame)} training rows" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert model.result.status == "optimal"
    assert model.result.objective == pytest.approx(trainer.logparser.last_iteration["loss"], 2e-6)
    assert "30 examples" in compiled.explain().notation

    with pytest.raises(cl.SpecError, match="holds every example"):
        compiled.export(tmp_path / "program.cbf")

    model.save(tmp_path / "model")
    assert compiled.verify(tmp_path / "model").status == "optimal"
    assert cl.compile(SPEC, frame).verify(tmp_path / "model").status == "optimal"
    other = cl.solve(SPEC | {"regularizer": {"type": "l2", "strength": 1}}, frame)
    assert compiled.verify(other).status == "inaccurate"


@pytest.mark.parametrize(
    "changes",
    [
        {"regularizer": {"type": "l1", "strength": 3}, "intercept": True},
        {
            "loss": {"type": "crf", "reduction": "mean"},
            "regularizer": {"type": "elastic_net", "strength": 0.2},
            "constraints": {"type": "bounds", "lower": -0.1},
            "data": {"weight": "w"},
        },
        {"constraints": {"type": "norm_ball", "norm": "l2", "radius": 1}},
        {"regularizer": ["l1", "l21"]},
    ],
    ids=["l1", "bounds", "ball", "overlapping"],
)
def test_it_is_the_fit_in_memory(cluster, changes):
    spec, frame = SPEC | changes, chains()
    model, expected = cl.solve(on(cluster, spec), frame), cl.solve(spec, frame)
    assert_same(model, expected)
    assert model.predict_proba(frame) == pytest.approx(expected.predict_proba(frame), abs=5e-3)


def in_parts(frame, folder):
    for j, (_, rows) in enumerate(frame.groupby(frame.g // 8)):
        rows.to_csv(folder / f"{j}.csv", index=False)
    return folder


def test_the_sums_are_those_of_the_whole(cluster):
    spec = SPEC | {"features": {"columns": "word", "expand": "token"}, "intercept": True}
    whole = compile_task(as_spec(spec), FitArguments(chains())).problem
    task = compile_task(as_spec(on(cluster, spec)), FitArguments(chains()))
    parted = task.problem
    w, some, steps = np.random.default_rng(0).normal(size=whole.width), [0, 5], np.array([1, -2.0])
    assert len(task.distributed_rows["train"].sizes) > 1
    for ask in (
        lambda problem: problem.tangent(w),
        lambda problem: problem.tangents_near(w, some, steps),
        lambda problem: problem.usage(),
        lambda problem: (problem.design_products(), problem.largest_score(w), problem.reference),
    ):
        for ours, theirs in zip(ask(parted), ask(whole), strict=True):
            assert ours == pytest.approx(theirs)


def test_traffic_does_not_grow_with_the_sequences(cluster, tmp_path):
    def traffic(count):
        (folder := tmp_path / str(count)).mkdir()
        task = compile_task(
            as_spec(on(cluster, SPEC)), FitArguments(in_parts(chains(count), folder))
        )
        problem = task.problem
        seen = problem.partitions.executor.traffic
        before = seen.bytes_sent + seen.bytes_received
        problem.tangent(np.ones(problem.width))
        return seen.bytes_sent + seen.bytes_received - before

    assert 0 < traffic(48) <= traffic(16)


def test_a_part_on_disk_gives_the_same_sums(tmp_path):
    spec = SPEC | {"features": {"columns": "word", "expand": "token"}}
    frame = chains(400).assign(word=lambda rows: [f"w{j}" for j in range(len(rows))])
    part = compile_task(as_spec(spec), FitArguments(frame)).problem
    spilled, w = SpilledBlock(tmp_path / "part", {0: part}), np.sin(np.arange(part.width))
    for _ in range(2):
        with spilled.opened() as values:
            assert not values[0].design.data.flags.writeable
            assert values[0].tangent(w)[1] == pytest.approx(part.tangent(w)[1])


def test_a_path_is_that_in_memory(cluster):
    spec = SPEC | {"regularizer": "l1", "solve": {"tolerance": 1e-4}}
    ours, theirs = (
        cl.solve_path(s, chains(), count=2, ratio=0.3) for s in (on(cluster, spec), spec)
    )
    assert ours.strengths == pytest.approx(theirs.strengths)
    for model, expected in zip(ours, theirs, strict=True):
        assert model.result.status == "optimal"
        assert model.result.objective == pytest.approx(expected.result.objective, 1e-4)


def test_a_forbidden_pair_is_named_with_its_line(cluster, tmp_path):
    frame = pd.DataFrame({"g": [0, 0, 8, 8], "u": range(4), "v": 1, "y": ["B", "I", "O", "I"]})
    spec = SPEC | {"outputs": SPEC["outputs"] | {"forbid": "bio"}}
    for data, place in ((frame, "row 3"), (in_parts(frame, tmp_path), r"1\.csv, line 3")):
        with pytest.raises(cl.DataError, match=f"{place}.*column 'y': 'I' follows 'O'"):
            cl.solve(on(cluster, spec), data)


def test_it_goes_on_from_a_checkpoint():
    task, first, second, kept = (
        compile_task(as_spec(SPEC), FitArguments(chains())),
        Budget(),
        Budget(),
        [],
    )
    first.checkpointer = lambda make: kept.append(make().copy())
    objective = task.solve(first).certificate.objective
    second.resumed = kept[-2]
    assert task.solve(second).certificate.objective == pytest.approx(objective, 1e-6)
    assert second.iterations < first.iterations / 2


def test_a_missing_minimiser_is_found(cluster):
    frame = chains(8).assign(y=lambda rows: np.where(rows.u > 0, "a", "b"))
    with pytest.raises(cl.UnboundedError, match="keeps falling"):
        cl.solve(on(cluster, SPEC | {"regularizer": None}), frame)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": "structured_hinge"}, "under `crf`"),
        ({"regularizer": ["l1", "trace"]}, r"regularizer\[1\]"),
        ({"regularizer": "l21", "solve": {"solver": "lbfgs"}}, "These can: proximal_gradient"),
        ({"solve": {"solver": "clarabel"}}, "only `lbfgs`"),
    ],
)
def test_the_rest_is_refused(cluster, changes, message):
    with pytest.raises(cl.SpecError, match=message):
        cl.solve(on(cluster, SPEC | changes), chains(6))


def test_a_killed_worker_costs_only_time(cluster, tmp_path):
    task = compile_task(as_spec(on(cluster, SPEC)), FitArguments(in_parts(chains(), tmp_path)))
    executor, killed = task.problem.partitions.executor, []

    def kill(progress):
        if progress.iteration == 4:
            killed.append(min(executor.client.run(os.getpid).values()))
            os.kill(killed[0], signal.SIGKILL)

    result = solve_task(task, kill).result
    executor.client.wait_for_workers(2, timeout=60)
    assert len(killed) == 1 and executor.traffic.parts_rebuilt > 0
    # Only the conditioning is kept, to be run again.
    assert sum(isinstance(order, bytes) for order in executor._log) == 1
    assert result.status == "optimal"
    assert result.objective == pytest.approx(cl.solve(SPEC, chains()).result.objective, 1e-6)
