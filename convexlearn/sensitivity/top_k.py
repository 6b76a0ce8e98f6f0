"""The few largest of many numbers."""

import numpy as np

from convexlearn.arrays import Array, Indices

_SAMPLED = 64


def top_k(sizes: Array, count: int) -> Indices:
    """Return the positions of the largest positive sizes, falling, with ties by position."""
    # The k-th largest of a sample is a floor, which spares sorting them all.
    floor = 0.0
    sample = sizes[::_SAMPLED]
    if len(sample) > count:
        floor = float(np.partition(sample, -count)[-count])
    chosen = np.flatnonzero(sizes >= floor if floor > 0 else sizes > 0)
    return chosen[np.argsort(-sizes[chosen], kind="stable")[:count]]
