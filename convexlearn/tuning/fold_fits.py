"""One fold's fits at one setting of the parameters."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from convexlearn.arrays import Indices
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.inputs.dataset import Dataset
from convexlearn.compiler.outcome import SolveResult
from convexlearn.compiler.solve_run import model_state_of
from convexlearn.compiler.strengths import with_strength
from convexlearn.compiler.task import Task
from convexlearn.errors import DataError, InfeasibleError, SpecError, UnboundedError
from convexlearn.families.compiling import recompiled
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.path_search import ProvedPoints
from convexlearn.solvers.search import WarmStart
from convexlearn.spec.spec import Spec
from convexlearn.tuning.folds import Fold
from convexlearn.tuning.path import points
from convexlearn.tuning.quick_path import QuickPath
from convexlearn.tuning.scoring import Scorer


def without_unseen_classes(task: CompiledTask, fold: Fold) -> Fold:
    """Return the fold without the held-out rows of a class that it does not train on.

    No candidate could get those right.
    """
    if task.schema.kind != "classes" or task.spec.structure is not None:
        return fold
    codes = task.training.targets[0].levels().codes
    return fold._replace(test=fold.test[np.isin(codes[fold.test], codes[fold.train])])


def _fold_rows(examples: Dataset, rows: Indices) -> Dataset:
    """Return these rows as a fold's, with warnings of their own that nobody reads.

    What is odd about one fold, such as a level that it lacks, is no news about the data.
    """
    part = replace(examples.take(rows), is_fold=True)
    for table in (part.table, *(target.table for target in part.targets)):
        table.warnings = []
    return part


class FoldFits:
    """One fold's way down a path, and its scores so far.

    Features are fitted anew, on the fold's training rows alone.
    """

    def __init__(
        self, whole: Task, spec: Spec, fold: Fold, scorer: Scorer, budget: Budget, keeps_task: bool
    ) -> None:
        """With `keeps_task`, each call of `advance` starts where the last one ended."""
        self._whole = whole
        self.spec = spec
        self._fold = fold
        self.keeps_task = keeps_task
        self.scorer = scorer
        self._budget = budget
        self._task: CompiledTask | None = None
        self._start: WarmStart[Any] | None = None
        self._quick: QuickPath | None = None
        self._has_lost_quick_path = False
        # The fold on a triangle that stands for its rows, until that is first followed.
        self.compressed: Callable[[], CompiledTask | None] | None = None
        self._on_triangle: QuickPath | None = None
        self.scores: list[float] = []
        # How many of the scored fits were not proved optimal.
        self.n_unproved = 0
        # Why its later candidates have no score.
        self.failure: Exception | None = None

    def advance(
        self, index: int | None, strengths: list[float], on_scored: Callable[[], None]
    ) -> None:
        """Score these strengths of a regularizer, or with no `index` the spec as it is.

        After a failure, this and every later candidate scores NaN.
        """
        n_wanted = len(self.scores) + len(strengths)
        try:
            if strengths and self.failure is None and not self._budget.spent:
                self._fit(index, strengths, on_scored)
        except (DataError, InfeasibleError, UnboundedError) as error:
            self.failure = error
        if self.failure is not None:
            self.scores += [math.nan] * (n_wanted - len(self.scores))

    def _fit(
        self, index: int | None, strengths: list[float], on_scored: Callable[[], None]
    ) -> None:
        if index is not None:
            strengths = self._follow_triangle(index, strengths, on_scored)
        if not strengths:
            return
        try:
            task = self._task or self._compile(index, strengths[0])
        except SpecError as error:
            self.failure = error
            return
        if index is None:
            self._score(task, task.solve(self._budget))
            on_scored()
            return
        remaining = self._follow_quick_path(task, index, strengths, on_scored)
        if not remaining:
            return
        for point in points(task, index, remaining, self._budget, self._start):
            self._score(point.task, point.outcome)
            on_scored()
        self._start = None
        if self.keeps_task:
            self._task = point.task
            if math.isfinite(point.outcome.certificate.objective):
                self._start = point.outcome.start

    def _follow_triangle(
        self, index: int, strengths: list[float], on_scored: Callable[[], None]
    ) -> list[float]:
        """Score as many strengths as the compressed fold can, and return those that are left."""
        if self.compressed is not None and (task := self.compressed()) is not None:
            self._on_triangle = QuickPath.of(task, index, self._budget)
        self.compressed = None
        if self._on_triangle is None:
            return strengths
        remaining = self._follow(self._on_triangle, strengths, on_scored)
        if remaining:
            self._on_triangle = None
        return remaining

    def _follow_quick_path(
        self, task: CompiledTask, index: int, strengths: list[float], on_scored: Callable[[], None]
    ) -> list[float]:
        """Score as many strengths as a quick path can, and return those left to the solvers."""
        quick = self._quick
        if self._task is None and not self._has_lost_quick_path:
            quick = QuickPath.of(task, index, self._budget)
        if quick is None:
            return strengths
        remaining = self._follow(quick, strengths, on_scored)
        if remaining:
            self._start = quick.start()
            self._has_lost_quick_path = True
        self._task = task if self.keeps_task else None
        self._quick = quick if self.keeps_task and not remaining else None
        return remaining

    def _follow(
        self, quick: QuickPath, strengths: list[float], on_scored: Callable[[], None]
    ) -> list[float]:
        """Score strengths along a quick path, and return those that there is still time for."""
        n_done = 0
        for batch in quick.batches(strengths, is_returned=False):
            for score in self._scores_of(quick, batch):
                self.scores.append(score)
                on_scored()
            n_done += len(batch.W)
        return [] if self._budget.spent else strengths[n_done:]

    def _scores_of(self, quick: QuickPath, batch: ProvedPoints) -> list[float]:
        held_out = quick.held_out_scores(batch)
        if not quick.task.spec.loss.compares_rows:
            return self.scorer.of_many(quick.task, held_out)
        training = quick.training_scores(batch)
        return self.scorer.of_many(quick.task, held_out, quick.nuisances(training), training)

    def _compile(self, index: int | None, strength: float) -> CompiledTask:
        spec = self.spec if index is None else with_strength(self.spec, index, strength)
        if not len(self._fold.test):
            raise DataError("It holds out only classes that it does not train on.")
        training, test = (_fold_rows(self._whole.training, rows) for rows in self._fold)
        return recompiled(self._whole, spec, training, test)

    def _score(self, task: CompiledTask, outcome: SolveResult) -> None:
        """Add a fit's score, unless the end of the budget cut it short."""
        record = model_state_of(task, outcome, self._budget, 0.0)
        if record.result.status != "optimal":
            if self._budget.spent:
                return
            self.n_unproved += 1
        self.scores.append(self.scorer.score(task, record))
