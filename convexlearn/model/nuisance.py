"""What a loss that compares rows minimises out, and predictions need: thresholds or a baseline."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.data import Label, label_text
from convexlearn.functions.base import Function
from convexlearn.functions.smooth import sigmoid
from convexlearn.model.schema import OutputSchema
from convexlearn.spec.spec import Spec

# Probabilities are formed for about this many rows and levels at a time.
_NUMBERS_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Thresholds:
    """The θ of an ordinal model, in which P(y ≤ level k) = σ(θₖ − score)."""

    levels: list[Label]
    values: Array

    @property
    def names(self) -> list[str]:
        """The two levels that each threshold lies between, as in "Low|Medium"."""
        texts = list(map(label_text, self.levels))
        return [f"{lower}|{upper}" for lower, upper in pairwise(texts)]

    def edges(self) -> Array:
        """Return the thresholds between two infinite ends, so that every level lies between two."""
        return np.concatenate([[-np.inf], self.values, [np.inf]])

    def probabilities(self, scores: Array) -> Array:
        """Return a column for each level. As products, even tiny ones keep their digits."""
        edges = self.edges()
        distances = edges - scores[:, None]
        return sigmoid(distances[:, 1:]) * sigmoid(-distances[:, :-1]) * -np.expm1(-np.diff(edges))

    def log_probabilities(self, scores: Array, levels: Indices) -> Array:
        """Return the logarithm of each row's probability of one level."""
        lower, upper = self.edges()[np.array([levels, levels + 1])]
        sides = np.logaddexp(0.0, scores - upper) + np.logaddexp(0.0, lower - scores)
        return np.log(-np.expm1(lower - upper)) - sides

    def likeliest(self, scores: Array) -> Indices:
        """Return the position of each row's likeliest level."""
        pieces = np.array_split(scores, len(scores) * len(self.levels) // _NUMBERS_AT_ONCE + 1)
        return np.concatenate([self.probabilities(piece).argmax(axis=1) for piece in pieces])

    def state(self) -> dict[str, Any]:
        return {"thresholds": self.values}


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """The cumulative hazard at a score of zero, after each time at which training had an event.

    The times are in order within each stratum. The hazard is kept as its logarithm, since a score
    of zero may lie very far from the data.
    """

    strata: Indices
    times: Array
    log_hazards: Array
    longest_follow_up: float

    def log_hazards_at(self, stratum: int, times: Array) -> Array:
        """Return the logarithm of one stratum's cumulative hazard at any times."""
        own = slice(*np.searchsorted(self.strata, [stratum, stratum + 1]))
        n_passed = np.searchsorted(self.times[own], times, "right")
        return np.append(-np.inf, self.log_hazards[own])[n_passed]

    def survival(self, scores: Array, strata: Indices, times: Array) -> Array:
        """Return each row's probability of having no event up to and including each time."""
        distinct, codes = np.unique(strata, return_inverse=True)
        baselines = np.array([self.log_hazards_at(each, times) for each in distinct.tolist()])
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(baselines[codes] + scores[:, None]))

    def state(self) -> dict[str, Any]:
        return vars(self) | {"strata": 1.0 * self.strata}


Nuisance: TypeAlias = Thresholds | BaselineHazard


def fit_nuisance(function: Function, schema: OutputSchema, scores: Array) -> Nuisance | None:
    """Return what the loss minimises out at these scores of its rows, if anything."""
    from convexlearn.functions.comparative.cumulative_logit import CumulativeLogit
    from convexlearn.functions.comparative.partial_likelihood import PartialLikelihood

    if isinstance(function, CumulativeLogit):
        return Thresholds(schema.levels, function.thresholds(scores))
    if not isinstance(function, PartialLikelihood):
        return None
    sets = function.risk_sets
    by_stratum = np.split(function.log_hazards(scores), np.flatnonzero(np.diff(sets.strata)) + 1)
    cumulative = np.concatenate([np.logaddexp.accumulate(jumps) for jumps in by_stratum])
    return BaselineHazard(sets.strata, sets.times.copy(), cumulative, sets.longest_follow_up)


def nuisance_from(
    state: dict[str, Any] | None, spec: Spec, schema: OutputSchema
) -> Nuisance | None:
    """Rebuild it from a model file. Raise ValueError if it does not suit the model."""
    if (state is None) == (spec.loss.type in ("ordinal", "cox")):
        raise ValueError("the nuisance parameters are not those of the loss")
    if state is None:
        return None
    if spec.loss.type == "ordinal":
        values = np.asarray(state["thresholds"], float)
        if values.shape != (len(schema.levels) - 1,) or not np.all(
            np.diff(values, prepend=-np.inf) > 0
        ):
            raise ValueError("the thresholds do not match the levels")
        return Thresholds(schema.levels, values)
    strata, times, log_hazards = np.array([state[k] for k in ("strata", "times", "log_hazards")])
    if strata.ndim != 1 or not np.isfinite([strata, times, log_hazards]).all():
        raise ValueError("the baseline hazard is not finite")
    return BaselineHazard(
        strata.astype(np.intp), times, log_hazards, float(state["longest_follow_up"])
    )
