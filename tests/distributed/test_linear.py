"""The native solvers and the certificate on rows that are held in blocks, against those in memory.

Most cases hold the blocks in this process, one of them on disk. That is quicker than a cluster,
and runs the same steps, pickled in the same way.
"""

import os
import signal
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise

import cloudpickle
import numpy as np
import pytest
from scipy import sparse

import convexlearn as cl
from convexlearn.compiler.inputs.dataset import FitArguments
from convexlearn.compiler.inputs.weights import loss_weights, weight_totals
from convexlearn.compiler.solve_run import model_state_of
from convexlearn.compiler.task import EncodedRows
from convexlearn.distributed.cluster.worker_partition import (
    WorkerPartition,
    decode_commands,
    sum_answers,
)
from convexlearn.distributed.linear import formulation
from convexlearn.distributed.linear.design_summary import summarise_design
from convexlearn.pipeline import compile_task
from convexlearn.remote import Executor
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import as_spec
from convexlearn.verification.verify import verify_model
from tests.support.cases import solve_task

pytestmark = pytest.mark.xdist_group("dask")


class Here(Executor):
    """It loses all its blocks now and then, and so relies on steps that can be run again."""

    def __init__(self, folder, blocks):
        super().__init__()
        self.folder, self.log, self.asked = folder, [], 0
        self.blocks = cloudpickle.dumps([block for block, _ in blocks])

    def post(self, step):
        self.log.append(cloudpickle.dumps(step))

    def forget(self, slot):
        self.log.append(slot)

    def ask(self, step):
        commands = [*self.log, cloudpickle.dumps(step)]
        self.log.insert(len(commands) - 1, commands[-1])
        if self.asked in (0, 17, 60):
            self.partition = WorkerPartition(self.folder / str(self.asked))
            for index, block in enumerate(cloudpickle.loads(self.blocks)):
                self.partition.add_block(block, is_spilled=index == 1)
        self.asked += 1
        return sum_answers(
            [step], [self.partition.run(decode_commands(commands[self.partition.n_commands_run :]))]
        )


def data(kind="real", n=900, p=5, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p)) * np.logspace(-1, 1, p) + np.arange(p)
    z = (X - X.mean(axis=0)) / X.std(axis=0) @ (np.arange(p) % 2 * 0.8)
    noisy = z + random.logistic(size=n)
    return X, {
        "real": noisy + 3,
        "binary": noisy > 0.5,
        "counts": random.poisson(np.exp(z / 2)),
        "classes": np.digitize(noisy, [-1, 1]),
        "whole": np.round(noisy),
    }[kind]


def distributed(folder, spec, X, y, ends=(0.3, 0.95), **more):
    task = compile_task(as_spec(spec), FitArguments(X, y, **more))
    spec, schema, rows = task.spec, task.schema, task.samples["train"]
    n = len(rows.y)
    cuts = [0, *(int(n * end) for end in ends), n]
    parts = [
        EncodedRows(
            rows.inputs._replace(matrix=rows.inputs.matrix[a:b]),
            rows.y[a:b],
            rows.weight[a:b],
            rows.offset[a:b] if np.ndim(rows.offset) else 0.0,
        )
        for a, b in pairwise(cuts)
    ]
    weighing = partial(
        loss_weights, spec, schema, whole=weight_totals(spec, schema, rows.y, rows.weight)
    )
    formulation.check_supported(spec, schema, task.features)
    summaries = [summarise_design(part, n, weighing) for part in parts]
    builder = formulation.checked_builder(spec, schema, task.features, summaries, weighing)
    blocks = [b for start, part in zip(cuts, parts, strict=False) for b in builder.cut(start, part)]
    on_dask = spec.model_copy(update={"solve": spec.solve.model_copy(update={"engine": "dask"})})
    return formulation.pose_on_blocks(Here(folder, blocks), replace(task, spec=on_dask), builder)


def solved(task, budget=None):
    budget = budget or Budget()
    with np.errstate(all="ignore"):
        return model_state_of(task, task.solve(budget), budget, 0.0)


