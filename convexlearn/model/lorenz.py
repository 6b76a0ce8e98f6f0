"""How well scores put rows in order: weights by bin of scores, and the Gini coefficient.

The Lorenz curve takes the rows from the lowest predicted rate up, and plots their share of the
claims against their share of the exposure. The Gini coefficient is twice the area between that and
the diagonal. Divided by that of the order of the observed rates, it is the normalised Gini.
"""

from collections.abc import Sequence

import numpy as np

from convexlearn.arrays import Array, Entrywise, Indices

# A score less its offset has rounding errors, which must not order the rows of one tariff cell. So
# the logarithms of rates are counted in whole steps of one over this.
_STEPS_PER_UNIT = 2.0**30
# With fewer rows, an ordinary indirect sort is as fast as one of packed integers.
_LEAST_PACKED = 10_000


def score_histograms(
    scores: Array,
    weights: Sequence[Array],
    thresholds: Array | None,
    order: Indices | None = None,
) -> Array:
    """Return a row for each of the `weights`, with its sum in each bin, from the lowest scores.

    There is a bin at each threshold and one between neighbours, so two scores strictly between the
    same thresholds count as a tie. Without thresholds, each distinct score has a bin. `order` is
    one that sorts the scores, if that is known.
    """
    # Sorted scores are also several times as fast to look up among thresholds.
    order = np.argsort(scores) if order is None else order
    ascending = scores[order]
    ordered = np.empty((len(weights), len(order)))
    for each, row in zip(weights, ordered, strict=True):
        np.take(each, order, out=row, mode="clip")
    if thresholds is None:
        is_first = np.ones(len(order), bool)
        np.not_equal(ascending[1:], ascending[:-1], out=is_first[1:])
        return ordered if is_first.all() else np.add.reduceat(ordered, np.flatnonzero(is_first), 1)
    n_below = np.searchsorted(thresholds, ascending)
    is_at_threshold = np.append(thresholds, np.nan)[n_below] == ascending
    bins = 2 * n_below + is_at_threshold
    return np.array([np.bincount(bins, each, 2 * len(thresholds) + 1) for each in ordered])


def rate_steps(scores: Array, offset: Entrywise) -> Array:
    """Return whole numbers that order the rows as their scores without the offset do."""
    steps = scores - offset
    steps *= _STEPS_PER_UNIT
    return np.rint(steps, out=steps)


def rate_histograms(
    steps: Array, claims: Array, exposures: Array, thresholds: Array | None
) -> Array:
    """Return the claims and the exposure in each bin of `rate_steps`."""
    return score_histograms(steps, [claims, exposures], thresholds, _order_of_whole_numbers(steps))


def _order_of_whole_numbers(values: Array) -> Indices:
    """Return the order that sorts them.

    Where a value and its position fit in one integer, a direct sort of those is three times faster.
    """
    if len(values) < _LEAST_PACKED:
        return np.argsort(values)
    position_bits = len(values).bit_length()
    if not max(values.max(), -values.min()) < 2.0 ** (62 - position_bits):
        return np.argsort(values)
    packed = values.astype(np.int64)
    packed <<= position_bits
    packed |= np.arange(len(values))
    packed.sort()
    packed &= (1 << position_bits) - 1
    return packed


def gini(histograms: Array) -> float:
    """Return the Gini coefficient of `rate_histograms`. The curve is straight within a bin."""
    claims, exposures = histograms
    cumulative = np.cumsum(exposures)
    twice_below = 2 * (claims @ cumulative) - claims @ exposures
    return float(twice_below / (claims.sum() * cumulative[-1]) - 1)
