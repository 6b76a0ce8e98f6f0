"""From each candidate's scores on the folds to the one that is chosen."""

import math
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.errors import dotted
from convexlearn.model.result import Candidate
from convexlearn.spec.yaml_text import Key
from convexlearn.tuning.grid import ScoredCandidate
from convexlearn.tuning.scoring import sign_of


def _means_and_errors(scored: list[ScoredCandidate]) -> tuple[Array, Array]:
    """Return each candidate's mean score and its standard error.

    They are over the folds that score any candidate. One that lacks such a fold's score has NaN.
    """
    table = np.array([each.scores for each in scored])
    table = table[:, np.isfinite(table).any(axis=0)]
    n_folds = table.shape[1]
    means = table.sum(axis=1) / (n_folds or math.nan)
    squares = np.sum((table - means[:, None]) ** 2, axis=1)
    errors = np.sqrt(squares / max(n_folds**2 - n_folds, 1))
    return np.where(np.isfinite(means), means, np.nan), errors


def choose(
    scored: list[ScoredCandidate], metric: str, rule: str, strength_key: Key | None
) -> tuple[int, int] | None:
    """Return the positions of the best candidate, and of the one that the rule takes.

    Of equals, the earlier wins. `one_se` takes the largest strength within a standard error of the
    best, at the best one's other values. The result is None if no candidate has a score.
    """
    means, errors = _means_and_errors(scored)
    if np.isnan(means).all():
        return None
    costs = sign_of(metric) * means
    least = np.nanmin(costs)
    best = int(np.argmax(costs <= least + 1e-12 * abs(least)))
    if rule == "best":
        return best, best
    near = np.flatnonzero(costs <= costs[best] + errors[best]).tolist()
    if strength_key is None:
        return best, near[0]

    def is_on_best_path(j: int) -> bool:
        pairs = scored[j].values.items()
        return all(key == strength_key or value == scored[best].values[key] for key, value in pairs)

    return best, max(filter(is_on_best_path, near), key=lambda j: scored[j].values[strength_key])


def has_turned(
    scored: list[ScoredCandidate], metric: str, strength_key: Key, scale_spread: float
) -> bool:
    """Return whether strengths weaker than these, which descend, are unlikely to do better.

    That is so if a tenth of the best one is clearly worse, or a hundredth is no better although the
    path has gained. Columns of unlike scales leave level stretches `scale_spread` times longer.
    """
    positions = choose(scored, metric, "best", strength_key)
    if positions is None:
        return True
    best = positions[0]
    means, errors = _means_and_errors(scored)
    is_worse = sign_of(metric) * (means - means[best]) > errors[best]
    decline = scored[best].values[strength_key] / scored[-1].values[strength_key]
    has_worsened = decline >= 10 and is_worse[-1]
    has_levelled = decline >= 100 * scale_spread and is_worse[0]
    return bool(np.isnan(means[-1]) or has_worsened or has_levelled)


def is_falling(scored: list[ScoredCandidate], metric: str) -> bool:
    """Return whether the last few of these still gain a tenth of a standard error."""
    means, errors = _means_and_errors(scored)
    costs = sign_of(metric) * means
    gain = costs[-min(len(costs), 5)] - costs[-1]
    return bool(costs[-1] <= costs.min() and gain > errors[-1] / 10)


def is_level(scored: list[ScoredCandidate]) -> bool:
    """Return whether all these are within a tenth of a standard error: no fit has begun to move."""
    means, errors = _means_and_errors(scored)
    return bool(np.ptp(means) <= errors[0] / 10)


def has_failed(scored: list[ScoredCandidate]) -> bool:
    """Return whether the last of these lacks a score, as all that follow it will."""
    means, _ = _means_and_errors(scored)
    return bool(np.isnan(means[-1]))


def by_dotted_key(values: dict[Key, Any]) -> dict[str, Any]:
    """Return the values under their keys as users write them."""
    return {dotted(key): value for key, value in values.items()}


def curve_of(scored: list[ScoredCandidate]) -> list[Candidate]:
    """Return the validation curve as the result keeps it, with None for what is undefined."""
    return [
        Candidate(
            by_dotted_key(each.values),
            _finite_or_none(mean),
            _finite_or_none(error),
            list(map(_finite_or_none, each.scores)),
        )
        for each, mean, error in zip(scored, *_means_and_errors(scored), strict=True)
    ]


def _finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
