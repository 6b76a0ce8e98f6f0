"""Cross-validation over the grid, and the refit at its choice.

The folds go down a path side by side, a few strengths at a time. So whenever the search stops, for
the time limit or because the curve has turned, all candidates so far have been scored alike.
"""

import math
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from convexlearn import clock, parallel
from convexlearn.checkpoints.checkpointer import Checkpointer
from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.solve_run import solve_conditions
from convexlearn.components.values import PYTHON_OBJECT
from convexlearn.errors import DataError, dotted
from convexlearn.families.compiling import recompiled
from convexlearn.functions.piecewise import as_quadratic
from convexlearn.memory import shortage
from convexlearn.model.result import Tuning
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import Spec
from convexlearn.spec.tuning import Tune, settled
from convexlearn.spec.yaml_text import Key
from convexlearn.tuning.curve import (
    choose,
    curve_of,
    has_failed,
    has_turned,
    is_falling,
    is_level,
    named,
)
from convexlearn.tuning.fold_fits import FoldFits, scorable
from convexlearn.tuning.folds import make_folds
from convexlearn.tuning.grid import Grid, Scored
from convexlearn.tuning.quick_path import has_quick_path
from convexlearn.tuning.scoring import Scorer

if TYPE_CHECKING:
    from convexlearn.distributed.tuning import DistributedFolds

# The share of a time limit that is not kept for the refit.
_SHARE = 0.75
# With fewer numbers than this in the data, fits are mostly Python, which threads only slow.
_LEAST_PARALLEL = 200_000
# Told how many fits are done, and of how many at most.
Counter = Callable[[int, int], None]


def tuned(
    task: CompiledTask,
    counter: Counter | None,
    keep_after: float,
    checkpointer: Checkpointer | None,
) -> CompiledTask:
    """Return the task at the values that cross-validation chooses."""
    spec = task.spec
    started = clock.now()
    limit = spec.solve.time_limit
    budget = Budget(limit and _SHARE * limit)
    with solve_conditions(None, budget, keep_after), ExitStack() as stack:
        search = _Search(task, spec.tune or Tune(), budget, counter, checkpointer)
        if spec.solve.on_dask:
            from convexlearn.distributed.cluster.connection import connected
            from convexlearn.distributed.tuning import DistributedFolds

            client = stack.enter_context(connected(spec.solve))
            search.spread = DistributedFolds(client, task, search.folds, budget)
            stack.callback(search.spread.close)
        search.run()
        values, tuning = search.conclude()
    seconds = clock.now() - started
    final = recompiled(task, settled(spec, values), task.training, task.test) if values else task
    warnings = list(dict.fromkeys([*task.warnings, *final.warnings, *search.warnings]))
    timings = task.timings | {"tune": seconds}
    return replace(final, warnings=warnings, timings=timings, tuning=tuning)


def _size(task: CompiledTask) -> float:
    """About how many numbers a fit works on."""
    if task.explicit is not None:
        return sum(block.operator.n_stored for block in task.explicit.problem.blocks)
    n = task.training.table.n_rows
    return n * n if task.kernel else getattr(task.samples["train"].inputs.matrix, "size", 30 * n)


