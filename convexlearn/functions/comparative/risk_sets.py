"""Which rows are at risk at each time that has an event."""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices, Mask, ends_of
from convexlearn.functions.comparative.base import in_lexical_order
from convexlearn.functions.comparative.log_sums import GraphBuilder


class FollowUp(NamedTuple):
    """Each row is at risk after `start` and up to `stop`, where it has its event or is censored."""

    stop: Array
    is_event: Mask
    start: Array
    strata: Indices

    @classmethod
    def of(cls, y: Array) -> "FollowUp":
        """Return the follow-up in encoded targets, which have a column for each field."""
        return cls(y[:, 0], y[:, 1] > 0, y[:, 2], y[:, 3].astype(np.intp))


class RiskSets:
    """The distinct times of events, numbered stratum by stratum in order of time.

    Row i is at risk at the times from first[i] to last[i], which may be none.
    """

    def __init__(self, follow_up: FollowUp) -> None:
        stop, is_event, start, strata = follow_up
        stops = in_lexical_order(strata, stop)
        keys = np.unique(stops[is_event])
        self.is_event = is_event
        self.longest_follow_up = float(stop.max())
        self.times: Array = keys.imag
        self.strata = keys.real.astype(np.intp)
        self.first = np.searchsorted(keys, in_lexical_order(strata, start), "right")
        self.last = np.searchsorted(keys, stops, "right") - 1
        self._is_ever_at_risk = self.first <= self.last
        entering, leaving = (
            np.bincount(each[self._is_ever_at_risk], minlength=len(keys))
            for each in (self.first, self.last)
        )
        # Whether no row that is at risk at this time was so at the one before.
        self._begins_afresh = np.cumsum(entering - leaving) + leaving == entering

    def components(self) -> Indices:
        """Return a number for each row, which is the same for rows that risk sets connect."""
        of_times = np.cumsum(self._begins_afresh) - 1
        components = len(of_times) + np.arange(len(self.first))
        components[self._is_ever_at_risk] = of_times[self.first[self._is_ever_at_risk]]
        return components

    def add_sums(self, graph: GraphBuilder, last: Indices) -> Indices:
        """Add the sum over each time's risk set, and return its node, or −1 if it is empty.

        Each row counts up to the time `last`. Rows that are all at risk at some anchor time form a
        chain of nested sums to each side of it. Without late entry, the anchor is the first time of
        the stratum. A row that enters late has the roundest time in its range, in binary, so that
        at most a logarithmic number of chains cover any time.
        """
        rows = np.flatnonzero(self.first <= last)
        first = self.first[rows]
        last = last[rows]
        n_lower_bits = np.maximum(np.frexp(first ^ last)[1] - 1, 0)
        anchors = np.where(self._begins_afresh[first], first, last >> n_lower_bits << n_lower_bits)
        is_before = first < anchors
        later = _add_chains(graph, rows, anchors, last - anchors, direction=1)
        origins = anchors[is_before] - 1
        earlier = _add_chains(graph, rows[is_before], origins, origins - first[is_before], -1)
        nodes, times = map(np.concatenate, zip(later, earlier, strict=True))
        sums = np.full(len(self.times), -1)
        sums[times] = nodes
        has_several = np.bincount(times, minlength=len(sums)) > 1
        sums[has_several] = graph.add_nodes(int(has_several.sum()))
        graph.join(sums[times[has_several[times]]], nodes[has_several[times]])
        return sums


def _add_chains(
    graph: GraphBuilder, rows: Indices, origins: Indices, reaches: Indices, direction: int
) -> tuple[Indices, Indices]:
    """Add the sums over rows that are at risk from an origin for so many steps in one direction.

    Return the new nodes, and the time of each.
    """
    distinct, chain_of_row = np.unique(origins, return_inverse=True)
    lengths = np.zeros(len(distinct), np.intp)
    np.maximum.at(lengths, chain_of_row, reaches + 1)
    ends = ends_of(lengths)
    nodes = graph.add_nodes(int(ends[-1]))
    # Each chain begins at its far end, since every sum includes the one beyond it.
    graph.join(nodes[ends[chain_of_row + 1] - 1 - reaches], rows)
    has_one_beyond = np.ones(len(nodes), bool)
    has_one_beyond[ends[:-1]] = False
    graph.join(nodes[has_one_beyond], nodes[has_one_beyond] - 1)
    steps = ends[1:].repeat(lengths) - 1 - np.arange(len(nodes))
    return nodes, distinct.repeat(lengths) + direction * steps
