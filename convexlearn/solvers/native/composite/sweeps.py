"""Compiled sweeps of block coordinate ascent on the dual of a prox. Importing this loads numba.

The prox is x = v − mobility ⊙ Σ A'α. Each sweep maximises over the duals of one term, moves x to
match, and returns the squared length of that move in the prox's metric, Σ Δx²/mobility. An entry
that a penalty holds at zero is set to zero exactly.
"""

from typing import Any

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiled import compiled, inlined, step

_MOST_NEWTON_STEPS = 50
# The rows of a piece's `parameters`.
LOWER, UPPER, SOFTNESS, KINK = range(4)
# A chain has the first two, and then this.
DUAL = 2


@compiled
def over_rows(
    values: Array, columns: Any, starts: Any, parameters: Array, u: Array, x: Array, mobility: Array
) -> float:
    """Maximise over the dual u of each row of a piece in turn."""
    moved = 0.0
    for i in range(len(u)):
        residual = -parameters[KINK, i]
        compliance = 0.0
        for e in range(starts[i], starts[i + 1]):
            residual += values[e] * x[columns[e]]
            compliance += values[e] * values[e] * mobility[columns[e]]
        softness = parameters[SOFTNESS, i]
        wanted = (compliance * u[i] + residual) / (compliance + softness + 1e-300)
        new = min(max(wanted, parameters[LOWER, i]), parameters[UPPER, i])
        change = new - u[i]
        u[i] = new
        moved += compliance * change * change
        for e in range(starts[i], starts[i + 1]):
            x[columns[e]] -= mobility[columns[e]] * values[e] * change
        if new == wanted and softness == 0 and starts[i + 1] - starts[i] == 1:
            x[columns[starts[i]]] = parameters[KINK, i] / values[starts[i]]
    return moved


@compiled
def over_chains(
    nodes: Any, scales: Array, ends: Any, links: Array, own: Array, x: Array, mobility: Array
) -> float:
    """Maximise over all the duals of each chain of differences at once.

    Chain c has the `nodes` from ends[c] to ends[c + 1], whose values are y = scale·x. Column i of
    `links` has the interval and the dual of y[i + 1] − y[i], which are zero at a chain's last node.
    `own` has those of y[i] itself, as under `l1`.

    Where y > 0 the node's own dual is at its upper end, so the positive part of y is that of a
    plain chain with shifted targets. So is the negative part.
    """
    target, weight, shifted, y, negative = np.zeros((5, len(nodes)))
    scratch = np.empty((5, 2 * len(nodes) + 2))
    moved = 0.0
    for c in range(len(ends) - 1):
        first, end = ends[c], ends[c + 1]
        before = total = largest = 0.0
        has_own = False
        for i in range(first, end):
            compliance = scales[i] * scales[i] * mobility[nodes[i]]
            pull = before - links[DUAL, i] + own[DUAL, i]
            target[i] = scales[i] * x[nodes[i]] + compliance * pull
            weight[i] = 1 / compliance
            before = links[DUAL, i]
            total += weight[i]
            largest = max(largest, abs(target[i]))
            has_own |= own[LOWER, i] < own[UPPER, i]
        # No dual need exceed this, so it stands in for an infinite end.
        reach = 2 * total * largest
        for i in range(first, end):
            shifted[i] = target[i] - min(own[UPPER, i], reach) / weight[i]
        _fuse(shifted, weight, links, reach, first, end, y, scratch)
        if has_own:
            for i in range(first, end):
                shifted[i] = target[i] - max(own[LOWER, i], -reach) / weight[i]
            _fuse(shifted, weight, links, reach, first, end, negative, scratch)
        for i in range(first, end):
            if has_own:
                y[i] = max(y[i], 0.0) + min(negative[i], 0.0)
            moved += weight[i] * (y[i] - scales[i] * x[nodes[i]]) ** 2
            x[nodes[i]] = y[i] / scales[i]
            shifted[i] = weight[i] * (y[i] - target[i])
        _balance(shifted, y, links, own, first, end, scratch)
    return moved


@step
def _balance(
    force: Array, y: Array, links: Array, own: Array, first: int, end: int, scratch: Array
) -> None:
    """Set duals that suit y and have  link[i] = link[i − 1] + force[i] + own[i].

    A pass forwards finds the values that each link can take, and one backwards picks among them.
    """
    least, most = scratch[0], scratch[1]
    low = high = 0.0
    for i in range(first, end - 1):
        low += force[i] + _end_held(own, i, y[i], LOWER)
        high += force[i] + _end_held(own, i, y[i], UPPER)
        lower = _end_held(links, i, y[i + 1] - y[i], LOWER)
        upper = _end_held(links, i, y[i + 1] - y[i], UPPER)
        low = least[i] = min(max(low, lower), upper)
        high = most[i] = min(max(high, lower), upper)
    for i in range(end - 1, first - 1, -1):
        lower = _end_held(own, i, y[i], LOWER)
        upper = _end_held(own, i, y[i], UPPER)
        before = 0.0
        if i > first:
            wanted = links[DUAL, i] - force[i] - min(max(0.0, lower), upper)
            before = links[DUAL, i - 1] = min(max(wanted, least[i - 1]), most[i - 1])
        own[DUAL, i] = min(max(links[DUAL, i] - force[i] - before, lower), upper)


