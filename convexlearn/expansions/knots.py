"""Knots at weighted quantiles, as many as were asked for however many values are tied."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array


class Knots(NamedTuple):
    """The inner knots of one input."""

    positions: Array
    # The levels of all the quantiles that the search looked at, as fractions of the whole weight.
    levels: Array


def even_levels(count: int) -> Array:
    """Return the quantile levels that cut a whole into `count` + 1 equal parts."""
    return np.arange(1, count + 1) / (count + 1)


def interpolated(values: Array, counts: Array, count: int) -> Array | None:
    """Return `count` knots at R's quantiles of sorted distinct values that occur so many times.

    The result is None if ties would put two knots together, or one at an end of the range.
    """
    cumulative = np.cumsum(counts)
    ranks = (even_levels(count) * (cumulative[-1] - 1)).round(6)
    below = values[np.searchsorted(cumulative, np.floor(ranks), "right")]
    above = values[np.searchsorted(cumulative, np.ceil(ranks), "right")]
    knots: Array = below + (ranks % 1) * (above - below)
    return knots if np.diff([values[0], *knots, values[-1]]).min() > 0 else None


def at_quantiles(values: Array, weights: Array, count: int) -> Knots:
    """Return `count` distinct inner knots among sorted distinct values, of which there are more.

    A value is set aside if several quantiles fall on it, or if one does and it is an end of the
    range. Inside the range it keeps one knot. The other knots go to quantiles of what is left.
    """
    is_inner = np.ones(len(values), bool)
    is_inner[[0, -1]] = False
    is_set_aside = np.zeros(len(values), bool)
    levels = []
    while True:
        keeps_a_knot = is_set_aside & is_inner
        cumulative = np.cumsum(np.where(is_set_aside, 0.0, weights))
        targets = even_levels(count - int(keeps_a_knot.sum())) * cumulative[-1]
        chosen = np.searchsorted(cumulative, targets * (1 - 1e-12))
        passed_over = np.cumsum(np.where(is_set_aside, weights, 0.0))[chosen]
        levels.append((targets + passed_over) / weights.sum())
        hits = np.bincount(chosen, minlength=len(values))
        is_crowded = hits > is_inner
        if not is_crowded.any():
            return Knots(values[keeps_a_knot | (hits > 0)], np.concatenate(levels))
        is_set_aside |= is_crowded