def verified(record, task):
    with np.errstate(all="ignore"):
        found, attained, _ = task.recertify(record)
    return attained and found.proves(1e-6)


def agrees(folder, spec, X, y, **more):
    record, expected = (
        solved(distributed(folder / "a", spec, X, y, **more)),
        cl.solve(spec, X, y, **more),
    )
    assert record.result.status == "optimal"
    assert record.result.objective == pytest.approx(expected.result.objective, rel=1e-6)
    assert record.result.lower_bound <= expected.result.objective * (1 + 1e-11)
    # On other parts than it was fitted on.
    assert verified(record, distributed(folder / "b", spec, X, y, ends=[0.5], **more))
    return record, expected


L1, BOX = {"type": "l1", "strength": 30}, {"type": "bounds", "lower": 0, "upper": 0.5}
BALL = {"type": "norm_ball", "norm": "l2", "radius": 0.3}
CASES = [
    ("real", {"loss": "absolute", "constraints": [BALL]}),
    ("binary", {"loss": "hinge", "regularizer": {"type": "group_l2", "groups": [["x0", "x1"]]}}),
    ("real", {"loss": {"type": "quantile", "tau": 0.8}}),
    ("real", {"loss": "absolute", "regularizer": L1}),
    ("whole", {"loss": "absolute", "regularizer": {"type": "l1", "strength": 1e4}}),
    ("real", {"loss": "epsilon_insensitive", "regularizer": "l2", "constraints": [BOX]}),
    ("real", {"loss": "huber", "constraints": ["simplex"]}),
    ("real", {"loss": "squared", "intercept": False}),
    ("real", {"loss": "squared", "regularizer": {"type": "l1", "strength": 200}}),
    ("real", {"loss": {"type": "power", "p": 1.5}, "regularizer": {"type": "linf", "strength": 5}}),
    ("binary", {"loss": "hinge", "regularizer": "l2", "outputs": {"class_weight": "balanced"}}),
    ("binary", {"loss": "squared_hinge", "regularizer": [L1, "l2"]}),
    ("binary", {"loss": {"type": "logistic", "reduction": "mean"}}),
    ("binary", {"loss": "logistic", "regularizer": L1, "constraints": [BOX]}),
    (
        "binary",
        {
            "loss": "exponential",
            "constraints": [BALL],
        },
    ),
    ("counts", {"loss": "poisson", "regularizer": "l2"}),
    ("classes", {"loss": "softmax"}),
    ("classes", {"loss": "softmax", "regularizer": "l2", "intercept": False}),
    ("classes", {"loss": "softmax", "regularizer": L1, "constraints": [BOX]}),
    ("classes", {"loss": "multiclass_hinge", "regularizer": "l2"}),
]


@pytest.mark.parametrize(("kind", "spec"), CASES, ids=str)
def test_the_optimum_is_that_in_memory(tmp_path, kind, spec):
    record, expected = agrees(tmp_path, spec, *data(kind, n=1200))
    assert np.array_equal(record.predictor.coef == 0, expected.coef == 0)
    if BOX in spec.get("constraints", []):
        assert record.predictor.coef.min() >= 0 and record.predictor.coef.max() <= 0.5


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_weights_offsets_and_awkward_columns(tmp_path, loss):
    X, y = data()
    X = np.column_stack([X, X[:, 0] + X[:, 1], np.full(len(y), 0.1), 1e9 + X[:, 2] ** 2])
    with pytest.warns(match="not identified"):
        agrees(
            tmp_path, {"loss": loss}, X, y, weight=1 + np.arange(len(y)) % 3, offset=X[:, 3] ** 2
        )


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_sparse_rows_and_a_column_that_the_penalty_rescales(tmp_path, loss):
    X, y = data("binary", n=2000)
    X = sparse.csr_array(X * (X > 1) * [1e-7, 1, 1, 1, 1])
    agrees(tmp_path, {"loss": loss, "regularizer": "l2"}, X, y)


