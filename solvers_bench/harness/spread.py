"""Contests on a Dask cluster: a whole problem to a worker, so that a ratio is from one machine."""

import pickle
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

from convexlearn.distributed.cluster.connection import connected
from convexlearn.distributed.cluster.worker_pool import await_any, workers_of
from convexlearn.errors import ConvexLearnError
from convexlearn.spec.sections import Solve
from solvers_bench.contestants.base import Contestant
from solvers_bench.harness.benchmark_run import Contest, Settings, Sitting
from solvers_bench.harness.lane import Answer, Order, call_off, carry_out
from solvers_bench.problems.base import Problem

_MOST_TRIES = 3


class SpreadSitting(Sitting):
    def contests(
        self, problems: Sequence[Problem], entrants: Sequence[Contestant], racing: bool = False
    ) -> list[Contest]:
        return _contests(self, problems, entrants, racing)


def _contests(
    sitting: Sitting, problems: Sequence[Problem], entrants: Sequence[Contestant], racing: bool
) -> list[Contest]:
    own = sitting.settings
    found = dict[int, Contest]()
    assert own.cluster is not None
    plain = Settings(own.limits, redo=own.redo, race=own.race, cluster=own.cluster)
    shared = list(entrants), racing, plain, sitting.started, sitting.journal.content()
    orders = [Order(type(each), dict(vars(each)), *shared, (0, 1)) for each in problems]
    solve = Solve(engine="dask", scheduler=own.cluster.scheduler, workers=own.cluster.workers)
    with connected(solve) as client:
        for j, worker, answer in _answers(client, orders):
            if not isinstance(answer, Answer):
                found[j] = Contest(problems[j], [], obstacle=f"failed on {worker}: {answer}")
                continue
            found[j] = answer.contest._replace(problem=problems[j])
            sitting.journal.extend(answer.journal)
            sitting.elsewhere[problems[j].name] = answer.conditions | {"Worker": worker}
            for run in answer.contest.runs:
                if run.sitting == sitting.started:
                    own.progress(run)
    return [found[j] for j in range(len(problems))]


def _answers(client: Any, orders: list[Order]) -> Iterator[tuple[int, str, object]]:
    """Each worker has one order at a time. That of a lost worker begins again on another."""
    from distributed import KilledWorker

    waiting = list(range(len(orders)))
    tries = Counter[int]()
    running: dict[str, tuple[int, Any]] = {}
    # By host, the worker that has each share of its cores.
    seats: dict[str, list[str]] = {}
    try:
        while waiting or running:
            workers = workers_of(client)
            for worker, (j, future) in list(running.items()):
                if worker in workers and not future.done():
                    continue
                del running[worker]
                answer: object = None
                with suppress(CancelledError, KilledWorker):
                    answer = pickle.loads(future.result()) if future.done() else future.cancel()
                if answer is None and tries[j] < _MOST_TRIES:
                    waiting.insert(0, j)
                else:
                    yield j, worker, answer or ConvexLearnError("its workers kept dying")
            for worker in [each for each in workers if each not in running]:
                if waiting and (place := _seat(seats, worker, workers)) is not None:
                    tries[j := waiting.pop(0)] += 1
                    name = f"bench-{uuid.uuid4().hex}"
                    order = orders[j]._replace(place=place)
                    step = partial(carry_out, name, pickle.dumps(order))
                    running[worker] = j, client.submit(step, key=name, workers=[worker])
            await_any([future for _, future in running.values()])
    finally:
        if running:
            with suppress(OSError, CancelledError, RuntimeError):
                client.run(call_off, [each.key for _, each in running.values()], on_error="ignore")


def _seat(
    seats: dict[str, list[str]], worker: str, workers: dict[str, Any]
) -> tuple[int, int] | None:
    """A host's cores are divided once. A worker that joins later waits for a lost one's share."""
    host = workers[worker]["host"]
    own = seats.setdefault(host, [each for each in workers if workers[each]["host"] == host])
    if worker not in own and (lost := [each for each in own if each not in workers]):
        own[own.index(lost[0])] = worker
    return (own.index(worker), len(own)) if worker in own else None
