"""Folds on the workers of a Dask cluster.

The rows are sent once. Each fold stays with one worker, which keeps its fits between calls for
their warm starts. The scores are the client's, so a lost worker costs only the fits it was making.
"""

import math
import pickle
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from convexlearn.errors import ConvexLearnError
from convexlearn.fit.driver import solving
from convexlearn.fit.task import Task
from convexlearn.fit.tuning.fold_fits import FoldFits
from convexlearn.fit.tuning.folds import Fold
from convexlearn.fit.tuning.scoring import Judge
from convexlearn.lanes import POLL_SECONDS, workers_of
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import Spec

_MOST_LOSSES = 5
_IN_MEMORY = "Or tune with `solve.engine: memory`."
# On a worker, by search, what tells its fits to stop.
_budgets: WeakValueDictionary[str, Budget] = WeakValueDictionary()


class _Shipped:
    """The rows and folds, opened only by a worker that fits on them. It moves without its fits."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name, self.content = name, content
        self.budget = _budgets.setdefault(name, Budget())
        # By fold: the setting and the place on its path that the fits have reached.
        self.held: dict[int, tuple[tuple[int, int], FoldFits]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Shipped, (self.name, self.content)

    def __sizeof__(self) -> int:
        return 2 * len(self.content)

    @cached_property
    def opened(self) -> tuple[Task, list[Fold]]:
        whole, folds = pickle.loads(self.content)
        return whole, folds


class _Order(NamedTuple):
    fold: int
    setting: int
    first: int
    # Pickled.
    spec: bytes
    keeps: bool
    regularizer: int | None
    strengths: list[float]


def _advance(shipped: _Shipped, order: _Order) -> tuple[list[float], int, Any, str | None]:
    """On a worker. The new scores, how many lack a proof, any failure, and the metric."""
    (whole, folds), budget = shipped.opened, shipped.budget
    place, own = shipped.held.pop(order.fold, (None, None))
    if own is None or place != (order.setting, order.first):
        spec, fold = pickle.loads(order.spec), folds[order.fold]
        own = FoldFits(whole, spec, fold, Judge(whole), budget.beside(), order.keeps)
    own.scores, own.unproved = [], 0
    with solving(None, Budget(), math.inf):
        own.advance(order.regularizer, order.strengths, lambda: None)
    shipped.held[order.fold] = (order.setting, order.first + len(own.scores)), own
    return own.scores, own.unproved, own.failure, own.judge.metric


def _stop(name: str) -> None:
    if (budget := _budgets.get(name)) is not None:
        budget.interrupted = True


def _pickled(value: object) -> bytes:
    import cloudpickle  # type: ignore[import-untyped]

    try:
        return bytes(cloudpickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise ConvexLearnError(
            f"The spec or its data cannot be sent to the workers: {error}. Leave that object out. "
            + _IN_MEMORY
        ) from None


class Spread:
    def __init__(self, client: Any, task: Task, folds: list[Fold], budget: Budget) -> None:
        self._client, self._budget, self._name = client, budget, uuid.uuid4().hex
        # Folds are compiled anew from the examples.
        nothing: Any = None
        bare = replace(task, posed=nothing, coordinates=nothing, samples={}, test=None)
        self._content = _pickled((replace(bare, kernel=None, kept_space=None), folds))
        self._sent: Any = None
        self._homes: dict[int, str] = {}
        self._losses = 0

    def advance(
        self,
        setting: int,
        fits: list[FoldFits],
        index: int | None,
        strengths: list[list[float]],
        dones: Sequence[Callable[[int], None]],
    ) -> None:
        """As `FoldFits.advance` for each."""
        from distributed import KilledWorker, wait

        spec, orders, running = _pickled(in_memory(fits[0].spec)), {}, dict[int, Any]()
        for k, (own, its) in enumerate(zip(fits, strengths, strict=True)):
            if own.failure is not None:
                own.advance(index, its, lambda: None)
            elif its:
                orders[k] = _Order(k, setting, len(own.scores), spec, own.keeps, index, its)
        while orders and not self._budget.spent:
            if not (workers := workers_of(self._client, lambda: self._budget.spent)):
                break
            for k in orders.keys() - running.keys():
                running[k] = self._submit(orders[k], workers)
            with suppress(TimeoutError, CancelledError):
                wait(list(running.values()), POLL_SECONDS, "FIRST_COMPLETED")
            for k in [k for k, future in running.items() if future.done()]:
                try:
                    scores, unproved, failure, metric = running.pop(k).result()
                except (CancelledError, KilledWorker):
                    self._lose(len(fits))
                    continue
                own, self._losses = fits[k], 0
                own.scores, own.unproved = own.scores + scores, own.unproved + unproved
                own.failure, own.judge.metric = failure, own.judge.metric or metric
                dones[k](len(scores))
                del orders[k]

    def _submit(self, order: _Order, workers: dict[str, Any]) -> Any:
        if self._homes.get(order.fold) not in workers:
            self._homes[order.fold] = min(workers, key=[*self._homes.values()].count)
        home = self._homes[order.fold]
        if self._sent is None or self._sent.status != "finished":
            self._check_room(workers)
            self._sent = self._client.scatter(_Shipped(self._name, self._content), hash=False)
        options = {"workers": [home], "allow_other_workers": True, "pure": False}
        return self._client.submit(partial(_advance, order=order), self._sent, **options)

    def _check_room(self, workers: dict[str, Any]) -> None:
        """A worker holds the rows as sent, as read, and as a fold's features."""
        room = min(each.get("memory_limit") or math.inf for each in workers.values())
        if (needed := 4 * len(self._content)) > room:
            raise ConvexLearnError(
                f"Cross-validation gives each worker all the rows, which needs about "
                f"{needed / 1e9:.2g} GB, and one has {room / 1e9:.2g} GB. Use fewer and larger "
                f"workers, or tune on a sample. {_IN_MEMORY}"
            )

    def _lose(self, folds: int) -> None:
        self._losses += 1
        if self._losses > _MOST_LOSSES * folds:
            raise ConvexLearnError(
                "Workers keep dying in cross-validation, as they do when a fold needs more than "
                f"their memory. Use fewer and larger workers. {_IN_MEMORY}"
            )
        time.sleep(POLL_SECONDS)

    def close(self) -> None:
        """Fits that are still running stop at their next iteration."""
        self._sent = None
        with suppress(OSError, CancelledError, RuntimeError):
            self._client.run(_stop, self._name, on_error="ignore")


def in_memory(spec: Spec) -> Spec:
    update = {"engine": "memory", "scheduler": None, "workers": None}
    return spec.model_copy(update={"solve": spec.solve.model_copy(update=update)})
