"""Sending steps to the workers, and making up for a worker that is lost.

Steps go by `Client.run`, whose round trip takes a quarter of the time of a task's.

Every step is logged. Its arguments are no larger than the coefficients, so the log is small. A lost
part is loaded on another worker from its future, which Dask recomputes, and the log is run on it.
"""

import asyncio
import errno
import pickle
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from distributed import KilledWorker

from convexlearn.distributed.cluster import worker
from convexlearn.distributed.cluster.worker_partition import Order, joined
from convexlearn.distributed.cluster.worker_pool import discount_compiling
from convexlearn.errors import ConvexLearnError
from convexlearn.remote import Executor, Step

# How often to look for missing workers during a step, and how long to wait while there are none.
_GLANCE = 0.5
_PATIENCE = 60.0
_MOST_LOSSES_IN_A_ROW = 5
# No worker can have loaded numba in a step of fewer seconds than this.
_QUICK_STEP = 0.2
# The order to empty a slot that no block has.
_NOTHING = -1


@dataclass
class Traffic:
    """Between the driver and all workers, without Dask's own envelopes. Loading is left out."""

    round_trips: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    parts_rebuilt: int = 0
    blocks_spilled: int = 0


class DaskExecutor(Executor):
    def __init__(
        self,
        client: Any,
        parts: Sequence[Any],
        sizes: Sequence[int],
        cuts: Sequence[Callable[..., Any]],
        replays_questions: bool = True,
    ) -> None:
        """`cuts` make the blocks of each part; see `worker.load`. Where no step that has an answer
        changes a block, turn off `replays_questions`: those steps then leave the log, and a lost
        part does not repeat them."""
        super().__init__()
        self.client = client
        self.traffic = Traffic()
        self._parts = parts
        self._sizes = sizes
        self._cuts = cuts
        self._name = uuid.uuid4().hex
        self._replays_questions = replays_questions
        self._log: list[Order] = []
        self._done = self._loaded_at = self._losses = 0
        # By worker, its parts and the futures that keep them there; and who knows its own list.
        self._homes: dict[str, dict[int, Any]] = {}
        self._told: set[str] = set()
        self._homeless = list(range(len(parts)))

    def post(self, step: Step) -> None:
        self._log.append(cloudpickle.dumps(step))

    def forget(self, slot: int) -> None:
        self._log.append(slot)

    def ask(self, step: Step) -> Any:
        started = time.perf_counter()
        self.post(step)
        orders = self._log[self._done :]
        # The garbage collector may have added to the log since.
        while isinstance(orders[-1], int):
            orders.pop()
        done = self._done
        self._done = self._done + len(orders)
        answers = self._visit(done, orders)
        if self._homeless:
            self.traffic.parts_rebuilt += len(self._homeless) * bool(done)
            self._losses = self._losses + 1 if done == self._loaded_at else 0
            if self._losses >= _MOST_LOSSES_IN_A_ROW:
                raise _too_many_losses()
            answers += self._load(self._log[: self._done])
            self._loaded_at = self._done
        if not self._replays_questions:
            self._log[self._done - 1] = _NOTHING
        self.traffic.round_trips += 1
        if time.perf_counter() - started > _QUICK_STEP:
            discount_compiling(self.client, started)
        return joined([step], map(pickle.loads, answers))

    def _visit(self, done: int, orders: list[Order]) -> list[bytes]:
        errands = {}
        for address, parts in self._homes.items():
            roster = None if address in self._told else tuple(f.key for f in parts.values())
            self._told.add(address)
            errands[address] = self._name, roster, done, orders
            self.traffic.bytes_sent += sum(8 if isinstance(o, int) else len(o) for o in orders)
        try:
            replies = self.client.sync(self._replies, errands)
        except OSError:
            raise _no_scheduler() from None
        answers = []
        for address in errands:
            if isinstance(reply := replies.get(address), bytes):
                answers.append(reply)
                self.traffic.bytes_received += len(reply)
            else:
                self._homeless += self._homes.pop(address)
        return answers

    async def _replies(self, errands: dict[str, Any]) -> dict[str, bytes | None]:
        """Of the workers that last. A call to a dead one would keep trying to connect."""

        async def call(address: str) -> Any:
            how = {"workers": [address], "on_error": "return", "asynchronous": True}
            return (await self.client.run(worker.visit, *errands[address], **how)).get(address)

        calls = {asyncio.ensure_future(call(a)): a for a in errands}
        replies = dict[str, Any]()
        try:
            while calls:
                ended, waiting = await asyncio.wait(calls, timeout=_GLANCE)
                replies |= {calls.pop(each): each.result() for each in ended}
                alive = await self.client.nthreads(asynchronous=True) if waiting else {}
                for each in [each for each in waiting if calls[each] not in alive]:
                    each.cancel()
                    del calls[each]
        finally:
            for each in calls:
                each.cancel()
        for reply in replies.values():
            if isinstance(reply, Exception):
                _check_is_a_loss(reply)
        return replies

    def _load(self, orders: list[Order]) -> list[bytes]:
        """Each homeless part goes where its future is, unless that worker has its share."""
        alive = self._workers()
        rows = Counter({a: sum(self._sizes[j] for j in self._homes.get(a, ())) for a in alive})
        per_thread = sum(self._sizes) / sum(alive.values())
        holders = self.client.who_has([self._parts[j] for j in self._homeless])
        futures = {}
        for j in self._homeless:
            near = [a for a in holders.get(self._parts[j].key, ()) if a in alive]
            near = [a for a in near if rows[a] + self._sizes[j] / 2 <= per_thread * alive[a]]
            address = min(near or alive, key=lambda a: rows[a] / alive[a])
            rows[address] += self._sizes[j]
            key = f"convexlearn-blocks-{uuid.uuid4().hex}"
            task = partial(worker.load, self._name, key, self._cuts[j], orders)
            futures[j] = self.client.submit(
                task, self._parts[j], key=key, workers=[address], allow_other_workers=True
            )
        answers = []
        for j, future in futures.items():
            loaded = self._result(future)
            self._homes.setdefault(loaded.address, {})[j] = future
            self._told.discard(loaded.address)
            self.traffic.blocks_spilled += loaded.spilled
            answers.append(loaded.answer)
        self._homeless = []
        return answers

    def _result(self, future: Any) -> worker.Loaded:
        last_running = time.monotonic()
        while True:
            with suppress(TimeoutError):
                try:
                    loaded: worker.Loaded = future.result(4 * _GLANCE)
                except KilledWorker:
                    raise _too_many_losses() from None
                except CancelledError:
                    self._check_connection()
                    raise ConvexLearnError(
                        "A part of the data was lost with its worker, and Dask cannot compute it "
                        "again. Give files, or a Dask collection that was not scattered."
                    ) from None
                except OSError as error:
                    _check_disk(error)
                    raise
                return loaded
            self._workers()
            if self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running)):
                last_running = time.monotonic()
            elif time.monotonic() > last_running + _PATIENCE:
                raise ConvexLearnError(
                    f"Every worker has been paused for {_PATIENCE:g} seconds, for lack of memory. "
                    "Use smaller parts, or give the workers more."
                )

    def _workers(self) -> dict[str, int]:
        """Their numbers of threads."""
        deadline = time.monotonic() + _PATIENCE
        while not (alive := self.client.nthreads()):
            if time.monotonic() > deadline:
                raise ConvexLearnError(
                    f"The cluster has had no workers for {_PATIENCE:g} seconds. Start some."
                )
            time.sleep(_GLANCE)
        return dict(alive)

    def _check_connection(self) -> None:
        if self.client.status != "running":
            raise _no_scheduler()


def _no_scheduler() -> ConvexLearnError:
    return ConvexLearnError("The connection to the scheduler was lost. Solve again.")


def _check_disk(error: Exception) -> None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        raise ConvexLearnError(
            "A worker's disk is full of the rows that do not fit its memory. Give the workers more "
            "memory, or a `local_directory` with room."
        ) from None


def _check_is_a_loss(error: Exception) -> None:
    """A broken connection is, and so is a worker that has begun to shut down."""
    _check_disk(error)
    if not isinstance(error, OSError) and "after shutdown" not in str(error):
        raise error


def _too_many_losses() -> ConvexLearnError:
    return ConvexLearnError(
        "Workers keep dying on one part of the data, most likely for lack of memory. Use smaller "
        "parts, or give the workers more."
    )
