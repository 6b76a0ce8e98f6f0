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

from convexlearn.compiler.solve_run import solve_conditions
from convexlearn.compiler.task import Task
from convexlearn.distributed.cluster.worker_pool import (
    POLL_SECONDS,
    await_any,
    discount_compiling,
    workers_of,
)
from convexlearn.distributed.memory_check import check_room
from convexlearn.errors import ConvexLearnError
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import Spec
from convexlearn.tuning.fold_fits import FoldFits
from convexlearn.tuning.folds import Fold
from convexlearn.tuning.scoring import Scorer

_MOST_LOSSES = 5
_IN_MEMORY = "Or tune with `solve.engine: memory`."
# On a worker, by search, what tells its fits to stop.
_budgets: WeakValueDictionary[str, Budget] = WeakValueDictionary()


class _Shipped:
    """The rows and folds, opened only by a worker that fits on them. It moves without its fits."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self.content = content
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


class _Progress(NamedTuple):
    scores: list[float]
    unproved: int
    failure: Exception | None
    metric: str | None


def _carry_out(shipped: _Shipped, order: _Order) -> _Progress | ConvexLearnError:
    """On a worker. Our errors are returned, since Dask would log them with a traceback."""
    try:
        return _advance(shipped, order)
    except ConvexLearnError as error:
        return error
    except ImportError as error:
        return ConvexLearnError(
            f"A worker lacks what the spec or its data need: {error}. Install it there. "
            + _IN_MEMORY
        )


def _advance(shipped: _Shipped, order: _Order) -> _Progress:
    (whole, folds) = shipped.opened
    budget = shipped.budget
    place, own = shipped.held.pop(order.fold, (None, None))
    if own is None or place != (order.setting, order.first):
        spec = pickle.loads(order.spec)
        fold = folds[order.fold]
        own = FoldFits(whole, spec, fold, Scorer(whole), budget.beside(), order.keeps)
    own.scores = []
    own.unproved = 0
    with solve_conditions(None, Budget(), math.inf):
        own.advance(order.regularizer, order.strengths, lambda: None)
    shipped.held[order.fold] = (order.setting, order.first + len(own.scores)), own
    return _Progress(own.scores, own.unproved, own.failure, own.judge.metric)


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


class DistributedFolds:
    def __init__(self, client: Any, task: Task, folds: list[Fold], budget: Budget) -> None:
        self._client = client
        self._budget = budget
        self._name = uuid.uuid4().hex
        # Folds are compiled anew from the examples.
        bare = replace(task.without_problem(), samples={}, test=None, kernel=None, learner=None)
        self._content = _pickled((bare, folds))
        self._sent: Any = None
        self._homes: dict[int, str] = {}
        self._spec = task.spec
        self._losses = 0
        self._discounted_at = time.perf_counter()

    def advance(
        self,
        setting: int,
        fits: list[FoldFits],
        index: int | None,
        strengths: list[list[float]],
        dones: Sequence[Callable[[int], None]],
    ) -> None:
        """As `FoldFits.advance` for each."""
        from distributed import KilledWorker

        spec = _pickled(_in_memory(fits[0].spec))
        orders = {}
        running = dict[int, Any]()
        for k, (own, its) in enumerate(zip(fits, strengths, strict=True)):
            if own.failure is not None:
                own.advance(index, its, lambda: None)
            elif its:
                orders[k] = _Order(k, setting, len(own.scores), spec, own.keeps, index, its)
        while orders and not self._is_spent():
            if not (workers := workers_of(self._client, self._is_spent)):
                break
            for k in orders.keys() - running.keys():
                running[k] = self._submit(orders[k], workers)
            await_any(running.values())
            for k in [k for k, future in running.items() if future.done()]:
                try:
                    found = running.pop(k).result()
                except (CancelledError, KilledWorker):
                    self._lose(len(fits))
                    continue
                if isinstance(found, ConvexLearnError):
                    raise found
                own = fits[k]
                self._losses = 0
                (scores, unproved, failure, metric) = found
                own.scores, own.unproved = own.scores + scores, own.unproved + unproved
                own.failure, own.judge.metric = failure, own.judge.metric or metric
                dones[k](len(scores))
                del orders[k]
        self._discount_compiling()

    def _is_spent(self) -> bool:
        """Return whether the time is up, even without what the workers have spent compiling."""
        if self._budget.spent:
            self._discount_compiling()
        return self._budget.spent

    def _discount_compiling(self) -> None:
        if self._budget.time_limit is not None and not self._budget.interrupted:
            since = self._discounted_at
            self._discounted_at = time.perf_counter()
            discount_compiling(self._client, since)

    def _submit(self, order: _Order, workers: dict[str, Any]) -> Any:
        if self._homes.get(order.fold) not in workers:
            self._homes[order.fold] = min(workers, key=[*self._homes.values()].count)
        home = self._homes[order.fold]
        if self._sent is None or self._sent.status != "finished":
            limits = (each.get("memory_limit") for each in workers.values())
            check_room(self._spec, len(self._content), limits)
            self._sent = self._client.scatter(_Shipped(self._name, self._content), hash=False)
        options = {"workers": [home], "allow_other_workers": True, "pure": False}
        return self._client.submit(partial(_carry_out, order=order), self._sent, **options)

    def _lose(self, folds: int) -> None:
        self._losses += 1
        if self._losses > _MOST_LOSSES * folds:
            raise ConvexLearnError(
                "Workers keep dying in cross-validation, as they do when a fold needs more than "
                f"their memory. Use fewer and larger workers. {_IN_MEMORY}"
            )
        time.sleep(POLL_SECONDS)

    def notes(self) -> list[str]:
        count = len(set(self._homes.values()))
        said = f"The folds ran on {count:,} worker(s), each with a copy of all the rows."
        return [f"{said} The last fit ran in memory."] * bool(count)

    def close(self) -> None:
        """Fits that are still running stop at their next iteration."""
        self._sent = None
        with suppress(OSError, CancelledError, RuntimeError):
            self._client.run(_stop, self._name, on_error="ignore")


def _in_memory(spec: Spec) -> Spec:
    update = {"engine": "memory", "scheduler": None, "workers": None}
    return spec.model_copy(update={"solve": spec.solve.model_copy(update=update)})
