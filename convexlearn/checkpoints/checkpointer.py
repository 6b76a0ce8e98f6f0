"""When a checkpoint is written, read and removed. It is only a start: the certificate decides."""

import glob
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.compiler.outcome import Outcome
from convexlearn.compiler.task import Task
from convexlearn.errors import ConvexLearnError
from convexlearn.solvers.budget import Budget

if TYPE_CHECKING:
    from convexlearn.checkpoints.file import Saved

EVERY = 30.0
SUFFIX = ".checkpoint"
# Writing takes at most one part in this many of the time.
_THRIFT = 20
current: "ContextVar[Keeper | None]" = ContextVar("keeper", default=None)


class Keeper:
    """Writes `every` so many seconds. At a limit it writes once more, if it is `eager` or the fit
    has run that long. One that is not `eager` was not asked for, and gives way to whatever else
    has its name."""

    def __init__(
        self,
        path: Path,
        resume: bool,
        every: float,
        warn: Callable[[str], None],
        eager: bool,
        outputs: Sequence[Path | None],
    ) -> None:
        if not isinstance(every, int | float | np.number) or not every >= 0:
            raise ConvexLearnError(f"The seconds between checkpoints cannot be {every!r:.40}.")
        if eager and os.path.exists(path) and not path.is_file():  # noqa: PTH110
            raise ConvexLearnError(f"{path} is not a file. Give the checkpoint another name.")
        if os.path.realpath(path) in [os.path.realpath(other) for other in outputs if other]:
            raise ConvexLearnError(
                f"{path} is where a result goes. Give the checkpoint another name."
            )
        self.path, self._resume, self._warn = path, resume, warn
        self._every, self._eager = every, eager
        self._lock, self._has_warned = threading.RLock(), False
        # Whether the file is of this problem.
        self.is_ours = False
        # What was taken from it, in words.
        self._taken: list[str] = []

    def open(self, task: Task) -> None:
        self._task, self._started = task, time.perf_counter()
        self._due = self._started + self._every
        if os.path.exists(self.path):  # noqa: PTH110
            self._take_over()
        elif self._resume:
            self._warn(f"There is no checkpoint {self.path}, so the solve starts afresh.")

    @cached_property
    def saved(self) -> "Saved":
        from convexlearn.checkpoints.file import Saved

        return Saved()

    @cached_property
    def _fingerprints(self) -> tuple[str, str]:
        from convexlearn.checkpoints import fingerprint

        return fingerprint.of_spec(self._task), fingerprint.of_data(self._task)

    def _take_over(self) -> None:
        from convexlearn.checkpoints import file

        if not self.path.is_file():
            self._give_way()
            return
        try:
            found = file.read(self.path)
        except ConvexLearnError:
            if self._resume:
                raise
            if not self._eager:
                self._give_way()
                return
            if self.path.suffix == SUFFIX or not self.path.stat().st_size:
                return
            raise ConvexLearnError(
                f"{self.path} is not a checkpoint, and would be lost. Give the checkpoint another "
                f"name, such as fit{SUFFIX}."
            ) from None
        spec, data = self._fingerprints
        self.is_ours = (found.spec, found.data) == (spec, data)
        if not self._resume:
            whose = "this problem, which was not resumed" if self.is_ours else "another problem"
            self._warn(f"{self.path} is a checkpoint of {whose}. This solve may replace it.")
        elif self.is_ours:
            self.saved, count = found, sum(len(scores) for scores, _ in found.folds.values())
            self._taken += [f"{count:,} fit(s) of cross-validation"] * bool(count)
        else:
            raise ConvexLearnError(
                f"{self.path} is the checkpoint of another problem: the "
                f"{'data differ' if found.spec == spec else 'spec differs'}. Give the spec and the "
                "data that it was written for, or solve without resuming."
            )

    def _give_way(self) -> None:
        self._every = self._due = np.inf
        self._warn(
            f"{self.path} is not a checkpoint that can be read, so it is left alone and none is "
            "kept. Remove it, or give --checkpoint another name."
        )

    def offer(self, update: Callable[[], None] = lambda: None, last: bool = False) -> None:
        """`update` brings `saved` up to date, and is called only if that is to be written. `last`
        says that the fit may do no more."""
        now = time.perf_counter()
        has_run = self._eager or self.is_ours or now >= self._started + self._every
        if now < self._due and not (last and has_run and self._every < np.inf):
            return
        with self._lock:
            update()
            if self.saved.point or self.saved.folds:
                self.saved.spec, self.saved.data = self._fingerprints
                self._write()
            ended = time.perf_counter()
            self._due = ended + (self._every and max(self._every, _THRIFT * (ended - now)))

    def _write(self) -> None:
        from convexlearn.checkpoints import file

        try:
            file.write(self.saved, self.path)
            self.is_ours = True
        except OSError as error:
            if not self._has_warned:
                self._warn(
                    f"{self.path}: cannot write a checkpoint: {error.strerror}. The solve goes on."
                )
            self._has_warned = True

    def note_fold(self, key: str, scores: list[float], unproved: int, metric: str | None) -> None:
        with self._lock:
            self.saved.folds[key], self.saved.metric = (scores, unproved), metric
            self.offer()

    def solve(self, task: Task, budget: Budget, fit: Callable[[Task, Any], Outcome]) -> Outcome:
        def hold(make: Callable[[], Any]) -> None:
            from convexlearn.checkpoints import fingerprint, points

            point = {}
            # A solve is worth more than its checkpoint.
            with suppress(MemoryError):
                point = points.as_arrays(task, make())
            if point:
                self.saved.point = {name: array.copy() for name, array in point.items()}
                self.saved.settled = fingerprint.of_spec(task)
                self.saved.solver = budget.solver

        start = self._start(task) if self._resume and self.saved.point else None
        budget.is_resuming = start is not None
        if isinstance(start, np.ndarray):
            budget.resumed, start = start, None
        budget.keeper = lambda make: self.offer(lambda: hold(make))
        try:
            outcome = fit(task, start)
        finally:
            budget.keeper = None
        is_long = task.spec.uncertainty is not None and self.is_ours
        if budget.spent or is_long:
            self.offer(lambda: hold(lambda: outcome.state), last=True)
        return outcome

    def _start(self, task: Task) -> Any:
        from convexlearn.checkpoints import fingerprint, points

        # Tuning that was cut short may have chosen otherwise.
        if self.saved.settled != fingerprint.of_spec(task):
            return None
        try:
            start = points.start_from(task, self.saved.point, self.saved.solver)
        except (KeyError, ValueError):
            raise ConvexLearnError(
                f"{self.path}: the checkpoint's point does not fit this problem. It is damaged, or "
                "from another version. Solve without resuming."
            ) from None
        self._taken.append("the solver's point")
        return start

    def notes(self) -> list[str]:
        return [f"Resumed from a checkpoint, with {' and '.join(self._taken)}."] * bool(self._taken)

    def close(self, status: str) -> None:
        """Once the model is safe. A fit that met a limit keeps its checkpoint."""
        if status != "limit":
            self.remove()

    def remove(self) -> None:
        if not self.is_ours:
            return
        self.is_ours, path = False, self.path.resolve()
        # A kill in the middle of a write leaves one of the latter.
        for each in (path, *path.parent.glob(f".{glob.escape(path.name)}.????????.tmp")):
            with suppress(OSError):
                each.unlink()


def kept(task: Task, budget: Budget, fit: Callable[[Task, Any], Outcome]) -> Outcome:
    """`fit` from the checkpoint's point, and writing checkpoints, if the fit has any."""
    keeper = current.get()
    return fit(task, None) if keeper is None else keeper.solve(task, budget, fit)
