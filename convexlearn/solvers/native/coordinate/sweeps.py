"""The compiled inner loop of `coordinate_descent`. Importing this loads numba."""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, inlined, step
from convexlearn.solvers.native.coordinate.sweep_state import (
    DENSE,
    GRAM,
    SPARSE,
    Penalty,
    Quadratic,
)

# Sweeps between extrapolations.
_MEMORY = 6
_POWER_STEPS = 6


@inlined
def _slope(q: Quadratic, j: int, c: int) -> float:
    line = min(c, len(q.centre) - 1)
    start = q.starts[j]
    total = 0.0
    if q.kind == GRAM:
        total = q.R[c, j]
    elif q.kind == DENSE:
        column = q.values[start : start + q.R.shape[1]]
        if len(q.M):
            for i in range(len(column)):
                total += column[i] * (q.R[c, i] - q.h[c, i] * q.M[i])
        else:
            for i in range(len(column)):
                total += column[i] * q.R[c, i]
    else:
        column = q.values[start : q.starts[j + 1]]
        rows = q.rows[start : q.starts[j + 1]]
        if len(q.M):
            for e in range(len(column)):
                total += column[e] * (q.R[c, rows[e]] - q.h[c, rows[e]] * q.M[rows[e]])
        else:
            for e in range(len(column)):
                total += column[e] * q.R[c, rows[e]]
    return total - q.centre[line, j] * q.T[c]


@inlined
def _move(q: Quadratic, j: int, c: int, by: float) -> None:
    line = min(c, len(q.centre) - 1)
    start = q.starts[j]
    q.T[c] += by * q.centre[line, j] * q.mass[line]
    if q.kind == SPARSE:
        column = q.values[start : q.starts[j + 1]]
        rows = q.rows[start : q.starts[j + 1]]
        for e in range(len(column)):
            q.R[c, rows[e]] += by * q.h[line, rows[e]] * column[e]
        for e in range(len(column) if len(q.M) else 0):
            q.M[rows[e]] += by * q.h[c, rows[e]] * q.coupling[rows[e]] * column[e]
        return
    column = q.values[start : start + q.R.shape[1]]
    if q.kind == GRAM:
        for i in range(len(column)):
            q.R[c, i] += by * column[i]
        return
    for i in range(len(column)):
        q.R[c, i] += by * q.h[line, i] * column[i]
    for i in range(len(q.M)):
        q.M[i] += by * q.h[c, i] * q.coupling[i] * column[i]


@step
def _slopes(q: Quadratic, first: int, last: int, found: Array) -> None:
    for j in range(first, last):
        for c in range(len(found)):
            found[c, j] = _slope(q, j, c)


@step
def _moves(q: Quadratic, first: int, last: int, by: Array) -> None:
    for j in range(first, last):
        for c in range(len(by)):
            if by[c, j] != 0:
                _move(q, j, c, by[c, j])


@step
def _overlap(q: Quadratic, first: int, last: int, nudge: float, scratch: Array) -> float:
    """The largest eigenvalue of a group's block of the Hessian, scaled to a unit diagonal, by the
    power method. Sweeps converge as long as this is over half of the truth, and fastest a little
    below it."""
    base = scratch[0]
    at = scratch[1]
    aim = scratch[2]
    k = len(q.R)
    _slopes(q, first, last, base)
    for j in range(first, last):
        for c in range(k):
            at[c, j], aim[c, j] = 0.0, 0.5 + np.sin(j + 7.0 * c)
    length = np.sqrt((last - first) * k * 0.75)
    for turn in range(_POWER_STEPS + 1):
        for j in range(first, last):
            for c in range(k):
                size = nudge / np.sqrt(q.diagonal[min(c, len(q.diagonal) - 1), j]) / length
                to = aim[c, j] * size if turn < _POWER_STEPS else 0.0
                aim[c, j], at[c, j] = to - at[c, j], to
        _moves(q, first, last, aim)
        if turn < _POWER_STEPS:
            _slopes(q, first, last, aim)
            length = 1e-30
            for j in range(first, last):
                for c in range(k):
                    size = nudge * np.sqrt(q.diagonal[min(c, len(q.diagonal) - 1), j])
                    aim[c, j] = (aim[c, j] - base[c, j]) / size
                    length += aim[c, j] ** 2
            length = np.sqrt(length)
    return max(0.75 * length, 1.0)


@inlined
def _step_group(
    q: Quadratic, pen: Penalty, X: Array, first: int, last: int, overlap: float, scratch: Array
) -> float:
    """A proximal step in the metric overlap·diagonal. The new X is push/(bend + weight²/t), where
    t = ‖weight ⊙ X‖ comes from Newton's method on a secular equation."""
    push = scratch[0]
    bend = scratch[1]
    k = len(X)
    beyond = 0.0
    _slopes(q, first, last, push)
    for j in range(first, last):
        for c in range(k):
            own = overlap * q.diagonal[min(c, len(q.diagonal) - 1), j]
            free = own * X[c, j] - push[c, j]
            push[c, j] = free - min(max(free, -pen.l1[j]), pen.l1[j])
            bend[c, j] = own + pen.l2[j]
            beyond += (push[c, j] / pen.weight[j]) ** 2
    t = 0.0
    for _ in range(50 if beyond > 1 else 0):
        squares = fall = 0.0
        for j in range(first, last):
            for c in range(k):
                inverse = 1 / (bend[c, j] * t + pen.weight[j] ** 2)
                square = (pen.weight[j] * push[c, j] * inverse) ** 2
                squares += square
                fall += square * bend[c, j] * inverse
        change = squares * (np.sqrt(squares) - 1) / fall
        t += change
        if change <= 1e-9 * t:
            break
    moved = 0.0
    for j in range(first, last):
        for c in range(k):
            new = push[c, j] * t / (bend[c, j] * t + pen.weight[j] ** 2)
            push[c, j], X[c, j] = new - X[c, j], new
            moved += (push[c, j] * bend[c, j] / pen.level[j]) ** 2
    _moves(q, first, last, push)
    return np.sqrt(moved)