def test_rows_are_set_aside_and_few_duals_are_kept(tmp_path):
    record, _ = agrees(tmp_path, {"loss": {"type": "quantile", "tau": 0.3}}, *data(n=20_000, p=6))
    assert 7 <= len(record.duals["loss.places"]) < 200


@pytest.mark.parametrize(
    ("solver", "kind", "spec"),
    [
        ("subsample", "real", {"loss": {"type": "quantile", "tau": 0.9}}),
        ("subsample", "whole", {"loss": "epsilon_insensitive", "constraints": [BOX]}),
        ("subsample", "binary", {"loss": "hinge", "regularizer": L1}),
        ("quasi_newton", "binary", {"loss": "logistic"}),
        ("quasi_newton", "counts", {"loss": "poisson", "regularizer": "l2"}),
    ],
)
def test_the_routes_for_many_rows(tmp_path, solver, kind, spec):
    record, _ = agrees(tmp_path, spec | {"solve": {"solver": solver}}, *data(kind, n=8000))
    assert record.result.solver == solver


@pytest.mark.parametrize(("kind", "loss"), [("real", "absolute"), ("classes", "softmax")])
def test_nearly_dependent_columns(tmp_path, kind, loss):
    X, y = data(kind)
    X[:, 0] = X[:, 2] + 1e-7 * X[:, 1]
    X[:, 1] = X[:, 2] ** 2
    agrees(tmp_path, {"loss": loss}, X, y)


def test_a_wild_target_does_not_blur_the_fit(tmp_path):
    X, y = data()
    y[500] = 1e15
    record, expected = agrees(tmp_path, {"loss": "absolute"}, X, y)
    assert record.predictor.coef == pytest.approx(expected.coef, abs=1e-5)


def test_a_spoilt_model_is_not_verified(tmp_path):
    task = distributed(tmp_path, {"loss": "absolute"}, *data())
    record = solved(task)
    assert not verified(record.with_predictor(coef=record.predictor.coef + 0.01), task)
    wild = {name: 1e3 * values + 1 for name, values in record.duals.items()}
    found = task.recertify(replace(record, duals=wild)).certificate
    assert found.lower_bound <= record.result.objective


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize("wholly", [True, False])
def test_separable_classes_are_never_optimal(tmp_path, loss, wholly):
    X, y = data("binary", n=200)
    X[:, 0] = y if wholly else y * (np.arange(len(y)) < 30)
    with pytest.raises(cl.UnboundedError, match=r"separable, wholly or in part, by '?x0"):
        solved(distributed(tmp_path, {"loss": loss}, X, y))


def test_conflicting_constraints_are_named(tmp_path):
    spec = {"loss": "logistic", "constraints": ["simplex", {"type": "bounds", "upper": 0.1}]}
    with pytest.raises(cl.InfeasibleError, match="cannot hold together"):
        solved(distributed(tmp_path, spec, *data("binary")))


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_checkpoint_holds_the_point_alone(tmp_path, loss):
    task, budget, kept = distributed(tmp_path, {"loss": loss}, *data()), Budget(), []
    budget.checkpointer = lambda make: kept.append(make())
    first, again = solved(task, budget).result, Budget()
    again.resumed = task.resume_from(task.checkpoint_arrays(kept[-1]))
    second = solved(task, again).result
    assert second.status == "optimal" and second.iterations <= first.iterations + 3
    assert second.objective == pytest.approx(first.objective, rel=1e-6)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"loss": "minimax"}, "ties them together"),
        ({"loss": "exact"}, "constraint on every row"),
        ({"loss": {"type": "quantile", "tau": [0.1, 0.9]}}, "one output"),
        ({"loss": "absolute", "regularizer": "linf"}, "largest absolute value"),
        ({"loss": "huber", "solve": {"solver": "clarabel"}}, "sums over the rows"),
        ({"loss": "huber", "solve": {"solver": "newton", "form": "dual"}}, "no dual form"),
    ],
)
def test_the_rest_is_refused_with_the_reason(tmp_path, spec, reason):
    with pytest.raises(cl.SpecError, match=f"{reason}.*engine: memory"):
        distributed(tmp_path, spec, *data(n=50))


