"""The candidates: settings of the parameters, each with a path of one regularizer's strengths."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from convexlearn.compiler.family import CompiledTask
from convexlearn.compiler.strengths import USUAL_SPREAD
from convexlearn.components.choices import AUTO, Choice
from convexlearn.errors import dotted
from convexlearn.families.compiling import recompiled
from convexlearn.penalties.entrywise import ElasticNet
from convexlearn.solvers.budget import Budget
from convexlearn.spec.spec import error_in
from convexlearn.spec.tuning import Tune, choices_of, settled
from convexlearn.spec.yaml_text import Key
from convexlearn.tuning.path import lambda_max, usual_ratio

MOST_SETTINGS = 10_000
# For an `auto` strength other than the first.
_COARSE = 7
_LEAST_PER_DECADE = 3
# A column is well in play this far below its own largest useful strength.
_ENTRY_OF_NORM = 1e2
_ENTRY_OF_SQUARE = 1e6


class Grid:
    def __init__(self, task: CompiledTask, tune: Tune, budget: Budget) -> None:
        self._task = task
        self._tune = tune
        self._budget = budget
        self.choices = choices = choices_of(task.spec)
        choices |= _ratios_for_units(task)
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
        # The strength by which the smallest of those columns has come into play.
        self.may_stop_at = math.inf
        self._firsts = {key: 1.0 if each == AUTO else each[0] for key, each in choices.items()}

    @property
    def stops_early(self) -> bool:
        """A grid that the spec does not spell out is left once weaker strengths cannot help."""
        is_open = self._tune.count is None and self._tune.ratio is None
        return is_open and self.path is not None and self.choices[self.path] == AUTO

    def settings(self) -> list[dict[Key, Any]]:
        """Each has a value for every parameter; for the path's, a stand-in."""
        lists = [self._values(key, self._alone(key), _COARSE) for key in self._others]
        each = (
            dict(zip(self._others, values, strict=True)) for values in itertools.product(*lists)
        )
        return [self._firsts | setting for setting in each]

    def _alone(self, key: Key) -> dict[Key, Any]:
        """Return the first values, with every other `auto` strength at zero.

        Any other stand-in would be strong or weak according to the units of the data.
        """
        others = (
            other for other, choice in self.choices.items() if choice == AUTO and other != key
        )
        return self._firsts | dict.fromkeys(others, 0.0)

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
        largest = lambda_max(task, int(key[1]), self._budget)
        is_cheap = task.explicit is not None and task.explicit.problem.loss.has_gradient
        count = count or (50 if is_cheap and largest.vanishes else 25)
        ratio = usual_ratio(task, largest)
        # With many rows for each column, the best strength is often below where a path would end.
        if task.rows_per_coefficient >= 100:
            ratio = min(ratio, 1e-6)
        spread = task.scales(int(key[1]), largest.vanishes).spread
        if key == self.path:
            self.spread = spread
            self.may_stop_at = largest.strength
            if spread > 1:
                self.may_stop_at /= spread * (
                    _ENTRY_OF_NORM if largest.vanishes else _ENTRY_OF_SQUARE
                )
            if self._tune.count is None:
                decades = math.log10(spread / ratio)
                most = max(2 * count, round(_LEAST_PER_DECADE * decades))
                count = min(round(count * decades / -math.log10(ratio)), most)
        least = largest.strength * (self._tune.ratio or ratio / spread)
        return np.geomspace(largest.strength, max(least, 1e-100), count).tolist()


def _is_strength(key: Key) -> bool:
    return len(key) == 3 and key[::2] == ("regularizer", "strength")


def _is_path(key: Key, choice: Choice) -> bool:
    return _is_strength(key) and (choice == AUTO or 0 not in choice)


def _ratios_for_units(task: CompiledTask) -> dict[Key, Choice]:
    """Return the values of `l1_ratio` to try, for each elastic net that leaves it to the search.

    A norm and a square weigh alike at the default only for coefficients near one. In other units
    the ratio at which they do is tried as well.
    """
    found: dict[Key, Choice] = {}
    for index, regularizer in enumerate(task.spec.regularizer):
        if isinstance(regularizer, ElasticNet) and regularizer.leaves_ratio_open:
            size = float(f"{task.scales(index, True).coefficient:.2g}")
            if not 1 / USUAL_SPREAD < size < USUAL_SPREAD:
                found["regularizer", index, "l1_ratio"] = [regularizer.l1_ratio, size / (1 + size)]
    return found


class Scored(NamedTuple):
    """A candidate, and its metric on each fold: NaN where it has none."""

    values: dict[Key, Any]
    scores: list[float]
