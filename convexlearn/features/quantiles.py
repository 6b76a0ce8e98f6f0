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
    """Sorted distinct values."""

    values: Array
    weights: Array
    is_rounded: bool = False


class Focus(NamedTuple):
    edges: Array
    # Values are kept as they are above each of `lows`, up to its `highs`. Both are edges.
    lows: Array
    highs: Array


def fineness(shares: Array) -> int:
    """How many edges to take for these quantiles."""
    return max(1024, 64 * len(shares))


def _distinct(x: Array, weight: Array, is_rounded: bool) -> WeightedValues:
    values, codes = np.unique(x, return_inverse=True)
    return WeightedValues(values, np.bincount(codes, weight).astype(float), is_rounded)


def _at(own: WeightedValues, shares: Array) -> Array:
    reached = np.cumsum(own.weights)
    return own.values[np.minimum(np.searchsorted(reached, shares * reached[-1]), len(reached) - 1)]


def _edges(own: WeightedValues, count: int) -> Array:
    """By weight, and also by rank, so that they show that there are many values."""
    ranks = np.linspace(0, len(own.values) - 1, count).astype(np.intp)
    return np.union1d(_at(own, np.linspace(0, 1, count + 1)), own.values[ranks])


def coarse(x: Array, weight: Array, count: int) -> WeightedValues:
    own = _distinct(x, weight, False)
    if len(own.values) <= 2 * count:
        return own
    edges = _edges(own, count)
    return _distinct(edges[np.searchsorted(edges, own.values)], own.weights, True)


def pooled(parts: Sequence[WeightedValues]) -> WeightedValues:
    values, weights, rounded = zip(*parts, strict=True)
    return _distinct(np.concatenate(values), np.concatenate(weights), any(rounded))


def focus_on(whole: WeightedValues, shares: Array) -> Focus:
    """`whole` is of the first pass, which moved at most 1/count of the weight past any value."""
    count = fineness(shares)
    below = np.searchsorted(whole.values, _at(whole, shares - 2 / count)) - 1
    lows = whole.values[np.maximum(below, 0)]
    highs = _at(whole, shares + 1 / count)
    return Focus(np.unique(np.concatenate([_edges(whole, count), lows, highs])), lows, highs)


def are_resolved(needed: Array, shares: Array) -> bool:
    """Return whether values that are exact at sorted `shares` are so at the `needed` ones too."""
    reach = 0.5 / fineness(shares)
    near = np.searchsorted(shares, needed + reach) - np.searchsorted(shares, needed - reach)
    return bool(np.all(near > 0))


def fine(x: Array, weight: Array, focus: Focus) -> WeightedValues:
    is_kept = np.searchsorted(focus.lows, x) > np.searchsorted(focus.highs, x)
    rounded = focus.edges[np.searchsorted(focus.edges, x)]
    return _distinct(np.where(is_kept, x, rounded), weight, True)
