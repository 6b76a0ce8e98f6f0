"""The compiled inner loops of `frank_wolfe`, on the local marginals of a lattice.

A visit to a segment finds its best labelling, and the worst one among the marginals in use (Garber
and Meshi 2016). Each connected piece on which the two differ is a direction of its own, along which
mass moves from the worst to the best by a line search.

A step is no longer than the least share on its piece, so on a long one tiny shares would stop them
all. The worst labelling therefore pays a *barrier* over each share, and takes a small one only if
that holds enough of the gap.
"""

from typing import NamedTuple

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, inlined, step
from convexlearn.families.structured.solvers.lattice import Lattice
from convexlearn.families.structured.solvers.sweeps import (
    INVERSE_L2,
    L1,
    LOWER,
    UPPER,
    WeightState,
    add_to_scratch,
    weight_at,
)

# A smaller share is what rounding leaves of one that has been moved away.
DUST = 1e-14


class Scoring(NamedTuple):
    """What scores the entries of a lattice."""

    # For each node, where its row of the design begins and ends in `columns` and `data`.
    spans: Indices
    columns: Indices
    data: Array
    # Likewise the features of the edge from its parent, each with the position of its slots in w.
    edge_spans: Indices
    edge_indices: Indices
    edge_data: Array
    # Whether each of those runs backward, and the slots of the pairs in either direction.
    directions: Indices
    slots: Indices
    # Each entry's Δ, and the weight of each node's example.
    costs: Array
    weights: Array


class Workspace(NamedTuple):
    """Room for one segment, counted from its first entry, label and node."""

    scores: Array
    # What the entries count for in the worst labelling.
    away_scores: Array
    # For each label, the highest score below it and the lowest in use.
    highest: Array
    lowest: Array
    # For each node, its entries in the best labelling and the worst, and their columns.
    toward: Indices
    away: Indices
    toward_column: Indices
    away_column: Indices
    # The nodes of each piece are a linked list from its first.
    following: Indices


@inlined
def _score(
    lattice: Lattice, scoring: Scoring, state: WeightState, first: int, last: int, work: Workspace
) -> float:
    """Score the entries of these nodes, and return the mean score under their marginals."""
    origin = lattice.block_ends[first]
    scores = work.scores
    k = np.uintp(state.k)
    mean = 0.0
    for node in range(first, last):
        begin = lattice.block_ends[node]
        end = lattice.block_ends[node + 1]
        size = lattice.label_ends[node + 1] - lattice.label_ends[node]
        for column in range(size):
            label = np.uintp(lattice.own_labels[begin + column])
            score = 0.0
            for place in range(scoring.spans[node, 0], scoring.spans[node, 1]):
                score += scoring.data[place] * state.w[scoring.columns[place] * k + label]
            for entry in range(begin + column, end, size):
                scores[entry - origin] = score + scoring.costs[entry]
        for place in range(scoring.edge_spans[node, 0], scoring.edge_spans[node, 1]):
            direction = scoring.directions[place]
            for entry in range(begin, end):
                slot = scoring.slots[
                    direction, lattice.parent_labels[entry], lattice.own_labels[entry]
                ]
                if slot >= 0:
                    weight = state.w[scoring.edge_indices[place] + slot]
                    scores[entry - origin] += scoring.edge_data[place] * weight
        for entry in range(begin, end):
            if lattice.shares[entry] > 0:
                mean += lattice.shares[entry] * scores[entry - origin]
    return mean


@inlined
def _pass_up(lattice: Lattice, first: int, last: int, barrier: float, work: Workspace) -> float:
    """Send the highest and the lowest scores from the leaves up, and return the highest of all."""
    origin = lattice.block_ends[first]
    ends = lattice.label_ends
    for label in range(ends[last] - ends[first]):
        work.highest[label] = 0.0
        work.lowest[label] = 0.0
    high = 0.0
    for node in range(last - 1, first - 1, -1):
        own = ends[node] - ends[first]
        size = ends[node + 1] - ends[node]
        above = ends[max(lattice.parents[node], first)] - ends[first]
        for row in range(lattice.block_ends[node], lattice.block_ends[node + 1], size):
            high = -np.inf
            low = np.inf
            for column in range(size):
                score = work.scores[row + column - origin]
                high = max(high, score + work.highest[own + column])
                share = lattice.shares[row + column]
                in_use = score + barrier / share if share > 0 else np.inf
                work.away_scores[row + column - origin] = in_use
                low = min(low, in_use + work.lowest[own + column])
            if node > first:
                work.highest[above] += high
                work.lowest[above] += low
                above += 1
    return high


@inlined
def _pass_down(lattice: Lattice, first: int, last: int, work: Workspace) -> None:
    """Choose the best labelling and the worst, and link the nodes of each piece."""
    origin = lattice.block_ends[first]
    ends = lattice.label_ends
    for node in range(first, last):
        at = node - first
        own = ends[node] - ends[first]
        size = ends[node + 1] - ends[node]
        toward = lattice.block_ends[node]
        away = toward
        work.following[at] = -1
        if at:
            parent = lattice.parents[node] - first
            toward += size * work.toward_column[parent]
            away += size * work.away_column[parent]
            if toward != away:
                work.following[at] = work.following[parent]
                work.following[parent] = at
        high = -np.inf
        low = np.inf
        best = 0
        worst = 0
        for column in range(size):
            score = work.scores[toward + column - origin] + work.highest[own + column]
            if score > high:
                high = score
                best = column
            score = work.away_scores[away + column - origin] + work.lowest[own + column]
            if score < low:
                low = score
                worst = column
        work.toward_column[at] = best
        work.away_column[at] = worst
        work.toward[at] = toward + best
        work.away[at] = away + worst


