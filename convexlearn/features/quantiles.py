"""Exact weighted quantiles of values in parts, in two passes that each return few numbers.

Rounding a value up to the next of some edges keeps the weight at or below every edge. The first
pass rounds each part to its own quantiles, which shows between which two values the whole's lies.
The second rounds only outside those. What is left has the same quantiles, least and greatest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array


class WeightedValues(NamedTuple):
    """Sorted distinct values, with the weight of each."""

    values: Array
    weights: Array
    is_rounded: bool = False


class Focus(NamedTuple):
    """The edges that the second pass rounds to, and the ranges in which it does not round."""

    edges: Array
    # Values are kept as they are above each of `lows`, up to its `highs`. Both are edges.
    lows: Array
    highs: Array


def fineness(probabilities: Array) -> int:
    """Return how many edges to take for the quantiles at these probabilities."""
    return max(1024, 64 * len(probabilities))


def _distinct(x: Array, weight: Array, is_rounded: bool) -> WeightedValues:
    values, codes = np.unique(x, return_inverse=True)
    return WeightedValues(values, np.bincount(codes, weight).astype(float), is_rounded)


def _at(sample: WeightedValues, probabilities: Array) -> Array:
    """Return the quantiles at these probabilities."""
    cumulative = np.cumsum(sample.weights)
    return sample.values[
        np.minimum(np.searchsorted(cumulative, probabilities * cumulative[-1]), len(cumulative) - 1)
    ]


def _edges(sample: WeightedValues, count: int) -> Array:
    """Return edges spaced by weight, and also by rank, so that they show that values are many."""
    ranks = np.linspace(0, len(sample.values) - 1, count).astype(np.intp)
    return np.union1d(_at(sample, np.linspace(0, 1, count + 1)), sample.values[ranks])


def coarse(x: Array, weight: Array, count: int) -> WeightedValues:
    """Return one part's values for the first pass, rounded up to about 2·count edges."""
    sample = _distinct(x, weight, False)
    if len(sample.values) <= 2 * count:
        return sample
    edges = _edges(sample, count)
    return _distinct(edges[np.searchsorted(edges, sample.values)], sample.weights, True)


def pooled(parts: Sequence[WeightedValues]) -> WeightedValues:
    """Return the values of all the parts together."""
    values, weights, rounded = zip(*parts, strict=True)
    return _distinct(np.concatenate(values), np.concatenate(weights), any(rounded))


def focus_on(whole: WeightedValues, probabilities: Array) -> Focus:
    """Return where the second pass must be exact, given the pooled values of the first.

    The first pass moved at most 1/count of the weight past any value.
    """
    count = fineness(probabilities)
    below = np.searchsorted(whole.values, _at(whole, probabilities - 2 / count)) - 1
    lows = whole.values[np.maximum(below, 0)]
    highs = _at(whole, probabilities + 1 / count)
    return Focus(np.unique(np.concatenate([_edges(whole, count), lows, highs])), lows, highs)


def are_resolved(needed: Array, probabilities: Array) -> bool:
    """Return whether values that are exact at sorted `probabilities` are so at the `needed` too."""
    radius = 0.5 / fineness(probabilities)
    near = np.searchsorted(probabilities, needed + radius) - np.searchsorted(
        probabilities, needed - radius
    )
    return bool(np.all(near > 0))


def fine(x: Array, weight: Array, focus: Focus) -> WeightedValues:
    """Return one part's values for the second pass, rounded up outside the focus."""
    is_kept = np.searchsorted(focus.lows, x) > np.searchsorted(focus.highs, x)
    rounded = focus.edges[np.searchsorted(focus.edges, x)]
    return _distinct(np.where(is_kept, x, rounded), weight, True)