def on(address, spec, X, y, **solve):
    return compile_task(
        as_spec(spec | {"solve": {"scheduler": address, **solve}}), FitArguments(X, y)
    )


class EnoughError(Exception):
    pass


@pytest.mark.parametrize(
    ("kind", "loss", "solver", "trips"),
    [("binary", "logistic", "newton", 3), ("real", "absolute", "interior_point", 6)],
)
def test_bytes_for_an_iteration_do_not_grow_with_the_rows(cluster, kind, loss, solver, trips):
    costs = []
    for n in (1000, 140_000):
        task, seen = on(cluster, {"loss": loss}, *data(kind, n), solver=solver), []

        def note(progress, traffic=task.executor.traffic, seen=seen):
            seen.append(replace(traffic))
            if progress.iteration == 3:
                raise EnoughError

        with pytest.raises(EnoughError):
            solve_task(task, note)
        task.distributed_rows["train"].connection.close()
        before, after = (t.bytes_sent + t.bytes_received for t in seen[2:])
        costs.append(after - before)
        assert 0 < seen[3].round_trips - seen[2].round_trips <= trips
    # Taller data add the question of how many rows are near a kink.
    assert costs[0] <= costs[1] < costs[0] + 1500


def test_a_path_a_time_limit_and_a_saved_model(cluster, tmp_path):
    (X, y), there = data("binary"), {"scheduler": cluster}
    spec = {"loss": "logistic", "regularizer": "l1"}
    compiled = cl.compile(spec | {"solve": there}, X, y)
    found, expected = compiled.path(count=3), cl.solve_path(spec, X, y, count=3)
    assert found.strengths == pytest.approx(expected.strengths, rel=1e-5)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.result.status == "optimal"
        assert ours.result.objective == pytest.approx(theirs.result.objective, rel=1e-6)
        assert np.array_equal(ours.coef == 0, theirs.coef == 0)
    compiled.solve().save(tmp_path / "model.zip")
    assert compiled.verify(tmp_path / "model.zip").status == "optimal"
    compiled._task.distributed_rows["train"].connection.close()
    assert cl.compile(spec, X, y).verify(tmp_path / "model.zip").status == "optimal"
    with pytest.warns(match="time limit"):
        hurried = cl.solve(spec | {"solve": there | {"time_limit": 1e-4}}, X, y).result
    assert hurried.status == "limit" and hurried.lower_bound <= hurried.objective


def test_a_model_with_few_duals_is_verified_in_memory(tmp_path):
    (X, y), spec = data(), {"loss": "absolute", "regularizer": L1}
    record = solved(distributed(tmp_path, spec, X, y))
    assert verify_model(record, compile_task(as_spec(spec), FitArguments(X, y))).status == "optimal"


def test_killed_workers_cost_only_time():
    from distributed import Client, LocalCluster

    from convexlearn.distributed.cluster.worker import count_partitions

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, memory_limit="500MB", silence_logs=50, **options) as own,
        Client(own, set_as_default=False) as client,
    ):

        def kill(when, progress):
            if progress.iteration == when:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

        for loss, kind, when in [("absolute", "real", 7), ("logistic", "binary", 2)]:
            client.wait_for_workers(2)
            spec, (X, y) = {"loss": loss, "regularizer": L1}, data(kind, n=20_000)
            task = on(own.scheduler_address, spec, X, y)
            result, expected = solve_task(task, partial(kill, when)).result, cl.solve(spec, X, y)
            assert task.executor.traffic.parts_rebuilt > 0 and result.status == "optimal"
            assert task.executor.traffic.blocks_spilled > 0
            assert result.objective == pytest.approx(expected.result.objective, rel=1e-6)
            assert result.metrics["train"] == pytest.approx(expected.result.metrics["train"], 1e-3)
            task.distributed_rows["train"].connection.close()
        deadline = time.monotonic() + 20
        while any(client.run(count_partitions).values()):
            assert time.monotonic() < deadline, "the workers still hold blocks"
            time.sleep(0.2)