@inlined
def _end_held(intervals: Array, i: int, z: float, side: int) -> float:
    """Return one end of the duals that suit z: all of the interval at zero, and else one end."""
    end: float = intervals[UPPER if z > 0 else LOWER, i]
    return end if z != 0 and abs(end) < np.inf else intervals[side, i]


@step
def _fuse(
    target: Array,
    weight: Array,
    links: Array,
    reach: float,
    first: int,
    end: int,
    y: Array,
    scratch: Array,
) -> None:
    """Minimise Σ ½·weight·(y − target)² + Σ max over the interval of u·(y[i + 1] − y[i]).

    This is dynamic programming (Johnson 2013). The slope of the cost of the nodes so far is
    piecewise linear in the latest y, and passing a link clips it to the link's interval. Its knots
    are kept in order, each with what it adds to the line's gradient and to its offset.
    """
    knots, gradients, offsets, least, most = (
        scratch[0],
        scratch[1],
        scratch[2],
        scratch[3],
        scratch[4],
    )
    left = end - first
    right = left - 1
    lower = upper = 0.0
    for i in range(first, end):
        gradient = weight[i]
        offset = lower - weight[i] * target[i]
        lower = max(links[LOWER, i], -reach)
        while left <= right and gradient * knots[left] + offset < lower:
            gradient += gradients[left]
            offset += offsets[left]
            left += 1
        least[i] = (lower - offset) / gradient
        left -= 1
        knots[left], gradients[left], offsets[left] = least[i], gradient, offset - lower

        gradient = weight[i]
        offset = upper - weight[i] * target[i]
        upper = min(links[UPPER, i], reach)
        while left < right and gradient * knots[right] + offset > upper:
            gradient -= gradients[right]
            offset -= offsets[right]
            right -= 1
        most[i] = (upper - offset) / gradient
        right += 1
        knots[right], gradients[right], offsets[right] = most[i], -gradient, upper - offset
    y[end - 1] = least[end - 1]
    for i in range(end - 2, first - 1, -1):
        y[i] = min(max(y[i + 1], least[i]), most[i])


@compiled
def over_groups(
    scales: Array, columns: Any, starts: Any, level: float, alpha: Array, x: Array, mobility: Array
) -> float:
    """Maximise over each group's duals in turn, within the ball of radius `level`.

    With h = scale²·mobility they are (h·α + z)/(h + ν), at the least ν ≥ 0 that leaves them inside.
    """
    moved = 0.0
    for g in range(len(starts) - 1):
        nu = 0.0
        for _ in range(_MOST_NEWTON_STEPS if level > 0 else 0):
            squares = falling = 0.0
            for e in range(starts[g], starts[g + 1]):
                h = scales[e] * scales[e] * mobility[columns[e]]
                inverse = 1 / (h + nu)
                square = ((h * alpha[e] + scales[e] * x[columns[e]]) * inverse) ** 2
                squares += square
                falling += square * inverse
            if squares <= level * level * (1 + 1e-13):
                break
            # The inverse of the length is concave and nearly linear in ν.
            nu += (np.sqrt(squares) / level - 1) * squares / falling
        for e in range(starts[g], starts[g + 1]):
            h = scales[e] * scales[e] * mobility[columns[e]]
            pushed = h * alpha[e] + scales[e] * x[columns[e]]
            new = pushed / (h + nu) if level > 0 else 0.0
            moved += h * (new - alpha[e]) ** 2
            alpha[e] = new
            x[columns[e]] = (nu * new if level > 0 else pushed) / scales[e]
    return moved


@compiled
def water_level(heights: Array, widths: Array, volume: float, growth: float, guess: float) -> float:
    """Return the least level ≥ 0 at which Σ width·max(height − level, 0) ≤ volume + growth·level.

    The sum is convex and piecewise linear in the level, so Newton's method ends.
    """
    level = min(guess, heights.max() * (1 - 1e-9))
    for _ in range(len(heights) + 2):
        above = width = 0.0
        for i in range(len(heights)):
            counted = widths[i] if heights[i] > level else 0.0
            above += counted * heights[i]
            width += counted
        earlier = level
        level = max((above - volume) / (width + growth + 1e-300), 0.0)
        if abs(level - earlier) <= 1e-14 * level:
            break
    return level
