"""When a checkpoint is written, read and removed. It is only a start: the certificate decides."""

import glob
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiler.capabilities import Resumable
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.outcome import SolveResult
from convexlearn.errors import ConvexLearnError, InfeasibleError, UnboundedError
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import WarmStart

if TYPE_CHECKING:
    from convexlearn.checkpoints.file import Checkpoint

SUFFIX = ".checkpoint"
# After a write, the fit runs at least this many times as long before the next.
_WORK_PER_WRITE = 20


class Checkpointer:
    """Keeps one fit's progress in a file, which it writes `every` so many seconds.

    At a limit it writes once more, if it is `eager` or the fit has run that long. One that is not
    `eager` was not asked for, and gives way to whatever else has its name. `outputs` are the paths
    that the fit's results go to.
    """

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
        self.path = path
        self._resume = resume
        self._warn = warn
        self._every = every
        self._eager = eager
        self._lock = threading.RLock()
        self._has_warned = False
        # Whether the file is of this problem.
        self.is_ours = False
        # What was taken from it, in words.
        self._resumed_parts: list[str] = []

    @contextmanager
    def following(self, task: CompiledTask) -> Iterator[None]:
        """Take over any checkpoint of this task. One that proves to have no solution is removed."""
        self._task = task
        self._started = time.perf_counter()
        self._due = self._started + self._every
        if os.path.exists(self.path):  # noqa: PTH110
            self._take_over()
        elif self._resume:
            self._warn(f"There is no checkpoint {self.path}, so the solve starts afresh.")
        try:
            yield
        except (InfeasibleError, UnboundedError):
            self.remove()
            raise

    @cached_property
    def saved(self) -> "Checkpoint":
        """What is written next. It is empty unless a fit was resumed, or has offered something."""
        from convexlearn.checkpoints.file import Checkpoint

        return Checkpoint()

    @cached_property
    def _fingerprints(self) -> tuple[str, str]:
        """The fingerprints of the spec and of the data."""
        from convexlearn.checkpoints import fingerprint

        return fingerprint.of_spec(self._task), fingerprint.of_data(self._task)

    def _take_over(self) -> None:
        """Resume from what is at the path, or decide whether it may be replaced."""
        from convexlearn.checkpoints import file

        if not self.path.is_file():
            self._give_way()
            return
        try:
            checkpoint = file.read(self.path)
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
        self.is_ours = (checkpoint.spec, checkpoint.data) == (spec, data)
        if not self._resume:
            whose = "this problem, which was not resumed" if self.is_ours else "another problem"
            self._warn(f"{self.path} is a checkpoint of {whose}. This solve may replace it.")
        elif self.is_ours:
            self.saved = checkpoint
            count = sum(len(scores) for scores, _ in checkpoint.folds.values())
            if count:
                self._resumed_parts.append(f"{count:,} fit(s) of cross-validation")
        else:
            cause = "data differ" if checkpoint.spec == spec else "spec differs"
            raise ConvexLearnError(
                f"{self.path} is the checkpoint of another problem: the {cause}. Give the spec and "
                "the data that it was written for, or solve without resuming."
            )

    def _give_way(self) -> None:
        """Write nothing in this fit, since something else has the name."""
        self._every = self._due = np.inf
        self._warn(
            f"{self.path} is not a checkpoint that can be read, so it is left alone and none is "
            "kept. Remove it, or give --checkpoint another name."
        )

    def offer(self, update: Callable[[], None] = lambda: None, last: bool = False) -> None:
        """Write the checkpoint if one is due.

        `update` brings `saved` up to date, and is called only if that is to be written. `last` says
        that the fit may do no more.
        """
        now = time.perf_counter()
        has_run = self._eager or self.is_ours or now >= self._started + self._every
        is_final_write = last and has_run and self._every < np.inf
        if now < self._due and not is_final_write:
            return
        with self._lock:
            update()
            if self.saved.point or self.saved.folds:
                self.saved.spec, self.saved.data = self._fingerprints
                self._write()
            ended = time.perf_counter()
            pause = max(self._every, _WORK_PER_WRITE * (ended - now)) if self._every else 0.0
            self._due = ended + pause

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
        """Keep one fold's scores under this key, with the number of its fits that lack a proof."""
        with self._lock:
            self.saved.folds[key] = (scores, unproved)
            self.saved.metric = metric
            self.offer()

    def attach(self, task: CompiledTask, budget: Budget) -> WarmStart[Any] | None:
        """Keep the iterates that solvers offer to this budget, and return any start to resume."""
        budget.checkpointer = lambda make: self.offer(lambda: self._hold(task, budget, make))
        start = self._start(task) if self._resume and self.saved.point else None
        budget.is_resuming = start is not None
        if isinstance(start, np.ndarray):
            budget.resumed = start
            return None
        return start and replace(start, running=self.saved.solver)

    def detach(self, task: CompiledTask, budget: Budget, outcome: SolveResult) -> None:
        """Keep the last point of a solve that was cut short, or that long work will follow."""
        budget.checkpointer = None
        is_followed = task.spec.uncertainty is not None and self.is_ours
        if budget.spent or is_followed:
            last = outcome.start and outcome.start.point
            self.offer(lambda: self._hold(task, budget, lambda: last), last=True)

    def _hold(self, task: CompiledTask, budget: Budget, make: Callable[[], Any]) -> None:
        """Take an iterate, unless the task could not start from it.

        It may be a subproblem's, or have run off. And a solve is worth more than its checkpoint.
        """
        from convexlearn.checkpoints import fingerprint

        if not isinstance(task, Resumable):
            return
        with suppress(MemoryError, KeyError, ValueError):
            arrays = task.checkpoint_arrays(make())
            if arrays and task.resume_from(arrays) is not None:
                self.saved.point = {name: array.copy() for name, array in arrays.items()}
                self.saved.settled = fingerprint.of_spec(task)
                self.saved.solver = budget.solver

    def _start(self, task: CompiledTask) -> WarmStart[Any] | Array | None:
        """Return the saved point as a start, if it is of this task and the family takes one."""
        from convexlearn.checkpoints import fingerprint

        # Tuning that was cut short may have chosen otherwise.
        if self.saved.settled != fingerprint.of_spec(task) or not isinstance(task, Resumable):
            return None
        try:
            start = task.resume_from(self.saved.point)
        except (KeyError, ValueError):
            raise ConvexLearnError(
                f"{self.path}: the checkpoint's point does not fit this problem. It is damaged, or "
                "from another version. Solve without resuming."
            ) from None
        self._resumed_parts.append("the solver's point")
        return start

    def notes(self) -> list[str]:
        """Return a note for the result on what was resumed, if anything was."""
        if not self._resumed_parts:
            return []
        return [f"Resumed from a checkpoint, with {' and '.join(self._resumed_parts)}."]

    def close(self, status: str) -> None:
        """Remove the checkpoint once the model is safe, unless the fit met a limit."""
        if status != "limit":
            self.remove()

    def remove(self) -> None:
        """Delete the file, if it is of this problem."""
        if not self.is_ours:
            return
        self.is_ours = False
        path = self.path.resolve()
        # A kill in the middle of a write leaves one of these.
        unfinished = path.parent.glob(f".{glob.escape(path.name)}.????????.tmp")
        for each in (path, *unfinished):
            with suppress(OSError):
                each.unlink()
