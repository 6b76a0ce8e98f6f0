"""Benchmarks on a Dask cluster. A problem goes whole to one worker, so its ratios are fair."""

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
from solvers_bench.harness.benchmark_run import BenchmarkRun, ProblemResult, Settings
from solvers_bench.harness.problem_process import (
    ProblemReply,
    ProblemRequest,
    end_processes,
    run_in_new_process,
)
from solvers_bench.methods.base import Method
from solvers_bench.problems.base import Problem

_MOST_TRIES = 3


class DistributedBenchmarkRun(BenchmarkRun):
    """A benchmark whose problems run side by side on the workers of a cluster."""

    def run_problems(
        self, problems: Sequence[Problem], methods: Sequence[Method], racing: bool = False
    ) -> list[ProblemResult]:
        settings = self.settings
        cluster = settings.cluster
        assert cluster is not None
        sent = Settings(settings.limits, redo=settings.redo, race=settings.race, cluster=cluster)
        shared = list(methods), racing, sent, self.started, self.journal.content()
        requests = [
            ProblemRequest(type(problem), dict(vars(problem)), *shared, place=(0, 1))
            for problem in problems
        ]
        solve = Solve(engine="dask", scheduler=cluster.scheduler, workers=cluster.workers)
        results = {}
        with connected(solve) as client:
            for j, worker, reply in _replies(client, requests):
                results[j] = self._take_reply(problems[j], worker, reply)
        return [results[j] for j in range(len(problems))]

    def _take_reply(self, problem: Problem, worker: str, reply: object) -> ProblemResult:
        """Record a worker's reply, which may be an error, and return the problem's result."""
        if not isinstance(reply, ProblemReply):
            return ProblemResult(problem, [], skipped_because=f"failed on {worker}: {reply}")
        self.journal.extend(reply.journal)
        self.worker_conditions[problem.name] = reply.conditions | {"Worker": worker}
        for run in reply.result.runs:
            if run.sitting == self.started:
                self.settings.progress(run)
        return reply.result._replace(problem=problem)


def _replies(client: Any, requests: list[ProblemRequest]) -> Iterator[tuple[int, str, object]]:
    """Yield each request's number, its worker and its reply, as they end.

    Each worker has one request at a time. That of a lost worker begins again on another.
    """
    from distributed import KilledWorker

    waiting = list(range(len(requests)))
    tries = Counter[int]()
    running: dict[str, tuple[int, Any]] = {}
    # By host, the worker that has each share of its cores.
    slots: dict[str, list[str]] = {}
    try:
        while waiting or running:
            workers = workers_of(client)
            for worker, (j, future) in list(running.items()):
                if worker in workers and not future.done():
                    continue
                del running[worker]
                reply: object = None
                with suppress(CancelledError, KilledWorker):
                    reply = pickle.loads(future.result()) if future.done() else future.cancel()
                if reply is None and tries[j] < _MOST_TRIES:
                    waiting.insert(0, j)
                else:
                    yield j, worker, reply or ConvexLearnError("its workers kept dying")
            for worker in [each for each in workers if each not in running]:
                if waiting and (place := _slot_of(slots, worker, workers)) is not None:
                    j = waiting.pop(0)
                    tries[j] += 1
                    name = f"bench-{uuid.uuid4().hex}"
                    request = requests[j]._replace(place=place)
                    step = partial(run_in_new_process, name, pickle.dumps(request))
                    running[worker] = j, client.submit(step, key=name, workers=[worker])
            await_any([future for _, future in running.values()])
    finally:
        if running:
            with suppress(OSError, CancelledError, RuntimeError):
                client.run(
                    end_processes, [each.key for _, each in running.values()], on_error="ignore"
                )


def _slot_of(
    slots: dict[str, list[str]], worker: str, workers: dict[str, Any]
) -> tuple[int, int] | None:
    """Return a worker's place among those that divide its host's cores, and their number.

    The cores are divided once. A worker that joins later has no place until it can take a lost
    one's.
    """
    host = workers[worker]["host"]
    on_host = slots.setdefault(host, [each for each in workers if workers[each]["host"] == host])
    if worker not in on_host and (lost := [each for each in on_host if each not in workers]):
        on_host[on_host.index(lost[0])] = worker
    return (on_host.index(worker), len(on_host)) if worker in on_host else None
