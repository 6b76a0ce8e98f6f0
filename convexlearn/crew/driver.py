"""Sending steps to the workers, one task each, and making up for a worker that is lost.

Every step is logged. Its arguments are no larger than the coefficients, so the log is small. A lost
part is loaded on another worker from its future, which Dask recomputes, and the log is run on it.
"""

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

from convexlearn.crew import worker
from convexlearn.crew.holding import Order, joined
from convexlearn.errors import ConvexLearnError
from convexlearn.remote import Crew, Step

# How often to look for missing workers during a step, and how long to wait while there are none.
_GLANCE, _PATIENCE = 0.5, 60.0
_MOST_LOSSES_IN_A_ROW = 5


@dataclass
class Traffic:
    """Between the driver and all workers, without Dask's own envelopes. Loading is left out."""

    round_trips: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    parts_rebuilt: int = 0
    blocks_spilled: int = 0


class DaskCrew(Crew):
    def __init__(
        self,
        client: Any,
        parts: Sequence[Any],
        sizes: Sequence[int],
        cuts: Sequence[Callable[..., Any]],
    ) -> None:
        """`cuts` make the blocks of each part; see `worker.load`."""
        super().__init__()
        self.client, self.traffic = client, Traffic()
        self._parts, self._sizes, self._cuts = parts, sizes, cuts
        self._name = uuid.uuid4().hex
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
        self.post(step)
        orders = self._log[self._done :]
        # The garbage collector may have added to the log since.
        while isinstance(orders[-1], int):
            orders.pop()
        done, self._done = self._done, self._done + len(orders)
        answers = self._visit(done, orders)
        if self._homeless:
            self.traffic.parts_rebuilt += len(self._homeless) * bool(done)
            self._losses = self._losses + 1 if done == self._loaded_at else 0
            if self._losses >= _MOST_LOSSES_IN_A_ROW:
                raise _too_many_losses()
            answers += self._load(self._log[: self._done])
            self._loaded_at = self._done
        self.traffic.round_trips += 1
        return joined([step], map(pickle.loads, answers))

    def _visit(self, done: int, orders: list[Order]) -> list[bytes]:
        futures = {}
        for address, parts in self._homes.items():
            roster = None if address in self._told else tuple(f.key for f in parts.values())
            self._told.add(address)
            task = partial(worker.visit, self._name, roster, done, orders)
            key = f"convexlearn-step-{uuid.uuid4().hex}"
            futures[address] = self.client.submit(task, key=key, workers=[address], priority=10)
            self.traffic.bytes_sent += sum(8 if isinstance(o, int) else len(o) for o in orders)
        answers = []
        for address, answer in self._gathered(futures).items():
            if answer is None:
                self._homeless += self._homes.pop(address)
            else:
                answers.append(answer)
                self.traffic.bytes_received += len(answer)
        return answers

    def _gathered(self, futures: dict[str, Any]) -> dict[str, bytes | None]:
        """A task that is tied to a dead worker would wait for ever."""
        found: dict[str, bytes | None] = dict.fromkeys(futures)
        waiting = dict(futures)
        while waiting:
            try:
                gather = partial(self.client.gather, list(waiting.values()), asynchronous=True)
                answers = self.client.sync(gather, callback_timeout=_GLANCE)
            except TimeoutError:
                alive = self.client.nthreads()
                waiting = {a: future for a, future in waiting.items() if a in alive}
            except (KilledWorker, CancelledError):
                self._check_connection()
                waiting = {a: f for a, f in waiting.items() if f.status in ("pending", "finished")}
            else:
                return found | dict(zip(waiting, answers, strict=True))
        return found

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
                return loaded
            self._workers()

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
            raise ConvexLearnError("The connection to the scheduler was lost. Solve again.")


def _too_many_losses() -> ConvexLearnError:
    return ConvexLearnError(
        "Workers keep dying on one part of the data, most likely for lack of memory. Use smaller "
        "parts, or give the workers more."
    )