@inlined
def _gather(
    lattice: Lattice,
    scoring: Scoring,
    state: WeightState,
    node: int,
    toward: int,
    away: int,
    count: int,
) -> int:
    """Add the difference of two entries' features to `scratch`, and count its entries in use."""
    scratch = state.scratch
    touched = state.touched
    gains = lattice.own_labels[toward]
    loses = lattice.own_labels[away]
    if gains != loses:
        for place in range(scoring.spans[node, 0], scoring.spans[node, 1]):
            row = scoring.columns[place] * state.k
            count = add_to_scratch(scratch, touched, count, row + gains, scoring.data[place])
            count = add_to_scratch(scratch, touched, count, row + loses, -scoring.data[place])
    for place in range(scoring.edge_spans[node, 0], scoring.edge_spans[node, 1]):
        for entry, sign in ((toward, 1.0), (away, -1.0)):
            slot = scoring.slots[
                scoring.directions[place], lattice.parent_labels[entry], lattice.own_labels[entry]
            ]
            if slot >= 0:
                j = scoring.edge_indices[place] + slot
                count = add_to_scratch(scratch, touched, count, j, sign * scoring.edge_data[place])
    return count


@inlined
def _line_search(state: WeightState, count: int, cost: float, most: float) -> float:
    """Return how much mass to move along the direction in `scratch`, whose Δ is `cost`.

    A weight that rests at zero or on a bound adds no curvature until it leaves. If some do so
    within the step, it is cut back to where the chord of the slope is zero.
    """
    k = np.uint32(state.k)
    parameters = state.parameters
    slope = cost
    curvature = 1e-300
    any_rests = False
    for place in range(count):
        j = np.uint32(state.touched[place])
        row = j // k
        w = state.w[j]
        rests = (w == 0) & (parameters[row, L1] > 0)
        rests |= (w == parameters[row, LOWER]) | (w == parameters[row, UPPER])
        any_rests |= rests
        slope += state.scratch[j] * w
        curvature += (not rests) * state.scratch[j] ** 2 * parameters[row, INVERSE_L2]
    if not slope > 0:
        return 0.0
    mass = min(slope / curvature, most)
    if not any_rests:
        return mass
    at_end = cost
    for place in range(count):
        j = np.uint32(state.touched[place])
        theta = state.theta[j] - mass * state.scratch[j]
        at_end += state.scratch[j] * weight_at(theta, parameters, j // k)
    return mass * min(slope / max(slope - at_end, 1e-300), 1.0)


@step
def _move(
    lattice: Lattice, scoring: Scoring, state: WeightState, first: int, head: int, work: Workspace
) -> None:
    """Move mass from the worst labelling to the best, on the piece that begins at `head`."""
    shares = lattice.shares
    count = 0
    cost = 0.0
    most = 1.0
    at = head
    while at >= 0:
        toward = work.toward[at]
        away = work.away[at]
        count = _gather(lattice, scoring, state, first + at, toward, away, count)
        cost += scoring.costs[toward] - scoring.costs[away]
        most = min(most, shares[away])
        at = work.following[at]
    weight = scoring.weights[first]
    mass = _line_search(state, count, cost, weight * most) if most > 0 else 0.0
    k = np.uint32(state.k)
    for place in range(count):
        j = np.uint32(state.touched[place])
        state.theta[j] -= mass * state.scratch[j]
        state.w[j] = weight_at(state.theta[j], state.parameters, j // k)
        state.scratch[j] = 0.0
    at = head
    while at >= 0:
        left = shares[work.away[at]] - mass / weight
        shares[work.away[at]] = left if left > DUST else 0.0
        shares[work.toward[at]] += mass / weight
        at = work.following[at]


def workspace(lattice: Lattice) -> Workspace:
    """Return room for the largest segment of a lattice."""
    size = np.diff(lattice.block_ends[lattice.segment_ends]).max(initial=0)
    return Workspace(*np.empty((4, size)), *np.empty((5, size), np.intp))


@step
def _visit(
    lattice: Lattice,
    scoring: Scoring,
    state: WeightState,
    work: Workspace,
    segment: int,
    least: float,
    barrier: float,
) -> float:
    """Return a segment's gap, and take steps in it if that is above `least`."""
    first = lattice.segment_ends[segment]
    last = lattice.segment_ends[segment + 1]
    mean = _score(lattice, scoring, state, first, last, work)
    barrier /= scoring.weights[first] * (last - first) + 1e-300
    gap = scoring.weights[first] * max(_pass_up(lattice, first, last, barrier, work) - mean, 0.0)
    if gap <= least:
        return gap
    _pass_down(lattice, first, last, work)
    for at in range(last - first):
        parent = lattice.parents[first + at] - first
        is_head = at == 0 or work.toward_column[parent] == work.away_column[parent]
        if is_head and work.toward[at] != work.away[at]:
            _move(lattice, scoring, state, first, at, work)
    return gap


@compiled
def sweep(
    lattice: Lattice,
    scoring: Scoring,
    state: WeightState,
    work: Workspace,
    gaps: Array,
    least: float,
    order: Indices,
    barrier: float,
) -> None:
    """Visit these segments, note each one's gap, and improve those above `least`.

    The `barrier` is a fraction of a segment's last gap for each of its nodes.
    """
    for segment in order:
        gaps[segment] = _visit(
            lattice, scoring, state, work, segment, least, barrier * gaps[segment]
        )
