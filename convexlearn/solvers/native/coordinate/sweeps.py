"""The compiled loops of `block_descent`. Importing this loads numba."""

import numpy as np

from convexlearn.arrays import Array, Indices
from convexlearn.compiled import compiled, inlined, step
from convexlearn.solvers.native.coordinate.sweep_state import (
    DENSE,
    GRAM,
    SPARSE,
    Quadratic,
    SweepPenalty,
    Workspace,
)

_POWER_STEPS = 6


@inlined
def _slope(q: Quadratic, j: int, c: int) -> float:
    """Return the quadratic's derivative in feature j of output c."""
    row = min(c, len(q.centre) - 1)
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
    return total - q.centre[row, j] * q.T[c]


@inlined
def _move(q: Quadratic, j: int, c: int, by: float) -> None:
    """Update the state for a change `by` in feature j of output c."""
    row = min(c, len(q.centre) - 1)
    start = q.starts[j]
    q.T[c] += by * q.centre[row, j] * q.free_curvature[row]
    if q.kind == SPARSE:
        column = q.values[start : q.starts[j + 1]]
        rows = q.rows[start : q.starts[j + 1]]
        for e in range(len(column)):
            q.R[c, rows[e]] += by * q.h[row, rows[e]] * column[e]
        for e in range(len(column) if len(q.M) else 0):
            q.M[rows[e]] += by * q.h[c, rows[e]] * q.coupling[rows[e]] * column[e]
        return
    column = q.values[start : start + q.R.shape[1]]
    if q.kind == GRAM:
        for i in range(len(column)):
            q.R[c, i] += by * column[i]
        return
    for i in range(len(column)):
        q.R[c, i] += by * q.h[row, i] * column[i]
    for i in range(len(q.M)):
        q.M[i] += by * q.h[c, i] * q.coupling[i] * column[i]


@step
def _slopes(q: Quadratic, first: int, last: int, out: Array) -> None:
    """Write the derivatives in the features from `first` up to `last` into `out`."""
    for j in range(first, last):
        for c in range(len(out)):
            out[c, j] = _slope(q, j, c)


@step
def _moves(q: Quadratic, first: int, last: int, by: Array) -> None:
    """Update the state for these changes in the features from `first` up to `last`."""
    for j in range(first, last):
        for c in range(len(by)):
            if by[c, j] != 0:
                _move(q, j, c, by[c, j])


@step
def _overlap(q: Quadratic, first: int, last: int, nudge: float, scratch: Array) -> float:
    """Return the largest eigenvalue of a group's block of the Hessian, at a unit diagonal.

    It comes from the power method. Sweeps converge as long as it is over half of the truth, and
    fastest a little below it.
    """
    base = scratch[0]
    offset = scratch[1]
    vector = scratch[2]
    k = len(q.R)
    _slopes(q, first, last, base)
    for j in range(first, last):
        for c in range(k):
            offset[c, j] = 0.0
            vector[c, j] = 0.5 + np.sin(j + 7.0 * c)
    length = np.sqrt((last - first) * k * 0.75)
    for iteration in range(_POWER_STEPS + 1):
        for j in range(first, last):
            for c in range(k):
                size = nudge / np.sqrt(q.diagonal[min(c, len(q.diagonal) - 1), j]) / length
                to = vector[c, j] * size if iteration < _POWER_STEPS else 0.0
                vector[c, j] = to - offset[c, j]
                offset[c, j] = to
        _moves(q, first, last, vector)
        if iteration < _POWER_STEPS:
            _slopes(q, first, last, vector)
            length = 1e-30
            for j in range(first, last):
                for c in range(k):
                    size = nudge * np.sqrt(q.diagonal[min(c, len(q.diagonal) - 1), j])
                    vector[c, j] = (vector[c, j] - base[c, j]) / size
                    length += vector[c, j] ** 2
            length = np.sqrt(length)
    return max(0.75 * length, 1.0)


@compiled
def find_overlaps(
    q: Quadratic, ends: Indices, overlaps: Array, nudge: float, scratch: Array
) -> None:
    """Fill in the groups' overlaps that are zero. `nudge` is a small change in the scores."""
    for g in range(len(overlaps)):
        if overlaps[g] == 0:
            overlaps[g] = _overlap(q, ends[g], ends[g + 1], nudge, scratch)


@inlined
def _step_group(
    q: Quadratic,
    penalty: SweepPenalty,
    X: Array,
    first: int,
    last: int,
    overlap: float,
    scratch: Array,
) -> float:
    """Take a proximal step on one group in the metric overlap·diagonal, and return its size.

    The new X is shrunk/(curvature + weight²/t), where t = ‖weight ⊙ X‖ comes from Newton's method
    on a secular equation.
    """
    shrunk = scratch[0]
    curvature = scratch[1]
    k = len(X)
    dual_norm_squared = 0.0
    _slopes(q, first, last, shrunk)
    for j in range(first, last):
        for c in range(k):
            diagonal = overlap * q.diagonal[min(c, len(q.diagonal) - 1), j]
            free = diagonal * X[c, j] - shrunk[c, j]
            shrunk[c, j] = free - min(max(free, -penalty.l1[j]), penalty.l1[j])
            curvature[c, j] = diagonal + penalty.l2[j]
            dual_norm_squared += (shrunk[c, j] / penalty.weight[j]) ** 2
    t = 0.0
    for _ in range(50 if dual_norm_squared > 1 else 0):
        squares = fall = 0.0
        for j in range(first, last):
            for c in range(k):
                inverse = 1 / (curvature[c, j] * t + penalty.weight[j] ** 2)
                square = (penalty.weight[j] * shrunk[c, j] * inverse) ** 2
                squares += square
                fall += square * curvature[c, j] * inverse
        change = squares * (np.sqrt(squares) - 1) / fall
        t += change
        if change <= 1e-9 * t:
            break
    moved = 0.0
    for j in range(first, last):
        for c in range(k):
            new = shrunk[c, j] * t / (curvature[c, j] * t + penalty.weight[j] ** 2)
            # From here on the scratch array holds the step.
            shrunk[c, j] = new - X[c, j]
            X[c, j] = new
            moved += (shrunk[c, j] * curvature[c, j] / penalty.level[j]) ** 2
    _moves(q, first, last, shrunk)
    return np.sqrt(moved)


