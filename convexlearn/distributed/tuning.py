"""Cross-validation with its folds on the workers of a Dask cluster.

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
from convexlearn.distributed.memory_check import check_rows_fit_workers
from convexlearn.errors import ConvexLearnError
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import Spec
from convexlearn.tuning.fold_fits import FoldFits
from convexlearn.tuning.folds import Fold
from convexlearn.tuning.scoring import Scorer

_MOST_LOSSES_PER_FOLD = 5
_IN_MEMORY = "Or tune with `solve.engine: memory`."
# On a worker, by search, what tells its fits to stop.
_budgets: WeakValueDictionary[str, Budget] = WeakValueDictionary()


class _SharedFolds:
    """The rows and folds, which only a worker that fits on them unpickles.

    When Dask moves it to another worker, its fits stay behind.
    """

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self.content = content
        self.budget = _budgets.setdefault(name, Budget())
        # By fold: the setting and the place on its path that the fits have reached.
        self.fits_by_fold: dict[int, tuple[tuple[int, int], FoldFits]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _SharedFolds, (self.name, self.content)

    def __sizeof__(self) -> int:
        return 2 * len(self.content)

    @cached_property
    def unpickled(self) -> tuple[Task, list[Fold]]:
        whole, folds = pickle.loads(self.content)
        return whole, folds


class _FoldCommand(NamedTuple):
    """A stretch of one fold's path, for a worker to fit."""

    fold: int
    # The number of the other parameters' setting, and the place on its path at which to begin.
    setting: int
    first: int
    pickled_spec: bytes
    keeps_task: bool
    regularizer: int | None
    strengths: list[float]


class _FoldResult(NamedTuple):
    scores: list[float]
    n_unproved: int
    failure: Exception | None
    metric: str | None


def _run_command(shared: _SharedFolds, command: _FoldCommand) -> _FoldResult | ConvexLearnError:
    """Run a command on a worker. Our errors are returned, or Dask would log a traceback."""
    try:
        return _advance(shared, command)
    except ConvexLearnError as error:
        return error
    except ImportError as error:
        return ConvexLearnError(
            f"A worker lacks what the spec or its data need: {error}. Install it there. "
            + _IN_MEMORY
        )


def _advance(shared: _SharedFolds, command: _FoldCommand) -> _FoldResult:
    """Fit a stretch of a fold's path, from the fits that this worker has if they end there."""
    task, folds = shared.unpickled
    budget = shared.budget
    place, fits = shared.fits_by_fold.pop(command.fold, (None, None))
    if fits is None or place != (command.setting, command.first):
        spec = pickle.loads(command.pickled_spec)
        fold = folds[command.fold]
        fits = FoldFits(task, spec, fold, Scorer(task), budget.beside(), command.keeps_task)
    fits.scores = []
    fits.n_unproved = 0
    with solve_conditions(None, Budget(), math.inf):
        fits.advance(command.regularizer, command.strengths, lambda: None)
    shared.fits_by_fold[command.fold] = (command.setting, command.first + len(fits.scores)), fits
    return _FoldResult(fits.scores, fits.n_unproved, fits.failure, fits.scorer.metric)


def _take_result(fits: FoldFits, result: _FoldResult) -> None:
    """Add what a worker found to the client's record of a fold."""
    fits.scores = fits.scores + result.scores
    fits.n_unproved += result.n_unproved
    fits.failure = result.failure
    fits.scorer.metric = fits.scorer.metric or result.metric


def _stop(name: str) -> None:
    """Interrupt the fits that a search has running on this worker."""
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
    """Fits the folds of one cross-validation on the workers of a Dask client."""

    def __init__(self, client: Any, task: Task, folds: list[Fold], budget: Budget) -> None:
        self._client = client
        self._budget = budget
        self._name = uuid.uuid4().hex
        # Folds are compiled anew from the examples.
        bare = replace(task.without_problem(), samples={}, test=None, kernel=None, learner=None)
        self._content = _pickled((bare, folds))
        self._scattered: Any = None
        self._worker_of_fold: dict[int, str] = {}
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
        """Do what `FoldFits.advance` does for each fold, and tell its `dones` of new scores."""
        from distributed import KilledWorker

        spec = _pickled(_in_memory(fits[0].spec))
        commands = {}
        running = dict[int, Any]()
        for k, (fold, stretch) in enumerate(zip(fits, strengths, strict=True)):
            if fold.failure is not None:
                fold.advance(index, stretch, lambda: None)
            elif stretch:
                commands[k] = _FoldCommand(
                    k, setting, len(fold.scores), spec, fold.keeps_task, index, stretch
                )
        while commands and not self._is_spent():
            workers = workers_of(self._client, self._is_spent)
            if not workers:
                break
            for k in commands.keys() - running.keys():
                running[k] = self._submit(commands[k], workers)
            await_any(running.values())
            for k in [k for k, future in running.items() if future.done()]:
                try:
                    result = running.pop(k).result()
                except (CancelledError, KilledWorker):
                    self._count_loss(len(fits))
                    continue
                if isinstance(result, ConvexLearnError):
                    raise result
                self._losses = 0
                _take_result(fits[k], result)
                dones[k](len(result.scores))
                del commands[k]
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

    def _submit(self, command: _FoldCommand, workers: dict[str, Any]) -> Any:
        """Send a command to its fold's worker. A fold without one goes to the least busy."""
        if self._worker_of_fold.get(command.fold) not in workers:
            self._worker_of_fold[command.fold] = min(
                workers, key=[*self._worker_of_fold.values()].count
            )
        address = self._worker_of_fold[command.fold]
        if self._scattered is None or self._scattered.status != "finished":
            limits = (each.get("memory_limit") for each in workers.values())
            check_rows_fit_workers(self._spec, len(self._content), limits)
            self._scattered = self._client.scatter(
                _SharedFolds(self._name, self._content), hash=False
            )
        options = {"workers": [address], "allow_other_workers": True, "pure": False}
        return self._client.submit(
            partial(_run_command, command=command), self._scattered, **options
        )

    def _count_loss(self, n_folds: int) -> None:
        self._losses += 1
        if self._losses > _MOST_LOSSES_PER_FOLD * n_folds:
            raise ConvexLearnError(
                "Workers keep dying in cross-validation, as they do when a fold needs more than "
                f"their memory. Use fewer and larger workers. {_IN_MEMORY}"
            )
        time.sleep(POLL_SECONDS)

    def notes(self) -> list[str]:
        """Return the result's note on where the folds ran, if any did."""
        count = len(set(self._worker_of_fold.values()))
        if not count:
            return []
        return [
            f"The folds ran on {count:,} worker(s), each with a copy of all the rows. The last fit "
            "ran in memory."
        ]

    def close(self) -> None:
        """Free the workers' rows, and stop any running fits at their next iteration."""
        self._scattered = None
        with suppress(OSError, CancelledError, RuntimeError):
            self._client.run(_stop, self._name, on_error="ignore")


def _in_memory(spec: Spec) -> Spec:
    update = {"engine": "memory", "scheduler": None, "workers": None}
    return spec.model_copy(update={"solve": spec.solve.model_copy(update=update)})
