"""Cross-validation over the grid, and the refit at its choice.

The folds go down a path side by side, a few strengths at a time. So whenever the search stops, for
the time limit or because the curve has turned, all candidates so far have been scored alike.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from convexlearn import blas_threads, clock, parallel
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.solve_run import solve_conditions
from convexlearn.components.base import estimated_in
from convexlearn.components.values import PYTHON_OBJECT
from convexlearn.errors import DataError, SpecError, dotted
from convexlearn.families.compiling import recompiled
from convexlearn.memory import shortage
from convexlearn.model.result import Tuning
from convexlearn.progress import FitCounter
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import Spec
from convexlearn.spec.tuning import Tune, settled
from convexlearn.spec.yaml_text import Key
from convexlearn.tuning.curve import (
    by_dotted_key,
    choose,
    curve_of,
    has_failed,
    has_turned,
    is_falling,
    is_level,
)
from convexlearn.tuning.fold_fits import FoldFits, without_unseen_classes
from convexlearn.tuning.folds import Fold, make_folds
from convexlearn.tuning.grid import ScoredCandidate, SearchGrid
from convexlearn.tuning.quick_path import quick_penalties
from convexlearn.tuning.scoring import Scorer
from convexlearn.tuning.shared_squares import SharedSquares, can_share_squares

if TYPE_CHECKING:
    from convexlearn.checkpoints.checkpointer import Checkpointer

# The fraction of a time limit that is not kept for the refit.
_TIME_FRACTION = 0.75
# With fewer numbers than this in the data, fits are mostly Python, which threads only slow.
_LEAST_PARALLEL = 200_000
# With fewer than this, a quick path is over before anybody could want part of it.
_LEAST_BATCHED = 50_000


class RemoteFolds(Protocol):
    """Fits the folds somewhere else than in this process, such as on a cluster."""

    def advance(
        self,
        setting: int,
        fits: list[FoldFits],
        index: int | None,
        strengths: list[list[float]],
        on_scored: Sequence[Callable[[int], None]],
        /,
    ) -> None:
        """Do what `FoldFits.advance` does, for each fold at its own strengths.

        `setting` numbers the setting of the other parameters. Each fold's `on_scored` is told how
        many scores it has gained.
        """

    def notes(self) -> list[str]:
        """Return what the result should say about where the folds ran."""


OpenRemoteFolds: TypeAlias = Callable[
    [CompiledTask, list[Fold], Budget], AbstractContextManager[RemoteFolds]
]


def tuned(
    task: CompiledTask,
    counter: FitCounter | None,
    keep_after: float,
    checkpointer: Checkpointer | None,
    open_remote: OpenRemoteFolds | None = None,
) -> CompiledTask:
    """Return the task at the values that cross-validation chooses, and at any estimate of θ.

    The folds are fitted by what `open_remote` yields, or else in this process.
    """
    started = clock.now()
    limit = task.spec.solve.time_limit
    budget = Budget(limit and _TIME_FRACTION * limit)
    is_estimated = bool(estimated_in(task.spec))
    # A checkpoint does not say at which θ its folds were scored.
    keeper = None if is_estimated else checkpointer

    def choose(open_task: CompiledTask) -> CompiledTask:
        return _cross_validated(open_task, budget, counter, keeper, open_remote)

    with solve_conditions(None, budget, keep_after):
        if is_estimated:
            from convexlearn.tuning.alternation import with_theta_estimated

            final = with_theta_estimated(task, choose, budget)
        else:
            final = choose(task)
    return replace(final, timings=task.timings | {"tune": clock.now() - started})


def _cross_validated(
    task: CompiledTask,
    budget: Budget,
    counter: FitCounter | None,
    checkpointer: Checkpointer | None,
    open_remote: OpenRemoteFolds | None,
) -> CompiledTask:
    """Return the task at the best of its candidates, with the account of the search."""
    spec = task.spec
    search = _GridSearch(task, spec.tune or Tune(), budget, counter, checkpointer)
    with open_remote(task, search.folds, budget) if open_remote else nullcontext() as remote:
        search.run(remote)
        values, tuning = search.conclude()
    final = recompiled(task, settled(spec, values), task.training, task.test) if values else task
    warnings = list(dict.fromkeys([*task.warnings, *final.warnings, *search.warnings]))
    return replace(final, warnings=warnings, tuning=tuning)


def _data_size(task: CompiledTask) -> float:
    """Return about how many numbers a fit works on."""
    if task.explicit is not None:
        return sum(block.operator.n_stored for block in task.explicit.problem.blocks)
    n = task.training.table.n_rows
    return n * n if task.kernel else getattr(task.samples["train"].inputs.matrix, "size", 30 * n)


def _default_jobs(task: CompiledTask, n_folds: int, has_user_code: bool) -> int | None:
    """Return 1 if the folds should take turns, or None for as many threads as are allowed."""
    # A user's functions and an outside solver may not be safe on threads.
    if has_user_code or task.spec.solve.named_solver is not None:
        return 1
    if _data_size(task) < _LEAST_PARALLEL:
        return 1
    return 1 if shortage(task.bytes_for_outputs() * min(blas_threads.allowed(), n_folds)) else None


def _can_keep_tasks(task: CompiledTask, n_folds: int) -> bool:
    """Return whether all the folds can stay compiled between their fits."""
    # Between its fits a fold holds about a quarter of its peak.
    bytes_per_fold = 16 * _data_size(task) + task.bytes_for_outputs() / 4
    return bytes_per_fold * n_folds <= task.spec.solve.memory * 1e9


class _GridSearch:
    """One run of cross-validation: its folds, its grid, and the scores so far."""

    def __init__(
        self,
        task: CompiledTask,
        tune: Tune,
        budget: Budget,
        counter: FitCounter | None,
        checkpointer: Checkpointer | None,
    ) -> None:
        self.task = task
        self.tune = tune
        self.budget = budget
        self.warnings: list[str] = []
        self.split, folds = make_folds(task, tune)
        self.folds = [without_unseen_classes(task, fold) for fold in folds]
        n_held_out = sum(len(fold.test) for fold in folds)
        if n_unscored := n_held_out - sum(len(fold.test) for fold in self.folds):
            self.warnings.append(
                f"Cross-validation does not score {n_unscored:,} row(s), whose class is missing "
                "from their fold's training rows. Use fewer folds, or merge rare classes."
            )
        self.grid = SearchGrid(task, tune, budget)
        self.scorer = Scorer(task)
        self.settings = self.grid.settings()

        self.scored: list[ScoredCandidate] = []
        # Each with the number of its fold, counted from one.
        self.failures: list[tuple[int, Exception]] = []
        self.n_unproved = 0
        # Whether the time limit or Ctrl-C ended the search.
        self.is_cut_short = False

        self._counter = counter
        self._counter_lock = threading.Lock()
        self._n_done = 0
        self._n_total = 0

        has_user_code = PYTHON_OBJECT in repr(task.spec.to_dict())
        self._jobs = tune.jobs or _default_jobs(task, len(folds), has_user_code)
        self._keeps_tasks = _can_keep_tasks(task, len(folds))
        self._remote: RemoteFolds | None = None
        # No fingerprint tells whether a Python function is the one that gave the scores.
        self._checkpointer = None if has_user_code else checkpointer
        if self._checkpointer is not None:
            self.scorer.metric = self.scorer.metric or self._checkpointer.saved.metric

    @property
    def _metric(self) -> str:
        return self.scorer.metric or "loss"

    def run(self, remote: RemoteFolds | None) -> None:
        """Score the candidates of each setting in turn, until the budget is spent."""
        self._remote = remote
        for number, setting in enumerate(self.settings):
            if self.budget.spent:
                self.is_cut_short = True
                break
            strengths = self.grid.strengths(setting) if self.grid.path_key else [0.0]
            fits_per_setting = len(strengths) * len(self.folds)
            self._n_done = number * fits_per_setting
            self._n_total = len(self.settings) * fits_per_setting
            if self._counter is not None:
                # The first scores may be long in coming.
                self._counter(self._n_done, self._n_total)
            self._score_path(number, setting, strengths)
        if self._checkpointer is not None and (self.is_cut_short or self._checkpointer.is_ours):
            self._checkpointer.offer(last=True)

    def _score_path(self, number: int, setting: dict[Key, Any], strengths: list[float]) -> None:
        """Score one setting at these descending strengths, or at as many as turn out to matter."""
        fits, on_scored = self._start_folds(number, setting, strengths)
        batch_size = self._batch_size(len(strengths))
        most_strengths = 2 * len(strengths)
        scored: list[ScoredCandidate] = []
        end = 0
        while end < len(strengths):
            end = min(end + batch_size, len(strengths))
            self._advance(number, fits, strengths[:end], on_scored)
            scored = self._candidates(setting, strengths[:end], fits)
            if len(scored) < end:
                self.is_cut_short = True
            if self.is_cut_short or self._has_turned(scored):
                break
            if end == len(strengths) and end < most_strengths:
                further = self._beyond_the_grid(scored)
                strengths = strengths + further
                self._n_total += len(further) * len(fits)
        self.scored += scored
        self.n_unproved += sum(fold.n_unproved for fold in fits)
        self.failures += [(k, fold.failure) for k, fold in enumerate(fits, 1) if fold.failure]

    def _start_folds(
        self, number: int, setting: dict[Key, Any], strengths: list[float]
    ) -> tuple[list[FoldFits], list[Callable[..., None]]]:
        """Return each fold's fits, with any scores from a checkpoint, and what it reports to."""
        spec = self._spec_for_folds(setting)
        saved = self._checkpointer.saved.folds if self._checkpointer else {}
        shared = self._shared_squares(spec)
        fits = []
        on_scored: list[Callable[..., None]] = []
        for k, rows in enumerate(self.folds):
            budget = self.budget.beside()
            fold = FoldFits(self.task, spec, rows, self.scorer, budget, self._keeps_tasks)
            if shared is not None:
                fold.compressed = partial(shared.task_of, k)
            # Saved scores are of use only on the same grid.
            key = f"{number}/{k}/{strengths[0]:.3g}-{strengths[-1]:.3g}"
            scores, fold.n_unproved = saved.get(key, ([], 0))
            fold.scores = scores.copy()
            self._n_done += len(scores)
            fits.append(fold)
            on_scored.append(partial(self._note_scores, key, fold))
        return fits, on_scored

    def _shared_squares(self, spec: Spec) -> SharedSquares | None:
        """Return what the folds of a path can share at one setting, if they can share anything."""
        task = self.task
        key = self.grid.path_key
        if key is None or self._remote is not None or not can_share_squares(task, self.folds):
            return None
        if len(self.settings) > 1:
            try:
                task = recompiled(task, spec, task.training)
            except (DataError, SpecError):
                # Each fold meets the error again, and is passed over.
                return None
        if not can_share_squares(task, self.folds) or quick_penalties(task, int(key[1])) is None:
            return None
        assert task.explicit is not None
        return SharedSquares(task.explicit, self.folds)

    def _spec_for_folds(self, setting: dict[Key, Any]) -> Spec:
        """Return the spec at a setting. Folds on threads share the memory for kernel values."""
        spec = settled(self.task.spec, setting)
        if self.task.kernel is None or self._keeps_tasks or self._jobs == 1 or self._remote:
            return spec
        memory = spec.solve.memory / min(self._jobs or blas_threads.allowed(), len(self.folds))
        return spec.model_copy(update={"solve": spec.solve.model_copy(update={"memory": memory})})

    def _batch_size(self, n_strengths: int) -> int:
        """Return how many strengths each fold fits before the folds are compared.

        Small batches let the search stop sooner, but a fold that keeps no task compiles for each.
        """
        may_stop = self.grid.stops_early or self.budget.time_limit is not None
        if self._keeps_tasks and may_stop:
            return 5
        if not may_stop and _data_size(self.task) < _LEAST_BATCHED and self._is_quick():
            return n_strengths
        return 25 if self._keeps_tasks or may_stop else n_strengths

    def _is_quick(self) -> bool:
        key = self.grid.path_key
        return key is not None and quick_penalties(self.task, int(key[1])) is not None

    def _advance(
        self,
        number: int,
        fits: list[FoldFits],
        strengths: list[float],
        on_scored: list[Callable[..., None]],
    ) -> None:
        """Have each fold score those of the strengths that it has not scored yet."""
        index = int(self.grid.path_key[1]) if self.grid.path_key else None
        pending = [strengths[len(fold.scores) :] for fold in fits]
        if self._remote is not None:
            self._remote.advance(number, fits, index, pending, on_scored)
            return
        with parallel.team(self._jobs != 1, self._jobs):
            parallel.each(FoldFits.advance, fits, [index] * len(fits), pending, on_scored)

    def _note_scores(self, key: str, fold: FoldFits, count: int = 1) -> None:
        """Tell the counter and the checkpointer that a fold has gained this many scores."""
        with self._counter_lock:
            self._n_done += count
            if self._counter is not None:
                self._counter(self._n_done, self._n_total)
        # A failure is not kept, but met again.
        if self._checkpointer is not None and fold.failure is None:
            self._checkpointer.note_fold(
                key, fold.scores.copy(), fold.n_unproved, self.scorer.metric
            )

    def _candidates(
        self, setting: dict[Key, Any], strengths: list[float], fits: list[FoldFits]
    ) -> list[ScoredCandidate]:
        """Return the candidates at those of the strengths that every fold has scored."""
        key = self.grid.path_key
        rows = zip(strengths, *(fold.scores for fold in fits), strict=False)
        return [
            ScoredCandidate(setting | ({key: strength} if key else {}), scores)
            for strength, *scores in rows
        ]

    def _has_turned(self, scored: list[ScoredCandidate]) -> bool:
        """Return whether the path may be left, because weaker strengths will not do better."""
        key = self.grid.path_key
        if not self.grid.stops_early or key is None:
            return False
        if scored[-1].values[key] > self.grid.may_stop_at and not has_failed(scored):
            return False
        return has_turned(scored, self._metric, key, self.grid.scale_spread)

    def _beyond_the_grid(self, scored: list[ScoredCandidate]) -> list[float]:
        """Return further strengths to try, if the last one has not shown that none is better."""
        key = self.grid.path_key
        if not self.grid.stops_early or key is None or scored[-1].values[key] < 1e-90:
            return []
        if is_falling(scored, self._metric):
            step = 2.0
        elif is_level(scored):
            step = 10.0
        else:
            return []
        return [scored[-1].values[key] / step**j for j in range(1, 6)]

    def conclude(self) -> tuple[dict[Key, Any], Tuning]:
        """Return the chosen values, and the account of the search that the result keeps."""
        positions = None
        if self.scored:
            positions = choose(self.scored, self._metric, self.tune.rule, self.grid.strength_key)
        if positions is None:
            if not self.is_cut_short:
                raise self._no_choice_error()
            self.scored = [ScoredCandidate(self.settings[0], [math.nan] * len(self.folds))]
            positions = (0, 0)
        self._add_warnings()
        best, chosen = positions
        values = self.scored[chosen].values
        notes = self._notes_on_range_ends(values)
        if self._remote is not None:
            notes += self._remote.notes()
        return values, Tuning(
            self.split,
            len(self.folds),
            self._metric,
            self.tune.rule,
            by_dotted_key(values),
            chosen,
            best,
            curve_of(self.scored),
            not self.is_cut_short,
            notes,
        )

    def _no_choice_error(self) -> Exception:
        if not self.failures:
            return DataError(
                f"No fold's held-out rows define the metric {self._metric!r}. Use fewer folds, or "
                "another `tune.metric`."
            )
        number, error = self.failures[0]
        return type(error)(f"No candidate could be cross-validated. In fold {number}: {error}")

    def _add_warnings(self) -> None:
        metric = self._metric
        if self.is_cut_short:
            stop = "Interrupted" if self.budget.interrupted else "Stopped at the time limit"
            count = sum(each.mean is not None for each in curve_of(self.scored))
            choice = f"the best of {count:,} candidate(s)" if count else "the first values, untried"
            self.warnings.append(f"{stop}: cross-validation is unfinished, and takes {choice}.")
        elif self.failures:
            number, error = self.failures[0]
            self.warnings.append(
                f"{len(self.failures):,} fit(s) in cross-validation failed, and are left out. In "
                f"fold {number}: {error}"
            )
        elif n_undefined := sum(None in each.scores for each in curve_of(self.scored)):
            self.warnings.append(
                f"For {n_undefined:,} candidate(s), some fold's held-out rows do not define "
                f"{metric!r}. A fold that scores no candidate is left out."
            )
        if metric == "r2" and min(len(fold.test) for fold in self.folds) < 10:
            self.warnings.append("On folds of under ten rows, r2 is mostly noise. Use `mse`.")
        if self.n_unproved:
            self.warnings.append(
                f"{self.n_unproved:,} fit(s) in cross-validation were scored without being proved "
                "optimal. Try standardised columns, or a looser tolerance."
            )

    def _notes_on_range_ends(self, values: dict[Key, Any]) -> list[str]:
        """Return a note for each chosen number that is the lowest or the highest tried."""
        notes = []
        for key, value in values.items():
            is_natural_limit = value == 0 or (key[-1], value) == ("l1_ratio", 1)
            if not isinstance(value, float) or is_natural_limit:
                continue
            # Each setting has a path of its own, so only the chosen setting's strengths count.
            tried = [
                each.values[key]
                for each in self.scored
                if key != self.grid.path_key or each.values | {key: value} == values
            ]
            if len(set(tried)) <= 2 or None in tried:
                continue
            ends = {min(tried): "lowest", max(tried): "highest"}
            if value in ends:
                notes.append(f"{dotted(key)} is the {ends[value]} tried.")
        return notes
