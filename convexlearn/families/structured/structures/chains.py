"""Viterbi and forward-backward in NumPy, on chains that are too small to be worth loading numba.

All the chains advance together, one position at a time, and every edge has the one table T. With
the longest chain first, those that reach a position are the first of those at the one before, so a
step is one operation on two slices.

Sums are carried as mantissas that add up to one at each item (Rabiner 1989).
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.families.structured.structures.base import BestOutputs
from convexlearn.families.structured.structures.graphs import Graphs
from convexlearn.families.structured.structures.pairwise import SMALLEST_MANTISSA, Batch, Pairwise

# Up to these sizes, what a whole fit loses to the compiled loops is less than loading them takes.
_MOST_PAIR_SCORES = 10**7
_LONGEST = 128


def are_small(ends: Indices, k: int) -> bool:
    """Return whether NumPy suits chains that end at these items, with k labels."""
    return bool(ends[-1] * k**2 <= _MOST_PAIR_SCORES and (ends[1:] - ends[:-1]).max() <= _LONGEST)


def are_small_chains(graphs: Graphs, k: int) -> bool:
    """Return whether `ChainLabelling` suits these graphs, with k labels."""
    are_chains = bool((graphs.second == graphs.first + 1).all())
    return are_chains and graphs.forward.shape[0] <= 1 and are_small(graphs.item_ends, k)


class _Steps(NamedTuple):
    """The items of some chains, listed by their position in their chain."""

    items: Indices
    # Each item's place in that list.
    places: Indices
    n_chains: int
    # For each later position, the places of the items before it and of its own.
    slices: list[tuple[slice, slice]]

    @staticmethod
    def of(ends: Indices) -> "_Steps":
        """Return the steps along the chains, of which chain i is ends[i]:ends[i + 1]."""
        lengths = ends[1:] - ends[:-1]
        order = (-lengths).argsort(kind="stable")
        positions = np.arange(lengths[order[0]])[:, None]
        reaches = positions < lengths[order]
        bounds = reaches.sum(axis=1).cumsum().tolist()
        slices = [
            (slice(before, before + end - start), slice(start, end))
            for before, (start, end) in zip([0, *bounds], pairwise(bounds), strict=False)
        ]
        items = (ends[order] + positions)[reaches]
        places = np.empty_like(items)
        places[items] = np.arange(len(items))
        return _Steps(items, places, len(lengths), slices)


def viterbi(ends: Indices, unary: Array, table: Array) -> tuple[Indices, bool]:
    """Return each item's label in its chain's best labelling, and whether all those are finite."""
    steps = _Steps.of(ends)
    transposed = table.T.copy()
    # The best score of the rest of the chain, for each label of each item.
    best = unary.take(steps.items, axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        for before, here in reversed(steps.slices):
            best[before] += np.maximum.reduce(best[here, :, None] + transposed, axis=1)
        y = best.argmax(axis=1)
        for before, here in steps.slices:
            y[here] = (table.take(y[before], axis=0) + best[here]).argmax(axis=1)
    return y[steps.places], bool(np.isfinite(best[: steps.n_chains].max(axis=1)).all())


def _chains_in(batch: Batch) -> tuple[Indices, Array]:
    """Return where a batch's chains end, and their table. An item with no edge to it begins one."""
    begins = np.ones(len(batch.items) + 1, bool)
    begins[batch.second] = False
    # Without edges there may be no table, and then this one is zero.
    return np.flatnonzero(begins), batch.tables.sum(axis=0)


class ChainLabelling(Pairwise):
    """Labels on short chains whose edges all score alike."""

    method = "dynamic programming"
    has_marginals = True

    def _best(self, batch: Batch) -> BestOutputs:
        ends, table = _chains_in(batch)
        y, _ = viterbi(ends, batch.unary, table)
        return self._scored(batch, y)

    def _marginals(self, batch: Batch, weight: Array) -> tuple[Array, Array, Array]:
        found = _forward_backward(batch, weight)
        if found is None:
            from convexlearn.families.structured.structures.forest import forest_marginals

            return forest_marginals(batch, weight)
        return found


def _mantissas(scores: Array) -> tuple[Array, float] | None:
    """Return exp(scores − their maximum) and that maximum, or None if an entry would be tiny."""
    top = scores.max()
    if not np.isfinite(top):
        return None
    floor = top + np.log(SMALLEST_MANTISSA)
    if scores.min() < floor and np.isfinite(scores[scores < floor]).any():
        return None
    shifted = scores - top
    return np.exp(shifted, out=shifted), top


def _forward_backward(batch: Batch, weight: Array) -> tuple[Array, Array, Array] | None:
    """Return what `Pairwise._marginals` does, or None on a number too small to go on with."""
    ends, pair_scores = _chains_in(batch)
    steps = _Steps.of(ends)
    of_items = _mantissas(batch.unary.take(steps.items, axis=0))
    of_edges = _mantissas(pair_scores)
    if of_items is None or of_edges is None:
        return None
    beliefs, item_shift = of_items
    table, edge_shift = of_edges

    ones = np.ones((len(table), 1))
    messages = np.empty_like(beliefs)
    totals = np.empty((len(beliefs), 1))
    firsts = slice(steps.n_chains)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        beliefs[firsts] *= 1 / np.matmul(beliefs[firsts], ones, out=totals[firsts])
        for before, here in steps.slices:
            beliefs[here] *= np.matmul(beliefs[before], table, out=messages[here])
            beliefs[here] *= 1 / np.matmul(beliefs[here], ones, out=totals[here])
    if not totals.min() > 0:
        return None
    if beliefs.min() < SMALLEST_MANTISSA and beliefs[beliefs < SMALLEST_MANTISSA].any():
        return None

    weights = np.repeat(weight, np.diff(batch.item_ends))[steps.items, None]
    is_weighted = (weight != 1).any()
    counts = np.zeros_like(table)
    for before, here in reversed(steps.slices):
        ratios = beliefs[here] / (messages[here] + 1e-300)
        counts += beliefs[before].T @ (ratios * weights[here] if is_weighted else ratios)
        beliefs[before] *= ratios @ table.T

    logs = np.log(totals[:, 0]) + item_shift
    logs[steps.n_chains :] += edge_shift
    log_totals = np.add.reduceat(logs[steps.places], batch.item_ends[:-1])
    counts = np.broadcast_to(counts * table, batch.tables.shape)
    return log_totals, beliefs.take(steps.places, axis=0), counts
