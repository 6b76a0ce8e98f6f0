"""The compiled inner loops of `smo`, on the kernel's block for a working set."""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiled import compiled

# The slope of a direction that a bound forbids.
BLOCKED = 1e300


@compiled
def _own(shape: Array, i: int, x: float, rising: bool) -> tuple[float, float, float]:
    """The slope and curvature of variable i's own cost at x, and how far it can go that way."""
    lower, upper, below, above, softness, barrier = shape[i]
    positive = x >= 0 if rising else x > 0
    slope = (above if positive else below) + softness * x
    curvature = softness
    if barrier > 0:
        left = max(upper - lower - abs(x), 1e-300)
        slope += barrier / left if upper > 0 else -barrier / left
        curvature += barrier / left**2
    room = upper - x if rising else x - lower
    if below != above and positive != rising:
        room = abs(x)
    return slope, curvature, room


@compiled
def slopes(shape: Array, alpha: Array, up: Array, down: Array, first: int, last: int) -> None:
    """Set the slopes of their own costs for raising and for lowering these variables."""
    for i in range(first, last):
        slope, _, room = _own(shape, i, alpha[i], True)
        up[i] = slope if room > 0 else BLOCKED
        slope, _, room = _own(shape, i, alpha[i], False)
        down[i] = slope if room > 0 else -BLOCKED


@compiled
def _length(shape: Array, alpha: Array, i: int, j: int, pull: float, bend: float) -> float:
    """The best t in raising variable i and lowering j by it, where −1 stands for neither. `pull`
    and `bend` are the slope and curvature of the kernel's part."""
    low = 0.0
    high = BLOCKED
    t = 0.0
    exact = True
    for attempt in range(50):
        slope = pull + bend * t
        curvature = bend
        for index, sign in ((i, 1.0), (j, -1.0)):
            if index >= 0:
                own = _own(shape, index, alpha[index] + sign * t, sign > 0)
                slope = slope + sign * own[0]
                curvature = curvature + own[1]
                if attempt == 0:
                    high = min(high, own[2])
                    exact = exact and shape[index, 5] == 0
        step = -slope / curvature
        if exact or abs(step) <= 1e-4 * t:
            return min(t + step, high)
        low, high = (t, high) if slope < 0 else (low, t)
        if t + step < high and t + step > low:
            t += step
        elif attempt == 0 and _falls_to_the_end(shape, alpha, i, j, pull + bend * high, high):
            return high
        else:
            t = (low + high) / 2
    return t


@compiled
def _falls_to_the_end(shape: Array, alpha: Array, i: int, j: int, pull: float, t: float) -> bool:
    rising = _own(shape, i, alpha[i] + t, False)[0] if i >= 0 else 0.0
    return pull + rising - (_own(shape, j, alpha[j] - t, True)[0] if j >= 0 else 0.0) <= 0


@compiled
def _move(shape: Array, alpha: Array, i: int, t: float) -> None:
    """A step that uses up the room lands on the bound exactly."""
    room = _own(shape, i, alpha[i], t > 0)[2]
    crossing = shape[i, 2] != shape[i, 3] and alpha[i] * t < 0
    end = 0.0 if crossing else shape[i, 1 if t > 0 else 0]
    alpha[i] = end if abs(t) >= room else alpha[i] + t


@compiled
def descend(
    K: Array, shape: Array, alpha: Array, f: Array, paired: bool, goal: float, most: int
) -> tuple[int, float]:
    """Steps on ½α′Kα + Σ own costs, keeping f = Kα + a constant, until no variable or pair has a
    slope over `goal`. Pairs keep Σα, and are chosen by second-order gain (Fan, Chen and Lin 2005).
    Returns the steps taken and the steepest slope left."""
    m = len(alpha)
    up = np.empty(m)
    down = np.empty(m)
    gains = np.empty(m)
    slopes(shape, alpha, up, down, 0, m)
    own = np.diag(K).copy()
    floor = 1e-13 * own.max() + 1e-300
    stiff = own + shape[:, 4]
    steepest = np.inf
    for step in range(most):
        i = 0
        least = BLOCKED
        highest = -BLOCKED
        for t in range(m):
            if f[t] + up[t] < least:
                i = t
                least = f[t] + up[t]
            if f[t] + down[t] > highest:
                highest = f[t] + down[t]
        steepest = highest - least if paired else max(highest, -least)
        if steepest <= goal:
            return step, steepest
        row = K[i]
        own_i = stiff[i]
        if paired:
            for t in range(m):
                slope = max(f[t] + down[t] - least, 0.0)
                gains[t] = slope * slope / max(own_i + stiff[t] - 2 * row[t], floor)
        else:
            for t in range(m):
                slope = max(max(f[t] + down[t], -f[t] - up[t]), 0.0)
                gains[t] = slope * slope / max(stiff[t], floor)
        j = 0
        best = -1.0
        for t in range(m):
            if gains[t] > best:
                j = t
                best = gains[t]
        if paired:
            bend = max(own[i] + own[j] - 2 * row[j], floor)
            rise = fall = _length(shape, alpha, i, j, f[i] - f[j], bend)
        elif f[j] + up[j] < 0:
            i = j
            rise = _length(shape, alpha, j, -1, f[j], max(own[j], floor))
            fall = 0.0
        else:
            i = j
            rise = 0.0
            fall = _length(shape, alpha, -1, j, -f[j], max(own[j], floor))
        for index, change in ((i, rise), (j, -fall)):
            if change != 0:
                _move(shape, alpha, index, change)
                slopes(shape, alpha, up, down, index, index + 1)
        first = K[i]
        second = K[j]
        for t in range(m):
            f[t] += rise * first[t] - fall * second[t]
    return most, steepest


@compiled
def trade(K: Array, u: Array, r: Array, goal: float, most: int) -> int:
    """For the multiclass hinge. Row i spreads its weight over the classes as u[:, i], and r holds
    their scores with costs. In passes over the rows, weight goes from a row's lowest class in use
    to its highest, where they differ by much. Returns the steps taken."""
    k, m = u.shape
    level = np.inf
    steps = 0
    while steps < most:
        steepest = 0.0
        for i in range(m):
            high = 0
            low = -1
            for c in range(k):
                if r[c, i] > r[high, i]:
                    high = c
                if u[c, i] > 0 and (low < 0 or r[c, i] < r[low, i]):
                    low = c
            slope = r[high, i] - r[low, i]
            steepest = max(steepest, slope)
            if slope > level:
                moved = min(slope / (2 * K[i, i] + 1e-300), u[low, i])
                u[high, i], u[low, i] = u[high, i] + moved, u[low, i] - moved
                row = K[i]
                falling = r[high]
                rising = r[low]
                for t in range(m):
                    falling[t] -= moved * row[t]
                for t in range(m):
                    rising[t] += moved * row[t]
                steps += 1
        if steepest <= goal:
            break
        level = max(steepest / 4, goal)
        steps = steps + 1
    return steps
