"""The compiled inner loops of `smo`, on the kernel's block for a working set.

Each variable has a cost of its own, beside the kernel's quadratic. `costs` has a row for each: the
fields of `SeparableConjugate`, which are lower, upper, below, above, softness and barrier.
"""

import numpy as np

from convexlearn.arrays import Array
from convexlearn.compiled import compiled

# The slope of a direction that a bound forbids.
BLOCKED = 1e300


@compiled
def _separable_cost(costs: Array, i: int, x: float, rising: bool) -> tuple[float, float, float]:
    """Return the slope and curvature of variable i's cost at x, and its slack in one direction."""
    lower, upper, below, above, softness, barrier = costs[i]
    positive = x >= 0 if rising else x > 0
    slope = (above if positive else below) + softness * x
    curvature = softness
    if barrier > 0:
        left = max(upper - lower - abs(x), 1e-300)
        slope += barrier / left if upper > 0 else -barrier / left
        curvature += barrier / left**2
    slack = upper - x if rising else x - lower
    if below != above and positive != rising:
        slack = abs(x)
    return slope, curvature, slack


@compiled
def slopes(costs: Array, alpha: Array, up: Array, down: Array, first: int, last: int) -> None:
    """Set the slopes of their own costs for raising and for lowering these variables."""
    for i in range(first, last):
        slope, _, slack = _separable_cost(costs, i, alpha[i], True)
        up[i] = slope if slack > 0 else BLOCKED
        slope, _, slack = _separable_cost(costs, i, alpha[i], False)
        down[i] = slope if slack > 0 else -BLOCKED


@compiled
def _step_length(
    costs: Array, alpha: Array, i: int, j: int, kernel_slope: float, kernel_curvature: float
) -> float:
    """Return the best t for raising variable i and lowering j by it, where −1 is neither."""
    low = 0.0
    high = BLOCKED
    t = 0.0
    exact = True
    for attempt in range(50):
        slope = kernel_slope + kernel_curvature * t
        curvature = kernel_curvature
        for index, sign in ((i, 1.0), (j, -1.0)):
            if index >= 0:
                cost = _separable_cost(costs, index, alpha[index] + sign * t, sign > 0)
                slope = slope + sign * cost[0]
                curvature = curvature + cost[1]
                if attempt == 0:
                    high = min(high, cost[2])
                    exact = exact and costs[index, 5] == 0
        step = -slope / curvature
        if exact or abs(step) <= 1e-4 * t:
            return min(t + step, high)
        if slope < 0:
            low = t
        else:
            high = t
        if t + step < high and t + step > low:
            t += step
        elif attempt == 0 and _falls_to_the_end(
            costs, alpha, i, j, kernel_slope + kernel_curvature * high, high
        ):
            return high
        else:
            t = (low + high) / 2
    return t


@compiled
def _falls_to_the_end(
    costs: Array, alpha: Array, i: int, j: int, kernel_slope: float, t: float
) -> bool:
    """Return whether the objective is still falling at the end t of the step."""
    rising = _separable_cost(costs, i, alpha[i] + t, False)[0] if i >= 0 else 0.0
    return (
        kernel_slope
        + rising
        - (_separable_cost(costs, j, alpha[j] - t, True)[0] if j >= 0 else 0.0)
        <= 0
    )


@compiled
def _move(costs: Array, alpha: Array, i: int, t: float) -> None:
    """Add t to variable i. A step that uses up the slack lands on the bound exactly."""
    slack = _separable_cost(costs, i, alpha[i], t > 0)[2]
    crossing = costs[i, 2] != costs[i, 3] and alpha[i] * t < 0
    end = 0.0 if crossing else costs[i, 1 if t > 0 else 0]
    alpha[i] = end if abs(t) >= slack else alpha[i] + t


@compiled
def descend(
    K: Array, costs: Array, alpha: Array, f: Array, paired: bool, goal: float, most: int
) -> tuple[int, float]:
    """Take steps on ½α′Kα + Σ costs, until no variable or pair has a slope over `goal`.

    It keeps f = Kα + a constant. Pairs keep Σα, and are chosen by second-order gain (Fan, Chen and
    Lin 2005). Return the number of steps taken and the steepest slope left.
    """
    m = len(alpha)
    up = np.empty(m)
    down = np.empty(m)
    gains = np.empty(m)
    slopes(costs, alpha, up, down, 0, m)
    diagonal = np.diag(K).copy()
    floor = 1e-13 * diagonal.max() + 1e-300
    curvatures = diagonal + costs[:, 4]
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
        curvature_i = curvatures[i]
        if paired:
            for t in range(m):
                slope = max(f[t] + down[t] - least, 0.0)
                gains[t] = slope * slope / max(curvature_i + curvatures[t] - 2 * row[t], floor)
        else:
            for t in range(m):
                slope = max(max(f[t] + down[t], -f[t] - up[t]), 0.0)
                gains[t] = slope * slope / max(curvatures[t], floor)
        j = 0
        best = -1.0
        for t in range(m):
            if gains[t] > best:
                j = t
                best = gains[t]
        if paired:
            kernel_curvature = max(diagonal[i] + diagonal[j] - 2 * row[j], floor)
            rise = _step_length(costs, alpha, i, j, f[i] - f[j], kernel_curvature)
            fall = rise
        elif f[j] + up[j] < 0:
            i = j
            rise = _step_length(costs, alpha, j, -1, f[j], max(diagonal[j], floor))
            fall = 0.0
        else:
            i = j
            rise = 0.0
            fall = _step_length(costs, alpha, -1, j, -f[j], max(diagonal[j], floor))
        for index, change in ((i, rise), (j, -fall)):
            if change != 0:
                _move(costs, alpha, index, change)
                slopes(costs, alpha, up, down, index, index + 1)
        first = K[i]
        second = K[j]
        for t in range(m):
            f[t] += rise * first[t] - fall * second[t]
    return most, steepest


@compiled
def descend_on_simplices(K: Array, u: Array, r: Array, goal: float, most: int) -> int:
    """Take steps on the dual of the multiclass hinge, and return their number.

    Row i spreads its weight over the classes as u[:, i], and r holds their scores with costs. In
    passes over the rows, weight goes from a row's lowest class in use to its highest, where they
    differ by much.
    """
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
                u[high, i] += moved
                u[low, i] -= moved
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
        steps += 1
    return steps
