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
# How many values an `auto` strength other than the first gets.
_COARSE_COUNT = 7
_LEAST_PER_DECADE = 3
# A column is well in play this far below its own largest useful strength.
_ENTRY_OF_NORM = 1e2
_ENTRY_OF_SQUARE = 1e6


class SearchGrid:
    """The values that cross-validation tries, as settings that each have a path of strengths."""

    def __init__(self, task: CompiledTask, tune: Tune, budget: Budget) -> None:
        self._task = task
        self._tune = tune
        self._budget = budget
        choices = choices_of(task.spec) | _ratios_for_units(task)
        self.choices = choices
        paths = [key for key, choice in choices.items() if _is_path(key, choice)]
        # The strength that warm starts run along.
        self.path_key: Key | None = max(paths, key=lambda key: choices[key] == AUTO, default=None)
        # The one that the rule `one_se` raises, also where a zero keeps it from being a path.
        self.strength_key = self.path_key or next(filter(_is_strength, choices), None)
        self._other_keys = [key for key in choices if key != self.path_key]
        count = math.prod(
            _COARSE_COUNT if choices[key] == AUTO else len(choices[key]) for key in self._other_keys
        )
        if count > MOST_SETTINGS:
            message = f"There are {count:,} combinations to try, and at most {MOST_SETTINGS:,} are."
            raise error_in(task.spec, f"{message} List fewer values.", *self._other_keys[-1])
        # How many times further than usual the latest path has to go, for its columns' scales.
        self.scale_spread = 1.0
        # The strength by which the smallest of those columns has come into play.
        self.may_stop_at = math.inf
        self._first_values = {
            key: 1.0 if choice == AUTO else choice[0] for key, choice in choices.items()
        }

    @property
    def stops_early(self) -> bool:
        """Whether a path ends once weaker strengths cannot help. One that is spelt out does not."""
        is_open = self._tune.count is None and self._tune.ratio is None
        return is_open and self.path_key is not None and self.choices[self.path_key] == AUTO

    def settings(self) -> list[dict[Key, Any]]:
        """Return every combination of values, with a placeholder for the path's strength."""
        lists = [self._values(key, self._alone(key), _COARSE_COUNT) for key in self._other_keys]
        return [
            self._first_values | dict(zip(self._other_keys, values, strict=True))
            for values in itertools.product(*lists)
        ]

    def _alone(self, key: Key) -> dict[Key, Any]:
        """Return the first values, with every other `auto` strength at zero.

        Any other placeholder would be strong or weak according to the units of the data.
        """
        others = (
            other for other, choice in self.choices.items() if choice == AUTO and other != key
        )
        return self._first_values | dict.fromkeys(others, 0.0)

    def strengths(self, setting: dict[Key, Any]) -> list[float]:
        """Return the strengths of one setting's path, descending."""
        assert self.path_key is not None
        return sorted(self._values(self.path_key, setting, self._tune.count), reverse=True)

    def _values(self, key: Key, setting: dict[Key, Any], count: int | None) -> list[Any]:
        """Return the values to try for one parameter, with the others at this setting."""
        choice = self.choices[key]
        if isinstance(choice, list):
            return choice
        if not _is_path(key, choice):
            message = (
                f"`auto` is for a regularizer of the objective. List values for {dotted(key)}."
            )
            raise error_in(self._task.spec, message, *key)
        task = self._task
        if setting != self._first_values:
            task = recompiled(task, settled(task.spec, setting), task.training)
        return self._auto_strengths(task, key, count)

    def _auto_strengths(self, task: CompiledTask, key: Key, count: int | None) -> list[float]:
        """Return strengths that fall evenly on a log scale from λ_max.

        For the path's own strength, this also sets `scale_spread` and `may_stop_at`.
        """
        index = int(key[1])
        largest = lambda_max(task, index, self._budget)
        is_cheap = task.explicit is not None and task.explicit.problem.loss.has_gradient
        count = count or (50 if is_cheap and largest.vanishes else 25)
        ratio = usual_ratio(task, largest)
        # With many rows for each column, the best strength is often below where a path would end.
        if task.rows_per_coefficient >= 100:
            ratio = min(ratio, 1e-6)
        spread = task.scales(index, largest.vanishes).spread
        if key == self.path_key:
            self.scale_spread = spread
            self.may_stop_at = largest.strength
            if spread > 1:
                entry = _ENTRY_OF_NORM if largest.vanishes else _ENTRY_OF_SQUARE
                self.may_stop_at /= spread * entry
            if self._tune.count is None:
                decades = math.log10(spread / ratio)
                most = max(2 * count, round(_LEAST_PER_DECADE * decades))
                count = min(round(count * decades / -math.log10(ratio)), most)
        least = largest.strength * (self._tune.ratio or ratio / spread)
        return np.geomspace(largest.strength, max(least, 1e-100), count).tolist()


def _is_strength(key: Key) -> bool:
    return len(key) == 3 and key[::2] == ("regularizer", "strength")


def _is_path(key: Key, choice: Choice) -> bool:
    """Return whether these are positive strengths, along which fits can be warm started."""
    return _is_strength(key) and (choice == AUTO or 0 not in choice)


def _ratios_for_units(task: CompiledTask) -> dict[Key, Choice]:
    """Return the values of `l1_ratio` to try, for each elastic net that leaves it to the search.

    A norm and a square weigh alike at the default only for coefficients near one. In other units
    the ratio at which they do is tried as well.
    """
    ratios: dict[Key, Choice] = {}
    for index, regularizer in enumerate(task.spec.regularizer):
        if isinstance(regularizer, ElasticNet) and regularizer.leaves_ratio_open:
            size = float(f"{task.scales(index, True).coefficient:.2g}")
            if not 1 / USUAL_SPREAD < size < USUAL_SPREAD:
                ratios["regularizer", index, "l1_ratio"] = [regularizer.l1_ratio, size / (1 + size)]
    return ratios


class ScoredCandidate(NamedTuple):
    """A candidate, and its metric on each fold: NaN where it has none."""

    values: dict[Key, Any]
    scores: list[float]
