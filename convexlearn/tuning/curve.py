"""From each candidate's scores on the folds to the one that is chosen."""

import math
from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.errors import dotted
from convexlearn.model.result import Candidate
from convexlearn.spec.yaml_text import Key
from convexlearn.tuning.grid import Scored
from convexlearn.tuning.scoring import sign_of


def _spread(scored: list[Scored]) -> tuple[Array, Array]:
    """Means and their standard errors, over the folds that score anybody. A candidate that lacks
    one of those has NaN."""
    table = np.array([each.scores for each in scored])
    table = table[:, np.isfinite(table).any(axis=0)]
    count = table.shape[1]
    means = table.sum(axis=1) / (count or math.nan)
    squares = np.sum((table - means[:, None]) ** 2, axis=1)
    return np.where(np.isfinite(means), means, np.nan), np.sqrt(squares / max(count**2 - count, 1))


def choose(
    scored: list[Scored], metric: str, rule: str, path: Key | None
) -> tuple[int, int] | None:
    """The places of the best candidate, and of the one that the rule takes. Of equals, the earlier
    wins. None if none has a score."""
    means, errors = _spread(scored)
    if np.isnan(means).all():
        return None
    costs = sign_of(metric) * means
    best = int(np.argmax(costs <= np.nanmin(costs) + 1e-12 * abs(np.nanmin(costs))))
    if rule == "best":
        return best, best

    def is_alike(other: Scored) -> bool:
        return all(key == path or v == scored[best].values[key] for key, v in other.values.items())

    near = np.flatnonzero(costs <= costs[best] + errors[best]).tolist()
    if path is None:
        return best, near[0]
    return best, max((j for j in near if is_alike(scored[j])), key=lambda j: scored[j].values[path])


def has_turned(scored: list[Scored], metric: str, path: Key, spread: float) -> bool:
    """Whether strengths weaker than these, which descend, are unlikely to do better: a tenth of the
    best one is clearly worse, or a hundredth is no better although the path has gained. Columns of
    unlike scales leave level stretches that are `spread` times longer."""
    if (found := choose(scored, metric, "best", path)) is None:
        return True
    (best, _) = found
    (means, errors) = _spread(scored)
    behind = sign_of(metric) * (means - means[best]) > errors[best]
    fall = scored[best].values[path] / scored[-1].values[path]
    return bool(
        np.isnan(means[-1]) or (fall >= 10 and behind[-1]) or (fall >= 100 * spread and behind[0])
    )


def is_falling(scored: list[Scored], metric: str) -> bool:
    """Whether the last few of these still gain a tenth of a standard error."""
    means, errors = _spread(scored)
    costs = sign_of(metric) * means
    return bool(
        costs[-1] <= costs.min() and costs[-min(len(costs), 5)] - costs[-1] > errors[-1] / 10
    )


def is_level(scored: list[Scored]) -> bool:
    """Return whether all these are within a tenth of a standard error: no fit has begun to move."""
    means, errors = _spread(scored)
    return bool(np.ptp(means) <= errors[0] / 10)


def has_failed(scored: list[Scored]) -> bool:
    """Return whether the last of these lacks a score, as all that follow it will."""
    return bool(np.isnan(_spread(scored)[0][-1]))


def named(values: dict[Key, Any]) -> dict[str, Any]:
    return {dotted(key): value for key, value in values.items()}


def curve_of(scored: list[Scored]) -> list[Candidate]:
    def figure(value: float) -> float | None:
        return float(value) if math.isfinite(value) else None

    return [
        Candidate(named(each.values), figure(mean), figure(error), list(map(figure, each.scores)))
        for each, mean, error in zip(scored, *_spread(scored), strict=True)
    ]