class _Search:
    def __init__(
        self,
        task: CompiledTask,
        tune: Tune,
        budget: Budget,
        counter: Counter | None,
        checkpointer: Checkpointer | None,
    ) -> None:
        self.task = task
        self.tune = tune
        self.budget = budget
        self.split, folds = make_folds(task, tune)
        self.folds = [scorable(task, fold) for fold in folds]
        self.warnings = list[str]()
        if lost := sum(len(a.test) - len(b.test) for a, b in zip(folds, self.folds, strict=True)):
            self.warnings.append(
                f"Cross-validation does not score {lost:,} row(s), whose class is missing from "
                "their fold's training rows. Use fewer folds, or merge rare classes."
            )
        self.grid = Grid(task, tune, budget)
        self.judge = Scorer(task)
        self.settings = self.grid.settings()
        self.scored = list[Scored]()
        self.failures = list[tuple[int, Exception]]()
        self.unproved = 0
        self.is_cut = False
        self._counter = counter
        self._lock = threading.Lock()
        self._done = 0
        self._total = 0
        # A user's functions and an outside solver may not be safe on threads.
        is_ours = task.spec.solve.named_solver is None
        is_plain = PYTHON_OBJECT not in repr(task.spec.to_dict())
        is_worth_it = is_ours and is_plain
        # A quick path on a sum of squares leaves the rows alone, so it is mostly Python too.
        if has_quick_path(task) and as_quadratic(task.problem.loss) is not None:
            is_worth_it = _size(task) >= 50 * _LEAST_PARALLEL and is_worth_it
        self.jobs = tune.jobs or (None if is_worth_it and _size(task) >= _LEAST_PARALLEL else 1)
        for_outputs = task.bytes_for_outputs()
        if not tune.jobs and shortage(for_outputs * min(parallel.allowed(), len(folds))):
            self.jobs = 1
        # Between its fits a fold holds about a quarter of its peak.
        held = 16 * _size(task) + for_outputs / 4
        self.keeps = held * len(folds) <= task.spec.solve.memory * 1e9
        self.spread: DistributedFolds | None = None
        # No fingerprint tells whether a Python function is the one that gave the scores.
        self._checkpointer = checkpointer if is_plain else None
        if self._checkpointer is not None:
            self.judge.metric = self.judge.metric or self._checkpointer.saved.metric

    def run(self) -> None:
        for number, setting in enumerate(self.settings):
            if self.budget.spent:
                self.is_cut = True
                break
            strengths = self.grid.strengths(setting) if self.grid.path else [0.0]
            each = len(strengths) * len(self.folds)
            self._done, self._total = number * each, len(self.settings) * each
            if self.spread is not None and self._counter is not None:
                # The workers' first scores may be long in coming.
                self._counter(self._done, self._total)
            self._descend(number, setting, strengths)
        if self._checkpointer is not None and (self.is_cut or self._checkpointer.is_ours):
            self._checkpointer.offer(last=True)

    def _count(self, key: str, own: FoldFits, count: int = 1) -> None:
        with self._lock:
            self._done += count
            if self._counter is not None:
                self._counter(self._done, self._total)
        # A failure is not kept, but met again.
        if self._checkpointer is not None and own.failure is None:
            self._checkpointer.note_fold(key, own.scores.copy(), own.unproved, self.judge.metric)

    def _descend(self, number: int, setting: dict[Key, Any], strengths: list[float]) -> None:
        path = self.grid.path
        spec = self._spec_for_folds(setting)
        fits = [
            FoldFits(self.task, spec, fold, self.judge, self.budget.beside(), self.keeps)
            for fold in self.folds
        ]
        # Saved scores are of use only on the same grid.
        grid = f"{strengths[0]:.3g}-{strengths[-1]:.3g}"
        keys = [f"{number}/{k}/{grid}" for k in range(len(fits))]
        dones = [partial(self._count, key, own) for key, own in zip(keys, fits, strict=True)]
        saved = self._checkpointer.saved.folds if self._checkpointer else {}
        for key, own in zip(keys, fits, strict=True):
            scores, own.unproved = saved.get(key, ([], 0))
            own.scores = scores.copy()
            self._done = self._done + len(scores)
        may_stop = self.grid.stops_early or self.budget.time_limit is not None
        step = 5 if self.keeps and may_stop else 25 if self.keeps or may_stop else len(strengths)
        scored = list[Scored]()
        index = int(path[1]) if path else None
        first = 0
        most = 2 * len(strengths)
        while first < len(strengths):
            end = min(first + step, len(strengths))
            some = [strengths[len(own.scores) : end] for own in fits]
            if self.spread is not None:
                self.spread.advance(number, fits, index, some, dones)
            else:
                with parallel.team(self.jobs != 1, self.jobs):
                    parallel.each(FoldFits.advance, fits, [index] * len(fits), some, dones)
            rows = zip(strengths[:end], *(own.scores for own in fits), strict=False)
            scored = [Scored(setting | ({path: s} if path else {}), row) for s, *row in rows]
            self.is_cut |= len(scored) < end
            if self.is_cut or self._has_turned(scored):
                break
            first = end
            if first == len(strengths) < most:
                further = self._beyond_the_grid(scored)
                strengths = strengths + further
                self._total += len(further) * len(fits)
        self.scored += scored
        self.unproved += sum(own.unproved for own in fits)
        self.failures += [(k, own.failure) for k, own in enumerate(fits, 1) if own.failure]

    def _has_turned(self, scored: list[Scored]) -> bool:
        path = self.grid.path
        metric = self.judge.metric or "loss"
        if not self.grid.stops_early or path is None:
            return False
        if scored[-1].values[path] > self.grid.may_stop_at and not has_failed(scored):
            return False
        return has_turned(scored, metric, path, self.grid.spread)

    def _beyond_the_grid(self, scored: list[Scored]) -> list[float]:
        """Return further strengths to try, if the last one has not shown that none is better."""
        path = self.grid.path
        metric = self.judge.metric or "loss"
        if not self.grid.stops_early or path is None or scored[-1].values[path] < 1e-90:
            return []
        if is_falling(scored, metric):
            step = 2.0
        elif is_level(scored):
            step = 10.0
        else:
            return []
        return [scored[-1].values[path] / step**j for j in range(1, 6)]

    def _spec_for_folds(self, setting: dict[Key, Any]) -> Spec:
        """Folds that work side by side share the memory for kernel values."""
        spec = settled(self.task.spec, setting)
        if self.task.kernel is None or self.keeps or self.jobs == 1 or self.spread:
            return spec
        memory = spec.solve.memory / min(self.jobs or parallel.allowed(), len(self.folds))
        return spec.model_copy(update={"solve": spec.solve.model_copy(update={"memory": memory})})

    def conclude(self) -> tuple[dict[Key, Any], Tuning | None]:
        path = self.grid.strength
        metric = self.judge.metric or "loss"
        found = choose(self.scored, metric, self.tune.rule, path) if self.scored else None
        if found is None and not self.is_cut:
            raise self._no_choice(metric)
        if found is None:
            self.scored = [Scored(self.settings[0], [math.nan] * len(self.folds))]
            found = (0, 0)
        self._warn(metric)
        (best, place) = found
        curve = curve_of(self.scored)
        values = self.scored[place].values
        figures = self.split, len(self.folds), metric, self.tune.rule, named(values), place, best
        notes = self._notes(values) + (self.spread.notes() if self.spread else [])
        return values, Tuning(*figures, curve, not self.is_cut, notes)

    def _no_choice(self, metric: str) -> Exception:
        if not self.failures:
            return DataError(
                f"No fold's held-out rows define the metric {metric!r}. Use fewer folds, or "
                "another `tune.metric`."
            )
        number, error = self.failures[0]
        return type(error)(f"No candidate could be cross-validated. In fold {number}: {error}")

    def _warn(self, metric: str) -> None:
        if self.is_cut:
            stop = "Interrupted" if self.budget.interrupted else "Stopped at the time limit"
            count = sum(each.mean is not None for each in curve_of(self.scored))
            how = f"the best of {count:,} candidate(s)" if count else "the first values, untried"
            self.warnings.append(f"{stop}: cross-validation is unfinished, and takes {how}.")
        elif self.failures:
            number, error = self.failures[0]
            self.warnings.append(
                f"{len(self.failures):,} fit(s) in cross-validation failed, and are left out. In "
                f"fold {number}: {error}"
            )
        elif blank := sum(None in each.scores for each in curve_of(self.scored)):
            self.warnings.append(
                f"For {blank:,} candidate(s), some fold's held-out rows do not define {metric!r}. "
                "A fold that scores no candidate is left out."
            )
        if metric == "r2" and min(len(fold.test) for fold in self.folds) < 10:
            self.warnings.append("On folds of under ten rows, r2 is mostly noise. Use `mse`.")
        if self.unproved:
            self.warnings.append(
                f"{self.unproved:,} fit(s) in cross-validation were scored without being proved "
                "optimal. Try standardised columns, or a looser tolerance."
            )

    def _notes(self, values: dict[Key, Any]) -> list[str]:
        notes = []
        for key, value in values.items():
            alike = [
                each.values[key]
                for each in self.scored
                if key != self.grid.path or each.values | {key: value} == values
            ]
            is_limit = value == 0 or (key[-1], value) == ("l1_ratio", 1)
            if (
                isinstance(value, float)
                and not is_limit
                and len(set(alike)) > 2
                and None not in alike
            ):
                ends = {min(alike): "lowest", max(alike): "highest"}
                notes += [f"{dotted(key)} is the {ends[value]} tried."] if value in ends else []
        return notes
