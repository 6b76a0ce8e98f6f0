"""The compiled loop of `active_set`. Importing this loads numba.

The face is the entries that are neither at a kink nor at a bound. Its Hessian is U'U, where U is
the upper triangle in the corner of `factor`, and `order` lists its entries. `ridge` has the `l2` at
which each entry was factorised, and −1 for those that are not.
"""

import math

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, step
from convexlearn.solvers.native.coordinate.face_factor import (
    JITTER,
    PAUSED,
    SOLVED,
    STALLED,
    WANTS_FACTOR,
)

# A factor serves while each `l2` is within this ratio of the one that it was made for.
_STALE = 1.3
_MOST_NEWTON_STEPS = 60
# Looking at one entry takes as long as this many visits.
_LOOK = 40.0
# From this many visits on, LAPACK's factorisation is worth leaving the loop for.
_LEAST_LAPACK = 5e6


@step
def _add(target: Array, source: Array, multiple: float) -> None:
    for i in range(len(target)):
        target[i] += multiple * source[i]


@step
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@step
def _rotate(row: Array, spare: Array, out: Array) -> None:
    """Write into `out` the rotation of two rows that clears the first entry of the spare one."""
    length = math.sqrt(row[0] * row[0] + spare[0] * spare[0])
    cosine = row[0] / length
    sine = spare[0] / length
    for i in range(len(out)):
        out[i] = cosine * row[i] + sine * spare[i]
        spare[i] = cosine * spare[i] - sine * row[i]


@compiled
def follow(
    gram: Array,
    l1s: Array,
    l2s: Array,
    allowances: Array,
    lower: Array,
    upper: Array,
    x: Array,
    gradient: Array,
    path: Array,
    factor: Array,
    order: Indices,
    ridge: Array,
    scratch: Array,
    size: int,
    credit: float,
    most_visits: float,
) -> tuple[int, int, int, float, float]:
    """Minimise under each row of penalties in turn, and write the minimisers into `path`.

    x and its gradient move along. Sweeps earn `credit`, with which the factor is brought up to date
    for a Newton step. Return why it ended, the rows done, the size, the credit and the visits.
    """
    m = len(x)
    y = scratch[0]
    pull = scratch[1]
    start = scratch[2]
    visits = 0.0
    for point in range(len(path)):
        l1 = l1s[point]
        l2 = l2s[point]
        allowed = allowances[point]
        newton_steps = 0
        is_settled = False
        while not is_settled:
            if visits > most_visits:
                return PAUSED, point, size, credit, visits
            if newton_steps > _MOST_NEWTON_STEPS:
                return STALLED, point, size, credit, visits
            k = 0.0
            changes = 0.0
            is_stale = False
            for j in range(m):
                is_on_face = ((x[j] != 0) | (l1[j] == 0)) & (lower[j] < x[j]) & (x[j] < upper[j])
                k += is_on_face
                changes += is_on_face != (ridge[j] >= 0)
                is_stale |= (ridge[j] >= 0) & ((ridge[j] < l2[j]) | (ridge[j] > _STALE * l2[j]))
                # NaN marks an entry that is off the face.
                slope = gradient[j] + l2[j] * x[j] + math.copysign(l1[j], x[j])
                pull[j] = -slope if is_on_face else math.nan
                start[j] = x[j]
            anew = k * k * k / 6
            update = changes * k * k / 2
            is_stale |= anew < update
            cost = anew if is_stale else update
            by_lapack = k * k * (k / 40 + 20)
            if cost > _LEAST_LAPACK and by_lapack < cost and by_lapack < credit:
                return WANTS_FACTOR, point, size, 0.0, visits + by_lapack
            takes_newton_step = k > 0 and cost <= credit + 6 * k * m
            if takes_newton_step:
                newton_steps += 1
                credit = 0.0
                visits += cost + k * m
                if is_stale:
                    size = 0
                    for j in range(m):
                        ridge[j] = -1.0
                entering = 0
                is_done = False
                while not is_done:
                    for a in range(size - 1, -1, -1):
                        if pull[order[a]] == pull[order[a]]:
                            continue
                        ridge[order[a]] = -1.0
                        size -= 1
                        for i in range(a, size):
                            order[i] = order[i + 1]
                            y[i] = factor[a, i + 1]
                        for i in range(a):
                            row = factor[i, a : size + 1]
                            for e in range(len(row) - 1):
                                row[e] = row[e + 1]
                        for i in range(a, size):
                            _rotate(factor[i + 1, i + 1 :], y[i:], factor[i, i:size])
                    while entering < m and (
                        ridge[entering] >= 0 or pull[entering] != pull[entering]
                    ):
                        entering += 1
                    # Solve with U', for an entry's column of the factor or else for the step.
                    source = gram[entering] if entering < m else pull
                    for a in range(size):
                        y[a] = source[order[a]]
                    for a in range(size):
                        y[a] /= factor[a, a]
                        _add(y[a + 1 : size], factor[a, a + 1 :], -y[a])
                    if entering < m:
                        diagonal = gram[entering, entering] + l2[entering]
                        left = diagonal - _dot(y[:size], y[:size])
                        y[size] = math.sqrt((left if left > 0 else 0.0) + JITTER * diagonal)
                        for a in range(size + 1):
                            factor[a, size] = y[a]
                        order[size] = entering
                        ridge[entering] = l2[entering]
                        size += 1
                        continue
                    # The step ends where the first entry meets a kink or a bound, and goes on
                    # without it.
                    length = 1.0
                    blocker = -1
                    blocked_at = 0.0
                    for a in range(size - 1, -1, -1):
                        y[a] = (y[a] - _dot(y[a + 1 : size], factor[a, a + 1 :])) / factor[a, a]
                        j = order[a]
                        side = upper[j] if y[a] > 0 else lower[j]
                        if (l1[j] > 0) & (x[j] * y[a] < 0) & (side * x[j] < 0):
                            side = 0.0
                        if abs(side - x[j]) < length * abs(y[a]):
                            length = abs((side - x[j]) / y[a])
                            blocker = j
                            blocked_at = side
                    for a in range(size):
                        x[order[a]] += length * y[a]
                        pull[order[a]] *= 1 - length
                    visits += 1.5 * size * size
                    is_done = blocker < 0 or visits > 2 * most_visits
                    if blocker >= 0:
                        x[blocker] = blocked_at
                        pull[blocker] = math.nan
                for j in range(m):
                    if x[j] != start[j]:
                        _add(gradient, gram[j], x[j] - start[j])
            is_settled = True
            cost = _LOOK * m
            for j in range(m):
                curvature = gram[j, j] + l2[j]
                free = gram[j, j] * x[j] - gradient[j]
                new = (free - math.copysign(l1[j], free)) / curvature if abs(free) > l1[j] else 0.0
                new = lower[j] if new < lower[j] else upper[j] if new > upper[j] else new
                is_off = abs(new - x[j]) * curvature > allowed[j]
                if is_off | ((new == 0) & (x[j] != 0)):
                    is_settled = False
                    # After a Newton step, the next one moves the face better.
                    if not (takes_newton_step & (ridge[j] >= 0) & (new != 0)):
                        _add(gradient, gram[j], new - x[j])
                        x[j] = new
                        cost += m
            credit += cost
            visits += cost
        for j in range(m):
            path[point, j] = x[j]
    return SOLVED, len(path), size, credit, visits
