"""Student's widening of intervals whose variance is itself an estimate."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from convexlearn.arrays import Array

# Degrees of freedom that broadcast against the intervals; None where the variance is known.
Freedom: TypeAlias = Array | list[float] | None


@dataclass(frozen=True)
class Satterthwaite:
    """Degrees of freedom that differ by direction, since few rows or groups inform some."""

    # For each entry of a move, in the columns' own units.
    of_coefficients: Array
    # Independent moves of about equal variance, with a row for each.
    directions: Array
    of_directions: Array

    def of_scores(self, changes: Array) -> Array:
        """Return the degrees of freedom of scores that change so along each direction (last axis).

        They are the directions' harmonic mean, weighted by their parts of the score's variance.
        """
        squares = changes**2 + 1e-300
        return squares.sum(axis=-1) / (squares @ (1 / self.of_directions))


def critical_value(level: float, freedom: Freedom) -> Array:
    """Return how many standard deviations half an interval spans."""
    from scipy.special import ndtri, stdtrit

    chance = (1 + level) / 2
    return np.atleast_1d(ndtri(chance) if freedom is None else stdtrit(freedom, chance))


def central_interval(draws: Array, level: float, freedom: Freedom = None) -> Array:
    """Return the limits between which one more draw falls with this chance.

    The draws lie along the last axis. With degrees of freedom the percentiles move outwards, to
    where a normal distribution has Student's limits (Hesterberg 2015). Limits beyond the outermost
    draws are extrapolated, unless the draws pile up there, as they do at a constraint.
    """
    tail = (1 - level) / 2
    if freedom is None:
        return np.quantile(draws, [tail, 1 - tail], axis=-1, method="weibull")
    from scipy.special import ndtr, ndtri

    ordered = np.sort(draws, axis=-1)
    count = ordered.shape[-1]
    half_width = np.broadcast_to(critical_value(level, freedom), ordered.shape[:-1])
    resolved = np.clip(ndtr(-half_width), 1 / (count + 1), 0.5 - 1e-9)
    extrapolation = half_width / -ndtri(resolved)
    place = np.maximum(resolved * (count + 1) - 1, 0.0)
    outer = np.floor(place).astype(np.intp)
    median = np.median(ordered, axis=-1)
    limits = []
    for side in (ordered, ordered[..., ::-1]):
        ends = np.take_along_axis(side, np.stack([outer, outer + 1], axis=-1), axis=-1)
        limit = ends[..., 0] + (place - outer) * (ends[..., 1] - ends[..., 0])
        is_piled = ends[..., 0] == ends[..., 1]
        limits.append(np.where(is_piled, limit, median + extrapolation * (limit - median)))
    return np.array(limits)
