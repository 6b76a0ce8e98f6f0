"""The executor that sends steps to Dask's workers, and makes up for a worker that is lost.

Steps go by `Client.run`, whose round trip takes a quarter of the time of a task's.

Every step is logged. Its arguments are no larger than the coefficients, so the log is small. A lost
partition is loaded on another worker from its future, which Dask recomputes, and the log is run on
it.
"""

import asyncio
import errno
import pickle
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from distributed import KilledWorker

from convexlearn.distributed.cluster import worker
from convexlearn.distributed.cluster.worker_partition import Command, sum_answers
from convexlearn.distributed.cluster.worker_pool import discount_compiling
from convexlearn.errors import ConvexLearnError
from convexlearn.remote import Executor, Step

# How often to look for missing workers during a step, and how long to wait while there are none.
_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 60.0
_MOST_LOSSES_IN_A_ROW = 5
# No worker can have loaded numba in a step of fewer seconds than this.
_QUICK_STEP_SECONDS = 0.2
# The command to empty a slot that no block has.
_NO_OP = -1


@dataclass
class Traffic:
    """What has passed between the client and all workers, without loading or Dask's envelopes."""

    round_trips: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    parts_rebuilt: int = 0
    blocks_spilled: int = 0


class DaskExecutor(Executor):
    """Runs steps on partitions that stay with the workers of a Dask client."""

    def __init__(
        self,
        client: Any,
        partitions: Sequence[Any],
        sizes: Sequence[int],
        cuts: Sequence[worker.CutIntoBlocks],
        replays_questions: bool = True,
    ) -> None:
        """Take a future, a number of rows and a way to cut it into blocks for each partition.

        Where no step that has an answer changes a block, turn off `replays_questions`. Those steps
        then leave the log, and a lost partition does not repeat them.
        """
        super().__init__()
        self.client = client
        self.traffic = Traffic()
        self._partitions = partitions
        self._sizes = sizes
        self._cuts = cuts
        self._name = uuid.uuid4().hex
        self._replays_questions = replays_questions
        self._log: list[Command] = []
        # How many commands of the log have been sent, now and when partitions were last loaded.
        self._n_sent = 0
        self._n_sent_at_load = 0
        self._losses_in_a_row = 0
        # By worker, the numbers of its partitions and the futures that keep them there.
        self._placement: dict[str, dict[int, Any]] = {}
        self._unplaced = list(range(len(partitions)))
        # The workers that know which partitions they have.
        self._informed: set[str] = set()

    def post(self, step: Step) -> None:
        self._log.append(cloudpickle.dumps(step))

    def forget(self, slot: int) -> None:
        self._log.append(slot)

    def ask(self, step: Step) -> Any:
        started = time.perf_counter()
        self.post(step)
        n_before = self._n_sent
        commands = self._log[n_before:]
        # The garbage collector may have added to the log since.
        while isinstance(commands[-1], int):
            commands.pop()
        self._n_sent += len(commands)
        answers = self._send(n_before, commands)
        if self._unplaced:
            self._count_loss(n_before)
            answers += self._load(self._log[: self._n_sent])
            self._n_sent_at_load = self._n_sent
        if not self._replays_questions:
            self._log[self._n_sent - 1] = _NO_OP
        self.traffic.round_trips += 1
        if time.perf_counter() - started > _QUICK_STEP_SECONDS:
            discount_compiling(self.client, started)
        return sum_answers([step], map(pickle.loads, answers))

    def _count_loss(self, n_before: int) -> None:
        """Note that partitions must be loaded, and give up if every step in a row has lost some."""
        if n_before:
            self.traffic.parts_rebuilt += len(self._unplaced)
        if n_before == self._n_sent_at_load:
            self._losses_in_a_row += 1
        else:
            self._losses_in_a_row = 0
        if self._losses_in_a_row >= _MOST_LOSSES_IN_A_ROW:
            raise _too_many_losses()

    def _send(self, n_before: int, commands: list[Command]) -> list[bytes]:
        """Return the workers' answers. The partitions of one that gives none become unplaced."""
        size = sum(8 if isinstance(each, int) else len(each) for each in commands)
        requests = {}
        for address, futures in self._placement.items():
            new_keys = None
            if address not in self._informed:
                new_keys = tuple(future.key for future in futures.values())
                self._informed.add(address)
            requests[address] = self._name, new_keys, n_before, commands
            self.traffic.bytes_sent += size
        try:
            replies = self.client.sync(self._replies, requests)
        except OSError:
            raise _no_scheduler() from None
        answers = []
        for address in requests:
            reply = replies.get(address)
            if isinstance(reply, bytes):
                answers.append(reply)
                self.traffic.bytes_received += len(reply)
            else:
                self._unplaced += self._placement.pop(address)
        return answers

    async def _replies(self, requests: dict[str, Any]) -> dict[str, bytes | None]:
        """Return the replies of the workers that stay alive.

        A call to a dead one would keep trying to connect, so it is cancelled.
        """

        async def call(address: str) -> Any:
            options = {"workers": [address], "on_error": "return", "asynchronous": True}
            by_worker = await self.client.run(worker.run_commands, *requests[address], **options)
            return by_worker.get(address)

        calls = {asyncio.ensure_future(call(address)): address for address in requests}
        replies: dict[str, Any] = {}
        try:
            while calls:
                ended, waiting = await asyncio.wait(calls, timeout=_POLL_SECONDS)
                replies |= {calls.pop(each): each.result() for each in ended}
                alive = await self.client.nthreads(asynchronous=True) if waiting else {}
                for each in waiting:
                    if calls[each] not in alive:
                        each.cancel()
                        del calls[each]
        finally:
            for each in calls:
                each.cancel()
        for reply in replies.values():
            if isinstance(reply, Exception):
                _raise_unless_worker_lost(reply)
        return replies

    def _load(self, commands: list[Command]) -> list[bytes]:
        """Load the unplaced partitions, run the commands on them, and return their answers.

        Each goes to the worker that has its future, unless that one has its share of the rows.
        """
        threads = self._await_workers()
        n_rows = {
            address: sum(self._sizes[j] for j in self._placement.get(address, ()))
            for address in threads
        }
        rows_per_thread = sum(self._sizes) / sum(threads.values())
        holders = self.client.who_has([self._partitions[j] for j in self._unplaced])
        futures = {}
        for j in self._unplaced:
            preferred = [
                address
                for address in holders.get(self._partitions[j].key, ())
                if address in threads
                and n_rows[address] + self._sizes[j] / 2 <= rows_per_thread * threads[address]
            ]
            chosen = min(preferred or threads, key=lambda each: n_rows[each] / threads[each])
            n_rows[chosen] += self._sizes[j]
            key = f"convexlearn-blocks-{uuid.uuid4().hex}"
            task = partial(worker.load, self._name, key, self._cuts[j], commands)
            futures[j] = self.client.submit(
                task, self._partitions[j], key=key, workers=[chosen], allow_other_workers=True
            )
        answers = []
        for j, future in futures.items():
            loaded = self._await_load(future)
            self._placement.setdefault(loaded.address, {})[j] = future
            self._informed.discard(loaded.address)
            self.traffic.blocks_spilled += loaded.n_spilled
            answers.append(loaded.answer)
        self._unplaced = []
        return answers

    def _await_load(self, future: Any) -> worker.LoadResult:
        """Return the result of a loading task, or raise an error that says why there is none."""
        last_running = time.monotonic()
        while True:
            with suppress(TimeoutError):
                try:
                    loaded: worker.LoadResult = future.result(4 * _POLL_SECONDS)
                except KilledWorker:
                    raise _too_many_losses() from None
                except CancelledError:
                    if self.client.status != "running":
                        raise _no_scheduler() from None
                    raise ConvexLearnError(
                        "A part of the data was lost with its worker, and Dask cannot compute it "
                        "again. Give files, or a Dask collection that was not scattered."
                    ) from None
                except OSError as error:
                    _check_disk(error)
                    raise
                return loaded
            self._await_workers()
            if self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running)):
                last_running = time.monotonic()
            elif time.monotonic() > last_running + _PATIENCE_SECONDS:
                raise ConvexLearnError(
                    f"Every worker has been paused for {_PATIENCE_SECONDS:g} seconds, for lack of "
                    "memory. Use smaller parts, or give the workers more."
                )

    def _await_workers(self) -> dict[str, int]:
        """Return each worker's number of threads, once there is a worker."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (threads := self.client.nthreads()):
            if time.monotonic() > deadline:
                raise ConvexLearnError(
                    f"The cluster has had no workers for {_PATIENCE_SECONDS:g} seconds. Start some."
                )
            time.sleep(_POLL_SECONDS)
        return dict(threads)


def _no_scheduler() -> ConvexLearnError:
    return ConvexLearnError("The connection to the scheduler was lost. Solve again.")


def _check_disk(error: Exception) -> None:
    """Raise an error of ours if this one says that a worker's disk is full."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        raise ConvexLearnError(
            "A worker's disk is full of the rows that do not fit its memory. Give the workers more "
            "memory, or a `local_directory` with room."
        ) from None


def _raise_unless_worker_lost(error: Exception) -> None:
    """Raise a worker's error, unless it is a broken connection or the worker is shutting down."""
    _check_disk(error)
    if not isinstance(error, OSError) and "after shutdown" not in str(error):
        raise error


def _too_many_losses() -> ConvexLearnError:
    return ConvexLearnError(
        "Workers keep dying on one part of the data, most likely for lack of memory. Use smaller "
        "parts, or give the workers more."
    )
