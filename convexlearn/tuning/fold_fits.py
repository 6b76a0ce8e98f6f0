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
from convexlearn.compiler.solve_run import record_of
from convexlearn.compiler.strengths import with_strength
from convexlearn.compiler.task import Task
from convexlearn.errors import DataError, InfeasibleError, SpecError, UnboundedError
from convexlearn.families.compiling import recompiled
from convexlearn.solvers.budget import Budget
from convexlearn.solvers.search import WarmStart
from convexlearn.spec.spec import Spec
from convexlearn.tuning.folds import Fold
from convexlearn.tuning.path import points
from convexlearn.tuning.quick_path import QuickPath, has_quick_path
from convexlearn.tuning.scoring import Scorer

# This many strengths share one product with the held-out rows.
_AT_ONCE = 25


def scorable(task: CompiledTask, fold: Fold) -> Fold:
    """Without the held-out rows of a class that the fold does not train on, which no candidate
    could get right."""
    if task.schema.kind != "classes" or task.spec.structure is not None:
        return fold
    codes = task.training.targets[0].levels().codes
    return fold._replace(test=fold.test[np.isin(codes[fold.test], codes[fold.train])])


def _apart(examples: Dataset, rows: Indices) -> Dataset:
    """What is odd about one fold, such as a level that it lacks, is no news about the data."""
    part = replace(examples.take(rows), is_fold=True)
    for table in (part.table, *(target.table for target in part.targets)):
        table.warnings = []
    return part


class FoldFits:
    """Features are fitted anew, on the fold's training rows alone."""

    def __init__(
        self, whole: Task, spec: Spec, fold: Fold, judge: Scorer, budget: Budget, keeps: bool
    ) -> None:
        """If it `keeps` its task between calls, each call starts where the last one ended."""
        self._whole = whole
        self.spec = spec
        self._fold = fold
        self.keeps = keeps
        self.judge = judge
        self._budget = budget
        self._task: CompiledTask | None = None
        self._start: WarmStart[Any] | None = None
        self._quick: QuickPath | None = None
        self._is_lost = False
        self.scores: list[float] = []
        self.unproved = 0
        # Why its later candidates have no score.
        self.failure: Exception | None = None

    def advance(self, index: int | None, strengths: list[float], done: Callable[[], None]) -> None:
        """Score these strengths of a regularizer, or with no `index` the spec as it is."""
        wanted = len(self.scores) + len(strengths)
        try:
            if strengths and self.failure is None and not self._budget.spent:
                self._fit(index, strengths, done)
        except (DataError, InfeasibleError, UnboundedError) as error:
            self.failure = error
        if self.failure is not None:
            self.scores += [math.nan] * (wanted - len(self.scores))

    def _fit(self, index: int | None, strengths: list[float], done: Callable[[], None]) -> None:
        try:
            task = self._task or self._compiled(index, strengths[0])
            budget = self._budget
        except SpecError as error:
            self.failure = error
            return None
        if index is None:
            self._score(task, task.solve(budget))
            return done()
        if not (strengths := self._quickly(task, index, strengths, done)):
            return
        for restated, outcome, _ in points(task, index, strengths, budget, self._start):
            self._score(restated, outcome)
            done()
        if self.keeps:
            is_finite = math.isfinite(outcome.certificate.objective)
            self._task = restated
            self._start = outcome.start if is_finite else None

    def _quickly(
        self, task: CompiledTask, index: int, strengths: list[float], done: Callable[[], None]
    ) -> list[float]:
        """Returns the strengths that are left to the usual routes."""
        if self._task is None and not self._is_lost and has_quick_path(task):
            self._quick = QuickPath(task, index, self._budget)
        quick = self._quick
        left = strengths.copy()
        while quick is not None and left and not self._budget.spent:
            found = quick.scores(some := left[:_AT_ONCE])
            for scores in found:
                self.scores.append(self.judge.of_scores(task, scores))
                done()
            del left[: len(found)]
            if len(found) < len(some):
                quick = None
                self._is_lost = True
        self._task, self._quick = (task, quick) if self.keeps else (None, None)
        return [] if self._budget.spent else left

    def _compiled(self, index: int | None, strength: float) -> CompiledTask:
        spec = self.spec if index is None else with_strength(self.spec, index, strength)
        if not len(self._fold.test):
            raise DataError("It holds out only classes that it does not train on.")
        training, test = (_apart(self._whole.training, rows) for rows in self._fold)
        return recompiled(self._whole, spec, training, test)

    def _score(self, task: CompiledTask, outcome: SolveResult) -> None:
        record = record_of(task, outcome, self._budget, 0.0)
        if record.result.status == "optimal" or not self._budget.spent:
            self.unproved += record.result.status != "optimal"
            self.scores.append(self.judge.score(task, record))