@step
def _sweep(
    q: Quadratic,
    penalty: SweepPenalty,
    X: Array,
    groups: Indices,
    overlaps: Array,
    scratch: Array,
) -> float:
    """Take one step on each of these groups, and return the largest violation that it met."""
    worst = 0.0
    for g in groups:
        j = penalty.ends[g]
        last = penalty.ends[g + 1]
        if penalty.weight[j] > 0:
            worst = max(worst, _step_group(q, penalty, X, j, last, overlaps[g], scratch))
            continue
        for c in range(len(X)):
            diagonal = q.diagonal[min(c, len(q.diagonal) - 1), j]
            free = diagonal * X[c, j] - _slope(q, j, c)
            new = (free - min(max(free, -penalty.l1[j]), penalty.l1[j])) / (
                diagonal + penalty.l2[j]
            )
            new = min(max(new, penalty.lower[j]), penalty.upper[j])
            if new != X[c, j]:
                _move(q, j, c, new - X[c, j])
                worst = max(
                    worst, abs(new - X[c, j]) * (diagonal + penalty.l2[j]) / penalty.level[j]
                )
                X[c, j] = new
    return worst


@step
def _jump(q: Quadratic, penalty: SweepPenalty, X: Array, to: Array, groups: Indices) -> float:
    """Exchange X and `to` on these groups, and return the change in the objective."""
    change = 0.0
    for g in groups:
        before = after = 0.0
        for j in range(penalty.ends[g], penalty.ends[g + 1]):
            for c in range(len(X)):
                old = X[c, j]
                new = to[c, j]
                if new != old:
                    diagonal = q.diagonal[min(c, len(q.diagonal) - 1), j]
                    slope = (
                        _slope(q, j, c) + (diagonal * (new - old) + penalty.l2[j] * (new + old)) / 2
                    )
                    change += (new - old) * slope + penalty.l1[j] * (abs(new) - abs(old))
                    _move(q, j, c, new - old)
                    X[c, j], to[c, j] = new, old
                before += (penalty.weight[j] * old) ** 2
                after += (penalty.weight[j] * new) ** 2
        change += np.sqrt(after) - np.sqrt(before)
    return change


@step
def _extrapolate(
    q: Quadratic, penalty: SweepPenalty, history: Array, groups: Indices, system: Array, to: Array
) -> None:
    """Write Anderson's mixture of the latest iterates into `to`.

    It stays within the orthant and the bounds of the last.
    """
    size = len(history) - 1
    steps = system[size]
    for a in range(size):
        for b in range(size):
            system[a, b] = 0.0
    for c in range(to.shape[0]):
        for g in groups:
            for j in range(penalty.ends[g], penalty.ends[g + 1]):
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
            for j in range(penalty.ends[g], penalty.ends[g + 1]):
                new = now = history[size, c, j]
                for a in range(size - 1):
                    new += steps[a] / total * (history[a + 1, c, j] - now)
                if not abs(new) < np.inf:
                    new = now
                elif now == 0 or (new * now < 0 and penalty.l1[j] > 0):
                    new = 0.0
                to[c, j] = min(max(new, penalty.lower[j]), penalty.upper[j])


@compiled
def descend(
    q: Quadratic,
    penalty: SweepPenalty,
    X: Array,
    overlaps: Array,
    cycles: int,
    space: Workspace,
) -> float:
    """Run cycles of coordinate descent, and return the violation that is left.

    It stops at a violation of one. A cycle is a sweep over all groups, several over those that are
    not zero, and an extrapolation that is kept if it helps (Bertrand and Massias 2021).
    """
    k, m = X.shape
    all_groups, active, history, scratch, system = space
    for cycle in range(cycles + 1):
        worst = _sweep(q, penalty, X, all_groups, overlaps, scratch)
        if worst <= 1 or cycle == cycles:
            return worst
        count = 0
        for g in all_groups:
            used = False
            for j in range(penalty.ends[g], penalty.ends[g + 1]):
                for c in range(k):
                    used |= X[c, j] != 0
            active[count] = g
            count += used
        for age in range(len(history)):
            if age and _sweep(q, penalty, X, active[:count], overlaps, scratch) <= 1:
                break
            for c in range(k):
                for j in range(m):
                    history[age, c, j] = X[c, j]
        else:
            _extrapolate(q, penalty, history, active[:count], system, scratch[0])
            for _ in range(2):
                if _jump(q, penalty, X, scratch[0], active[:count]) < 0:
                    break
    return np.inf