@step
def _sweep(
    q: Quadratic,
    pen: Penalty,
    X: Array,
    groups: Indices,
    overlaps: Array,
    nudge: float,
    scratch: Array,
) -> float:
    """One step on each of these groups. Returns the largest violation that it met."""
    worst = 0.0
    for g in groups:
        j = pen.ends[g]
        last = pen.ends[g + 1]
        if pen.weight[j] > 0:
            if overlaps[g] == 0:
                alone = last == j + 1 and not len(q.M)
                overlaps[g] = 1.0 if alone else _overlap(q, j, last, nudge, scratch)
            worst = max(worst, _step_group(q, pen, X, j, last, overlaps[g], scratch))
            continue
        for c in range(len(X)):
            own = q.diagonal[min(c, len(q.diagonal) - 1), j]
            free = own * X[c, j] - _slope(q, j, c)
            new = (free - min(max(free, -pen.l1[j]), pen.l1[j])) / (own + pen.l2[j])
            new = min(max(new, pen.lower[j]), pen.upper[j])
            if new != X[c, j]:
                _move(q, j, c, new - X[c, j])
                worst = max(worst, abs(new - X[c, j]) * (own + pen.l2[j]) / pen.level[j])
                X[c, j] = new
    return worst


@step
def _jump(q: Quadratic, pen: Penalty, X: Array, to: Array, groups: Indices) -> float:
    """Exchange X and `to` on these groups. Returns the change in the objective."""
    change = 0.0
    for g in groups:
        before = after = 0.0
        for j in range(pen.ends[g], pen.ends[g + 1]):
            for c in range(len(X)):
                old = X[c, j]
                new = to[c, j]
                if new != old:
                    own = q.diagonal[min(c, len(q.diagonal) - 1), j]
                    slope = _slope(q, j, c) + (own * (new - old) + pen.l2[j] * (new + old)) / 2
                    change += (new - old) * slope + pen.l1[j] * (abs(new) - abs(old))
                    _move(q, j, c, new - old)
                    X[c, j], to[c, j] = new, old
                before += (pen.weight[j] * old) ** 2
                after += (pen.weight[j] * new) ** 2
        change += np.sqrt(after) - np.sqrt(before)
    return change


@step
def _extrapolate(
    q: Quadratic, pen: Penalty, history: Array, groups: Indices, system: Array, to: Array
) -> None:
    """Anderson's mixture of the latest iterates, within the orthant and bounds of the last."""
    size = len(history) - 1
    steps = system[size]
    for a in range(size):
        for b in range(size):
            system[a, b] = 0.0
    for c in range(to.shape[0]):
        for g in groups:
            for j in range(pen.ends[g], pen.ends[g + 1]):
                for a in range(size):
                    steps[a] = history[a + 1, c, j] - history[a, c, j]
                    for b in range(a + 1):
                        system[b, a] += (
                            steps[a] * steps[b] * q.diagonal[min(c, len(q.diagonal) - 1), j]
                        )
    # Solve system·mixture = 1, on the upper triangle.
    for a in range(size):
        system[a, a] = system[a, a] * (1 + 1e-12) + 1e-300
        system[a, size] = 1.0
    for a in range(size):
        for b in range(a + 1, size):
            for e in range(b, size + 1):
                system[b, e] -= system[a, b] / system[a, a] * system[a, e]
    total = 0.0
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            system[a, size] -= system[a, b] * steps[b]
        steps[a] = system[a, size] / system[a, a]
        total += steps[a]
    for c in range(to.shape[0]):
        for g in groups:
            for j in range(pen.ends[g], pen.ends[g + 1]):
                new = now = history[size, c, j]
                for a in range(size - 1):
                    new += steps[a] / total * (history[a + 1, c, j] - now)
                if not abs(new) < np.inf:
                    new = now
                elif now == 0 or (new * now < 0 and pen.l1[j] > 0):
                    new = 0.0
                to[c, j] = min(max(new, pen.lower[j]), pen.upper[j])


@compiled
def descend(
    q: Quadratic, pen: Penalty, X: Array, overlaps: Array, goal: float, cycles: int, nudge: float
) -> float:
    """Cycles of a sweep over all groups, several over those that are not zero, and an extrapolation
    that is kept if it helps (Bertrand and Massias 2021). Returns the violation that is left."""
    k, m = X.shape
    everyone = np.arange(len(overlaps))
    active = np.arange(len(overlaps))
    history = np.empty((_MEMORY + 1, k, m))
    scratch = np.empty((3, k, m))
    system = np.empty((_MEMORY + 1, _MEMORY + 1))
    for cycle in range(cycles + 1):
        worst = _sweep(q, pen, X, everyone, overlaps, nudge, scratch)
        if worst <= goal or cycle == cycles:
            return worst
        count = 0
        for g in everyone:
            used = False
            for j in range(pen.ends[g], pen.ends[g + 1]):
                for c in range(k):
                    used |= X[c, j] != 0
            active[count] = g
            count += used
        for age in range(_MEMORY + 1):
            if age and _sweep(q, pen, X, active[:count], overlaps, nudge, scratch) <= goal:
                break
            for c in range(k):
                for j in range(m):
                    history[age, c, j] = X[c, j]
        else:
            _extrapolate(q, pen, history, active[:count], system, scratch[0])
            for _ in range(2):
                if _jump(q, pen, X, scratch[0], active[:count]) < 0:
                    break
    return np.inf
