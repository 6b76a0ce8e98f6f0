"""The candidates: settings of the parameters, each with a path of one regularizer's strengths."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from convexlearn.arrays import total
from convexlearn.components.choices import AUTO, Choice
from convexlearn.errors import dotted
from convexlearn.fit.compiling import recompiled
from convexlearn.fit.paths.path import default_ratio
from convexlearn.fit.task import Task
from convexlearn.fit.thresholds.largest_strength import largest_strength
from convexlearn.problem.terms import Problem
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import error_in
from convexlearn.spec.tuning import Tune, choices_of, settled
from convexlearn.spec.yaml_text import Key

MOST_SETTINGS = 10_000
# For an `auto` strength other than the first.
_COARSE = 7


class Grid:
    def __init__(self, task: Task, tune: Tune, budget: Budget) -> None:
        self._task, self._tune, self._budget = task, tune, budget
        self.choices = choices = choices_of(task.spec)
        paths = [key for key, choice in choices.items() if _is_path(key, choice)]
        # The strength that warm starts run along.
        self.path: Key | None = max(paths, key=lambda key: choices[key] == AUTO, default=None)
        # The one that the rule `one_se` raises, also where a zero keeps it from being a path.
        self.strength = self.path or next(filter(_is_strength, choices), None)
        self._others = [key for key in choices if key != self.path]
        sizes = [_COARSE if choices[key] == AUTO else len(choices[key]) for key in self._others]
        if (count := math.prod(sizes)) > MOST_SETTINGS:
            message = f"There are {count:,} combinations to try, and at most {MOST_SETTINGS:,} are."
            raise error_in(task.spec, f"{message} List fewer values.", *self._others[-1])
        # How many times further than usual the latest path has to go, for its columns' scales.
        self.spread = 1.0
        self._firsts = {key: 1.0 if each == AUTO else each[0] for key, each in choices.items()}

    @property
    def stops_early(self) -> bool:
        """A grid that the spec does not spell out is left once weaker strengths cannot help."""
        is_open = self._tune.count is None and self._tune.ratio is None
        return is_open and self.path is not None and self.choices[self.path] == AUTO

    def settings(self) -> list[dict[Key, Any]]:
        """Each has a value for every parameter; for the path's, a stand-in."""
        lists = [self._values(key, self._firsts, _COARSE) for key in self._others]
        each = (
            dict(zip(self._others, values, strict=True)) for values in itertools.product(*lists)
        )
        return [self._firsts | setting for setting in each]

    def strengths(self, setting: dict[Key, Any]) -> list[float]:
        assert self.path is not None
        return sorted(self._values(self.path, setting, self._tune.count), reverse=True)

    def _values(self, key: Key, setting: dict[Key, Any], count: int | None) -> list[Any]:
        if isinstance(choice := self.choices[key], list):
            return choice
        if not _is_path(key, choice):
            message = (
                f"`auto` is for a regularizer of the objective. List values for {dotted(key)}."
            )
            raise error_in(self._task.spec, message, *key)
        task = self._task
        if setting != self._firsts:
            task = recompiled(task, settled(task.spec, setting), task.training)
        largest = largest_strength(task, int(key[1]), self._budget)
        is_cheap = isinstance(task.posed, Problem) and task.posed.loss.has_gradient
        count = count or (50 if is_cheap and largest.vanishes else 25)
        ratio = default_ratio(task, largest)
        # With many rows for each column, the best strength is often below where a path would end.
        if isinstance(task.posed, Problem) and task.posed.n_rows >= 100 * task.posed.width:
            ratio = min(ratio, 1e-6)
        spread = _spread(task, int(key[1])) ** (1 if largest.vanishes else 2)
        if key == self.path:
            self.spread = spread
            if self._tune.count is None:
                count = min(round(count * math.log(ratio / spread) / math.log(ratio)), 2 * count)
        least = largest.strength * (self._tune.ratio or ratio / spread)
        return np.geomspace(largest.strength, max(least, 1e-100), count).tolist()


def _is_strength(key: Key) -> bool:
    return len(key) == 3 and key[::2] == ("regularizer", "strength")


def _is_path(key: Key, choice: Choice) -> bool:
    return _is_strength(key) and (choice == AUTO or 0 not in choice)


def _spread(task: Task, index: int) -> float:
    """By how much more than tenfold the penalised columns' scales differ, as the penalty sees them.
    A small column comes into play only at a strength that much weaker."""
    if not isinstance(problem := task.posed, Problem):
        return 1.0
    own = [t for t in problem.penalties if t.origin == dotted(("regularizer", index))]
    lengths = np.sqrt(total(block.operator.column_norms**2 for block in problem.blocks))
    charges = sum((term.operator.column_norms for term in own), np.zeros(problem.width))
    seen = (lengths > 0) & (charges > 0)
    scales = lengths[seen] / charges[seen]
    return float(np.clip(scales.max() / scales.min() / 10, 1.0, 1e20)) if seen.any() else 1.0


class Scored(NamedTuple):
    """A candidate, and its metric on each fold: NaN where it has none."""

    values: dict[Key, Any]
    scores: list[float]
